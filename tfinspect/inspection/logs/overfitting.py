"""Held-out losses that climb while the training loss of the same name goes on falling."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfinspect.formats.events import Series
from tfinspect.inspection.logs.curves import averaged, superseded
from tfinspect.inspection.logs.tag_names import EVALUATION, Words, is_held_out, side_and_rest, words_of
from tfinspect.model.findings import Problem
from tfinspect.model.tensors import Array
from tfinspect.model.words import figure

_RISE, _FALL = 1.1, 0.95  # how far the held-out loss must climb, and the training loss drop, after the best point
_POINTS = 50


class Loss(NamedTuple):
    """A curve's finite points that no restart replaced, averaged down."""

    steps: Array
    values: Array


def losses_of(scalars: Mapping[str, Series]) -> dict[str, Loss]:
    return {
        tag: _smoothed(series) for tag, series in scalars.items() if "loss" in tag.lower() or "entropy" in tag.lower()
    }


def _smoothed(series: Series) -> Loss:
    kept = np.isfinite(series.value)
    for first, end in superseded(series.step):
        kept[first:end] = False
    points = slice(None) if kept.all() else kept
    return Loss(averaged(series.step[points], _POINTS), averaged(series.value[points], _POINTS))


def parting_ways(runs: Mapping[str, Mapping[str, Loss]]) -> Iterator[Problem]:
    for (training_run, training_tag), (run, tag) in _pairs(runs):
        if text := _parting(runs[training_run][training_tag], runs[run][tag]):
            cure = "The model is overfitting: keep the checkpoint nearest that step, regularize, or add data."
            yield Problem("overfitting", run, f"{tag} {text}", cure)


def _pairs(runs: Mapping[str, Mapping[str, Loss]]) -> Iterator[tuple[tuple[str, str], tuple[str, str]]]:
    """Each held-out loss after the one training loss that it belongs with."""
    training: dict[tuple[str | Words, Words], list[tuple[str, str]]] = defaultdict(list)
    held_out: list[tuple[str, str, Words, list[str | Words]]] = []
    for run, losses in runs.items():
        run_side, experiment = side_and_rest(run)
        named = {tag: side_and_rest(tag) for tag in losses}
        paired_here = {name for side, name in named.values() if is_held_out(side)}
        for tag, (side, name) in named.items():
            if is_held_out(side or ("" if name in paired_here else run_side)):
                held_out.append((run, tag, name, [run, experiment, *_evaluated_by(run)]))
            else:
                training[run, name].append((run, tag))
                training[experiment, name].append((run, tag))
    for run, tag, name, places in held_out:
        found = next((training[place, name] for place in places if (place, name) in training), [])
        if len(found) == 1:
            yield found[0], (run, tag)


def _evaluated_by(run: str) -> list[Words]:
    """An Estimator's `eval_NAME` evaluates the run that holds it, or the `train` beside it."""
    parent, _, leaf = run.rpartition("/")
    words = words_of(leaf)
    is_named = EVALUATION.intersection(words[:1]) and not any(word.isdecimal() for word in words)
    return [words_of(parent)] if is_named else []


def _parting(training: Loss, held_out: Loss) -> str | None:
    steps, values = held_out
    if len(values) < 5 or len(training.values) < 2:
        return None
    best = int(values.argmin())
    then, now = np.interp([steps[best], steps[-1]], *training)
    noise = np.median(np.abs(np.diff(values, 2)))
    rose = values[-1] - values[best] > max((_RISE - 1) * abs(values[best]), 4 * noise)
    if best > len(values) - 4 or not rose or then - now <= (1 - _FALL) * abs(then):
        return None
    return (
        f"was lowest at step {steps[best]:,.0f} ({figure(values[best])}) and has risen to {figure(values[-1])}, "
        f"while the training loss fell from {figure(then)} to {figure(now)}."
    )
