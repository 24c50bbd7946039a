"""What a graph's Saver asks a checkpoint for, read from the restore op's own wiring."""

from collections.abc import Iterator
from typing import NamedTuple

from tfinspect.formats.slices import WHOLE_AXIS, decode_name
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.model import dtypes
from tfinspect.model.errors import FormatError
from tfinspect.model.names import scope_and_leaf, split_counter
from tfinspect.model.tensors import Box, Shape


class Request(NamedTuple):
    """One tensor that the Saver reads."""

    key: str
    dtype: str
    variable: str | None  # the op that gets it; None for a hash table or an iterator
    full_shape: Shape | None = None  # if it asks for a slice: of what, and which
    extents: Box = ()
    checks_shape: bool = False
    reshapes: bool = False
    tensor: str = ""  # for a table: the restore op's output, and the op that takes it
    taker: int | None = None
    table: int | None = None  # and the table's own op


def find_restore_op(graph: FlatGraph, declared: str) -> int | None:
    """The op that a saver_def names or, without one, that of the Saver which was made last."""
    if (name := declared.partition(":")[0]) in graph.index:
        return graph.index[name]
    found = [
        node
        for node in graph.nodes_of({"NoOp"})
        if split_counter(scope_and_leaf(graph.names[node])[1])[0] == "restore_all"
    ]
    return found[-1] if found else None


def saver_requests(graph: FlatGraph, restore_op: int) -> list[Request]:
    lists: dict[int, list[Request]] = {}
    assigned, others = [], []
    for node in sorted(_needed_by(graph, restore_op)):
        if graph.ops[node] in ops.RESTORES:
            lists[node] = list(_read_by(graph, node))
        elif graph.ops[node] in ops.ASSIGNS and len(graph.inputs[node]) == 2:
            assigned.append(node)
        elif graph.ops[node] not in ops.LOOKED_THROUGH and graph.ops[node] != ops.OUTPUT:
            others.append(node)
    unclaimed = {(node, number): request for node, requests in lists.items() for number, request in enumerate(requests)}
    requests = []
    for node in assigned:
        variable, source = graph.origin(graph.inputs[node][0]), _output_behind(graph, graph.inputs[node][1])
        if source[0] in lists and source[1] < len(lists[source[0]]) and graph.ops[variable] in ops.VARIABLES:
            validate = graph.attr(node, "validate_shape")
            checks_shape = graph.ops[node] == "Assign" if validate is None else validate.b
            reshapes = graph.ops[graph.origin(graph.inputs[node][1], ops.COPIES)] == "Reshape"
            request = lists[source[0]][source[1]]
            requests.append(
                request._replace(variable=graph.names[variable], checks_shape=checks_shape, reshapes=reshapes)
            )
            unclaimed.pop(source, None)
    for node in others if unclaimed else ():
        for source in (_output_behind(graph, each) for each in graph.inputs[node][1:]):
            if source in unclaimed:
                tensor, table = f"{graph.names[source[0]]}:{source[1]}", graph.origin(graph.inputs[node][0])
                unclaimed[source] = unclaimed[source]._replace(tensor=tensor, taker=node, table=table)
    return [*requests, *unclaimed.values()]


def _output_behind(graph: FlatGraph, node: int) -> tuple[int, int]:
    """The op that a value comes from, and which of its outputs it is."""
    value = graph.origin(node)
    return (graph.inputs[value][0], graph.output_number[value]) if graph.ops[value] == ops.OUTPUT else (value, 0)


def _needed_by(graph: FlatGraph, root: int) -> set[int]:
    seen = {root}
    stack = [root]
    while stack:
        node = stack.pop()
        for source in (*graph.inputs[node], *graph.controls.get(node, ())):
            if source not in seen:
                seen.add(source)
                stack.append(source)
    return seen


def _read_by(graph: FlatGraph, restore: int) -> Iterator[Request]:
    keys, specs = _strings(graph, restore, 1), _strings(graph, restore, 2)
    listed, single = graph.attr(restore, "dtypes"), graph.attr(restore, "dt")
    types = listed.list.type if listed is not None else [single.type] if single is not None else []
    if len(keys) != len(types):
        raise FormatError(f"the keys that {graph.names[restore]} restores are not constants")
    for number, (key, dtype) in enumerate(zip(keys, types, strict=True)):
        spec = specs[min(number, len(specs) - 1)] if specs else ""
        yield Request(key, dtypes.name_of(dtype), None, *_parse_slice(spec))


def _strings(graph: FlatGraph, node: int, position: int) -> list[str]:
    inputs = graph.inputs[node]
    value = graph.attr(graph.origin(inputs[position]), "value") if position < len(inputs) else None
    return [] if value is None else [decode_name(text) for text in value.tensor.string_val]


def _parse_slice(spec: str) -> tuple[Shape | None, Box]:
    """`200 2 0,100:-` is rows 0 to 99 of a [200,2] tensor."""
    if not spec:
        return None, ()
    try:
        *lengths, axes = spec.split()
        pairs = [(0, WHOLE_AXIS) if axis == "-" else axis.split(",") for axis in axes.split(":")]
        return tuple(map(int, lengths)), tuple((int(start), int(length)) for start, length in pairs)
    except ValueError as error:
        raise FormatError(f"its Saver asks for the malformed slice {spec!r}") from error
