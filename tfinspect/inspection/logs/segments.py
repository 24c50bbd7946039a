"""Cut a run into segments. A segment is what one start of the program wrote.

A place is an offset in the run's files, end to end. A value's place is its event's, plus its number in that event.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfinspect.inspection.logs.curves import segment_starts
from tfinspect.model.tensors import Array

HOLE = 3  # times the usual distance between steps: a longer gap is a hole in the curve
SPARSER = 2  # times that distance: points so far apart are a sample of the curve, and do not replace it
_MOST_STRAYS = 5


class Trail(NamedTuple):
    """Where and when each value of one tag was written, in that order."""

    place: Array
    event: Array  # the place of the value's event
    step: Array
    wall_time: Array


class Pieces(NamedTuple):
    """A trail cut by segment, with an item for each segment that wrote the tag."""

    segment: Array
    start: Array  # an index into the trail
    end: Array
    in_order: Array  # whether the steps never go back within the piece


def pieces_of(steps: Array, segments: Array) -> Pieces:
    """`segments` has the segment of each step."""
    starts = np.append(0, np.flatnonzero(segments[1:] != segments[:-1]) + 1)
    goes_back = np.append(False, steps[1:] < steps[:-1])
    goes_back[starts] = False
    return Pieces(
        segments[starts], starts, np.append(starts[1:], len(steps)), ~np.logical_or.reduceat(goes_back, starts)
    )


def segment_of(places: Array, starts: Array) -> Array:
    """The number of the segment that each place is in."""
    return starts.searchsorted(places, "right") - 1


def usual_distance(steps: Array) -> float:
    distances = np.diff(steps.astype(float))
    forward = distances[distances > 0]
    return float(np.median(forward)) if len(forward) else 1.0


def count_strays(steps: Array, origin: int, distance: float) -> int:
    """How many points come before the step that a piece really goes on from.

    A program may log the run's first step, `origin`, at every start, and only then restore: 0, 500, 501, 502.
    """
    if steps[0] > origin:
        return 0
    gaps = [after - before for before, after in pairwise(steps[: _MOST_STRAYS + 2].tolist())]
    for strays, (gap, following) in enumerate(pairwise([*gaps, distance]), 1):
        if gap > HOLE * max(following, distance):
            return strays
    return 0


def find_segments(trails: Collection[Trail], writers: Sequence[int]) -> Array:
    """The place at which each segment begins: with each writer, and where one writer restarts the longest curve."""
    starts = np.unique(np.array(writers, np.int64))
    returns = [(trail, _returns_within_writers(trail, starts)) for trail in trails]
    curves = [(trail, found) for trail, found in returns if not _counts_within_epochs(trail, found)]
    if not curves:
        return starts
    longest, found = max(curves, key=lambda curve: len(curve[0].step))
    restarts = np.array(_retracing(longest.step, found), np.intp)
    # Another tag may be the first to go back, if it is written before the longest one at each step.
    all_returns = np.sort(np.concatenate([trail.event[indexes] for trail, indexes in returns]))
    first_returns = all_returns.searchsorted(longest.event[restarts - 1], "right")
    return np.union1d(starts, all_returns[first_returns])


def _returns_within_writers(trail: Trail, starts: Array) -> Array:
    """The indexes at which the steps go back although the writer stays the same."""
    indexes = segment_starts(trail.step)[1:]
    return np.asarray(indexes[segment_of(trail.place[indexes], starts) == segment_of(trail.place[indexes - 1], starts)])


def _counts_within_epochs(trail: Trail, returns: Array) -> bool:
    return int(np.count_nonzero(trail.step[returns] <= trail.step[0])) > 1


def _retracing(steps: Array, returns: Array) -> list[int]:
    """The returns after which several of the old steps are gone over again, unlike values that are out of order."""
    bounds = [*segment_starts(steps).tolist(), len(steps)]
    candidates = set(returns.tolist())
    found = []
    for previous, index, end in zip(bounds, bounds[1:], bounds[2:], strict=False):
        old, new = steps[previous:index], steps[index:end]
        if index in candidates and len(new) > 1 and new[1] <= old[-1] and np.isin(new, old).any():
            found.append(index)
    return found
