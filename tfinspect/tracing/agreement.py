"""Whether two arrays are the same tensor, apart from rounding and the order of their axes."""

import math
from collections.abc import Iterable, Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np

from tfinspect.model.recording import Recording, Summary, Weight, as_floats, root_mean_square
from tfinspect.model.tensors import Array, Shape

ROUNDING = {"float64": 1e-12, "float32": 2e-6, "float16": 3e-3, "bfloat16": 2.5e-2}
"""The relative error that one layer's rounding stays within."""
_MOST_AXES = 5  # that are tried in every order
_EXTREMES = 30  # a tensor's least and greatest value may be off by so many times its typical error


def rounding_of(recordings: Iterable[Recording]) -> float:
    """That of the coarsest type which either model computes in."""
    types = {tensor.dtype for recording in recordings for tensor in recording.tensors}
    return max((ROUNDING[name] for name in types if name in ROUNDING), default=ROUNDING["float32"])


class Layout(NamedTuple):
    """How to lay one model's tensor out as the other has it: drop the axes of length 1, transpose, and reshape."""

    order: tuple[int, ...] | None
    shape: Shape

    def apply(self, value: Array) -> Array:
        return (value if self.order is None else value.squeeze().transpose(self.order)).reshape(self.shape)


def layouts(source: Shape, target: Shape) -> Iterator[Layout]:
    """The plainest first. Nothing if the sizes differ."""
    if math.prod(source) != math.prod(target):
        return
    lengths, wanted = without_ones(source), without_ones(target)
    if lengths == wanted:
        yield Layout(None, target)
    if len(lengths) <= _MOST_AXES and sorted(lengths) == sorted(wanted):
        for order in list(permutations(range(len(lengths))))[1:]:
            if tuple(lengths[axis] for axis in order) == wanted:
                yield Layout(order, target)
    if lengths != wanted:
        yield Layout(None, target)


def without_ones(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def error_between(reference: Array, other: Array) -> float:
    """The root mean square of their difference, over that of the reference. NaN equals NaN."""
    first, second = as_floats(reference), as_floats(other)
    if first.shape != second.shape:
        return math.inf
    with np.errstate(all="ignore"):
        difference = root_mean_square(first - second)
    if not math.isfinite(difference):
        is_finite = np.isfinite(first)
        if not np.array_equal(first[~is_finite], second[~is_finite], equal_nan=True):
            return math.inf
        if not np.isfinite(second[is_finite]).all():
            return math.inf
        first, second = first[is_finite].astype(np.float64), second[is_finite].astype(np.float64)
        difference = root_mean_square(first - second)
    return difference and difference / (root_mean_square(first) or difference)


def closest_layout(reference: Array, other: Array, enough: float = 0.0) -> tuple[float, Layout | None]:
    """The least error in any layout, or the first that is small enough."""
    least, best = math.inf, None
    for layout in layouts(reference.shape, other.shape):
        error = error_between(layout.apply(reference), other)
        if best is None or error < least:
            least, best = error, layout
        if error <= enough:
            break
    return least, best


def may_agree(first: Summary, second: Summary, error: float) -> bool:
    """A quick test that two tensors pass if they are within this error of each other."""
    room = max(error, 1e-4) * max(first.rms, second.rms)  # the summaries have rounding of their own
    return (
        first.is_finite == second.is_finite
        and abs(first.rms - second.rms) <= room
        and abs(first.mean - second.mean) <= room
        and max(abs(first.low - second.low), abs(first.high - second.high))
        <= _EXTREMES * room + error * max(abs(first.low), abs(first.high))
    )


def are_equal(first: Weight, second: Weight, rounding: float) -> bool:
    """In any layout."""
    if first.size != second.size or not may_agree(first.summary, second.summary, rounding):
        return False
    return closest_layout(first.read(), second.read(), rounding)[0] <= rounding
