"""The one seam through which input files are found and read, on a disk or behind a URL."""

import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from io import BufferedReader, FileIO
from typing import Any

from tfinspect.core.errors import InputError, UsageError
from tfinspect.formats import remote

UNFINISHED = ".tfinspect-unfinished-"  # starts the name of a folder that output is staged in

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")

PathLike = str | os.PathLike[str]


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or not isinstance(text := os.fspath(path), str):
        raise UsageError(
            f"A value of type {type(path).__name__} is not a path. Pass a str or a Path, and check the order of the "
            "arguments. A live model can only be the second argument of check, fix, restore and verify."
        )
    return text


def as_path(path: PathLike) -> str:
    """A path that the user gave."""
    path = path_text(path)
    return remote.accept(path) if is_url(path) else os.path.expanduser(path)


def tidy(path: str) -> str:
    """The path without `.` and `..`."""
    start = found.end() if (found := _URL.match(path)) else 0
    return path[:start] + posixpath.normpath(path[start:].replace(os.sep, "/")) if start else os.path.normpath(path)


_root: ContextVar[str | None] = ContextVar("root", default=None)


@contextmanager
def confined_to(folder: str) -> Iterator[None]:
    """Within the block nothing exists outside this folder, whatever link or stored path leads there."""
    token = _root.set(os.path.join(os.path.realpath(folder), ""))
    try:
        yield
    finally:
        _root.reset(token)


_noted: ContextVar[set[str] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_inputs() -> Iterator[set[str]]:
    """Collects the files that are read within the block, so that no output replaces one."""
    inputs: set[str] = set()
    token = _noted.set(inputs)
    try:
        yield inputs
    finally:
        _noted.reset(token)


def is_allowed(path: str) -> bool:
    root = _root.get()
    if root is None:
        return True
    return "\0" not in path and not is_url(path) and os.path.join(os.path.realpath(path), "").startswith(root)


def is_folder(path: str) -> bool:
    return is_allowed(path) and (remote.is_folder(path) if is_url(path) else os.path.isdir(path))


def size(path: str) -> int | None:
    """A regular file's length, or None if there is no such file."""
    if is_url(path):
        return remote.size(path) if is_allowed(path) else None
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) and is_allowed(path) else None


def is_file(path: str) -> bool:
    return size(path) is not None


def names_in(folder: str) -> list[str]:
    """The sorted names in a folder; none if it cannot be listed. What a killed writer left is not among them."""
    if not is_allowed(folder):
        return []
    try:
        names = remote.names_in(folder) if is_url(folder) else os.listdir(folder or ".")
    except (OSError, ValueError):
        return []
    return sorted(name for name in names if not name.startswith(UNFINISHED))


@contextmanager
def reading(path: str) -> Iterator[BufferedReader]:
    if not is_file(path):  # also keeps us from blocking on a pipe or a device
        raise InputError(f"{path}: no such file. Check the path.")
    if (inputs := _noted.get()) is not None:
        inputs.add(path)
    try:
        raw: Any = remote.RangedFile(path) if is_url(path) else FileIO(path)
        with BufferedReader(raw) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the file's permissions.") from error


def read(path: str, offset: int = 0, length: int = -1) -> bytes:
    """Up to `length` bytes; a negative offset counts from the end."""
    with reading(path) as file:
        file.seek(offset if offset >= 0 else max(0, file.seek(0, os.SEEK_END) + offset))
        return file.read(length if length >= 0 else size(path))


def event_files(folder: str) -> list[str]:
    """In the order that TensorBoard reads them."""
    names = [name for name in names_in(folder) if "tfevents" in name and not name.endswith(".profile-empty")]
    return list(filter(is_file, (os.path.join(folder, name) for name in names)))


def folders_under(root: str, most: int | None = None) -> Iterator[tuple[str, str]]:
    """The root and every folder in it, each once, as its name relative to the root and its path."""
    queue = [(".", root)] if is_folder(root) else []
    seen: set[str] = set()
    for name, folder in queue:
        if (real := os.path.realpath(folder)) not in seen and len(seen) != most:
            seen.add(real)
            yield name, folder
            inner = names_in(folder)
            paths = ((f"{name}/{other}".removeprefix("./"), os.path.join(folder, other)) for other in inner)
            queue += [each for each in paths if is_folder(each[1])]
