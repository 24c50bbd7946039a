"""Protobuf's variable-length integers, as tables and string tensors use them outside any message."""

from tfinspect.model.errors import FormatError


def decode(data: bytes, position: int) -> tuple[int, int]:
    """The value at `position`, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise FormatError("a length field is cut off or too long")


def encode(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
