"""What tells one version of a file from the next."""

import os
from typing import NamedTuple

from tfinspect.model.errors import ChangedError


class Version(NamedTuple):
    size: int
    mark: object  # differs after every write


def version_on_disk(file: str | int) -> Version | None:
    """Of a path or an open file. A program can set the time of modification back, but not that of the last change."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return Version(status.st_size, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


def changed(path: str) -> ChangedError:
    return ChangedError(
        f"{path} changed while it was being read, or was removed. Try again once it is written, or read a copy."
    )
