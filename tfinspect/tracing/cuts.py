"""Find where two models that have parted could join again.

A cut is a tensor on each side that stand for each other. The open calls before them are the difference. The cut with
the fewest such calls is taken if it is proven, or if what it leaves out is plainly one layer in two versions. It is
proven if B, going on from A's tensor, comes to another of A's tensors.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from tfinspect.model.recording import Call, Kind, Recording, Weight, summary_of
from tfinspect.tracing.agreement import are_equal, closest_layout, error_between, layouts, without_ones
from tfinspect.tracing.pairing import HORIZON, Pairing, repeated

_MOST_TRIALS = 300
_MOST_PLACES = 3000  # on each side
_CALLS_IN_A_TRIAL, _KERNELS_IN_A_TRIAL = 400, 8
_LAYOUTS_IN_A_TRIAL = 3
_NEXT_HOPS = 12
_RELATED = 0.7  # an error below which two tensors have to do with each other
_END = None  # among the kinds of call that come next, stands for the model's output


@dataclass(eq=False)
class Place:
    """A tensor, and the open calls that lead to it. It has none if it is paired, and only what takes it is open."""

    side: Recording
    number: int
    calls: tuple[Call, ...]
    roots: frozenset[int]  # the nearest paired tensors before it, by their numbers in A
    consumers: Sequence[Sequence[Call]]
    moved_by: tuple[Call, ...] = ()  # for a paired tensor, the calls before it that at most move its values

    @cached_property
    def layers(self) -> list[Call]:
        return [call for call in self.calls if call.is_layer]

    @cached_property
    def cost(self) -> int:
        """A graph spells in many ops what is one Keras layer."""
        return sum(1 if self.side.is_graph and not call.weights else 2 for call in self.layers)

    @cached_property
    def weights(self) -> list[Weight]:
        return list(dict.fromkeys(weight for call in self.calls for weight in call.weights))

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights)

    @cached_property
    def activations(self) -> list[str]:
        found = (call.usual_op if call.kind == Kind.ACTIVATION else call.activation for call in self.calls)
        return list(filter(None, found))

    def kinds_after(self, earlier: Place) -> list[Kind]:
        """Of its further layers, with a Keras layer's own activation as one more."""
        kinds = []
        for call in self.layers:
            if call not in earlier.calls:
                kinds += [call.kind, Kind.ACTIVATION] if call.activation else [call.kind]
        return kinds

    @property
    def is_output(self) -> bool:
        return _END in self.next_kinds

    @cached_property
    def next_kinds(self) -> set[Kind | None]:
        found: set[Kind | None] = set()
        waiting, outputs = [self.number], set(self.side.outputs.values())
        for number in islice(waiting, _NEXT_HOPS):  # which grows meanwhile
            if number in outputs:
                found.add(_END)
            for call in self.consumers[number]:
                if call.kind == Kind.PLUMBING:
                    waiting += call.results
                elif self.side.passes_data(call):
                    found.add(call.kind)
        return found

    @cached_property
    def leaks(self) -> bool:
        """Whether what its weights have made also goes on by another way, as inside a norm that is spelled out."""
        inside, made = set(self.calls), set[int]()
        for call in self.calls[:-1]:
            if call.weights or not made.isdisjoint(call.sources):
                made.update(call.results)
        made &= {source for call in inside for source in call.sources}
        takers = {call for number in made if self.side.tensors[number].is_data for call in self.consumers[number]}
        return any(self.side.passes_data(call) for call in takers - inside)

    @cached_property
    def is_unfinished(self) -> bool:
        """Whether its weights are used again further on, as those of an unrolled cell are."""
        weights, seen, waiting = set(self.weights), set(), [self.number]
        for number in islice(waiting, _CALLS_IN_A_TRIAL) if weights else ():  # which grows meanwhile
            for call in self.consumers[number]:
                if not weights.isdisjoint(call.weights):
                    return True
                if call not in seen:
                    seen.add(call)
                    waiting += call.results
        return False


class Cut(NamedTuple):
    a: Place
    b: Place
    value: Any = None  # A's, laid out for B

    @property
    def cost(self) -> int:
        return self.a.cost + self.b.cost


class CutFinder:
    def __init__(self, pairing: Pairing, open_in_a: Collection[int], open_in_b: Collection[int]) -> None:
        self._pairing, self._a, self._b = pairing, pairing.a, pairing.b
        self._open_in_a, self._open_in_b = set(open_in_a), set(open_in_b)
        self._consumers = {side: side.consumers() for side in (self._a, self._b)}
        self.places = list(self._places(self._a, open_in_a)), list(self._places(self._b, open_in_b))
        self._weights = [_open_weights(self._a, open_in_a), _open_weights(self._b, open_in_b)]
        self._trials = 0

    def find(self) -> Cut | None:
        """Between places that start from the same tensor, or else between any, since a layer may take the wrong one."""
        cuts = sorted(self._cuts(), key=self._rank)
        related = [cut for cut in cuts if not cut.a.roots.isdisjoint(cut.b.roots)]
        first_steps = [cut for cut in cuts if cut.a.roots.isdisjoint(cut.b.roots) and cut.a.layers and cut.b.layers]
        for candidates in (related, first_steps):
            self._trials = 0
            if found := self._first_accepted(candidates):
                return self._narrowed(found, candidates)
        return next((self._laid_out(cut) for cut in related if cut.a.is_output and cut.b.is_output), None)

    def takers(self, cut: Cut) -> list[Call]:
        """If B's tensor is paired, the calls that should take A's instead."""
        open_calls = [call for call in self._consumers[self._b][cut.b.number] if self._is_open(self._b, call)]
        others_in_a = (call for root in cut.b.roots for call in self._consumers[self._a][root])
        if any(self._is_open(self._a, call) and call not in cut.a.calls for call in others_in_a):
            return [call for call in open_calls if self._open_in_b.isdisjoint(call.sources)]
        return open_calls

    def _is_open(self, side: Recording, call: Call) -> bool:
        return not (self._open_in_a if side is self._a else self._open_in_b).isdisjoint(call.results)

    def _places(self, side: Recording, numbers: Collection[int]) -> Iterator[Place]:
        pairing, consumers = self._pairing, self._consumers[side]
        position = {call: index for index, call in enumerate(side.calls)}
        places: dict[int, Place] = {}
        is_open = set(numbers).__contains__

        def roots_of(number: int) -> frozenset[int]:
            """Through tensors that are only explained."""
            found, waiting = set[int](), [number]
            for each in islice(waiting, _CALLS_IN_A_TRIAL):  # which grows meanwhile
                if pairing.is_paired(side, each):
                    found.update(pairing.partners[each] if side is self._b else [each])
                else:
                    waiting += side.data_sources(each)
            return pairing.with_equals(found)

        settled = {source for number in numbers for source in side.data_sources(number) if not is_open(source)}
        for number in sorted(settled.union(number for number in side.outputs.values() if not is_open(number))):
            places[number] = Place(
                side, number, (), roots_of(number), consumers, pairing.calls_without_effect(side, number)
            )
        for number in numbers:
            call, sources = side.producer(number), side.data_sources(number)
            if call and len(places) < _MOST_PLACES and all(source in places for source in sources):
                calls = {each for source in sources for each in places[source].calls} | {call}
                if len({each.weights[0] for each in calls if each.kind == Kind.KERNEL}) <= HORIZON:
                    roots = frozenset().union(*(places[source].roots for source in sources))
                    places[number] = Place(
                        side, number, tuple(sorted(calls, key=position.__getitem__)), roots, consumers
                    )
        return (place for place in places.values() if side.tensors[place.number].dtype)

    def _cuts(self) -> Iterator[Cut]:
        """Tensors of one size, or the results of layers that may differ in their strides or padding, or outputs."""
        alike: dict[object, list[Place]] = defaultdict(list)
        for place in self.places[0]:
            for key in self._likenesses(place):
                alike[key].append(place)
        for place in self.places[1]:
            others = dict.fromkeys(other for key in self._likenesses(place) for other in alike[key])
            for other in others:
                has_a_culprit = other.calls or place.calls or other.moved_by or place.moved_by
                if has_a_culprit and (other.is_unfinished, other.leaks) == (place.is_unfinished, place.leaks):
                    yield Cut(other, place)

    def _likenesses(self, place: Place) -> Iterator[object]:
        tensor = place.side.tensors[place.number]
        yield tensor.size
        if len(tensor.shape) > 2 and place.cost <= _NEXT_HOPS:
            yield "axes", len(tensor.shape)
        if place.is_output:
            yield _END

    def _rank(self, cut: Cut) -> tuple[bool, int, bool, int]:
        """If no weights were added or removed, a cut that says so is the last resort."""
        is_resized = self._a.tensors[cut.a.number].size != self._b.tensors[cut.b.number].size
        is_uneven = self._is_balanced and cut.a.parameters != cut.b.parameters
        return is_uneven, cut.cost, is_resized, len(cut.a.calls) + len(cut.b.calls)

    def _first_accepted(self, cuts: Sequence[Cut]) -> Cut | None:
        for _, group in groupby(cuts, lambda cut: self._rank(cut)[:2]):
            equals = list(group)
            for cut in equals:
                if proven := self._proven(cut):
                    return proven
            plain = [self._laid_out(cut) for cut in equals if self._is_one_layer(cut) or _is_the_end(cut)]
            if plain:
                return min(plain, key=lambda cut: (self._rank(cut)[2], min(_RELATED, self._error(cut))))
        return None

    def _narrowed(self, cut: Cut, cuts: Sequence[Cut]) -> Cut:
        """An op that one side lacks hides a difference in the layer after it, since that spoils the proof."""
        for inner in cuts:
            is_inside = set(inner.a.calls) < set(cut.a.calls) and set(inner.b.calls) < set(cut.b.calls)
            if is_inside and bool(inner.a.layers) != bool(inner.b.layers) and self._have_one_shape(inner):
                rest_of_a, rest_of_b = cut.a.kinds_after(inner.a), cut.b.kinds_after(inner.b)
                extra = inner.a if inner.a.layers else inner.b
                is_whole = not extra.side.is_graph or all(
                    call.kind in (Kind.ACTIVATION, Kind.JOIN) for call in extra.layers
                )
                if rest_of_a and rest_of_a == rest_of_b and inner.a.next_kinds == inner.b.next_kinds and is_whole:
                    return self._laid_out(inner)
        return cut

    def _have_one_shape(self, cut: Cut) -> bool:
        shapes = (without_ones(place.side.tensors[place.number].shape) for place in cut[:2])
        return len(set(map(tuple, map(sorted, shapes)))) == 1

    def _is_one_layer(self, cut: Cut) -> bool:
        a, b = cut.a, cut.b
        is_resized = self._a.tensors[a.number].size != self._b.tensors[b.number].size
        if not (a.next_kinds and b.next_kinds and a.layers and b.layers):
            return False
        if not self._have_one_shape(cut) and not (is_resized and self._could_be_resized(cut)):
            return False
        if not a.weights and not b.weights:
            kinds = [[call.kind for call in place.layers] for place in (a, b)]
            return kinds[0] == kinds[1] and len(kinds[0]) == 1 and a.next_kinds == b.next_kinds
        if a.parameters != b.parameters or self._is_one_further_on(cut):
            return False
        may_go_on = any(place.side.is_graph and Kind.OTHER in place.next_kinds for place in (a, b))
        return a.next_kinds == b.next_kinds or (a.activations == b.activations and not may_go_on)

    def _could_be_resized(self, cut: Cut) -> bool:
        """By other strides or padding, which leave the channels as they are."""
        first, second = (place.side.tensors[place.number].shape for place in cut[:2])
        has_windows = all(any("strides" in call.settings for call in place.calls) for place in cut[:2])
        return has_windows and len(first) == len(second) and (first[-1] == second[-1] or first[1] == second[1])

    def _is_one_further_on(self, cut: Cut) -> bool:
        """Whether one side's layer comes later on the other, which then has a layer more."""
        if self._is_balanced:
            return False
        rounding = self._pairing.rounding
        for place, other, weights in ((cut.a, cut.b, self._weights[1]), (cut.b, cut.a, self._weights[0])):
            main = max(place.weights, key=lambda weight: weight.size)
            if main.summary.low == main.summary.high or any(are_equal(main, each, rounding) for each in other.weights):
                continue
            if any(are_equal(main, each, rounding) for each in weights):
                return True
        return False

    @cached_property
    def _is_balanced(self) -> bool:
        return sum(each.size for each in self._weights[0]) == sum(each.size for each in self._weights[1])

    def _values_for(self, cut: Cut) -> list[Any]:
        """A's tensor in each layout that B may have it in, the plainest first."""
        reference, own = self._a.value(cut.a.number), self._b.value(cut.b.number)
        found = [layout.apply(reference) for layout in layouts(reference.shape, own.shape)]
        if cut.a.layers or cut.b.layers:  # an activation after them would prove any order
            found = found[:1]
        if not found and reference.ndim == own.ndim > 2 and reference.shape[-1] != own.shape[-1]:
            if reference.shape[1] == own.shape[-1]:
                found.append(np.moveaxis(reference, 1, -1))
            if reference.shape[-1] == own.shape[1]:
                found.append(np.moveaxis(reference, -1, 1))
        return [value.astype(own.dtype) for value in (found or [reference])[:_LAYOUTS_IN_A_TRIAL]]

    def _laid_out(self, cut: Cut) -> Cut:
        return cut._replace(value=self._values_for(cut)[0])

    def _error(self, cut: Cut) -> float:
        return error_between(cut.value, self._b.value(cut.b.number))

    def _proven(self, cut: Cut) -> Cut | None:
        if self._trials >= _MOST_TRIALS or not cut.a.next_kinds - {_END} or not cut.b.next_kinds - {_END}:
            return None
        if cut.b.layers and cut.a.activations[-1:] != cut.b.activations[-1:]:
            following_ops = {call.usual_op for call in cut.b.consumers[cut.b.number]}
            if following_ops == set(cut.a.activations[-1:]):  # a second ReLU changes nothing, and hides the first
                return None
        own = self._b.value(cut.b.number)
        for value in self._values_for(cut):
            if cut.b.calls or error_between(value, own) > self._pairing.rounding:
                self._trials += 1
                if self._leads_to_a_pair(cut, value):
                    return cut._replace(value=value)
        return None

    def _leads_to_a_pair(self, cut: Cut, value: Any) -> bool:
        pairing, b = self._pairing, self._b
        values, made = {cut.b.number: value}, []
        later_in_a = following(self._consumers[self._a], cut.a.number) & self._open_in_a
        first = min((b.calls.index(call) for call in self._consumers[b][cut.b.number]), default=len(b.calls))
        for call in islice(b.calls, first, None):
            if values.keys().isdisjoint(call.sources):
                continue
            made.append(call)
            kernels = {each.weights[0] for each in made if each.kind == Kind.KERNEL}
            if len(made) > _CALLS_IN_A_TRIAL or len(kernels) > (_KERNELS_IN_A_TRIAL if b.is_graph else 2):
                break
            results = repeated(call, lambda number: values[number] if number in values else b.value(number))
            for number, result in zip(call.results, results or (), strict=False):
                values[number] = result
                if call.kind == Kind.PLUMBING or not (b.tensors[number].is_data and b.tensors[number].dtype):
                    continue
                if self._is_newly_paired(cut, number, result, 2 * pairing.tolerance(made), later_in_a):
                    return True
        return False

    def _is_newly_paired(self, cut: Cut, number: int, value: Any, tolerance: float, later_in_a: set[int]) -> bool:
        """Whether this value of B's tensor equals a later one of A's, to which its own was much less close."""
        summary = summary_of(value)
        errors = {other: error for error, other in self._pairing.equal_in_a(value, summary, tolerance)}
        if summary.low == summary.high or cut.a.number in errors:
            return False
        own = self._b.value(number)
        return any(
            closest_layout(self._a.value(each), own)[0] > 4 * errors[each] for each in errors.keys() & later_in_a
        )


def _is_the_end(cut: Cut) -> bool:
    """Logits are an output of a graph that has their softmax too, and do not stand for the other side's softmax."""
    if not (cut.a.is_output and cut.b.is_output):
        return False
    goes_on = any(place.next_kinds != {_END} for place in cut[:2])
    return not goes_on or (cut.a.activations == cut.b.activations and bool(cut.a.calls and cut.b.calls))


def _open_weights(side: Recording, numbers: Collection[int]) -> list[Weight]:
    calls = filter(None, map(side.producer, numbers))
    return list(dict.fromkeys(weight for call in calls for weight in call.weights))


def following(consumers: Sequence[Sequence[Call]], start: int) -> set[int]:
    found, waiting = set[int](), [start]
    for number in waiting:  # which grows meanwhile
        results = {result for call in consumers[number] for result in call.results} - found
        found |= results
        waiting += results
    return found
