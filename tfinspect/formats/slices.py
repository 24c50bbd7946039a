"""Partitioned tensors: the table keys of their pieces, and joining the pieces."""

import math
from collections.abc import Callable, Sequence

from tfinspect.formats.protos import Message
from tfinspect.model import dtypes
from tfinspect.model.errors import FormatError
from tfinspect.model.tensors import Array, Box, Shape, TensorInfo, box_index, box_shape

WHOLE_AXIS = -1

RECUTTABLE = frozenset(
    [
        "float32",
        "float64",
        "bfloat16",
        "int4",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint4",
        "uint8",
        "bool",
        "complex64",
        "complex128",
        "qint8",
        "qint32",
        "quint8",
    ]
)
"""The types that TensorFlow can restore in other pieces than they were saved in."""


def encode_name(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def decode_name(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def extents_of(proto: Message) -> Box:
    """A slice as it is spelled, which may leave whole axes open."""
    return tuple((axis.start, axis.length if axis.HasField("length") else WHOLE_AXIS) for axis in proto.extent)


def resolve(extents: Box, shape: Shape) -> Box:
    """Close the open axes, and check that the slice lies inside the tensor."""
    if len(extents) == len(shape):
        axes = list(zip(extents, shape, strict=True))
        if all(length == WHOLE_AXIS or 0 <= start <= start + length <= size for (start, length), size in axes):
            return tuple((0, size) if length == WHOLE_AXIS else (start, length) for (start, length), size in axes)
    raise FormatError("a slice lies outside its tensor")


def slice_key(name: str, extents: Box) -> bytes:
    """The key of one piece, in TensorFlow's order-preserving code."""
    escaped = b"".join({0x00: b"\x00\xff", 0xFF: b"\xff\x00"}.get(byte, bytes([byte])) for byte in encode_name(name))
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    return b"\x00" + escaped + b"\x00\x01" + rank + b"".join(_signed(value) for axis in extents for value in axis)


def _signed(value: int) -> bytes:
    size = (~value if value < 0 else value).bit_length() // 7 + 1
    header = ((1 << size) - 1) << 7 * size
    return ((value & (1 << 8 * size) - 1) ^ header).to_bytes(size, "big")


def stacked_by_rows(boxes: Sequence[Box], shape: Shape) -> bool:
    """Whether these pieces, in this order, are the tensor's bytes end to end."""
    row = 0
    for box in boxes:
        if not box or box[0][0] != row or box_shape(box)[1:] != shape[1:]:
            return False
        row += box[0][1]
    return row == shape[0]


def require_whole(info: TensorInfo) -> None:
    if info.slices and sum(math.prod(box_shape(box)) for box in info.slices) != math.prod(info.shape):
        raise FormatError("its slices do not add up to the whole tensor")


def join(info: TensorInfo, read_piece: Callable[[int], Array]) -> Array:
    import numpy as np

    require_whole(info)
    pieces = [read_piece(number) for number in range(len(info.slices))]  # before allocating what the index claims
    if len(pieces) == 1:
        return pieces[0]
    joined = np.empty(info.shape, dtypes.to_numpy(info.dtype))
    covered = np.zeros(info.shape, bool)
    for box, piece in zip(info.slices, pieces, strict=True):
        joined[box_index(box)] = piece
        covered[box_index(box)] = True
    if not covered.all():
        raise FormatError("its slices overlap")
    return joined
