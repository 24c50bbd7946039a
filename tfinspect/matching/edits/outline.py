"""A wiring as people edit it: a sequence of layers and blocks, where a block holds parallel sequences."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tfinspect.matching.edits.nesting import Fork, fold
from tfinspect.matching.sides import Side
from tfinspect.model.tensors import Shape
from tfinspect.model.wiring import ACTIVATIONS, Step

_MARKS = ACTIVATIONS | frozenset("Mean Max Softmax Pack RepeatVector".split())
_RESAMPLING = ("Pool", "Resize", "UpSampling")


class Traits(NamedTuple):
    """All that the price of pairing or dropping a layer depends on."""

    op: str
    rank: int  # of its main weight; below 2 it follows other layers, as a norm or a bias does
    window: Hashable  # the part of its shape that is neither of the widths
    width: int | None  # of its output; None if that only follows from other layers
    input_width: int | None
    resizes: bool  # the two differ
    ports: tuple[str, ...]
    activation: str  # which may come only after its norm
    settings: tuple[tuple[str, str], ...]
    is_replaceable: bool  # another layer could take its place with no change to those around it
    is_shared: bool
    is_transposed_too: bool
    is_idle: bool
    told: Told


class Told(NamedTuple):
    """What names say about a layer. Equal values on both sides mean the same layer."""

    pin: Hashable = None  # by the user or a chosen name
    numbered_pin: Hashable = None  # by a chosen name that may have been numbered afresh
    scope: Hashable = None  # by a chosen scope around a generated name
    labels: frozenset[str] = frozenset()  # the named inputs and outputs beside it
    is_new: bool = False


@dataclass(eq=False)
class Layer:
    step: int
    weights: list[tuple[str, str]]  # port and variable
    traits: Traits
    shape: Shape  # of its main weight
    followers: list[Layer]  # the norms and biases straight after it
    is_cell: bool  # it is recurrent
    is_attached: bool = False  # it is such a follower of a kernel
    block: int | None = None  # the skeleton of the innermost block around it

    @property
    def look(self) -> int:
        return hash(self.traits)


class Mark(NamedTuple):
    """A step without weights that divides a sequence, as a pooling does."""

    op: str

    @property
    def look(self) -> int:
        return hash(self.op)


@dataclass(eq=False)
class Block:
    branches: list[list[Item]]  # in an order that depends on their looks alone
    has_skip: bool
    ops: frozenset[str]

    @cached_property
    def layers(self) -> list[Layer]:
        return [layer for branch in self.branches for layer in layers_in(branch)]

    @cached_property
    def look(self) -> int:
        """Equal for blocks that are alike in every trait."""
        return hash((self.has_skip, self.ops, *map(look_of, self.branches)))

    @cached_property
    def skeleton(self) -> int:
        """Equal for blocks that differ at most in their widths, activations and settings."""
        branches = sorted(hash(tuple(map(_skeleton, branch))) for branch in self.branches)
        return hash((self.has_skip, self.ops, *branches))

    @cached_property
    def activations(self) -> tuple[str, ...]:
        return tuple(sorted(layer.traits.activation for layer in self.layers))


Item = Layer | Mark | Block


def look_of(sequence: Sequence[Item]) -> int:
    return hash(tuple(item.look for item in sequence))


def _skeleton(item: Item) -> Hashable:
    if isinstance(item, Mark):
        return item.op in ACTIVATIONS or item.op
    return item.skeleton if isinstance(item, Block) else (item.traits.op, item.traits.rank)


def layers_in(sequence: Sequence[Item]) -> Iterator[Layer]:
    for item in sequence:
        if isinstance(item, Layer):
            yield item
        elif isinstance(item, Block):
            yield from item.layers


def blocks_in(sequence: Sequence[Item]) -> Iterator[Block]:
    for item in sequence:
        if isinstance(item, Block):
            yield item
            for branch in item.branches:
                yield from blocks_in(branch)


def outline(side: Side, told: Mapping[int, Told]) -> list[Item]:
    """`told` is by step."""
    between_layers = side.before_weights & side.wiring.downstream(side.wiring.weighted)
    marks = {index for index in between_layers if _is_mark(side.steps[index])}
    return _Outliner(side, told).sequence(fold(side.wiring, side.homes, marks), is_nested=False)


def _is_mark(step: Step) -> bool:
    return not step.weights and (step.op in _MARKS or any(word in step.op for word in _RESAMPLING))


class _Outliner:
    def __init__(self, side: Side, told: Mapping[int, Told]) -> None:
        self._side, self._told = side, told

    def sequence(self, folded: Sequence[int | Fork], is_nested: bool) -> list[Item]:
        items: list[Item] = []
        kernel: Layer | None = None  # the last one, while only its followers have come since
        for each in folded:
            item = self._block(each) if isinstance(each, Fork) else self._step(each, is_nested)
            if kernel and isinstance(item, Mark) and item.op in ACTIVATIONS and not kernel.traits.activation:
                kernel.traits = kernel.traits._replace(activation=item.op)
                continue
            if kernel and isinstance(item, Layer) and item.traits.rank < 2:
                _attach(item, kernel)
            else:
                kernel = item if isinstance(item, Layer) and item.traits.rank >= 2 else None
            items.append(item)
        return items

    def _block(self, fork: Fork) -> Block:
        is_nested = "" not in fork.ops  # the outputs of several heads are joined by no op
        branches = [self.sequence(branch, is_nested) for branch in fork.branches]
        block = Block(sorted(branches, key=look_of), fork.has_skip, frozenset(fork.ops - {"", "Outputs"}))
        for item in (item for branch in branches for item in branch):
            if isinstance(item, Layer) and is_nested:
                item.block = block.skeleton
        return block

    def _step(self, index: int, is_nested: bool) -> Layer | Mark:
        side, step = self._side, self._side.steps[index]
        if index not in side.homes:
            return Mark(step.op)
        weights = side.homes[index]
        main = side.variable(weights[0][1])
        shape = main.shape or ()
        window, width_in, width = self._split_shape(step, weights)
        is_hidden = index in side.before_weights
        settings = dict(step.settings)
        if weights[0][0] == "recurrent_kernel":
            settings["go_backwards"] = str(index in side.reversed_steps)
        traits = Traits(
            op="MatMul" if step.op == "Einsum" and len(shape) == 2 else step.op,
            rank=len(shape),
            window=window,
            width=None if main.name in side.follow_their_inputs else width,
            input_width=width_in,
            resizes=width_in != width,
            ports=tuple(port for port, _ in weights),
            activation=step.activation,
            settings=tuple(settings.items()),
            is_replaceable=is_hidden and (is_nested or width_in == width),
            is_shared=len(side.wiring.uses[main.name]) > 1,
            is_transposed_too=main.name in side.used_both_ways,
            is_idle=main.idle,
            told=self._told.get(index, Told()),
        )
        return Layer(index, weights, traits, shape, [], is_cell=main.name in side.cells and not side.is_list)

    def _split_shape(self, step: Step, weights: list[tuple[str, str]]) -> tuple[Hashable, int | None, int | None]:
        """The window, the width of the input and the width of the output."""
        shapes = {port: self._side.variable(name).shape or () for port, name in weights}
        port, shape = next(iter(shapes.items()))
        if len(shape) < 2:
            return (), sum(shape), sum(shape)
        if port == "recurrent_kernel":
            return shape[1] // max(shape[0], 1), next(iter(shapes.get("kernel", ())), None), shape[0]
        if "/" in port or sum(len(each) > 1 for each in shapes.values()) > 1:  # a layer that holds several
            return shape[:-1], shape[-1], shape[-1]
        if step.op == "Gather":
            return shape[:-1], None, shape[-1]
        if step.op.startswith("Depthwise"):
            return (shape[:-2], shape[-1]), None, None
        if step.transposed or step.op.endswith("Transpose"):
            return shape[:-2], shape[-1], shape[-2]
        return shape[:-2], shape[-2], shape[-1]


def _attach(follower: Layer, kernel: Layer) -> None:
    """A norm after a kernel takes its width from that, and an activation after both is the kernel's."""
    follower.is_attached = True
    kernel.followers.append(follower)
    follower.traits = follower.traits._replace(width=None)
    if not kernel.traits.activation:
        kernel.traits = kernel.traits._replace(activation=follower.traits.activation)
        follower.traits = follower.traits._replace(activation="")
