"""Eager variables of TensorFlow and of Keras 3."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfinspect.core import dtypes
from tfinspect.core.tensors import Array, Shape
from tfinspect.layers.config import settings_digest
from tfinspect.restoring.repair import Repair

_PLAIN = (str, int, float, bool)
_VARIABLE_CLASSES = (
    ("tensorflow", "Variable"),
    ("keras", "Variable"),
    ("keras.src.backend.common.variables", "KerasVariable"),  # in early Keras 3, a weight is no keras.Variable
)


def is_variable(thing: object) -> bool:
    kinds = (getattr(sys.modules.get(module), name, None) for module, name in _VARIABLE_CLASSES)
    return isinstance(thing, tuple(filter(None, kinds)))


def shape_of(variable: Any) -> Shape | None:
    if getattr(variable.shape, "rank", 0) is None:
        return None
    return tuple(-1 if length is None else int(length) for length in variable.shape)


def dtype_of(variable: Any) -> str:
    return str(getattr(variable.dtype, "name", variable.dtype))


def value_of(variable: Any) -> Array:
    return np.asarray(variable.numpy(), dtypes.to_numpy(dtype_of(variable)))


def settings_of(thing: object) -> int:
    """A hash of an object's class and its plain settings, such as its activation."""
    attributes = getattr(thing, "__dict__", {})
    settings = {
        name: value
        for name, value in attributes.items()
        if not name.startswith("_") and name != "built"
        if isinstance(value, _PLAIN)
        or hasattr(value, "__name__")
        or (type(value) is tuple and all(isinstance(each, _PLAIN) for each in value))
    }
    return hash((type(thing).__name__, settings_digest(settings)))


def assign_all(variables: Mapping[str, Any], repair: Repair) -> None:
    """Everything is read and converted before the first assignment, and undone if a later one fails."""
    values = {each.name: repair.value(each) for each in repair.variables if each.name in repair.sources}
    before = {}
    try:
        for name in list(values):
            before[name] = value_of(variables[name])
            variables[name].assign(values.pop(name))
    except BaseException:
        for name, value in before.items():
            variables[name].assign(value)
        raise
