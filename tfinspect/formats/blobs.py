"""Tensors whose elements vary in length, as a V2 checkpoint lays them out.

Strings:   every length as a varint; a checksum of the lengths; every string.
Variants:  for each element its length as a varint, its bytes, and the checksum so far.

The checksums take lengths as fixed-width integers, so they are not those of the bytes on disk.
"""

from collections.abc import Sequence

from tfinspect.formats import varint
from tfinspect.model import crc
from tfinspect.model.errors import FormatError


def encode(elements: Sequence[bytes], dtype: str) -> tuple[bytes, int]:
    """The bytes to store and their masked checksum."""
    return _encode_strings(elements) if dtype == "string" else _encode_variants(elements)


def decode(data: bytes, dtype: str, count: int, checksum: int) -> list[bytes]:
    if count > len(data):
        raise FormatError("it has fewer bytes than elements")
    elements = _split_strings(data, count) if dtype == "string" else _split_variants(data, count)
    if encode(elements, dtype) != (data, checksum):
        raise FormatError("it fails its checksum")
    return elements


def _encode_strings(strings: Sequence[bytes]) -> tuple[bytes, int]:
    running = crc.extend(b"".join(len(s).to_bytes(4 if len(s) < 1 << 32 else 8, "little") for s in strings), 0)
    rest = crc.stored(running) + b"".join(strings)
    return b"".join(varint.encode(len(string)) for string in strings) + rest, crc.mask(crc.extend(rest, running))


def _encode_variants(variants: Sequence[bytes]) -> tuple[bytes, int]:
    pieces = []
    running = 0
    for variant in variants:
        running = crc.extend(len(variant).to_bytes(8, "little") + variant, running)
        pieces += [varint.encode(len(variant)), variant, crc.stored(running)]
        running = crc.extend(pieces[-1], running)
    return b"".join(pieces), crc.mask(running)


def _split_strings(data: bytes, count: int) -> list[bytes]:
    lengths = []
    position = 0
    for _ in range(count):
        length, position = varint.decode(data, position)
        lengths.append(length)
    position += 4
    return [data[position : (position := position + length)] for length in lengths]


def _split_variants(data: bytes, count: int) -> list[bytes]:
    variants = []
    position = 0
    for _ in range(count):
        length, position = varint.decode(data, position)
        variants.append(data[position : position + length])
        position += length + 4
    return variants
