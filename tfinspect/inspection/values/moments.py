"""Statistics of a stream of blocks, as accurate as in float64 and nearly as fast as reading them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tfinspect.model import dtypes
from tfinspect.model.tensors import CHUNK_BYTES, Array, TensorStore

BLOCK = CHUNK_BYTES // 4  # elements
_WORTH_FLOAT32 = 1 << 15  # a smaller block costs no more in float64
_STRETCH = 512
_ONES = np.ones((_STRETCH, 1), np.float32)
_SAFE = (1e-12, 1e15)  # sizes whose squares, and the sums of those, float32 holds well


def is_numeric(dtype: str) -> bool:
    return bool(dtypes.itemsize(dtype))


def blocks_of(store: TensorStore, key: str, any_order: bool = False) -> Iterator[Array]:
    """A numeric tensor's elements, a block at a time. Each is valid until the next is asked for."""
    dtype = dtypes.to_numpy(store.infos[key].dtype)
    return in_blocks(np.frombuffer(chunk, dtype) for chunk in store.chunks(key, any_order))


def in_blocks(arrays: Iterable[Array]) -> Iterator[Array]:
    for array in arrays:
        flat = array.reshape(-1)
        yield from (flat[start : start + BLOCK] for start in range(0, len(flat), BLOCK))


def computable(block: Array) -> Array:
    """The same numbers in a type that numpy is quick with; magnitudes, for complex ones."""
    if block.dtype.kind == "c":
        return np.abs(block.astype(np.complex128))
    if block.dtype.kind == "b":
        return block.view(np.uint8)
    return block if block.dtype.kind in "iu" or block.dtype.itemsize >= 4 else block.astype(np.float32)


def quick_sum_of_squares(block: Array) -> float | None:
    """Of float32 values, or None if their squares are too large or small for that type."""
    total = _sum(block, squared=True)
    return total if _SAFE[0] < math.sqrt(total) < _SAFE[1] or not (total or block.any()) else None


def _sum(block: Array, squared: bool) -> float:
    """In short stretches that are added up in float64, so that float32's rounding cannot build up."""
    whole = len(block) - len(block) % _STRETCH
    rows, rest = block[:whole].reshape(-1, 1, _STRETCH), block[whole:].astype(np.float64)
    total = np.add.reduce(rows @ (rows.transpose(0, 2, 1) if squared else _ONES), None, np.float64)
    return float(total + (rest.dot(rest) if squared else rest.sum()) if len(rest) else total)


@dataclass
class Moments:
    """Of the finite values, apart from the counts."""

    finite: int = 0
    zeros: int = 0
    nan: int = 0
    inf: int = 0
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0
    _spread: float = 0.0  # the square root of the sum of squared deviations

    @classmethod
    def of(cls, blocks: Iterable[Array]) -> Moments:
        moments = cls()
        for block in blocks:
            moments.add(computable(block))
        return moments

    @property
    def std(self) -> float:
        return self._spread / math.sqrt(self.finite)

    def add(self, block: Array) -> None:
        low, high = block.min().item(), block.max().item()
        if not (math.isfinite(low) and math.isfinite(high)):
            nan, kept = int(np.isnan(block).sum()), block[np.isfinite(block)]
            self.nan, self.inf = self.nan + nan, self.inf + len(block) - len(kept) - nan
            if len(kept):
                self.add(kept)
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.zeros += int(np.count_nonzero(block == 0)) if low <= 0 <= high else 0
        mean, spread = (float(low), 0.0) if low == high else _mean_and_spread(block, max(-low, high))
        share = len(block) / (self.finite + len(block))
        between = (mean - self.mean) * math.sqrt(self.finite * share) if self.finite else 0.0
        self._spread = math.hypot(self._spread, spread, between)
        self.mean = (
            self.mean + (mean - self.mean) * share
            if math.isfinite(mean - self.mean)
            else self.mean * (1 - share) + mean * share
        )
        self.finite += len(block)


def _mean_and_spread(block: Array, largest: float) -> tuple[float, float]:
    size = len(block)
    if block.dtype == np.float32 and size >= _WORTH_FLOAT32 and _SAFE[0] < largest < _SAFE[1]:
        total, power = _sum(block, squared=False), _sum(block, squared=True)
        if 100 * total * total < power * size:  # otherwise the mean would swamp the deviations in float32
            return total / size, math.sqrt(power - total * total / size)
    scale = 2.0 ** (math.frexp(largest)[1] - 1) if not 1e-100 < largest < 1e100 else 1.0
    wide = block.astype(np.float64)
    if scale != 1:
        wide /= scale
    mean = float(wide.sum()) / size
    wide -= mean
    return mean * scale, math.sqrt(wide.dot(wide)) * scale
