"""TFRecord framing, which event files use.

Record:  payload length (u64), checksum of those 8 bytes, payload, checksum of the payload.
"""

import struct
from collections.abc import Iterator

from tfinspect.formats import crc, storage

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4


def payload_length(header: bytes) -> int | None:
    """The length that a record's header gives, or None if these bytes are not a header."""
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack_from(header)
    return length if crc.masked(header[:8]) == checksum else None


def is_record_file(path: str) -> bool:
    return payload_length(storage.read(path, 0, _HEADER.size)) is not None


def intact_records(path: str) -> Iterator[bytes]:
    """The payloads that pass their checksums, up to the first broken header."""
    size = storage.size(path) or 0
    with storage.reading(path) as file:
        while (length := payload_length(file.read(_HEADER.size))) is not None and length <= size:
            payload = file.read(length)
            if file.read(_CHECKSUM_BYTES) == crc.stored(crc.extend(payload, 0)):
                yield payload
