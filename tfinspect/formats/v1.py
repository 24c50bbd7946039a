"""Read V1 checkpoints: one table, or several shards, with the values inside as messages."""

import math
from collections import defaultdict
from collections.abc import Sequence

from tfinspect.formats import protos, slices
from tfinspect.formats.sniff import blaming
from tfinspect.formats.table import Table
from tfinspect.formats.tensor_proto import listed_values
from tfinspect.model import dtypes
from tfinspect.model.errors import FormatError
from tfinspect.model.tensors import Array, Box, TensorInfo, TensorStore, box_shape, fixed_size, whole


class V1Checkpoint(TensorStore):
    format = "V1 checkpoint"

    def __init__(self, path: str, files: Sequence[str]) -> None:
        self.path, self.files = path, tuple(files)
        self._tables: dict[str, Table] = {}
        self._pieces: dict[str, list[tuple[str, Box]]] = defaultdict(list)
        self.infos = {}
        for file in files:
            with blaming(file):
                self._add_shard(file)
        if len(files) > 1:  # another save may have begun between two shards
            for table in self._tables.values():
                table.file.require_unchanged()
        self.infos = dict(sorted(self.infos.items()))

    def _add_shard(self, file: str) -> None:
        table = self._tables[file] = Table(file)
        header = protos.SavedSlices.FromString(table.get(b"") or b"")
        if not header.HasField("meta"):
            raise FormatError("it has no list of tensors (a V2 index must keep the ending .index)")
        for tensor in header.meta.tensor:
            key, shape, dtype = (
                slices.decode_name(tensor.name),
                protos.stored_shape(tensor.shape),
                dtypes.name_of(tensor.type),
            )
            self._pieces[key] += [(file, slices.extents_of(piece)) for piece in tensor.slice]
            boxes = tuple(slices.resolve(extents, shape) for _, extents in self._pieces[key])
            self.infos[key] = TensorInfo(
                shape, dtype, fixed_size(shape, dtype), () if boxes == (whole(shape),) else boxes
            )

    def read(self, key: str) -> Array:
        info = self.infos[key]
        with blaming(self.path, key):
            if not self._pieces[key]:
                raise FormatError("it has no slices")
            return slices.join(info, lambda n: self._read_piece(key, n)) if info.slices else self._read_piece(key, 0)

    def _read_piece(self, key: str, number: int) -> Array:
        info = self.infos[key]
        file, extents = self._pieces[key][number]
        shape = box_shape(slices.resolve(extents, info.shape))
        with blaming(file, key):
            record = self._tables[file].get(slices.slice_key(key, extents))
            values = listed_values(protos.SavedSlices.FromString(record or b"").data.data, info.dtype)
            if record is None or len(values) != math.prod(shape):
                raise FormatError("its values are missing or do not agree with its shape")
        return values.reshape(shape)
