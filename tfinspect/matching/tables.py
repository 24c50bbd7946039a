"""Match tables, iterators and other state that is saved as a whole.

Such an object has no shape to go by. It is known by its name if someone chose that, and otherwise by its neighbours:
the weights beside it, or the inputs that are looked up in it.
"""

from collections.abc import Callable, Hashable

from tfinspect.matching.correspondence import Correspondence, Evidence, buckets
from tfinspect.model.description import Role, Variable


def match_tables(correspondence: Correspondence) -> None:
    if not _open_tables(correspondence)[0]:
        return

    def chosen_name(table: Variable) -> Hashable:
        return None if correspondence.names.is_generated(table.name) else table.name

    def neighbours(table: Variable) -> frozenset[str] | None:
        names = table.owners
        if correspondence.model.variables.get(table.name) is table:
            names = tuple(correspondence.counterpart(name) or name for name in names)
        return frozenset(names) or None

    def neighbours_and_name(table: Variable) -> Hashable:
        return neighbours(table) and (neighbours(table), table.name.rpartition("/")[2])

    _pair_unique(correspondence, chosen_name, Evidence.NAME)
    _pair_unique(correspondence, neighbours_and_name, Evidence.OWNER)
    _pair_unique(correspondence, neighbours, Evidence.OWNER)
    if _weights_stayed(correspondence):  # then a tree of objects has not shifted
        _pair_unique(correspondence, lambda table: table.key if table.aliases else None, Evidence.UNCHANGED)
    for mine, theirs in buckets(*_open_tables(correspondence), lambda table: table.dtype):
        own, other = neighbours(mine[0]), neighbours(theirs[0])
        if len(mine) == len(theirs) == 1 and not (own and other and own.isdisjoint(other)):
            correspondence.pair(mine[0].name, theirs[0].name, Evidence.SHAPE)
            continue
        filled = tuple(table.name for table in theirs if table.shape != (0,))
        empty = {table.key: table.name for table in theirs if table.shape == (0,)}
        for table in mine:
            if filled:
                correspondence.doubts[table.name] = (*filled, *empty.values())
            elif table.key in empty:  # empty tables are all alike
                correspondence.pair(table.name, empty[table.key], Evidence.SYMMETRY)


def _weights_stayed(correspondence: Correspondence) -> bool:
    mine, theirs = correspondence.model.variables, correspondence.saved.variables
    return all(mine[name].key == theirs[source].key for name, source in correspondence.pairs.items())


def _open_tables(correspondence: Correspondence) -> tuple[list[Variable], list[Variable]]:
    mine = [each for each in correspondence.model.variables.values() if each.role == Role.TABLE]
    theirs = [each for each in correspondence.saved.variables.values() if each.role == Role.TABLE]
    return [each for each in mine if correspondence.is_open(each.name)], [
        each for each in theirs if each.name not in correspondence.taken
    ]


def _pair_unique(correspondence: Correspondence, feature: Callable[[Variable], Hashable], evidence: Evidence) -> None:
    for mine, theirs in buckets(*_open_tables(correspondence), feature):
        if len(mine) == len(theirs) == 1 and mine[0].dtype == theirs[0].dtype:
            correspondence.pair(mine[0].name, theirs[0].name, evidence)
