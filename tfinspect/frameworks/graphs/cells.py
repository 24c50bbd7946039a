"""Recognise TensorFlow 1's fused recurrent cells by their wiring, and present their weights as Keras lays them out.

A fused cell multiplies `concat([x, h])` by one kernel. Keras keeps a kernel for `x` and one for `h`, has its own order
of gates, and has the LSTM's constant forget bias inside the bias.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tfinspect.model.description import Derivation, Model, Variable
from tfinspect.model.tensors import Array
from tfinspect.model.wiring import ANY_PORT, BIAS, KERNEL, Step, Wiring


class _Gate(NamedTuple):
    step: int  # the layer that computes it
    number: int  # which of that layer's equal slices it is
    of: int
    offset: float = 0.0  # a constant that is added before the activation


class _Cell(NamedTuple):
    op: str
    gates: Sequence[_Gate]  # in Keras's order
    state_first: bool


def with_cells_for(layered: Model, model: Model) -> Model:
    """`model` with its fused cells laid out as Keras's, if it is a graph and the other has Keras's recurrent layers."""
    wiring = model.wiring
    if wiring is None or not any(each.is_recurrent and each.aliases for each in layered.variables.values()):
        return model
    variables, steps = dict(model.variables), list(wiring.steps)
    for uses in wiring.uses.values():
        reader = _Reader(wiring)
        # An unrolled cell's first step has constants for its state, so a later one shows more.
        cell = next(filter(None, (reader.cell(step) for step, port in uses[:2][::-1] if port == KERNEL)), None)
        fused = {weight for gate in cell.gates for _, weight in wiring.steps[gate.step].weights} if cell else set()
        if cell and all(each in variables and variables[each].key for each in fused):
            converted = _converted(cell, wiring, variables)
            first = uses[0][0]
            for weight in fused:
                del variables[weight]
                for step, _ in wiring.uses[weight]:  # the first stands for every gate and time step
                    steps[step] = Step("Identity", [(ANY_PORT, first)])
            variables |= {each.name: each for each in converted.values()}
            weights = [(port, each.name) for port, each in converted.items()]
            steps[first] = Step(cell.op, wiring.steps[first].inputs, weights)
    return replace(model, variables=variables, wiring=_without_dead_ends(Wiring(steps), wiring))


def _without_dead_ends(wiring: Wiring, original: Wiring) -> Wiring:
    """Detach the steps that no longer lead anywhere, as those do that fed a later time step."""
    ends = [index for index, users in enumerate(original.consumers) if not users]
    needed = wiring.upstream([*ends, *wiring.weighted])
    return Wiring([step if index in needed else replace(step, inputs=[]) for index, step in enumerate(wiring.steps)])


def _converted(cell: _Cell, wiring: Wiring, variables: dict[str, Variable]) -> dict[str, Variable]:
    def sources(port: str) -> list[Variable]:
        return [
            variables[name] for gate in cell.gates for used, name in wiring.steps[gate.step].weights if used == port
        ]

    kernels, biases = sources(KERNEL), sources(BIAS)
    rows, columns = kernels[0].shape or (0, 0)
    units = columns // cell.gates[0].of
    state = slice(None, units) if cell.state_first else slice(rows - units, None)
    inputs = slice(units, None) if cell.state_first else slice(None, rows - units)

    def variable(port: str, stored: list[Variable], part: slice | None) -> Variable:
        def convert(*values: Array) -> Array:
            import numpy as np

            pieces = [np.split(value, gate.of, -1)[gate.number] for gate, value in zip(cell.gates, values, strict=True)]
            if part is None:
                return np.concatenate(
                    [piece + piece.dtype.type(gate.offset) for gate, piece in zip(cell.gates, pieces, strict=True)]
                )
            return np.concatenate(pieces, -1)[part]

        shape = (*([] if part is None else [len(range(rows)[part])]), units * len(cell.gates))
        derivation = Derivation(
            tuple(each.key or "" for each in stored), convert, f"TensorFlow 1's fused {cell.op} cell"
        )
        name = f"{kernels[0].name} as {port}"
        return stored[0]._replace(name=name, shape=shape, aliases=(name,), layout="recurrent", derivation=derivation)

    found = {
        "recurrent_kernel": variable("recurrent_kernel", kernels, state),
        KERNEL: variable(KERNEL, kernels, inputs),
    }
    return found | ({BIAS: variable(BIAS, biases, None)} if len(biases) == len(kernels) else {})


class _Reader:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._steps = wiring, wiring.steps

    def cell(self, layer: int) -> _Cell | None:
        joined = self._producer(layer, "Concat")
        if self._steps[layer].op != "MatMul" or self._steps[layer].transposed or joined is None:
            return None
        ports = dict(self._steps[joined].inputs)
        if not ports.keys() <= {"0", "1"}:
            return None
        slices = self._slices(layer)
        found = (
            self._lstm(layer, slices)
            if len(slices) == 4
            else self._gru(layer, slices)
            if slices
            else self._plain(layer)
        )
        if found is None:
            return None
        state = [port for port, source in ports.items() if self._is_state(source, layer)]
        return _Cell(*found, state_first=state == ["0"]) if len(state) == 1 else None

    def _is_state(self, source: int, layer: int) -> bool:
        """Whether this operand is the cell's own earlier output: around a loop, or from the step unrolled before."""
        kernel = self._steps[layer].weights[0][1]
        return kernel in {name for _, name in self._steps[source].weights} or (
            not self._steps[source].weights and kernel in self._wiring.feeders_of([source])
        )

    def _producer(self, step: int, op: str) -> int | None:
        sources = self._wiring.producers[step]
        return sources[0] if len(sources) == 1 and self._steps[sources[0]].op == op else None

    def _users(self, step: int, *ops: str) -> list[int]:
        return [user for user in self._wiring.consumers[step] if self._steps[user].op in ops]

    def _slices(self, layer: int) -> list[int]:
        """The steps that stand for each output of the Split after a layer."""
        splits = self._users(layer, "Split")
        return (
            [splits[0], *(user for number in (1, 2, 3, 4) for user in self._users(splits[0], f":{number}"))]
            if splits
            else []
        )

    def _activated(self, step: int) -> tuple[int, float] | None:
        """The activation after a slice, and any constant that is added first."""
        offset = 0.0
        for added in self._users(step, "Add")[:1]:
            if (constant := self._steps[added].constant) is None or len(self._steps[added].inputs) > 1:
                return None
            step, offset = added, constant
        activations = self._users(step, "Sigmoid", "Tanh")
        return (activations[0], offset) if len(activations) == 1 else None

    def _lstm(self, layer: int, slices: list[int]) -> tuple[str, list[_Gate]] | None:
        gates = {
            found[0]: _Gate(layer, number, 4, found[1])
            for number, each in enumerate(slices)
            if (found := self._activated(each))
        }
        products = {step: users[0] for step in gates if len(users := self._users(step, "Mul")) == 1}
        candidates = [step for step in products if self._steps[step].op == "Tanh"]
        if len(products) != 4 or len(candidates) != 1 or self._steps[layer].activation:
            return None
        written, memory = products[candidates[0]], self._users(products[candidates[0]], "Add")
        write = [step for step in gates if products[step] == written and step not in candidates]
        forget = [
            step
            for step in gates
            if products[step] != written and memory and self._users(products[step], "Add") == memory
        ]
        read = [step for step in gates if step not in (*write, *forget, *candidates)]
        if not len(write) == len(forget) == len(read) == 1:
            return None
        shown = memory if self._steps[memory[0]].activation == "Tanh" else self._users(memory[0], "Tanh")
        if set(shown).isdisjoint(self._wiring.producers[products[read[0]]]):  # such as a clipped cell
            return None
        return "LSTM", [gates[step] for step in (*write, *forget, *candidates, *read)]

    def _gru(self, layer: int, slices: list[int]) -> tuple[str, list[_Gate]] | None:
        if len(slices) != 2 or self._steps[layer].activation != "Sigmoid":
            return None
        for reset, update in ((0, 1), (1, 0)):
            joins = [join for product in self._users(slices[reset], "Mul") for join in self._users(product, "Concat")]
            renewed = [product for rest in self._users(slices[update], "Sub") for product in self._users(rest, "Mul")]
            for candidate in (step for join in joins for step in self._users(join, "MatMul")):
                if self._steps[candidate].activation == "Tanh" and renewed and self._users(candidate, "Mul") == renewed:
                    return "GRU", [_Gate(layer, update, 2), _Gate(layer, reset, 2), _Gate(candidate, 0, 1)]
        return None

    def _plain(self, layer: int) -> tuple[str, list[_Gate]] | None:
        kernel = self._steps[layer].weights[0][1]
        state = [source for join in self._wiring.producers[layer] for source in self._wiring.producers[join]]
        fed_back = any(self._steps[each].op == "Loop" and layer in self._wiring.producers[each] for each in state)
        unrolled = any(name == kernel for each in state for _, name in self._steps[each].weights)
        return ("SimpleRNN", [_Gate(layer, 0, 1)]) if fed_back or unrolled else None
