"""Give a new file the permissions of the one that it replaces."""

import os
import stat
import sys
from contextlib import suppress

_ACCESS_LIST = "system.posix_acl_access"
_SAME_OWNER = -1


def copy_permissions(old: str, new: str) -> None:
    """Copy the mode and access list and, as far as this process may, the group and owner."""
    status = os.stat(old)
    mode = status.st_mode & (stat.S_IRWXU | stat.S_IRWXG | stat.S_IRWXO)
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, _SAME_OWNER, status.st_gid)
            os.chown(new, status.st_uid, status.st_gid)
    if sys.platform == "linux":
        with suppress(OSError):  # most files have none
            os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
    if os.stat(new).st_gid != status.st_gid:  # another group gets no more than everyone had
        mode = (mode & ~stat.S_IRWXG) | ((mode & stat.S_IRWXO) << 3)
    with suppress(OSError):  # some file systems have no modes
        os.chmod(new, mode)
