"""Write V2 checkpoints, one tensor at a time."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO

from tensorboard.compat.proto.tensor_shape_pb2 import TensorShapeProto

from tfinspect.formats import blobs, bundle, protos, slices, table
from tfinspect.formats.protos import Message
from tfinspect.model import crc, dtypes
from tfinspect.model.tensors import Array, Box, Shape, box_index, bytes_of


class BundleWriter:
    """Appends tensors to one data shard, and gives the index for it at the end."""

    def __init__(self, shard: BinaryIO) -> None:
        self._shard = shard
        header = protos.BundleHeader(num_shards=1, version={"producer": bundle.VERSION})
        self._entries: dict[bytes, Message] = {b"": header}

    def add_chunks(self, key: str, shape: Shape, dtype: str, chunks: Iterable[memoryview]) -> None:
        self._entries[slices.encode_name(key)] = self._write_chunks(shape, dtype, chunks)

    def add(self, key: str, dtype: str, array: Array) -> None:
        self._entries[slices.encode_name(key)] = self._write_array(dtype, array)

    def add_sliced(self, key: str, dtype: str, array: Array, pieces: Sequence[Box]) -> None:
        """Store the array in these pieces, whose extents are kept as spelled."""
        entry = self._entries[slices.encode_name(key)] = _entry(array.shape, dtype)
        for extents in pieces:
            axes = [
                {} if length == slices.WHOLE_AXIS else {"start": start, "length": length} for start, length in extents
            ]
            entry.slices.add(extent=axes)
            piece = array[box_index(slices.resolve(extents, array.shape))]
            self._entries[slices.slice_key(key, extents)] = self._write_array(dtype, piece)

    def index(self) -> bytes:
        return table.encode((key, entry.SerializeToString()) for key, entry in self._entries.items())

    def _write_array(self, dtype: str, array: Array) -> Message:
        if dtypes.itemsize(dtype):
            return self._write_chunks(array.shape, dtype, [bytes_of(array)])
        data, checksum = blobs.encode(array.reshape(-1).tolist(), dtype)
        entry = _entry(array.shape, dtype, offset=self._shard.tell(), size=len(data), crc32c=checksum)
        self._shard.write(data)
        return entry

    def _write_chunks(self, shape: Shape, dtype: str, chunks: Iterable[memoryview]) -> Message:
        offset, running = self._shard.tell(), 0
        for chunk in chunks:
            running = crc.extend(chunk, running)
            self._shard.write(chunk)
        return _entry(shape, dtype, offset=offset, size=self._shard.tell() - offset, crc32c=crc.mask(running))


def _entry(shape: Shape, dtype: str, **place: int) -> Message:
    encoded_shape = TensorShapeProto(dim=[{"size": length} for length in shape]).SerializeToString()
    return protos.BundleEntry(dtype=dtypes.BY_NAME[dtype].number, shape=encoded_shape, **place)
