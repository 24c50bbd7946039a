"""Publish output whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from tfinspect.core.errors import OutputError
from tfinspect.formats.locate import files_with
from tfinspect.formats.storage import UNFINISHED, PathLike, as_path, is_url, path_text


def as_output(path: PathLike) -> str:
    """An output that the user gave. Only a disk can publish several files atomically."""
    if is_url(path := path_text(path)):
        raise OutputError("The output is a URL, and tfinspect writes only to a disk. Write there, then upload it.")
    if not path or "\0" in path:
        raise OutputError("The output has no usable name. Give a path.")
    return as_path(path)


def guard(targets: Iterable[str], inputs: Iterable[str], overwrite: bool) -> None:
    """Refuse to replace an input, under any spelling or link, and anything else unless asked."""
    existing = [target for target in targets if os.path.lexists(target)]
    protected = {_identity(file) for path in inputs if existing and not is_url(path) for file in files_with(path)}
    for target in existing:
        if _identity(target) in protected:
            raise OutputError(f"{target} is one of the inputs, which are never modified. Choose another output.")
        if os.path.isdir(target):
            raise OutputError(f"{target} is a folder. Choose another output.")
    if existing and not overwrite:
        raise OutputError(
            f"{existing[0]} already exists. Choose another output, or replace it with --force "
            "(overwrite=True in Python)."
        )


def guard_folder(folder: str, inputs: Iterable[str]) -> None:
    """Refuse to clear a folder that holds an input."""
    inside = os.path.join(os.path.realpath(folder), "")
    for path in inputs:
        if os.path.join(os.path.realpath(as_path(path)), "").startswith(inside):
            raise OutputError(f"{path} is one of the inputs, which are never modified. Move it out of {folder}.")


def _identity(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


@contextmanager
def staging(folder: str, stale: Sequence[str] = ()) -> Iterator[str]:
    """A hidden folder whose files move into `folder` if the block succeeds.

    An index makes a checkpoint visible, so the old one goes first, with the `stale` files, and the new one comes last.
    """
    folder = folder or "."
    try:
        os.makedirs(folder, exist_ok=True)
        stage = os.path.join(folder, UNFINISHED + os.urandom(8).hex())  # named first: Ctrl-C may come as it is made
        try:
            os.mkdir(stage)
            yield stage
            _publish(stage, folder, stale)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        cause = "part of that path is a file" if error.errno in (errno.ENOTDIR, errno.EEXIST) else error.strerror
        room = ", or make room" * (error.errno in (errno.ENOSPC, errno.EDQUOT))
        raise OutputError(f"Cannot write in {folder}: {cause}. Choose another output{room}.") from error


def _publish(stage: str, folder: str, stale: Sequence[str]) -> None:
    names = sorted(os.listdir(stage), key=lambda name: (name == "checkpoint", name.endswith(".index")))
    for name in names:
        with open(os.path.join(stage, name), "rb+") as file:
            os.fsync(file.fileno())
    for path in sorted(stale, key=lambda path: not path.endswith(".index")):
        with suppress(FileNotFoundError):
            os.remove(path)
    for name in names:
        os.replace(os.path.join(stage, name), os.path.join(folder, name))


def write_file(path: str, data: bytes) -> None:
    """Create or replace one small file."""
    folder, name = os.path.split(path)
    with staging(folder) as stage, open(os.path.join(stage, name), "wb") as file:
        file.write(data)
