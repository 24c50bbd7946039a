"""Decide where each point of a tag goes in a cleaned copy.

A point stays in its segment's lineage unless a later segment resumed from an earlier step. Then it is dropped if the
resumed curve covers its step. If not, nothing replaced it, so it goes to a run that holds what its segment left over.
"""

import numpy as np

from tfinspect.inspection.logs.lineages import Lineages
from tfinspect.inspection.logs.segments import SPARSER, count_strays, pieces_of, usual_distance
from tfinspect.model.tensors import Array

DROPPED = -1


def destinations(steps: Array, segments: Array, lineages: Lineages) -> Array:
    """For each point, DROPPED or the number of its run. `segments` has each point's segment."""
    result: Array = lineages.lineage[segments]
    if np.isnan(lineages.resumed_from[segments]).all():
        return result
    for points in indexes_by_value(result):
        resumed_from = lineages.resumed_from[segments[points]]
        if not np.isnan(resumed_from).all():
            abandoned, replaced = _abandoned(steps[points], segments[points], resumed_from)
            result[points[abandoned]] = _leftovers_of(segments[points[abandoned]])
            result[points[replaced]] = DROPPED
    return result


def indexes_by_value(values: Array) -> list[Array]:
    """The indexes of each distinct value, in their order."""
    order = values.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1)


def _leftovers_of(segments: Array) -> Array:
    """The number of the run for what each segment left over. Lineages count up from 0, and these down."""
    return DROPPED - 1 - segments


def _abandoned(steps: Array, segments: Array, resumed_from: Array) -> tuple[Array, Array]:
    """Masks of one lineage's points that a later segment went back over, and of those that it also replaced."""
    pieces, distance = pieces_of(steps, segments), usual_distance(steps)
    cuts = np.full(len(pieces.start), np.inf)  # the earliest step from which a later piece resumed
    earliest = np.inf
    for number in reversed(np.flatnonzero(pieces.in_order).tolist()):
        cuts[number] = earliest
        start, end = pieces.start[number], pieces.end[number]
        earliest = min(earliest, _resumes_from(steps[start:end], steps[0], resumed_from[start], distance))
    lengths = pieces.end - pieces.start
    cut = cuts.repeat(lengths)
    abandoned = steps >= cut
    curve = np.sort(steps[~abandoned & pieces.in_order.repeat(lengths)])
    replaced = np.zeros(len(steps), bool)
    replaced[abandoned] = _is_covered(steps[abandoned], curve, cut[abandoned], distance)
    return abandoned, replaced


def _resumes_from(steps: Array, origin: int, segment_resumed_from: float, distance: float) -> float:
    """A piece's first step, or infinity if its segment did not resume, or this tag starts over although it did."""
    if np.isnan(segment_resumed_from):
        return np.inf
    first = steps[count_strays(steps, origin, distance) if steps[0] < segment_resumed_from else 0]
    starts_over = first <= origin and first < segment_resumed_from
    return np.inf if starts_over else float(first)


def _is_covered(old: Array, curve: Array, cut: Array, distance: float) -> Array:
    """Whether the curve, from the cut on, has each old step or a point close on either side of it."""
    padded = np.concatenate([[-np.inf], curve, [np.inf]])
    before = padded[padded.searchsorted(old, "right") - 1]
    after = padded[padded.searchsorted(old, "left")]
    return np.asarray((before >= cut) & (after - before < SPARSER * distance))
