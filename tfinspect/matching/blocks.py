"""The larger units that people add and remove whole, which a single path through a graph cannot see."""

from typing import NamedTuple

from tfinspect.matching.sides import Side
from tfinspect.model.wiring import KERNEL, Step


class Block(NamedTuple):
    look: int  # a hash of what it holds
    join: int  # its last step


Blocks = dict[int, list[Block]]
"""For each step, every fork-to-join block around it that holds a layer, innermost first."""

_MAX_BLOCK = 200
_MAX_NORM_STEPS = 24  # a normalization that is written out op by op


def has_kernel(step: Step) -> bool:
    return bool(step.weights) and step.weights[0][0].endswith(KERNEL)


def enclosing_blocks(side: Side) -> Blocks:
    wiring = side.wiring
    inside = wiring.downstream(wiring.weighted)
    inside.update(source for step in wiring.weighted for source in wiring.producers[step])
    dominator: dict[int, int] = {}
    blocks: Blocks = {}
    for index in sorted(inside):
        sources = {source for source in wiring.producers[index] if source in dominator}
        members = [index] if len(sources) > 1 else []
        while len(sources) > 1:
            latest = max(sources)
            sources.remove(latest)
            sources.add(dominator[latest])
        fork = dominator[index] = sources.pop() if sources else -1
        for member in members:
            if len(members) <= _MAX_BLOCK:
                members += {s for s in wiring.producers[member] if fork < s < member and s in inside} - set(members)
        steps = [side.steps[member] for member in members]
        if len(members) <= _MAX_BLOCK and any(map(has_kernel, steps)):
            labels = [(s.op, s.activation, [side.variable(name).shape for _, name in s.weights[:1]]) for s in steps]
            block = Block(hash(tuple(sorted(map(repr, labels)))), index)
            for member in members:
                blocks.setdefault(member, []).append(block)
    return blocks


def preceding_blocks(side: Side, index: int, blocks: Blocks) -> list[Block]:
    """A normalization straight after a block, as in a transformer, is part of that block."""
    for _ in range(_MAX_NORM_STEPS):
        earlier = [source for source in side.wiring.producers[index] if source < index]
        if has_kernel(side.steps[index]) or not earlier or side.steps[min(earlier)].activation:
            break
        index = min(earlier)
        if index in blocks:
            return blocks[index]
    return []


def follows_one_layer(side: Side, index: int, blocks: Blocks) -> bool:
    """Whether a step takes a single layer's result, with no block beginning or ending between them."""
    wiring = side.wiring
    feeders = [wiring.uses[name][0][0] for name in wiring.feeders_of(wiring.producers[index])]
    return len(feeders) == 1 and blocks.get(feeders[0]) == blocks.get(index)


def closing_activation(side: Side, index: int, blocks: Blocks) -> str:
    """A layer's activation, which may come only after its normalization."""
    if side.steps[index].weights[0][0] == "recurrent_kernel":
        return ""
    level = blocks.get(index)
    for _ in range(_MAX_NORM_STEPS):
        step, later = side.steps[index], [user for user in side.wiring.consumers[index] if user > index]
        if step.activation or not later:
            return step.activation
        index = max(later, key=lambda user: (user in side.core, user))  # a batch's statistics lead nowhere
        following = side.steps[index]
        if has_kernel(following) or blocks.get(index) != level or (level and len(following.inputs) > 1):
            break
    return ""
