"""Match tables, iterators and other state that is saved as a whole.

Such an object has no shape to go by. It is known by its name if someone chose that, and otherwise by its neighbours:
the weights beside it, or the inputs that are looked up in it.
"""

from collections.abc import Callable, Hashable

from tfinspect.matching.correspondence import Correspondence, Evidence, buckets
from tfinspect.model.description import Role, Variable


def match_tables(matching: Correspondence) -> None:
    if not _open_tables(matching)[0]:
        return

    def chosen_name(table: Variable) -> Hashable:
        return None if matching.names.is_generated(table.name) else table.name

    def neighbours(table: Variable) -> frozenset[str] | None:
        names = table.owners
        if matching.model.variables.get(table.name) is table:
            names = tuple(matching.counterpart(name) or name for name in names)
        return frozenset(names) or None

    def neighbours_and_name(table: Variable) -> Hashable:
        return neighbours(table) and (neighbours(table), table.name.rpartition("/")[2])

    _pair_unique(matching, chosen_name, Evidence.NAME)
    _pair_unique(matching, neighbours_and_name, Evidence.OWNER)
    _pair_unique(matching, neighbours, Evidence.OWNER)
    if _weights_stayed(matching):  # then a tree of objects has not shifted
        _pair_unique(matching, lambda table: table.key if table.aliases else None, Evidence.UNCHANGED)
    for mine, theirs in buckets(*_open_tables(matching), lambda table: table.dtype):
        own, other = neighbours(mine[0]), neighbours(theirs[0])
        if len(mine) == len(theirs) == 1 and not (own and other and own.isdisjoint(other)):
            matching.pair(mine[0].name, theirs[0].name, Evidence.SHAPE)
            continue
        filled = tuple(table.name for table in theirs if table.shape != (0,))
        empty = {table.key: table.name for table in theirs if table.shape == (0,)}
        for table in mine:
            if filled:
                matching.doubts[table.name] = (*filled, *empty.values())
            elif table.key in empty:  # empty tables are all alike
                matching.pair(table.name, empty[table.key], Evidence.SYMMETRY)


def _weights_stayed(matching: Correspondence) -> bool:
    mine, theirs = matching.model.variables, matching.saved.variables
    return all(mine[name].key == theirs[source].key for name, source in matching.pairs.items())


def _open_tables(matching: Correspondence) -> tuple[list[Variable], list[Variable]]:
    mine = [each for each in matching.model.variables.values() if each.role == Role.TABLE]
    theirs = [each for each in matching.saved.variables.values() if each.role == Role.TABLE]
    return [each for each in mine if matching.is_open(each.name)], [
        each for each in theirs if each.name not in matching.taken
    ]


def _pair_unique(matching: Correspondence, feature: Callable[[Variable], Hashable], evidence: Evidence) -> None:
    for mine, theirs in buckets(*_open_tables(matching), feature):
        if len(mine) == len(theirs) == 1 and mine[0].dtype == theirs[0].dtype:
            matching.pair(mine[0].name, theirs[0].name, evidence)
