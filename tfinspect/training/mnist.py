"""MNIST (LeCun, Cortes and Burges), from a folder or from a checksummed, cached download."""

import gzip
import hashlib
import http.client
import math
import os
import struct
import urllib.request
import zipfile
import zlib
from functools import cache
from pathlib import Path

import numpy as np

from tfinspect.formats import output, storage
from tfinspect.formats.sniff import impostor
from tfinspect.model.errors import InputError
from tfinspect.model.tensors import Array
from tfinspect.model.urls import has_secret, without_secret
from tfinspect.training.data import Data, one_hot

URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"
SHA256 = {
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
}
_FILES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}
MAX_BYTES = 1 << 30  # for one array; MNIST's largest has 47 MB
_TIMEOUT_SECONDS = 20
_SUPPLY = f"Pass --data DIR with mnist.npz or the four idx files ({', '.join(_FILES.values())}), gzipped or not."


@cache
def load_mnist(folder: str | None) -> Data:
    """Images as [n,28,28,1] floats from 0 to 1, and one-hot labels."""
    folder = _download() if folder is None else storage.as_path(folder)
    archive = folder if folder.endswith(".npz") else os.path.join(folder, "mnist.npz")
    arrays = (
        _read_npz(archive)
        if storage.is_file(archive)
        else {key: _read_idx(_find(folder, name)) for key, name in _FILES.items()}
    )
    parts = []
    for part in ("train", "test"):
        images, labels = arrays[f"x_{part}"], arrays[f"y_{part}"]
        fitting = images.dtype == np.uint8 and labels.ndim == 1 and images.shape == (len(labels), 28, 28)
        if not (fitting and labels.size and labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() <= 9):
            raise InputError(
                f"{folder}: the {part} set is not 28x28 byte images with one label from 0 to 9 each. {_SUPPLY}"
            )
        parts.append((images[..., None] / np.float32(255), one_hot(labels)))
    return Data(*parts)


def _find(folder: str, name: str) -> str:
    spellings = [spelling + ending for spelling in (name, name.replace("-idx", ".idx")) for ending in ("", ".gz")]
    if found := next(filter(storage.is_file, (os.path.join(folder, spelling) for spelling in spellings)), None):
        return found
    storage.require_access(folder)
    raise InputError(f"{folder} has no {name}. {_SUPPLY}")


def _read_idx(path: str) -> Array:
    """Two zero bytes, the type (8 for bytes), the rank, each length as a big-endian u32, the values."""
    gzipped = storage.peek(path, 0, 2) == b"\x1f\x8b"  # browsers unpack downloads without renaming them
    with storage.reading(path) as raw:
        try:
            file = gzip.GzipFile(fileobj=raw) if gzipped else raw
            kind, rank = struct.unpack(">3sB", file.read(4))
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            if kind != b"\0\0\x08" or math.prod(shape) > MAX_BYTES:
                raise ValueError
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)
        except (gzip.BadGzipFile, ValueError, EOFError, struct.error, zlib.error) as error:
            what = None if gzipped else impostor(path)
            raise InputError(what or f"{path} is not a whole idx file. Download it again.") from error


def _read_npz(path: str) -> dict[str, Array]:
    try:
        with storage.reading(path) as file, np.load(file, allow_pickle=False) as archive:
            if any(member.file_size > MAX_BYTES for member in archive.zip.infolist()):
                raise ValueError
            return {key: archive[key] for key in _FILES}
    except (OSError, ValueError, KeyError, EOFError, TypeError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not an archive of {', '.join(_FILES)}. Download it again.") from error


def _download() -> str:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfinspect", "mnist").expanduser()
    base = os.environ.get("TFINSPECT_MNIST_URL", URL).rstrip("/")
    for name, expected in SHA256.items():
        if (folder / name).is_file() and hashlib.sha256((folder / name).read_bytes()).hexdigest() == expected:
            continue
        try:
            with urllib.request.urlopen(f"{base}/{name}", timeout=_TIMEOUT_SECONDS) as response:
                data = response.read(MAX_BYTES >> 5)
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = type(error).__name__ if has_secret(base) else error  # its text may repeat part of the address
            raise InputError(f"Could not download {without_secret(base)}/{name} ({cause}). {_SUPPLY}") from None
        if hashlib.sha256(data).hexdigest() != expected:
            raise InputError(f"{base}/{name} does not have MNIST's checksum, so it was not kept. {_SUPPLY}")
        output.write_file(str(folder / name), data, inputs=(), overwrite=True)
    return str(folder)
