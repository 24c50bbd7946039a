"""Files behind a URL, read in ranges through fsspec."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from tfinspect.formats.versions import Version, changed
from tfinspect.model.errors import AccessError, MissingDependencyError
from tfinspect.model.urls import hide_secrets

URL_START = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_LEAST_AHEAD, _MOST_AHEAD = 1 << 12, 1 << 24
# What the file systems call a file's version, the most exact first.
_VERSION_FIELDS = ("generation", "ETag", "etag", "mtime", "Last-Modified", "last_modified", "modify")


def is_url(path: str) -> bool:
    return URL_START.match(path) is not None


def accept(url: str) -> str:
    """Start afresh with a URL that the user gave. Within one call, each file is asked about only once."""
    _info.cache_clear()
    with _asking(url) as (system, _):
        system.invalidate_cache()
    return url


@contextmanager
def _asking(url: str) -> Iterator[tuple[Any, str]]:
    """Yields the file system, and the path within it."""
    try:
        from fsspec.core import url_to_fs

        yield url_to_fs(url.replace(os.sep, "/"))
    except ImportError as error:
        extra = _EXTRAS.get(url.partition(":")[0])
        remedy = f'`pip install ".[{extra}]"` in a clone of tfinspect' if extra else "fsspec and its package for this"
        raise MissingDependencyError(f"Reading {url} needs another package ({error}). Install {remedy}.") from error
    except Exception as error:  # each service's client has errors of its own
        said = hide_secrets(str(error))  # a redirect may have led to a signed URL
        raise AccessError(
            f"{url}: cannot be read ({type(error).__name__}: {said:.200}). Check the address and your credentials."
        ) from (error if said == str(error) else None)


@cache
def _info(url: str) -> dict[str, Any]:
    with _asking(url) as (system, path), suppress(FileNotFoundError):
        info = dict(system.info(path))
        if info.get("type") == "file" and not any(map(info.get, _VERSION_FIELDS)):
            with suppress(NotImplementedError):
                info["mtime"] = system.modified(path)
        return info
    return {}


def known_version(url: str) -> Version | None:
    """The version that was there when this call first asked about the file."""
    return _version_in(_info(url))


def current_version(url: str) -> Version | None:
    with _asking(url) as (system, path):
        system.invalidate_cache(path.rpartition("/")[0])  # a folder's listing answers for its files
    return _version_in(_info.__wrapped__(url))


def _version_in(info: dict[str, Any]) -> Version | None:
    if info.get("type") != "file":
        return None
    mark = next((info[field] for field in _VERSION_FIELDS if info.get(field)), None)
    return Version(info.get("size") or 0, str(mark).strip('"'))


def is_folder(url: str) -> bool:
    return _info(url).get("type") == "directory"


def size(url: str) -> int | None:
    return _info(url).get("size") if _info(url).get("type") == "file" else None


def names_in(url: str) -> list[str]:
    with _asking(url) as (system, path), suppress(FileNotFoundError, NotADirectoryError):
        places = (each.rstrip("/").rpartition("/") for each in system.ls(path, detail=False))
        return list({name for folder, _, name in places if folder == path.rstrip("/") and name not in (".", "..")})
    return []


class RangedFile(io.RawIOBase):
    """Fetches ahead by as much as was read in one go, so long reads need few requests and short ones few bytes."""

    def __init__(self, url: str, version: Version | None, needs_versions: bool) -> None:
        self._url, self._size = url, version.size if version else 0
        self._needs_versions = needs_versions
        self.version = version
        """The file's version as of the last fetch."""
        self._position = self._start = self._streak = 0
        self._block = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        if not self._start <= self._position < self._start + len(self._block):
            self._fetch(len(target))
        found = memoryview(self._block)[self._position - self._start :][: len(target)]
        target[: len(found)] = found
        self._position += len(found)
        return len(found)

    def _fetch(self, wanted: int) -> None:
        continues = self._position == self._start + len(self._block)
        self._streak = self._streak + len(self._block) if continues else 0
        length = min(max(wanted, self._streak, _LEAST_AHEAD), _MOST_AHEAD, self._size - self._position)
        self._start, self._block = self._position, b""
        if length > 0:
            self._block = self._download(self._start, self._start + length)

    def _download(self, start: int, end: int) -> bytes:
        if self._needs_versions and self.version and (block := _from_s3(self._url, self.version, start, end)):
            return block
        expected = self.version
        try:
            with _asking(self._url) as (system, path):
                block = bytes(system.cat_file(path, start=start, end=end))
        except AccessError:
            if self._look_again() == expected:
                raise
            block = b""
        is_whole = len(block) == end - start
        if self._needs_versions or not is_whole:
            self._look_again()
        if is_whole:
            return block
        if self.version == expected:
            raise AccessError(f"{self._url} is not served in ranges. Download it.")
        raise changed(self._url)

    def _look_again(self) -> Version | None:
        self.version = current_version(self._url)
        return self.version


def _from_s3(url: str, version: Version, start: int, end: int) -> bytes | None:
    """A range of this version, in one request, since S3 names the version in its answer. None if that fails."""
    with suppress(AccessError), _asking(url) as (system, path):
        if hasattr(system, "call_s3"):
            from fsspec.asyn import sync

            bucket, key, _ = system.split_path(path)
            answer = system.call_s3("get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{end - 1}")
            block = sync(system.loop, answer["Body"].read)
            if answer["ETag"].strip('"') == version.mark and len(block) == end - start:
                return bytes(block)
    return None
