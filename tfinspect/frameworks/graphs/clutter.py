"""Find what is not the forward computation: gradients, updates, savers, initializers and summaries."""

import struct

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.model import dtypes
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.walks import reachable
from tfinspect.model.wiring import ACTIVATIONS

_FLOAT_CODES = {"float16": "<e", "bfloat16": "<f", "float32": "<f", "float64": "<d"}  # bfloat16 is half a float32


def backward_nodes(graph: FlatGraph) -> set[int]:
    """All that follows from the 1 that starts backpropagation, or from an op that only gradients use."""
    start = graph.nodes_where(lambda op: ops.is_gradient(op) or ops.is_optimizer_update(op))
    gradients = {name.partition("_grad/")[0] for name in graph.names if "_grad/" in name}
    names = set(graph.names) if gradients else set()
    scopes = set()
    for node in graph.nodes_of({"Fill"}):
        if len(graph.inputs[node]) == 2 and scalar_value(graph, graph.inputs[node][1]) == 1:
            scope = scope_and_leaf(graph.names[node])[0] + "/"
            named_as_seed = scope_and_leaf(graph.names[node])[1].startswith(("Fill", "grad_ys"))
            if named_as_seed and (scope in scopes or _holds_gradients(scope, gradients, names)):
                scopes.add(scope)
            elif _is_empty(graph, graph.inputs[node][0]):
                start.append(node)
    prefixes = tuple(scopes)
    start += [node for node, name in enumerate(graph.names) if name.startswith(prefixes) or "gradient_tape/" in name]
    return reachable(start, graph.consumers)


def _holds_gradients(scope: str, gradients: set[str], names: set[str]) -> bool:
    """In a scope of gradients, each is named after its op. An import may have put both under further scopes."""
    outer = [scope[: end + 1] for end, letter in enumerate(scope[:-1]) if letter == "/"]
    ops_named = (each.removeprefix(scope) for each in gradients if each.startswith(scope))
    return any(prefix + name in names for name in ops_named for prefix in ("", *outer))


def scalar_value(graph: FlatGraph, node: int) -> float | None:
    """The value of a constant that is a single float."""
    value = graph.attr(node, "value")
    if value is None or value.tensor.tensor_shape.dim:
        return None
    tensor = value.tensor
    data = struct.pack("<H", tensor.half_val[0] & 0xFFFF) if tensor.half_val else tensor.tensor_content
    dtype = dtypes.name_of(tensor.dtype)
    if dtype in _FLOAT_CODES and len(data) == dtypes.itemsize(dtype):
        code = _FLOAT_CODES[dtype]
        return float(struct.unpack(code, data.rjust(struct.calcsize(code), b"\0"))[0])
    return next(iter([*tensor.float_val[:1], *tensor.double_val[:1]]), None)


def _is_empty(graph: FlatGraph, node: int) -> bool:
    value = graph.attr(node, "value")
    return value is not None and [dim.size for dim in value.tensor.tensor_shape.dim] == [0]


def forward_results(graph: FlatGraph, backward: set[int]) -> list[int]:
    """The last nodes of the forward computation: outputs, losses and metrics."""
    clutter = set(graph.nodes_where(lambda op: ops.is_bookkeeping(op) or op in ops.SHAPE_ONLY)) - backward
    layers = _layer_nodes(graph)
    remaining = [len(consumers) for consumers in graph.consumers]
    queue = list(clutter)
    for node in queue:  # whatever is computed for clutter alone is clutter
        for source in graph.inputs[node]:
            remaining[source] -= 1
            if not remaining[source] and source not in layers and source not in clutter:
                clutter.add(source)
                queue.append(source)
    clutter |= backward
    clutter.update(node for node in graph.output_number if clutter.issuperset(graph.consumers[node]))
    return [
        node for node, consumers in enumerate(graph.consumers) if node not in clutter and clutter.issuperset(consumers)
    ]


def _layer_nodes(graph: FlatGraph) -> set[int]:
    """Linear ops with the biases and activations after them. These count even if only a summary shows them."""
    linear = ops.WEIGHT_PORTS.keys() - {"Gather"}
    layers = set(graph.nodes_where(lambda op: ops.CANONICAL.get(op, op) in linear))
    queue = list(layers)
    for node in queue:
        for consumer in graph.consumers[node]:
            op = graph.ops[consumer]
            if consumer not in layers and (op in ACTIVATIONS or op == "Identity" or ops.CANONICAL.get(op, op) == "Add"):
                layers.add(consumer)
                queue.append(consumer)
    return layers
