"""One run's files as a single clean one. Records that need no change are copied as they are.

A place is an offset in the run's files, end to end. A value's place is its event's, plus its number in that event.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import DataClass, SummaryMetadata

from tfinspect.analysis.logs.branches import Trail, abandoned
from tfinspect.analysis.logs.curves import segment_starts
from tfinspect.core.tensors import CHUNK_BYTES, Array
from tfinspect.formats import storage
from tfinspect.formats.event_columns import Columns, by_column
from tfinspect.formats.events import read_run
from tfinspect.formats.protos import Message
from tfinspect.formats.record_blocks import read_records
from tfinspect.formats.records import RecordFile, framed, intact_records
from tfinspect.formats.summaries import plugin_of, tag_of

_DATA_CLASSES = {"scalars": DataClass.DATA_CLASS_SCALAR, "images": DataClass.DATA_CLASS_BLOB_SEQUENCE}


class _File(NamedTuple):
    path: str
    base: int  # the place of its first byte
    last: int  # the offset of its last event when it was surveyed; it may grow meanwhile
    gaps: dict[int, int]  # their lengths by their offsets


def _first_time(path: str) -> float:
    for payload in intact_records(path):
        with suppress(DecodeError):
            if (event := Event.FromString(payload)).summary.value:
                return float(event.wall_time)
    return 0.0


def _begins_a_writer(event: Message) -> bool:
    return bool(event.HasField("file_version") or event.session_log.status == SessionLog.START)


class _Survey:
    """Where every value is, with the files in the order they were written, which their names need not show."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.files: list[_File] = []
        self.writers: list[int] = []
        self.metadata: dict[str, tuple[int, bytes]] = {}  # the place and the bytes of each tag's first
        self._pieces: dict[str, list[Sequence[Array]]] = defaultdict(list)  # place, step, time and the event's place
        self._base = 0
        for path in sorted(paths, key=_first_time):
            with storage.reading(path) as file:
                self._add_file(RecordFile(path, file))

    def _add_file(self, records: RecordFile) -> None:
        base, last = self._base, -1
        self.writers.append(base)
        for stretch in read_records(records):
            points = defaultdict(list)
            for each in by_column(stretch):
                if isinstance(each, Columns):
                    events, last = base + each.offset, max(last, int(each.offset[-1]))
                    tag = self._tag(each.example, int(events[0]))
                    self._pieces[tag].append((events + each.number, each.step, each.wall_time, events))
                    continue
                try:
                    event = Event.FromString(each.payload)
                except DecodeError:
                    records.spoiled(each.offset, len(each.payload))
                    continue
                place, last = base + each.offset, max(last, each.offset)
                self.writers += [place] * _begins_a_writer(event)
                for number, value in enumerate(event.summary.value):
                    points[self._tag(value, place)].append((place + number, event.step, event.wall_time, place))
            for tag, rows in points.items():
                self._pieces[tag].append(tuple(map(np.array, zip(*rows, strict=True))))
        self.files.append(_File(records.path, base, last, {gap.offset: gap.length for gap in records.gaps}))
        self._base += records.size

    def _tag(self, value: Message, place: int) -> str:
        tag = tag_of(value)
        if place < self.metadata.get(tag, (np.inf,))[0] and plugin_of(value):
            self.metadata[tag] = place, value.metadata.SerializeToString()
        return tag

    def trails(self) -> Iterator[tuple[str, Trail, Array]]:
        """Each tag's values, and the places of their events."""
        for tag in sorted(self._pieces, key=lambda tag: min(piece[0][0] for piece in self._pieces[tag])):
            places, steps, times, events = map(np.concatenate, zip(*self._pieces.pop(tag), strict=True))
            order = places.argsort(kind="stable")
            yield tag, Trail(places[order], steps[order], times[order]), events[order]


class RunCopy:
    def __init__(self, paths: Sequence[str]) -> None:
        survey = _Survey(paths)
        found = list(survey.trails())
        trails = {tag: trail for tag, trail, _ in found}
        self.gone = np.unique(np.concatenate([np.zeros(0, int), *abandoned(trails, sorted(survey.writers))]))
        self.values = sum(len(trail.place) for trail in trails.values())
        self.overlapping = []
        """The tags whose steps still go back."""
        self._files, self._began = survey.files, min((trail.wall_time[0] for trail in trails.values()), default=0)
        self._metadata = {tag: SummaryMetadata.FromString(data) for tag, (_, data) in survey.metadata.items()}
        if trails.keys() - self._metadata.keys():
            for tag, plugin in read_run(paths, lambda tag: False).lost_plugins.items():
                data_class = _DATA_CLASSES.get(plugin, DataClass.DATA_CLASS_TENSOR)
                self._metadata[tag] = SummaryMetadata(plugin_data={"plugin_name": plugin}, data_class=data_class)
        edited = [np.array(survey.writers)]
        for tag, trail, events in found:
            is_gone = np.isin(trail.place, self.gone)
            edited += [events[is_gone], events[~is_gone][:1]]  # the first that stays has to name the tag's plugin
            self.overlapping += [tag] * (len(segment_starts(trail.step[~is_gone])) > 1)
        self._edited = np.unique(np.concatenate(edited))

    def write(self, out: BinaryIO) -> None:
        out.write(framed(Event(wall_time=self._began, file_version="brain.Event:2").SerializeToString()))
        gone = set(self.gone.tolist())
        for path, base, last, gaps in self._files:
            edited = self._edited[slice(*self._edited.searchsorted([base, base + last]))] - base
            with storage.reading(path) as file:
                records, position = RecordFile(path, file), 0
                for offset in sorted(each for each in {*edited.tolist(), *gaps, last} if 0 <= each <= last):
                    _copy(file, out, position, offset)
                    payload, position = (None, offset + gaps[offset]) if offset in gaps else records.record_at(offset)
                    if payload is not None and (event := self._cleaned(Event.FromString(payload), base + offset, gone)):
                        out.write(framed(event.SerializeToString()))

    def _cleaned(self, event: Message, place: int, gone: set[int]) -> Message | None:
        values = event.summary.value
        dropped = [number for number in range(len(values)) if place + number in gone]
        for number in reversed(dropped):
            del values[number]
        for value in values:
            if (named := self._metadata.pop(tag_of(value), None)) is not None and not plugin_of(value):
                value.metadata.CopyFrom(named)
        return event if values or not (dropped or _begins_a_writer(event)) else None


def _copy(source: BinaryIO, out: BinaryIO, start: int, end: int) -> None:
    source.seek(start)
    for position in range(start, end, CHUNK_BYTES):
        out.write(source.read(min(CHUNK_BYTES, end - position)))
