"""The form that Keras files, object checkpoints and live models are all brought into: objects that own weights."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfinspect.model.description import Derivation
from tfinspect.model.names import is_default, split_counter
from tfinspect.model.tensors import Shape

CONTAINERS = frozenset({"sequential", "functional", "model"})
CELL = re.compile(r"(\w+_)?(lstm|gru|rnn)_cell(_\d+)?")
_ATTENTION_PARTS = {
    "query_dense": "query",
    "key_dense": "key",
    "value_dense": "value",
    "output_dense": "attention_output",
}
_DIRECTION = re.compile(r"(forward|backward)_\w+")


@dataclass(eq=False)
class Weight:
    part: str  # `kernel`; a number where the file does not say
    shape: Shape | None
    dtype: str
    key: str | None = None
    trainable: bool = True
    live: Any = None
    derivation: Derivation | None = None
    layout: str = ""
    name: str = ""  # among the model's variables, once it is described
    label: str = ""  # the name that its own library gives it, if known: `sequential/dense/kernel`


class Hop(NamedTuple):
    """One step from an object to another that it holds."""

    attribute: str = ""  # the attribute or dict key; none if only its position is known
    name: str = ""  # the held layer's name, if known
    kind: str = ""  # its class in snake case, if known
    place: int = 0  # its place among its holder's layers, or among those of its class

    @property
    def named_by_user(self) -> bool:
        base = split_counter(self.name)[0]
        return bool(self.name) and base != self.kind and not is_default(base)


def inner_hop(name: str, place: int) -> Hop:
    """To a layer that is known only by its name. Those that Keras gives its own inner layers stand for attributes."""
    is_fixed = name in (*_ATTENTION_PARTS.values(), "forward", "backward")
    return Hop(name if is_fixed else "", name, place=place)


@dataclass(eq=False)
class Unit:
    """An object with weights of its own."""

    hops: tuple[Hop, ...]
    weights: list[Weight]
    settings: int = 0  # a hash of its configuration, if known

    def __post_init__(self) -> None:
        # The two Keras generations name and nest a layer's inner workings differently.
        stacked = any(hop.attribute == "cells" or hop.name.startswith("stacked_rnn_cells") for hop in self.hops)
        cells = [hop for hop in self.hops if hop.attribute == "cell" or (CELL.fullmatch(hop.name) and not stacked)]
        hops = [hop for hop in self.hops if hop not in cells] or self.hops
        self.hops = tuple(_plain(hop) for hop in hops if hop.attribute != "layer" or hop is hops[0])
        parts = {weight.part for weight in self.weights}
        for weight in self.weights:
            if weight.part == "depthwise_kernel" and "pointwise_kernel" not in parts:
                weight.part = "kernel"


def _plain(hop: Hop) -> Hop:
    direction = _DIRECTION.fullmatch(hop.attribute) or _DIRECTION.fullmatch(hop.name)
    if direction and (hop.attribute.endswith("_layer") or not hop.attribute):
        return hop._replace(attribute=direction[1], name=direction[1])
    attribute = hop.attribute.lstrip("_")
    if attribute in _ATTENTION_PARTS and hop.name in ("", _ATTENTION_PARTS[attribute]):
        return hop._replace(attribute=_ATTENTION_PARTS[attribute], name=_ATTENTION_PARTS[attribute])
    return hop._replace(attribute=attribute)


@dataclass(eq=False)
class Optimizer:
    """State that is kept as a plain list: the step, perhaps the learning rate, then the slots."""

    path: str
    name: str  # its own, if known
    algorithm: str  # `adam`, if known
    state: list[Weight]
    trained: list[Weight] | None = None  # the weights that it was built for, in order, if known
    owners: dict[Weight, Weight] = field(default_factory=dict)  # the weight that each slot was seen to serve
    first_kinds: tuple[str, ...] = ()  # what its first blocks of slots are, if its config says


@dataclass
class Parts:
    units: list[Unit] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)
    in_order: bool = True  # whether layers of different classes are listed in their true order

    def weights_by_id(self) -> dict[int, Weight]:
        """Those of a live model, by the ids of their variables."""
        lists = [*(unit.weights for unit in self.units), *(optimizer.state for optimizer in self.optimizers)]
        return {id(weight.live): weight for weights in lists for weight in weights if weight.live is not None}


def snake_case(class_name: str) -> str:
    """As Keras names a layer after its class: `ReLU` gives `re_lu`, and `Conv2D` gives `conv2d`."""
    spaced = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", class_name))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", spaced).lower()
