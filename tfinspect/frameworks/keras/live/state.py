"""Change a live model in a way that can be taken back, and keep what its layers cache up to date."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from tfinspect.frameworks.keras.live.holders import Holder, note_attributes
from tfinspect.frameworks.variables import as_array, is_variable, note_values, variables_of
from tfinspect.model.tensors import Array


@contextmanager
def undone(holders: Sequence[Holder]) -> Iterator[ExitStack]:
    """Put these objects back as they were when the block ends, unless `pop_all()` is called on what is yielded."""
    with ExitStack() as undo:
        note_attributes(undo, [holder.thing for holder in holders])
        for holder in holders:
            note_values(undo, holder.variables)
            if holder.stores_other_state:
                undo.callback(holder.load, holder.saved())
        yield undo


def _layer_classes() -> tuple[type, ...]:
    return tuple(library.layers.Layer for library in filter(None, map(sys.modules.get, ("keras", "tf_keras"))))


def keras_layers(things: Iterable[Any]) -> list[Any]:
    classes = _layer_classes()
    return [thing for thing in things if isinstance(thing, classes)]


def caching_layers(things: Iterable[Any]) -> list[Any]:
    """The Keras layers that compute with a copy of their weights, as `Normalization` does."""
    inherited = [None, *(getattr(base, "finalize_state", None) for base in _layer_classes())]
    layers = [layer for layer in keras_layers(things) if getattr(type(layer), "finalize_state", None) not in inherited]
    return [layer for layer in layers if variables_of(layer)]


def finalize(things: Iterable[Any]) -> None:
    """Renew the layers' copies. One that cannot, for want of a setting, has none that could be outdated."""
    for layer in caching_layers(things):
        with suppress(Exception):
            layer.finalize_state()


def finalize_error(things: Iterable[Any]) -> Exception | None:
    """What renewing these layers' copies would raise. Nothing is changed."""
    for layer in caching_layers(things):
        with ExitStack() as undo:
            note_attributes(undo, [layer])
            try:
                layer.finalize_state()
            except Exception as error:  # which is the answer
                return error
    return None


def would_be_stale(layer: Any, values: Mapping[int, Array]) -> bool:
    """Whether the layer's copies would differ from its variables, if those got these values, by their ids."""
    variables = [variable for variable in variables_of(layer) if id(variable) in values]
    with ExitStack() as undo:
        note_attributes(undo, [layer])
        note_values(undo, variables)
        for variable in variables:
            variable.assign(values[id(variable)])
        cached = _copies(layer)  # only now, since a PyTorch tensor may be a view of its variable
        finalize([layer])
        renewed = _copies(layer)
    return any(name in cached and cached[name].tobytes() != value.tobytes() for name, value in renewed.items())


def _copies(layer: Any) -> dict[str, Array]:
    """Its attributes that are tensors, or lists of numbers."""
    copies = {}
    for name, value in vars(layer).items():
        if hasattr(value, "dtype") and hasattr(value, "shape") and not is_variable(value):
            copies[name] = as_array(value)
        elif isinstance(value, list) and value and all(isinstance(item, float) for item in value):
            copies[name] = np.array(list(value))
    return {name: copy for name, copy in copies.items() if copy.dtype.kind != "O"}
