"""One run's files as clean ones: the main curve, and a part for each stretch that does not belong in it.

Records that need no change are copied as they are. Places are as in `segments`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import DataClass, SummaryMetadata

from tfinspect.formats.events import read_run
from tfinspect.formats.protos import Message
from tfinspect.formats.records import RecordFile, framed
from tfinspect.formats.summaries import plugin_of, tag_of
from tfinspect.inspection.logs.curves import segment_starts
from tfinspect.inspection.logs.lineages import MAIN, find_lineages
from tfinspect.inspection.logs.replaced import DROPPED, destinations, indexes_by_value
from tfinspect.inspection.logs.segments import Trail, find_segments, segment_of
from tfinspect.inspection.logs.survey import Survey, begins_a_writer
from tfinspect.model.tensors import CHUNK_BYTES, Array

_DATA_CLASSES = {"scalars": DataClass.DATA_CLASS_SCALAR, "images": DataClass.DATA_CLASS_BLOB_SEQUENCE}


@dataclass
class Part:
    """What becomes one event file."""

    number: int  # as `destinations` gives it
    segments: list[int] = field(default_factory=list)
    is_leftovers: bool = False  # it has only single values of its segment, whose other events are in another part
    values: int = 0
    began: float = np.inf
    overlapping: list[str] = field(default_factory=list)  # the tags whose steps still go back


class RunCopy:
    def __init__(self, paths: Sequence[str]) -> None:
        survey = Survey(paths)
        self._files, self._gaps = survey.files, survey.gaps
        self._bases = np.array([file.base for file in survey.files], np.int64)
        self._metadata = _metadata_by_tag(survey, paths)
        self._starts = find_segments(survey.trails.values(), survey.writers)
        self._lineages = find_lineages(survey.trails, self._starts)
        self._parts = {MAIN: Part(MAIN)}
        for segment, lineage in enumerate(self._lineages.lineage.tolist()):
            self._parts.setdefault(lineage, Part(lineage)).segments.append(segment)
        self._moved: dict[int, int] = {}  # by place, the destination of each value that leaves its segment's lineage
        self.values_replaced = 0
        edited = [np.array([*survey.markers, *survey.gaps, *(file.last for file in survey.files)], np.int64)]
        for tag, trail in survey.trails.items():
            edited += self._place_values(tag, trail)
        self._edited = np.unique(np.concatenate(edited))  # the places that cannot simply be copied
        others = [part for part in self._parts.values() if part.number != MAIN and part.values]
        self.parts = [self._parts[MAIN], *sorted(others, key=lambda part: part.segments[0])]

    def _place_values(self, tag: str, trail: Trail) -> Iterator[Array]:
        """Share a tag's values out among the parts. Yields the places of the events that have to be edited."""
        segments = segment_of(trail.place, self._starts)
        numbers = destinations(trail.step, segments, self._lineages)
        moves = numbers <= DROPPED
        self._moved.update(zip(trail.place[moves].tolist(), numbers[moves].tolist(), strict=True))
        yield trail.event[moves]
        for points in indexes_by_value(numbers):
            first, number = points[0], int(numbers[points[0]])
            if number == DROPPED:
                self.values_replaced += len(points)
                continue
            part = self._parts.setdefault(number, Part(number, [int(segments[first])], is_leftovers=True))
            part.values += len(points)
            part.began = min(part.began, trail.wall_time[first])
            if len(segment_starts(trail.step[points])) > 1:
                part.overlapping.append(tag)
            yield trail.event[points[:1]]  # it has to name the tag's plugin

    def contents(self, part: Part) -> Iterator[bytes]:
        """The part's event file, a piece at a time."""
        began = part.began if part.values else 0
        yield framed(Event(wall_time=began, file_version="brain.Event:2").SerializeToString())
        named: set[str] = set()
        for segment in part.segments:
            yield from self._copy_segment(segment, part, named)

    def _copy_segment(self, segment: int, part: Part, named: set[str]) -> Iterator[bytes]:
        start = int(self._starts[segment])
        snapshot, base, last = self._files[int(self._bases.searchsorted(start, "right")) - 1]
        following = int(self._starts[segment + 1]) if segment + 1 < len(self._starts) else last + 1
        end = min(following, last + 1)
        edited = self._edited[self._edited.searchsorted(start) : self._edited.searchsorted(end)]
        with snapshot.reading() as file:
            records, position = RecordFile(snapshot.path, file), start - base
            for place in edited.tolist():
                if not part.is_leftovers:
                    yield from _between(file, position, place - base)
                if place in self._gaps:
                    position = place - base + self._gaps[place]
                    continue
                payload, position = records.record_at(place - base)
                if payload is not None and (event := self._cleaned(Event.FromString(payload), place, part, named)):
                    yield framed(event.SerializeToString())
            if end <= last and not part.is_leftovers:  # the file goes on, so its last event did not end the loop
                yield from _between(file, position, end - base)

    def _cleaned(self, event: Message, place: int, part: Part, named: set[str]) -> Message | None:
        """The event with only this part's values, if it has a place there. `named` has the tags already written."""
        values = event.summary.value
        if not values:
            return None if begins_a_writer(event) or part.is_leftovers else event
        unmoved = None if part.is_leftovers else part.number
        for number in reversed(range(len(values))):
            if self._moved.get(place + number, unmoved) != part.number:
                del values[number]
        for value in values:
            tag = tag_of(value)
            if tag not in named and tag in self._metadata and not plugin_of(value):
                value.metadata.CopyFrom(self._metadata[tag])
            named.add(tag)
        return event if values else None


def _metadata_by_tag(survey: Survey, paths: Sequence[str]) -> dict[str, Message]:
    """What names each tag's plugin. Where damage took that, it is made again."""
    metadata = {tag: SummaryMetadata.FromString(data) for tag, (_, data) in survey.metadata.items()}
    if survey.trails.keys() - metadata.keys():
        for tag, plugin in read_run(paths, lambda tag: False).lost_plugins.items():
            data_class = _DATA_CLASSES.get(plugin, DataClass.DATA_CLASS_TENSOR)
            metadata[tag] = SummaryMetadata(plugin_data={"plugin_name": plugin}, data_class=data_class)
    return metadata


def _between(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    for position in range(start, end, CHUNK_BYTES):
        yield file.read(min(CHUNK_BYTES, end - position))
