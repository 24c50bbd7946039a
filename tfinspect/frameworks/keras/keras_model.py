"""A Keras model, live or stored, with its weights in the order of each of Keras's formats."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tfinspect.frameworks.keras.calls import Calls
from tfinspect.frameworks.keras.config import Layer, class_paths, parse_layer
from tfinspect.frameworks.keras.layer_view import layer_view
from tfinspect.frameworks.objects.describe import describe
from tfinspect.frameworks.objects.units import Parts, Weight
from tfinspect.model.description import Model
from tfinspect.model.wiring import KERNEL, Wiring
from tfinspect.model.words import some

MALFORMED_CONFIG = (KeyError, TypeError, ValueError, AttributeError, IndexError, RecursionError)


def configured_layers(config: Any) -> dict[str, Layer]:
    """The layers by their paths in `.weights.h5`; none if the config cannot be followed."""
    try:
        return dict(class_paths(parse_layer(config))) if config else {}
    except MALFORMED_CONFIG:
        return {}


class Group(NamedTuple):
    """A layer's weights in the order that a format lists them."""

    name: str
    weights: list[Weight]
    is_optimizer: bool = False
    is_optional: bool = False  # a model has it only once it has been fitted
    entry_names: tuple[str, ...] = ()  # what it calls its datasets, if a live object has said

    @property
    def entries(self) -> dict[str, Weight]:
        """Its weights by the names of their datasets in a `.weights.h5` file."""
        return dict(zip(self.entry_names or map(str, range(len(self.weights))), self.weights, strict=True))


@dataclass
class KerasModel:
    origin: str
    generation: int
    parts: Parts
    config: Any = None  # as JSON data
    layers: list[Group] = field(default_factory=list)
    """As `.h5` has them: top-level layers, each with its trainable weights first. Empty if that is not known."""
    own_weights: list[Weight] = field(default_factory=list)
    groups: dict[str, Group] = field(default_factory=dict)
    """As `.weights.h5` has them: every object that saves variables, by its path. Likewise."""
    training_config: str = ""  # how an `.h5` file's model was compiled, as JSON

    def __post_init__(self) -> None:
        self.model: Model = describe(self.origin, self.parts)
        self.calls: Calls | None = None
        self.why_unwired = "does not record how its layers are connected"
        """If it has no wiring. Its layers' names, shapes and order then remain as evidence."""
        wiring = self._read_wiring()
        variables = self.model.variables
        for name, ((step, port), *_) in wiring.uses.items() if wiring else ():
            if wiring and port == KERNEL and variables[name].layout == "plain":
                variables[name] = variables[name]._replace(layout=wiring.kernel_layout(step))
        self.model = replace(self.model, wiring=wiring)

    def _read_wiring(self) -> Wiring | None:
        try:
            if not self.config or not (model := parse_layer(self.config)).is_model or not model.config["layers"]:
                return None
            self.calls = Calls(model, self.generation)
            wiring = layer_view(self.calls.calls, self.parts.units)
        except MALFORMED_CONFIG as error:
            self.why_unwired = f"has a model config that cannot be followed ({type(error).__name__}: {error!s:.100})"
            return None
        held = (weight.name for unit in self.parts.units if unit.hops for weight in unit.weights)
        if missing := [name for name in held if name not in wiring.uses]:
            self.why_unwired = f"has a model config in which no layer takes {some(missing)}"
            return None
        return wiring

    @property
    def weights(self) -> dict[str, Weight]:
        held = [unit.weights for unit in self.parts.units] + [optimizer.state for optimizer in self.parts.optimizers]
        return {weight.name: weight for weights in held for weight in weights}
