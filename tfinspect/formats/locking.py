"""Let one process at a time publish in a folder. The system frees the lock of a process that is killed."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfinspect.formats.storage import UNFINISHED

_LOCK_FILE = f"{UNFINISHED}lock"
_SECONDS_BETWEEN_TRIES = 0.01


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Wait for the folder's lock, and hold it within the block. The lock file exists only meanwhile."""
    path = os.path.join(folder, _LOCK_FILE)
    while True:
        with _trying_lock(path) as is_held:
            if is_held:
                yield
                return
        time.sleep(_SECONDS_BETWEEN_TRIES)


if sys.platform == "win32":

    @contextmanager
    def _trying_lock(path: str) -> Iterator[bool]:
        try:
            descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)  # deleted when it is closed
        except FileExistsError:
            yield False
            return
        try:
            yield True
        finally:
            os.close(descriptor)

else:
    import fcntl

    @contextmanager
    def _trying_lock(path: str) -> Iterator[bool]:
        try:
            descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o666)
        except PermissionError:  # another user made it
            descriptor = os.open(path, os.O_CREAT | os.O_RDONLY | os.O_NOFOLLOW, 0o666)
        try:
            yield _acquire(descriptor, path)
        finally:
            if _acquire(descriptor, path):  # asks again, in case Ctrl-C came before the first answer
                with suppress(OSError):
                    os.unlink(path)
            os.close(descriptor)

    def _acquire(descriptor: int, path: str) -> bool:
        """Whether the open file could be locked, and is still the one at `path`. Each holder removes the file."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.path.samestat(os.fstat(descriptor), os.stat(path))
        except BlockingIOError, FileNotFoundError:
            return False
        except OSError:  # this file system has no locks
            return True
