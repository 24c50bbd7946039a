"""What the events in a run's files say: every scalar, and a count of everything else."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from tfinspect.formats import storage
from tfinspect.formats.event_columns import Columns, by_column
from tfinspect.formats.record_blocks import Single, Table, read_records
from tfinspect.formats.records import Gap, RecordFile
from tfinspect.formats.summaries import plugin_by_form, plugin_of, scalar_of, tag_of
from tfinspect.model.errors import FormatError
from tfinspect.model.tensors import Array, bytes_of

if TYPE_CHECKING:
    from tfinspect.formats.protos import Message


class Series(NamedTuple):
    """Every point of one tag, in the order written."""

    step: Array
    wall_time: Array
    value: Array


@dataclass
class RunEvents:
    scalars: dict[str, Series] = field(default_factory=dict)
    others: dict[str, tuple[str, int]] = field(default_factory=dict)  # each other tag's plugin and count
    unwanted: dict[str, str] = field(default_factory=dict)  # the plugin of each tag that was passed over
    lost_plugins: dict[str, str] = field(default_factory=dict)  # of tags whose first value, which names it, is damaged
    graph_bytes: dict[str, int] = field(default_factory=dict)  # for each file that holds a graph
    gaps: list[Gap] = field(default_factory=list)


class _Tag:
    """A place is an offset in the run's files, end to end."""

    def __init__(self, wanted: bool) -> None:
        self.wanted, self.count, self.first_place = wanted, 0, math.inf
        self.plugin, self._plugin_place = "", math.inf
        self.forms: set[str] = set()  # the plugins that its values look like, while none is named
        self.pieces: list[tuple[Array, ...]] = []  # of the present stretch: offset, step, time and value
        self.points: list[tuple[int, int, float, float]] = []
        self._columns = bytearray(), bytearray(), bytearray()  # these grow in place

    def note(self, value: Message, place: int, count: int) -> None:
        self.count, self.first_place = self.count + count, min(self.first_place, place)
        if place < self._plugin_place:
            if plugin := plugin_of(value):
                self.plugin, self._plugin_place = plugin, place
            else:
                self.forms.add(plugin_by_form(value))

    def settle(self) -> None:
        """Move the present stretch's points to the columns, in the order written."""
        if self.points:
            self.pieces.append(tuple(map(np.array, zip(*self.points, strict=True))))
        offsets, *added = self.pieces[0]
        if len(self.pieces) > 1 or self.points:
            offsets, *added = map(np.concatenate, zip(*self.pieces, strict=True))
            order = offsets.argsort(kind="stable")
            added = [column[order] for column in added]
        for column, more in zip(self._columns, added, strict=True):
            column.extend(bytes_of(more))
        self.pieces, self.points = [], []

    def series(self) -> Series:
        return Series(*map(np.frombuffer, self._columns, (np.int64, np.float64, np.float64), strict=True))


class RunReader:
    """Keeps the points of the `wanted` tags."""

    def __init__(self, wanted: Callable[[str], object] = lambda tag: True) -> None:
        self._result, self._wanted = RunEvents(), wanted
        self._tags: dict[str, _Tag] = {}
        self._unsettled: set[_Tag] = set()
        self._base = 0  # the bytes in earlier files
        self._first_gap = math.inf

    def add_file(self, path: str) -> None:
        with storage.growing_snapshot(path).reading() as file:
            records = RecordFile(path, file)
            for stretch in read_records(records):
                self._add_stretch(records, stretch)
        self._result.gaps += sorted(records.gaps)
        self._first_gap = min([self._first_gap, *(self._base + gap.offset for gap in records.gaps)])
        self._base += records.size

    def finish(self) -> RunEvents:
        result = self._result
        for name, tag in sorted(self._tags.items()):
            plugin = tag.plugin
            if not plugin and self._first_gap < tag.first_place and len(tag.forms) == 1 and "" not in tag.forms:
                plugin = result.lost_plugins[name] = min(tag.forms)
            if not tag.wanted:
                result.unwanted[name] = plugin
            elif plugin == "scalars" and len((series := tag.series()).step):
                result.scalars[name] = series
            else:
                result.others[name] = (plugin or "tensors", tag.count)
        return result

    def _add_stretch(self, records: RecordFile, stretch: Iterable[Table | Single]) -> None:
        for each in by_column(stretch):
            if isinstance(each, Columns):
                self._add_columns(each)
                continue
            try:
                self._add_event(records.path, each.offset, Event.FromString(each.payload))
            except DecodeError, FormatError:
                records.spoiled(each.offset, len(each.payload))
        while self._unsettled:
            self._unsettled.pop().settle()

    def _add_event(self, path: str, offset: int, event: Message) -> None:
        if event.WhichOneof("what") in ("graph_def", "meta_graph_def"):
            self._result.graph_bytes[path] = max(event.ByteSize(), self._result.graph_bytes.get(path, 0))
        for value in event.summary.value:
            tag = self._note(value, offset, 1)
            if (number := scalar_of(value)) is not None and tag.wanted:
                tag.points.append((offset, event.step, event.wall_time, number))
                self._unsettled.add(tag)

    def _add_columns(self, columns: Columns) -> None:
        tag = self._note(columns.example, int(columns.offset[0]), len(columns.offset))
        if tag.wanted:
            tag.pieces.append(columns[2:])
            self._unsettled.add(tag)

    def _note(self, value: Message, offset: int, count: int) -> _Tag:
        if (tag := self._tags.get(name := tag_of(value))) is None:
            tag = self._tags[name] = _Tag(bool(self._wanted(name)))
        tag.note(value, self._base + offset, count)
        return tag


def read_run(paths: Iterable[str], wanted: Callable[[str], object]) -> RunEvents:
    reader = RunReader(wanted)
    for path in paths:
        reader.add_file(path)
    return reader.finish()
