"""Read the calls in a Keras config as a `Graph`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfinspect.frameworks.keras.calls import Call
from tfinspect.frameworks.keras.config import untupled
from tfinspect.frameworks.keras.spellings import respelled
from tfinspect.model.graph import LONGEST_TEXT, UNORDERED, Graph, Node, fingerprint
from tfinspect.model.words import some

SHARED_WEIGHTS = "Weights"  # a node that ties the calls of one layer together

_IN_ANY_ORDER = frozenset({"Add", "Multiply", "Average", "Maximum", "Minimum"})
_WITHOUT_EFFECT = frozenset(
    "name trainable seed module registered_name shared_object_id build_config batch_input_shape input_shape".split()
)
_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")


def read_graph(calls: Sequence[Call], weights: Mapping[int, tuple[str, ...]]) -> Graph:
    """`weights` has the variables of each call's layer."""
    nodes = respelled([_node(call, weights.get(number, ())) for number, call in enumerate(calls)])
    users = defaultdict(list)
    for number, names in weights.items():
        users[names].append(number)
    for numbers in users.values():
        if len(numbers) > 1:
            for number in numbers:
                nodes[number] = nodes[number]._replace(inputs=(*nodes[number].inputs, ("weights", len(nodes))))
            nodes.append(Node(nodes[numbers[0]].name, SHARED_WEIGHTS, {}, ()))
    custom = list(dict.fromkeys(call.layer.name for call in calls if call.layer.is_custom))
    unseen = (f"The code of {some(custom)} is not in the file.",) if custom else ()
    return Graph(dict(enumerate(nodes)), unseen)


def _node(call: Call, parameters: tuple[str, ...]) -> Node:
    settings = dict(config_settings(call.layer.config))
    settings.update((port, _text(value)) for port, value in call.constants.items())
    has_constant_operand = any(port.startswith("input") for port in call.constants)
    if call.layer.class_name in _IN_ANY_ORDER and not has_constant_operand:
        inputs = tuple((UNORDERED, source) for source in call.tensors.values())
    else:
        inputs = tuple(call.tensors.items())
    return Node("/".join(call.path), call.layer.class_name, settings, inputs, parameters)


def config_settings(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Those of an inner layer are spelled `layer.units`."""
    for key, stored in config.items():
        value = untupled(stored)
        if key in _WITHOUT_EFFECT or key.endswith(_FOR_TRAINING) or value is None:
            continue
        if key == "dtype" and isinstance(value, dict):
            value = value["config"].get("name", value)
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            value = {str(number): item for number, item in enumerate(value)}
        if isinstance(value, dict):
            yield from config_settings(value, prefix if key == "config" else f"{prefix}{key}.")
        else:
            yield prefix + key, _text(value)


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)
    return text if len(text) <= LONGEST_TEXT else fingerprint(text.encode(errors="replace"))
