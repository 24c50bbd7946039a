"""What a graph shows about which row of an embedding an id or a word gets."""

from tfinspect.formats.slices import decode_name
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph

_INTEGER_BYTES = {3: 4, 9: 8}  # by their numbers in the DataType enum


def integers(graph: FlatGraph, node: int) -> tuple[int, ...]:
    """The values that an integer constant spells out."""
    value = graph.attr(graph.origin(node), "value")
    if value is None or value.tensor.dtype not in _INTEGER_BYTES:
        return ()
    data, size = value.tensor.tensor_content, _INTEGER_BYTES[value.tensor.dtype]
    packed = (int.from_bytes(data[start : start + size], "little", signed=True) for start in range(0, len(data), size))
    return (*packed, *value.tensor.int_val, *value.tensor.int64_val)


def vocabulary_of(graph: FlatGraph, table: int) -> tuple[str, ...]:
    """The words of a table that is filled from constants with the numbers from 0, in the order of those."""
    for node in graph.consumers[table]:
        if graph.ops[node] not in ops.TABLE_FILLS or len(graph.inputs[node]) != 3:
            continue
        _, keys, numbers = graph.inputs[node]
        value = graph.attr(graph.origin(keys), "value")
        words = [*map(decode_name, value.tensor.string_val), *map(str, integers(graph, keys))] if value else []
        if graph.ops[graph.origin(numbers)] == "Range":
            return tuple(words)
        if sorted(listed := integers(graph, numbers)) == list(range(len(words))):
            return tuple(word for _, word in sorted(zip(listed, words, strict=True)))
    return ()


def is_dealt_by_mod(graph: FlatGraph, part: int) -> bool:
    """Whether `embedding_lookup` picks this part of a variable by the id modulo the number of parts."""
    users = list(graph.consumers[part])
    users += [each for user in users if graph.ops[user] in ops.COPIES for each in graph.consumers[user]]
    for gather in (user for user in users if "Gather" in graph.ops[user] and len(graph.inputs[user]) > 1):
        split = graph.origin(graph.inputs[gather][1], ops.LOOKED_THROUGH | {ops.OUTPUT})
        if graph.ops[split] == "DynamicPartition" and len(graph.inputs[split]) == 2:
            return graph.ops[graph.origin(graph.inputs[split][1])] in ("FloorMod", "Mod")
    return False
