"""Open whatever stored tensors a path means."""

from tfinspect.core.tensors import TensorStore
from tfinspect.formats import storage
from tfinspect.formats.bundle import Bundle
from tfinspect.formats.locate import locate
from tfinspect.formats.v1 import V1Checkpoint


def open_store(path: storage.PathLike) -> TensorStore:
    """Open a checkpoint as a read-only mapping from key to numpy array, read on demand."""
    found = locate(storage.as_path(path))
    store = V1Checkpoint(found.prefix, found.v1_files) if found.v1_files else Bundle(found.prefix)
    store.notes = found.notes
    return store
