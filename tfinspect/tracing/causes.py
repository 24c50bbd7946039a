"""Say why two stretches of calls give different results: by their settings, weights and ops, or by the numbers."""

from collections.abc import Iterator, Sequence
from decimal import Decimal, InvalidOperation

import numpy as np

from tfinspect.model.names import scope_and_leaf
from tfinspect.model.recording import Call, Kind, Weight, as_floats, weights_of
from tfinspect.model.tensors import Array
from tfinspect.model.words import figure, shape_text, some
from tfinspect.tracing.agreement import error_between, layouts

_CLOSE = 20  # times the rounding, for what the numbers show
_MOST_CHANNELS = 4096  # that are searched for another order
_SHIFTS = ((1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1))


def known_causes(old: Sequence[Call], new: Sequence[Call], rounding: float) -> list[str]:
    """What the calls themselves show. `old` are A's, and `new` are B's."""
    return [*_settings(old, new), *_ops(old, new), *_weights(old, new, rounding)]


def main_call(calls: Sequence[Call]) -> Call | None:
    """The one to name."""
    for kinds in ([Kind.KERNEL], [Kind.NORM], [Kind.POOLING, Kind.ACTIVATION, Kind.JOIN, Kind.OTHER]):
        if found := [call for call in calls if call.kind in kinds]:
            return found[0]
    return calls[0] if calls else None


def _settings(old: Sequence[Call], new: Sequence[Call]) -> Iterator[str]:
    before, after = ({name: text for call in calls for name, text in call.settings.items()} for calls in (old, new))
    for name, text in after.items():
        if before.get(name, text) != text:
            yield f"{name} is {_plain_number(text)}, and was {_plain_number(before[name])}"


def _plain_number(text: str) -> str:
    """`0.00001` for `1e-05`."""
    try:
        return f"{Decimal(text):f}" if "e-0" in text else text
    except InvalidOperation:
        return text


def _activations(calls: Sequence[Call]) -> list[str]:
    return [call.applied_activation.lower() for call in calls if call.applied_activation]


def _ops(old: Sequence[Call], new: Sequence[Call]) -> Iterator[str]:
    layers = [[call for call in calls if call.is_layer] for calls in (old, new)]
    if bool(layers[0]) != bool(layers[1]):
        names = some(list(dict.fromkeys(call.op for call in layers[0] or layers[1])))
        yield f"{names} is {'missing' if layers[0] else 'added'}"
        return
    rest = [[call for call in calls if call.kind != Kind.ACTIVATION] for calls in layers]
    is_spelled_out = len(rest[0]) != len(rest[1]) and max(map(len, rest)) > 2
    if is_spelled_out or any(call.usual_op in ("Loop", "Code") for call in (*rest[0], *rest[1])):
        return
    has_unknown_op = len(rest[0]) != len(rest[1]) and max(rest, key=len)[-1].kind == Kind.OTHER
    if (before := _activations(old)) != (after := _activations(new)) and not has_unknown_op:
        yield f"the activation is {some(after) or 'none'}, and was {some(before) or 'none'}"
    if len(rest[0]) == len(rest[1]):
        for first, second in zip(*rest, strict=True):
            if first.usual_op != second.usual_op and not (first.weights and second.weights):
                yield f"it is {second.op}, and was {first.op}"
    elif all(call.usual_op == "Pad" for call in max(rest, key=len)[:1]):
        yield f"{max(rest, key=len)[0].op} is {'missing' if len(rest[0]) > len(rest[1]) else 'added'} before it"


def _weights(old: Sequence[Call], new: Sequence[Call], rounding: float) -> Iterator[str]:
    before, after = weights_of(old), weights_of(new)
    if not before or not after:
        return
    if sorted(each.size for each in before) != sorted(each.size for each in after):
        if sum(each.size for each in before) != sum(each.size for each in after):
            shapes = [some([shape_text(each.shape) for each in weights], 4) for weights in (before, after)]
            yield f"its weights are {shapes[1]}, and were {shapes[0]}"
        return
    changed: dict[str, list[str]] = {}
    for weight in after:
        if what := _change_in(weight, [each for each in before if each.size == weight.size], rounding):
            changed.setdefault(what, []).append(scope_and_leaf(weight.name)[1])
    for what, names in changed.items():
        yield f"the weights in {some(list(dict.fromkeys(names)))} {what}"


def _change_in(weight: Weight, counterparts: Sequence[Weight], rounding: float) -> str:
    value, found = weight.read(), "have other values"
    for other in (each.read() for each in counterparts):
        errors = [error_between(layout.apply(other), value) for layout in layouts(other.shape, value.shape)]
        if min(errors) <= rounding and (errors[0] <= rounding or other.shape != value.shape):
            return ""
        if min(errors) <= rounding:
            found = "are transposed"
        elif error_between(np.sort(other, None), np.sort(value, None)) <= rounding:
            found = "have the same values in another order"
    return found


def what_the_numbers_show(reference: Array, other: Array, rounding: float) -> str:
    """How B's tensor relates to A's, which is in the same layout. Nothing if it is none of the usual ways."""
    if reference.shape != other.shape:
        return f"the result is {shape_text(other.shape)}, and was {shape_text(reference.shape)}"
    first, second, close = as_floats(reference), as_floats(other), _CLOSE * min(rounding, 1e-3)
    if not np.isfinite(second).all():
        return "it gives NaN or infinity"
    if not np.isfinite(first).all() or first.size < 3 or error_between(first, second) <= close:
        return ""
    found = (test(first, second, close) for test in (_scale_or_offset, _channel_order, _shift, _other_order))
    return next(filter(None, found), "")


def _scale_or_offset(first: Array, second: Array, close: float) -> str:
    centred = first.astype(np.float64) - first.mean(dtype=np.float64)
    if not (spread := float(np.square(centred).sum())):
        return ""
    scale = float((centred * second).sum()) / spread
    offset = float(second.mean(dtype=np.float64) - scale * first.mean(dtype=np.float64))
    if error_between(second, scale * first + offset) > close:
        return ""
    parts = [f"scaled by {scale:.4g}"] if abs(scale - 1) > close else []
    if abs(offset) > close * float(np.abs(second).max()):
        parts.append(f"offset by {figure(offset)}")
    return f"the result is {some(parts)}" if parts else ""


def _channel_order(first: Array, second: Array, close: float) -> str:
    for axis in dict.fromkeys([first.ndim - 1, 1] if first.ndim > 1 else []):
        if error_between(np.flip(first, axis), second) <= close:
            return "the channels are reversed" if axis == first.ndim - 1 or first.ndim > 3 else "the steps are reversed"
        if first.shape[axis] <= _MOST_CHANNELS:
            old, new = (np.moveaxis(each, axis, 0).reshape(first.shape[axis], -1) for each in (first, second))
            probe = np.random.default_rng(0).standard_normal(old.shape[1])
            if error_between(old[np.argsort(old @ probe)], new[np.argsort(new @ probe)]) <= close:
                return "the channels are in another order"
    return ""


def _shift(first: Array, second: Array, close: float) -> str:
    if first.ndim < 3 or min(first.shape[1:-1]) < 4:
        return ""
    axes = tuple(range(1, min(3, first.ndim - 1)))
    inside = (slice(None), *[slice(1, -1)] * len(axes))
    for shift in _SHIFTS:
        if error_between(np.roll(first, shift[: len(axes)], axes)[inside], second[inside]) <= close:
            return f"the result is shifted by one {'pixel' if first.ndim > 3 else 'step'}"
    return "only the border differs" if error_between(first[inside], second[inside]) <= close else ""


def _other_order(first: Array, second: Array, close: float) -> str:
    is_same = error_between(np.sort(first, None), np.sort(second, None)) <= min(close, 1e-4)
    return "the result has the same values in another order" if is_same else ""
