"""Dropout that leaves no way to predict without it."""

import operator
from collections.abc import Iterator

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.clutter import scalar_value
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.idioms import Simplified
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.model.findings import Problem
from tfinspect.model.names import without_calls
from tfinspect.model.walks import consumers_of, reachable
from tfinspect.model.words import some

_ARITHMETIC = {"Add": operator.add, "AddV2": operator.add, "Sub": operator.sub, "Mul": operator.mul}
_DEEPEST_RATE = 4  # ops between a rate and its constants


def always_dropping(place: str) -> Problem:
    text = "This dropout cannot be switched off, so predictions are random too."
    return Problem("fixed_dropout", place, text, "Feed its rate through a placeholder whose default turns it off.")


def fixed_dropout(graph: MetaGraph) -> Iterator[Problem]:
    flat = graph.flat
    if "local_init_op" in graph.meta.collection_def:  # an Estimator builds another graph for predictions
        return
    masks = Simplified(flat, graph.backward).dropouts
    fixed = _always_on(flat, masks)
    if fixed and graph.purposes.served:
        fixed &= flat.upstream(graph.purposes.served)
    elif fixed and graph.is_frozen:  # as the graph of a function is; in TF2 a training step is a function of its own
        trained = flat.upstream(graph.backward)
        fixed = {node for node in fixed if masks[node] not in trained}
    if fixed and (fixed := fixed - _bypassed(flat, fixed, graph.backward)):
        yield always_dropping(some([without_calls(flat.names[node]) for node in sorted(fixed)], 2))


def _always_on(flat: FlatGraph, thresholds: dict[int, int]) -> set[int]:
    if not thresholds:
        return set()
    values = [
        [] if op in ops.SHAPE_ONLY or op in ops.RANDOM else sources
        for op, sources in zip(flat.ops, flat.inputs, strict=True)
    ]
    settable = ops.VARIABLES | {"Merge"} | {op for op in set(flat.ops) if op.startswith("Placeholder")}
    adjustable = reachable(flat.nodes_of(settable), consumers_of(values))
    copies = [consumers if flat.ops[node] in ops.COPIES else [] for node, consumers in enumerate(flat.consumers)]
    return {
        node
        for node, threshold in thresholds.items()
        if threshold not in adjustable
        and not _keeps_everything(flat, threshold)
        and not any(
            flat.ops[user] in ("Merge", "Select", "SelectV2") for user in reachable(flat.consumers[node], copies)
        )
    }


def _keeps_everything(flat: FlatGraph, threshold: int) -> bool:
    """For a mask spelled `draw >= rate`, `draw < keep` or `floor(keep + draw)`."""
    is_floor = flat.ops[threshold] == "Floor"
    operands = flat.inputs[flat.origin(flat.inputs[threshold][0]) if is_floor else threshold]
    for place, operand in enumerate(operands):
        if (value := _constant(flat, operand)) is not None:
            is_rate = not is_floor and flat.ops[threshold].startswith("Greater") == bool(place)
            return value <= 0 if is_rate else value >= 1
    return False


def _constant(flat: FlatGraph, node: int, depth: int = _DEEPEST_RATE) -> float | None:
    node = flat.origin(node)
    if flat.ops[node] not in _ARITHMETIC or len(flat.inputs[node]) != 2 or not depth:
        return scalar_value(flat, node)
    first, second = (_constant(flat, source, depth - 1) for source in flat.inputs[node])
    return None if first is None or second is None else float(_ARITHMETIC[flat.ops[node]](first, second))


def _bypassed(flat: FlatGraph, dropouts: set[int], backward: set[int]) -> set[int]:
    """The nodes next to a layer whose weights are also applied in a tower that has none of these dropouts."""
    kernels = dict(_layer_kernels(flat, backward))
    in_training = flat.downstream(dropouts) | flat.upstream(dropouts)
    predicting = {kernel for layer, kernel in kernels.items() if layer not in in_training}
    twins = [layer for layer, kernel in kernels.items() if layer in in_training and kernel in predicting]
    found: set[int] = set()
    for links in (flat.inputs, flat.consumers):
        between = [[] if node in kernels or node in backward else others for node, others in enumerate(links)]
        found |= reachable((other for layer in twins for other in links[layer]), between)
    return found


def _layer_kernels(flat: FlatGraph, backward: set[int]) -> Iterator[tuple[int, int]]:
    """Each linear op, and the variable that it applies."""
    through = ops.LOOKED_THROUGH | {"Transpose"}
    for node, op in enumerate(flat.ops):
        for port in () if node in backward else ops.WEIGHT_PORTS.get(ops.CANONICAL.get(op, op), ()):
            if port < len(flat.inputs[node]):
                kernel = flat.origin(flat.inputs[node][port], through)
                if flat.ops[kernel] in ops.VARIABLES:
                    yield node, kernel
