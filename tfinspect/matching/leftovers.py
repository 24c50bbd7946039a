"""Match what the wiring did not place, or everything if there is none, by scopes, parts of names and shapes."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from tfinspect.matching.by_name import usual_part
from tfinspect.matching.correspondence import Correspondence, Evidence, buckets, can_hold, known_as, unique_pairs
from tfinspect.matching.sides import Side
from tfinspect.model import dtypes
from tfinspect.model.description import Role, Variable
from tfinspect.model.names import natural_order, says_something, scope_and_leaf, usual_leaf
from tfinspect.model.tensors import Shape

_LONGEST_SUFFIX = 12


class Leftovers:
    """The variables that the wiring did not place, or all of them if there is none."""

    def __init__(self, correspondence: Correspondence, sides: tuple[Side, Side] | None) -> None:
        """`sides` are the model's and the saved one, if the wiring has had its say."""
        self._correspondence = correspondence
        self._mine = sides[0] if sides else None
        self._theirs = sides[1] if sides else None
        self._contested = correspondence.doubted()

    def match(self) -> None:
        known = -1
        while known != len(self._correspondence.evidence):
            known = len(self._correspondence.evidence)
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
        correspondence = self._correspondence
        return (
            correspondence.open_variables(),
            [each for each in correspondence.free_variables() if each.name not in self._contested],
        )

    def _is_comparable(self, mine: Variable, theirs: Variable) -> bool:
        return not (_place(self._mine, mine) and _place(self._theirs, theirs))

    def _both_unplaced(self, mine: Variable, theirs: Variable) -> bool:
        if self._mine and self._mine.is_list:  # which layers are listed differs from format to format
            return self._is_comparable(mine, theirs)
        return not (_place(self._mine, mine) or _place(self._theirs, theirs))

    def _may_be_renamed(self, mine: Variable, theirs: Variable) -> bool:
        """All scalars have one shape, which says nothing against two names that were both chosen."""
        chosen = not any(self._correspondence.names.is_generated(known_as(each)) for each in (mine, theirs))
        return self._both_unplaced(mine, theirs) and not (chosen and math.prod(mine.shape or ()) == 1)

    def _pair(
        self, feature: Callable[[Variable], Hashable], evidence: Evidence, allowed: Callable[[Variable, Variable], bool]
    ) -> None:
        for mine, theirs in unique_pairs(*self._open(), feature):
            if allowed(mine, theirs):
                self._correspondence.pair(mine.name, theirs.name, evidence)

    def _follow_layer_scopes(self) -> None:
        """If `dense_1/kernel` is the saved `dense/kernel`, then `dense_1/bias` is `dense/bias`."""
        correspondence = self._correspondence
        scopes = defaultdict(set)
        for mine, theirs in (correspondence.pairs | correspondence.reshaped).items():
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
                    correspondence.pair(variable.name, other.name, Evidence.NAME)

    def _match_by_stems(self) -> None:
        """Names that end alike, the longest endings first; then names that differ only in their last word."""
        stems = {}
        for variable in (each for side in self._open() for each in side):
            *scope, leaf = self._correspondence.names.stem(known_as(variable)) or ("",)
            stems[known_as(variable)] = (*scope, usual_leaf(leaf))
        longest = min(max(map(len, stems.values()), default=0), _LONGEST_SUFFIX)
        for part in [slice(None), *(slice(-length, None) for length in range(longest, 0, -1)), slice(None, -1)]:

            def words_and_shape(variable: Variable, part: slice = part) -> Hashable:
                words = stems[known_as(variable)][part]
                return (words, variable.shape) if says_something(words) else None

            self._pair(words_and_shape, Evidence.NAME, lambda a, b: self._is_comparable(a, b) and a.idle == b.idle)

    def _match_by_shape(self) -> None:
        """A shape that occurs once on each side settles it, unless two short vectors could coincide by chance."""
        correspondence = self._correspondence
        mine, theirs = self._open()
        only_renamed = Counter(each.shape for each in mine) == Counter(each.shape for each in theirs)
        widths = {
            length for name in correspondence.pairs for length in (correspondence.model.variables[name].shape or ())[1:]
        }

        def convincing(mine: Variable, theirs: Variable) -> bool:
            shape = mine.shape or ()
            supported = (
                only_renamed or len(shape) > 1 or known_as(mine) == known_as(theirs) or not widths.isdisjoint(shape)
            )
            return supported and _parts_agree(mine, theirs) and self._may_be_renamed(mine, theirs)

        def leaf_and_shape(variable: Variable) -> Hashable:
            return (leaf, variable.shape) if (leaf := usual_part(variable)) else None

        self._pair(_shape_and_kind, Evidence.SHAPE, convincing)
        # `gamma` can only be a `gamma`, provided that the other candidates say what they are too.
        if all(map(usual_part, (*mine, *theirs))):
            self._pair(leaf_and_shape, Evidence.SHAPE, convincing)

    def _record_doubts(self) -> None:
        kernels_first = sorted(self._open()[0], key=lambda each: len(each.shape or ()) < 2)
        for mine, theirs in buckets(kernels_first, self._correspondence.free_variables(), _shape_and_kind):
            theirs.sort(key=lambda each: natural_order(each.name))
            by_look: dict[Hashable, tuple[str, ...]] = {}
            for variable in mine:
                place = _place(self._mine, variable)
                look = place, usual_part(variable), bool(place and self._correspondence.is_open(place.main))
                if look not in by_look:
                    by_look[look] = tuple(other.name for other in theirs if self._is_plausible(variable, other))
                if by_look[look]:
                    self._correspondence.doubts[variable.name] = by_look[look]
            self._contested.update(name for names in by_look.values() for name in names)

    def _doubt_foreign_cells(self) -> None:
        """A Keras recurrent layer is not new if the checkpoint has a cell of its size that could not be converted."""
        correspondence = self._correspondence
        foreign = [
            each
            for each in correspondence.free_variables()
            if not each.aliases and len(each.shape or ()) == 2 and not each.idle
        ]
        for variable in self._open()[0]:
            if variable.is_recurrent and variable.shape:
                cells = tuple(saved.name for saved in foreign if _could_be_fused_gates(saved, variable.shape[-1]))
                if cells:
                    correspondence.doubts[variable.name] = cells
                    correspondence.clashes[variable.name] = cells[0]

    def _is_plausible(self, mine: Variable, theirs: Variable) -> bool:
        """Whether a variable that the wiring did not match could be this one all the same, in a rewritten layer."""
        place, saved_place = _place(self._mine, mine), _place(self._theirs, theirs)
        if (theirs.idle and place) or not _parts_agree(mine, theirs):
            return False
        if not place or not saved_place or "/" in place.port + saved_place.port:  # an inner part may have moved out
            return True
        if (place.op, place.port) == (saved_place.op, saved_place.port):  # the search has weighed that
            return False
        is_written_out = not (place.is_layer and saved_place.is_layer) and self._has_its_kernel(mine, theirs)
        is_lookup_on_one_side = (place.op == "Gather") != (saved_place.op == "Gather")  # as in a sampled softmax
        return is_written_out or is_lookup_on_one_side or replace(place, op=saved_place.op) == saved_place

    def _has_its_kernel(self, mine: Variable, theirs: Variable) -> bool:
        """A bias whose kernel is new, or is gone, is so too."""
        place, saved_place = _place(self._mine, mine), _place(self._theirs, theirs)
        known = self._correspondence
        if place and len(place.shape) > len(mine.shape or ()):
            return place.main in known.evidence or place.main in known.doubts
        if saved_place and len(saved_place.shape) > len(theirs.shape or ()):
            return saved_place.main in known.taken or saved_place.main in self._contested
        return True


@dataclass(frozen=True)
class _Place:
    op: str
    port: str
    is_layer: bool
    activation: str
    shape: Shape  # of its layer's main weight
    main: str = field(compare=False)  # and that weight's name


def _place(side: Side | None, variable: Variable) -> _Place | None:
    """None if the wiring has had no say about this variable."""
    if side is None or variable.name not in side.wiring.uses:
        return None
    index, port = side.wiring.uses[variable.name][0]
    step = side.steps[index]
    main = side.variable(step.weights[0][1])
    return _Place(step.op, port, step.is_layer, step.activation, main.shape or (), main.name)


def _could_be_fused_gates(saved: Variable, columns: int) -> bool:
    """Whether a matrix could hold all of a cell's gates, two or one of a GRU's three, or one of an LSTM's four."""
    width = (saved.shape or (0,))[-1]
    return columns in (width, 3 * width, 4 * width) or 2 * columns == 3 * width


def _parts_agree(mine: Variable, theirs: Variable) -> bool:
    parts = {usual_part(mine), usual_part(theirs)} - {""}
    return len(parts) < 2 or parts == {"kernel", "embeddings"}


def _shape_and_kind(variable: Variable) -> Hashable:
    dtype = variable.dtype
    return variable.shape, "float" if dtypes.is_float(dtype) else dtypes.is_integer(dtype) or dtype
