"""Read many events of nothing but scalars at once.

Protobuf parses one record of each layout. Those that differ from it only in their time, step and values are then read
by column.
"""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from tfinspect.formats import varint
from tfinspect.formats.record_blocks import MAX_SMALL, Single, Table
from tfinspect.formats.records import CHECKSUM_BYTES
from tfinspect.model import dtypes
from tfinspect.model.tensors import Array

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from tfinspect.formats.protos import Message

_STEP_AT = 10  # after the time's tag and eight bytes, and the step's tag
_LAYOUTS_PER_TABLE = 12
_FEWEST_BY_COLUMN = 6
_MARK = b"\xa7\x5e\xc3\x19\x6b\xd2\x8f\x41"  # a value that stands out among a record's bytes


class Columns(NamedTuple):
    """Points of one tag, in the order written."""

    example: Message  # a summary value that differs from theirs only in its number
    number: int  # which of its event's values that is
    offset: Array
    step: Array
    wall_time: Array
    value: Array


class _Layout(NamedTuple):
    event: Message
    step_bytes: int
    values: tuple[tuple[int, int], ...]  # the offset and size of each of its summary's values


def by_column(stretch: Iterable[Table | Single]) -> Iterator[Columns | Single]:
    """What can be read by column, and the other records."""
    for item in stretch:
        yield from _split(item) if isinstance(item, Table) else [item]


def _split(table: Table) -> Iterator[Columns | Single]:
    offsets, rows = table
    for _ in range(_LAYOUTS_PER_TABLE):
        if len(rows) < _FEWEST_BY_COLUMN or (first := _layout(_payload(rows[len(rows) // 2]))) is None:
            break
        if not (words := _telling_words(rows, first)):
            yield from _columns(first, offsets, rows)
            return
        left = np.ones(len(rows), bool)
        for members in _alike(rows, words):
            layout = _layout(_payload(rows[members[0]]))
            if layout is not None and layout[1:] == first[1:]:
                yield from _columns(layout, offsets[members], rows.take(members, axis=0))
                left[members] = False
        if left.all():
            break
        offsets, rows = offsets[left], rows.compress(left, axis=0)
    yield from (Single(offset, _payload(row)) for offset, row in zip(offsets.tolist(), rows, strict=True))


def _payload(row: Array) -> bytes:
    return row[:-CHECKSUM_BYTES].tobytes()


def _columns(layout: _Layout, offsets: Array, rows: Array) -> Iterator[Columns]:
    steps = np.zeros(len(rows), np.int64)
    for number in range(layout.step_bytes):
        steps |= (rows[:, _STEP_AT + number] & 0x7F).astype(np.int64) << 7 * number
    times = rows[:, 1:9].view("<f8")[:, 0].copy()
    for number, (start, size) in enumerate(layout.values):
        with np.errstate(invalid="ignore"):
            numbers = rows[:, start : start + size].view(f"<f{size}")[:, 0].astype(np.float64)
        yield Columns(layout.event.summary.value[number], number, offsets, steps, times, numbers)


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


def _telling_words(rows: Array, layout: _Layout) -> dict[int, int]:
    """The offset and a mask of each four bytes in which rows differ outside this layout's time, step and values."""
    varied = rows[1:] ^ rows[:-1]
    while len(varied) > 1:  # by halves, since numpy is slow to reduce over short rows
        half = (len(varied) + 1) // 2
        varied = varied[:half] | varied[-half:]
    telling = varied[0]
    telling[1:9] = telling[-CHECKSUM_BYTES:] = 0
    telling[_STEP_AT : _STEP_AT + layout.step_bytes] &= 0x80
    for start, size in layout.values:
        telling[start : start + size] = 0
    masks = telling[: len(telling) // 4 * 4].view("<u4").tolist()
    return {4 * number: mask for number, mask in enumerate(masks) if mask}


def _alike(rows: Array, words: dict[int, int]) -> list[Array]:
    """Group the rows that are equal in these words."""
    hashes = np.zeros(len(rows), np.uint64)
    for start, mask in words.items():
        hashes += (rows[:, start : start + 4].view("<u4")[:, 0] & mask).astype(np.uint64) * _multipliers()[start // 4]
    short = (hashes >> np.uint64(48)).astype(np.uint16)  # sorts in linear time
    order = short.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(short[order])) + 1)
    exact = (members[hashes[members] == hashes[members[0]]] for members in groups if len(members) >= _FEWEST_BY_COLUMN)
    return list(exact)
