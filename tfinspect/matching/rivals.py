"""After an edit, take back the answers that a variable left over on either side has as good a claim to."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import product

from tfinspect.matching.correspondence import Correspondence, Evidence, buckets, can_hold
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.wiring import Wiring

_MOST_RIVALS = 64


def doubt_rivalled(matching: Correspondence, wirings: tuple[Wiring, Wiring] | None) -> None:
    """`wirings` are the model's and the saved one, if both are known."""
    mine, theirs = wirings or (None, None)
    rivals = _Rivals(matching, _Layers(matching.model, mine), _Layers(matching.saved, theirs))
    rivals.doubt_misfits()
    if wirings:
        rivals.doubt_chained_cells()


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

    def cells_in_a_row_with(self, name: str) -> set[str]:
        """If it is a recurrent cell's kernel, those of the cells just before and after it."""
        near = self.neighbours[name] if self._is_cell(name) else ()
        return {other for _, other in near if other != name and self._is_cell(other)}

    def _is_cell(self, name: str) -> bool:
        """It feeds itself, in a loop or in more steps than the two of a tied layer."""
        return bool(self._wiring and ("before", name) in self.neighbours[name] and len(self._wiring.uses[name]) != 2)

    @cached_property
    def neighbours(self) -> dict[str, set[tuple[str, str]]]:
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
    def __init__(self, matching: Correspondence, mine: _Layers, theirs: _Layers) -> None:
        self._matching, self._mine, self._theirs = matching, mine, theirs

    def _unused(self) -> list[Variable]:
        spoken_for = set(self._matching.pairs.values())
        return [each for each in self._theirs.kernels if each.name not in spoken_for and not each.idle]

    def _is_new(self, kernel: Variable) -> bool:
        return self._matching.is_open(kernel.name) and kernel.name not in self._matching.doubts

    def _looks_like(self, mine: Variable, theirs: Variable) -> bool:
        activations = {self._mine.activation(mine.name), self._theirs.activation(theirs.name)} - {None}
        return can_hold(mine, theirs) and len(activations) < 2

    def doubt_misfits(self) -> None:
        """A kernel that was paired with one of another shape may instead be one that it fits, and so may its mates."""
        matching = self._matching
        mine = {name for name in matching.reshaped if matching.evidence[name] != Evidence.USER}
        if not mine:
            return
        theirs = {matching.reshaped[name] for name in mine}
        unfilled = [each for each in self._mine.kernels if each.name in mine or self._is_new(each)]
        for wanting, offered in buckets(unfilled, self._unused(), _shape):
            for each in wanting:
                involved = (other for other in offered[:_MOST_RIVALS] if each.name in mine or other.name in theirs)
                if fitting := [other for other in involved if self._looks_like(each, other)]:
                    self._doubt(each, fitting)

    def doubt_chained_cells(self) -> None:
        """One cell aligns with an encoder as well as with its decoder. If the other is left over, it may be either."""
        matching = self._matching
        unused = {each.name for each in self._unused()}
        new = {each.name for each in self._mine.kernels if self._is_new(each) and not each.idle}
        if not (unused or new):
            return
        for name in [each.name for each in self._mine.kernels if matching.evidence.get(each.name) == Evidence.WIRING]:
            if source := matching.pairs.get(name):
                for rival in sorted(self._theirs.cells_in_a_row_with(source) & unused):
                    self._offer(name, rival, new, unused)
                for rival in sorted(self._mine.cells_in_a_row_with(name) & new):
                    self._offer(rival, source, new, unused)

    def _offer(self, name: str, rival: str, new: set[str], unused: set[str]) -> None:
        """Doubt the cell, and the layers that feed it where the rival has a look-alike feeder, such as an embedding."""
        mine, theirs = self._matching.model.variables, self._matching.saved.variables
        if self._looks_like(mine[name], theirs[rival]):
            self._doubt(mine[name], [theirs[rival]])
            around = self._mine.neighbours[name], self._theirs.neighbours[rival]
            for (side, ours), (their_side, other) in product(*map(sorted, around)):
                is_rival = side == their_side and (ours in new or other in unused) and other in theirs
                if is_rival and self._looks_like(mine[ours], theirs[other]):
                    self._doubt(mine[ours], [theirs[other]])

    def _doubt(self, kernel: Variable, rivals: Iterable[Variable]) -> None:
        """Its mates and whatever took the rivals' mates are in doubt with it."""
        matching = self._matching
        offered = [mate for rival in rivals for mate in self._theirs.mates(rival.name)]
        for each in self._mine.mates(kernel.name):
            if matching.evidence.get(each.name) != Evidence.USER and each.name not in matching.declared_new:
                matching.reopen(each.name, (other.name for other in offered if can_hold(each, other)))
        names = {other.name for other in offered}
        for name in [name for name, source in matching.pairs.items() if source in names]:
            if matching.evidence[name] != Evidence.USER:
                matching.reopen(name)


def _shape(variable: Variable) -> Hashable:
    return variable.shape
