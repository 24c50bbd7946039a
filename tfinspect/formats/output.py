"""Publish output whole or not at all. `writing` does that for one file, and `staging` for several."""

import errno
import itertools
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from tfinspect.formats.locate import files_with
from tfinspect.formats.locking import locked
from tfinspect.formats.permissions import copy_permissions
from tfinspect.formats.storage import UNFINISHED, PathLike, as_path, is_url, path_text
from tfinspect.model.errors import OutputError

_STANDARD_STREAMS = (0, 1, 2)


def as_output(path: PathLike) -> str:
    """An output that the user gave. Only a disk can publish several files atomically."""
    if is_url(path := path_text(path)):
        raise OutputError("The output is a URL, and tfinspect writes only to a disk. Write there, then upload it.")
    if not path or "\0" in path:
        raise OutputError("The output has no usable name. Give a path.")
    return as_path(path)


def guard(targets: Iterable[str], inputs: Iterable[str], overwrite: bool) -> None:
    """Refuse to replace an input or anything that is not a file, and any other file unless asked."""
    existing = [target for target in targets if os.path.lexists(target)]
    guard_inputs(existing, inputs)
    for target in existing:
        if os.path.isdir(target):
            raise OutputError(f"{target} is a folder. Choose another output.")
        if _is_special(target):
            raise OutputError(f"{target} is a pipe, device or socket, which is never replaced. Name a file.")
    if existing and not overwrite:
        raise _already_exists(existing[0])


def guard_inputs(targets: Iterable[str], inputs: Iterable[str]) -> None:
    """Refuse a target that is an input, under any spelling or link."""
    existing = [target for target in targets if os.path.lexists(target)]
    if not existing:
        return
    protected = {_identity(file) for path in inputs if not is_url(path) for file in files_with(path)}
    for target in existing:
        if _identity(target) in protected:
            raise OutputError(f"{target} is one of the inputs, which are never modified. Choose another output.")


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


def _is_special(path: str) -> bool:
    """A link such as /dev/stdout counts even while the stream is redirected to a file."""
    if not os.path.exists(path):
        return False
    if os.path.islink(path):
        for descriptor in _STANDARD_STREAMS:
            with suppress(OSError):
                if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                    return True
    return not os.path.isfile(path)


def _already_exists(path: str) -> OutputError:
    return OutputError(
        f"{path} already exists. Choose another output, or replace it with --force (overwrite=True in Python)."
    )


@contextmanager
def writing(path: str, inputs: Iterable[str], overwrite: bool) -> Iterator[str]:
    """Yields a hidden path to write to. That file becomes `path` if the block succeeds."""
    folder, name = os.path.split(path)
    with staging(folder, inputs, overwrite, replaces=lambda: [path]) as stage:
        yield os.path.join(stage, name)


def write_file(path: str, data: bytes, inputs: Iterable[str], overwrite: bool) -> None:
    with writing(path, inputs, overwrite) as staged, open(staged, "wb") as file:
        file.write(data)


@contextmanager
def staging(
    folder: str,
    inputs: Iterable[str],
    overwrite: bool,
    replaces: Callable[[], Sequence[str]] = tuple,
    optional: Collection[str] = (),
) -> Iterator[str]:
    """Yields a hidden folder. If the block succeeds, the files in and below it move into `folder`.

    `replaces` lists the files that make up an earlier output in this place. Those that are not written again are
    removed. A staged file whose name is `optional` is left out if one of that name exists.

    The files are guarded before the block, to fail early, and again under the folder's lock, since another process
    may have written them meanwhile.
    """
    inputs = tuple(inputs)
    guard(replaces(), inputs, overwrite)
    place = folder or "."
    with _explaining_failure(place):
        os.makedirs(place, exist_ok=True)
        stage = os.path.join(place, UNFINISHED + os.urandom(8).hex())  # named first: Ctrl-C may come as it is made
        try:
            os.mkdir(stage, 0o700)  # the files do not have their final permissions yet
            yield stage
            names = _flush_files_in(stage)
            with locked(place):
                moves = {
                    os.path.join(folder, name): os.path.join(stage, name)
                    for name in names
                    if name not in optional or not os.path.lexists(os.path.join(folder, name))
                }
                earlier = [path for path in dict.fromkeys([*replaces(), *moves]) if os.path.lexists(path)]
                guard(earlier, inputs, overwrite)
                _inherit_permissions(moves, earlier)
                _publish(moves, earlier)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def claiming_folder(parent: str, stem: str) -> Iterator[str]:
    """Make and yield the first of `stem1`, `stem2`... that is free. No two processes get the same folder."""
    with _explaining_failure(parent):
        os.makedirs(parent, exist_ok=True)
        for number in itertools.count(1):
            folder = os.path.join(parent, f"{stem}{number}")
            with suppress(FileExistsError):
                os.mkdir(folder)
                break
    try:
        yield folder
    except BaseException:
        with suppress(OSError):
            os.rmdir(folder)
        raise


@contextmanager
def _explaining_failure(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "part of that path is a file" if error.errno in (errno.ENOTDIR, errno.EEXIST) else error.strerror
        remedy = "Choose another output"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy += ", or make room"
        raise OutputError(f"Cannot write in {folder}: {cause}. {remedy}.") from error


def _flush_files_in(stage: str) -> list[str]:
    """Put the files on the disk, and return their names in the order to publish them: an index after its data."""
    paths = sorted(os.path.join(folder, name) for folder, _, names in os.walk(stage) for name in names)
    for path in paths:
        with open(path, "rb+") as file:
            os.fsync(file.fileno())
    names = [os.path.relpath(path, stage) for path in paths]
    return sorted(names, key=lambda name: (name == "checkpoint", name.endswith(".index")))


def _inherit_permissions(moves: dict[str, str], earlier: Sequence[str]) -> None:
    """A file that replaces none, such as a shard with another name, follows the earlier output's first file."""
    if first := next(filter(os.path.isfile, earlier), None):
        for target, staged in moves.items():
            copy_permissions(target if os.path.isfile(target) else first, staged)


def _publish(moves: dict[str, str], earlier: Sequence[str]) -> None:
    """`moves` has the staged file for each target. An index makes a checkpoint visible, so an old one goes first."""
    for target in moves:
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
    indexes = [path for path in earlier if path.endswith(".index")]
    leftovers = [path for path in earlier if path not in moves and path not in indexes]
    for path in (*indexes, *leftovers):
        os.remove(path)
    replaced = set(earlier)
    for target, staged in moves.items():
        if target in replaced:
            os.replace(staged, target)
        else:
            _create(target, staged)


def _create(target: str, staged: str) -> None:
    """Unlike renaming, linking fails if a program that does not take our lock has just made the target."""
    try:
        os.link(staged, target)
    except FileExistsError:
        raise _already_exists(target) from None
    except OSError:  # this file system has no hard links
        os.replace(staged, target)
