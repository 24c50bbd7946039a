"""A chosen name that both sides have, with a fitting shape, is the user's word."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tfinspect.matching.correspondence import Correspondence, can_hold, known_as, spellings
from tfinspect.model.description import Role, Variable
from tfinspect.model.names import is_usual_leaf, says_something, scope_and_leaf, usual_leaf

_NUMBER = re.compile(r"\d+")
_RANKS = 3  # of a variable's spellings, so many are tried


def pairs_by_chosen_names(correspondence: Correspondence, with_all_biases: bool = False) -> dict[str, str]:
    mine = _by_unique_spelling(correspondence.model.variables.values())
    theirs = _by_unique_spelling(each for each in correspondence.saved.variables.values() if each.role != Role.AVERAGE)
    if correspondence.model.wiring and correspondence.saved.wiring and not with_all_biases:
        mine = _without_biases_of_misfits(mine, theirs)
    pairs: dict[str, str] = {}
    taken = set(correspondence.taken)
    variables = correspondence.open_variables()
    for rank in range(_RANKS):
        for variable in variables:
            for spelling in spellings(variable)[rank : rank + 1]:
                if variable.name in pairs or spelling not in mine or correspondence.names.is_generated(spelling):
                    continue
                source = theirs.get(spelling)
                if source and source.name not in taken and can_hold(variable, source):
                    pairs[variable.name] = source.name
                    taken.add(source.name)
    return pairs


def _by_unique_spelling(variables: Iterable[Variable]) -> dict[str, Variable]:
    """A spelling that several variables have belongs to the one whose first spelling it is, if there is one such."""
    first, later = defaultdict(list), defaultdict(list)
    for variable in variables:
        main, *others = dict.fromkeys(spellings(variable))
        first[main].append(variable)
        for spelling in others:
            later[spelling].append(variable)
    return {spelling: holders[0] for spelling, holders in (later | first).items() if len(holders) == 1}


def _without_biases_of_misfits(mine: Mapping[str, Variable], theirs: Mapping[str, Variable]) -> dict[str, Variable]:
    """A bias goes with its kernel. If that no longer fits its name, the wiring must place both."""
    kernels = (name for name in mine.keys() & theirs.keys() if len(mine[name].shape or ()) > 1)
    scopes = {scope_and_leaf(name)[0] for name in kernels if not can_hold(mine[name], theirs[name])} - {""}
    return {
        name: variable
        for name, variable in mine.items()
        if scope_and_leaf(name)[0] not in scopes or usual_part(variable) != "bias"
    }


def possibly_renumbered(correspondence: Correspondence, named: Mapping[str, str]) -> dict[str, str]:
    """The pairs by numbered names, such as `fc2`, whose family gained or lost members."""
    families: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for side, model in enumerate((correspondence.model, correspondence.saved)) if named else ():
        for variable in model.variables.values():
            if variable.role.stands_alone:
                families[_NUMBER.sub("#", known_as(variable))][side].add(known_as(variable))
    changed = {name for mine, theirs in families.values() if mine != theirs for name in mine & theirs}
    return {name: source for name, source in named.items() if known_as(correspondence.model.variables[name]) in changed}


def pairs_under_another_scope(correspondence: Correspondence) -> dict[str, str]:
    """The chosen names that are equal without a scope around all of one side, as after `tower/` was added."""
    sides = correspondence.open_variables(), correspondence.free_variables()
    own, saved = (_without_common_scope(correspondence, side) for side in sides)
    fitting = (name for name in own if name in saved and can_hold(own[name], saved[name]))
    return {own[name].name: saved[name].name for name in fitting}


def _without_common_scope(
    correspondence: Correspondence, variables: Sequence[Variable]
) -> dict[tuple[str, ...], Variable]:
    weights = [variable for variable in variables if variable.role == Role.WEIGHT and not variable.idle]
    names = [tuple(known_as(weight).split("/")) for weight in weights]
    shared = len(os.path.commonprefix([name[:-1] for name in names]))
    return {
        name[shared:]: weight
        for name, weight in zip(names, weights, strict=True)
        if says_something(name[shared:]) and not correspondence.names.is_generated(known_as(weight))
    }


def withhold_shifted_layers(correspondence: Correspondence, named: Mapping[str, str]) -> dict[str, str]:
    """Without wiring, a layer is ambiguous if its kernel misfits its own name and fits a saved one that is left over.

    Records that, and returns the other pairs.
    """
    mine = _layers(correspondence.open_variables())
    theirs = _layers(correspondence.free_variables())
    claimed = set(named.values())
    if not mine.keys() & theirs.keys():
        return dict(named)
    spare = defaultdict(list)
    for scope, weights in theirs.items():
        if weights[0].name not in claimed:
            spare[weights[0].shape].append(scope)
    for scope, weights in mine.items():
        kernel = weights[0]
        if kernel.name in named or correspondence.names.is_generated(known_as(kernel)):
            continue
        if scope in spare.get(kernel.shape, ()):  # only the kernel's last word has changed
            continue
        family = _NUMBER.sub("#", scope)
        others = (other for other in spare.get(kernel.shape, ()) if other != scope)
        rivals = [other for other in others if (scope in theirs and other in mine) or _NUMBER.sub("#", other) == family]
        if not rivals:
            continue
        offered = [saved for other in (scope, *rivals) for saved in theirs.get(other, ())]
        for variable in weights:
            if candidates := tuple(saved.name for saved in offered if can_hold(variable, saved)):
                correspondence.doubts[variable.name] = candidates
    doubted = correspondence.doubted()
    for name, source in named.items():
        if source in doubted:
            correspondence.doubts.setdefault(name, (source,))
    return {name: source for name, source in named.items() if name not in correspondence.doubts}


def _layers(variables: Iterable[Variable]) -> dict[str, list[Variable]]:
    """The variables of each scope that holds one kernel, with that first."""
    scopes = defaultdict(list)
    for variable in sorted(variables, key=lambda each: -len(each.shape or ())):
        scopes[scope_and_leaf(known_as(variable))[0]].append(variable)
    return {
        scope: weights
        for scope, weights in scopes.items()
        if scope and sum(len(weight.shape or ()) > 1 for weight in weights) == 1
    }


def usual_part(variable: Variable) -> str:
    """`kernel`, `gamma` and the like, if the variable's name says which part of a layer it is."""
    leaf = scope_and_leaf(variable.name)[1]
    return usual_leaf(leaf) if is_usual_leaf(leaf) else ""
