"""Write a copy of a logdir's events without damaged records, and without the points that a restart replaced."""

import itertools
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tfinspect.formats import output, storage
from tfinspect.inspection.logs.run_copy import RunCopy
from tfinspect.inspection.logs.scalars import chosen_runs, find_runs
from tfinspect.inspection.parallel import work_through
from tfinspect.model.displayed import Displayed
from tfinspect.model.errors import InputError, OutputError

FILE = "events.out.tfevents.0.cleaned"
_SEGMENT_FOLDER = re.compile(r"segment_\d+")


@dataclass(frozen=True, repr=False)
class Cleaned(Displayed):
    view = "tfinspect.views.logs:cleaned_page"

    path: str
    runs: int  # that were written
    values_kept: int
    values_replaced: int  # by a later segment of their run
    separated: dict[str, list[str]]  # by run, the new runs that hold its segments outside the main curve
    overlapping: dict[str, list[str]]  # by run, the tags whose steps still go back, since no restart is certain


class _Written(NamedTuple):
    """What became of one run."""

    names: list[str]  # its own, and then those of the new runs
    values_kept: int
    values_replaced: int
    overlapping: dict[str, list[str]]


def clean_logs(
    logdir: storage.PathLike, out: storage.PathLike, *, runs: str | Sequence[str] = (), overwrite: bool = False
) -> Cleaned:
    """Each run becomes one event file. A point is left out only if a later segment clearly resumed and replaced it.

    Segments that do not belong in a run's curve, such as a false start, become the runs `RUN/segment_N`.
    """
    path, out = storage.as_path(logdir), output.as_output(out)
    files = {run: found for run, found in find_runs(path).items() if not _is_earlier_copy(found, path, out)}
    if not files:
        raise InputError(f"{path} holds no event files to clean. Run `tfinspect logs {path}` to see where they are.")
    chosen = chosen_runs(files, runs, path)
    inputs = [file for found in files.values() for file in found]
    for run in chosen:
        _refuse_other_events(out, run)

    def earlier_copy() -> list[str]:
        names = [name for run in chosen for name in (run, *_earlier_segments(out, run, files))]
        return [_file_of(out, name) for name in names]

    with output.staging(out, inputs, overwrite, earlier_copy) as stage:

        def clean(run: str) -> _Written:
            return _write_run(RunCopy(files[run]), itertools.chain([run], _segment_names(out, run, files)), stage)

        written = work_through("cleaning", chosen, lambda run: 0, clean)
    return Cleaned(
        path=out,
        runs=sum(len(run.names) for run in written),
        values_kept=sum(run.values_kept for run in written),
        values_replaced=sum(run.values_replaced for run in written),
        separated={run.names[0]: run.names[1:] for run in written if len(run.names) > 1},
        overlapping={name: tags for run in written for name, tags in run.overlapping.items()},
    )


def _write_run(copy: RunCopy, names: Iterator[str], stage: str) -> _Written:
    parts = {next(names): part for part in copy.parts}
    for name, part in parts.items():
        os.makedirs(os.path.join(stage, name), exist_ok=True)
        with open(_file_of(stage, name), "wb") as file:
            file.writelines(copy.contents(part))
    overlapping = {name: part.overlapping for name, part in parts.items() if part.overlapping}
    return _Written(list(parts), sum(part.values for part in copy.parts), copy.values_replaced, overlapping)


def _folder_of(out: str, run: str) -> str:
    return out if run == "." else os.path.join(out, *run.split("/"))


def _file_of(out: str, run: str) -> str:
    return os.path.join(_folder_of(out, run), FILE)


def _is_earlier_copy(files: Sequence[str], logdir: str, out: str) -> bool:
    """Whether a run is what an earlier cleaning wrote to `out`, which lies inside the logdir."""
    if storage.is_url(logdir) or [os.path.basename(file) for file in files] != [FILE]:
        return False
    copy = Path(os.path.realpath(out))
    is_around_logdir = Path(os.path.realpath(logdir)).is_relative_to(copy)
    return not is_around_logdir and Path(os.path.realpath(files[0])).is_relative_to(copy)


def _segment_names(out: str, run: str, taken: Collection[str]) -> Iterator[str]:
    for number in itertools.count(1):
        name = posixpath.normpath(f"{run}/segment_{number}")
        if name not in taken:
            _refuse_other_events(out, name)
            yield name


def _earlier_segments(out: str, run: str, taken: Collection[str]) -> list[str]:
    folders = filter(_SEGMENT_FOLDER.fullmatch, storage.names_in(_folder_of(out, run)))
    names = [posixpath.normpath(f"{run}/{folder}") for folder in folders]
    return [name for name in names if name not in taken]


def _refuse_other_events(out: str, run: str) -> None:
    folder = _folder_of(out, run)
    if any(os.path.basename(file) != FILE for file in storage.event_files(folder)):
        raise OutputError(f"{folder} already holds event files, which TensorBoard would mix in. Choose a new folder.")
