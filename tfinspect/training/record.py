"""A scenario's folder, and the `run.json` in it that says how it was run and what came out."""

import itertools
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfinspect.formats import output, storage
from tfinspect.model.errors import InputError, OutputError, UsageError
from tfinspect.training.run_files import Stamps, stamp_files, written_by_run
from tfinspect.views.json_data import as_data, json_text

FILE = "run.json"
VERSION = 1
_FIELDS = {"version", "scenario", "folder", "settings", "data_source", "finished", "results", "histories"}
_MAX_BYTES = 1 << 28


@dataclass(frozen=True)
class Settings:
    full: bool = False
    data: str | None = None
    seed: int = 0


class Result(NamedTuple):
    label: str
    value: float | str | bool | list[float]
    reference: str


@dataclass
class Record:
    scenario: str
    folder: str
    settings: Settings
    data_source: str = ""
    finished: bool = False
    results: list[Result] = field(default_factory=list)
    histories: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)  # by run, metric and step
    others_files: Stamps = field(default_factory=dict, compare=False)  # what was in the folder and is not the run's

    def write(self) -> None:
        files = {
            path: stamp for path, stamp in stamp_files(self.folder).items() if self.others_files.get(path) != stamp
        }
        text = json_text({"version": VERSION, **as_data(self), "files": files})
        output.write_file(os.path.join(self.folder, FILE), text.encode(), inputs=(), overwrite=True)


def set_aside(folder: str, delete: bool) -> str | None:
    """Clear the way for a new run, so that curves never mix. Returns where the folder went, if anything was kept.

    With `delete`, what the last run wrote is deleted first. Nothing else ever is.
    """
    try:
        if delete and not os.path.islink(folder) and (stored := _read_own_record(folder)):
            _delete(folder, [*_files_of_run(folder, stored), FILE])
        if not os.path.lexists(folder):
            return None
        logdir, name = os.path.split(folder)
        places = (os.path.join(logdir, "previous", f"{name}-{number}") for number in itertools.count(1))
        place = next(place for place in places if not os.path.lexists(place))
        os.makedirs(os.path.dirname(place), exist_ok=True)
        os.rename(folder, place)
    except OSError as error:
        raise OutputError(
            f"Cannot clear {folder}: {error.strerror or error}. Move it, or pass another --logdir."
        ) from error
    return place


def _read_own_record(folder: str) -> dict[str, Any] | None:
    """The folder's run.json, if this scenario wrote it. Other programs use that name too."""
    try:
        stored = json.loads(storage.read(os.path.join(folder, FILE), 0, _MAX_BYTES))
    except InputError, ValueError, RecursionError:
        return None
    if not isinstance(stored, dict) or not stored.keys() >= _FIELDS:
        return None
    return stored if (stored["version"], stored["scenario"]) == (VERSION, os.path.basename(folder)) else None


def _files_of_run(folder: str, stored: dict[str, Any]) -> list[str]:
    record_time = os.stat(os.path.join(folder, FILE)).st_mtime_ns
    return written_by_run(stamp_files(folder), stored.get("files"), record_time)


def _delete(folder: str, paths: Sequence[str]) -> None:
    """Delete these files in the folder, and the folders that this leaves empty, including that one."""
    for path in paths:
        os.remove(os.path.join(folder, path))
        while path:
            path = os.path.dirname(path)
            with suppress(OSError):
                os.rmdir(os.path.join(folder, path))


def resume(record: Record) -> None:
    """Take over what an interrupted run had measured."""
    path = os.path.join(record.folder, FILE)
    try:
        stored = json.loads(storage.read(path))
        if stored["version"] > VERSION:
            raise InputError(f"{path} was written by a newer tfinspect. Upgrade, or run without --resume.")
        earlier = Settings(**stored["settings"])
        record.histories = {
            run: {
                metric: {str(int(step)): float(value) for step, value in points.items()}
                for metric, points in metrics.items()
            }
            for run, metrics in stored["histories"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, so the run cannot resume. Run it without --resume.") from error
    own = set(_files_of_run(record.folder, stored))
    record.others_files = {path: stamp for path, stamp in stamp_files(record.folder).items() if path not in own}
    now = record.settings
    if (earlier.full, earlier.seed, earlier.data is None or earlier.full) != (
        now.full,
        now.seed,
        now.data is None or now.full,
    ):
        options = f"{'--full ' * earlier.full}{f'--data {earlier.data} ' * bool(earlier.data)}--seed {earlier.seed}"
        raise UsageError(f"{record.folder} was started with {options}. Resume it with the same options.")
