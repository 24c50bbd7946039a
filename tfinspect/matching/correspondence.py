"""Which variable and which node of a model is which of the saved one."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from enum import StrEnum
from functools import cached_property

from tfinspect.model import dtypes
from tfinspect.model.description import KERAS_1, THEANO, Model, Role, Variable
from tfinspect.model.graph import Graph
from tfinspect.model.names import AVERAGE_SUFFIX, Names, scope_and_leaf
from tfinspect.model.tensors import fits

MAX_CANDIDATES = 100


class Evidence(StrEnum):
    USER = "user"
    UNCHANGED = "unchanged"  # the file is what the model itself would write
    NAME = "name"
    WIRING = "wiring"
    SYMMETRY = "symmetry"  # the alternatives give the same model
    SHAPE = "shape"
    OWNER = "owner"  # it follows its weight


class Correspondence:
    """Each variable is matched, on some evidence; or ambiguous, with candidates; or new. No answer is taken back.

    All keys are the model's variable names, and all values the saved model's.
    """

    def __init__(self, model: Model, saved: Model) -> None:
        self.model, self.saved = model, saved
        self.pairs: dict[str, str] = {}
        self.evidence: dict[str, Evidence] = {}
        self.reshaped: dict[str, str] = {}
        self.doubts: dict[str, tuple[str, ...]] = {}
        self.declared_new: set[str] = set()
        self.clashes: dict[str, str] = {}  # counterparts whose values are laid out differently
        self.taken: set[str] = set()
        self.renumbered = False  # chosen names contradict the wiring, in a way that renumbering explains
        sides = (model.variables.values(), saved.variables.values())
        names = (name for side in sides for each in side for name in spellings(each))
        self.names = Names(names, model.default_names | saved.default_names)

    def pair(self, mine: str, theirs: str, evidence: Evidence) -> None:
        """Record that these are the same variable, whether or not the values still fit."""
        if evidence != Evidence.USER and _layouts_clash(
            self.model.variables[mine], self.saved.variables[theirs], evidence
        ):
            self.evidence[mine], self.clashes[mine], self.doubts[mine] = evidence, theirs, (theirs,)
            self.taken.add(theirs)
            return
        fitting = can_hold(self.model.variables[mine], self.saved.variables[theirs])
        (self.pairs if fitting else self.reshaped)[mine] = theirs
        self.evidence[mine] = evidence
        self.taken.add(theirs)
        self.doubts.pop(mine, None)

    def pair_all(self, pairs: Mapping[str, str], evidence: Evidence) -> None:
        """Only the user may give one saved variable to several."""
        for mine, theirs in pairs.items():
            if evidence == Evidence.USER or (self.is_open(mine) and theirs not in self.taken):
                self.pair(mine, theirs, evidence)

    def may_pair(self, mine: str, theirs: str) -> bool:
        saved = self.saved.variables.get(theirs)
        is_free = saved is not None and saved.role.stands_alone and theirs not in self.taken
        return is_free and self.stands_alone(mine) and self.is_open(mine)

    def stands_alone(self, mine: str) -> bool:
        return mine in self.model.variables and self.model.variables[mine].role.stands_alone

    def candidates(self, mine: str) -> tuple[str, ...]:
        """For an ambiguous weight, the likeliest sources and then every other saved one that fits and is not taken."""
        likeliest, variable = self.doubts.get(mine, ()), self.model.variables[mine]
        if not likeliest or mine in self.clashes or len(likeliest) >= MAX_CANDIDATES:
            return likeliest
        if not variable.role.stands_alone:
            return likeliest
        others = self._free_by_form.get(self._form(self.saved.variables[likeliest[0]]), [])
        return tuple(dict.fromkeys([*likeliest, *others[:MAX_CANDIDATES]]))

    @cached_property
    def _free_by_form(self) -> dict[Hashable, list[str]]:
        """To be asked once the matching is done."""
        free = defaultdict(list)
        for variable in self.free_variables():
            free[self._form(variable)].append(variable.name)
        return free

    def _form(self, saved: Variable) -> Hashable:
        uses = self.saved.wiring.uses.get(saved.name) if self.saved.wiring else None
        part = scope_and_leaf(saved.name)[1] if saved.aliases else ""
        return saved.shape, saved.dtype, saved.idle, scope_and_leaf(uses[0][1])[1] if uses else part

    @cached_property
    def graphs(self) -> tuple[Graph, Graph] | None:
        """The saved graph and the model's, if both are known and can be compared node by node."""
        saved, mine = self.saved.wiring, self.model.wiring
        if saved is None or mine is None or saved.dialect != mine.dialect or not (saved.graph and mine.graph):
            return None
        return saved.graph, mine.graph

    @cached_property
    def nodes(self) -> dict[int, int]:
        """For each saved node that has a counterpart in the model's graph, that one. It starts from the variables."""
        from tfinspect.matching.node_pairing import pair_nodes

        return pair_nodes(*self.graphs, self.identity_of_saved, self.identity) if self.graphs else {}

    def identity(self, mine: str) -> Hashable:
        """Equals `identity_of_saved` of its counterpart. None while that is not known."""
        return self.counterpart(mine) or (("new", mine) if mine in self.declared_new else None)

    def identity_of_saved(self, theirs: str) -> Hashable:
        return theirs if theirs in self.taken else None

    def doubted(self) -> set[str]:
        """The saved variables that are candidates for some variable. Thousands may share one list."""
        return {name for names in {id(each): each for each in self.doubts.values()}.values() for name in names}

    def counterpart(self, mine: str) -> str | None:
        return self.pairs.get(mine) or self.reshaped.get(mine)

    def is_open(self, mine: str) -> bool:
        is_settled = mine in self.evidence or mine in self.declared_new
        return not is_settled and not (mine in self.model.variables and self.model.variables[mine].is_unsaved)

    def open_variables(self) -> list[Variable]:
        """Those that have no answer yet, not even `ambiguous`."""
        standing = (variable for variable in self.model.variables.values() if variable.role.stands_alone)
        return [variable for variable in standing if self.is_open(variable.name) and variable.name not in self.doubts]

    def free_variables(self) -> list[Variable]:
        return [
            each for each in self.saved.variables.values() if each.role.stands_alone and each.name not in self.taken
        ]


def spellings(variable: Variable) -> tuple[str, ...]:
    """The names that identify a variable. A `var_list` can save it under another than its own, which counts first."""
    if variable.aliases or variable.key is None or not variable.role.stands_alone:
        return variable.aliases or (variable.name,)
    return variable.key.removesuffix(AVERAGE_SUFFIX), variable.name


def known_as(variable: Variable) -> str:
    return spellings(variable)[0]


def _layouts_clash(mine: Variable, theirs: Variable, evidence: Evidence) -> bool:
    """Whether the shapes fit by chance alone. Within Keras, or under a chosen name, another use is an edit."""
    if mine.layout == theirs.layout or not can_hold(mine, theirs):
        return False
    if KERAS_1 in theirs.layout or THEANO in theirs.layout:  # which would have been converted, if that were certain
        return True
    if mine.is_recurrent or theirs.is_recurrent:
        other = theirs if mine.is_recurrent else mine
        return bool(other.layout) or not other.aliases
    vouched = (mine.aliases and theirs.aliases) or (
        evidence == Evidence.NAME and not mine.aliases and not theirs.aliases
    )
    known = {mine.layout, theirs.layout}
    return "" not in known and not (vouched and known <= {"plain", "transposed", "channels-first"})


def can_hold(mine: Variable, theirs: Variable) -> bool:
    if Role.TABLE in (mine.role, theirs.role):
        return mine.role == theirs.role and mine.dtype == theirs.dtype
    same_size = mine.reshapes and math.prod(mine.shape or ()) == math.prod(theirs.shape or ())
    return (same_size or fits(mine.shape, theirs.shape)) and dtypes.convertible(mine.dtype, theirs.dtype)


def buckets(
    mine: Iterable[Variable], theirs: Iterable[Variable], feature: Callable[[Variable], Hashable]
) -> Iterator[tuple[list[Variable], list[Variable]]]:
    """Both sides' variables, grouped by a feature. None is no feature."""
    groups: dict[Hashable, tuple[list[Variable], list[Variable]]] = defaultdict(lambda: ([], []))
    for side, variables in enumerate((mine, theirs)):
        for variable in variables:
            groups[feature(variable)][side].append(variable)
    return (group for key, group in groups.items() if key is not None and all(group))


def unique_pairs(
    mine: Iterable[Variable], theirs: Iterable[Variable], feature: Callable[[Variable], Hashable]
) -> list[tuple[Variable, Variable]]:
    return [(left[0], right[0]) for left, right in buckets(mine, theirs, feature) if len(left) == len(right) == 1]
