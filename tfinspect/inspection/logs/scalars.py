"""Every scalar of every run."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from tfinspect.formats import records, storage
from tfinspect.formats.events import RunEvents, Series, read_run
from tfinspect.formats.sniff import impostor
from tfinspect.inspection.filters import Patterns, require_match
from tfinspect.inspection.parallel import work_through
from tfinspect.model.errors import InputError
from tfinspect.model.names import select
from tfinspect.model.tensors import Array


class Scalars(dict[str, dict[str, Series]]):
    """`scalars[run][tag]` has the numpy columns `step`, `wall_time` and `value`. The logdir itself is the run `.`."""

    gaps: Sequence[records.Gap] = ()
    """The damaged stretches that were stepped over."""

    def columns(self) -> dict[str, Array]:
        """All points as one table with the columns run, tag, step, wall_time and value, as pandas takes it."""
        found = [(run, tag, series) for run, tags in self.items() for tag, series in tags.items()]
        lengths = [len(series.step) for _, _, series in found]
        labels = {
            name: np.array([each[n] for each in found], object).repeat(lengths) for n, name in enumerate(("run", "tag"))
        }
        empty = Series(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))
        columns = zip(empty, *(series for _, _, series in found), strict=True)
        return labels | dict(zip(Series._fields, map(np.concatenate, columns), strict=True))


def read_scalars(
    logdir: storage.PathLike, *, match: str | Sequence[str] = (), runs: str | Sequence[str] = ()
) -> Scalars:
    """Read a logdir or one event file. `match` and `runs` keep only some tags and runs. Checksums are verified."""
    path = storage.as_path(logdir)
    files = find_runs(path)
    if not files:
        raise InputError(f"{path} holds no event files. Run `tfinspect logs {path}` to see where they are.")
    read = read_runs({run: files[run] for run in chosen_runs(files, runs, path)}, match, lambda run, events: events)
    scalars = Scalars({run: events.scalars for run, events in read.items() if events.scalars})
    if not scalars:
        tags = (tag for events in read.values() for tag, plugin in events.unwanted.items() if plugin == "scalars")
        require_match("--match", match, tags, "scalar tag", holder_of(runs, path))
    scalars.gaps = [gap for events in read.values() for gap in events.gaps]
    return scalars


def find_runs(path: str) -> dict[str, list[str]]:
    """Each run's event files, in the order that TensorBoard reads them."""
    if storage.is_folder(path):
        runs = {run: storage.event_files(folder) for run, folder in storage.folders_under(path)}
        return {run: files for run, files in runs.items() if files}
    if records.is_record_file(path) or (
        "tfevents" in os.path.basename(path) and (storage.size(path) == 0 or not impostor(path))
    ):
        return {".": [path]}
    raise InputError(impostor(path) or f"{path} is not an event file. Name one, or a folder that holds some.")


def chosen_runs(names: Collection[str], patterns: Patterns, path: str) -> list[str]:
    require_match("--run", patterns, names, "run", path)
    return select(names, patterns)


def holder_of(runs: Patterns, path: str) -> str:
    return f"the chosen runs of {path}" if runs else path


def read_runs[Result](
    files: Mapping[str, Sequence[str]], match: Patterns, digest: Callable[[str, RunEvents], Result]
) -> dict[str, Result]:
    """What `digest` makes of each run's matching tags. Nothing else stays in memory."""
    digests = work_through(
        "reading events",
        list(files),
        lambda run: sum(storage.size(path) or 0 for path in files[run]),
        lambda run: digest(run, read_run(files[run], lambda tag: select([tag], match))),
    )
    return dict(zip(files, digests, strict=True))
