"""The hash tables and iterators that a graph's Saver restores."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tfinspect.formats.object_graph import state_type
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.saver import Request
from tfinspect.model.description import Role, Variable
from tfinspect.model.walks import reachable

_TO_AN_INPUT = 30  # hops
_TO_A_WEIGHT = 4


def table_name(key: str) -> str:
    """A hash table is saved as `NAME-keys` and `NAME-values`."""
    return key.removesuffix("-keys").removesuffix("-values")


def as_table(name: str, dtypes: Mapping[str, str], neighbours: Iterable[str] = ()) -> Variable:
    """`dtypes` has the type of each of its keys."""
    keys = tuple(sorted(dtypes))
    dtype = state_type([dtypes[key] for key in keys])
    return Variable(name, None, dtype, keys[0], Role.TABLE, tuple(sorted(neighbours)), tensors=keys)


def tables_in(graph: FlatGraph, requests: Iterable[Request]) -> tuple[Variable, ...]:
    grouped = defaultdict(list)
    for request in requests:
        if request.variable is None:
            grouped[table_name(request.key)].append(request)
    return tuple(
        as_table(name, {each.key: each.dtype for each in group}, _neighbours(graph, group[0].table))
        for name, group in grouped.items()
    )


def _neighbours(graph: FlatGraph, table: int | None) -> set[str]:
    """The inputs that are looked up in a table and the variables that the results meet. Failing those, its op."""
    if table is None:
        return set()
    lookups = [node for node in graph.consumers[table] if "Find" in graph.ops[node]]
    before = reachable(lookups, graph.inputs, _TO_AN_INPUT)
    inputs = {graph.names[node] for node in before if graph.ops[node].startswith("Placeholder")}
    after = reachable(lookups, graph.consumers, _TO_A_WEIGHT)
    operands = {graph.origin(source) for node in after for source in graph.inputs[node]}
    weights = {graph.names[node] for node in operands if graph.ops[node] in ops.VARIABLES}
    return weights | {name for name in inputs if "Placeholder" not in name} or {graph.ops[table]}
