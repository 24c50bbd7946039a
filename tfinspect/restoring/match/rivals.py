"""After an edit, take back the answers that a variable left over on either side has as good a claim to."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from tfinspect.core.model import Model, Role, Variable
from tfinspect.core.names import scope_and_leaf
from tfinspect.core.wiring import Wiring
from tfinspect.restoring.match.state import Evidence, Matching, buckets, can_hold

_MOST_RIVALS = 64


def doubt_rivalled(matching: Matching, wirings: tuple[Wiring, Wiring] | None) -> None:
    """`wirings` are the model's and the saved one, if both are known."""
    mine, theirs = wirings or (None, None)
    rivals = _Rivals(matching, _Layers(matching.model, mine), _Layers(matching.saved, theirs))
    rivals.doubt_misfits()
    if wirings:
        rivals.doubt_by_neighbours()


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

    def around(self, name: str, images: Mapping[str, Sequence[str]]) -> set[tuple[str, str]]:
        """What its neighbours are, or may be, on the other side."""
        return {(side, image) for side, neighbour in self._neighbours[name] for image in images.get(neighbour, ())}

    def as_near(self, others: Sequence[Variable], chosen: str, wanted: set[tuple[str, str]]) -> Iterator[Variable]:
        """Those with a wanted neighbour that the chosen one lacks, and cells in a row with it that share one."""
        for other in others[:_MOST_RIVALS]:
            near = self._neighbours[other.name]
            in_a_row = any((side, chosen) in near for side in ("before", "after")) and self.is_in_a_loop(chosen)
            if near & (wanted if in_a_row else wanted - self._neighbours[chosen]):
                yield other

    def is_in_a_loop(self, name: str) -> bool:
        """Whether it feeds itself, in a loop or an unrolled cell."""
        return ("before", name) in self._neighbours[name]

    @cached_property
    def _neighbours(self) -> dict[str, set[tuple[str, str]]]:
        """For each layer's main weight, those of the layers before and after it."""
        found: dict[str, set[tuple[str, str]]] = defaultdict(set)
        wiring = self._wiring or Wiring([])
        for step in wiring.weighted:
            name = wiring.steps[step].weights[0][1]
            for feeder in wiring.feeders_of(wiring.producers[step]):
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
        """A look-alike that is left over on either side is a rival, if it lies as near to the right neighbours."""
        matching, mine, theirs = self._matching, self._mine, self._theirs
        placed = [each for each in mine.kernels if each.name in matching.pairs]
        placed = [each for each in placed if matching.evidence[each.name] == Evidence.WIRING]
        new = [each for each in mine.kernels if matching.is_open(each.name) and each.name not in matching.doubts]
        unused, added = (
            {each.name: others for group, others in buckets(placed, rest, _shape) for each in group}
            for rest in (self._unused(), [each for each in new if not each.idle])
        )
        known = -1
        while (unused or added) and known != len(matching.pairs):
            known, forward, backward = len(matching.pairs), self._options(), defaultdict(list)
            for name, other in ((name, other) for name, others in forward.items() for other in others):
                backward[other].append(name)
            for each in (each for each in placed if each.name in matching.pairs):
                source = matching.saved.variables[matching.pairs[each.name]]
                nearer = theirs.as_near(unused.get(each.name, ()), source.name, mine.around(each.name, forward))
                if fitting := [other for other in nearer if self._looks_like(each, other)]:
                    self._doubt(each, fitting)
                wanted = theirs.around(source.name, backward)
                if not mine.is_in_a_loop(each.name):  # an inserted layer takes over a neighbour anyway
                    wanted = {(side, name) for side, name in wanted if name in matching.doubts}
                nearer = mine.as_near(added.get(each.name, ()), each.name, wanted)
                for rival in (other for other in nearer if self._looks_like(other, source)):
                    self._doubt(rival, [source])

    def _options(self) -> dict[str, Sequence[str]]:
        matching = self._matching
        few = {name: others[:_MOST_RIVALS] for name, others in matching.doubts.items()}
        return {**few, **{name: [other] for name, other in (matching.pairs | matching.reshaped).items()}}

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
