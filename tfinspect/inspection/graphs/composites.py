"""Recognise the layers that a TensorFlow graph spells out in many ops: recurrent cells, attention, norms and PReLU.

This only names things for `graph`. Each composite keeps all its steps, so one that is misread hides no weight.
"""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfinspect.model.description import Model
from tfinspect.model.graph import LOOP, Graph
from tfinspect.model.tensors import Shape
from tfinspect.model.walks import reachable
from tfinspect.model.wiring import BIAS, KERNEL, Wiring

_CELLS = {1: "SimpleRNN", 3: "GRU", 4: "LSTM"}  # by their gates
_PRODUCTS = ("MatMul", "Einsum")
_ON_THE_WAY_TO_A_GATE = ("Add", "Split", "SplitV", "StridedSlice", "Unpack")
_FEWEST_STEPS = 3  # of an unrolled cell; a layer that is used twice is only tied
_NEARBY = 8  # hops


class Composite(NamedTuple):
    kind: str
    steps: set[int]
    settings: dict[str, str]


def find_composites(model: Model, wiring: Wiring, graph: Graph) -> list[Composite]:
    """No two share a step."""
    finder = _Finder(model, wiring, graph)
    found, taken = [], set[int]()
    for composite in (*finder.norms(), *finder.cells(), *finder.attention(), *finder.parametric_relus()):
        if composite.steps - taken:
            found.append(composite._replace(steps=composite.steps - taken))
            taken |= composite.steps
    return found


class _Finder:
    def __init__(self, model: Model, wiring: Wiring, graph: Graph) -> None:
        self._model, self._wiring, self._steps, self._graph = model, wiring, wiring.steps, graph

    def _shape(self, index: int) -> Shape:
        variable = self._model.variables.get(self._steps[index].weights[0][1])
        return (variable.shape or ()) if variable else ()

    def _of_op(self, steps: Iterable[int], *ops: str) -> list[int]:
        return sorted(index for index in steps if self._steps[index].op in ops)

    def _with_port(self, steps: Iterable[int], port: str) -> list[int]:
        """The steps whose main weight is a kernel, a bias or a scale."""
        return sorted(
            index for index in steps if any(own.startswith(port) for own, _ in self._steps[index].weights[:1])
        )

    def _before(self, index: int, hops: int = _NEARBY) -> set[int]:
        """Up to and including the nearest steps with weights."""
        return reachable(self._wiring.producers[index], self._wiring.back_to_weights, hops)

    def _after(self, index: int, hops: int = _NEARBY) -> set[int]:
        return reachable(self._wiring.consumers[index], self._wiring.until_weights, hops)

    def _between(self, steps: Iterable[int], hops: int | None = _NEARBY) -> set[int]:
        steps = list(steps)
        return self._wiring.upstream(steps, hops) & self._wiring.downstream(steps, hops)

    def cells(self) -> Iterator[Composite]:
        wiring = self._wiring
        has_loops = any(step.op == LOOP for step in self._steps)
        kernels = {self._steps[index].weights[0][1] for index in self._with_port(wiring.weighted, KERNEL)}
        seen: set[int] = set()
        for name, uses in wiring.uses.items():
            steps = {index for index, _ in uses}
            if name not in kernels or steps & seen or not (has_loops or len(steps) >= _FEWEST_STEPS):
                continue
            after = wiring.downstream(user for index in steps for user in wiring.consumers[index])
            if after & steps and self._steps[min(steps)].op == "MatMul":  # it feeds itself
                cell = self._with_every_use(after & wiring.upstream(steps) | steps)
                seen |= cell
                yield from self._cell(cell)

    def _with_every_use(self, steps: set[int]) -> set[int]:
        names = {name for index in steps for _, name in self._steps[index].weights}
        return steps | {index for name in names for index, _ in self._wiring.uses[name]}

    def _cell(self, cell: set[int]) -> Iterator[Composite]:
        """`cell` has the steps that a state passes through. Those that bring the input to the gates join them."""
        kernels = {self._steps[index].weights[0][1]: index for index in self._with_port(cell, KERNEL)}
        shapes = [self._shape(index) for index in kernels.values()]
        if any(len(shape) != 2 or not min(shape) for shape in shapes):
            return
        first = min(kernels.values())
        is_fused = bool(self._of_op(self._wiring.producers[first], "Concat"))
        splits = self._of_op(self._wiring.consumers[first], "Split")
        if not is_fused:
            units = shapes[0][0]
        elif len(shapes) == 1 and splits:
            units = shapes[0][1] // int(self._node_setting(splits[0], "num_split") or 1)
        else:
            units = min(columns for _, columns in shapes)
        gates, rest = divmod(sum(columns for _, columns in shapes), max(units, 1))
        if rest or gates not in _CELLS:
            return
        waiting = self._of_op(cell, "Add")
        for index in waiting:  # which grows meanwhile
            for source in set(self._wiring.producers[index]) - cell:
                step = self._steps[source]
                is_projection = step.op == "MatMul" and bool(step.weights) and not is_fused
                if not step.activation and (is_projection or step.op in _ON_THE_WAY_TO_A_GATE or step.op[0] == ":"):
                    cell.add(source)
                    waiting += [] if is_projection else [source]
        cell = self._with_every_use(cell)
        gating = {user for index in cell for user in self._after(index, 4) if self._steps[user].op in ("Add", "Mul")}
        cell |= {index for index in gating if not self._steps[index].weights and cell >= self._feeding_layers(index)}
        yield Composite(_CELLS[gates], cell, {"units": str(units)})

    def _feeding_layers(self, index: int) -> set[int]:
        return {each for each in self._before(index) if self._steps[each].weights}

    def _node_setting(self, index: int, name: str) -> str:
        node = self._graph.nodes.get(self._steps[index].nodes[-1])
        return node.settings.get(name, "") if node else ""

    def attention(self) -> Iterator[Composite]:
        """A softmax over the product of two tensors, which then weighs a third."""
        for softmax in self._of_op(range(len(self._steps)), "Softmax"):
            scores, mixes = self._data_products(self._before(softmax)), self._data_products(self._after(softmax, 4))
            if not scores or not mixes:
                continue
            projections = [step for product in (scores[-1], mixes[0]) for step in self._projections_before(product)]
            output = [index for index in self._after(mixes[0], 3) if self._is_projection(index)]
            steps = self._between([*projections, scores[-1], mixes[0]])
            if projections and len(output) == 1:
                steps |= self._between([mixes[0], *output]) | set(self._with_port(self._after(output[0], 0), BIAS))
            shapes = [self._shape(index) for index in projections if self._is_projection(index)]
            if shapes and len(shapes[0]) == 3:
                yield Composite(
                    "MultiHeadAttention", steps, {"num_heads": str(shapes[0][1]), "key_dim": str(shapes[0][2])}
                )
            else:
                has_heads = shapes and self._of_op(steps, "Transpose")
                yield Composite("MultiHeadAttention" if has_heads else "Attention", steps, {})

    def _data_products(self, steps: Iterable[int]) -> list[int]:
        return [index for index in self._of_op(steps, *_PRODUCTS) if not self._steps[index].weights]

    def _is_projection(self, index: int) -> bool:
        step = self._steps[index]
        return step.op in _PRODUCTS and bool(step.weights) and not step.activation

    def _projections_before(self, product: int) -> list[int]:
        """The linear layers that feed it and nothing else that has weights."""
        found = [index for index in self._before(product, 4) if self._is_projection(index)]
        return [index for index in found if not any(self._steps[user].is_layer for user in self._after(index, 0))]

    def norms(self) -> Iterator[Composite]:
        """A scale, and perhaps an offset, on a tensor that was divided by its own spread."""
        for index in self._wiring.weighted:
            step = self._steps[index]
            ports = {port for port, _ in step.weights}
            if step.op == "BatchNorm" and "moving_mean" not in ports:
                nodes = self._graph.nodes
                near = reachable(filter(nodes.__contains__, step.nodes[:1]), self._graph.sources, 3)
                if means := [nodes[node].settings.get("input 1", "") for node in near if nodes[node].op == "Mean"]:
                    yield Composite(_norm_over(means[0]), {index}, dict(step.settings))
            elif step.op == "Mul" and "scale" in ports:
                yield from self._written_out_norm(index)

    def _written_out_norm(self, scale: int) -> Iterator[Composite]:
        before = {index for index in self._before(scale) if not self._steps[index].weights}
        roots = self._of_op(before, "Rsqrt", "Sqrt", "BatchNorm")
        if not roots or roots[-1] not in self._before(scale, 2):
            return
        means = self._of_op(self._before(roots[-1], 4), "Mean")[-2:]
        near = reachable(self._wiring.consumers[scale], self._wiring.until_weights, 3)
        offsets = self._with_port(near, BIAS)[:1]
        steps = self._between([*means, roots[-1], scale, *offsets])
        for _ in range(2):  # the ops that apply the scale and the offset, where those were worked out first
            users = {user for index in steps for user in self._wiring.consumers[index] if not self._steps[user].weights}
            steps |= {user for user in users if self._completes_norm(user, steps, scale)}
        sources = {source for index in steps for source in self._wiring.producers[index]}
        steps |= {mean for mean in self._of_op(sources, "Mean") if steps.issuperset(self._wiring.consumers[mean])}
        epsilons = [self._steps[index].constant for index in sorted(steps) if self._steps[index].constant is not None]
        settings = {"epsilon": f"{epsilons[0]:.6g}"} if epsilons else dict(self._steps[roots[-1]].settings)
        kind = _norm_over(self._node_setting(means[-1], "input 1")) if means else "LayerNormalization"
        is_centred = not means or self._of_op(steps, "Sub", "SquaredDifference")
        yield Composite(kind if is_centred else "RMSNormalization", steps, settings)

    def _completes_norm(self, user: int, steps: set[int], scale: int) -> bool:
        sources = self._wiring.producers[user]
        if self._steps[user].op == "Mul":
            return scale in sources and bool(self._of_op(self._wiring.producers[scale], "Rsqrt"))
        return self._steps[user].op == "Add" and len(sources) == 2 and steps.issuperset(sources)

    def parametric_relus(self) -> Iterator[Composite]:
        """A scale on the negative part of a tensor, which then joins the positive part."""
        for index in self._with_port(self._wiring.weighted, "scale"):
            parts = self._of_op(self._before(index, 1), "Neg", "Minimum", "Abs", "Relu", "Sub")
            joins = self._of_op(self._after(index, 1), "Add", "Sub", "Maximum")
            joins = [join for join in joins if len(self._wiring.producers[join]) == 2]
            is_negative_part = self._of_op(parts, "Neg", "Minimum", "Abs")
            if joins and (is_negative_part or self._steps[joins[0]].op == "Maximum"):
                positive = self._of_op(self._wiring.producers[joins[0]], "Relu", "Maximum")
                yield Composite("PReLU", {*self._between([*is_negative_part, index, joins[0]], 3), *positive}, {})


def _norm_over(axes_text: str) -> str:
    try:
        axes = json.loads(axes_text)
    except ValueError:
        return "Normalization"
    axes = axes if isinstance(axes, list) else [axes]
    if 0 in axes:
        return "BatchNormalization"
    return "InstanceNormalization" if axes == [1, 2] else "LayerNormalization"
