"""A softmax where a graph needs logits."""

from collections.abc import Iterator

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.model.findings import Problem
from tfinspect.model.names import without_calls

SOFTMAX_TWICE_CURE = "Give the loss the logits, and keep the softmax for predictions only."
_TAKE_LOGITS = frozenset({"SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "LogSoftmax"})
_REARRANGING = ops.LOOKED_THROUGH | frozenset(
    "Transpose Slice StridedSlice Gather GatherV2 GatherNd Unpack Tile ReverseV2".split()
)
"""Ops whose result holds only values of their first input."""
_LABELS = ("Placeholder", "OneHot", "IteratorGetNext", "QueueDequeue")


def softmax_of_softmax(place: str, first: str) -> Problem:
    text = f"It takes the softmax of {first}, which is one already, so every probability is pulled towards the others."
    return Problem("softmax_twice", place, text, "Remove one of the two.")


def softmax_mistakes(flat: FlatGraph, backward: set[int]) -> Iterator[Problem]:
    for node in flat.nodes_of({"Softmax"}):
        if node not in backward and (first := _operand(flat, node)) != node and flat.ops[first] == "Softmax":
            yield softmax_of_softmax(without_calls(flat.names[node]), without_calls(flat.names[first]))
    for node in flat.nodes_of(_TAKE_LOGITS | {"Log", "Log1p"}):
        if node in backward or not flat.inputs[node]:
            continue
        if flat.ops[node] == "Log":
            yield from _log_of_softmax(flat, node)
        elif flat.ops[softmax := _logits(flat, node)] == "Softmax":
            text = f"It expects logits and gets {flat.names[softmax]}, so they are squashed twice and gradients shrink."
            yield Problem("softmax_twice", flat.names[node], text, SOFTMAX_TWICE_CURE)


def _log_of_softmax(flat: FlatGraph, log: int) -> Iterator[Problem]:
    if flat.ops[softmax := _picked_from(flat, _operand(flat, log))] == "Softmax":
        text = (
            f"It takes the log of {flat.names[softmax]} unclipped. A probability that rounds to 0 makes every "
            "weight NaN."
        )
        cure = "Use softmax_cross_entropy_with_logits or log_softmax on the logits."
        yield Problem("log_of_softmax", flat.names[log], text, cure)


def _operand(flat: FlatGraph, node: int, place: int = 0) -> int:
    return flat.origin(flat.inputs[node][place], _REARRANGING) if place < len(flat.inputs[node]) else node


def _picked_from(flat: FlatGraph, node: int) -> int:
    """`p` for `sum(labels * p)`, and otherwise the node itself."""
    product = _operand(flat, node) if flat.ops[node] in ("Sum", "Max", "Mean") else node
    if flat.ops[product] == "Mul":
        factors = _operand(flat, product), _operand(flat, product, 1)
        for labels, values in (factors, factors[::-1]):
            if flat.ops[flat.origin(labels, frozenset({ops.OUTPUT}))].startswith(_LABELS):
                return values
    return node


def _logits(flat: FlatGraph, loss: int) -> int:
    """Sigmoid cross-entropy has no op of its own, and shows as `log1p(exp(select(x >= 0, -x, x)))`."""
    operand = _operand(flat, loss)
    if flat.ops[loss] != "Log1p":
        return operand
    choice = _operand(flat, operand)
    is_entropy = flat.ops[operand] == "Exp" and flat.ops[choice] in ("Select", "SelectV2")
    return _operand(flat, choice, 2) if is_entropy and flat.ops[_operand(flat, choice, 1)] == "Neg" else loss
