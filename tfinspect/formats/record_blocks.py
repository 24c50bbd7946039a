"""Find and verify many small records at once, with numpy."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from tfinspect.formats.records import CHECKSUM_BYTES, FRAME_BYTES, HEADER_BYTES, RecordFile
from tfinspect.model import crc
from tfinspect.model.tensors import Array

MAX_SMALL = 2047  # payload bytes
_BLOCK_BYTES = 1 << 21
_CACHED_BYTES = 1 << 17
_SMALL_ONES_FIRST = 32  # indexing a block pays only if it is likely to hold many
_BYTES_WORTH_A_RECORD = 1 << 13  # indexing this many costs as much as reading one small record by itself
_FEWEST_IN_A_TABLE = 8


class Table(NamedTuple):
    """Intact records of one length."""

    offsets: Array
    rows: Array  # of bytes: the payload, and then CHECKSUM_BYTES that mean nothing


class Single(NamedTuple):
    offset: int
    payload: bytes


def read_records(records: RecordFile) -> Iterator[list[Table | Single]]:
    """Every intact record, a stretch of the file at a time. Within a stretch they are in no particular order."""
    offset, crowded = 0, False
    while offset < records.size:
        found, end, small = (_as_block if crowded else _one_by_one)(records, offset)
        yield found
        offset, crowded = end, small >= max(_SMALL_ONES_FIRST, (end - offset) // _BYTES_WORTH_A_RECORD)


class _Stretch(NamedTuple):
    found: list[Table | Single]
    end: int
    small_records: int


def _one_by_one(records: RecordFile, offset: int) -> _Stretch:
    found: list[Table | Single] = []
    small, stop = 0, min(offset + _BLOCK_BYTES, records.size)
    while offset < stop and small < _SMALL_ONES_FIRST:
        payload, following = records.record_at(offset)
        if payload is not None:
            small += len(payload) <= MAX_SMALL
            found.append(Single(offset, payload))
        offset = following
    return _Stretch(found, offset, small)


def _as_block(records: RecordFile, offset: int) -> _Stretch:
    records.file.seek(offset)
    block = _Block(records, offset, records.file.read(min(_BLOCK_BYTES, records.size - offset)))
    return _Stretch(list(block.read()), block.end, block.small_records)


@cache
def _length_checksums() -> Array:
    return np.array([crc.masked(length.to_bytes(8, "little")) for length in range(MAX_SMALL + 1)], np.uint32)


def _at_every_byte(data: bytes, dtype: str) -> Array:
    return np.ndarray((max(0, len(data) - np.dtype(dtype).itemsize + 1),), dtype, data, strides=(1,))


def _small_lengths(values: Array) -> Array:
    """Where eight bytes read as a number from 1 to MAX_SMALL."""
    pair = (values[:-1] | values[1:]) == 0
    fitting = pair[2:-4] & pair[4:-2]
    fitting &= pair[6:]
    fitting &= values[1:-6] <= MAX_SMALL >> 8
    return np.flatnonzero(fitting > pair[:-6])


class _Block:
    def __init__(self, records: RecordFile, start: int, data: bytes) -> None:
        self._records, self._start, self._data = records, start, data
        self.end, self.small_records = start, 0

    def read(self) -> Iterator[Table | Single]:
        """Follow the chain of records: whole stretches of small ones at a step, and any other record by itself."""
        starts, lengths = self._small_headers()
        ends = starts + lengths + FRAME_BYTES
        breaks = np.append(np.flatnonzero(ends[:-1] != starts[1:]), len(starts) - 1)
        chained = np.zeros(len(starts), bool)
        position = 0
        while position < max(len(self._data), 1):
            first = int(starts.searchsorted(position))
            if first < len(starts) and starts[first] == position:
                last = breaks[breaks.searchsorted(first)]  # may be cut short, so that the next begins inside it
                chained[first:last], position = True, int(starts[last])
            payload, following = self._records.record_at(self._start + position)
            if payload is not None:
                yield Single(self._start + position, payload)
            position = following - self._start
        starts, lengths = starts[chained], lengths[chained]
        self.end, self.small_records = self._start + position, len(starts)
        for length in np.flatnonzero(np.bincount(lengths)).tolist():
            yield from self._verified(starts[lengths == length], length)

    def _small_headers(self) -> tuple[Array, Array]:
        """Every place where a small length is followed by its own checksum, and the record ends in this block."""
        values = np.frombuffer(self._data, np.uint8)
        found = [np.zeros(0, np.intp)]
        for first in range(0, len(values) - FRAME_BYTES, _CACHED_BYTES):
            found.append(
                _small_lengths(values[first : min(first + _CACHED_BYTES, len(values) - FRAME_BYTES) + 7]) + first
            )
        starts = np.concatenate(found)
        lengths, _, checksums = _at_every_byte(self._data, f"V{HEADER_BYTES}")[starts].view("<u4").reshape(-1, 3).T
        real = checksums == _length_checksums().take(lengths, mode="clip")
        real &= (lengths <= MAX_SMALL) & (starts + lengths + FRAME_BYTES <= len(values))
        return starts[real], lengths[real].astype(np.intp)

    def _verified(self, starts: Array, length: int) -> Iterator[Table | Single]:
        width = length + CHECKSUM_BYTES
        rows = _at_every_byte(self._data, f"V{width}")[starts + HEADER_BYTES].view(np.uint8).reshape(-1, width)
        offsets = starts + self._start
        if len(rows) >= _FEWEST_IN_A_TABLE and _all_intact(rows):
            yield Table(offsets, rows)
            return
        for offset in offsets.tolist():
            if (payload := self._records.record_at(offset)[0]) is not None:
                yield Single(offset, payload)


def _all_intact(rows: Array) -> bool:
    """One CRC over all rows checks each. Overwrites the rows' checksums.

    A payload followed by its plain CRC moves a running CRC in a way that depends on its length alone. So intact rows
    end to end have the CRC of any one intact row, repeated.
    """
    stored = rows[:, -CHECKSUM_BYTES:].view("<u4")
    rotated = stored - np.uint32(crc.MASK_OFFSET)
    stored[:] = rotated << np.uint32(15) | rotated >> np.uint32(17)
    blank = bytes(rows.shape[1] - CHECKSUM_BYTES)
    return crc.extend(rows.data.cast("B"), 0) == crc.extend(
        (blank + crc.extend(blank, 0).to_bytes(4, "little")) * len(rows), 0
    )
