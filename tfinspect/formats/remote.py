"""Files behind a URL, read in ranges through fsspec."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from tfinspect.core.errors import InputError, MissingDependencyError

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_SECRET = re.compile(r"(?<=://)[^/@]*:[^/]*@|\?\w.*=.*")
_LEAST_AHEAD, _MOST_AHEAD = 1 << 12, 1 << 24


def accept(url: str) -> str:
    """Start afresh with a URL that the user gave. Within one call, each file is asked about only once."""
    if _SECRET.search(url):  # paths end up in reports and logs
        raise InputError(
            f"{_SECRET.sub('', url)} was given with a password or a query. Leave that out, and put credentials in "
            "the environment or in fsspec's configuration."
        )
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
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise InputError(f"{url}: cannot be read ({cause}). Check the address and your credentials.") from error


@cache
def _info(url: str) -> dict[str, Any]:
    with _asking(url) as (system, path), suppress(FileNotFoundError):
        return dict(system.info(path))
    return {}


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

    def __init__(self, url: str) -> None:
        self._url, self._size = url, size(url) or 0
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
            with _asking(self._url) as (system, path):
                self._block = system.cat_file(path, start=self._start, end=self._start + length)
            if len(self._block) != length:
                raise InputError(f"{self._url} changed while it was read, or is not served in ranges. Download it.")
