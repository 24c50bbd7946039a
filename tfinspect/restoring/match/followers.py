"""Optimizer state and moving averages go where their weights go."""

from collections import defaultdict

from tfinspect.core.model import Role, Variable
from tfinspect.core.names import split_counter
from tfinspect.restoring.match.state import Evidence, Matching


def match_followers(matching: Matching) -> None:
    companions = defaultdict(list)
    for variable in matching.saved.variables.values():
        if variable.role in (Role.SLOT, Role.AVERAGE) and variable.owners:
            companions[variable.owners[0]].append(variable)

    def companion(mine: Variable, owner: str | None) -> str | None:
        found = [other for other in companions.get(owner or "", ()) if _same_slot(mine, other)]
        return min(found, key=lambda other: other.slot != mine.slot).name if found else None

    followers = [each for each in matching.model.variables.values() if not each.role.stands_alone]
    shared = []
    for variable in (each for each in followers if matching.is_open(each.name)):
        if (
            variable.role not in (Role.SLOT, Role.AVERAGE)
            or not variable.owners
            or (variable.aliases and not companions.get(matching.counterpart(variable.owners[0]) or ""))
        ):
            shared.append(variable)
        elif theirs := companion(variable, matching.counterpart(variable.owners[0])):
            matching.pair(variable.name, theirs, Evidence.OWNER)
        else:
            options = (companion(variable, owner) for owner in matching.doubts.get(variable.owners[0], ())[:100])
            if candidates := tuple(filter(None, options)):
                matching.doubts[variable.name] = candidates
    _match_shared_state(matching, shared)


def _same_slot(mine: Variable, theirs: Variable) -> bool:
    """Never one optimizer's slot for another's, even under the same name."""
    if mine.role != theirs.role:
        return False
    if mine.optimizer and theirs.optimizer:
        return _same_optimizer(mine, theirs) and _position(mine.slot) == _position(theirs.slot)
    return mine.slot == theirs.slot


def _same_optimizer(mine: Variable, theirs: Variable) -> bool:
    return len({mine.optimizer, theirs.optimizer} - {"", "optimizer"}) < 2


def _position(slot: str) -> int | str:
    """Which of an optimizer's slots this is, whatever the optimizer was named."""
    return slot.partition("/")[2] or split_counter(slot)[1]


def _match_shared_state(matching: Matching, variables: list[Variable]) -> None:
    """State such as `beta1_power` follows the weights that its optimizer trains."""
    by_slot = defaultdict(list)
    for other in matching.saved.variables.values():
        if other.role == Role.OPTIMIZER or (not other.role.stands_alone and not other.owners):
            by_slot[other.slot].append(other)
    weights_stayed = all(
        matching.model.variables[mine].key == matching.saved.variables[theirs].key
        for mine, theirs in matching.pairs.items()
    )
    by_key = {other.key: other for other in matching.saved.variables.values() if not other.role.stands_alone}
    for variable in variables:
        stock = by_key.get(variable.key) if variable.key else None
        if stock and (
            variable.role == Role.METADATA or (weights_stayed and variable.aliases and _same_optimizer(variable, stock))
        ):
            matching.pair(variable.name, stock.name, Evidence.NAME)
            continue
        options = [other for other in by_slot[variable.slot] if other.shape == variable.shape]
        sources = {
            name for owner in variable.owners for name in matching.doubts.get(owner, [matching.counterpart(owner)])
        }
        if variable.owners and all(other.owners for other in options):
            options = [other for other in options if not sources.isdisjoint(other.owners)]
        if len(options) > 1 or (variable.shape and not weights_stayed):
            named = [other for other in options if other.key == variable.key]
            if weights_stayed and named:
                matching.pair(variable.name, named[0].name, Evidence.NAME)
            elif len(options) > 1:
                matching.doubts[variable.name] = tuple(other.name for other in options)
        elif options:
            matching.pair(variable.name, options[0].name, Evidence.OWNER)
