"""The settings of a graph's layers, under the names and in the spelling that Keras gives them."""

from collections.abc import Sequence

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.clutter import scalar_value
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.lookups import integers
from tfinspect.model.words import number_text, sizes_text

_SMALLEST_FUSED_EPSILON = 1.001e-5  # TensorFlow raises a smaller one to this


def layer_settings(graph: FlatGraph, node: int, op: str, epsilon_add: int | None) -> dict[str, str]:
    """`epsilon_add` is the op that adds the epsilon of a batch norm that is spelled out."""
    if op == ops.BATCH_NORM:
        return _epsilon(graph, node, epsilon_add)
    if graph.attr(node, "strides") is not None and graph.attr(node, "padding") is not None:
        return _window(graph, node)
    return {}


def _epsilon(graph: FlatGraph, node: int, epsilon_add: int | None) -> dict[str, str]:
    if epsilon_add is not None:
        value = scalar_value(graph, graph.origin(graph.inputs[epsilon_add][-1]))
    else:
        attribute = graph.attr(node, "epsilon")
        value = None if attribute is None else attribute.f
    if value is None:
        return {}
    is_raised = number_text(value) == number_text(_SMALLEST_FUSED_EPSILON)
    return {"epsilon": number_text(1e-5 if is_raised else value)}


def _window(graph: FlatGraph, node: int) -> dict[str, str]:
    """Of a convolution or a pooling."""
    layout = graph.attr(node, "data_format")
    spatial = slice(2, None) if layout is not None and layout.s.startswith(b"NC") else slice(1, -1)
    source = graph.inputs[node][0] if graph.inputs[node] else node
    is_one_dimensional = graph.ops[graph.origin(source, ops.COPIES)] == "ExpandDims"

    def sizes(name: str) -> Sequence[int]:
        attribute = graph.attr(node, name)
        lengths = attribute.list.i[spatial] if attribute is not None else [1]
        return [max(lengths, default=1)] if is_one_dimensional else lengths

    settings = {
        "strides": sizes_text(sizes("strides")),
        "padding": graph.attr(node, "padding").s.decode(errors="replace").lower(),
    }
    if graph.attr(node, "ksize") is not None:
        return {"pool_size": sizes_text(sizes("ksize"))} | settings
    settings["dilation_rate"] = sizes_text(sizes("dilations"))
    spread = graph.origin(source)
    if graph.ops[spread] == "SpaceToBatchND" and len(graph.inputs[spread]) > 1:  # which dilates it, and pads for it
        settings["dilation_rate"] = sizes_text(integers(graph, graph.inputs[spread][1]))
        del settings["padding"]
    return settings
