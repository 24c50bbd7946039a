"""Find every place where two runs part: pair what agrees, cut out the first difference, and go on from A's values."""

import math
from collections.abc import Iterator, Sequence

from tfinspect.model.recording import Call, Kind, Recording, weights_of
from tfinspect.model.words import some
from tfinspect.tracing.agreement import are_equal, closest_layout, error_between
from tfinspect.tracing.causes import known_causes, main_call, what_the_numbers_show
from tfinspect.tracing.cuts import CutFinder
from tfinspect.tracing.pairing import Pairing, repeated
from tfinspect.tracing.places import Cut, OpenSide, Place, following
from tfinspect.tracing.results import Comparison, Coverage, Difference, Fed

MAX_DIFFERENCES = 1000
_SCRAMBLED = 0.1  # an error beyond all rounding


def compare_runs(a: Recording, b: Recording, fed: Sequence[Fed]) -> Comparison:
    return _Search(a, b, fed).result()


class _Search:
    def __init__(self, a: Recording, b: Recording, fed: Sequence[Fed]) -> None:
        self._a, self._b, self._fed = a, b, fed
        self._pairing = Pairing(a, b)
        self._pairing.pair_inputs((each.names[0] or "", each.names[1] or "") for each in fed)
        self._outputs = {number: b.value(number) for number in b.outputs.values()}
        self._differences: list[tuple[int, Difference]] = []
        self._reported: set[object] = set()
        self._given_up: dict[Recording, set[int]] = {a: set(), b: set()}
        self._notes = list(dict.fromkeys([*a.notes, *b.notes]))

    def result(self) -> Comparison:
        for _ in range(MAX_DIFFERENCES):
            if not self._take_next():
                break
        else:
            self._notes.append(f"The search stopped after {MAX_DIFFERENCES:,} places.")
        differences = [each for _, each in sorted(self._differences, key=lambda item: item[0])]
        differences = [*(differences or self._misplaced_outputs()), *self._scrambled_outputs()]
        differences += () if differences else self._tables_that_differ()
        doubt = "" if differences else self._doubt()
        return Comparison(
            same=not differences and not doubt,
            differences=tuple(differences),
            error=self._error_of_outputs(),
            doubt=doubt,
            a=self._a.origin,
            b=self._b.origin,
            coverage=(self._coverage(self._a), self._coverage(self._b)),
            fed=tuple(self._fed),
            notes=tuple(self._notes),
            agreeing=len(self._pairing.errors),
        )

    def _open(self, side: Recording) -> list[int]:
        return [number for number in self._pairing.open_tensors(side) if number not in self._given_up[side]]

    def _take_next(self) -> bool:
        """Returns False once nothing is open."""
        pairing = self._pairing
        pairing.advance()
        open_in_a, open_in_b = self._open(self._a), self._open(self._b)
        if not open_in_a and not open_in_b:
            return False
        for side, numbers, others in ((self._a, open_in_a, open_in_b), (self._b, open_in_b, open_in_a)):
            if numbers and not others and self._sets_aside_spare(side, numbers):
                return True
        sides = OpenSide(pairing, self._a, open_in_a), OpenSide(pairing, self._b, open_in_b)
        finder = CutFinder(pairing, *sides)
        if (cut := finder.find()) is None:
            self._give_up(*sides)
            return True
        self._report(cut)
        if cut.b.calls:
            pairing.force(cut.b.number, cut.a.number, cut.value)
        else:
            pairing.force_for(finder.takers(cut), cut.b.number, cut.a.number, cut.value)
        return True

    def _sets_aside_spare(self, side: Recording, numbers: Sequence[int]) -> bool:
        """A graph may compute more than a port of it: from its outputs, or with the same weights a second time."""
        outputs, consumers = set(side.outputs.values()), side.consumers()
        after_outputs = {each for number in outputs - set(numbers) for each in following(consumers, number)}
        used = {weight for call in self._pairing.explained_calls(side) for weight in call.weights}
        calls = {number: call for number in numbers if (call := side.producer(number))}
        weights = {weight for call in calls.values() for weight in call.weights}
        is_second_tower = side.is_graph and weights and used >= weights and not outputs <= calls.keys()
        spare = set(numbers) if is_second_tower else {n for n in calls if n in after_outputs and not calls[n].weights}
        if names := [name for name, number in side.outputs.items() if number in spare]:
            self._notes.append(f"Only {side.origin} computes {some(names)}.")
        self._given_up[side] |= spare
        return bool(spare)

    def _report(self, cut: Cut) -> None:
        old, new = _calls_to_blame(cut.a, cut.b), _calls_to_blame(cut.b, cut.a)
        own = self._b.value(cut.b.number)
        numbers = what_the_numbers_show(cut.value, own, self._pairing.rounding)
        causes = known_causes(old, new, self._pairing.rounding)
        if new and self._is_random(new[-1]):
            causes = ["it draws random numbers as it predicts"]
        if not causes and any(call.settings.get("training") == "true" for call in (*old, *new)):
            causes = ["it is called with training=True"]
        if numbers and not (causes and all(any(call.weights or call.settings for call in each) for each in (old, new))):
            causes.append(numbers)
        first, second = self._named(cut.a, old, new), self._named(cut.b, new, old)
        if second is not None and second.is_code:
            causes.insert(0, f"its own code differs{_before_what(cut.b)}")
        # One call may part in several results, and one missing op at several of its takers.
        identities = {(side, call.name if call.is_code else call) for side, call in enumerate((first, second)) if call}
        if (identities and identities <= self._reported) or (cut.a.number, cut.b.number) in self._reported:
            return
        self._reported |= {*identities, (cut.a.number, cut.b.number)}
        error = error_between(cut.value, own)
        difference = Difference(
            a=_name(first),
            b=_name(second),
            cause="; ".join(causes) or "it gives other values for the same input",
            error=error if math.isfinite(error) else None,
            weights=(_names_of_weights(old), _names_of_weights(new)),
        )
        if not any(
            difference[:3] == other[:3] for _, other in self._differences
        ):  # as for a layer that is called twice
            self._differences.append((cut.b.number, difference))

    def _named(self, place: Place, calls: Sequence[Call], others: Sequence[Call]) -> Call | None:
        """Where a graph has one more activation, the Keras layer that could have had it."""
        if any(call.is_layer for call in calls) or not any(call.is_layer for call in others):
            return main_call(calls)
        before = place.side.producer(place.number)
        other_side = self._b if place.side is self._a else self._a
        is_activation = all(call.kind == Kind.ACTIVATION for call in others if call.is_layer)
        return before if before and before.activation == "" and is_activation and other_side.is_graph else None

    def _is_random(self, call: Call) -> bool:
        if self._b.is_graph:
            return False
        first, second = (repeated(call, self._b.value) for _ in range(2))
        if first is None or second is None or not self._b.tensors[call.results[0]].dtype:
            return False
        return error_between(first[0], second[0]) > self._pairing.rounding

    def _give_up(self, a: OpenSide, b: OpenSide) -> None:
        """Report where the first open calls start. All that follows from them stays uncompared."""
        second = next((place for place in b.places if place.layers), None)
        related = (place for place in a.places if second is None or not place.roots.isdisjoint(second.roots))
        first = next((place for place in related if place.layers), None)
        calls: list[Sequence[Call]] = []
        for side, place in ((a, first), (b, second)):
            if first is None and second is None:
                self._given_up[side.side] |= side.numbers
                calls.append(list(filter(None, map(side.side.producer, sorted(side.numbers)[:1]))))
            elif place is None:
                calls.append(())
            else:
                self._given_up[side.side] |= following(side.consumers, place.number)
                self._given_up[side.side].update(number for call in place.calls for number in call.results)
                calls.append(place.calls)
        old, new = calls
        cause = "; ".join([*known_causes(old, new, self._pairing.rounding), "the two do not meet again after it"])
        weights = _names_of_weights(old), _names_of_weights(new)
        difference = Difference(_name(main_call(old)), _name(main_call(new)), cause, None, weights)
        self._differences.append((second.number if second else len(self._b.tensors), difference))

    def _misplaced_outputs(self) -> Iterator[Difference]:
        """Every tensor is paired or explained, and yet an output may be another's."""
        a, b, partners = self._a, self._b, self._pairing.partners
        for name in filter(b.outputs.__contains__, a.outputs):
            theirs, own = a.outputs[name], b.outputs[name]
            is_anothers = not set(a.outputs.values()).isdisjoint(partners.get(own, ()))
            if theirs not in partners.get(own, ()) and is_anothers and a.outputs.keys() == b.outputs.keys():
                cause = f"the outputs are in another order, and this is {name}"
                yield Difference(_name(a.producer(theirs)), _name(b.producer(own)), cause, None)

    def _scrambled_outputs(self) -> Iterator[Difference]:
        """Another order of axes is no difference, unless an output hides it behind the same shape."""
        a, b, pairing = self._a, self._b, self._pairing
        for number in dict.fromkeys(b.outputs.values()):
            equals = pairing.with_equals(pairing.partners.get(number, ())).intersection(a.outputs.values())
            alike = [each for each in equals if a.tensors[each].shape == b.tensors[number].shape]
            errors = [error_between(a.value(each), b.value(number)) for each in alike]
            if errors and min(errors) > _SCRAMBLED:
                old, new = pairing.calls_without_effect(a, alike[0]), pairing.calls_without_effect(b, number)
                cause = "the output has the same values in another order"
                yield Difference(_name(main_call(old)), _name(main_call(new)), cause, min(errors))

    def _tables_that_differ(self) -> Iterator[Difference]:
        """An input reaches only a few of an embedding's rows, so the others are compared as they are."""
        for call in self._b.calls:
            partners = self._pairing.partners.get(call.results[0], ()) if call.usual_op == "Gather" else ()
            others = [each for each in map(self._a.producer, partners) if each and each.usual_op == "Gather"]
            for other in others[:1] if call.weights else ():
                is_one_table = [each.shape for each in other.weights] == [each.shape for each in call.weights]
                if is_one_table and not are_equal(other.weights[0], call.weights[0], self._pairing.rounding):
                    yield Difference(other.name, call.name, "its weights differ in rows that this input left out", None)

    def _doubt(self) -> str:
        a, b = self._a, self._b
        if not any(number in self._pairing.partners for number in b.outputs.values()):
            return "No output holds numbers that could be compared."
        if not a.has_finite_outputs():
            return "Both give NaN or infinity, which hides what the layers after it do. Trace one by itself."
        gives_zeros = not any(a.tensors[number].summary.rms for number in a.outputs.values())
        if gives_zeros and not self._pairing.are_alike(weights_of(a.calls), weights_of(b.calls)):
            return "Both give only zeros, which shows little of what they do. Try another input."
        mine, theirs = ([weight for weights in side.idle.values() for weight in weights] for side in (a, b))
        if mine and not self._pairing.are_alike(mine, theirs):
            return f"{some(list(b.idle))} never ran, and the weights that never ran are not the same on both sides."
        return ""

    def _error_of_outputs(self) -> float | None:
        """B's first run went by itself, from end to end."""
        errors = []
        references = [self._a.value(number) for number in self._a.outputs.values() if self._a.tensors[number].dtype]
        for number, value in self._outputs.items():
            if self._b.tensors[number].dtype:
                partners = [self._a.value(each) for each in self._pairing.partners.get(number, ())[:1]]
                errors.append(
                    min((closest_layout(each, value)[0] for each in partners or references), default=math.inf)
                )
        finite = [error for error in errors if math.isfinite(error)]
        return max(finite, default=None)

    def _coverage(self, side: Recording) -> Coverage:
        explained = self._pairing.explained_calls(side)
        layers = [call for call in side.calls if call.is_layer and side.passes_data(call)]
        names = dict.fromkeys(call.name for call in layers)
        left_out = dict.fromkeys([*side.idle, *(call.name for call in layers if call not in explained)])
        total = len(names | left_out)
        return Coverage(total - len(left_out), total, tuple(left_out))


def _calls_to_blame(place: Place, other: Place) -> Sequence[Call]:
    """If it has no open layer: what has only moved its values, or a layer like the other's that changes nothing."""
    if place.layers:
        return place.calls
    if other.layers:
        return [call for call in place.moved_by if call.usual_op == other.layers[0].usual_op] or place.calls
    return [*(call for call in place.moved_by if "Dropout" not in call.usual_op), *place.calls]


def _before_what(place: Place) -> str:
    takers = place.consumers[place.number]
    return f" before {takers[0].name}" if takers and not takers[0].is_code else ""


def _names_of_weights(calls: Sequence[Call]) -> tuple[str, ...]:
    return tuple(weight.name for weight in weights_of(calls))


def _name(call: Call | None) -> str | None:
    return call.name if call else None
