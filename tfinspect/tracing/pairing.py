"""Pair the tensors of two runs by their values.

Two tensors that agree numerically are the same tensor, whatever they are called. Each of B's tensors that finds a
partner in A goes on with A's values, so rounding does not add up and every layer is judged on equal inputs.

Many tensors have no partner although nothing is wrong: one side sees a product before its bias is added, and the other
does not. Such a tensor is explained once something that follows from it is paired. The rest are open:

    A:  x -> Conv2D -> BiasAdd -> Relu -> MaxPool      Conv2D is explained by BiasAdd,
    B:  x -> conv --------------> pool                 which pairs with conv. Relu and both pools are open.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tfinspect.model import dtypes
from tfinspect.model.recording import Call, Kind, Recording, Weight, weights_of
from tfinspect.model.walks import dataflow_order
from tfinspect.model.wiring import ACTIVATIONS
from tfinspect.tracing.agreement import ROUNDING, are_equal, closest_layout, error_between, may_agree, rounding_of

HORIZON = 24  # kernels; past so many without a partner, B is not followed until the difference is found
_LONG_SUMS = 8  # a kernel may round so much more
_NEAR = 2000  # times the rounding; within that, a layer is tested for how much it magnifies rounding
_MAGNIFIED = 24  # times the effect of one rounding error in each tensor
_MOST_NEAR = 0.1
_FEW = 16  # values, which may agree by chance


class Pairing:
    def __init__(self, a: Recording, b: Recording) -> None:
        self.a, self.b = a, b
        if a.is_graph != b.is_graph:
            _add_last_steps(b if a.is_graph else a)
        self.rounding = rounding_of([a, b])
        self.partners: dict[int, tuple[int, ...]] = {}
        """For each of B's tensors that has any, those of A that it equals."""
        self.errors: dict[int, float] = {}
        self.waiting = set(b.calls)
        """B's calls that have not been looked at since their inputs changed."""
        self._stale: set[Call] = set()
        self._forced: set[int] = set()
        self._paired_in_a: dict[int, int] = defaultdict(int)
        self._equals: dict[int, set[int]] = defaultdict(set)
        self._kernels: dict[int, frozenset[Weight]] = {}  # for B's tensors, those since the last paired one
        self._needed_by = defaultdict(list)
        for call in b.calls:
            for number in call.needs:
                self._needed_by[number].append(call)
        self._by_size = defaultdict(list)
        for number, tensor in enumerate(a.tensors):
            if tensor.is_data and tensor.dtype and tensor.size:
                self._by_size[tensor.size].append(number)

    def pair_inputs(self, names: Iterable[tuple[str, str]]) -> None:
        """These were fed the same data."""
        for first, second in names:
            if first in self.a.inputs and second in self.b.inputs:
                self._set_partners(self.b.inputs[second], (self.a.inputs[first],))

    def is_paired(self, side: Recording, number: int) -> bool:
        return bool(self._paired_in_a.get(number)) if side is self.a else number in self.partners

    def calls_without_effect(self, side: Recording, number: int) -> tuple[Call, ...]:
        """Those straight before a tensor that at most move its values."""
        calls: list[Call] = []
        while (call := side.producer(number)) and len(sources := side.data_sources(number)) == 1:
            if call.kind != Kind.PLUMBING and not self._have_one_partner(side, number, sources[0]):
                break
            calls.insert(0, call)
            number = sources[0]
        return tuple(calls)

    def _have_one_partner(self, side: Recording, first: int, second: int) -> bool:
        if side is self.b:
            return not set(self.partners.get(first, ())).isdisjoint(self.partners.get(second, ()))
        return second in self._equals.get(first, ())

    def advance(self) -> None:
        """Follow B as far as it goes, making a call again where its inputs have changed."""
        for call in self.b.calls:
            if call in self.waiting and self._can_follow(call):
                self.waiting.remove(call)
                for number in call.results:
                    if number not in self._forced:
                        self._look_at(number, call)

    def force(self, number: int, partner: int, value: Any) -> None:
        """Let B go on from A's value for this tensor."""
        self._forced.add(number)
        self._set_partners(number, (partner,))
        self._change(number, value)

    def force_for(self, calls: Collection[Call], number: int, partner: int, value: Any) -> None:
        """The same, for some of the calls that take it."""
        stand_in = self.b.add_tensor(value)
        for call in calls:
            call.sources = tuple(stand_in if each == number else each for each in call.sources)
            call.needs = tuple(stand_in if each == number else each for each in call.needs)
            self._needed_by[stand_in].append(call)
        self.force(stand_in, partner, value)

    def open_tensors(self, side: Recording) -> list[int]:
        """Those that an output depends on, and that are neither paired nor explained."""
        needed = set(dataflow_order(side.outputs.values(), side.data_sources))
        return sorted(number for number in needed - self._explained(side) if side.tensors[number].call is not None)

    def explained_calls(self, side: Recording) -> set[Call]:
        return {call for number in self._explained(side) if (call := side.producer(number))}

    def _explained(self, side: Recording) -> set[int]:
        """The paired tensors, and all that they are computed from."""
        paired = [number for number in range(len(side.tensors)) if self.is_paired(side, number)]
        return set(dataflow_order(paired, side.data_sources))

    def equal_in_a(self, value: Any, summary: Any, error: float) -> list[tuple[float, int]]:
        """A's tensors within this error of a value, the closest first."""
        found = []
        for number in self._by_size.get(value.size, ()):
            if may_agree(self.a.tensors[number].summary, summary, error):
                found.append((closest_layout(self.a.value(number), value, self.rounding)[0], number))
        return sorted(each for each in found if each[0] <= error)

    def tolerance(self, calls: Iterable[Call]) -> float:
        """For the rounding of these calls. Half precision sums in single precision."""
        has_long_sums = any(call.kind == Kind.KERNEL or call.is_code for call in calls)
        return self.rounding * _LONG_SUMS if has_long_sums and self.rounding <= ROUNDING["float32"] else self.rounding

    def _can_follow(self, call: Call) -> bool:
        b = self.b
        if any(number not in self._forced and b.producer(number) in self.waiting for number in call.needs):
            return False
        kernels = frozenset().union(*(self._kernels.get(number, ()) for number in call.sources))
        if len(kernels) > HORIZON:
            return False
        if call in self._stale:
            if (values := repeated(call, b.value)) is None:
                return False
            self._stale.remove(call)
            for number, value in zip(call.results, values, strict=True):
                if number not in self._forced:
                    self._change(number, value)
        kernels = kernels.union(call.weights[:1]) if call.kind == Kind.KERNEL else kernels
        self._kernels.update({number: kernels for number in call.results if b.tensors[number].is_data})
        for number in self._forced.intersection(call.results):
            self._kernels.pop(number, None)
        return True

    def _change(self, number: int, value: Any) -> None:
        self.b.replace(number, value)
        self.waiting.update(self._needed_by[number])
        self._stale.update(self._needed_by[number])

    def _set_partners(self, number: int, partners: tuple[int, ...]) -> None:
        for partner in self.partners.pop(number, ()):
            self._paired_in_a[partner] -= 1
        for partner in partners:
            self._paired_in_a[partner] += 1
            self._equals[partner].update(partners)
        if partners:
            self.partners[number] = partners
            self._kernels.pop(number, None)

    def _look_at(self, number: int, call: Call) -> None:
        self._set_partners(number, ())
        tensor = self.b.tensors[number]
        if not (tensor.is_data and tensor.dtype and tensor.size in self._by_size):
            return
        value = self.b.value(number)
        near = self.equal_in_a(value, tensor.summary, min(_NEAR * self.rounding, _MOST_NEAR))
        if not near:
            return
        region = _Region(self, self.b, number)
        least = near[0][0]
        alike = [partner for error, partner in near if error <= 2 * least]
        alike = [partner for partner in alike if not self._is_by_chance(region, _Region(self, self.a, partner), value)]
        if not alike:
            return
        calls_in_a = _Region(self, self.a, alike[0]).calls
        tolerance = self.tolerance([*region.calls, *calls_in_a])
        if least and self._differ_in_epsilon(region.calls, calls_in_a):
            return
        if least > self.rounding / 8 and _end_in_other_activations(region.calls, calls_in_a):
            return
        if least > tolerance and least > _MAGNIFIED * self._effect_of_rounding(region, value):
            return
        self._set_partners(number, tuple(alike))
        self.errors[number] = least
        if least > self.rounding / 4:
            reference = self.a.value(alike[0])
            layout = closest_layout(reference, value, least)[1]
            assert layout is not None
            self._change(number, layout.apply(reference).astype(value.dtype))

    def _is_by_chance(self, mine: _Region, theirs: _Region, value: Any) -> bool:
        """Whether two tensors agree although what leads to them does not: a difference has faded, or is cut off."""
        if min(mine.kernels_in_a_row, theirs.kernels_in_a_row) > 1 and mine.is_unrolled == theirs.is_unrolled:
            return True
        is_coarse = _is_coarse(value)
        if (is_coarse or value.size < _FEW) and not self._start_together(mine, theirs):
            return True
        if is_coarse and self._have_other_values(weights_of(mine.calls), weights_of(theirs.calls)):
            return True
        if is_coarse and all(any(call.weights for call in region.inner) for region in (mine, theirs)):
            return not (self.a.is_graph and self.b.is_graph) or value.dtype.kind != "f"
        has_code = any(call.is_code for call in (*mine.calls, *theirs.calls))
        return any(
            self._are_twins(first, second, has_code) for first in mine.first_layers for second in theirs.first_layers
        )

    def _start_together(self, mine: _Region, theirs: _Region) -> bool:
        """From the same tensor, or the one from a further result of a call of the other, such as a loop."""
        roots = {partner for root in mine.roots for partner in self.partners.get(root, ())}
        if not (mine.roots or theirs.roots) or not self.with_equals(roots).isdisjoint(theirs.roots):
            return True
        inner = {partner for call in mine.calls for each in call.results for partner in self.partners.get(each, ())}
        return any(self.a.producer(root) in theirs.calls for root in roots) or not inner.isdisjoint(theirs.roots)

    def with_equals(self, numbers: Collection[int]) -> frozenset[int]:
        """These tensors of A, and those that have the same partner."""
        return frozenset(numbers).union(*(self._equals.get(number, ()) for number in numbers))

    def _differ_in_epsilon(self, mine: Sequence[Call], theirs: Sequence[Call]) -> bool:
        """With the same weights, that is a difference even where its effect is as small as rounding."""
        sides = [[call for call in calls if "epsilon" in call.settings] for calls in (mine, theirs)]
        epsilons = [{call.settings["epsilon"] for call in calls} for calls in sides]
        if any(len(each) != 1 for each in epsilons):
            return False
        own, other = (float(each.pop()) for each in epsilons)
        return not math.isclose(own, other, rel_tol=0.01) and self.are_alike(weights_of(theirs), weights_of(mine))

    def _have_other_values(self, mine: Sequence[Weight], theirs: Sequence[Weight]) -> bool:
        is_one_form = sorted(each.size for each in mine) == sorted(each.size for each in theirs)
        return is_one_form and not self.are_alike(theirs, mine)

    def are_alike(self, in_a: Sequence[Weight], in_b: Sequence[Weight]) -> bool:
        """Whether each of B's weights equals one of A's."""
        return all(any(are_equal(each, other, self.rounding) for other in in_a) for each in in_b)

    def _are_twins(self, mine: Call, theirs: Call, by_shape: bool) -> bool:
        """Whether two layers should give the same, since they have the same inputs and weights."""
        if [each.size for each in mine.weights] != [each.size for each in theirs.weights]:
            return False
        inputs = {partner for source in mine.sources for partner in self.partners.get(source, ())}
        if inputs.isdisjoint(theirs.sources) or mine.usual_op != theirs.usual_op:
            return False
        return by_shape or all(
            are_equal(*pair, self.rounding) for pair in zip(mine.weights, theirs.weights, strict=True)
        )

    def _effect_of_rounding(self, region: _Region, value: Any) -> float:
        """How far a tensor moves if each one on the way to it is off in its last digit."""
        random = np.random.default_rng(0)
        values: dict[int, Any] = {}

        def shaken(number: int) -> Any:
            held = values[number] if number in values else self.b.value(number)
            if not dtypes.is_float(self.b.tensors[number].dtype) or not self.b.tensors[number].is_data:
                return held
            factors = 1 + self.rounding / 16 * random.standard_normal(held.shape, np.float32).astype(np.float64)
            return np.asarray(held * factors).astype(held.dtype)

        for call in region.calls:
            if (results := repeated(call, shaken)) is None:
                return 0.0
            values.update(zip(call.results, results, strict=True))
        effect = error_between(value, values[region.number])
        again = repeated(region.end, self.b.value) if effect > self.rounding * _NEAR / _MAGNIFIED else None
        is_random = again is not None and error_between(value, again[region.end.results.index(region.number)]) > 0
        return 0.0 if is_random or not np.isfinite(effect) else effect


class _Region:
    """The calls that lead to a tensor from the nearest paired ones."""

    def __init__(self, pairing: Pairing, side: Recording, number: int) -> None:
        self.side, self.number = side, number
        self.roots: set[int] = set()
        inside, waiting = {number}, [number]
        for each in waiting:  # which grows meanwhile
            for source in side.data_sources(each):
                if pairing.is_paired(side, source) or side.tensors[source].call is None:
                    self.roots.add(source)
                elif source not in inside:
                    inside.add(source)
                    waiting.append(source)
        depths: dict[int, int] = {}
        calls: dict[Call, None] = {}
        for each in sorted(inside):
            if call := side.producer(each):
                calls[call] = None
                depths[each] = max(depths.get(source, 0) for source in (-1, *call.sources)) + (call.kind == Kind.KERNEL)
        if not calls:
            self.roots.add(number)
        self.calls, self.kernels_in_a_row = list(calls), depths.get(number, 0)
        self.inner = self.calls[:-1]
        kernels = Counter(call.weights[0] for call in calls if call.kind == Kind.KERNEL)
        self.is_unrolled = max(kernels.values(), default=0) > 2
        firsts = [call for call in self.inner if inside.isdisjoint(call.sources)]
        self.first_layers = [
            call for call in firsts if call.weights or (call.is_layer and not call.is_code and not side.is_graph)
        ]

    @property
    def end(self) -> Call:
        return self.calls[-1]


def _end_in_other_activations(*sides: Sequence[Call]) -> bool:
    """That is a difference, although half precision may round by as much."""
    ends = {calls[-1].activation or calls[-1].usual_op for calls in sides if calls}
    return len(ends) > 1 and ends <= ACTIVATIONS


def _add_last_steps(side: Recording) -> None:
    """An unrolled cell never holds a whole sequence, so only the last step of a recurrent layer's can be paired."""
    for call in [call for call in side.calls if "go_backwards" in call.settings and call.results]:
        sequence = call.results[0]
        if len(side.tensors[sequence].shape) == 3 and side.tensors[sequence].size:
            last = Call(call.name, call.op, "Identity", (sequence,), lambda values: [values[0][:, -1]], (sequence,))
            side.add_call(last, last.repeat([side.value(sequence)]))


def _is_coarse(value: Any) -> bool:
    """Whole numbers, or the zeros and ones of a mask or of a saturated output."""
    if not value.size or not dtypes.is_float(value.dtype.name):
        return True
    sample = np.nan_to_num(value.reshape(-1)[:: max(1, value.size // 4096)].astype(np.float64))
    largest = np.abs(sample).max()
    return bool(largest == 0 or (0.5 < largest <= 1 and np.abs(sample - np.round(sample)).max() < 1e-4))


def repeated(call: Call, value_of: Callable[[int], Any]) -> Sequence[Any] | None:
    """The call's results on these inputs. None if it does not take them."""
    values = [value_of(number) for number in call.needs]
    try:
        results = call.repeat(values)
    except Exception:  # a layer may raise anything for another model's tensor
        return None
    return results if len(results) == len(call.results) else None
