"""TFRecord framing, which event files use.

Record:  payload length (u64), checksum of those 8 bytes, payload, checksum of the payload.
"""

import os
import re
import struct
from collections.abc import Iterator
from io import BufferedReader
from typing import NamedTuple

from tfinspect.formats import storage
from tfinspect.formats.snapshots import Snapshot
from tfinspect.model import crc
from tfinspect.model.tensors import CHUNK_BYTES

_HEADER = struct.Struct("<QI")
HEADER_BYTES, CHECKSUM_BYTES = _HEADER.size, 4
FRAME_BYTES = HEADER_BYTES + CHECKSUM_BYTES
MAX_RECORD_BYTES = 1 << 31  # protobuf's own limit
_MAYBE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4})", re.DOTALL)


class Gap(NamedTuple):
    """Bytes that hold no intact record."""

    path: str
    offset: int
    length: int
    stops_tensorboard: bool  # a bad header ends the file for both of TensorBoard's loaders


def payload_length(header: bytes) -> int | None:
    """The length that a record's header gives, or None if these bytes are not a header."""
    if len(header) < HEADER_BYTES:
        return None
    length, checksum = _HEADER.unpack_from(header)
    return length if crc.masked(header[:8]) == checksum and length < MAX_RECORD_BYTES else None


def is_record_file(path: str) -> bool:
    return payload_length(storage.peek(path, 0, HEADER_BYTES)) is not None


def framed(payload: bytes) -> bytes:
    length = len(payload).to_bytes(8, "little")
    return length + crc.stored(crc.extend(length, 0)) + payload + crc.stored(crc.extend(payload, 0))


class RecordFile:
    """Reads records at any offset, and notes the damage that it steps over. An unfinished last record is no damage."""

    def __init__(self, path: str, file: BufferedReader) -> None:
        self.path, self.file = path, file
        self.size = file.seek(0, os.SEEK_END)
        self.gaps: list[Gap] = []

    def record_at(self, offset: int) -> tuple[bytes | None, int]:
        """The payload here if it is intact, and the offset to go on from."""
        self.file.seek(offset)
        length = payload_length(self.file.read(HEADER_BYTES))
        if offset + HEADER_BYTES > self.size:
            return None, self.size
        if length is None:
            following = self._next_header(offset + 1, self.size)
            self.gaps.append(Gap(self.path, offset, following - offset, stops_tensorboard=True))
            return None, following
        end = offset + FRAME_BYTES + length
        if end <= self.size:
            payload = self.file.read(length)
            if self.file.read(CHECKSUM_BYTES) == crc.stored(crc.extend(payload, 0)):
                return payload, end
        stop = min(end, self.size)
        following = self._next_header(offset + HEADER_BYTES, stop)
        if following < stop:  # a write failed midway, and later records were appended
            self.gaps.append(Gap(self.path, offset, following - offset, stops_tensorboard=True))
            return None, following
        if end <= self.size:
            self.spoiled(offset, length)
        return None, stop

    def spoiled(self, offset: int, length: int) -> None:
        self.gaps.append(Gap(self.path, offset, FRAME_BYTES + length, stops_tensorboard=False))

    def _next_header(self, offset: int, stop: int) -> int:
        while offset < stop:
            self.file.seek(offset)
            block = self.file.read(min(CHUNK_BYTES, stop - offset) + HEADER_BYTES)
            for found in _MAYBE_HEADER.finditer(block) if block.strip(b"\0") else ():
                if payload_length(block[found.start() : found.start() + HEADER_BYTES]) is not None:
                    return offset + found.start()
            offset += CHUNK_BYTES
        return stop


def intact_records(snapshot: Snapshot) -> Iterator[bytes]:
    with snapshot.reading() as file:
        records, offset = RecordFile(snapshot.path, file), 0
        while offset < records.size:
            payload, offset = records.record_at(offset)
            if payload is not None:
                yield payload
