"""Recurrent weights that older Keras versions laid out differently."""

from collections.abc import Callable

import numpy as np

from tfinspect.frameworks.objects.units import Weight
from tfinspect.model.description import Derivation
from tfinspect.model.tensors import Array, Shape

_PARTS = {"W": "kernel", "U": "recurrent_kernel", "b": "bias"}


def from_keras_1(weights: list[Weight]) -> list[Weight]:
    """Keras 1 kept each gate's weights apart."""
    by_part = {weight.part: weight for weight in weights}
    for gates in ("ifco", "zrh"):
        if by_part.keys() == {f"{letter}_{gate}" for letter in _PARTS for gate in gates} and all(
            each.shape for each in weights
        ):
            return [_joined(part, [by_part[f"{letter}_{gate}"] for gate in gates]) for letter, part in _PARTS.items()]
    return weights


def _joined(part: str, gates: list[Weight]) -> Weight:
    *rows, columns = gates[0].shape or ()
    derivation = Derivation(
        tuple(gate.key or "" for gate in gates), lambda *values: np.concatenate(values, -1), "Keras 1's separate gates"
    )
    return Weight(part, (*rows, columns * len(gates)), gates[0].dtype, gates[0].key, derivation=derivation)


def from_cudnn(weights: list[Weight]) -> list[Weight]:
    """The CuDNN layers kept each gate's matrices transposed, and two biases end to end."""
    shapes = [weight.shape or () for weight in weights]
    if [weight.part for weight in weights] != list(_PARTS.values()) or list(map(len, shapes)) != [2, 2, 1]:
        return weights
    units, columns = shapes[1]
    if shapes[2] != (2 * columns,) or columns not in (3 * units, 4 * units) or not units:
        return weights
    gates = columns // units

    def by_gate(convert: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda value: np.hstack([convert(gate) for gate in np.hsplit(value, gates)])

    def converted(weight: Weight, shape: Shape, convert: Callable[[Array], Array]) -> Weight:
        return Weight(
            weight.part,
            shape,
            weight.dtype,
            weight.key,
            derivation=Derivation((weight.key or "",), convert, "CuDNN's layout"),
        )

    return [
        converted(weights[0], shapes[0], by_gate(lambda gate: gate.T.reshape(gate.shape, order="F"))),
        converted(weights[1], shapes[1], by_gate(np.transpose)),
        converted(weights[2], (columns,), lambda bias: bias.reshape(2, -1).sum(0))
        if gates == 4
        else converted(weights[2], (2, columns), lambda bias: bias.reshape(2, -1)),
    ]
