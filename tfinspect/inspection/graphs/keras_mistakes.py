"""Mistakes that show in how a Keras model is put together and compiled."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tfinspect.frameworks.keras.config import untupled
from tfinspect.frameworks.keras.keras_model import KerasModel
from tfinspect.inspection.graphs.dropout_mistakes import always_dropping
from tfinspect.inspection.graphs.layer_mistakes import stacked_linear
from tfinspect.inspection.graphs.norm_mistakes import in_training_mode
from tfinspect.inspection.graphs.softmax_mistakes import SOFTMAX_TWICE_CURE, softmax_of_softmax
from tfinspect.model.findings import Problem
from tfinspect.model.graph import OUTPUT, Graph, Node
from tfinspect.model.names import scope_and_leaf

_REARRANGING = frozenset({"Reshape", "Flatten", "Permute", "Identity", "Dropout"})


def keras_mistakes(keras: KerasModel, graph: Graph) -> Iterator[Problem]:
    nodes = list(graph.nodes.values())
    holders = {leaf: scope for scope, leaf in (scope_and_leaf(node.name) for node in nodes if node.op != OUTPUT)}
    if keras.model.wiring:
        yield from stacked_linear(keras.model.wiring, lambda weight: holders.get(_layer_of(weight), ""))
    yield from _softmax_twice(nodes, _loss(keras))
    for name in dict.fromkeys(node.name for node in nodes if _always_drops(node)):
        yield always_dropping(name)
    for node in nodes:
        if node.op == "BatchNormalization" and node.settings.get("training") == "true":
            yield in_training_mode(node.name)
        is_plain_softmax = node.inputs and not node.parameters and _is_softmax(node)
        if is_plain_softmax and _is_softmax(first := _last_layer(nodes[node.inputs[0][1]], nodes)):
            yield softmax_of_softmax(node.name, first.name)


def _layer_of(weight: str) -> str:
    return scope_and_leaf(scope_and_leaf(weight)[0])[1]


def _always_drops(node: Node) -> bool:
    """A recurrent layer has two rates of its own, and may be wrapped."""
    names = ("rate",) if "Dropout" in node.op else ("dropout",)
    rates = [text for name, text in node.settings.items() if name.endswith(names)]
    return node.settings.get("training") == "true" and any(rate not in ("0", "0.0") for rate in rates)


def _loss(keras: KerasModel) -> Any:
    try:
        compiled = json.loads(keras.training_config) if keras.training_config else keras.config.get("compile_config")
    except ValueError, RecursionError:
        return None
    return untupled(compiled.get("loss")) if isinstance(compiled, dict) else None


def _softmax_twice(nodes: Sequence[Node], loss: Any) -> Iterator[Problem]:
    for position, output in enumerate(node for node in nodes if node.op == OUTPUT):
        if _expects_logits(_loss_for(loss, position, output.name)) and _is_softmax(_last_layer(output, nodes)):
            text = "This output is a softmax, and its loss has from_logits=True."
            yield Problem("softmax_twice", output.name, text, SOFTMAX_TWICE_CURE)


def _loss_for(loss: Any, position: int, name: str) -> Any:
    """A model has one loss for all its outputs, or one for each by position or by name."""
    if isinstance(loss, list):
        return loss[position] if position < len(loss) else None
    return loss.get(name) if isinstance(loss, dict) and "class_name" not in loss else loss


def _expects_logits(loss: Any) -> bool:
    return isinstance(loss, dict) and isinstance(config := loss.get("config"), dict) and bool(config.get("from_logits"))


def _last_layer(node: Node, nodes: Sequence[Node]) -> Node:
    for _ in nodes:  # bounded, since a file may hold a cycle
        if not node.inputs or (node.op != OUTPUT and node.op not in _REARRANGING):
            break
        node = nodes[node.inputs[0][1]]
    return node


def _is_softmax(node: Node) -> bool:
    settings = node.settings
    inner = (settings.get("layer.class_name"), settings.get("layer.activation")) if node.op == "TimeDistributed" else ()
    names = (node.op, settings.get("activation"), settings.get("function"), *inner)
    return any(name in ("Softmax", "softmax", "nn.softmax") for name in names)
