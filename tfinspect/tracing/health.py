"""What one run shows about a model: each layer's output, and where that is plainly wrong."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

import numpy as np

from tfinspect.model import dtypes
from tfinspect.model.findings import Problem
from tfinspect.model.recording import Call, Kind, Recording, as_floats
from tfinspect.model.tensors import Array
from tfinspect.model.words import figure, some
from tfinspect.tracing.results import GIVEN, Activations, Fed, LayerOutput

_DEAD_ON_REAL_DATA, _DEAD_ON_ANY = 0.5, 0.9  # shares of a layer's units
_ENOUGH = 32  # values of each unit, for a finding that needs real data
_SATURATED, _FLAT = 0.9, 0.01  # the share of values, and how near they lie to where the curve is flat
_FAR_MEAN, _FAR_SPREAD = 3, 5  # in standard deviations, and as a ratio of those


def activations_of(recording: Recording, fed: Sequence[Fed]) -> Activations:
    is_real = any(each.source == GIVEN for each in fed)
    findings = list(_not_finite(recording))
    layers, dead, saturated = [], list[Problem](), list[Problem]()
    last = _outputs_before_reshaping(recording)
    for call, number in _layer_results(recording):
        tensor, value = recording.tensors[number], recording.value(number)
        zeros = 1 - np.count_nonzero(value) / value.size
        summary = tensor.summary
        layers.append(
            LayerOutput(call.name, call.op, tensor.shape, summary.low, summary.high, zeros, summary.is_finite)
        )
        activation = call.applied_activation
        if summary.is_finite and activation in ("Relu", "Relu6"):
            dead += _dead_units(call, value, is_real)
        if summary.is_finite and activation in ("Sigmoid", "Tanh") and number not in last:
            saturated += _saturated_units(call, value, activation)
    statistics = [problem for call in recording.calls if is_real for problem in _far_statistics(recording, call)]
    if not is_real and _expects_another_range(recording):
        dead = saturated = []
    findings += [_first_of(problems) for problems in (statistics, dead, saturated) if problems]
    return Activations(recording.origin, tuple(layers), tuple(findings), tuple(fed), tuple(recording.notes))


def _layer_results(recording: Recording) -> Iterator[tuple[Call, int]]:
    """A graph's product is shown with its bias added."""
    consumers, outputs = recording.consumers(), set(recording.outputs.values())
    for call in recording.calls:
        used = [number for number in call.results if consumers[number] or number in outputs]
        numbers = [number for number in used or call.results if recording.tensors[number].dtype]
        if not numbers or not (call.is_layer or (call.kind == Kind.PLUMBING and not recording.is_graph)):
            continue
        number = max(numbers, key=lambda each: recording.tensors[each].size)
        if [each.kind for each in consumers[number]] == [Kind.BIAS]:
            number = consumers[number][0].results[0]
        if recording.tensors[number].is_data and recording.tensors[number].size:
            yield call, number


def _outputs_before_reshaping(recording: Recording) -> list[int]:
    numbers = list(recording.outputs.values())
    for number in numbers:  # which grows meanwhile
        if (call := recording.producer(number)) and call.kind == Kind.PLUMBING:
            numbers += recording.data_sources(number)
    return numbers


def _expects_another_range(recording: Recording) -> bool:
    """Whether the model's own preprocessing takes a made-up input far from 0, as no real one would go."""
    for call in takewhile(lambda each: each.kind != Kind.KERNEL, recording.calls):
        tensors = (recording.tensors[number] for number in call.results)
        if any(each.is_data and dtypes.is_float(each.dtype) and abs(each.summary.mean) > _FAR_MEAN for each in tensors):
            return True
    return False


def _first_of(problems: Sequence[Problem]) -> Problem:
    """Those further on may only follow from it."""
    if len(problems) == 1:
        return problems[0]
    others = some([each.place for each in problems[1:]], 2)
    return problems[0]._replace(text=f"{problems[0].text} The same holds for {others}.")


def _not_finite(recording: Recording) -> Iterator[Problem]:
    """Infinity that is gone again by the outputs, as in a mask, is no fault."""
    tensors = recording.tensors
    broken = [number for number in recording.outputs.values() if not tensors[number].summary.is_finite]
    for number in broken:  # which grows meanwhile
        sources = recording.data_sources(number)
        broken += [each for each in sources if not tensors[each].summary.is_finite and each not in broken]
    suspects = (number for number, tensor in enumerate(tensors) if not tensor.summary.is_finite)
    broken += [number for number in suspects if np.isnan(as_floats(recording.value(number))).any()][:1]
    if not broken:
        return
    first, call = min(broken), recording.producer(min(broken))
    what = "NaN" if np.isnan(as_floats(recording.value(first))).any() else "infinity"
    if call is None:
        name = next(name for name, number in recording.inputs.items() if number == first)
        yield Problem("not_finite", name, f"This input holds {what}.", "Clean the data before it is fed.")
    elif spoiled := [weight.name for weight in call.weights if not weight.summary.is_finite]:
        text = f"This is the first layer that makes {what}. {some(spoiled)} holds NaN or infinity."
        yield Problem("not_finite", call.name, text, "Load a checkpoint from before the training diverged.")
    else:
        ranges = [tensors[source].summary for source in recording.data_sources(first)]
        taken = f", from values between {figure(ranges[0].low)} and {figure(ranges[0].high)}" if ranges else ""
        text = f"This {call.op} is the first layer that makes {what}{taken}."
        yield Problem("not_finite", call.name, text, "Check how the input is scaled, and what this layer can take.")


def _dead_units(call: Call, value: Array, is_real: bool) -> Iterator[Problem]:
    if value.ndim < 2:
        return
    rows = value.reshape(-1, value.shape[-1])
    dead = int((~rows.any(0)).sum())
    if dead >= rows.shape[1] * (_DEAD_ON_REAL_DATA if is_real and len(rows) >= _ENOUGH else _DEAD_ON_ANY):
        text = f"{dead:,} of its {rows.shape[1]:,} units give 0 for every example."
        cure = "Check how the input is scaled, and whether this layer's bias and the norm before it were loaded."
        yield Problem("dead_units", call.name, text, cure)


def _saturated_units(call: Call, value: Array, activation: str) -> Iterator[Problem]:
    centred = 2 * as_floats(value) - 1 if activation == "Sigmoid" else as_floats(value)
    if (share := float((np.abs(centred) > 1 - _FLAT).mean())) >= _SATURATED:
        text = f"{share:.0%} of its values lie where {activation.lower()} is flat, so it passes little on."
        yield Problem("saturated_units", call.name, text, "Scale the input as it was scaled in training.")


def _far_statistics(recording: Recording, call: Call) -> Iterator[Problem]:
    sources = [source for source in call.sources if dtypes.is_float(recording.tensors[source].dtype)]
    if not call.statistics or not sources:
        return
    scaling = recording.producer(sources[0])
    if call.kind == Kind.BIAS and scaling:  # a norm that is spelled out as a product and a sum
        sources = recording.data_sources(sources[0])
    mean, variance = (as_floats(weight.read()).reshape(-1) for weight in call.statistics)
    value = as_floats(recording.value(sources[0]))
    axes = [axis for axis in (value.ndim - 1, 1) if axis < value.ndim and value.shape[axis] == len(mean)]
    if not axes or not np.isfinite(value).all():
        return
    rows = np.moveaxis(value, axes[0], -1).reshape(-1, len(mean))
    epsilon = float(call.settings.get("epsilon", 1e-3))
    spread = np.sqrt(np.abs(variance) + epsilon)
    distance = float(np.median(np.abs(rows.mean(0) - mean) / spread))
    ratio = float(np.median(np.sqrt(rows.var(0) + epsilon) / spread))
    if distance > _FAR_MEAN or (len(rows) >= _ENOUGH and not 1 / _FAR_SPREAD < ratio < _FAR_SPREAD):
        text = (
            f"What reaches this batch norm is {figure(distance)} standard deviations from its moving mean, and spreads "
            f"{figure(ratio)} times as far as its moving variance says."
        )
        is_fresh = not mean.any() and bool((variance == 1).all())
        cure = (
            "Its statistics are still 0 and 1, so they were never updated or never loaded."
            if is_fresh
            else "Preprocess the input as in training. If you do, the statistics are not those of these weights."
        )
        yield Problem("batch_norm_statistics", call.name, text, cure)
