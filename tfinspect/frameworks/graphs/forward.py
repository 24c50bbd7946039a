"""See a TensorFlow graph as layers.

Each tensor is either data, which makes a step, or static: computed from constants and weights alone. Static tensors
fold into the step that takes them, so that `MatMul(x, Transpose(w))` is one layer whose kernel is `w`.
"""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.clutter import scalar_value
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.idioms import ABSENT, Simplified
from tfinspect.frameworks.graphs.layer_settings import layer_settings
from tfinspect.frameworks.graphs.lookups import integers, vocabulary_of
from tfinspect.model.walks import dataflow_order, reachable
from tfinspect.model.wiring import ANY_PORT, BIAS, Step, fuse_layers

_MAX_FOLDED_WEIGHTS = 16
_IGNORED_ATTRS = frozenset({"T", "use_cudnn_on_gpu", "grad_a", "grad_b", "seed", "seed2", "is_training"})
_PLAIN_OPS = frozenset({"Add", "Mul", "Sub", "Div", "Relu", "Tanh", "Sigmoid", "Merge", ops.BATCH_NORM})


class Static(NamedTuple):
    digest: int
    weights: tuple[tuple[str, str], ...] = ()  # the ops that each variable passed through, and its name


_UNKNOWN = Static(0)


def trace_forward(
    graph: FlatGraph, backward: set[int], variables: Mapping[int, str], trainable: set[str], results: list[int]
) -> list[Step]:
    """The layers that use these variable nodes, under the given names, on the way to `results`."""
    simple = Simplified(graph, backward)
    live = reachable(results, simple.inputs)
    order = dataflow_order(sorted(live), simple.sources_before)
    steps = _Tracer(graph, simple, variables, unfolded=set()).trace(order)
    # A weight that never meets data, as in a regression on constants, is placed by the ops that take it directly.
    used = {name for step in steps for _, name in step.weights}
    loose = {name for node, name in variables.items() if name in trainable and name not in used and node in live}
    if loose:
        steps = _Tracer(graph, simple, variables, unfolded=loose).trace(order)
    return fuse_layers(steps)


def constant_digest(graph: FlatGraph, node: int) -> int:
    value = graph.attr(node, "value")
    return 0 if value is None else hash(value.SerializeToString())


class _Tracer:
    def __init__(self, graph: FlatGraph, simple: Simplified, variables: Mapping[int, str], unfolded: set[str]) -> None:
        self._graph, self._simple, self._variables, self._unfolded = graph, simple, variables, unfolded
        self._values: dict[int, int | Static] = {}
        self._steps: list[Step] = []
        self._digests: dict[int, int] = {}  # by the id of the attributes, which many nodes share

    def trace(self, order: list[int]) -> list[Step]:
        for node in order:
            self._values[node] = self._evaluate(node)
        for node in order:
            if self._simple.ops[node] == ops.LOOP:
                loop, handed_on = self._values[node], self._values.get(self._simple.inputs[node][-1])
                if isinstance(loop, int) and isinstance(handed_on, int) and handed_on >= loop:
                    self._steps[loop].inputs.append(("next", handed_on))
        return self._steps

    def _evaluate(self, node: int) -> int | Static:
        op, inputs = self._simple.ops[node], self._simple.inputs[node]
        if inputs and (op in ops.LOOKED_THROUGH or op in ops.UPDATES):
            value = self._values.get(inputs[0], _UNKNOWN)
            if op in ("Identity", "Reshape", "Squeeze") and isinstance(value, int):
                self._steps[value].names.append(self._graph.names[node])
                self._steps[value].is_reshaped |= op == "Reshape"
            return value
        if op == "Transpose" and len(inputs) == 2 and _is_identity(self._graph, inputs[1]):
            return self._values.get(inputs[0], _UNKNOWN)
        if node in self._variables:
            return Static(0, (("", self._variables[node]),))
        if op == "Const" or op in ops.VARIABLES:
            return Static(constant_digest(self._graph, node))
        if op in ops.SHAPE_ONLY or op in ops.RANDOM or ops.is_bookkeeping(op):
            return Static(hash(op))
        if op == ops.OUTPUT and inputs[0] in self._simple.norm_operands:
            return _UNKNOWN  # a batch's statistics
        if op == ops.OUTPUT:
            op += str(self._graph.output_number[node])
        sources = self._simple.norm_operands.get(node, inputs[:1] if op == ops.LOOP else inputs)
        operands = [_UNKNOWN if source == ABSENT else self._values.get(source, _UNKNOWN) for source in sources]
        if op in ("Merge", "Concat") and (same := self._one_value(op, operands)) is not None:
            return same
        statics = [operand for operand in operands if isinstance(operand, Static)]
        if operands and len(statics) == len(operands) and self._folds(op, statics):
            return self._fold(node, op, statics)
        return self._add_step(node, op, operands)

    def _one_value(self, op: str, operands: list[int | Static]) -> int | Static | None:
        """What a join amounts to if all that it joins is the same: a layer's two modes, or a variable's partitions."""
        if op == "Concat":
            parts = set(operands[:-1])
            joined = parts.pop() if len(parts) == 1 else None
            return joined if isinstance(joined, Static) and joined.weights else None
        if len(set(operands)) == 1:
            return operands[0]
        modes = [operand for operand in operands if isinstance(operand, int)]
        norms = [self._steps[mode] for mode in modes if self._steps[mode].op == ops.BATCH_NORM]
        if len(norms) != 2 or len(operands) != 2 or norms[0].inputs != norms[1].inputs:
            return None
        weights = dict(norms[0].weights) | dict(norms[1].weights)
        if not set(weights.items()).issuperset(norms[0].weights):
            return None
        norms[0].weights = [(port, weights[port]) for port in sorted(weights, key=_norm_port_order)]
        norms[0].nodes += norms[1].nodes
        norms[1].weights, norms[1].inputs = [], []
        return modes[0]

    def _folds(self, op: str, operands: list[Static]) -> bool:
        weights = {name for operand in operands for _, name in operand.weights}
        if op in (ops.LOOP, "Placeholder") or (weights and op in ops.WEIGHT_PORTS):
            return False
        return len(weights) <= _MAX_FOLDED_WEIGHTS and self._unfolded.isdisjoint(weights)

    def _fold(self, node: int, op: str, operands: list[Static]) -> Static:
        digest = hash((op, self._attributes(node, op), *(operand.digest for operand in operands)))
        if op in ops.REDUCTIONS:  # a regularizer or a norm says nothing about where a weight belongs
            return Static(digest)
        weights = {
            name: f"<{op}{'' if op in ops.COMMUTATIVE else number}{path}"[:200]
            for number, operand in enumerate(operands)
            for path, name in operand.weights
        }
        return Static(digest, tuple((path, name) for name, path in weights.items()))

    def _add_step(self, node: int, op: str, operands: list[int | Static]) -> int:
        step = Step(op, names=[self._graph.names[node]], nodes=[node])
        unordered = op in ops.COMMUTATIVE
        weight_ports = ops.WEIGHT_PORTS.get(op, {})
        if op in ("MatMul", "Einsum") and all(isinstance(each, Static) and each.weights for each in operands):
            weight_ports = {1: "kernel"}
        constants = []
        for number, operand in enumerate(operands):
            port = ANY_PORT if unordered else str(number)
            if isinstance(operand, int):
                step.inputs.append((port, operand))
                continue
            constants.append(hash((port, operand.digest)))
            weight_port = BIAS if op == "Add" else "scale" if op == "Mul" else weight_ports.get(number, port)
            for path, name in operand.weights:
                step.weights.append(
                    (weight_port if number in weight_ports and len(operand.weights) == 1 else weight_port + path, name)
                )
        if step.weights and len(step.inputs) == 1:
            step.inputs = [(ANY_PORT, step.inputs[0][1])]
        if node in self._simple.epsilons:
            step.nodes.insert(0, self._simple.epsilons[node])
        step.settings = layer_settings(self._graph, node, op, self._simple.epsilons.get(node))
        if "Conv" in op and (layout := self._graph.attr(node, "data_format")) is not None:
            step.channels_first = layout.s.startswith(b"NC")
        if op == "MatMul" and step.weights:
            step.transposed = self._is_transposed(node, operands)
        if op == "Add" and not step.weights:
            scalars = (scalar_value(self._graph, self._graph.origin(source)) for source in self._simple.inputs[node])
            step.constant = next((scalar for scalar in scalars if scalar is not None), None)
        step.detail = hash((self._attributes(node, op), *sorted(constants)))
        self._note_features(step, node)
        self._steps.append(step)
        return len(self._steps) - 1

    def _note_features(self, step: Step, node: int) -> None:
        graph, inputs = self._graph, self._simple.inputs[node]
        if step.op == "Concat" and inputs:
            step.axis = next(iter(integers(graph, inputs[-1])), None)
        elif step.op == "Transpose" and len(inputs) == 2:
            step.order = integers(graph, inputs[1])[1:] or (0,)
        elif step.op == "Placeholder" and (shape := graph.attr(node, "shape")) is not None and shape.shape.dim:
            step.width = shape.shape.dim[-1].size if shape.shape.dim[-1].size > 0 else None
        elif step.op.startswith("HashTable"):
            step.vocabulary = vocabulary_of(graph, node)

    def _is_transposed(self, node: int, operands: list[int | Static]) -> bool:
        side, weight = [
            (number, each) for number, each in enumerate(operands) if isinstance(each, Static) and each.weights
        ][-1]
        flags = (
            self._graph.attr(node, name) for name in (("transpose_b", "adj_y") if side else ("transpose_a", "adj_x"))
        )
        return (
            (side == 0) + sum(flag is not None and flag.b for flag in flags) + weight.weights[0][0].count("<Transpose")
        ) % 2 == 1

    def _attributes(self, node: int, op: str) -> int:
        attributes = self._graph.attributes[node]
        if op in _PLAIN_OPS:
            return 0
        if id(attributes) not in self._digests:
            names = sorted(name for name in attributes if name[:1] != "_" and name not in _IGNORED_ATTRS)
            self._digests[id(attributes)] = hash(tuple((name, attributes[name].SerializeToString()) for name in names))
        return self._digests[id(attributes)]


def _is_identity(graph: FlatGraph, permutation: int) -> bool:
    value = graph.attr(graph.origin(permutation), "value")
    return value is not None and value.tensor.tensor_content == struct.pack("<2i", 0, 1)


def _norm_port_order(port: str) -> tuple[bool, str]:
    return port != "gamma", port
