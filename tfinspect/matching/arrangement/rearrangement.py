"""How a saved weight must be changed to mean in the model what it meant when it was saved."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfinspect.model.description import Variable
from tfinspect.model.tensors import Array
from tfinspect.model.wiring import Step


class Rearrangement(NamedTuple):
    why: str  # completes "The saved values of X are in another order, because ..."
    convert: Callable[[Array], Array] | None = None  # None if that cannot be worked out


def permutation(why: str, rows: Sequence[int], axis: int) -> Rearrangement:
    """`rows` has, for each position on the axis, the saved position that belongs there."""
    return Rearrangement(why, lambda value: value.take(rows, axis))


def input_axis(step: Step, port: str, weight: Variable) -> int | None:
    """The axis of a weight that runs over its layer's input features, if it has one that is known."""
    rank = len(weight.shape or ())
    if is_per_channel(step):
        return 0 if rank == 1 else -2
    if port != "kernel" or rank < 2:
        return None
    if step.op == "MatMul" and rank == 2:
        return 1 if step.transposed else 0
    if step.op in ("LSTM", "GRU", "SimpleRNN"):
        return 0
    if step.op.startswith("Conv"):
        return -1 if step.op.endswith("Transpose") else -2
    return None


def is_per_channel(step: Step) -> bool:
    """Whether a layer treats each feature by itself, so that its outputs are in the order of its inputs."""
    return step.op in ("BatchNorm", "LayerNormalization", "RMSNormalization", "DepthwiseConv2D")
