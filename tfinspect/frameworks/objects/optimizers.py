"""Work out which weight each slot serves, for optimizers that store their state as one plain list.

The list holds a few scalars and then blocks of slots. A block runs once through the trained weights, with one or more
slots for each. For `Adam(amsgrad=True)` over a kernel `k` and a bias `b`:

    step, rate | momentum(k), velocity(k), momentum(b), velocity(b) | largest(k), largest(b)

A live optimizer shows the owners itself. Some formats keep the slots' names, which contain their owners'. Otherwise
the blocks are found from the shapes, which assumes that the optimizer was given all the weights in the model's order.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from tfinspect.frameworks.objects.stock_layers import STATISTICS
from tfinspect.frameworks.objects.units import Optimizer, Parts, Unit, Weight
from tfinspect.model.description import ListedState
from tfinspect.model.names import split_counter
from tfinspect.model.tensors import Shape

_WIDEST_BLOCK = 4
_MOST_BLOCKS = 8
_SHORT_KINDS = {"m": "momentum", "v": "velocity", "vhat": "velocity_hat"}  # as Keras 2 spells them
_ALGORITHMS = frozenset(
    "adadelta adafactor adagrad adam adamax adamw ftrl lamb lion lossscaleoptimizer muon nadam rmsprop "
    "schedulefreeadamw sgd".split()
)


class Served(NamedTuple):
    owner: Weight
    kind: str  # `momentum`, if known


def plain_name(name: str) -> str:
    """One spelling for an optimizer's name or class: `rm_sprop_1` and `RMSprop` are both `rmsprop`."""
    return split_counter(name)[0].replace("_", "").lower()


def algorithm_named(*names: str) -> str:
    """The first of these that is one of Keras's own optimizers, if any is."""
    return next((plain_name(name) for name in names if plain_name(name) in _ALGORITHMS), "")


def find_owners(optimizer: Optimizer, parts: Parts) -> tuple[dict[Weight, Served], bool]:
    """The weight that each slot serves, and whether that is certain rather than inferred from shapes."""
    unit_of = {weight: unit for unit in parts.units for weight in unit.weights}
    named = _owners_by_name(optimizer, optimizer.trained or list(unit_of))
    known = {slot: Served(owner, named[slot].kind if slot in named else "") for slot, owner in optimizer.owners.items()}
    known = {slot: served for slot, served in (named | known).items() if served.owner in unit_of}
    if optimizer.owners or all(slot in known for slot in optimizer.state if slot.shape):
        return known, True
    inferred = _owners_by_shape(optimizer, unit_of, parts.in_order)
    if len(inferred) <= len(known):
        return known, True
    return inferred, optimizer.trained is not None


def listed_state(state: Sequence[Weight], owners: Mapping[Weight, Served]) -> tuple[ListedState, ...]:
    """The list with each slot's block. A new block starts where a weight comes round again."""
    listed = []
    block, previous = 0, None
    seen: set[Weight] = set()
    for weight in state:
        if weight not in owners:
            listed.append(ListedState(weight.name))
            continue
        owner, kind = owners[weight]
        if owner in seen and owner is not previous:
            block, seen = block + 1, set()
        seen.add(owner)
        previous = owner
        listed.append(ListedState(weight.name, owner.name, kind, block))
    return tuple(listed)


def is_in_model_order(optimizer: Optimizer, parts: Parts) -> bool:
    """Whether it trains weights of equal shape in the order that is assumed where a file does not say."""
    position = {weight: number for number, weight in enumerate(each for unit in parts.units for each in unit.weights)}
    by_shape = defaultdict(list)
    for weight in optimizer.trained or ():
        by_shape[weight.shape].append(position.get(weight, -1))
    return all(positions == sorted(positions) for positions in by_shape.values())


def _owners_by_name(optimizer: Optimizer, weights: Sequence[Weight]) -> dict[Weight, Served]:
    by_label = defaultdict(list)
    for weight in weights:
        for spelling in {weight.label, weight.label.replace("/", "_"), f"{weight.label.replace('/', '_')}_0"}:
            by_label[spelling].append(weight)
    owners = {}
    times_seen: Counter[tuple[str, str]] = Counter()
    for slot in optimizer.state:
        label, kind = next(((label, kind) for label, kind in _readings(slot.label) if label in by_label), ("", ""))
        namesakes = by_label[label] if label else []
        if optimizer.trained:  # so that weights of one name are in order
            namesakes = namesakes[times_seen[label, kind] :][:1]
            times_seen[label, kind] += 1
        if len(namesakes) == 1:
            owners[slot] = Served(namesakes[0], _SHORT_KINDS.get(kind, kind))
    return owners


def _readings(label: str) -> Iterator[tuple[str, str]]:
    """The ways to read a slot's name as its owner's name and its kind, the longest owner first."""
    steps = label.split("/")
    for start in range(1, len(steps)):
        yield "/".join(steps[start:-1]), steps[-1]  # `Adam/dense/kernel/m`
        yield "/".join(steps[start:]), steps[start - 1]  # `Adam/m/dense/kernel`
    words = steps[-1].split("_")
    for end in range(len(words) - 1, 0, -1):
        yield "_".join(words[:end]), "_".join(words[end:])  # `adam/dense_kernel_momentum`


def _owners_by_shape(optimizer: Optimizer, unit_of: Mapping[Weight, Unit], in_order: bool) -> dict[Weight, Served]:
    trainable = [weight for weight in unit_of if weight.trainable and weight.part not in STATISTICS]
    trained = [weight for weight in optimizer.trained or trainable if weight.shape and weight in unit_of]
    slots = [weight for weight in optimizer.state if weight.shape]
    if len({weight.shape for weight in trained}) == 1 and len(trained) not in (1, len(slots)):
        return {}  # equal shapes hide where a block ends
    blocks = _blocks(slots, trained)
    if blocks and optimizer.trained is None and not in_order:
        trained = _in_true_order(trained, unit_of, [run[0].shape for run in blocks[0]])
    by_shape = defaultdict(list)
    for weight in trained:
        by_shape[weight.shape].append(weight)
    owners = {}
    for number, block in enumerate(blocks):
        kind = optimizer.first_kinds[number] if number < len(optimizer.first_kinds) else ""
        waiting = {shape: iter(weights) for shape, weights in by_shape.items()}
        for run in block:
            if run[0].shape in waiting:
                owners.update(dict.fromkeys(run, Served(next(waiting[run[0].shape]), kind)))
    return owners


def _in_true_order(
    weights: Sequence[Weight], unit_of: Mapping[Weight, Unit], shapes: Sequence[Shape | None]
) -> list[Weight]:
    """A `.weights.h5` file orders only the layers of one class. The slots' `shapes` show how the classes interleave.

    Where two classes fit at once, only the weights of those shapes that a single class has are returned.
    """
    chains: dict[Hashable, deque[list[Weight]]] = defaultdict(deque)
    for unit, own in groupby(weights, unit_of.__getitem__):
        chains[tuple(hop.attribute or hop.kind for hop in unit.hops)].append(list(own))
    owning_chains = defaultdict(set)
    for place, layers in chains.items():
        for weight in (each for layer in layers for each in layer):
            owning_chains[weight.shape].add(place)
    ordered: list[Weight] = []
    while len(ordered) < len(weights):
        start = len(ordered)
        fitting = [
            layers
            for layers in chains.values()
            if layers and [each.shape for each in layers[0]] == list(shapes[start : start + len(layers[0])])
        ]
        if len(fitting) != 1:
            return [weight for weight in weights if len(owning_chains[weight.shape]) == 1]
        ordered += fitting[0].popleft()
    return ordered


def _blocks(slots: Sequence[Weight], trained: Sequence[Weight]) -> list[list[Sequence[Weight]]]:
    """For each block, the slots of each weight. Nothing unless the slots divide into whole blocks."""
    shapes = Counter(weight.shape for weight in trained)
    blocks: list[list[Sequence[Weight]]] = []
    while slots and trained and len(blocks) < _MOST_BLOCKS:
        for width in range(min(_WIDEST_BLOCK, len(slots) // len(trained)), 0, -1):
            runs = [slots[start : start + width] for start in range(0, width * len(trained), width)]
            is_even = all(slot.shape == run[0].shape for run in runs for slot in run)
            if is_even and Counter(run[0].shape for run in runs) == shapes:
                blocks.append(runs)
                slots = slots[width * len(trained) :]
                break
        else:
            return []
    return [] if slots else blocks
