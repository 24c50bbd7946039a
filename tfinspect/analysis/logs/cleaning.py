"""Write a copy of a logdir's events without damaged records, and without the points that a restart abandoned."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from tfinspect.analysis.logs.run_copy import RunCopy
from tfinspect.analysis.logs.scalars import chosen_runs, find_runs
from tfinspect.analysis.parallel import work_through
from tfinspect.core.errors import InputError, OutputError
from tfinspect.display.displayed import Displayed
from tfinspect.formats import output, storage

FILE = "events.out.tfevents.0.cleaned"


@dataclass(frozen=True, repr=False)
class Cleaned(Displayed):
    view = "tfinspect.render.logs:cleaned_page"

    path: str
    runs: int
    values_kept: int
    values_replaced: int  # by a later segment of their run
    overlapping: dict[str, list[str]]  # by run, the tags whose steps still go back, since no restart is certain


def clean_logs(
    logdir: storage.PathLike, out: storage.PathLike, *, runs: str | Sequence[str] = (), overwrite: bool = False
) -> Cleaned:
    """Each run becomes one event file. A point is left out only if a restart surely abandoned it."""
    path, out = storage.as_path(logdir), output.as_output(out)
    files = find_runs(path)
    if not files:
        raise InputError(f"{path} holds no event files to clean. Run `tfinspect logs {path}` to see where they are.")
    folders = {run: os.path.normpath(os.path.join(out, run)) for run in chosen_runs(files, runs, path)}
    _guard(list(folders.values()), [file for each in files.values() for file in each], overwrite)

    def clean(run: str) -> tuple[int, int, list[str]]:
        copy = RunCopy(files[run])
        with output.writing(os.path.join(folders[run], FILE), (), overwrite) as staged, open(staged, "wb") as file:
            copy.write(file)
        return copy.values - len(copy.gone), len(copy.gone), sorted(copy.overlapping)

    kept, replaced, tags = zip(*work_through("cleaning", list(folders), lambda run: 0, clean), strict=True)
    overlapping = {run: each for run, each in zip(folders, tags, strict=True) if each}
    return Cleaned(out, len(folders), sum(kept), sum(replaced), overlapping)


def _guard(folders: Sequence[str], inputs: Sequence[str], overwrite: bool) -> None:
    output.guard([os.path.join(folder, FILE) for folder in folders], inputs, overwrite)
    for folder in folders:
        if any(os.path.basename(file) != FILE for file in storage.event_files(folder)):
            raise OutputError(
                f"{folder} already holds event files, which TensorBoard would mix in. Choose a new folder."
            )
