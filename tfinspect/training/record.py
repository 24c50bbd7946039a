"""A scenario's folder, and the `run.json` in it that says how it was run and what came out."""

import itertools
import json
import os
import shutil
from dataclasses import dataclass, field
from typing import NamedTuple

from tfinspect.core.errors import InputError, OutputError, UsageError
from tfinspect.display.data import json_text
from tfinspect.formats import output, storage

FILE = "run.json"
VERSION = 1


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

    def write(self) -> None:
        text = json_text({"version": VERSION, **vars(self)})
        output.write_file(os.path.join(self.folder, FILE), text.encode(), inputs=(), overwrite=True)


def set_aside(folder: str, delete: bool) -> str | None:
    """Clear the way for a new run, so that curves never mix. Returns where the last run went, if it was kept."""
    if not os.path.lexists(folder):
        return None
    logdir, name = os.path.split(folder)
    try:
        if delete and storage.is_file(os.path.join(folder, FILE)):  # never a folder that is not ours
            shutil.rmtree(folder)
            return None
        places = (os.path.join(logdir, "previous", f"{name}-{number}") for number in itertools.count(1))
        place = next(place for place in places if not os.path.lexists(place))
        os.makedirs(os.path.dirname(place), exist_ok=True)
        os.rename(folder, place)
    except OSError as error:
        raise OutputError(
            f"Cannot clear {folder}: {error.strerror or error}. Move it, or pass another --logdir."
        ) from error
    return place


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
    now = record.settings
    if (earlier.full, earlier.seed, earlier.data is None or earlier.full) != (
        now.full,
        now.seed,
        now.data is None or now.full,
    ):
        options = f"{'--full ' * earlier.full}{f'--data {earlier.data} ' * bool(earlier.data)}--seed {earlier.seed}"
        raise UsageError(f"{record.folder} was started with {options}. Resume it with the same options.")
