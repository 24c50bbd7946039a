"""The tensors at which one side could join the other again, each with the open calls that lead to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from tfinspect.model.recording import Call, Kind, Recording, Tensor, Weight, weights_of
from tfinspect.model.walks import dataflow_order
from tfinspect.tracing.pairing import HORIZON, Pairing

END = None  # among the kinds of call that come next, stands for the model's output
_MOST_PLACES = 3000  # on each side
_NEXT_HOPS, _FAR = 12, 400  # tensors that are looked through


@dataclass(eq=False)
class Place:
    """A tensor, and the open calls that lead to it. It has none if it is paired, and only what takes it is open."""

    side: Recording
    number: int
    calls: tuple[Call, ...]
    roots: frozenset[int]  # the nearest paired tensors before it, by their numbers in A
    consumers: Sequence[Sequence[Call]]
    moved_by: tuple[Call, ...] = ()  # for a paired tensor, the calls before it that at most move its values

    @property
    def tensor(self) -> Tensor:
        return self.side.tensors[self.number]

    @cached_property
    def layers(self) -> list[Call]:
        return [call for call in self.calls if call.is_layer]

    @cached_property
    def cost(self) -> int:
        """A graph spells in many ops what is one Keras layer."""
        return sum(1 if self.side.is_graph and not call.weights else 2 for call in self.layers)

    @cached_property
    def weights(self) -> list[Weight]:
        return weights_of(self.calls)

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights)

    @cached_property
    def activations(self) -> list[str]:
        return [call.applied_activation for call in self.calls if call.applied_activation]

    def kinds_after(self, earlier: Place) -> list[Kind]:
        """Of its further layers, with a Keras layer's own activation as one more."""
        kinds = []
        for call in self.layers:
            if call not in earlier.calls:
                kinds += [call.kind, Kind.ACTIVATION] if call.activation else [call.kind]
        return kinds

    @property
    def is_output(self) -> bool:
        return END in self.next_kinds

    @cached_property
    def next_kinds(self) -> set[Kind | None]:
        found: set[Kind | None] = set()
        waiting, outputs = [self.number], set(self.side.outputs.values())
        for number in islice(waiting, _NEXT_HOPS):  # which grows meanwhile
            if number in outputs:
                found.add(END)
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
        for number in islice(waiting, _FAR) if weights else ():  # which grows meanwhile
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

    @property
    def is_resized(self) -> bool:
        return self.a.tensor.size != self.b.tensor.size


class OpenSide:
    """What is still open of one model."""

    def __init__(self, pairing: Pairing, side: Recording, numbers: Sequence[int]) -> None:
        self._pairing, self.side = pairing, side
        self.numbers = set(numbers)
        self.consumers = side.consumers()
        self.weights = weights_of(filter(None, map(side.producer, numbers)))
        places = self._settled_places(numbers)
        self._add_open_places(numbers, places)
        self.places = [place for place in places.values() if place.tensor.dtype]

    def is_open(self, call: Call) -> bool:
        return not self.numbers.isdisjoint(call.results)

    def _settled_places(self, numbers: Collection[int]) -> dict[int, Place]:
        """The outputs that are not open, and the tensors that the open calls start from."""
        side, places = self.side, {}
        sources = {source for number in numbers for source in side.data_sources(number)}
        for number in sorted(sources.union(side.outputs.values()) - self.numbers):
            moved_by = self._pairing.calls_without_effect(side, number)
            places[number] = Place(side, number, (), self._roots_of(number), self.consumers, moved_by)
        return places

    def _add_open_places(self, numbers: Sequence[int], places: dict[int, Place]) -> None:
        side = self.side
        position = {call: index for index, call in enumerate(side.calls)}
        for number in numbers:
            call, sources = side.producer(number), side.data_sources(number)
            if call is None or len(places) >= _MOST_PLACES or not all(source in places for source in sources):
                continue
            calls = {each for source in sources for each in places[source].calls} | {call}
            if len({each.weights[0] for each in calls if each.kind == Kind.KERNEL}) <= HORIZON:
                roots = frozenset().union(*(places[source].roots for source in sources))
                in_order = tuple(sorted(calls, key=position.__getitem__))
                places[number] = Place(side, number, in_order, roots, self.consumers)

    def _roots_of(self, number: int) -> frozenset[int]:
        """Through tensors that are only explained."""
        pairing, found, waiting = self._pairing, set[int](), [number]
        for each in islice(waiting, _FAR):  # which grows meanwhile
            if pairing.is_paired(self.side, each):
                found.update(pairing.partners[each] if self.side is pairing.b else [each])
            else:
                waiting += self.side.data_sources(each)
        return pairing.with_equals(found)


def following(consumers: Sequence[Sequence[Call]], start: int) -> set[int]:
    def results(number: int) -> list[int]:
        return [result for call in consumers[number] for result in call.results]

    return set(dataflow_order(results(start), results))
