"""The state of a graph as plain Python objects: variables, lookup tables and the arrays of TensorFlow 1's loops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfinspect.formats.protos import Message
from tfinspect.frameworks.graphs.running.kernels import CannotRunError, tf
from tfinspect.model.recording import Weight


class Value(NamedTuple):
    tensor: Any  # or one of the objects here
    number: int | None = None  # in the recording, if it follows from the inputs
    weights: tuple[Weight, ...] = ()  # otherwise, those that it is computed from


@dataclass
class Variable:
    """It is read when first needed, and what is assigned to it lasts for one run."""

    weight: Weight
    assigned: Value | None = None

    def value(self) -> Value:
        if self.assigned is None:
            tensor = tf().constant(self.weight.read())
            self.assigned = Value(tensor, weights=(self.weight,) if tensor.dtype.is_floating else ())
        return self.assigned


@dataclass
class Table:
    name: str
    entries: dict[Any, Any] | None = None


@dataclass(frozen=True)
class TensorArray:
    """It goes from op to op in place of the `flow` tensor, and each write makes a new one."""

    size: int
    items: Mapping[int, Any] = field(default_factory=dict)

    def written(self, indices: Sequence[int], tensors: Sequence[Any]) -> TensorArray:
        size = max(self.size, max(indices, default=-1) + 1)
        return TensorArray(size, {**self.items, **dict(zip(indices, tensors, strict=True))})

    def item(self, index: int) -> Any:
        return self.items[index] if index in self.items else tf().zeros_like(next(iter(self.items.values())))


def _fill(table: Table, keys: Any, values: Any) -> list[Any]:
    table.entries = dict(zip(keys.numpy().reshape(-1).tolist(), values.numpy(), strict=True))
    return []


def _entries(table: Table) -> dict[Any, Any]:
    if table.entries is None:
        raise CannotRunError(f"nothing in it fills the table {table.name}")
    return table.entries


def _find(table: Table, keys: Any, default: Any) -> list[Any]:
    entries, missing = _entries(table), default.numpy()
    found = [entries.get(key, missing) for key in np.ravel(np.asarray(keys.numpy(), object)).tolist()]
    return [tf().reshape(tf().constant(np.array(found), default.dtype), [*keys.shape, *default.shape])]


def _gather(_: Any, indices: Any, array: TensorArray) -> list[Any]:
    return [tf().stack([array.item(index) for index in indices.numpy().tolist()])]


STATE_OPS: dict[str, Callable[..., list[Any]]] = {
    **dict.fromkeys(["InitializeTable", "LookupTableImport"], _fill),
    "LookupTableFind": _find,
    "LookupTableSize": lambda table: [tf().constant(len(_entries(table)), "int64")],
    "TensorArray": lambda size: [tf().constant(0), TensorArray(int(size))],
    "TensorArrayWrite": lambda _, index, value, array: [array.written([int(index)], [value])],
    "TensorArrayScatter": lambda _, rows, value, array: [array.written(rows.numpy().tolist(), tf().unstack(value))],
    "TensorArrayRead": lambda _, index, array: [array.item(int(index))],
    "TensorArraySize": lambda _, array: [tf().constant(array.size)],
    "TensorArrayGather": _gather,
}
"""By an op's name without its version."""

_DRAWS = {"RandomUniform": "uniform", "RandomStandardNormal": "normal", "TruncatedNormal": "truncated_normal"}


def seeded_draw(op: str, attributes: Mapping[str, Message]) -> Callable[..., list[Any]] | None:
    """For a random op, one that gives the same numbers every time and in every graph."""
    if op not in _DRAWS:
        return None
    draw, dtype = getattr(tf().random, f"stateless_{_DRAWS[op]}"), tf().as_dtype(attributes["dtype"].type)
    return lambda shape: [draw(shape, seed=[0, 0], dtype=dtype)]
