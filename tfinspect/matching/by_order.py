"""Take the user's word that look-alike variables were created in the same order on both sides.

That settles a group only if both sides show their order of creation. Names in alphabetical order, which is how Keras
stores the layers inside a layer, do not.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tfinspect.matching.correspondence import Correspondence, Evidence
from tfinspect.model.description import Model
from tfinspect.model.names import natural_order


def settle_by_order(correspondence: Correspondence) -> None:
    for mine, theirs in pairs_by_order(correspondence).items():
        correspondence.pair(mine, theirs, Evidence.USER)


def pairs_by_order(correspondence: Correspondence) -> dict[str, str]:
    """For each group that has as many variables as candidates."""
    doubts = {
        name: candidates
        for name, candidates in correspondence.doubts.items()
        if correspondence.model.variables[name].role.stands_alone and name not in correspondence.clashes
    }
    pairs: dict[str, str] = {}
    for names, candidates in _connected(doubts):
        if len(candidates) != len(names) or not correspondence.taken.isdisjoint(candidates):
            continue
        for order in (_by_counter, _by_position):
            mine, theirs = (
                order(correspondence, correspondence.model, names),
                order(correspondence, correspondence.saved, list(candidates)),
            )
            if mine and theirs:
                pairs.update(zip(mine, theirs, strict=True))
                break
    return pairs


def _connected(doubts: Mapping[str, tuple[str, ...]]) -> list[tuple[list[str], set[str]]]:
    """Group the variables that share a candidate, directly or through others. Thousands may share one list."""
    by_list: dict[int, list[str]] = defaultdict(list)
    for name, candidates in doubts.items():
        by_list[id(candidates)].append(name)
    group_of: dict[str, tuple[list[str], set[str]]] = {}
    for names in by_list.values():
        own = doubts[names[0]]
        met = {id(group_of[each]): group_of[each] for each in own if each in group_of}
        group = max(met.values(), key=lambda each: len(each[1]), default=([], set()))
        for other in (*(each for each in met.values() if each is not group), (names, set(own))):
            group[0].extend(other[0])
            group[1].update(other[1])
            group_of.update(dict.fromkeys(other[1], group))
    return list({id(group): group for group in group_of.values()}.values())


def _by_counter(correspondence: Correspondence, side: Model, names: Sequence[str]) -> list[str]:
    """The order that generated names record, if they differ in nothing but their counters."""
    if len({correspondence.names.stem(name) for name in names}) > 1:
        return []
    return sorted(names, key=natural_order)


def _by_position(correspondence: Correspondence, side: Model, names: Sequence[str]) -> list[str]:
    """The order of a graph's variables, or of the layers in one list."""
    wanted = set(names)
    if not any(side.variables[name].aliases for name in names):
        is_graph = side.wiring is not None
        return (
            [name for name in side.variables if name in wanted]
            if is_graph
            else _by_counter(correspondence, side, names)
        )
    found = [(layer, port, name) for layer in side.listed for port, name in layer.weights if name in wanted]
    chains = {(layer.holder, layer.nesting, layer.kind, layer.role, port) for layer, port, _ in found}
    return [name for _, _, name in found] if len(chains) == 1 and len(found) == len(names) else []
