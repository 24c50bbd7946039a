"""Find where every value of a run is. Places are as in `segments`."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from tfinspect.formats import storage
from tfinspect.formats.event_columns import Columns, by_column
from tfinspect.formats.protos import Message
from tfinspect.formats.record_blocks import read_records
from tfinspect.formats.records import RecordFile, intact_records
from tfinspect.formats.snapshots import Snapshot
from tfinspect.formats.summaries import plugin_of, tag_of
from tfinspect.inspection.logs.segments import Trail
from tfinspect.model.tensors import Array


class SurveyedFile(NamedTuple):
    snapshot: Snapshot
    base: int  # the place of its first byte
    last: int  # the place of its last event; it may have grown since


def begins_a_writer(event: Message) -> bool:
    return bool(event.HasField("file_version") or event.session_log.status == SessionLog.START)


class Survey:
    """Takes the files in the order they were written, which their names need not show."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.files: list[SurveyedFile] = []
        self.markers: list[int] = []  # the places of the events that begin a writer
        self.writers: list[int] = []  # the places at which a file begins, or another writer within one
        self.gaps: dict[int, int] = {}  # the lengths of damaged stretches, by their places
        self.metadata: dict[str, tuple[int, bytes]] = {}  # the place and the bytes of each tag's first
        self._pieces: dict[str, list[Sequence[Array]]] = defaultdict(list)  # each has the columns of a Trail
        self._base = 0
        for snapshot in sorted(map(storage.growing_snapshot, paths), key=_first_time):
            with snapshot.reading() as file:
                self._add_file(snapshot, RecordFile(snapshot.path, file))
        self.trails = {tag: _joined(self._pieces.pop(tag)) for tag in sorted(self._pieces)}

    def _add_file(self, snapshot: Snapshot, records: RecordFile) -> None:
        base, last, first_value = self._base, -1, np.inf
        markers = []
        for stretch in read_records(records):
            points = defaultdict(list)
            for found in by_column(stretch):
                if isinstance(found, Columns):
                    events = base + found.offset
                    last, first_value = max(last, int(events[-1])), min(first_value, int(events[0]))
                    tag = self._tag(found.example, int(events[0]))
                    self._pieces[tag].append((events + found.number, events, found.step, found.wall_time))
                    continue
                try:
                    event = Event.FromString(found.payload)
                except DecodeError:
                    records.spoiled(found.offset, len(found.payload))
                    continue
                place = base + found.offset
                last = max(last, place)
                if begins_a_writer(event):
                    markers.append(place)
                for number, value in enumerate(event.summary.value):
                    first_value = min(first_value, place)
                    points[self._tag(value, place)].append((place + number, place, event.step, event.wall_time))
            for tag, rows in points.items():
                self._pieces[tag].append(tuple(map(np.array, zip(*rows, strict=True))))
        if last >= base:
            self.files.append(SurveyedFile(snapshot, base, last))
            self.writers += [base, *(place for place in markers if place > first_value)]
            self.markers += markers
            self.gaps.update((base + gap.offset, gap.length) for gap in records.gaps)
        self._base += records.size

    def _tag(self, value: Message, place: int) -> str:
        tag = tag_of(value)
        if place < self.metadata.get(tag, (np.inf,))[0] and plugin_of(value):
            self.metadata[tag] = place, value.metadata.SerializeToString()
        return tag


def _first_time(snapshot: Snapshot) -> float:
    for payload in intact_records(snapshot):
        with suppress(DecodeError):
            if (event := Event.FromString(payload)).summary.value:
                return float(event.wall_time)
    return 0.0


def _joined(pieces: Sequence[Sequence[Array]]) -> Trail:
    columns = list(map(np.concatenate, zip(*pieces, strict=True)))
    order = columns[0].argsort(kind="stable")
    return Trail(*(column[order] for column in columns))
