"""Mistakes that show in how a Keras model is put together and compiled."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tfinspect.frameworks.keras.keras_model import KerasModel
from tfinspect.inspection.graphs.computation import OUTPUT, Computation, Op
from tfinspect.inspection.graphs.dropout_mistakes import always_dropping
from tfinspect.inspection.graphs.keras_computation import untupled
from tfinspect.inspection.graphs.layer_mistakes import stacked_linear
from tfinspect.inspection.graphs.softmax_mistakes import SOFTMAX_TWICE_CURE
from tfinspect.model.findings import Problem
from tfinspect.model.names import scope_and_leaf

_REARRANGING = frozenset({"Reshape", "Flatten", "Permute", "Identity", "Dropout"})


def keras_mistakes(keras: KerasModel, computation: Computation) -> Iterator[Problem]:
    ops = computation.ops
    holders = {leaf: scope for scope, leaf in (scope_and_leaf(op.name) for op in ops if op.kind != OUTPUT)}
    if keras.model.wiring:
        yield from stacked_linear(keras.model.wiring, lambda weight: holders.get(_layer_of(weight), ""))
    yield from _softmax_twice(ops, _loss(keras))
    for name in dict.fromkeys(op.name for op in ops if _always_drops(op)):
        yield always_dropping(name, "Call the layer, and any model around it, without training=True.")


def _layer_of(weight: str) -> str:
    return scope_and_leaf(scope_and_leaf(weight)[0])[1]


def _always_drops(op: Op) -> bool:
    return (
        "Dropout" in op.kind and op.settings.get("training") == "true" and op.settings.get("rate") not in ("0", "0.0")
    )


def _loss(keras: KerasModel) -> Any:
    try:
        compiled = json.loads(keras.training_config) if keras.training_config else keras.config.get("compile_config")
    except (ValueError, RecursionError):
        return None
    return untupled(compiled.get("loss")) if isinstance(compiled, dict) else None


def _softmax_twice(ops: Sequence[Op], loss: Any) -> Iterator[Problem]:
    for position, output in enumerate(op for op in ops if op.kind == OUTPUT):
        if _expects_logits(_loss_for(loss, position, output.name)) and _is_softmax(_last_layer(output, ops)):
            text = "This output is a softmax, and its loss has from_logits=True."
            yield Problem("softmax_twice", output.name, text, SOFTMAX_TWICE_CURE)


def _loss_for(loss: Any, position: int, name: str) -> Any:
    """A model has one loss for all its outputs, or one for each by position or by name."""
    if isinstance(loss, list):
        return loss[position] if position < len(loss) else None
    return loss.get(name) if isinstance(loss, dict) and "class_name" not in loss else loss


def _expects_logits(loss: Any) -> bool:
    return isinstance(loss, dict) and isinstance(config := loss.get("config"), dict) and bool(config.get("from_logits"))


def _last_layer(op: Op, ops: Sequence[Op]) -> Op:
    for _ in ops:  # bounded, since a file may hold a cycle
        if not op.inputs or (op.kind != OUTPUT and op.kind not in _REARRANGING):
            break
        op = ops[op.inputs[0][1]]
    return op


def _is_softmax(op: Op) -> bool:
    settings = op.settings
    inner = (settings.get("layer.class_name"), settings.get("layer.activation")) if op.kind == "TimeDistributed" else ()
    names = (op.kind, settings.get("activation"), settings.get("function"), *inner)
    return any(name in ("Softmax", "softmax", "nn.softmax") for name in names)
