"""Eager variables of TensorFlow and of Keras 3."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np

from tfinspect.frameworks.keras.config import settings_digest
from tfinspect.model import dtypes
from tfinspect.model.tensors import Array, Shape

_PLAIN = (str, int, float, bool)
_VARIABLE_CLASSES = (
    ("tensorflow", "Variable"),
    ("keras", "Variable"),
    ("keras.src.backend.common.variables", "KerasVariable"),  # in early Keras 3, a weight is no keras.Variable
    ("tensorflow.python.distribute.sharded_variable", "ShardedVariable"),  # saved as one, in slices
)


def is_variable(thing: object) -> bool:
    return isinstance(thing, _variable_classes())


def _variable_classes() -> tuple[type, ...]:
    kinds = (getattr(sys.modules.get(module), name, None) for module, name in _VARIABLE_CLASSES)
    return tuple(filter(None, kinds))


def shape_of(variable: Any) -> Shape | None:
    if getattr(variable.shape, "rank", 0) is None:
        return None
    return tuple(-1 if length is None else int(length) for length in variable.shape)


def dtype_of(variable: Any) -> str:
    return str(getattr(variable.dtype, "name", variable.dtype))


def is_trainable(variable: Any) -> bool:
    return bool(getattr(variable, "trainable", True))  # a sharded variable does not say


def label_of(variable: Any) -> str:
    """The name that its library saves it under."""
    return str(getattr(variable, "path", None) or variable.name.partition(":")[0])


def as_array(value: Any) -> Array:
    """A copy of the values in a variable, or in a tensor of any backend."""
    if is_variable(value):
        return np.asarray(value.numpy(), dtypes.to_numpy(dtype_of(value)))
    if hasattr(value, "detach"):  # PyTorch's, which numpy cannot read while they take part in training
        value = sys.modules["keras"].ops.convert_to_numpy(value)
    array = np.array(value)
    return array.astype(object) if array.dtype.kind in "SU" else array


def own_weights(layer: Any) -> list[Any]:
    """A Keras layer's weights, without those of the layers in it. The trainable ones come first."""
    ending = "variables" if "_trainable_variables" in vars(layer) else "weights"
    listed = (vars(layer).get(f"_{kind}_{ending}", ()) for kind in ("trainable", "non_trainable"))
    return [variable for variables in listed for variable in variables if is_variable(variable)]


def variables_of(thing: Any) -> list[Any]:
    """The variables that a layer, optimizer or metric holds by itself, tracked or not."""
    if hasattr(thing, "apply_gradients"):
        return list(thing.variables)
    kinds = _variable_classes()
    held = [*own_weights(thing), *vars(thing).get("_variables", ()), *vars(thing).values()]
    return list({id(each): each for each in held if isinstance(each, kinds)}.values())


def note_values(undo: ExitStack, variables: Iterable[Any]) -> None:
    """Have `undo` give these variables their present values back."""
    for variable in variables:
        undo.callback(variable.assign, as_array(variable))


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


def is_stock(definition: Any) -> bool:
    """Whether a class or function is one of Keras's own."""
    return bool(definition.__module__.startswith(("keras.", "tf_keras.")))
