"""What a logdir holds, and what is wrong with it."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfinspect.formats import records, storage
from tfinspect.formats.events import RunEvents, Series
from tfinspect.formats.stores import checkpoints_in
from tfinspect.inspection.filters import require_match
from tfinspect.inspection.logs import curves
from tfinspect.inspection.logs.divergence import not_finite
from tfinspect.inspection.logs.overfitting import Loss, losses_of, parting_ways
from tfinspect.inspection.logs.scalars import chosen_runs, find_runs, holder_of, read_runs
from tfinspect.inspection.logs.spoiled import spoiled_checkpoints
from tfinspect.model.displayed import Displayed
from tfinspect.model.errors import InputError
from tfinspect.model.findings import Problem
from tfinspect.model.names import natural_order
from tfinspect.model.words import count, size_text, some

_OUTLINE_POINTS = 20
_HUGE_GRAPH = 10_000_000
_FOLDERS_TO_SEARCH = 2000


class Curve(NamedTuple):
    tag: str
    points: int
    first_step: int  # the least
    last_step: int  # the greatest
    last_value: float
    outline: list[float]  # the values, averaged down for a sparkline
    segments: list[tuple[int, int]]  # first and last step between restarts; the first 100


class LoggedRun(NamedTuple):
    name: str
    files: int
    bytes: int
    scalars: tuple[Curve, ...]
    other_tags: dict[str, int]  # how many tags each other plugin has
    has_graph: bool
    checkpoints: tuple[str, ...]
    gaps: tuple[records.Gap, ...]


@dataclass(frozen=True, repr=False)
class Logs(Displayed):
    view = "tfinspect.views.logs:logs_page"

    path: str
    runs: tuple[LoggedRun, ...]
    findings: tuple[Problem, ...]


class _Digest(NamedTuple):
    """What is kept of a run once its points are gone."""

    run: LoggedRun
    findings: list[Problem]
    losses: dict[str, Loss]
    unmatched: list[str]


def logs(logdir: storage.PathLike, *, match: str | Sequence[str] = (), runs: str | Sequence[str] = ()) -> Logs:
    """List a logdir's runs, tags and checkpoints, and diagnose them. `match` and `runs` keep only some."""
    path = storage.as_path(logdir)
    storage.require_access(path)
    files = find_runs(path) if storage.is_folder(path) or storage.is_file(path) else {}
    if not files and not storage.is_folder(path):
        raise InputError(f"{path}: no such folder. {_where_else(path)}")
    saved = {run: names for run, folder in storage.folders_under(path) if (names := checkpoints_in(folder))}
    names = sorted({*files, *saved}, key=natural_order)
    chosen = {run: files.get(run, []) for run in (chosen_runs(names, runs, path) if names else ())}
    read = read_runs(chosen, match, lambda run, events: _digest(run, events, chosen[run], saved.get(run, ())))
    listed = tuple(each.run for each in read.values())
    findings = [problem for each in read.values() for problem in each.findings]
    for run in filter(saved.__contains__, chosen):
        findings += spoiled_checkpoints(run, storage.tidy(os.path.join(path, run)), saved[run])
    if not any(run.scalars or run.other_tags for run in listed):
        if tags := [tag for each in read.values() for tag in each.unmatched]:
            require_match("--match", match, tags, "tag", holder_of(runs, path))
        findings.insert(0, _no_summaries(path, listed) if files else _no_events(path))
    return Logs(path, listed, (*findings, *parting_ways({run: each.losses for run, each in read.items()})))


def _digest(name: str, events: RunEvents, files: Sequence[str], checkpoints: Sequence[str]) -> _Digest:
    run = LoggedRun(
        name,
        len(files),
        sum(storage.size(file) or 0 for file in files),
        tuple(_curve(tag, series) for tag, series in events.scalars.items()),
        dict(Counter(plugin for plugin, _ in events.others.values())),
        bool(events.graph_bytes),
        tuple(checkpoints),
        tuple(events.gaps),
    )
    findings = [
        *_damage(name, events),
        *not_finite(name, events.scalars),
        *curves.restarts(name, events.scalars),
        *_huge_graph(name, events),
    ]
    return _Digest(run, findings, losses_of(events.scalars), list(events.unwanted))


def _curve(tag: str, series: Series) -> Curve:
    outline = curves.averaged(series.value, _OUTLINE_POINTS).tolist()
    ends = int(series.step.min()), int(series.step.max()), float(series.value[-1])
    return Curve(tag, len(series.step), *ends, outline, curves.segments(series.step)[:100])


def _damage(run: str, events: RunEvents) -> Iterator[Problem]:
    if events.gaps:
        first, lost = events.gaps[0], sum(gap.length for gap in events.gaps)
        text = f"{os.path.basename(first.path)} is damaged at byte {first.offset:,}"
        text += (
            f", the first of {len(events.gaps):,} places" * (len(events.gaps) > 1) + f": {count(lost, 'byte')} lost."
        )
        stops = any(gap.stops_tensorboard for gap in events.gaps)
        effect = (
            "TensorBoard shows nothing after that" if stops else "TensorBoard either stops there or shows a wrong value"
        )
        yield Problem(
            "damage", run, f"{text} {effect}.", "Everything else was read here. Write a cleaned copy with --clean."
        )


def _huge_graph(run: str, events: RunEvents) -> Iterator[Problem]:
    path, nbytes = max(events.graph_bytes.items(), key=lambda item: item[1], default=("", 0))
    if nbytes > _HUGE_GRAPH:
        from tfinspect.formats.graphs import read_graph
        from tfinspect.formats.sniff import blaming
        from tfinspect.frameworks.graphs.flat import FlatGraph
        from tfinspect.inspection.graphs.mistakes import huge_constants

        with blaming(path):
            for problem in huge_constants(FlatGraph(read_graph(path))):
                yield problem._replace(place=run, text=f"Its logged graph takes {size_text(nbytes)}. {problem.text}")


def _no_events(path: str) -> Problem:
    misnamed = [
        name
        for name in storage.names_in(path)[:200]
        if "event" in name and storage.is_file(file := os.path.join(path, name)) and records.is_record_file(file)
    ]
    cure = (
        f"TensorBoard reads only files with tfevents in their names: rename {some(misnamed)}."
        if misnamed
        else _where_else(path)
    )
    text = 'There are no event files here, so TensorBoard says "No dashboards are active".'
    return Problem("no_events", path, text, cure)


def _no_summaries(path: str, runs: Sequence[LoggedRun]) -> Problem:
    held = (
        "a graph and no summaries, so only the Graphs tab has anything"
        if any(run.has_graph for run in runs)
        else 'no summaries, so TensorBoard says "No dashboards are active"'
    )
    cure = "Write the summaries with their writer (add_summary, or inside writer.as_default()), and flush or close it."
    return Problem("no_summaries", path, f"The event files hold {held}.", cure)


def _where_else(path: str) -> str:
    """Look for event files around a path that has none."""
    if storage.is_url(path):  # a bucket is too slow to search
        return "Check where the program's summary writer points."
    parent = os.path.dirname(os.path.normpath(path)) or "."
    around = storage.folders_under(parent, _FOLDERS_TO_SEARCH, skip_unreadable=True)
    nearby = [folder for _, folder in around if storage.event_files(folder)]
    if not nearby:
        return "None are nearby either. Check where the program's summary writer points."
    return f"There are event files in {some([os.path.normpath(folder) for folder in nearby])}."
