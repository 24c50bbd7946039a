"""What a checkpoint's values show about its batch norms. This does not import numpy."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping

from tfinspect.model.description import Model
from tfinspect.model.errors import Error
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.tensors import TensorStore

STATISTICS = ("moving_mean", "moving_variance")
_INITIAL = {"moving_mean": 0.0, "moving_variance": 1.0, "beta": 0.0, "gamma": 1.0}
_MOST_READ = 3  # norms; if all of these are as they started, so are the rest


def batch_norms(model: Model) -> Iterator[dict[str, str]]:
    """For each, its variables by their parts."""
    layers = [dict(step.weights) for step in model.wiring.steps if step.op == "BatchNorm"] if model.wiring else []
    if not any(STATISTICS[0] in parts for parts in layers):
        by_scope: dict[str, dict[str, str]] = defaultdict(dict)
        for name in model.variables:
            if name.endswith(tuple(_INITIAL)):
                scope, leaf = scope_and_leaf(name)
                by_scope[scope][leaf] = name
        layers = list(by_scope.values())
    return (parts for parts in layers if all(parts.get(part) in model.variables for part in STATISTICS))


def is_as_it_started(model: Model, store: TensorStore, parts: Mapping[str, str], part: str) -> bool | None:
    """None if the checkpoint does not show it."""
    variable = model.variables.get(parts.get(part, ""))
    key = variable.key if variable else None
    if key is None or key not in store or store.infos[key].dtype != "float32":
        return None
    try:
        data = b"".join(map(bytes, store.chunks(key)))
    except Error:  # which is reported as damage
        return None
    return data == struct.pack("<f", _INITIAL[part]) * (len(data) // 4)


def never_updated(model: Model, store: TensorStore) -> list[str]:
    """The moving means of norms that were trained, and whose statistics are still exactly 0 and 1."""
    found: list[str] = []
    for parts in batch_norms(model):
        if len(found) < _MOST_READ:
            is_trained = any(is_as_it_started(model, store, parts, part) is False for part in ("beta", "gamma"))
            if not (is_trained and all(is_as_it_started(model, store, parts, part) for part in STATISTICS)):
                break
            found.append(parts[STATISTICS[0]])
    return found
