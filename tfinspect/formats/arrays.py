"""Read NumPy's `.npy` and `.npz` files. Nothing is unpickled."""

import zipfile
import zlib

import numpy as np

from tfinspect.formats import storage
from tfinspect.model.errors import InputError
from tfinspect.model.tensors import Array

MAX_BYTES = 1 << 31


def read_arrays(path: str) -> dict[str, Array]:
    """By name. Those without one are called `arr_0` and so on, as `np.savez` calls them."""
    with storage.reading(path) as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"arr_0": loaded}
            if sum(member.file_size for member in loaded.zip.infolist()) > MAX_BYTES:
                raise InputError(f"{path} holds over {MAX_BYTES >> 30} GB, which is the limit. Save fewer examples.")
            return {name: value for name, value in loaded.items() if isinstance(value, np.ndarray)}
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            cause = "it is no such file, or holds Python objects" if "pickle" in str(error) else f"{error!s:.100}"
            raise InputError(
                f"{path} does not read as a .npy or .npz file ({cause}). Save plain arrays with np.save or np.savez."
            ) from error
