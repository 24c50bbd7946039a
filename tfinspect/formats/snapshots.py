"""Read one version of a file, although another program may replace or rewrite it at any time.

A snapshot notes the file's version: its size and a mark that every write changes. After each read from the disk or the
network it compares the version again, so no byte of another version is ever handed out.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfinspect.formats import remote
from tfinspect.formats.remote import is_url
from tfinspect.formats.versions import Version, changed, version_on_disk
from tfinspect.model.errors import AccessError

_START_BYTES = 1 << 12  # holds an event file's first events with their times, which no other file has
_READ_AHEAD = 1 << 13  # small, so that a few bytes of a file in a bucket cost no more
_NO_WAITING = getattr(os, "O_NONBLOCK", 0)  # a pipe may have taken the file's place


class Snapshot:
    """The version of a file that was there when this was made. No file stays open between reads."""

    _needs_versions = True  # which cost a system call for each read, or a request

    def __init__(self, path: str) -> None:
        self.path = path
        self._version = remote.known_version(path) if is_url(path) else version_on_disk(path)

    @property
    def size(self) -> int:
        return self._version.size if self._version else 0

    @contextmanager
    def reading(self) -> Iterator[io.BufferedReader]:
        """If a read fails, that is the error, whatever a parser in the block makes of it."""
        try:
            with self._open() as source:
                if isinstance(source, _DiskFile) and not self._needs_versions:
                    yield io.BufferedReader(source, _READ_AHEAD)
                    return
                raw: Any = _CheckedFile(self, source)
                try:
                    yield io.BufferedReader(raw, _READ_AHEAD)
                except Exception:
                    raw.raise_any_failure()
                    raise
                raw.raise_any_failure()
        except OSError as error:
            self.require_unchanged()
            raise unreadable(self.path, error) from error

    def read(self, offset: int = 0, length: int = -1) -> bytes:
        """Up to `length` bytes; a negative offset counts from the end."""
        start = offset if offset >= 0 else max(0, self.size + offset)
        remaining = max(0, self.size - start)
        with self.reading() as file:
            file.seek(start)
            return file.read(remaining if length < 0 else min(length, remaining))

    def require_unchanged(self) -> None:
        self.confirm(remote.current_version(self.path) if is_url(self.path) else version_on_disk(self.path))

    def confirm(self, version: Version | None) -> None:
        """Raise unless bytes of this version belong to the snapshot."""
        if version != self._version:
            raise changed(self.path)

    def note_start(self, data: memoryview) -> None:
        """Takes what was read at offset 0."""

    def _open(self) -> _DiskFile | remote.RangedFile:
        if is_url(self.path):
            return remote.RangedFile(self.path, self._version, self._needs_versions)
        return _DiskFile(self.path)


class GrowingSnapshot(Snapshot):
    """A file that is appended to, as an event file is. It may not shrink, and its start may not change."""

    _start = b""

    def note_start(self, data: memoryview) -> None:
        self._start = self._start or bytes(data[:_START_BYTES])

    def confirm(self, version: Version | None) -> None:
        if version == self._version:
            return
        if version is None or version.size < self.size:
            raise changed(self.path)
        if self._start and AnyVersion(self.path).read(0, len(self._start)) != self._start:
            raise changed(self.path)
        self._version = version


class AnyVersion(Snapshot):
    """Reads whatever is there: for a glance at a file's kind, or for bytes whose checksum the caller knows."""

    _needs_versions = False

    def confirm(self, version: Version | None) -> None:
        if version is None:
            raise changed(self.path)


def unreadable(path: str, error: OSError) -> AccessError:
    remedy = "Check its permissions." if isinstance(error, PermissionError) else "Check the file and its disk."
    return AccessError(f"{path}: cannot be read ({error.strerror}). {remedy}")


class _DiskFile(io.FileIO):
    def __init__(self, path: str) -> None:
        super().__init__(path, opener=lambda name, flags: os.open(name, flags | _NO_WAITING))

    @property
    def version(self) -> Version | None:
        return version_on_disk(self.fileno())


class _CheckedFile(io.RawIOBase):
    """Confirms the version after every read, and remembers a read that failed."""

    def __init__(self, snapshot: Snapshot, file: _DiskFile | remote.RangedFile) -> None:
        self._snapshot, self._file = snapshot, file
        self._position = 0
        self._failure: AccessError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = self._file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._read_confirmed(buffer)
        except AccessError as error:
            self._failure = error
            raise
        self._position += count
        return count

    def _read_confirmed(self, buffer: Any) -> int:
        try:
            count = self._file.readinto(buffer) or 0
        except OSError as error:
            raise unreadable(self._snapshot.path, error) from error
        if self._position == 0:
            self._snapshot.note_start(memoryview(buffer)[:count])
        self._snapshot.confirm(self._file.version)
        return count

    def raise_any_failure(self) -> None:
        if self._failure:
            raise self._failure
