"""Tell the files that a run wrote in its folder from any that the user put there."""

import os
import re
from collections.abc import Iterator

from tfinspect.restoring.report import REPORT_FILE

Stamps = dict[str, list[int]]
"""The size and the time of modification of files, by their paths within the folder."""

_EVENT_FILE = re.compile(r"events\.out\.tfevents\.\d+\.(.*\.\d{3}|tfinspect)")
_MODEL_FILE = re.compile(r"checkpoint|model\.meta|model\.ckpt(-\d+)?\.(index|meta|data-\d{5}-of-\d{5})")
_REPAIR_FOLDERS = ("fixed", "same_shape/repaired")  # where the bundled scenarios put their repairs
_LAST_WRITE_NANOSECONDS = 60 * 10**9  # after run.json


def stamp_files(folder: str) -> Stamps:
    """The files that are named as a run names its own. No link is followed or listed."""
    stamps = {}
    for path in _files_under(folder):
        name = os.path.basename(path)
        if name == REPORT_FILE or _EVENT_FILE.fullmatch(name) or _MODEL_FILE.fullmatch(name):
            status = os.stat(path)
            stamps[os.path.relpath(path, folder).replace(os.sep, "/")] = [status.st_size, status.st_mtime_ns]
    return stamps


def _files_under(folder: str) -> Iterator[str]:
    for inner, _, names in os.walk(folder):
        paths = (os.path.join(inner, name) for name in names)
        yield from (path for path in paths if os.path.isfile(path) and not os.path.islink(path))


def written_by_run(present: Stamps, listed: object, record_time: int) -> list[str]:
    """Those of the present files that are still as the run's record lists them.

    A record of release 0.2.0 has no list. There a file is the run's if it is no newer than the record, and lies
    where the run logged or repaired.
    """
    if isinstance(listed, dict):
        return [path for path, stamp in present.items() if listed.get(path) == stamp]
    timely = [path for path, (_, modified) in present.items() if modified <= record_time + _LAST_WRITE_NANOSECONDS]
    logged = {os.path.dirname(path) for path in timely if _EVENT_FILE.fullmatch(os.path.basename(path))}
    trained = {os.path.dirname(folder) for folder in logged if os.path.basename(folder) == "train"}
    folders = {*logged, *trained, *_REPAIR_FOLDERS}
    return [path for path in timely if os.path.dirname(path) in folders]
