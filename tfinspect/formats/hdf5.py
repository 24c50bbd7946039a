"""Read Keras's HDF5 files: `.h5`, `.weights.h5`, its shards, and the one inside a `.keras` archive.

Nothing that leads out of a file is followed: no external link, virtual dataset, external storage or filter plugin.
"""

import gc
import json
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import h5py
import numpy as np

from tfinspect.formats import storage
from tfinspect.formats.keras_archive import MAX_EXPANSION, MAX_JSON_BYTES, Extent, KerasArchive
from tfinspect.formats.sniff import blaming, past_limit
from tfinspect.model import dtypes
from tfinspect.model.errors import DamageError, InputError, LimitError
from tfinspect.model.tensors import CHUNK_BYTES, Array, TensorInfo, TensorStore, bytes_of

MAX_DEPTH = 200
_AT_ONCE = 1 << 23
_BUILT_IN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}  # gzip, shuffle, fletcher32, szip, nbit, scale-offset, lzf
_H5PY_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError, MemoryError)
_PAUSE = threading.RLock()  # so that one reader does not end the pause of another


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Keep every thread from collecting garbage.

    h5py holds its lock while it waits for bytes, which fsspec fetches on another thread. If that thread collected an
    h5py object, it would wait for the lock forever.
    """
    with _PAUSE:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


class _Place(NamedTuple):
    extent: Extent
    offset: int | None  # of its bytes in the file, if they lie there as they are in memory


class Hdf5Store(TensorStore):
    format = "Keras weights"
    is_keras = True
    is_checkpoint = False

    def __init__(self, path: str, shards: tuple[str, ...] = (), archive: KerasArchive | None = None) -> None:
        self.path, self.files = path, (path, *shards)
        self.archive = archive
        if archive and archive.has_assets:
            self.notes = (
                f"{path} also holds assets, such as a vocabulary. They are not weights, and only load_model reads "
                "them.",
            )
        self.infos = {}
        self.attrs: dict[str, dict[str, Any]] = {}
        """Each group's text attributes, by its path."""
        self.untyped: set[str] = set()
        """The bfloat16 datasets that do not say so."""
        self._places: dict[str, _Place] = {}
        extents = [archive.weights] if archive else [Extent.whole(storage.snapshot(file)) for file in shards or [path]]
        for extent in extents:
            with blaming(path), self._opened(extent) as file:
                self._visit(extent, file, "", set())

    @property
    def config(self) -> Any:
        """The model's structure as JSON data, if the file has it."""
        text = self.archive.config if self.archive else self.attrs[""].get("model_config")
        return parse_json(self.path, text) if isinstance(text, str | bytes) else None

    @contextmanager
    def _opened(self, extent: Extent) -> Iterator[Any]:
        with extent.reading() as source, _collector_paused():
            try:
                with h5py.File(source, "r") as file:
                    yield file
            except _H5PY_ERRORS as error:
                name = self.path if self.archive else extent.file.path
                raise DamageError(
                    f"{name} is damaged or cut short ({error!s:.150}). Copy or download it again."
                ) from error

    def _visit(self, extent: Extent, group: Any, path: str, seen: set[Any]) -> None:
        if group.id in seen:
            raise InputError(f"{self.path}: the group {path} is linked twice, which Keras never does. Save it again.")
        if path.count("/") > MAX_DEPTH:
            raise LimitError(f"its groups are nested over {MAX_DEPTH} deep")
        seen.add(group.id)
        self.attrs.setdefault(path, {}).update((name, _text(value)) for name, value in group.attrs.items())
        for name in group:
            if isinstance(name, bytes):
                raise ValueError("a name is not text")
            key = f"{path}/{name}".removeprefix("/")
            link = group.id.links.get_info(name.encode()).type
            if link == h5py.h5l.TYPE_HARD:
                member = group[name]
                if isinstance(member, h5py.Dataset):
                    self._add(extent, key, member)
                elif isinstance(member, h5py.Group):
                    self._visit(extent, member, key, seen)
            elif link != h5py.h5l.TYPE_SOFT:  # a soft link only names something that is listed anyway
                raise self._leads_out(key)

    def _add(self, extent: Extent, key: str, dataset: Any) -> None:
        layout = dataset.id.get_create_plist()
        filters = {layout.get_filter(number)[0] for number in range(layout.get_nfilters())}
        if layout.get_layout() == h5py.h5d.VIRTUAL or layout.get_external_count() or filters - _BUILT_IN_FILTERS:
            raise self._leads_out(key)
        shape, stored = dataset.shape or (), dataset.dtype
        dtype = "string" if stored.kind in "OS" else stored.name
        if (
            stored.kind == "V"
            and dtypes.itemsize(declared := str(_text(dataset.attrs.get("dtype")))) == stored.itemsize
        ):
            dtype = declared  # HDF5 has no bfloat16
        elif stored.kind == "V" and stored.itemsize == 2 and not stored.names:
            dtype = "bfloat16"  # the only such type that Keras writes
            self.untyped.add(key)
        nbytes = math.prod(shape) * stored.itemsize
        if nbytes > max(extent.size * MAX_EXPANSION, 1 << 24):
            raise LimitError(f"{key} claims {nbytes:,} bytes, over {MAX_EXPANSION:,} times the size of the file")
        raw = dtypes.itemsize(dtype) and stored.isnative and dataset.id.get_storage_size() == nbytes
        self.infos[key] = TensorInfo(shape, dtype, nbytes)
        self._places[key] = _Place(extent, dataset.id.get_offset() if raw else None)

    def _leads_out(self, key: str) -> InputError:
        return InputError(
            f"{self.path}: {key} leads to another file or a plugin, which Keras never writes. Save it again."
        )

    def read(self, key: str) -> Array:
        info, place = self.infos[key], self._places[key]
        if info.dtype not in dtypes.BY_NAME:
            raise InputError(f"{self.path}: {key} is of type {info.dtype}, which tfinspect cannot read.")
        if place.offset is not None:
            value = np.empty(info.shape, dtypes.to_numpy(info.dtype))
            for _ in self._stream(key, place.offset, bytes_of(value)):
                pass
            return value
        return self._through_h5py(key, ())

    def _through_h5py(self, key: str, index: object) -> Array:
        if self.archive:
            self.archive.verify()
        with self._opened(self._places[key].extent) as file:
            value = np.asarray(file[key][index])
        target = dtypes.to_numpy(self.infos[key].dtype)
        return value.view(target) if value.dtype.kind == "V" else value.astype(target, copy=False)

    def chunks(self, key: str, any_order: bool = False) -> Iterator[memoryview]:
        if (offset := self._places[key].offset) is None:
            return self._unpacked(key) if self.infos[key].nbytes > _AT_ONCE else super().chunks(key)
        return self._stream(key, offset, memoryview(bytearray(min(self.infos[key].nbytes, CHUNK_BYTES))))

    def _unpacked(self, key: str) -> Iterator[memoryview]:
        """A large compressed dataset, some rows at a time."""
        info = self.infos[key]
        rows = max(1, info.shape[0] * _AT_ONCE // info.nbytes)
        yield from (
            bytes_of(self._through_h5py(key, slice(start, start + rows))) for start in range(0, info.shape[0], rows)
        )

    def _stream(self, key: str, offset: int, buffer: memoryview) -> Iterator[memoryview]:
        if self.archive:
            self.archive.verify()
        remaining = self.infos[key].nbytes
        with self._places[key].extent.reading() as file:
            file.seek(offset)
            while remaining:
                if not (count := file.readinto(buffer[:remaining])):
                    raise DamageError(f"{self.path}: {key} is cut short. Copy or download the file again.")
                remaining -= count
                yield buffer[:count]


def _text(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [_text(item) for item in value.reshape(-1).tolist()]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def parse_json(path: str, text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError as error:
        raise past_limit(path, "its JSON is nested more deeply than Python can parse") from error
    except ValueError as error:
        raise DamageError(f"{path} is damaged: its JSON does not parse ({error!s:.100}). Save it again.") from error


def open_sharded(path: str) -> Hdf5Store:
    """`X.weights.json` names the files that hold the weights. They must lie beside it."""
    index_file = storage.snapshot(path)
    index = parse_json(path, index_file.read(0, MAX_JSON_BYTES))
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(places, dict) or not places:
        raise InputError(
            f"{path} has no weight_map, so it is not the index of sharded Keras weights. Name a checkpoint."
        )
    names = sorted({str(name) for files in places.values() for name in (files if isinstance(files, list) else [files])})
    if any(name != os.path.basename(name) or "\\" in name for name in names):
        raise InputError(f"{path} names a shard outside its own folder, which Keras never does. Save it again.")
    store = Hdf5Store(path, tuple(os.path.join(os.path.dirname(path), name) for name in names))
    index_file.require_unchanged()
    return store
