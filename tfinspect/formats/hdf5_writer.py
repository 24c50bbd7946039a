"""Publish an HDF5 weights file or a `.keras` archive, read back before anyone can see it."""

import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from tfinspect.formats import output
from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.formats.keras_archive import WEIGHTS
from tfinspect.model import crc, dtypes
from tfinspect.model.errors import OutputError
from tfinspect.model.tensors import Array, bytes_of

_NAMES_PER_ATTRIBUTE_BYTES = 60_000  # HDF5 allows 64 kB, and Keras reads `names0`, `names1` and so on past that


class Hdf5Writer:
    def __init__(self, file: Any) -> None:
        self._file = file
        self.checksums: dict[str, int] = {}

    def group(self, path: str, **attrs: str | Sequence[str]) -> None:
        group = self._file.require_group(_checked(path.lstrip("/")) if path else "/")
        for name, value in attrs.items():
            if isinstance(value, str):
                group.attrs[name] = value
                continue
            names = np.array([item.encode() for item in value], "S")
            pieces = np.array_split(names, names.nbytes // _NAMES_PER_ATTRIBUTE_BYTES + 1)
            for number, piece in enumerate(pieces):
                group.attrs[f"{name}{number}" if len(pieces) > 1 else name] = piece

    def add(self, key: str, value: Array) -> None:
        if _checked(key) in self._file:
            raise OutputError(f"Two of the model's weights would both be stored as {key}. Give them other names.")
        if value.dtype.kind == "O":
            self._file.create_dataset(key, data=value, dtype=h5py.string_dtype())
            return
        self.checksums[key] = crc.masked(bytes_of(value))
        if dtypes.in_numpy(value.dtype.name):
            self._file[key] = value
        else:
            self._file.create_dataset(key, data=value.view(f"V{value.dtype.itemsize}")).attrs["dtype"] = (
                value.dtype.name
            )


def _checked(path: str) -> str:
    if not path.isprintable() or not {"", "."}.isdisjoint(path.split("/")):
        raise OutputError(f"HDF5 cannot hold the name {path}. Rename that layer, or choose another format.")
    return path


@contextmanager
def writing_hdf5(
    path: str,
    inputs: Iterable[str],
    overwrite: bool,
    archived: Mapping[str, bytes] | None = None,
    try_out: Callable[[str], None] | None = None,
) -> Iterator[Hdf5Writer]:
    """With `archived`, the weights go into a zip beside those members. `try_out` may still refuse the weights file."""
    with output.writing(path, inputs, overwrite) as result:
        staged = result if archived is None else os.path.join(os.path.dirname(result), WEIGHTS)
        with open(staged, "w+b") as raw, h5py.File(raw, "w") as file:
            writer = Hdf5Writer(file)
            yield writer
        written = Hdf5Store(staged)
        for key, expected in writer.checksums.items():
            if written.checksum(key) != expected:
                raise OutputError(f"{path} did not read back as written, so it was not kept. Try another disk.")
        if try_out:
            try_out(staged)
        if archived is not None:
            with zipfile.ZipFile(result, "w") as archive:
                for member, data in archived.items():
                    archive.writestr(member, data)
                archive.write(staged, WEIGHTS)
            os.remove(staged)
