"""What the shapes of a run's curves say went wrong."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from tfinspect.core.findings import Problem
from tfinspect.core.tensors import Array
from tfinspect.core.words import count, figure, some
from tfinspect.formats.events import Series

_TRAINING = frozenset({"train", "training"})
_HELD_OUT = frozenset({"val", "valid", "validation", "test", "testing", "eval", "evaluation", "dev"})
_JUMP = 3  # times the usual size
_LOOK_BACK = 200
_RISE, _FALL = 1.1, 0.95  # how far the held-out loss must climb, and the training loss drop, after the best point


def not_finite(run: str, scalars: Mapping[str, Series]) -> Iterator[Problem]:
    """The first NaN or infinity in a run, and the jump that came before it."""
    firsts = {tag: int(bad.argmax()) for tag, series in scalars.items() if (bad := ~np.isfinite(series.value)).any()}
    if not firsts:
        return
    tag = min(firsts, key=lambda tag: (scalars[tag].step[firsts[tag]], "loss" not in tag.lower()))
    series, first = scalars[tag], firsts[tag]
    text = f"{tag} is first {'NaN' if np.isnan(series.value[first]) else 'infinite'} at step {series.step[first]:,}."
    if (start := _jump_start(series.value[:first])) is not None:
        before, peak = figure(series.value[start - 1]), figure(max(series.value[start:first], key=abs))
        text += f" It jumped at step {series.step[start]:,}, from {before} to as much as {peak}."
        cure = "The run diverged: lower the learning rate or clip the gradients, and resume from before the jump."
    else:
        cure = "No jump shows before it: look for a log or a division of zero, or a bad input."
    later = [other for other in firsts if other != tag]
    yield Problem("not_finite", run, text + f" So are {some(later)}, then or later." * bool(later), cure)


def _jump_start(values: Array) -> int | None:
    """Where the final stretch of unusually large values begins."""
    sizes = np.abs(values[-_LOOK_BACK:])
    for start in range(1, len(sizes)):
        usual = float(np.median(sizes[max(0, start - 10) : start]))
        if sizes[start] > _JUMP * usual and (sizes[start:] > 1.5 * usual).all() and usual > 0:
            return len(values) - len(sizes) + start
    return None


def segments(steps: Array) -> list[tuple[int, int]]:
    """The first and last step of each stretch in which steps do not go back."""
    starts = np.append(0, np.flatnonzero(steps[1:] < steps[:-1]) + 1)
    return list(zip(steps[starts].tolist(), steps[np.append(starts[1:], len(steps)) - 1].tolist(), strict=True))


def restarts(run: str, scalars: Mapping[str, Series]) -> Iterator[Problem]:
    found = {tag: stretches for tag, series in scalars.items() if len(stretches := segments(series.step)) > 1}
    if found:
        tag = max(found, key=lambda tag: len(scalars[tag].step))
        stretches = found[tag]
        overlaps = [
            f"{now[0]:,} to {min(before[1], now[1]):,}"
            for before, now in pairwise(stretches[:9])
            if now[1] >= before[0]
        ]
        text = (
            f"It went back to an earlier step {count(len(stretches) - 1, 'time')}: {tag} covers steps "
            f"{some([f'{first:,} to {last:,}' for first, last in stretches], 4)}."
        ) + f" Steps {some(overlaps, 2)} were written again." * bool(overlaps)
        cure = (
            "TensorBoard's two loaders draw this differently. Give each run its own folder, or write a cleaned "
            "copy with --clean."
        )
        yield Problem("restart", run, text, cure)


def parting_ways(runs: Mapping[str, Mapping[str, Series]]) -> Iterator[Problem]:
    """Held-out losses that climb while the training loss of the same name goes on falling."""
    curves: dict[tuple[str, ...], dict[bool, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
    for run, scalars in runs.items():
        for tag in (tag for tag in scalars if "loss" in tag.lower() or "entropy" in tag.lower()):
            words = re.findall(r"[^\W_]+", f"{run} {tag}".lower())
            rest = tuple(word for word in words if word not in _TRAINING | _HELD_OUT)
            marks = [word in _HELD_OUT for word in words if word in _TRAINING | _HELD_OUT]
            curves[rest][any(marks[-1:])].append((run, tag))
    for sides in curves.values():
        for run, tag in sides[True] if len(sides[False]) == 1 else ():
            ((training_run, training_tag),) = sides[False]
            if text := _parting(runs[training_run][training_tag], runs[run][tag]):
                cure = "The model is overfitting: keep the checkpoint nearest that step, regularize, or add data."
                yield Problem("overfitting", run, f"{tag} {text}", cure)


def _parting(training: Series, held_out: Series) -> str | None:
    (train_steps, train), (steps, values) = _smoothed(training), _smoothed(held_out)
    if len(values) < 5 or len(train) < 2:
        return None
    best = int(values.argmin())
    then, now = np.interp([steps[best], steps[-1]], train_steps, train)
    noise = np.median(np.abs(np.diff(values, 2)))
    rose = values[-1] - values[best] > max((_RISE - 1) * abs(values[best]), 4 * noise)
    if best > len(values) - 4 or not rose or then - now <= (1 - _FALL) * abs(then):
        return None
    return (
        f"was lowest at step {steps[best]:,.0f} ({figure(values[best])}) and has risen to {figure(values[-1])}, "
        f"while the training loss fell from {figure(then)} to {figure(now)}."
    )


def _smoothed(series: Series) -> tuple[Array, Array]:
    """The finite points that no restart replaced, averaged down to at most 50."""
    kept = np.isfinite(series.value) & ~superseded(series.step)
    return averaged(series.step[kept], 50), averaged(series.value[kept], 50)


def averaged(values: Array, most: int) -> Array:
    starts = np.unique(np.linspace(0, len(values), min(most, len(values)), endpoint=False).astype(int))
    with np.errstate(all="ignore"):
        return np.asarray(np.add.reduceat(values, starts, dtype=float) / np.diff(np.append(starts, len(values))))


def superseded(steps: Array) -> Array:
    """Which points a later restart replaced: those at or past a step that the run went back to."""
    never = np.iinfo(np.int64).max
    went_back_to = np.append(np.where(steps[1:] < steps[:-1], steps[1:], never), never)[: len(steps)]
    return np.asarray(steps >= np.minimum.accumulate(went_back_to[::-1])[::-1])
