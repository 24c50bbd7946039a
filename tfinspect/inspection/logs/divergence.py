"""A run's first NaN or infinity, and the jumps that came before it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfinspect.formats.events import Series
from tfinspect.inspection.logs.curves import segment_starts
from tfinspect.inspection.logs.tag_names import words_of
from tfinspect.model.findings import Problem
from tfinspect.model.tensors import Array
from tfinspect.model.words import figure, some

_RECORDS = frozenset({"best", "lowest", "highest"})  # these are infinite until there is a value to beat
_LOOK_BACK = 200


class _Bar(NamedTuple):
    """What counts as a jump."""

    factor: int  # times the usual size
    settled: int  # points before it, at least
    lasting: int  # points from it to the end, at most


_OWN_TAG = _Bar(3, 1, _LOOK_BACK)
_OTHER_TAG = _Bar(10, 3, 20)  # higher, since among many tags some are bound to be rising


class _Jump(NamedTuple):
    step: int
    before: float
    peak: float

    def __str__(self) -> str:
        return f"jumped at step {self.step:,}, from {figure(self.before)} to as much as {figure(self.peak)}."


def not_finite(run: str, scalars: Mapping[str, Series]) -> Iterator[Problem]:
    firsts = {tag: first for tag, series in scalars.items() if (first := _first_fault(tag, series)) is not None}
    if not firsts:
        return
    tag = min(firsts, key=lambda tag: (scalars[tag].step[firsts[tag]], "loss" not in tag.lower()))
    step, time, value = (column[firsts[tag]] for column in scalars[tag])
    sentences = [f"{tag} is first {'NaN' if np.isnan(value) else 'infinite'} at step {step:,}."]
    own = _jump(scalars[tag], firsts[tag], _OWN_TAG)
    others = [
        (jump, other)
        for other, series in scalars.items()
        if other != tag and (jump := _jump(series, _end_at(series, step, time), _OTHER_TAG))
    ]
    if own:
        sentences.append(f"It {own}")
    if others and (not own or min(others)[0].step < own.step):
        sentences.append("Before that, {1} {0}".format(*min(others)))
    if later := [other for other in firsts if other != tag]:
        sentences.append(f"{some(later)} {'is' if len(later) == 1 else 'are'} also NaN or infinite, then or later.")
    if own or others:
        cure = "The run diverged: lower the learning rate or clip the gradients, and resume from before the jump."
    else:
        cure = "No jump shows before it: look for a log or a division of zero, or a bad input."
    yield Problem("not_finite", run, " ".join(sentences), cure)


def _first_fault(tag: str, series: Series) -> int | None:
    """What a curve holds from its start, or a restart, until its first finite value is a placeholder and no fault."""
    bad = np.isnan(series.value) if _RECORDS.intersection(words_of(tag)) else ~np.isfinite(series.value)
    if not bad.any():
        return None
    starts: list[int] = segment_starts(series.step).tolist()
    for start, end in zip(starts, [*starts[1:], len(bad)], strict=True):
        start += int(bad[start:end].argmin())
        if bad[start:end].any():
            return start + int(bad[start:end].argmax())
    return None


def _end_at(series: Series, step: int, time: float) -> int:
    """Where the finite points that lead up to a step end, in the segment nearest in time; 0 if none come close."""
    steps = series.step
    leading = (steps <= step) & np.isfinite(series.value)
    leading[:-1] &= ~leading[1:] | (steps[1:] < steps[:-1])
    lasts = np.flatnonzero(leading[1:]) + 1
    lasts = lasts[step - steps[lasts] <= 2 * (steps[lasts] - steps[lasts - 1])]
    return int(lasts[np.abs(series.wall_time[lasts] - time).argmin()]) + 1 if len(lasts) else 0


def _jump(series: Series, end: int, bar: _Bar) -> _Jump | None:
    """The stretch of unusually large values that lasts until `end`."""
    steps, _, values = (column[max(0, end - _LOOK_BACK) : end] for column in series)
    first = max([segment_starts(steps)[-1], *(np.flatnonzero(~np.isfinite(values)) + 1)])
    steps, values = steps[first:], values[first:]
    start = _jump_start(np.abs(values), bar)
    return None if start is None else _Jump(int(steps[start]), values[start - 1], max(values[start:], key=abs))


def _jump_start(sizes: Array, bar: _Bar) -> int | None:
    for start in range(max(bar.settled, len(sizes) - bar.lasting), len(sizes)):
        usual = float(np.median(sizes[max(0, start - 10) : start]))
        if sizes[start] > bar.factor * usual > 0 and (sizes[start:] > bar.factor / 2 * usual).all():
            return start
    return None
