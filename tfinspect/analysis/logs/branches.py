"""Which of a run's points belong to a branch that a restart abandoned. A point in doubt does not."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfinspect.analysis.logs.curves import segment_starts, superseded
from tfinspect.analysis.logs.tag_names import is_held_out, side_and_rest
from tfinspect.core.tensors import Array

_HOLE = 3  # times the usual distance between steps


class Trail(NamedTuple):
    """Where and when each value of one tag was written."""

    place: Array  # orders it among all the values of the run
    step: Array
    wall_time: Array


class _Return(NamedTuple):
    """A tag's steps go back, and the writer before had stopped by then."""

    start: int
    writer: int
    writer_is_new: bool
    step: int  # from which the new branch goes on
    retraced: bool  # it writes several of the old steps again, so it is more than values out of order

    def is_restart(self, resumed: Mapping[int, int]) -> bool:
        """A tag that is seldom written takes the other tags' word for it."""
        return self.retraced or (self.writer_is_new and self.step >= resumed.get(self.writer, np.inf))


class _Branch(NamedTuple):
    """A tag's points from `first` until `end`, which were replaced by a restart from `step`."""

    trail: Trail
    first: int
    end: int
    step: int


def abandoned(trails: Mapping[str, Trail], writers: Sequence[int]) -> Iterator[Array]:
    """The places of the abandoned points. `writers` has the place at which each file or session began."""
    starts = np.array(writers)
    returns = {tag: list(_returns(trail, starts)) for tag, trail in trails.items()}
    resumed: dict[int, int] = {}  # the earliest step that each writer is known to have gone back to
    for each in (each for found in returns.values() for each in found if each.retraced):
        resumed[each.writer] = min(each.step, resumed.get(each.writer, each.step))
    witnesses: dict[tuple[int, int], _Branch] = {}
    for tag, trail in sorted(trails.items(), key=lambda item: -len(item[1].step)):
        sure = {each.start: each.step for each in returns[tag] if each.is_restart(resumed)}
        for branch in (_Branch(trail, *each) for each in superseded(trail.step, sure)):
            yield trail.place[branch.first : branch.end]
            if _speaks_for_the_run(tag, branch):
                witnesses.setdefault((_writer_at(starts, trail.place[branch.end]), branch.step), branch)
    for branch in witnesses.values():
        yield from (_written_alongside(branch, trail, starts) for trail in trails.values())


def _writer_at(starts: Array, place: int) -> int:
    return int(starts[starts.searchsorted(place, "right") - 1])


def _returns(trail: Trail, starts: Array) -> Iterator[_Return]:
    steps, bounds = trail.step, [*segment_starts(trail.step).tolist(), len(trail.step)]
    writers = {
        index: [_writer_at(starts, place) for place in trail.place[index - 1 : index + 1]] for index in bounds[1:-1]
    }
    if any(before == now and steps[index] <= steps[0] for index, (before, now) in writers.items()):
        return  # one writer counts from the start again, as it would within each epoch
    latest = -np.inf
    for previous, index, end in zip(bounds, bounds[1:], bounds[2:], strict=False):
        (before, now), latest = writers[index], max(latest, trail.wall_time[previous:index].max())
        if before == now or latest <= trail.wall_time[index]:
            old = steps[previous:index]
            new = _past_holes(old, np.unique(steps[index:end]))
            retraced = len(new) > 1 and new[1] <= old[-1] and (before != now or np.isin(new, old).any())
            yield _Return(index, now, before != now, int(new[0]), bool(retraced))


def _past_holes(old: Array, new: Array) -> Array:
    """A writer may log step 0, or make a false start, and then leap to where it really resumes."""
    gaps = np.diff(new)
    usual = gaps if len(gaps) > 2 else np.diff(np.unique(old))
    holes = np.flatnonzero((gaps > _HOLE * (np.median(usual) if len(usual) else np.inf)) & (new[:-1] < old[-1]))
    return new[holes[-1] + 1 :] if len(holes) else new


def _speaks_for_the_run(tag: str, branch: _Branch) -> bool:
    """Starting over may be a new phase with other tags, and evaluating again does not undo any training."""
    return bool(branch.step > branch.trail.step[0]) and not is_held_out(side_and_rest(tag)[0])


def _written_alongside(branch: _Branch, trail: Trail, starts: Array) -> Array:
    """Another tag's points in an abandoned branch, if its steps show that it counts the same thing."""
    witness, first, end, resumed = branch
    writer = _writer_at(starts, witness.place[end])
    until = writer if writer > witness.place[end - 1] else witness.place[end]
    low, high = trail.place.searchsorted([witness.place[first], until]).tolist()
    places, steps, times = (column[low:high] for column in trail)
    keeps_pace = (
        0 < len(steps) <= end - first
        and steps.min() >= min(resumed, witness.step[max(first - 1, 0)])
        and times.max() <= witness.wall_time[end]
        and not _runs_ahead(trail, low, high, witness)
    )
    return np.asarray(places[steps > resumed] if keeps_pace else places[:0])


def _runs_ahead(trail: Trail, low: int, high: int, witness: Trail) -> bool:
    """Whether one of these points, or the next, has a step that the witness had not nearly reached by then."""
    latest = witness.place.searchsorted(trail.place[low : high + 1], "right") - 1
    reached, before = witness.step[latest], witness.step[np.maximum(latest - 1, 0)]
    following = witness.step[np.minimum(latest + 1, len(witness.step) - 1)]
    return bool((trail.step[low : high + 1] > np.maximum(following, 2 * reached - before)).any())
