"""A `.keras` file: a zip of `config.json`, `metadata.json` and `model.weights.h5`, which is read where it lies."""

import io
import shutil
import struct
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tfinspect.formats import storage
from tfinspect.formats.snapshots import Snapshot
from tfinspect.model.errors import DamageError, InputError
from tfinspect.model.tensors import CHUNK_BYTES

WEIGHTS, CONFIG, METADATA = "model.weights.h5", "config.json", "metadata.json"
MAX_JSON_BYTES = 1 << 28
MAX_EXPANSION = 1100  # just above what deflate can reach
_MAX_ARCHIVE_EXPANSION, _ALWAYS_UNPACKED = 100, 1 << 28
_ENCRYPTED = 1  # among a member's flags
_LOCAL_HEADER = struct.Struct("<26xHH")


class Extent(NamedTuple):
    """A stretch of a file that holds another file."""

    file: Snapshot
    start: int
    size: int

    @classmethod
    def whole(cls, file: Snapshot) -> Extent:
        return cls(file, 0, file.size)

    @contextmanager
    def reading(self) -> Iterator[Any]:
        with self.file.reading() as file:
            yield _Window(file, self) if self.start else file


class _Window(io.RawIOBase):
    def __init__(self, file: io.BufferedReader, extent: Extent) -> None:
        self._file, self._extent = file, extent
        file.seek(extent.start)

    def tell(self) -> int:
        return self._file.tell() - self._extent.start

    def seek(self, offset: int, whence: int = 0) -> int:
        self._file.seek(self._extent.start + offset + (0, self.tell(), self._extent.size)[whence])
        return self.tell()

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(memoryview(buffer)[: max(0, self._extent.size - self.tell())])


class KerasArchive:
    def __init__(self, path: str) -> None:
        self._path = path
        self._file = storage.snapshot(path)
        self._verified = False
        with self._opened() as archive:
            self._require_bounded(archive.infolist())
            names = set(archive.namelist())
            self.has_assets = any(name.startswith("assets/") and not name.endswith("/") for name in names)
            self.config, self.metadata = (archive.read(name) if name in names else None for name in (CONFIG, METADATA))
            self.weights = self._locate(archive, archive.getinfo(WEIGHTS))

    def other_members(self) -> dict[str, bytes]:
        """Everything but the weights: the config, and assets such as vocabularies."""
        with self._opened() as archive:
            return {
                name: archive.read(name) for name in archive.namelist() if name != WEIGHTS and not name.endswith("/")
            }

    def verify(self) -> None:
        """The zip has one checksum for all the weights, so it is checked once, before the first is read."""
        if not self._verified:
            with self._opened() as archive, archive.open(WEIGHTS) as member:
                while member.read(CHUNK_BYTES):
                    pass
            self._verified = True

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        with self._file.reading() as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    yield archive
            except (
                zipfile.BadZipFile,
                zlib.error,
                EOFError,
                KeyError,
                RuntimeError,
                ValueError,
                struct.error,
            ) as error:
                raise DamageError(
                    f"{self._path} is damaged or cut short ({error!s:.150}). Copy or download it again."
                ) from error

    def _require_bounded(self, members: list[zipfile.ZipInfo]) -> None:
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise InputError(f"{self._path} is compressed in a way that Keras does not write. Zip it again.")
        if any(member.flag_bits & _ENCRYPTED for member in members):
            raise InputError(f"{self._path} is encrypted, which Keras never does. Zip it again without a password.")
        if sum(member.file_size for member in members if member.filename != WEIGHTS) > MAX_JSON_BYTES:
            raise InputError(
                f"{self._path}: its config and assets are over {MAX_JSON_BYTES >> 20} MB, which is the limit. "
                f"Unpack it and name {WEIGHTS}."
            )

    def _locate(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Extent:
        if member.compress_type == zipfile.ZIP_STORED:
            lengths = _LOCAL_HEADER.unpack(self._file.read(member.header_offset, _LOCAL_HEADER.size))
            return Extent(self._file, member.header_offset + _LOCAL_HEADER.size + sum(lengths), member.file_size)
        if member.file_size > max(_ALWAYS_UNPACKED, _MAX_ARCHIVE_EXPANSION * self._file.size):
            raise InputError(
                f"{self._path} unpacks to over {_MAX_ARCHIVE_EXPANSION} times its size. Unpack it yourself."
            )
        folder = tempfile.mkdtemp(prefix="tfinspect-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        unpacked = archive.extract(member, folder)
        self._verified = True
        return Extent.whole(Snapshot(unpacked))
