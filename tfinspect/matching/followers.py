"""Optimizer state and moving averages go where their weights go."""

from collections import Counter, defaultdict

from tfinspect.matching.correspondence import Correspondence, Evidence
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.names import scope_and_leaf, split_counter


def match_followers(correspondence: Correspondence) -> None:
    companions = defaultdict(list)
    for variable in _followers(correspondence.saved):
        if variable.role in (Role.SLOT, Role.AVERAGE) and variable.owners:
            companions[variable.owners[0]].append(variable)

    rivals = Counter(
        (each.owners[:1], each.optimizer, each.position)
        for each in correspondence.model.variables.values()
        if each.team
    )

    def companions_for(mine: Variable, owner: str | None) -> list[str]:
        """Where two optimizers train one weight, each is known by the set of weights that it trains."""
        found = [other for other in companions.get(owner or "", ()) if _same_slot(mine, other)]
        if (
            mine.team
            and all(other.team for other in found)
            and max(len(found), rivals[mine.owners, mine.optimizer, mine.position]) > 1
        ):
            found = [other for other in found if _same_team(correspondence, mine.team, other.team)] or found * (
                len(found) > 1
            )
        named = [other for other in found if other.slot == mine.slot]
        return [other.name for other in (named if named and len({other.team for other in found}) == 1 else found)]

    followers = _followers(correspondence.model)
    shared = []
    for variable in (each for each in followers if correspondence.is_open(each.name)):
        owner = correspondence.counterpart(variable.owners[0]) if variable.owners else None
        if (
            variable.role not in (Role.SLOT, Role.AVERAGE)
            or not variable.owners
            or (variable.aliases and owner not in companions)
        ):
            shared.append(variable)
        elif len(found := companions_for(variable, owner)) == 1:
            correspondence.pair(variable.name, found[0], Evidence.OWNER)
        elif found := found or [
            name
            for each in correspondence.doubts.get(variable.owners[0], ())[:100]
            for name in companions_for(variable, each)
        ]:
            correspondence.doubts[variable.name] = tuple(found)
    _match_shared_state(correspondence, shared)


def _followers(model: Model) -> list[Variable]:
    """Without tables and the state that is stored as a list, which have rules of their own."""
    listed = {each.name for optimizer in model.optimizers for each in optimizer.state}
    return [
        each
        for each in model.variables.values()
        if not each.role.stands_alone and each.role != Role.TABLE and each.name not in listed
    ]


def _same_team(correspondence: Correspondence, mine: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """Weights that were added or removed do not count."""
    return {correspondence.counterpart(name) for name in mine} - {None} == correspondence.taken.intersection(theirs)


def _same_slot(mine: Variable, theirs: Variable) -> bool:
    """Never one optimizer's slot for another's, even under the same name."""
    if mine.role != theirs.role:
        return False
    if mine.position is not None and theirs.position is not None:
        return (mine.optimizer, mine.position) == (theirs.optimizer, theirs.position)
    if mine.optimizer and theirs.optimizer:
        return _same_optimizer(mine, theirs) and _position(mine.slot) == _position(theirs.slot)
    return mine.slot == theirs.slot


def _same_optimizer(mine: Variable, theirs: Variable) -> bool:
    return len({mine.optimizer, theirs.optimizer} - {"", "optimizer"}) < 2


def _position(slot: str) -> int | str:
    """Which of an optimizer's slots this is, whatever the optimizer was named."""
    return slot.partition("/")[2] or split_counter(slot)[1]


def _match_shared_state(correspondence: Correspondence, variables: list[Variable]) -> None:
    """State such as `beta1_power` follows the weights that its optimizer trains."""
    by_slot = defaultdict(list)
    followers = _followers(correspondence.saved)
    for other in followers:
        if other.role == Role.OPTIMIZER or not other.owners:
            by_slot[scope_and_leaf(other.slot)[1]].append(other)
    weights_stayed = all(
        correspondence.model.variables[mine].key == correspondence.saved.variables[theirs].key
        for mine, theirs in correspondence.pairs.items()
    )
    by_key = {other.key: other for other in followers}
    for variable in variables:
        stock = by_key.get(variable.key) if variable.key else None
        if stock and (
            variable.role == Role.METADATA or (weights_stayed and variable.aliases and _same_optimizer(variable, stock))
        ):
            correspondence.pair(variable.name, stock.name, Evidence.NAME)
            continue
        alike = by_slot[scope_and_leaf(variable.slot)[1]]
        options = [other for other in alike if other.shape == variable.shape and _same_optimizer(variable, other)]
        sources = {
            name
            for owner in variable.owners
            for name in correspondence.doubts.get(owner, [correspondence.counterpart(owner)])
        }
        if variable.owners and all(other.owners for other in options):
            options = [other for other in options if not sources.isdisjoint(other.owners)]
            if len(options) > 1 or any(
                each.slot == variable.slot and each is not variable and variable.owners[0] in each.owners
                for each in variables[:100]
            ):
                options = [
                    other for other in options if _same_team(correspondence, variable.owners, other.owners)
                ] or options * (len(options) > 1)
        if len(options) > 1 or (variable.shape and not weights_stayed):
            named = [other for other in options if other.key == variable.key]
            if weights_stayed and named:
                correspondence.pair(variable.name, named[0].name, Evidence.NAME)
            elif len(options) > 1 and variable.role != Role.METADATA:
                correspondence.doubts[variable.name] = tuple(other.name for other in options)
        elif options:
            correspondence.pair(variable.name, options[0].name, Evidence.OWNER)
