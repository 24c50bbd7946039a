"""Match by names and shapes: chosen names before the wiring is consulted, and the rest after."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

from tfinspect.matching.correspondence import (
    Correspondence,
    Evidence,
    buckets,
    can_hold,
    known_as,
    spellings,
    unique_pairs,
)
from tfinspect.model import dtypes
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.names import is_usual_leaf, natural_order, says_something, scope_and_leaf, usual_leaf
from tfinspect.model.tensors import Shape
from tfinspect.model.wiring import Wiring

_LONGEST_SUFFIX = 12


def match_chosen_names(matching: Correspondence, nameless: Collection[str]) -> None:
    """A chosen name that both sides have, with a fitting shape, is the user's word. The `nameless` are left open."""
    mine = _by_unique_spelling(each for each in matching.model.variables.values() if each.name not in nameless)
    theirs = _by_unique_spelling(each for each in matching.saved.variables.values() if each.role != Role.AVERAGE)
    misfits = {
        scope_and_leaf(name)[0]
        for name in mine.keys() & theirs.keys()
        if len(mine[name].shape or ()) > 1 and not can_hold(mine[name], theirs[name])
    }
    if matching.model.wiring and matching.saved.wiring:  # a bias goes with its kernel, which the wiring must place
        mine = {
            name: each
            for name, each in mine.items()
            if scope_and_leaf(name)[0] not in misfits - {""} or _usual_part(each) != "bias"
        }
    for rank in range(3):
        for variable in matching.open_variables():
            for spelling in spellings(variable)[rank : rank + 1]:
                other = theirs.get(spelling) if spelling in mine and not matching.names.is_generated(spelling) else None
                if other and other.name not in matching.taken and can_hold(variable, other):
                    matching.pair(variable.name, other.name, Evidence.NAME)


def _by_unique_spelling(variables: Iterable[Variable]) -> dict[str, Variable]:
    """A spelling that several variables have belongs to the one for which it ranks highest, if there is one such."""
    claims = defaultdict(list)
    for variable in variables:
        for rank, spelling in enumerate(dict.fromkeys(spellings(variable))):
            claims[spelling].append((min(rank, 1), variable))
    best = {
        spelling: [each for rank, each in found if rank == min(found, key=lambda claim: claim[0])[0]]
        if len(found) < 50
        else []
        for spelling, found in claims.items()
    }
    return {spelling: found[0] for spelling, found in best.items() if len(found) == 1}


def match_unchanged(matching: Correspondence) -> None:
    """A graph that is the saved one, down to the names of its ops, has every variable where it was."""

    def weights(model: Model) -> list[object]:
        return [
            (each.name, each.shape, each.constant, each.usage)
            for each in model.variables.values()
            if each.role.stands_alone
        ]

    model, saved = matching.model, matching.saved
    if saved.wiring is not None and model.wiring == saved.wiring and weights(model) == weights(saved):
        for variable in matching.open_variables():
            if variable.name not in matching.taken:
                matching.pair(variable.name, variable.name, Evidence.WIRING)


class _Look(NamedTuple):
    shape: Shape | None  # of its layer's main weight
    activation: str
    port: str
    is_lookup: bool  # as a sampled softmax treats the weights that a full one multiplies by


class Leftovers:
    """The variables that the wiring did not place, or all of them if there is none."""

    def __init__(self, matching: Correspondence, aligned: tuple[Wiring, Wiring] | None, by_position: bool) -> None:
        self._matching, self._by_position = matching, by_position
        self._aligned = dict(zip((id(matching.model), id(matching.saved)), aligned, strict=True)) if aligned else {}
        self._contested = matching.doubted()

    def match(self) -> None:
        known = -1
        while known != len(self._matching.evidence):
            known = len(self._matching.evidence)
            self._follow_layer_scopes()
            self._match_by_stems()
            self._pair(lambda each: each.usage, Evidence.WIRING, self._both_unplaced)
            self._pair(lambda each: each.constant and (each.constant, each.shape), Evidence.SHAPE, self._may_be_renamed)
            self._pair(lambda each: each.role == Role.COUNTER or None, Evidence.SHAPE, self._may_be_renamed)
            self._match_by_shape()
        self._record_doubts()
        self._doubt_foreign_cells()
        self._pair(
            known_as,
            Evidence.NAME,
            lambda mine, theirs: not can_hold(mine, theirs) and self._is_comparable(mine, theirs),
        )

    def _open(self) -> tuple[list[Variable], list[Variable]]:
        matching = self._matching
        return (
            [each for each in matching.open_variables() if each.name not in matching.doubts],
            [each for each in matching.free_variables() if each.name not in self._contested],
        )

    def _placed(self, model: Model, variable: Variable) -> bool:
        """Whether the wiring has had its say about this variable."""
        return bool(self._aligned) and variable.name in self._aligned[id(model)].uses

    def _is_comparable(self, mine: Variable, theirs: Variable) -> bool:
        return not (self._placed(self._matching.model, mine) and self._placed(self._matching.saved, theirs))

    def _both_unplaced(self, mine: Variable, theirs: Variable) -> bool:
        if self._by_position:  # which layers are listed differs from format to format
            return self._is_comparable(mine, theirs)
        return not (self._placed(self._matching.model, mine) or self._placed(self._matching.saved, theirs))

    def _may_be_renamed(self, mine: Variable, theirs: Variable) -> bool:
        """All scalars have one shape, which says nothing against two names that were both chosen."""
        chosen = not any(self._matching.names.is_generated(known_as(each)) for each in (mine, theirs))
        return self._both_unplaced(mine, theirs) and not (chosen and math.prod(mine.shape or ()) == 1)

    def _pair(
        self, feature: Callable[[Variable], Hashable], evidence: Evidence, allowed: Callable[[Variable, Variable], bool]
    ) -> None:
        for mine, theirs in unique_pairs(*self._open(), feature):
            if allowed(mine, theirs):
                self._matching.pair(mine.name, theirs.name, evidence)

    def _follow_layer_scopes(self) -> None:
        """If `dense_1/kernel` is the saved `dense/kernel`, then `dense_1/bias` is `dense/bias`."""
        matching = self._matching
        scopes = defaultdict(set)
        for mine, theirs in (matching.pairs | matching.reshaped).items():
            my_scope, their_scope = (scope_and_leaf(name)[0] for name in (mine, theirs))
            scopes[my_scope].add(their_scope)
        open_variables, free_variables = self._open()
        free = {
            (scope_and_leaf(each.name)[0], usual_leaf(scope_and_leaf(each.name)[1])): each for each in free_variables
        }
        for variable in open_variables:
            scope, leaf = scope_and_leaf(variable.name)
            if scope and len(scopes[scope]) == 1 and not says_something([leaf]) and not leaf.startswith("Variable"):
                other = free.pop((min(scopes[scope]), usual_leaf(leaf)), None)
                if other and self._is_comparable(variable, other):
                    matching.pair(variable.name, other.name, Evidence.NAME)

    def _match_by_stems(self) -> None:
        """Names that end alike, the longest endings first; then names that differ only in their last word."""
        stems = {}
        for variable in (each for side in self._open() for each in side):
            *scope, leaf = self._matching.names.stem(known_as(variable)) or ("",)
            stems[known_as(variable)] = (*scope, usual_leaf(leaf))
        longest = min(max(map(len, stems.values()), default=0), _LONGEST_SUFFIX)
        for part in [slice(None), *(slice(-length, None) for length in range(longest, 0, -1)), slice(None, -1)]:

            def words_and_shape(variable: Variable, part: slice = part) -> Hashable:
                words = stems[known_as(variable)][part]
                return (words, variable.shape) if says_something(words) else None

            self._pair(words_and_shape, Evidence.NAME, lambda a, b: self._is_comparable(a, b) and a.idle == b.idle)

    def _match_by_shape(self) -> None:
        """A shape that occurs once on each side settles it, unless two short vectors could coincide by chance."""
        matching = self._matching
        mine, theirs = self._open()
        only_renamed = Counter(each.shape for each in mine) == Counter(each.shape for each in theirs)
        widths = {length for name in matching.pairs for length in (matching.model.variables[name].shape or ())[1:]}

        def convincing(mine: Variable, theirs: Variable) -> bool:
            shape = mine.shape or ()
            supported = (
                only_renamed or len(shape) > 1 or known_as(mine) == known_as(theirs) or not widths.isdisjoint(shape)
            )
            return supported and _parts_agree(mine, theirs) and self._may_be_renamed(mine, theirs)

        def leaf_and_shape(variable: Variable) -> Hashable:
            return (leaf, variable.shape) if (leaf := _usual_part(variable)) else None

        self._pair(_shape_and_kind, Evidence.SHAPE, convincing)
        # `gamma` can only be a `gamma`, provided that the other candidates say what they are too.
        if all(map(_usual_part, (*mine, *theirs))):
            self._pair(leaf_and_shape, Evidence.SHAPE, convincing)

    def _record_doubts(self) -> None:
        kernels_first = sorted(self._open()[0], key=lambda each: len(each.shape or ()) < 2)
        for mine, theirs in buckets(kernels_first, self._matching.free_variables(), _shape_and_kind):
            theirs.sort(key=lambda each: natural_order(each.name))
            by_look: dict[Hashable, tuple[str, ...]] = {}
            for variable in mine:
                look = (
                    self._placed(self._matching.model, variable),
                    self._layer_look(self._matching.model, variable),
                    _usual_part(variable),
                )
                if look not in by_look:
                    by_look[look] = tuple(other.name for other in theirs if self._is_plausible(variable, other))
                if by_look[look]:
                    self._matching.doubts[variable.name] = by_look[look]
            self._contested.update(name for names in by_look.values() for name in names)

    def _doubt_foreign_cells(self) -> None:
        """A Keras recurrent layer is not new if the checkpoint has a cell of its size that could not be converted."""
        matching = self._matching
        foreign = [
            each
            for each in matching.free_variables()
            if not each.aliases and len(each.shape or ()) == 2 and not each.idle
        ]
        for variable in self._open()[0]:
            if variable.is_recurrent and variable.shape:
                width = variable.shape[-1]
                if cells := tuple(
                    each.name
                    for each in foreign
                    if each.shape and each.shape[1] * 12 in (width * 12, width * 8, width * 4, width * 3)
                ):
                    matching.doubts[variable.name], matching.clashes[variable.name] = cells, cells[0]

    def _is_plausible(self, mine: Variable, theirs: Variable) -> bool:
        """Whether a variable that the wiring did not match could be this one all the same, moved or rewritten."""
        model, saved = self._matching.model, self._matching.saved
        if (theirs.idle and self._placed(model, mine)) or not _parts_agree(mine, theirs):
            return False
        ours, other = self._layer_look(model, mine), self._layer_look(saved, theirs)
        return not (ours and other) or ours == other or ours.is_lookup != other.is_lookup

    def _layer_look(self, model: Model, variable: Variable) -> _Look | None:
        if not self._placed(model, variable):
            return None
        wiring = self._aligned[id(model)]
        step = wiring.first_step(variable.name)
        main = model.variables.get(step.weights[0][1], variable)
        port = wiring.uses[variable.name][0][1]
        if "/" in port:  # an inner part may have been moved out of its layer, or the class renamed
            return None
        is_norm = step.is_layer and len(main.shape or ()) == 1
        if is_norm and model is self._matching.model and self._matching.doubts.keys() & wiring.feeders(main.name):
            return None  # it is no surer to be new than the layer that it follows
        return _Look(main.shape, step.activation, port, step.op == "Gather") if step.is_layer else None


def _usual_part(variable: Variable) -> str:
    """`kernel`, `gamma` and the like, if the variable's name says which part of a layer it is."""
    leaf = scope_and_leaf(variable.name)[1]
    return usual_leaf(leaf) if is_usual_leaf(leaf) else ""


def _parts_agree(mine: Variable, theirs: Variable) -> bool:
    parts = {_usual_part(mine), _usual_part(theirs)} - {""}
    return len(parts) < 2 or parts == {"kernel", "embeddings"}


def _shape_and_kind(variable: Variable) -> Hashable:
    dtype = variable.dtype
    return variable.shape, "float" if dtypes.is_float(dtype) else dtypes.is_integer(dtype) or dtype
