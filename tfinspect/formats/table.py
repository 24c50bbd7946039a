"""The sorted key-value table that is a V2 checkpoint's `.index` and the whole of a V1 checkpoint.

File:    data blocks, an empty metaindex block, the index block, a footer.
Block:   entries, restart offsets, their count; then a compression byte and a checksum of all that.
Entry:   bytes shared with the previous key, new key bytes, value bytes (three varints); key suffix; value.
Footer:  offset and size of the metaindex and index blocks, padded to 40 bytes; the magic number.
"""

import bisect
import os
import struct
from collections.abc import Iterable, Iterator
from itertools import islice

from tfinspect.formats import storage, varint
from tfinspect.model import crc
from tfinspect.model.errors import FormatError, LimitError

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
MAX_KEY_BYTES = 1 << 14
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5
_PLAIN, _SNAPPY = 0, 1
_MAX_SNAPPY_RATIO = 32  # the format itself cannot exceed 22
_MAX_KEY_EXPANSION = 64  # keys share their starts, but TensorFlow spells every 16th out in full
_BLOCK_BYTES = 1 << 18
_RESTART_INTERVAL = 16

Entry = tuple[bytes, bytes]


def is_table(path: str) -> bool:
    with storage.noting_inputs():  # apart from the caller's: a folder's files are all tried, earlier outputs too
        return storage.is_file(path) and storage.peek(path, -len(MAGIC)) == MAGIC


class Table:
    """Reads blocks on demand and verifies each."""

    def __init__(self, path: str) -> None:
        self.file = storage.snapshot(path)
        footer = self.file.read(-_FOOTER_BYTES)
        if len(footer) < _FOOTER_BYTES or not footer.endswith(MAGIC):
            raise FormatError("it does not end as a checkpoint table does, so it was probably cut short")
        after_metaindex = varint.decode(footer, varint.decode(footer, 0)[1])[1]
        index = self._block(footer[after_metaindex:])
        self._last_keys, self._handles = list(index), list(index.values())
        self._recent: tuple[int, dict[bytes, bytes]] = (-1, {})

    def entries(self) -> dict[bytes, bytes]:
        entries: dict[bytes, bytes] = {}
        for handle in self._handles:
            block = self._block(handle)
            keys = [*islice(reversed(entries), 1), *block]
            if not block or keys != sorted(keys) or keys[0:1] == keys[1:2]:
                raise FormatError("its keys are out of order")
            entries |= block
        return entries

    def get(self, key: bytes) -> bytes | None:
        number = bisect.bisect_left(self._last_keys, key)
        if number == len(self._handles):
            return None
        recent = self._recent
        if recent[0] != number:
            self._recent = recent = (number, self._block(self._handles[number]))
        return recent[1].get(key)

    def _block(self, handle: bytes) -> dict[bytes, bytes]:
        offset, position = varint.decode(handle, 0)
        size, _ = varint.decode(handle, position)
        if offset + size + _TRAILER_BYTES > self.file.size:
            raise FormatError(f"a block at byte {offset:,} runs past the end of the file")
        stored = self.file.read(offset, size + _TRAILER_BYTES)
        if crc.masked(memoryview(stored)[:-4]) != int.from_bytes(stored[-4:], "little"):
            raise FormatError(f"the block at byte {offset:,} fails its checksum")
        if stored[size] == _SNAPPY:
            return _entries(_decompress(stored[:size]))
        if stored[size] != _PLAIN:
            raise FormatError(f"the block at byte {offset:,} has an unknown compression")
        return _entries(stored[:size])


def _decompress(block: bytes) -> bytes:
    import cramjam

    if varint.decode(block, 0)[0] > _MAX_SNAPPY_RATIO * len(block):
        raise FormatError("a compressed block claims an impossible size")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise FormatError("a compressed block does not decompress") from error


def _entries(block: bytes) -> dict[bytes, bytes]:
    end = len(block) - 4 * (1 + int.from_bytes(block[-4:], "little"))
    entries = {}
    key = b""
    position = number = 0
    room = _MAX_KEY_EXPANSION * len(block)
    while position < end:
        shared, unshared, length = block[position], block[position + 1], block[position + 2]
        if (shared | unshared | length) < 0x80:
            position += 3
        else:
            shared, position = varint.decode(block, position)
            unshared, position = varint.decode(block, position)
            length, position = varint.decode(block, position)
            if shared + unshared > MAX_KEY_BYTES or (room := room - shared) < 0:
                raise LimitError(f"a key is longer than {MAX_KEY_BYTES:,} bytes, or the keys expand too far")
        if shared > len(key):
            raise FormatError("a key is malformed")
        value_start = position + unshared
        key = key[:shared] + block[position:value_start]
        position = value_start + length
        entries[key] = block[value_start:position]
        number += 1
    if position != end or number != len(entries):
        raise FormatError("a block's entries overrun it or repeat")
    return entries


def encode(entries: Iterable[Entry]) -> bytes:
    """A whole table of these entries."""
    file = bytearray()
    index = [(batch[-1][0], _append_block(file, batch, _RESTART_INTERVAL)) for batch in _batches(sorted(entries))]
    handles = _append_block(file, [], 1) + _append_block(file, index, 1)
    return bytes(file) + handles.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC


def _batches(entries: list[Entry]) -> Iterator[list[Entry]]:
    start = size = 0
    for end, (key, value) in enumerate(entries, 1):
        size += len(key) + len(value)
        if size >= _BLOCK_BYTES or end == len(entries):
            yield entries[start:end]
            start, size = end, 0


def _append_block(file: bytearray, entries: list[Entry], restart_interval: int) -> bytes:
    """Append one block and return its handle."""
    block = bytearray()
    restarts = [0]
    previous = b""
    for number, (key, value) in enumerate(entries):
        if number and number % restart_interval == 0:
            restarts.append(len(block))
            previous = b""
        shared = len(os.path.commonprefix([previous, key]))
        block += b"".join(map(varint.encode, (shared, len(key) - shared, len(value)))) + key[shared:] + value
        previous = key
    block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle = varint.encode(len(file)) + varint.encode(len(block))
    block.append(_PLAIN)
    file += block + crc.stored(crc.extend(block, 0))
    return handle
