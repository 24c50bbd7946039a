"""Read V2 checkpoints: a table in `PREFIX.index` that points into `PREFIX.data-00000-of-00001` shards."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice

from tensorboard.compat.proto.tensor_shape_pb2 import TensorShapeProto

from tfinspect.formats import blobs, protos, slices, storage
from tfinspect.formats.protos import Message
from tfinspect.formats.snapshots import AnyVersion, Snapshot
from tfinspect.formats.sniff import blaming, impostor
from tfinspect.formats.table import Table
from tfinspect.model import crc, dtypes
from tfinspect.model.errors import DamageError, FormatError, InputError
from tfinspect.model.tensors import (
    CHUNK_BYTES,
    Array,
    Damage,
    Shape,
    TensorInfo,
    TensorStore,
    Watch,
    box_shape,
    bytes_of,
    fixed_size,
)

VERSION = 1
MAX_SHARDS = 100_000  # the file names have five digits
_SMALL_BYTES = 1 << 16  # opening the file costs more than reading so much


def shard_path(prefix: str, shard: int, shards: int) -> str:
    return f"{prefix}.data-{shard:05d}-of-{shards:05d}"


class Bundle(TensorStore):
    format = "checkpoint"

    def __init__(self, prefix: str) -> None:
        self.path = prefix
        self._index_path = f"{prefix}.index"
        with blaming(self._index_path):
            table = Table(self._index_path)
            self._table = table.entries()
            header = self._read_header()
            self._ends: dict[int, int] = defaultdict(int)
            self.infos = self._read_infos()
            if not all(0 <= shard < header.num_shards for shard in self._ends):
                raise FormatError("a tensor lies in a shard that the checkpoint does not have")
        self._big_endian = header.endianness == 1
        self._shards = [shard_path(prefix, shard, header.num_shards) for shard in range(header.num_shards)]
        self.files = (self._index_path, *self._shards)
        self._index = table.file
        self._data = {shard: Snapshot(self._shards[shard]) for shard in self._ends}
        self._unchecked: dict[str, Snapshot] = {}  # the shards that have been read, by path

    def _read_header(self) -> Message:
        if b"" not in self._table:
            raise FormatError("it has no header")
        header = protos.BundleHeader.FromString(self._table[b""])
        if header.version.min_consumer > VERSION:
            raise InputError(f"{self._index_path} is in a newer checkpoint format. Upgrade tfinspect.")
        if not 0 <= header.num_shards < MAX_SHARDS:
            raise FormatError("its number of shards is impossible")
        return header

    def _read_infos(self) -> dict[str, TensorInfo]:
        @cache
        def plain_info(shape: bytes, dtype: int, size: int) -> TensorInfo:
            return TensorInfo(protos.stored_shape(TensorShapeProto.FromString(shape)), dtypes.name_of(dtype), size)

        infos, entry = {}, protos.BundleEntry()  # making a message for each key would cost as much as parsing it
        parse, ends, decode = entry.ParseFromString, self._ends, slices.decode_name
        for key, value in islice(self._table.items(), 1, None):  # after the header
            parse(value)
            size = entry.size
            info = plain_info(entry.shape, entry.dtype, size)
            if not size and entry.slices:
                boxes = tuple(slices.resolve(slices.extents_of(piece), info.shape) for piece in entry.slices)
                info = info._replace(nbytes=fixed_size(info.shape, info.dtype), slices=boxes)
            elif (end := entry.offset + size) >= ends[shard := entry.shard_id]:
                ends[shard] = end
            if key[0]:  # the keys of slices start with a zero byte, and are not listed
                infos[decode(key)] = info
        return infos

    def _entries(self, key: str) -> list[Message]:
        """The entries that hold a tensor's data: its own, or one for each slice."""
        entry = protos.BundleEntry.FromString(self._table[slices.encode_name(key)])
        if not self.infos[key].slices:
            return [entry]
        piece_keys = [slices.slice_key(key, slices.extents_of(piece)) for piece in entry.slices]
        with blaming(self._index_path, key):
            if not all(piece_key in self._table for piece_key in piece_keys):
                raise FormatError("one of its slices is not in the index")
            return [protos.BundleEntry.FromString(self._table[piece_key]) for piece_key in piece_keys]

    def missing_data(self) -> list[Damage]:
        short = {
            shard: size
            for shard, end in sorted(self._ends.items())
            if (size := storage.size(self._shards[shard])) is None or size < end
        }
        for shard in short:
            storage.require_access(self._shards[shard])
            self._require_unchanged(shard)
        hit: dict[int, dict[str, None]] = defaultdict(dict)
        for key in self.infos if short else ():
            for entry in self._entries(key):
                size = short.get(entry.shard_id, entry.offset + entry.size)
                if size is None or (entry.size and entry.offset + entry.size > size):
                    hit[entry.shard_id][key] = None
        return [
            Damage(self._shortfall(shard), tuple(keys), "NotFoundError" if short[shard] is None else "OutOfRangeError")
            for shard, keys in hit.items()
        ]

    def verify(self, keys: Iterable[str], watch: Watch | None = None) -> list[Damage]:
        """Small tensors are read first, with each shard opened once. Any that is not sound is read again by itself."""
        unread = dict.fromkeys(keys)
        for shard, entries in self._small_entries(unread).items():
            with suppress(InputError), storage.snapshot(self._shards[shard], AnyVersion).reading() as file:
                for key, entry in entries.items():
                    file.seek(entry.offset)
                    data = memoryview(file.read(entry.size))
                    if len(data) == entry.size and crc.mask(crc.extend(data, 0)) == entry.crc32c:
                        del unread[key]
                        if watch:
                            watch(key, self.infos[key].dtype, data)
        return super().verify(unread, watch)

    def _small_entries(self, keys: Iterable[str]) -> dict[int, dict[str, Message]]:
        """By shard, those of the keys that are small plain arrays."""
        found: dict[int, dict[str, Message]] = defaultdict(dict)
        for key in () if self._big_endian else keys:
            info = self.infos[key]
            if not info.slices and 0 < info.nbytes == fixed_size(info.shape, info.dtype) <= _SMALL_BYTES:
                entry = self._entries(key)[0]
                if 0 <= entry.offset <= self._data[entry.shard_id].size:
                    found[entry.shard_id][key] = entry
        return found

    def _require_unchanged(self, shard: int) -> None:
        self._index.require_unchanged()
        self._data[shard].require_unchanged()

    @contextmanager
    def _reading(self, key: str, entry: Message, shape: Shape) -> Iterator[Snapshot]:
        """The entry's shard. Bytes of another save fail their checksum, so versions are compared only on failure."""
        try:
            path = self._checked_path(key, entry, shape)
            if path not in self._unchecked:
                self._unchecked[path] = storage.snapshot(path, AnyVersion)
            yield self._unchecked[path]
        except InputError:
            if entry.shard_id in self._data:
                self._require_unchanged(entry.shard_id)
            raise

    def _shortfall(self, shard: int) -> str:
        path, expected = self._shards[shard], self._ends[shard]
        size = storage.size(path)
        if size is None:
            return f"The data file {path} is missing ({expected:,} bytes expected). Put it beside the index."
        what = impostor(path) or f"{path} was cut short or belongs to another save. Copy or download it again."
        return f"Data is missing: {expected:,} bytes expected, {size:,} found. {what}"

    def read(self, key: str) -> Array:
        info, entries = self.infos[key], self._entries(key)
        if not info.slices:
            return self._read_entry(key, entries[0], info.shape)
        with blaming(self._index_path, key):
            return slices.join(info, lambda n: self._read_entry(key, entries[n], box_shape(info.slices[n])))

    def chunks(self, key: str, any_order: bool = False) -> Iterator[memoryview]:
        info = self.infos[key]
        if self._big_endian or (info.slices and not any_order and not slices.stacked_by_rows(info.slices, info.shape)):
            yield from super().chunks(key)
            return
        shapes = [box_shape(box) for box in info.slices] or [info.shape]
        with blaming(self._index_path, key):
            slices.require_whole(info)
        for entry, shape in zip(self._entries(key), shapes, strict=True):
            with self._reading(key, entry, shape) as shard:
                yield from _stream(shard, key, entry, memoryview(bytearray(min(entry.size, CHUNK_BYTES))))

    def checksum(self, key: str) -> int:
        return (
            super().checksum(key) if self._big_endian or self.infos[key].slices else int(self._entries(key)[0].crc32c)
        )

    def _read_entry(self, key: str, entry: Message, shape: Shape) -> Array:
        import numpy as np

        dtype = self.infos[key].dtype
        with self._reading(key, entry, shape) as shard:
            if not dtypes.itemsize(dtype):
                with blaming(shard.path, key):
                    data = shard.read(entry.offset, entry.size)
                    return np.array(blobs.decode(data, dtype, math.prod(shape), entry.crc32c), object).reshape(shape)
            array = np.empty(shape, dtypes.to_numpy(dtype))
            for _ in _stream(shard, key, entry, bytes_of(array)):
                pass
        return array.byteswap() if self._big_endian else array

    def _checked_path(self, key: str, entry: Message, shape: Shape) -> str:
        """The entry's shard, once it is certain that the shard has the bytes that the shape calls for."""
        dtype = self.infos[key].dtype
        if dtype not in dtypes.BY_NAME or dtype == "resource":
            raise InputError(f"{self._index_path}: {key} is of type {dtype}, which tfinspect cannot read.")
        with blaming(self._index_path, key):
            if min(entry.offset, entry.size) < 0 or (dtypes.itemsize(dtype) and entry.size != fixed_size(shape, dtype)):
                raise FormatError("its size does not agree with its shape")
            if math.prod(length or 1 for length in shape) >= 1 << 58:
                raise FormatError("its shape is impossible")
        path: str = self._shards[entry.shard_id]
        size = storage.size(path)
        if size is None or (entry.size and size < entry.offset + entry.size):
            storage.require_access(path)
            raise DamageError(f"Cannot read {key}. {self._shortfall(entry.shard_id)}")
        return path


def _stream(shard: Snapshot, key: str, entry: Message, buffer: memoryview) -> Iterator[memoryview]:
    """Read an entry through `buffer`, then check it."""
    running, remaining = 0, entry.size
    with shard.reading() as file:
        file.seek(entry.offset)
        while remaining and (count := file.readinto(buffer[:remaining])):
            running = crc.extend(buffer[:count], running)
            remaining -= count
            yield buffer[:count]
    if crc.mask(running) != entry.crc32c:
        raise DamageError(
            f"{shard.path}: {key} fails its checksum ({entry.crc32c:08x} expected, {crc.mask(running):08x} found). "
            "The file was changed or belongs to another save. Copy or download it again."
        )
