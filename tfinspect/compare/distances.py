"""How far apart two streams of numbers are, whatever their types."""

import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from tfinspect.inspection.values.moments import computable, quick_sum_of_squares
from tfinspect.model.tensors import Array

_LOW_BITS = 1 << 11  # float64 holds the rest of a 64-bit integer exactly
_HEADROOM = 4  # the distance between two numbers, even complex ones, that were divided by this cannot overflow


class Distance(NamedTuple):
    """The sums of squares are decimals, since those of float64 values can lie outside its range."""

    largest: float = 0.0
    change: Decimal = Decimal()
    before: Decimal = Decimal()  # of the finite values

    @property
    def relative(self) -> float:
        """The norm of the change over the norm before it."""
        if self.before:
            return float((self.change / self.before).sqrt())
        return math.inf * self.largest if self.largest else 0.0


def combined(parts: Iterable[Distance]) -> Distance:
    largest, change, before = Distance()
    for part in parts:
        largest = part.largest if math.isnan(part.largest) else max(largest, part.largest)
        change, before = change + part.change, before + part.before
    return Distance(largest, change, before)


def distance(first: Iterator[Array], second: Iterator[Array]) -> Distance:
    """A NaN or infinity that stays what it was is no change. One that comes or goes leaves no finite figure."""
    with np.errstate(all="ignore"):
        return combined(_quick(old, new) or _exact(old, new) for old, new in _side_by_side(first, second))


def _side_by_side(first: Iterator[Array], second: Iterator[Array]) -> Iterator[tuple[Array, Array]]:
    """Equal lengths from two streams, both of which are read to their ends, where their checksums are."""
    right = np.zeros(0)
    for left in first:
        while len(left):
            right = right if len(right) else next(second)
            length = min(len(left), len(right))
            yield left[:length], right[:length]
            left, right = left[length:], right[length:]
    next(second, None)


def _quick(old: Array, new: Array) -> Distance | None:
    """In float32, if that holds the values and their squares."""
    if any(block.dtype.kind in "iubc" or block.dtype.itemsize > 4 for block in (old, new)):
        return None
    old, new = computable(old), computable(new)
    if (before := quick_sum_of_squares(old)) is None:
        return None
    if old[0] == new[0] and (old == new).all():
        return Distance(before=Decimal(before))
    step = new - old
    change = quick_sum_of_squares(step)
    return None if change is None else Distance(_largest(step), Decimal(change), Decimal(before))


def _exact(old: Array, new: Array) -> Distance:
    (old, old_rest), (new, new_rest) = _widened(old), _widened(new)
    before = _sum_of_squares((old + old_rest)[np.isfinite(old)].view(np.float64))
    sizes, scale = np.abs(new - old + (new_rest - old_rest)), 1
    if not math.isfinite(sizes.max()):
        unchanged = ((old == new) & (old_rest == new_rest)) | (np.isnan(old) & np.isnan(new))
        sizes[unchanged] = 0
        if np.isinf(sizes).any():
            sizes, scale = np.where(unchanged, 0, np.abs(new / _HEADROOM - old / _HEADROOM)), _HEADROOM
    return Distance(float(sizes.max()) * scale, _sum_of_squares(sizes) * scale**2, before)


def _widened(block: Array) -> tuple[Array, Array]:
    """The numbers in double precision, and what that leaves out of a 64-bit integer."""
    if block.dtype.kind in "iu" and block.dtype.itemsize == 8:
        rest = np.fmod(block, _LOW_BITS)
        return (block - rest).astype(np.float64), rest.astype(np.float64)
    return block.astype(np.complex128 if block.dtype.kind == "c" else np.float64, copy=False), np.zeros(())


def _largest(block: Array) -> float:
    return float(max(block.max(initial=0), -block.min(initial=0)))


def _sum_of_squares(block: Array) -> Decimal:
    if not (largest := _largest(block)) or not math.isfinite(largest):
        return Decimal(largest)
    scaled = block / largest
    return Decimal(largest) ** 2 * Decimal(float(scaled.dot(scaled)))
