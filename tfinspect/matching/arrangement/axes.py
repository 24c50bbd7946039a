"""Find the kernels that are used transposed now, or whose layer takes a feature map flattened in another order."""

from collections.abc import Iterator

from tfinspect.matching.arrangement.rearrangement import Rearrangement, is_per_channel, permutation
from tfinspect.matching.correspondence import Correspondence
from tfinspect.model.description import Model
from tfinspect.model.wiring import KERNEL, Step, Wiring

_FLATTENED = "the input is flattened in another order now"
_HOPS = 30


def transposed_kernels(correspondence: Correspondence) -> Iterator[tuple[str, Rearrangement]]:
    for name, source in (correspondence.pairs | correspondence.reshaped).items():
        mine, theirs = _dense_uses(correspondence.model, name), _dense_uses(correspondence.saved, source)
        ways = [{step.transposed for step in steps} for steps in (mine, theirs)]
        shape, saved_shape = correspondence.model.variables[name].shape, correspondence.saved.variables[source].shape
        if len(ways[0]) == len(ways[1]) == 1 and ways[0] != ways[1] and shape == (saved_shape or ())[::-1]:
            yield name, Rearrangement("the kernel is used transposed now", lambda value: value.T)


def _dense_uses(model: Model, name: str) -> list[Step]:
    """The steps that use a matrix, if all of them multiply by it."""
    wiring = model.wiring
    if wiring is None or len(model.variables[name].shape or ()) != 2:
        return []
    uses = [(wiring.steps[index], port) for index, port in wiring.uses.get(name, ())]
    return [step for step, _ in uses] if all(step.op == "MatMul" and port == KERNEL for step, port in uses) else []


def reordered_flattenings(correspondence: Correspondence) -> Iterator[tuple[str, Rearrangement]]:
    for name, source in correspondence.pairs.items():
        if not (steps := _dense_uses(correspondence.model, name)) or not _dense_uses(correspondence.saved, source):
            continue
        mine, theirs = _flattened_axes(correspondence.model, name), _flattened_axes(correspondence.saved, source)
        if mine is None or theirs is None or mine[0] == theirs[0] or len(mine[0]) != len(theirs[0]):
            continue
        axis = int(steps[0].transposed)
        length, channels = (correspondence.model.variables[name].shape or ())[axis], mine[1]
        if length == channels:  # there is only one position
            continue
        spatial = [order.replace("C", "") for order in (mine[0], theirs[0])]
        has_channels_at_ends = {mine[0].index("C"), theirs[0].index("C")} == {0, len(mine[0]) - 1}
        if spatial[0] != spatial[1] or not has_channels_at_ends or not channels or length % channels or len(steps) > 1:
            yield name, Rearrangement(_FLATTENED)
            continue
        outer, inner = (channels, length // channels) if mine[0][0] == "C" else (length // channels, channels)
        yield (
            name,
            permutation(
                _FLATTENED, [second * outer + first for first in range(outer) for second in range(inner)], axis
            ),
        )


def _flattened_axes(model: Model, name: str) -> tuple[str, int] | None:
    """The order in which a convolution's axes reach this kernel, such as `01C`, and its channels, or 0."""
    wiring = model.wiring or Wiring([])
    step = wiring.first_step(name)
    transposes: list[Step] = []
    has_same_channels = True
    for _ in range(_HOPS):
        if not step.inputs or step.op in ("Mean", "Max"):
            return None
        step = wiring.steps[step.inputs[0][1]]
        has_same_channels &= step.op != "Concat"
        if step.op == "Transpose":
            transposes.append(step)
        elif "Conv" in step.op and step.weights and step.weights[0][1] in model.variables:
            break
        elif step.is_layer and not is_per_channel(step):
            return None
    else:
        return None
    shape = model.variables[step.weights[0][1]].shape or ()
    spatial = "0123"[: len(shape) - 2]
    order = f"C{spatial}" if step.channels_first else f"{spatial}C"
    for transpose in reversed(transposes):
        moved = transpose.order or (*range(2, len(order) + 1), 1)  # Flatten moves the channels last, at any rank
        if sorted(moved) != list(range(1, len(order) + 1)):
            return None
        order = "".join(order[axis - 1] for axis in moved)
    channels = shape[-2] if step.op.endswith("Transpose") else shape[-1] * (shape[-2] if is_per_channel(step) else 1)
    return order, channels if has_same_channels else 0
