"""Open whatever stored tensors a path means. Formats are known by content."""

import os
import re

from tfinspect.formats import storage
from tfinspect.formats.bundle import Bundle
from tfinspect.formats.locate import SAVED_MODEL_FILES, locate, prefixes_in
from tfinspect.formats.sniff import impostor, is_keras_archive
from tfinspect.formats.v1 import V1Checkpoint
from tfinspect.model.errors import AccessError, InputError
from tfinspect.model.names import natural_order
from tfinspect.model.tensors import TensorStore
from tfinspect.model.words import some

KERAS_ENDINGS = (".h5", ".hdf5", ".keras", ".weights.json")
_HDF5 = b"\x89HDF\r\n\x1a\n"
_SHARD = re.compile(r"_\d{5}\.weights\.h5$")


def open_store(path: storage.PathLike) -> TensorStore:
    """Open a checkpoint, Keras file or frozen graph as a read-only mapping from key to numpy array, read on demand."""
    path = storage.as_path(path)
    if (store := open_keras_file(path)) is not None:
        return store
    try:
        found = locate(path)
    except AccessError:
        raise
    except InputError as error:
        if (frozen := _lone_graph(path)) is None:
            raise
        if frozen.infos:
            return frozen
        if os.path.basename(frozen.path) in SAVED_MODEL_FILES:
            raise
        raise InputError(f"{path} is a graph, not a checkpoint. `tfinspect graph` shows it.") from error
    store = V1Checkpoint(found.prefix, found.v1_files) if found.v1_files else Bundle(found.prefix)
    store.notes = found.notes
    return store


def open_keras_file(path: str) -> TensorStore | None:
    if storage.is_folder(path):
        path = _only_keras_file(path) or path
    index = _SHARD.sub(".weights.json", path)
    if index != path and storage.is_file(index) and (sharded := open_keras_file(index)) is not None:
        sharded.notes = (f"{path} is only one shard. Your own code must pass {index} to load_weights.",)
        return sharded
    head = storage.peek(path, 0, 512) if storage.is_file(path) else b""
    if head.startswith(_HDF5):
        from tfinspect.formats.hdf5 import Hdf5Store

        return Hdf5Store(path)
    if is_keras_archive(path, head):
        from tfinspect.formats.hdf5 import Hdf5Store
        from tfinspect.formats.keras_archive import KerasArchive

        return Hdf5Store(path, archive=KerasArchive(path))
    if head.lstrip().startswith(b"{") and (b'"weight_map"' in head or path.endswith(".weights.json")):
        from tfinspect.formats.hdf5 import open_sharded

        return open_sharded(path)
    return None


def _lone_graph(path: str) -> TensorStore | None:
    """The constants of a SavedModel or graph file that no checkpoint goes with, as one does with a `.meta` file."""
    from tfinspect.formats.frozen import FrozenGraph
    from tfinspect.formats.graphs import read_graph

    if path.endswith(".meta") or (storage.is_file(path) and impostor(path)):
        return None
    try:
        file = read_graph(path)
    except InputError:
        return None
    return FrozenGraph(file) if file.path == path or os.path.basename(file.path) in SAVED_MODEL_FILES else None


def checkpoint_beside(path: str, graph: str) -> TensorStore | None:
    """The one that a graph file was written with. `path` is what the user named, which may be that checkpoint."""
    folder, name = os.path.split(graph)
    if name in SAVED_MODEL_FILES:
        prefix = os.path.join(folder, "variables", "variables")
    else:
        prefix = graph.removesuffix(".meta")
    try:
        return open_store(prefix if path == graph or name in SAVED_MODEL_FILES else path) if prefix != graph else None
    except AccessError:
        raise
    except InputError:
        if storage.is_file(f"{prefix}.index"):
            raise
        return None


def keras_files_in(folder: str) -> list[str]:
    return [name for name in storage.names_in(folder) if name.endswith(KERAS_ENDINGS) and not _SHARD.search(name)]


def checkpoints_in(folder: str) -> list[str]:
    """The names of the checkpoints and Keras files in a folder, earliest step first."""
    return sorted([*prefixes_in(folder), *keras_files_in(folder)], key=natural_order)


def _only_keras_file(folder: str) -> str | None:
    names = keras_files_in(folder)
    if not names or prefixes_in(folder) or any(name in SAVED_MODEL_FILES for name in storage.names_in(folder)):
        return None
    if len(names) > 1:
        raise InputError(f"{folder} holds several Keras files ({some(names)}). Name the one that you mean.")
    return os.path.join(folder, names[0])
