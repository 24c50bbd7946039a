"""What the events in a run's files say: every scalar, and a count of everything else.

Protobuf parses one record of each layout and every irregular one. Records that differ from a parsed one only in their
time, step and values are then read by column.
"""

from __future__ import annotations

import math
import os
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from tfinspect.core import dtypes
from tfinspect.core.errors import FormatError
from tfinspect.core.tensors import Array
from tfinspect.formats import storage, varint
from tfinspect.formats.record_blocks import MAX_SMALL, Single, Table, read_records
from tfinspect.formats.records import Gap, RecordFile

if TYPE_CHECKING:
    from tfinspect.formats.protos import Message

_STEP_AT = 10  # after the time's tag and eight bytes, and the step's tag
_LAYOUTS_PER_TABLE = 12
_FEWEST_BY_COLUMN = 6
_KINDS = {"simple_value": "scalars", "histo": "histograms", "image": "images", "audio": "audio"}
_MARK = b"\xa7\x5e\xc3\x19\x6b\xd2\x8f\x41"  # a value that stands out among a record's bytes


class Series(NamedTuple):
    """Every point of one tag, in the order written."""

    step: Array
    wall_time: Array
    value: Array


@dataclass
class RunEvents:
    scalars: dict[str, Series] = field(default_factory=dict)
    others: dict[str, tuple[str, int]] = field(default_factory=dict)  # each other tag's plugin and count
    graph_bytes: dict[str, int] = field(default_factory=dict)  # for each file that holds a graph
    gaps: list[Gap] = field(default_factory=list)


class _Layout(NamedTuple):
    event: Message
    step_bytes: int
    values: tuple[tuple[int, int], ...]  # the offset and size of each of its summary's values


def scalar_of(value: Message) -> float | None:
    """The number in a summary value. Whether a tensor is meant as a scalar depends on its tag's plugin."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    dtype = dtypes.name_of(value.tensor.dtype)
    if (
        value.HasField("tensor")
        and math.prod(dim.size for dim in value.tensor.tensor_shape.dim) == 1
        and dtypes.convertible(dtype, "float64")
    ):
        if dtype == "float32" and len(content := value.tensor.tensor_content) == 4:
            return float(struct.unpack("<f", content)[0])
        from tfinspect.formats.tensor_proto import constant_value

        return float(constant_value(value.tensor).item())
    return None


class RunReader:
    def __init__(self) -> None:
        self._result = RunEvents()
        self._columns: dict[str, list[tuple[Array, ...]]] = defaultdict(list)  # place, step, time and value
        self._points: dict[str, list[tuple[int, int, float, float]]] = defaultdict(list)
        self._plugins: dict[str, tuple[int, str]] = {}  # the first that each tag was given, and where
        self._counts: Counter[str] = Counter()
        self._base = 0  # the bytes in earlier files, so that places ascend through the run

    def add_file(self, path: str) -> None:
        with storage.reading(path) as file:
            records = RecordFile(path, file)
            for item in read_records(records):
                for offset, payload in self._add_table(item) if isinstance(item, Table) else [item]:
                    try:
                        self._add_event(path, offset, Event.FromString(payload))
                    except (DecodeError, FormatError):
                        records.spoiled(offset, len(payload))
        self._result.gaps += sorted(records.gaps)
        self._base += records.size

    def finish(self) -> RunEvents:
        for tag in sorted(self._counts):
            plugin = self._plugins.get(tag, (0, ""))[1]
            pieces = self._columns.pop(tag, [])
            if points := self._points.pop(tag, None):
                pieces.append(tuple(map(np.array, zip(*points, strict=True))))
            if not plugin and self._result.gaps and sum(len(piece[0]) for piece in pieces) == self._counts[tag]:
                plugin = "scalars"  # only a tag's first value names its plugin, and that record may be the damaged one
            if plugin != "scalars" or not pieces:
                self._result.others[tag] = (plugin or "tensors", self._counts[tag])
                continue
            places, *columns = map(np.concatenate, zip(*pieces, strict=True))
            order = places.argsort(kind="stable")
            self._result.scalars[tag] = Series(*(column[order] for column in columns))
        return self._result

    def _add_event(self, path: str, offset: int, event: Message) -> None:
        if event.WhichOneof("what") in ("graph_def", "meta_graph_def"):
            self._result.graph_bytes[path] = max(event.ByteSize(), self._result.graph_bytes.get(path, 0))
        for value in event.summary.value:
            tag = self._note(value, self._base + offset, 1)
            if (number := scalar_of(value)) is not None:
                self._points[tag].append((self._base + offset, event.step, event.wall_time, number))

    def _note(self, value: Message, place: int, count: int) -> str:
        tag = str(value.tag or value.node_name)
        self._counts[tag] += count
        if plugin := _KINDS.get(value.WhichOneof("value")) or value.metadata.plugin_data.plugin_name:
            self._plugins[tag] = min(self._plugins.get(tag, (place, plugin)), (place, plugin))
        return tag

    def _add_table(self, table: Table) -> Iterator[Single]:
        """Read what can be read by column, and yield the rest."""
        offsets, rows = table
        for _ in range(_LAYOUTS_PER_TABLE):
            if len(rows) < _FEWEST_BY_COLUMN or (first := _layout(rows[len(rows) // 2].tobytes())) is None:
                break
            left = np.ones(len(rows), bool)
            for members in _alike(rows, first):
                layout = _layout(rows[members[0]].tobytes())
                if layout is not None and layout[1:] == first[1:]:
                    self._add_columns(layout, offsets[members] + self._base, rows[members])
                    left[members] = False
            if left.all():
                break
            offsets, rows = offsets[left], rows[left]
        yield from (Single(offset, row.tobytes()) for offset, row in zip(offsets.tolist(), rows, strict=True))

    def _add_columns(self, layout: _Layout, places: Array, rows: Array) -> None:
        steps = np.zeros(len(rows), np.int64)
        for number in range(layout.step_bytes):
            steps |= (rows[:, _STEP_AT + number] & 0x7F).astype(np.int64) << 7 * number
        times = rows[:, 1:9].view("<f8")[:, 0].copy()
        for value, (start, size) in zip(layout.event.summary.value, layout.values, strict=True):
            with np.errstate(invalid="ignore"):
                numbers = rows[:, start : start + size].view(f"<f{size}")[:, 0].astype(np.float64)
            self._columns[self._note(value, int(places[0]), len(rows))].append((places, steps, times, numbers))


def _layout(payload: bytes) -> _Layout | None:
    """Where a record of nothing but scalars keeps its numbers, found by marking each in turn."""
    try:
        event = Event.FromString(payload)
    except DecodeError:
        return None
    if not event.summary.value or not event.wall_time or event.SerializeToString() != payload:
        return None
    values = []
    for number in range(len(event.summary.value)):
        marked = Event.FromString(payload)
        mark = _mark(marked.summary.value[number])
        encoded = marked.SerializeToString()
        if not mark or len(encoded) != len(payload) or encoded.count(mark) != 1:
            return None
        values.append((encoded.index(mark), len(mark)))
    return _Layout(event, len(varint.encode(event.step % (1 << 64))) if event.step else 0, tuple(values))


def _mark(value: Message) -> bytes:
    tensor = value.tensor
    dtype = "float32" if value.HasField("simple_value") else dtypes.name_of(tensor.dtype)
    if dtype not in ("float32", "float64") or tensor.tensor_shape.dim:
        return b""
    mark = _MARK[: dtypes.itemsize(dtype)]
    number = np.frombuffer(mark, dtype).item()
    if value.HasField("simple_value"):
        value.simple_value = number
    elif tensor.tensor_content:
        tensor.tensor_content = mark
    else:
        getattr(tensor, dtypes.BY_NAME[dtype].field)[:] = [number]
    return mark


@cache
def _multipliers() -> Array:
    """Random, so that no file can be made to have two layouts with one hash."""
    return np.frombuffer(os.urandom(2 * (MAX_SMALL + 1)), np.uint64)


def _alike(rows: Array, layout: _Layout) -> list[Array]:
    """Group the rows that are equal outside this layout's time, step and values."""
    fixed = np.full(rows.shape[1], 0xFF, np.uint8)
    fixed[1:9] = 0
    fixed[_STEP_AT : _STEP_AT + layout.step_bytes] = 0x80
    for start, size in layout.values:
        fixed[start : start + size] = 0
    hashes = np.zeros(len(rows), np.uint64)
    for number, start in enumerate([*range(0, len(fixed) - 4, 4), len(fixed) - 4]):
        if mask := fixed[start : start + 4].view("<u4")[0]:
            hashes += (rows[:, start : start + 4].view("<u4")[:, 0] & mask).astype(np.uint64) * _multipliers()[number]
    short = (hashes >> np.uint64(48)).astype(np.uint16)  # sorts in linear time
    order = short.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(short[order])) + 1)
    exact = (members[hashes[members] == hashes[members[0]]] for members in groups if len(members) >= _FEWEST_BY_COLUMN)
    return list(exact)
