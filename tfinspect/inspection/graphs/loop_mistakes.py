"""Ops that pile up because they are built inside the training loop."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.settings import effective_attributes
from tfinspect.model.findings import Problem
from tfinspect.model.names import split_counter
from tfinspect.model.walks import dataflow_order
from tfinspect.model.words import some

_PILE = 5  # copies of one result; a few come about in many harmless ways
_SCORING = frozenset(
    "Equal NotEqual ArgMax InTopK InTopKV2 OneHot SoftmaxCrossEntropyWithLogits "
    "SparseSoftmaxCrossEntropyWithLogits".split()
)
"""Ops for which a constant array is a batch of labels or predictions, and not a setting."""


def piled_up(flat: FlatGraph, backward: set[int]) -> Iterator[Problem]:
    """Many copies of one result that nothing uses."""
    needs = [[*sources, *flat.controls.get(node, ())] for node, sources in enumerate(flat.inputs)]
    namesakes = defaultdict(list)
    for node in _unused_results(flat, needs, backward):
        namesakes[tuple(split_counter(part)[0] for part in flat.names[node].split("/"))].append(node)
    suspects = [nodes for nodes in namesakes.values() if len(nodes) >= _PILE]
    digests = _digests(flat, needs, [node for nodes in suspects for node in nodes])
    piles = defaultdict(list)
    for number, nodes in enumerate(suspects):
        for node in nodes:
            piles[number, digests[node]].append(flat.names[node])
    if len(pile := max(piles.values(), key=len, default=[])) >= _PILE:
        text = (
            f"{some(pile, 2)} are copies of one computation. Ops that are built inside the training loop pile up, "
            "and slow every step."
        )
        cure = "Build it once before the loop, and feed what varies. graph.finalize() makes any later op an error."
        yield Problem("piled_up", pile[0], text, cure)


def _unused_results(flat: FlatGraph, needs: list[list[int]], backward: set[int]) -> Iterator[int]:
    needed = {source for sources in needs for source in sources}
    computed = flat.downstream_by_value(flat.nodes_of(ops.VARIABLES | ops.FED | ops.READERS | _SCORING))
    for node in flat.index.values():
        is_fixed = node not in computed and flat.ops[node] != "NoOp"  # as a cell's zero state is
        is_trivial = is_fixed or flat.ops[node] in ops.SHAPE_ONLY or flat.ops[node] == "Identity"
        if not (node in needed or node in backward or is_trivial or all(flat.ops[n] == "Const" for n in needs[node])):
            yield node


def _digests(flat: FlatGraph, needs: list[list[int]], results: list[int]) -> dict[int, int]:
    """For these results, a hash of what each computes, leaving out the values that change from step to step."""
    digests: dict[int, int] = {}
    for node in dataflow_order(results, lambda node: needs[node][: 1 if flat.ops[node] == ops.LOOP else None]):
        operands = (_varying(flat, node, source) or digests.get(source) for source in needs[node])
        digests[node] = hash((flat.ops[node], _own(flat, node, bool(needs[node])), *operands))
    return digests


def _own(flat: FlatGraph, node: int, has_operands: bool) -> Hashable:
    if not has_operands and flat.ops[node] != "Const":
        return node
    if node in flat.output_number:
        return flat.output_number[node]
    attributes = flat.attributes[node]
    return tuple((name, attributes[name].SerializeToString()) for name in effective_attributes(attributes))


def _varying(flat: FlatGraph, user: int, source: int) -> Hashable:
    """What stands for a constant that a loop would change, a value to assign or a batch; None for other operands."""
    op = flat.ops[user]
    if op not in ops.UPDATES and op not in _SCORING and not _applies_weights(flat, user, source):
        return None
    value = flat.attr(constant := flat.origin(source), "value")
    if flat.ops[constant] != "Const" or value is None or not (op in ops.UPDATES or value.tensor.tensor_shape.dim):
        return None
    return value.tensor.dtype, len(value.tensor.tensor_shape.dim)


def _applies_weights(flat: FlatGraph, user: int, source: int) -> bool:
    inputs = flat.inputs[user]
    is_linear = ops.CANONICAL.get(flat.ops[user], flat.ops[user]) in ops.WEIGHT_PORTS and len(inputs) > 1
    return is_linear and source == inputs[0] and flat.ops[flat.origin(inputs[1])] in ops.VARIABLES
