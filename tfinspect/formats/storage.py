"""The one seam through which input files are found and read, on a disk or behind a URL."""

import errno
import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from io import BufferedReader

from tfinspect.formats import remote
from tfinspect.formats.remote import is_url as is_url
from tfinspect.formats.snapshots import AnyVersion, GrowingSnapshot, Snapshot, unreadable
from tfinspect.model.errors import InputError, UsageError
from tfinspect.model.urls import has_secret, without_secret

UNFINISHED = ".tfinspect-unfinished-"  # starts the name of a folder that output is staged in
_SYSTEM_FOLDER = "lost+found"  # at the top of a disk, for its administrator alone

PathLike = str | os.PathLike[str]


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
    refuse_secret(path)
    return remote.accept(path) if is_url(path) else os.path.expanduser(path)


def refuse_secret(text: str) -> None:
    """What the user gives ends up in reports and logs."""
    if has_secret(text):
        raise InputError(
            f"{without_secret(text)} was given with a password or a query. Leave that out, and put credentials in "
            "the environment or in fsspec's configuration."
        )


def tidy(path: str) -> str:
    """The path without `.` and `..`."""
    start = found.end() if (found := remote.URL_START.match(path)) else 0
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
    except OSError, ValueError:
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
    except OSError, ValueError:
        return []
    return sorted(name for name in names if not name.startswith(UNFINISHED))


def require_access(path: str) -> None:
    """Raise if permissions hide this path, or what is in this folder. To the functions above, that looks absent."""
    if is_url(path) or not is_allowed(path):  # a bucket's refusal is an error anyway
        return
    try:
        if stat.S_ISDIR(os.stat(path or ".").st_mode):
            os.scandir(path or ".").close()
            os.stat(os.path.join(path, os.curdir))  # listing a folder and entering it are separate permissions
    except FileNotFoundError, NotADirectoryError, ValueError:
        return
    except OSError as error:
        if error.errno not in (errno.ELOOP, errno.ENAMETOOLONG):
            raise unreadable(path or ".", error) from error


def snapshot(path: str, kind: type[Snapshot] = Snapshot) -> Snapshot:
    """An input file as it is now. A reader that comes back to a file keeps this, and so sees one version."""
    if not is_file(path):  # also keeps us from blocking on a pipe or a device
        require_access(path)
        raise InputError(f"{path}: no such file. Check the path.")
    if (inputs := _noted.get()) is not None:
        inputs.add(path)
    return kind(path)


def growing_snapshot(path: str) -> Snapshot:
    """For an event file."""
    return snapshot(path, GrowingSnapshot)


def reading(path: str) -> AbstractContextManager[BufferedReader]:
    """One version of a file, for one pass over it."""
    return snapshot(path).reading()


def read(path: str, offset: int = 0, length: int = -1) -> bytes:
    """Up to `length` bytes of one version; a negative offset counts from the end."""
    return snapshot(path).read(offset, length)


def peek(path: str, offset: int = 0, length: int = -1) -> bytes:
    """As `read`, to see what kind of file this is. It may be growing or changing."""
    return snapshot(path, AnyVersion).read(offset, length)


def event_files(folder: str) -> list[str]:
    """In the order that TensorBoard reads them."""
    names = [name for name in names_in(folder) if "tfevents" in name and not name.endswith(".profile-empty")]
    return list(filter(is_file, (os.path.join(folder, name) for name in names)))


def folders_under(root: str, most: int | None = None, skip_unreadable: bool = False) -> Iterator[tuple[str, str]]:
    """The root and every folder in it, each once, as its name relative to the root and its path."""
    queue = [(".", root)] if is_folder(root) else []
    seen: set[str] = set()
    for name, folder in queue:
        if (real := os.path.realpath(folder)) not in seen and len(seen) != most:
            seen.add(real)
            inner = [other for other in names_in(folder) if other != _SYSTEM_FOLDER]
            if not skip_unreadable:
                _require_access_within(folder, inner)
            yield name, folder
            paths = ((f"{name}/{other}".removeprefix("./"), os.path.join(folder, other)) for other in inner)
            queue += [each for each in paths if is_folder(each[1])]


def _require_access_within(folder: str, names: list[str]) -> None:
    """A link may lead to a run, or an event file, in a place that is closed to us."""
    require_access(folder)
    for name in names:
        if os.path.islink(path := os.path.join(folder, name)):
            require_access(path)
