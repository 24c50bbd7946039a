"""A curve's segments between restarts, and its outline."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from tfinspect.formats.events import Series
from tfinspect.model.findings import Problem
from tfinspect.model.tensors import Array
from tfinspect.model.words import count, some


def segment_starts(steps: Array) -> Array:
    """Where each stretch begins in which steps do not go back."""
    return np.append(0, np.flatnonzero(steps[1:] < steps[:-1]) + 1)


def segments(steps: Array) -> list[tuple[int, int]]:
    """The first and last step of each stretch in which steps do not go back."""
    starts = segment_starts(steps)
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
        times = "once" if len(stretches) == 2 else count(len(stretches) - 1, "time")
        text = (
            f"It went back to an earlier step {times}: {tag} covers steps "
            f"{some([f'{first:,} to {last:,}' for first, last in stretches], 4)}."
        ) + f" Steps {some(overlaps, 2)} were written again." * bool(overlaps)
        cure = (
            "TensorBoard's two loaders draw this differently. Give each run its own folder, or write a cleaned "
            "copy with --clean."
        )
        if len(stretches) > 2 and len({first for first, _ in stretches}) == 1:
            cure += " If its steps count within each epoch, log the global step instead."
        yield Problem("restart", run, text, cure)


def averaged(values: Array, most: int) -> Array:
    parts = min(most, len(values))
    bounds = np.arange(parts + 1) * len(values) // max(parts, 1)
    with np.errstate(all="ignore"):
        return np.asarray(np.add.reduceat(values, bounds[:-1], dtype=float) / np.diff(bounds))


def superseded(steps: Array) -> Iterator[tuple[int, int]]:
    """The start and end of each stretch that lies at or past the first step of a later segment."""
    earliest = np.inf
    for start, end in reversed(list(pairwise(segment_starts(steps).tolist()))):
        earliest = min(earliest, steps[end])
        first = start + int(steps[start:end].searchsorted(earliest))
        if first < end:
            yield first, end
