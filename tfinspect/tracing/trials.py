"""Prove a cut: B, going on from A's tensor, comes to another of A's tensors."""

from collections import Counter
from itertools import islice
from typing import Any

import numpy as np

from tfinspect.model import dtypes
from tfinspect.model.recording import Call, Kind, summary_of
from tfinspect.tracing.agreement import closest_layout, error_between, layouts
from tfinspect.tracing.pairing import Pairing, repeated
from tfinspect.tracing.places import END, Cut, OpenSide, following

_MOST_TRIALS = 300
_MOST_CALLS = 400  # in one trial
_MOST_LAYERS, _MOST_PRODUCTS = 2, 8  # with a kernel: Keras layers, or the ops that a graph spells those in
_MOST_LAYOUTS = 3
_MUCH_CLOSER = 4


def values_for(cut: Cut) -> list[Any]:
    """A's tensor in each layout that B may have it in, the plainest first."""
    reference, own = cut.a.side.value(cut.a.number), cut.b.tensor
    found = [layout.apply(reference) for layout in layouts(reference.shape, own.shape)]
    if cut.a.layers or cut.b.layers:  # an activation after them would prove any order
        found = found[:1]
    if not found and reference.ndim == len(own.shape) > 2 and reference.shape[-1] != own.shape[-1]:
        if reference.shape[1] == own.shape[-1]:
            found.append(np.moveaxis(reference, 1, -1))
        if reference.shape[-1] == own.shape[1]:
            found.append(np.moveaxis(reference, -1, 1))
    return [value.astype(dtypes.to_numpy(own.dtype)) for value in (found or [reference])[:_MOST_LAYOUTS]]


class Trials:
    def __init__(self, pairing: Pairing, a: OpenSide) -> None:
        self._pairing, self._open_in_a, self._b = pairing, a, pairing.b
        self._made = 0

    def proven(self, cut: Cut) -> Cut | None:
        """The cut with the value that proves it."""
        if self._made >= _MOST_TRIALS or not cut.a.next_kinds - {END} or not cut.b.next_kinds - {END}:
            return None
        if cut.b.layers and cut.a.activations[-1:] != cut.b.activations[-1:]:
            following_ops = {call.usual_op for call in cut.b.consumers[cut.b.number]}
            if following_ops == set(cut.a.activations[-1:]):  # a second ReLU changes nothing, and hides the first
                return None
        for value in values_for(cut):
            if cut.b.calls or error_between(value, self._b.value(cut.b.number)) > self._pairing.rounding:
                self._made += 1
                if self._leads_to_a_pair(cut, value):
                    return cut._replace(value=value)
        return None

    def _leads_to_a_pair(self, cut: Cut, value: Any) -> bool:
        b, consumers = self._b, cut.b.consumers
        values, made, uses = {cut.b.number: value}, list[Call](), Counter[int]()
        later_in_a = following(cut.a.consumers, cut.a.number) & self._open_in_a.numbers
        first = min((b.calls.index(call) for call in consumers[cut.b.number]), default=len(b.calls))
        for call in islice(b.calls, first, None):
            if values.keys().isdisjoint(call.sources):
                continue
            made.append(call)
            kernels = {each.weights[0] for each in made if each.kind == Kind.KERNEL}
            if len(made) > _MOST_CALLS or len(kernels) > (_MOST_PRODUCTS if b.is_graph else _MOST_LAYERS):
                break
            results = repeated(call, lambda number: values[number] if number in values else b.value(number))
            values.update(zip(call.results, results or (), strict=False))
            tolerance = 2 * self._pairing.tolerance(made)
            for number in call.results if results and call.kind != Kind.PLUMBING else ():
                if self._is_newly_paired(cut, number, values[number], tolerance, later_in_a):
                    return True
            for number in set(call.sources) if b.is_graph else ():  # a Keras model's code may take it unseen
                uses[number] += 1
                if uses[number] == len(consumers[number]):
                    values.pop(number, None)
        return False

    def _is_newly_paired(self, cut: Cut, number: int, value: Any, tolerance: float, later_in_a: set[int]) -> bool:
        """Whether this value of B's tensor equals a later one of A's, to which its own was much less close."""
        if not (self._b.tensors[number].is_data and self._b.tensors[number].dtype):
            return False
        summary = summary_of(value)
        errors = {other: error for error, other in self._pairing.equal_in_a(value, summary, tolerance)}
        if summary.low == summary.high or cut.a.number in errors:
            return False
        own, a = self._b.value(number), self._pairing.a
        later = errors.keys() & later_in_a
        return any(closest_layout(a.value(each), own)[0] > _MUCH_CLOSER * errors[each] for each in later)
