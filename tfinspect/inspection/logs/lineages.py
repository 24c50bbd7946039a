"""Sort a run's segments into lineages: the segments that make one curve together.

Each segment either goes on from an earlier one, resumes from the middle of one, or stands alone. That makes trees.
A tree's trunk leads to the segment that got furthest, and is one lineage. Each side branch is another.

    segment   steps        comes from   lineage
    A         0 to 999                  A, C
    B         0 to 2                    B        starts over, so it resumes nothing
    C         900 to 1500  A            A, C     resumes A and gets past its end
    D         200 to 210   A            D        stops far short of the end, so it is a side branch
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfinspect.inspection.logs.segments import (
    HOLE,
    SPARSER,
    Pieces,
    Trail,
    count_strays,
    pieces_of,
    segment_of,
    usual_distance,
)
from tfinspect.inspection.logs.tag_names import is_held_out, side_and_rest
from tfinspect.model.tensors import Array

MAIN = 0  # the lineage that keeps the run's name
_FEWEST_TO_ROLL_BACK = 3  # points


class Lineages(NamedTuple):
    """Each has an item for every segment."""

    lineage: Array
    resumed_from: Array  # the step, or NaN if the segment does not clearly resume another


@dataclass(eq=False)
class _Span:
    """One segment's points of one tag."""

    segment: int
    first: int  # step
    last: int
    points: int
    began: float  # wall time
    ended: float
    in_order: bool
    parent: _Span | None = None
    resumes: bool = False
    tree: int = 0
    depth: int = 0
    shortcut: _Span | None = None  # a farther ancestor

    def attach_to(self, parent: _Span) -> None:
        """Two shortcuts of equal length are joined into one, so any ancestor is a logarithmic number of hops away."""
        self.parent, self.tree, self.depth = parent, parent.tree, parent.depth + 1
        near = parent.shortcut
        far = near.shortcut if near else None
        self.shortcut = far if near and far and parent.depth - near.depth == near.depth - far.depth else parent


def find_lineages(trails: Mapping[str, Trail], starts: Array) -> Lineages:
    """Each segment goes by the longest curve that it wrote to. `starts` has the place at which each one begins."""
    result = Lineages(np.full(len(starts), MAIN), np.full(len(starts), np.nan))
    pieces = {tag: pieces_of(trail.step, segment_of(trail.place, starts)) for tag, trail in trails.items()}
    is_settled = np.zeros(len(starts), bool)
    next_lineage = MAIN + 1
    for tag in sorted(trails, key=lambda tag: (-pieces[tag].in_order.mean(), -len(trails[tag].step), tag)):
        if is_settled[pieces[tag].segment].all():
            continue
        distance = usual_distance(trails[tag].step)
        spans = [span for span in _spans(trails[tag], pieces[tag], distance) if result.lineage[span.segment] == MAIN]
        found = _Forest(spans, distance, is_held_out(side_and_rest(tag)[0])).lineages()
        main = max(found, key=lambda lineage: _weight(lineage, is_settled))
        for lineage in found:
            for span in lineage:
                if not is_settled[span.segment]:
                    result.lineage[span.segment] = MAIN if lineage is main else next_lineage
                    result.resumed_from[span.segment] = span.first if span.resumes else np.nan
            next_lineage += 1
        is_settled[pieces[tag].segment] = True
    return result


def _weight(lineage: Sequence[_Span], is_settled: Array) -> tuple[bool, int]:
    """The main lineage is the one that a longer curve has chosen, or else the one with the most points."""
    return any(is_settled[span.segment] for span in lineage), sum(span.points for span in lineage)


def _spans(trail: Trail, pieces: Pieces, distance: float) -> Iterator[_Span]:
    for segment, start, end, in_order in zip(*(column.tolist() for column in pieces), strict=True):
        steps, times = trail.step[start:end], trail.wall_time[start:end]
        if start > 0:
            steps = steps[count_strays(steps, trail.step[0], distance) :]
        yield _Span(segment, int(steps.min()), int(steps.max()), len(steps), times[0], times[-1], in_order)


class _Forest:
    def __init__(self, spans: Sequence[_Span], distance: float, is_evaluation: bool) -> None:
        self._spans, self._distance, self._is_evaluation = spans, distance, is_evaluation
        self._tips = [spans[0]]  # for each tree, the end of its trunk
        self._furthest = self._latest = spans[0]
        for span in spans[1:]:
            self._add(span)

    def _add(self, span: _Span) -> None:
        before = self._latest if self._follows_latest(span) else self._furthest
        if span.first >= before.last:
            span.attach_to(before)
        elif self._could_resume(span, before) and (holder := _holder_of(span.first, before)):
            span.attach_to(holder)
            span.resumes = True
        if span.parent is None:
            span.tree = len(self._tips)
            self._tips.append(span)
        elif self._takes_over(span, self._tips[span.tree]):
            self._tips[span.tree] = span
        is_tip = self._tips[span.tree] is span
        if is_tip and (span.tree == self._furthest.tree or span.last >= self._furthest.last):
            self._furthest = span
        self._latest = span

    def _follows_latest(self, span: _Span) -> bool:
        """Whether it goes on from the segment just before it, rather than from the one that got furthest."""
        latest = self._latest
        if span.first >= self._furthest.last:
            return False
        if latest.points == 1:  # such as one process for each checkpoint that is evaluated
            return span.points == 1 and span.first >= latest.last
        return span.first <= latest.last + HOLE * self._distance

    def _could_resume(self, span: _Span, before: _Span) -> bool:
        """Not a lone value, a sparse sample of the old steps, or a writer that ran at the same time."""
        is_dense = 0 < span.last - span.first < SPARSER * self._distance * (span.points - 1)
        return is_dense and span.in_order and before.in_order and span.began >= before.ended

    def _takes_over(self, span: _Span, tip: _Span) -> bool:
        """Training that was rolled back need not have caught up yet: half of the way is enough."""
        if span.last >= tip.last:
            return True
        if self._is_evaluation or not span.resumes or span.points < _FEWEST_TO_ROLL_BACK:
            return False
        return span.last - span.first + self._distance >= tip.last - span.last

    def lineages(self) -> list[list[_Span]]:
        """Each tree's trunk with the attempts that it went over again, and then each other branch."""
        trunk = {span for tip in self._tips for span in _ancestry(tip)}
        trunks: dict[int, list[_Span]] = defaultdict(list)
        resumed_from: dict[int, float] = defaultdict(lambda: np.inf)  # by a later segment of each trunk
        others: dict[_Span, None] = {}
        for span in reversed(self._spans):
            if span in trunk or span.first >= resumed_from[span.tree]:
                trunks[span.tree].append(span)
            else:
                others[span] = None
            if span in trunk and span.resumes:
                resumed_from[span.tree] = min(span.first, resumed_from[span.tree])
        return [trunks[tree] for tree in sorted(trunks)] + list(_branches(others))


def _holder_of(step: int, span: _Span | None) -> _Span | None:
    """The span or ancestor that was under way at this step. There is none if the step starts the curve over."""
    while span is not None and span.first >= step:
        span = span.shortcut if span.shortcut and span.shortcut.first >= step else span.parent
    return span


def _ancestry(span: _Span | None) -> Iterator[_Span]:
    while span is not None:
        yield span
        span = span.parent


def _branches(spans: dict[_Span, None]) -> Iterator[list[_Span]]:
    """Group these spans, which come latest first, with their ancestors among them."""
    left = set(spans)
    for span in spans:
        branch = []
        for ancestor in _ancestry(span):
            if ancestor not in left:
                break
            left.remove(ancestor)
            branch.append(ancestor)
        if branch:
            yield branch
