"""Take the user's word that look-alike variables were created in the same order on both sides.

That settles a group only if both sides show their order of creation. Names in alphabetical order, which is how Keras
stores the layers inside a layer, do not.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tfinspect.core.model import Model
from tfinspect.core.names import natural_order
from tfinspect.matching.state import Evidence, Matching


def settle_by_order(matching: Matching) -> None:
    for mine, theirs in pairs_by_order(matching).items():
        matching.pair(mine, theirs, Evidence.USER)


def pairs_by_order(matching: Matching) -> dict[str, str]:
    groups = defaultdict(list)
    lists = {id(doubts): doubts for doubts in matching.doubts.values()}  # thousands may share one
    as_sets = {number: frozenset(doubts) for number, doubts in lists.items()}
    for name, doubts in matching.doubts.items():
        if matching.model.variables[name].role.stands_alone and name not in matching.clashes:
            groups[as_sets[id(doubts)]].append(name)
    pairs: dict[str, str] = {}
    claims = Counter(candidate for candidates in groups for candidate in candidates)
    for candidates, names in groups.items():
        is_contested = any(claims[each] > 1 or each in matching.taken for each in candidates)
        if len(candidates) != len(names) or is_contested:
            continue
        for order in (_by_counter, _by_position):
            mine, theirs = order(matching, matching.model, names), order(matching, matching.saved, list(candidates))
            if mine and theirs:
                pairs.update(zip(mine, theirs, strict=True))
                break
    return pairs


def _by_counter(matching: Matching, side: Model, names: Sequence[str]) -> list[str]:
    """The order that generated names record, if they differ in nothing but their counters."""
    if len({matching.names.stem(name) for name in names}) > 1:
        return []
    return sorted(names, key=natural_order)


def _by_position(matching: Matching, side: Model, names: Sequence[str]) -> list[str]:
    """The order of a graph's variables, or of the layers in one list."""
    wanted = set(names)
    if not any(side.variables[name].aliases for name in names):
        is_graph = side.wiring is not None
        return [name for name in side.variables if name in wanted] if is_graph else _by_counter(matching, side, names)
    found = [(layer, port, name) for layer in side.listed for port, name in layer.weights if name in wanted]
    chains = {(layer.holder, layer.nesting, layer.kind, layer.role, port) for layer, port, _ in found}
    return [name for _, _, name in found] if len(chains) == 1 and len(found) == len(names) else []
