"""Match the state of optimizers that store it as one plain list.

A slot goes where its weight goes, and only into a slot of the same kind. Where the file does not say which weight a
slot serves, the model's own list is the guide: leave out the slots of new weights, and if what remains has exactly the
saved shapes, the two lists correspond. Saved over `a, b` and now built over `a, new, b`:

    model   m(a) v(a) m(new) v(new) m(b) v(b)
    saved   2    3                  4    5
"""

from collections import defaultdict
from collections.abc import Sequence

from tfinspect.matching.correspondence import Correspondence, Evidence
from tfinspect.model.description import ListedState, Model, StateList, Variable
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.tensors import fits


def match_state_lists(correspondence: Correspondence) -> None:
    free = list(correspondence.saved.optimizers)
    for mine in correspondence.model.optimizers:
        if (theirs := _saved_optimizer(correspondence, mine, free)) is not None:
            free.remove(theirs)
            _match_lists(correspondence, mine, theirs)


def _saved_optimizer(correspondence: Correspondence, mine: StateList, free: Sequence[StateList]) -> StateList | None:
    """The one that trained the same weights or, failing that, the one in the same place or the only one."""
    options = [theirs for theirs in free if mine.could_be(theirs)]
    sources = {correspondence.counterpart(name) for name in mine.owners}
    options = [theirs for theirs in options if not (mine.owners and theirs.owners) or sources & set(theirs.owners)]
    if len(options) > 1:
        options = [theirs for theirs in options if sources & set(theirs.owners)] or options
    rivals = [other for other in correspondence.model.optimizers if other is not mine and other.could_be(mine)]
    if len(options) == 1 and (not rivals or (mine.owners and options[0].owners)):
        return options[0]
    return next((theirs for theirs in options if theirs.path == mine.path), None)


def _match_lists(correspondence: Correspondence, mine: StateList, theirs: StateList) -> None:
    unplaced = _slots_without_owner(correspondence, theirs)
    trusts_owners = theirs.is_certain or mine.in_model_order
    pairs = None
    if _weights_stayed(correspondence, mine) and not (theirs.is_certain and mine.owners and theirs.owners):
        pairs = _by_place(correspondence, mine, theirs)
    if pairs is None and (unplaced or not trusts_owners) and _kept_their_order(correspondence, mine):
        pairs = _by_place(correspondence, mine, theirs)
    if pairs is None:
        pairs = _scalars(correspondence, mine, theirs) | (
            _by_owner(correspondence, mine, theirs) if trusts_owners else {}
        )
        _doubt_the_rest(correspondence, mine, theirs, pairs, has_unplaced=unplaced or not trusts_owners)
    for name, source in pairs.items():
        if correspondence.is_open(name):
            correspondence.pair(name, source, Evidence.OWNER)


def _slots_without_owner(correspondence: Correspondence, optimizer: StateList) -> bool:
    return any(not each.owner and correspondence.saved.variables[each.name].shape for each in optimizer.state)


def _weights_stayed(correspondence: Correspondence, mine: StateList) -> bool:
    """Whether every weight that has saved values gets them from the stock loader."""
    weights = mine.owners or [name for name, each in correspondence.model.variables.items() if each.role.stands_alone]
    return correspondence.doubts.keys().isdisjoint(weights) and all(
        correspondence.model.variables[name].key == correspondence.saved.variables[correspondence.pairs[name]].key
        for name in weights
        if name in correspondence.pairs
    )


def _kept_their_order(correspondence: Correspondence, mine: StateList) -> bool:
    """Whether the trained weights are all placed, in an order that the saved layers' positions allow."""
    if not mine.owners or not correspondence.doubts.keys().isdisjoint(mine.owners):
        return False
    places = {
        name: ((layer.holder, layer.nesting, layer.kind, layer.role), number)
        for number, layer in enumerate(correspondence.saved.listed)
        for _, name in layer.weights
    }
    positions = defaultdict(list)
    for source in map(correspondence.counterpart, mine.owners):
        if source in places:
            chain, number = places[source]
            positions[chain].append(number)
    return all(numbers == sorted(numbers) for numbers in positions.values())


def _by_place(correspondence: Correspondence, mine: StateList, theirs: StateList) -> dict[str, str] | None:
    """Pair the lists one to one, without the slots of weights that were not saved or not trained."""
    saved = [each for each in mine.state if not each.owner or correspondence.counterpart(each.owner)]
    trained = [each for each in saved if not _was_frozen(correspondence, each.owner)]
    # Where one layer was frozen and now another is, the lists have one form and serve different weights.
    trains_others = len(mine.owners) == len(theirs.owners) and any(
        _was_frozen(correspondence, name) and correspondence.counterpart(name) not in theirs.owners
        for name in mine.owners
    )
    for state in (trained,) if trains_others else (trained, saved, mine.state):
        if len(state) == len(theirs.state):
            pairs = list(zip(state, theirs.state, strict=True))
            if all(_agree(correspondence, own, other) for own, other in pairs):
                return {
                    own.name: other.name for own, other in pairs if not own.owner or own.owner in correspondence.pairs
                }
    return None


def _was_frozen(correspondence: Correspondence, weight: str) -> bool:
    source = correspondence.counterpart(weight)
    return source is not None and not correspondence.saved.variables[source].trainable


def _agree(correspondence: Correspondence, mine: ListedState, theirs: ListedState) -> bool:
    if mine.kind and theirs.kind and mine.kind != theirs.kind:
        return False
    if mine.owner and mine.owner not in correspondence.pairs:  # it starts afresh, and may have changed shape
        return True
    return fits(correspondence.model.variables[mine.name].shape, correspondence.saved.variables[theirs.name].shape)


def _by_owner(correspondence: Correspondence, mine: StateList, theirs: StateList) -> dict[str, str]:
    saved_slots = theirs.slots_by_owner
    pairs = {}
    for owner, slots in mine.slots_by_owner.items():
        others = saved_slots.get(correspondence.counterpart(owner) or "", [])
        pairs.update(_same_kinds(slots, others))
    return pairs


def _same_kinds(mine: Sequence[ListedState], theirs: Sequence[ListedState]) -> dict[str, str]:
    """Pair one weight's slots by their kinds or, if those are not all known, where both lists have the same form."""
    by_kind = {slot.kind: slot.name for slot in theirs}
    if all(slot.kind for slot in (*mine, *theirs)) and len(by_kind) == len(theirs):
        return {slot.name: by_kind[slot.kind] for slot in mine if slot.kind in by_kind}
    if [slot.block for slot in mine] != [slot.block for slot in theirs]:
        return {}
    pairs = list(zip(mine, theirs, strict=True))
    if any(own.kind and other.kind and own.kind != other.kind for own, other in pairs):
        return {}
    return {own.name: other.name for own, other in pairs}


def _scalars(correspondence: Correspondence, mine: StateList, theirs: StateList) -> dict[str, str]:
    """They correspond in order if both optimizers have as many. Otherwise the step does, and those of one name."""
    own, other = _unowned_scalars(correspondence.model, mine), _unowned_scalars(correspondence.saved, theirs)
    if len(own) == len(other):
        return {variable.name: source.name for variable, source in zip(own, other, strict=True)}
    by_name = {scope_and_leaf(source.slot)[1]: source.name for source in other}
    names = {variable.name: scope_and_leaf(variable.slot)[1] for variable in own}
    return {name: by_name[leaf] for name, leaf in names.items() if leaf in by_name and not leaf.isdecimal()}


def _unowned_scalars(side: Model, optimizer: StateList) -> list[Variable]:
    variables = (side.variables[each.name] for each in optimizer.state if not each.owner)
    return [variable for variable in variables if not variable.shape]


def _doubt_the_rest(
    correspondence: Correspondence, mine: StateList, theirs: StateList, pairs: dict[str, str], has_unplaced: bool
) -> None:
    """A slot is no surer than its weight, and what the stock loader puts in it may be right if nothing is known."""
    by_shape = defaultdict(list)
    for each in theirs.state:
        by_shape[correspondence.saved.variables[each.name].shape].append(each.name)
    candidates = {shape: tuple(names) for shape, names in by_shape.items()}
    for each in mine.state:
        variable = correspondence.model.variables[each.name]
        if each.name in pairs or variable.shape not in candidates or not correspondence.is_open(each.name):
            continue
        is_unknown = (has_unplaced and each.owner in correspondence.pairs) or (not each.owner and bool(variable.shape))
        if each.owner in correspondence.doubts or (is_unknown and variable.key is not None):
            correspondence.doubts[each.name] = candidates[variable.shape]
