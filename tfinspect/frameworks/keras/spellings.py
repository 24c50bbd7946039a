"""One spelling for the settings that each version of Keras writes in its own way."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from tfinspect.model.graph import Node, input_port

_DEFAULTS = {  # of the settings that only some versions write
    "renorm": "false",
    "renorm_momentum": "0.99",
    "synchronized": "false",
    "rms_scaling": "false",
    "time_major": "false",
    "zero_output_for_mask": "false",
    "softmax_robust_masking": "false",
    "use_gate": "false",
    "groups": "1",
    "implementation": "2",
}
_SHAPES = ("query_shape", "key_shape", "value_shape", "build_input_shape")  # which follow from the inputs
_ATTENTION_PORTS = {keyword: input_port(number) for number, keyword in enumerate(("query", "value", "key"))}
_KEEPS_RANK = re.compile(
    r"Dense|Activation|Softmax|ELU|\w*ReLU|\w*Normalization|\w*Dropout(\dD)?|GaussianNoise|Add|Subtract|Multiply|"
    r"Average|Maximum|Minimum|Concatenate|Permute|Masking|Rescaling|Identity|(Additive|MultiHead)?Attention"
)
_SPATIAL = re.compile(r"(\w*Conv|MaxPooling|AveragePooling|UpSampling|ZeroPadding|Cropping)(\d)D(Transpose)?")
_GLOBAL_POOLING = re.compile(r"Global\w+Pooling(\d)D")
_RECURRENT = frozenset({"LSTM", "GRU", "SimpleRNN", "Bidirectional"})


def respelled(nodes: Sequence[Node]) -> list[Node]:
    """Leave out defaults, and count axes from the end wherever the layers before show the rank."""
    ranks: list[int | None] = []
    result = []
    for node in nodes:
        inputs, settings = node.inputs, _own_settings(node)
        if node.op == "MultiHeadAttention":
            inputs = tuple((_ATTENTION_PORTS.get(port, port), source) for port, source in inputs)
        given = {ranks[source] for port, source in inputs if port.startswith("input")}
        rank = given.pop() if len(given) == 1 else None
        ranks.append(_rank_after(node, rank))
        if _KEEPS_RANK.fullmatch(node.op) and (axes := _numbers(settings, "axis")):
            settings["axis"] = ",".join(str(axis - rank if rank and axis >= 0 else axis) for axis in axes)
        result.append(node._replace(settings=settings, inputs=inputs))
    return result


def _own_settings(node: Node) -> dict[str, str]:
    settings = {
        key: text
        for key, text in node.settings.items()
        if (leaf := key.rpartition(".")[2]) not in _SHAPES and _DEFAULTS.get(leaf) != text
    }
    if node.op == "LeakyReLU" and (slope := settings.pop("alpha", None) or settings.get("negative_slope")):
        with suppress(ValueError):
            slope = f"{float(slope):.7g}"  # Keras 2 rounds it to float32
        settings["negative_slope"] = slope
    return _without_mirror(settings) if node.op == "Bidirectional" else settings


def _without_mirror(settings: Mapping[str, str]) -> dict[str, str]:
    """Keras 3 writes out the backward layer that Keras 2 derives, and how the wrapper treats masked steps."""
    own = {key: text for key, text in settings.items() if not key.endswith(".zero_output_for_mask")}
    mirror = {f"backward_{key}": text for key, text in own.items() if key.startswith("layer.")}
    mirror["backward_layer.go_backwards"] = json.dumps(own.get("layer.go_backwards") != "true")
    backward = {key: text for key, text in own.items() if key.startswith("backward_layer.")}
    return {key: text for key, text in own.items() if backward != mirror or key not in mirror}


def _numbers(settings: Mapping[str, str], key: str) -> list[int]:
    """A number or a list of them, with 0 for an unknown size."""
    text = settings.get(key, "").strip("[]").replace("null", "0")
    return list(map(int, text.split(","))) if re.fullmatch(r"-?\d+(,-?\d+)*", text) else []


def _rank_after(node: Node, rank: int | None) -> int | None:
    settings = node.settings
    if node.op == "InputLayer":
        return len(_numbers(settings, "shape")) or None
    if node.op == "Reshape" and (shape := _numbers(settings, "target_shape")):
        return len(shape) + 1
    if found := _SPATIAL.fullmatch(node.op):
        return int(found[2]) + 2
    if found := _GLOBAL_POOLING.fullmatch(node.op):
        return 2 + int(found[1]) * (settings.get("keepdims") == "true")
    if node.op in _RECURRENT:
        return 2 + ("true" in (settings.get("return_sequences"), settings.get("layer.return_sequences")))
    if node.op == "Embedding":
        return rank and rank + 1
    inner = settings.get("layer.class_name", "") if node.op == "TimeDistributed" else node.op
    return rank if _KEEPS_RANK.fullmatch(inner) else {"Flatten": 2, "RepeatVector": 3}.get(node.op)
