"""See through a change of activation across a whole model, so that other edits beside it show as they would alone."""

from collections import Counter
from dataclasses import replace

from tfinspect.matching.blocks import closing_activation, enclosing_blocks, has_kernel
from tfinspect.matching.sides import Side
from tfinspect.model.wiring import ACTIVATIONS, Wiring


def without_sweep(mine: Side, theirs: Side) -> Wiring | None:
    """The model's wiring with the saved side's usual activation, if all its layers have left that for a new one."""
    if not (fresh := _used(mine) - _used(theirs)):
        return None
    ours = _closing(mine)
    new, old = _usual(ours), _usual(_closing(theirs))
    if new not in fresh or not old or old in ours:
        return None
    renamed = {new: old}.get
    return Wiring(
        [
            replace(each, op=renamed(each.op, each.op), activation=renamed(each.activation, each.activation))
            for each in mine.steps
        ]
    )


def _used(side: Side) -> frozenset[str]:
    return ACTIVATIONS & {name for step in side.steps for name in (step.op, step.activation)}


def _closing(side: Side) -> Counter[str]:
    """How many kernels each activation follows."""
    blocks = enclosing_blocks(side)
    first_uses = (uses[0][0] for uses in side.wiring.uses.values())
    layers = {index for index in first_uses if has_kernel(side.steps[index])}
    return Counter(filter(None, (closing_activation(side, index, blocks) for index in layers)))


def _usual(counts: Counter[str]) -> str:
    """The commonest, if it stands out and occurs more than once."""
    (name, most), (_, next_most) = [*counts.most_common(2), ("", 1), ("", 1)][:2]
    return name if most > next_most else ""
