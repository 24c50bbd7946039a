"""Rewrite the many spellings of dropout and batch normalization into one each."""

from collections.abc import Iterator

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.model.walks import reachable

ABSENT = -1  # in place of an operand that a batch norm does not have
_THRESHOLDS = frozenset({"Floor", "Greater", "GreaterEqual", "Less", "LessEqual"})
_ARITHMETIC = ops.LOOKED_THROUGH | {"Add", "Sub", "Mul", "Div", "Merge"}
_STORED = ops.VARIABLES | {"Const"}
_NEARBY = 12  # hops within which the ops of one idiom lie


class Simplified:
    """A graph's ops and inputs under canonical names, with dropout as Identity and each batch norm as one op."""

    def __init__(self, graph: FlatGraph, backward: set[int]) -> None:
        self._graph = graph
        self._kinds = [ops.CANONICAL.get(op, op) for op in graph.ops]
        self.ops = list(self._kinds)
        self.inputs = list(graph.inputs)
        self.dropouts: dict[int, int] = {}  # the op that applies each mask, and the op that draws the threshold
        self.norm_operands: dict[int, list[int]] = {}  # x, gamma, beta, moving mean, moving variance
        self.epsilons: dict[int, int] = {}  # for a batch norm that is spelled out, the op that adds its epsilon
        for node in graph.nodes_of({"OptionalFromValue"}):  # a branch keeps these for its gradient
            self.inputs[node] = []
        self._rewrite_dropout(backward)
        self._rewrite_batch_norm(backward)

    def sources_before(self, node: int) -> list[int]:
        """Its inputs, without the one that closes a loop."""
        return self.inputs[node][:1] if self.ops[node] == ops.LOOP else self.inputs[node]

    def _rewrite_dropout(self, backward: set[int]) -> None:
        graph = self._graph
        draws = graph.nodes_where(lambda op: "RandomUniform" in op)
        thresholds = self._following(draws, _ARITHMETIC, _THRESHOLDS)
        for threshold in thresholds - backward:
            for node in self._following([threshold], ops.LOOKED_THROUGH, frozenset({"Mul", "Select"})) - backward:
                kept = [source for source in graph.inputs[node] if graph.origin(source) != threshold]
                if kept:
                    self.dropouts[node] = threshold
                    self.ops[node], self.inputs[node] = "Identity", [self._unscaled(kept[0])]

    def _following(self, start: list[int], through: frozenset[str], wanted: frozenset[str]) -> set[int]:
        found = set()
        for _ in range(4):
            following = {consumer for node in start for consumer in self._graph.consumers[node]}
            found |= {node for node in following if self._kinds[node] in wanted}
            start = [node for node in following if self._kinds[node] in through]
        return found

    def _unscaled(self, node: int) -> int:
        """`x` for `x / keep_probability`."""
        inputs = self._graph.inputs[node]
        if self._kinds[node] in ("Mul", "Div") and len(inputs) == 2:
            factor = reachable(inputs[1:], self._graph.inputs, hops=4)
            if not any(
                self._kinds[source] in ops.WEIGHT_PORTS or self._kinds[source] in ops.VARIABLES for source in factor
            ):
                return inputs[0]
        return node

    def _rewrite_batch_norm(self, backward: set[int]) -> None:
        found: dict[int, list[int]] = {}
        for node in self._graph.nodes_where(lambda op: ops.CANONICAL.get(op, op) in ("FusedBatchNorm", "Rsqrt")):
            if node in backward:
                continue
            if self._kinds[node] == "Rsqrt":
                found.update(self._spelled_out(node))
            elif len(self.inputs[node]) == 5:
                found[node] = self.inputs[node]
        tracked = self._tracked_statistics(backward) if found else {}
        for node, (x, gamma, beta, *given) in found.items():
            computed = {self._graph.output_number.get(output): output for output in self._graph.consumers[node]}
            statistics = [self._moving([given[n], computed.get(n + 1, ABSENT)], tracked) for n in (0, 1)]
            self.norm_operands[node] = [x, gamma, beta, *statistics]
            self.ops[node] = ops.BATCH_NORM
            self.inputs[node] = [operand for operand in self.norm_operands[node] if operand != ABSENT]

    def _spelled_out(self, rsqrt: int) -> Iterator[tuple[int, list[int]]]:
        """Match `x * scale + (beta - mean * scale)`, where `scale = rsqrt(variance + epsilon) * gamma`."""
        graph = self._graph
        shifted = graph.origin(graph.inputs[rsqrt][0]) if graph.inputs[rsqrt] else rsqrt
        if self._kinds[shifted] != "Add" or not graph.inputs[shifted]:
            return
        for scale, gamma in [(rsqrt, ABSENT), *self._combined(rsqrt, "Mul")]:
            means = dict(self._combined(scale, "Mul"))
            for scaled, x in means.items():
                for result, offset in self._combined(scaled, "Add"):
                    offset = graph.origin(offset)
                    beta, product = graph.inputs[offset][:2] if self._is_binary(offset, "Sub") else (ABSENT, offset)
                    mean = means.get(graph.origin(product), x)
                    if beta == ABSENT:
                        mean = graph.inputs[mean][0] if self._kinds[mean] == "Neg" and graph.inputs[mean] else x
                    if mean != x:
                        self.epsilons[result] = shifted
                        yield result, [x, gamma, beta, mean, graph.inputs[shifted][0]]

    def _is_binary(self, node: int, op: str) -> bool:
        return self._kinds[node] == op and len(self._graph.inputs[node]) == 2

    def _combined(self, node: int, op: str) -> Iterator[tuple[int, int]]:
        """Each binary `op` that takes this node, with its other operand."""
        for user in sorted(self._following([node], ops.LOOKED_THROUGH, frozenset({op}))):
            if self._is_binary(user, op):
                first, second = self._graph.inputs[user]
                yield user, second if self._graph.origin(first) == node else first

    def _tracked_statistics(self, backward: set[int]) -> dict[int, int]:
        """For values that are averaged into a variable, that variable: the nearest, if there is just one."""
        graph = self._graph
        nearest: dict[int, tuple[int, int]] = {}
        for update in graph.nodes_of(ops.UPDATES):
            if update in backward or len(graph.inputs[update]) != 2:
                continue
            variable, frontier = graph.origin(graph.inputs[update][0]), {graph.inputs[update][1]}
            for hops in range(_NEARBY):
                for node in frontier:
                    best, holder = nearest.get(node, (_NEARBY, ABSENT))
                    if hops <= best:
                        nearest[node] = (hops, variable if hops < best or holder == variable else ABSENT)
                frontier = {s for node in frontier if self._kinds[node] in _ARITHMETIC for s in graph.inputs[node][:2]}
        return {node: variable for node, (_, variable) in nearest.items() if self._kinds[node] != "Const"}

    def _moving(self, values: list[int], tracked: dict[int, int]) -> int:
        """What holds a statistic: a variable that is read or averaged into, or a value made of variables alone."""
        origins = [self._graph.origin(value) for value in values if value != ABSENT]
        for node in origins:
            if self._kinds[node] == "Merge" and len(origins) < _NEARBY:
                origins += map(self._graph.origin, self._graph.inputs[node])
        variables = [node for node in origins if self._kinds[node] in ops.VARIABLES]
        averaged_into = [tracked[node] for node in origins if node in tracked]
        stored = [node for node in origins if self._is_stored(node)]
        return next(iter(variables or averaged_into or stored), ABSENT)

    def _is_stored(self, node: int) -> bool:
        """Whether a value takes no data, as `abs(variance)` or a frozen graph's constant does."""
        graph = self._graph
        near = reachable([node], graph.inputs, _NEARBY)
        is_whole = all(near.issuperset(graph.inputs[each]) for each in near)
        return is_whole and all(graph.inputs[each] or graph.ops[each] in _STORED for each in near)
