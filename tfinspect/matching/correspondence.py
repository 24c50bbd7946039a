"""What is known so far about which variable is which."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import StrEnum

from tfinspect.model import dtypes
from tfinspect.model.description import KERAS_1, THEANO, Model, Role, Variable
from tfinspect.model.names import AVERAGE_SUFFIX, Names
from tfinspect.model.tensors import fits


class Evidence(StrEnum):
    USER = "user"
    UNCHANGED = "unchanged"  # the file is what the model itself would write
    NAME = "name"
    WIRING = "wiring"
    SYMMETRY = "symmetry"  # the alternatives give the same model
    SHAPE = "shape"
    OWNER = "owner"  # it follows its weight


class Correspondence:
    """All keys are the model's variable names, and all values the saved model's."""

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

    def doubt(self, names: Iterable[str], candidates: tuple[str, ...]) -> None:
        """Take back whatever was decided for these variables."""
        for name in names:
            self.evidence.pop(name, None)
            self.taken.discard(self.pairs.pop(name, "") or self.reshaped.pop(name, ""))
            self.doubts[name] = candidates

    def reopen(self, name: str, others: Iterable[str] = ()) -> None:
        """Doubt a variable between what it has so far and these others, if that leaves any candidate."""
        source = [self.pairs[name]] if name in self.pairs else []
        if candidates := dict.fromkeys((*source, *self.doubts.get(name, ()), *others)):
            self.doubt([name], tuple(candidates))

    def doubted(self) -> set[str]:
        """The saved variables that are candidates for some variable. Thousands may share one list."""
        return {name for names in {id(each): each for each in self.doubts.values()}.values() for name in names}

    def counterpart(self, mine: str) -> str | None:
        return self.pairs.get(mine) or self.reshaped.get(mine)

    def is_open(self, mine: str) -> bool:
        is_settled = mine in self.evidence or mine in self.declared_new
        return not is_settled and not (mine in self.model.variables and self.model.variables[mine].is_unsaved)

    def open_variables(self) -> list[Variable]:
        return [each for each in self.model.variables.values() if each.role.stands_alone and self.is_open(each.name)]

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
