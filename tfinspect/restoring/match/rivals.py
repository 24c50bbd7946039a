"""After an edit, take back the answers that a variable left over on either side has as good a claim to."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property

from tfinspect.core.model import Model, Role, Variable
from tfinspect.core.names import scope_and_leaf
from tfinspect.core.wiring import Wiring
from tfinspect.restoring.match.sides import Side, Union, same_places
from tfinspect.restoring.match.state import Evidence, Matching, buckets, can_hold

_MOST_RIVALS = 64


def doubt_rivalled(matching: Matching, wirings: tuple[Wiring, Wiring] | None) -> None:
    """`wirings` are the model's and the saved one, if both are known."""
    mine, theirs = wirings or (None, None)
    rivals = _Rivals(matching, _Layers(matching.model, mine), _Layers(matching.saved, theirs))
    rivals.doubt_misfits()
    if wirings:
        rivals.doubt_by_neighbours()


def doubt_chance_widths(matching: Matching, mine: Side, theirs: Side) -> None:
    """If only widths changed, a layer that no longer fits in its own place may fit in another by chance."""

    def without_shapes(union: Union) -> Iterable[Hashable]:
        steps = (union.sides[which].steps[item] if isinstance(item, int) else None for which, item in union.nodes)
        return (step and (step.op, step.activation, step.stride) for step in steps)

    def shapes(side: Side) -> Counter[Hashable]:
        return Counter(side.variable(name).shape for name in side.wiring.uses)

    places = same_places(mine, theirs, without_shapes) if shapes(mine) != shapes(theirs) else None
    in_place = {name: others for names, others in places or () for name in names}
    elsewhere = {
        name
        for name, others in in_place.items()
        if matching.evidence.get(name) == Evidence.WIRING and matching.counterpart(name) not in others
    }
    fitting = {
        name: [other for other in others[:_MOST_RIVALS] if can_hold(mine.variable(name), theirs.variable(other))]
        for name, others in in_place.items()
    }
    if any(name in matching.pairs and not fitting[name] for name in elsewhere):
        for name in (name for name in in_place if name in elsewhere or matching.is_open(name)):
            if options := (*filter(None, [matching.pairs.get(name)]), *matching.doubts.get(name, ()), *fitting[name]):
                matching.doubt([name], tuple(dict.fromkeys(options)))


class _Layers:
    """One side's kernels, with what lies beside and around each."""

    def __init__(self, model: Model, wiring: Wiring | None) -> None:
        self._model, self._wiring = model, wiring
        self.kernels = [
            each for each in model.variables.values() if each.role == Role.WEIGHT and len(each.shape or ()) > 1
        ]

    def activation(self, name: str) -> str | None:
        return self._wiring.first_step(name).activation if self._wiring and name in self._wiring.uses else None

    def mates(self, name: str) -> list[Variable]:
        """The weights of its layer, itself among them."""
        if self._wiring and name in self._wiring.uses:
            names = [each for _, each in self._wiring.first_step(name).weights]
        else:
            names = self._scopes.get(scope_and_leaf(name)[0], [name])
        return [self._model.variables[each] for each in names if each in self._model.variables]

    @cached_property
    def _scopes(self) -> dict[str, list[str]]:
        scopes: dict[str, list[str]] = defaultdict(list)
        for each in self._model.variables.values():
            scopes[scope_and_leaf(each.name)[0]] += [each.name] * (each.role == Role.WEIGHT)
        return {scope: names for scope, names in scopes.items() if scope and len(names) <= 4}

    @cached_property
    def neighbours(self) -> dict[str, set[tuple[str, str]]]:
        """For each layer's main weight, those of the layers before and after it."""
        found: dict[str, set[tuple[str, str]]] = defaultdict(set)
        wiring = self._wiring or Wiring([])
        for step in wiring.weighted:
            name = wiring.steps[step].weights[0][1]
            for feeder in wiring.feeders_of(wiring.producers[step]) - {name}:
                found[name].add(("before", feeder))
                found[feeder].add(("after", name))
        return found


class _Rivals:
    def __init__(self, matching: Matching, mine: _Layers, theirs: _Layers) -> None:
        self._matching, self._mine, self._theirs = matching, mine, theirs

    def _unused(self) -> list[Variable]:
        spoken_for = set(self._matching.pairs.values())
        return [each for each in self._theirs.kernels if each.name not in spoken_for and not each.idle]

    def _looks_like(self, mine: Variable, theirs: Variable) -> bool:
        activations = {self._mine.activation(mine.name), self._theirs.activation(theirs.name)} - {None}
        return can_hold(mine, theirs) and len(activations) < 2

    def doubt_misfits(self) -> None:
        """A kernel that was paired with one of another shape may instead be one that it fits, and so may its mates."""
        matching = self._matching
        mine = {name for name in matching.reshaped if matching.evidence[name] != Evidence.USER}
        theirs = {matching.reshaped[name] for name in mine}
        unfilled = [
            each
            for each in self._mine.kernels
            if each.name in mine or (matching.is_open(each.name) and each.name not in matching.doubts)
        ]
        for wanting, offered in buckets(unfilled, self._unused(), _shape) if mine else ():
            for each in wanting:
                involved = (other for other in offered[:_MOST_RIVALS] if each.name in mine or other.name in theirs)
                if fitting := [other for other in involved if self._looks_like(each, other)]:
                    self._doubt(each, fitting)

    def doubt_by_neighbours(self) -> None:
        """An unused look-alike is a rival if it lies as near to the variable's neighbours as its source does."""
        matching = self._matching
        placed = [each for each in self._mine.kernels if each.name in matching.pairs]
        placed = [each for each in placed if matching.evidence[each.name] == Evidence.WIRING]
        groups = [group for group in buckets(placed, self._unused(), _shape) if len(group[1]) <= _MOST_RIVALS]
        known = -1
        while known != len(matching.pairs):
            known = len(matching.pairs)
            for each, offered in ((each, offered) for mine, offered in groups for each in mine):
                if each.name in matching.pairs:
                    expected = self._expected_neighbours(each.name)
                    closer = (other for other in offered if self._is_as_near(other.name, each.name, expected))
                    if fitting := [other for other in closer if self._looks_like(each, other)]:
                        self._doubt(each, fitting)

    def _is_as_near(self, other: str, name: str, expected: set[tuple[str, str]]) -> bool:
        """It has a neighbour that the source lacks or, as a decoder does with an encoder, it shares one and follows."""
        around, source = self._theirs.neighbours, self._matching.pairs[name]
        in_a_row = any((side, source) in around[other] for side in ("before", "after"))
        return bool(around[other] & (expected if in_a_row else expected - around[source]))

    def _expected_neighbours(self, name: str) -> set[tuple[str, str]]:
        matching = self._matching
        return {
            (side, other)
            for side, neighbour in self._mine.neighbours[name]
            for other in matching.doubts.get(neighbour) or filter(None, [matching.counterpart(neighbour)])
        }

    def _doubt(self, kernel: Variable, rivals: Iterable[Variable]) -> None:
        """Its mates and whatever took the rivals' mates are in doubt with it."""
        matching = self._matching
        offered = [mate for rival in rivals for mate in self._theirs.mates(rival.name)]
        for each in self._mine.mates(kernel.name):
            known = [*filter(None, [matching.pairs.get(each.name)]), *matching.doubts.get(each.name, ())]
            options = known + [other.name for other in offered if can_hold(each, other)]
            if options and matching.evidence.get(each.name) != Evidence.USER and each.name not in matching.declared_new:
                matching.doubt([each.name], tuple(dict.fromkeys(options)))
        names = {other.name for other in offered}
        for name in [name for name, source in matching.pairs.items() if source in names]:
            if matching.evidence[name] != Evidence.USER:
                matching.doubt([name], (matching.pairs[name],))


def _shape(variable: Variable) -> Hashable:
    return variable.shape
