"""TensorFlow's checksum: CRC-32C, masked so that data which holds checksums can itself be checksummed."""

from collections.abc import Callable
from typing import cast

from fastcrc import crc32

MASK_OFFSET = 0xA282EAD8

Bytes = bytes | bytearray | memoryview

extend = cast(Callable[[Bytes, int], int], crc32.iscsi)
"""Continue a CRC over more data. A new one starts from 0."""


def mask(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + MASK_OFFSET) & 0xFFFFFFFF


def masked(data: Bytes) -> int:
    return mask(extend(data, 0))


def stored(crc: int) -> bytes:
    """A running CRC as the four bytes that files hold."""
    return mask(crc).to_bytes(4, "little")
