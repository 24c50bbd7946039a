"""Write a copy of a logdir's events without damaged records, and without the points that a restart abandoned."""

import os
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import DataClass, SummaryMetadata

from tfinspect.analysis.logs.branches import Trail, abandoned
from tfinspect.analysis.logs.curves import segment_starts
from tfinspect.analysis.logs.scalars import chosen_runs, find_runs
from tfinspect.analysis.parallel import work_through
from tfinspect.core.errors import InputError, OutputError
from tfinspect.formats import output, records, storage
from tfinspect.formats.events import read_run
from tfinspect.formats.protos import Message
from tfinspect.formats.summaries import plugin_of, tag_of
from tfinspect.render.displayed import Displayed

FILE = "events.out.tfevents.0.cleaned"
_DATA_CLASSES = {"scalars": DataClass.DATA_CLASS_SCALAR, "images": DataClass.DATA_CLASS_BLOB_SEQUENCE}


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
        copy = _Copy(files[run])
        with output.staging(folders[run]) as stage, open(os.path.join(stage, FILE), "wb") as file:
            copy.write(file)
        return len(copy.gone) - int(copy.gone.sum()), int(copy.gone.sum()), copy.overlapping()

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


def _events(path: str) -> Iterator[Message]:
    for payload in records.intact_records(path):
        with suppress(DecodeError):
            yield Event.FromString(payload)


def _first_time(path: str) -> float:
    return next((float(event.wall_time) for event in _events(path) if event.summary.value), 0.0)


def _begins_a_writer(event: Message) -> bool:
    return bool(event.HasField("file_version") or event.session_log.status == SessionLog.START)


class _Copy:
    """Surveys a run's files in the order they were written, which their names need not show."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._lengths = dict.fromkeys(sorted(paths, key=_first_time), 0)  # in events: a file may grow meanwhile
        self._metadata: dict[str, Message] = {}  # only a tag's first value need carry it, and that one may go
        self._writers: list[int] = []
        self._trails = self._survey()
        self.gone = np.zeros(sum(len(trail.place) for trail in self._trails.values()), bool)
        for places in abandoned(self._trails, self._writers):
            self.gone[places] = True
        if self._trails.keys() - self._metadata.keys():
            for tag, plugin in read_run(paths, lambda tag: False).lost_plugins.items():
                data_class = _DATA_CLASSES.get(plugin, DataClass.DATA_CLASS_TENSOR)
                self._metadata[tag] = SummaryMetadata(plugin_data={"plugin_name": plugin}, data_class=data_class)

    def _survey(self) -> dict[str, Trail]:
        columns: dict[str, tuple[array[int], array[int], array[float]]]
        columns, place = defaultdict(lambda: (array("q"), array("q"), array("d"))), 0
        for path in self._lengths:
            self._writers.append(place)
            for event in _events(path):
                self._lengths[path] += 1
                self._writers += [place] * _begins_a_writer(event)
                for value in event.summary.value:
                    places, steps, times = columns[tag := tag_of(value)]
                    places.append(place)
                    steps.append(event.step)
                    times.append(event.wall_time)
                    place += 1
                    if tag not in self._metadata and plugin_of(value):
                        self._metadata[tag] = SummaryMetadata.FromString(value.metadata.SerializeToString())
        return {tag: Trail(*map(np.asarray, each)) for tag, each in columns.items()}

    def overlapping(self) -> list[str]:
        kept = {tag: trail.step[~self.gone[trail.place]] for tag, trail in self._trails.items()}
        return sorted(tag for tag, steps in kept.items() if len(segment_starts(steps)) > 1)

    def write(self, file: BinaryIO) -> None:
        began = min((trail.wall_time[0] for trail in self._trails.values()), default=0)
        file.write(records.framed(Event(wall_time=began, file_version="brain.Event:2").SerializeToString()))
        file.writelines(records.framed(event.SerializeToString()) for event in self._kept_events())

    def _kept_events(self) -> Iterator[Message]:
        gone, metadata = iter(self.gone), dict(self._metadata)
        for event in (event for path, length in self._lengths.items() for event in islice(_events(path), length)):
            values = event.summary.value
            dropped = [number for number in range(len(values)) if next(gone, False)]
            for number in reversed(dropped):
                del values[number]
            for value in values if metadata else ():
                if (named := metadata.pop(tag_of(value), None)) is not None and not plugin_of(value):
                    value.metadata.CopyFrom(named)
            if values or not (dropped or _begins_a_writer(event)):
                yield event
