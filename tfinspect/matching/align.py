"""Align two wirings that differ, the way that two sequences are aligned, but along every path from input to output.

Two steps are candidates for each other if the best alignment that pairs them is as good as the best that passes
through either. A layer inserted into a run of look-alikes leaves many equally good alignments, so it shows as
several candidates rather than as a guess.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tfinspect.matching.blocks import (
    Block,
    Blocks,
    closing_activation,
    enclosing_blocks,
    follows_one_layer,
    preceding_blocks,
)
from tfinspect.matching.sides import Side
from tfinspect.model.tensors import Array
from tfinspect.model.wiring import ANY_PORT, KERNEL, reachable

MAX_CELLS, MAX_LINKS = 25_000_000, 250_000

# A layer that changed its activation is worth half of one that did not. So "two layers changed" ties with "one was
# removed and one added", as it should. Anything worth more than MARGIN can decide a match.
SAME_LAYER, OTHER_INPUT, SAME_SHAPE, RESHAPED = 10, 6, 5, 3
SAME_OP = SAME_BLOCK = OTHER_STANDING = 3
LANDMARK, TOLD = 10, 30
MARGIN = 2
_HOPS_BEYOND_CORE = 6


class Pin(NamedTuple):
    """A variable whose counterpart is settled."""

    identity: str  # the same on both sides
    told: bool  # by the user or a chosen name, which outranks the wiring


class Link(NamedTuple):
    """Two weighted steps that are candidates for each other."""

    mine: int
    theirs: int
    optional: bool  # leaving mine unmatched aligns about as well
    finishes: tuple[Hashable, Hashable]  # the activation and stride of each
    blocks: tuple[Hashable, Hashable]  # the innermost block around each
    exact: bool  # they are alike in every other way
    stray: bool  # a free-standing normalization that lies inside a block on one side only


class _Item(NamedTuple):
    """What is compared of one node. Weighted nodes have a shape."""

    op: Hashable
    worth: int = SAME_OP
    finish: Hashable = None
    shape: Hashable = None
    rank: int = 0
    width: Hashable = None  # of its output
    kernel: bool = False
    free_standing: bool = False  # a normalization that does not simply follow one layer
    idle: bool = False
    shared: bool = False  # its weight is used elsewhere too
    turned: bool = False  # and transposed in some of those places
    nested: bool = False  # it lies inside a block
    pin: str | None = None
    told: bool = False
    inner_block: Hashable = None
    outer_block: Hashable = None

    @property
    def character(self) -> Hashable:
        return self.pin or (
            self.shape,
            self.finish,
            self.shared,
            self.turned,
            self.nested,
            None if self.nested else self.inner_block,
        )


class _Paths:
    """A side as an acyclic graph of items from one source to one sink."""

    def __init__(self, side: Side, pins: Mapping[str, Pin]) -> None:
        self.items = [_Item("source", 0)]
        self.before: list[list[int]] = [[]]
        self.step_of: dict[int, int] = {}
        wiring = side.wiring
        kept = wiring.upstream(side.core, _HOPS_BEYOND_CORE) | reachable(
            side.core, side.until_a_loss, _HOPS_BEYOND_CORE
        )
        self.blocks = blocks = enclosing_blocks(side)
        result: dict[int, int] = {}
        for index in sorted(kept):
            step, item = side.steps[index], _item(side, index, pins, blocks)
            in_order = len(step.inputs) > 1 and index not in side.losses
            sources = [
                self._add(_Item((step.op, port, len(step.inputs)), outer_block=item.outer_block), [result[source]])
                if in_order and port != ANY_PORT
                else result[source]
                for port, source in step.inputs
                if source in result
            ]
            result[index] = self._add(item, sources or [0])
            if step.weights:
                self.step_of[result[index]] = index
            for name in sorted(side.landmarks.get(index, ()), key=len)[:1]:
                result[index] = self._add(_Item(("landmark", name), LANDMARK), [result[index]])
        used = {source for sources in self.before for source in sources}
        self._add(_Item("sink", 0), [node for node in range(len(self.items)) if node not in used])

    def _add(self, item: _Item, before: list[int]) -> int:
        self.items.append(item)
        self.before.append(list(dict.fromkeys(before)))
        return len(self.items) - 1

    def layers_by_depth(self) -> Counter[tuple[int, _Item]]:
        depths: list[int] = []
        for sources in self.before:
            depths.append(1 + max((depths[source] for source in sources), default=0))
        return Counter((depths[node], self.items[node]) for node in self.step_of)

    def layers_by_block(self) -> dict[Block, list[int]]:
        layers = defaultdict(list)
        for node, index in self.step_of.items():
            for block in self.blocks.get(index, ()):
                layers[block].append(node)
        return layers

    def reversed(self) -> list[list[int]]:
        last = len(self.items) - 1
        after: list[list[int]] = [[] for _ in self.items]
        for node, sources in enumerate(self.before):
            for source in sources:
                after[last - source].append(last - node)
        return after


def _item(side: Side, index: int, pins: Mapping[str, Pin], blocks: Blocks) -> _Item:
    step = side.steps[index]
    around = blocks.get(index) or preceding_blocks(side, index, blocks)
    if not step.weights:
        joined = blocks[index][0].look if index in blocks and len(step.inputs) > 1 else None
        return _Item(
            (step.op, index in side.core),
            finish=(step.activation, step.stride),
            inner_block=joined,
            outer_block=around[-1].look if around else None,
        )
    if step.weights[0][0] == "recurrent_kernel":  # a whole cell, whatever is written out around it
        blocks, around = {}, []
    main = side.variable(step.weights[0][1])
    is_norm = len(main.shape or ()) == 1
    pin = next((pins[name] for _, name in step.weights if name in pins), None)
    return _Item(
        step.op,
        finish=(closing_activation(side, index, blocks), step.stride),
        shape=main.shape or (),
        rank=len(main.shape or ()),
        width=(main.shape or ())[-1:],
        kernel=step.weights[0][0] == KERNEL,
        free_standing=is_norm and not follows_one_layer(side, index, blocks),
        idle=main.idle,
        shared=len(side.wiring.uses[main.name]) > 1,
        turned=main.name in side.used_both_ways,
        nested=index in blocks,
        pin=pin.identity if pin else None,
        told=bool(pin and pin.told),
        inner_block=around[0].look if around else None,
        outer_block=around[-1].look if around else None,
    )


def align(mine: Side, theirs: Side, my_pins: Mapping[str, Pin], their_pins: Mapping[str, Pin]) -> list[Link] | None:
    """None if the graphs are past the size limit, or have too many layers that could be each other."""
    rows, columns = _Paths(mine, my_pins), _Paths(theirs, their_pins)
    if len(rows.items) * len(columns.items) > MAX_CELLS or _parallel_pairs(rows, columns) > MAX_LINKS:
        return None
    score = _scores(rows.items, columns.items)
    if (links := _links(rows, columns, score)) is None:
        return None
    # Two changed blocks, or one that became a copy of another, may as well be one added and one removed.
    changed = {link.blocks for link in links if link.blocks[0] != link.blocks[1]}
    known_blocks = {item.inner_block for item in columns.items} - {None}
    whole_blocks = len(changed) > 1 or any(new in known_blocks for new, _ in changed)
    if all(link.exact for link in links) and not whole_blocks:
        return links
    # Where a layer only nearly fits, it may be another layer, and then its neighbours may be others too.
    alike = ("character", "inner_block") if whole_blocks else ("character",)
    if (rivals := _links(rows, columns, _scores(rows.items, columns.items, alike))) is None:
        return None
    known = {link[:2] for link in links}
    rivals = [link._replace(optional=True) for link in rivals if link[:2] not in known]
    return links + rivals + list(_rest_of_blocks(rows, columns, links, rivals))


def _rest_of_blocks(rows: _Paths, columns: _Paths, links: Sequence[Link], rivals: Sequence[Link]) -> Iterator[Link]:
    """A rival block is one as a whole, though a path meets only some of its layers."""

    def blocks_of(found: Sequence[Link]) -> set[tuple[Block, Block]]:
        around = (product(rows.blocks.get(link.mine, ()), columns.blocks.get(link.theirs, ())) for link in found)
        return {(ours, other) for pairs in around for ours, other in pairs if ours.look == other.look}

    mine, theirs = rows.layers_by_block(), columns.layers_by_block()
    for ours, other in blocks_of(rivals) - blocks_of(links):
        for row, column in product(mine[ours], theirs[other]):
            if rows.items[row] == columns.items[column]:
                yield _link(rows, row, columns, column, optional=True)


def _parallel_pairs(rows: _Paths, columns: _Paths) -> int:
    """How many links to expect from look-alikes side by side, before paying for the alignment."""
    theirs = columns.layers_by_depth()
    return sum(count * theirs[place] for place, count in rows.layers_by_depth().items())


def _links(rows: _Paths, columns: _Paths, score: Array) -> list[Link] | None:
    after = _best_alignments(score[::-1, ::-1], rows.reversed(), columns.reversed())[1][::-1, ::-1]
    through, paired = _best_alignments(score, rows.before, columns.before)
    skipping = {row: int((through[rows.before[row]].max(axis=0) + after[row]).max()) for row in rows.step_of}
    through += after
    paired += after
    paired += score
    row_best, column_best = through.max(axis=1), through.max(axis=0)
    good = (score > 0) & (paired >= row_best[:, None] - MARGIN) & (paired >= column_best - MARGIN)
    good[[row not in rows.step_of for row in range(len(good))]] = False
    if np.count_nonzero(good) > MAX_LINKS:
        return None
    return [
        _link(rows, row, columns, column, optional=skipping[row] >= paired[row, column] - MARGIN)
        for row, column in zip(*(axis.tolist() for axis in np.nonzero(good)), strict=True)
    ]


def _link(rows: _Paths, row: int, columns: _Paths, column: int, optional: bool) -> Link:
    mine, theirs = rows.items[row], columns.items[column]
    return Link(
        rows.step_of[row],
        columns.step_of[column],
        optional,
        (mine.finish, theirs.finish),
        (mine.inner_block, theirs.inner_block),
        mine.character == theirs.character,
        mine.free_standing and theirs.free_standing and mine.nested != theirs.nested,
    )


def _scores(rows: Sequence[_Item], columns: Sequence[_Item], alike: Sequence[str] = ()) -> Array:
    """What pairing each row with each column is worth, worked out once for each distinct pair of items.

    Layers that differ in a field which must be `alike` are worth nothing.
    """
    kinds = [list(dict.fromkeys(items)) for items in (rows, columns)]

    def mine(field: str) -> Array:
        return np.array([getattr(item, field) for item in kinds[0]])[:, None]

    def has(field: str) -> Array:
        return np.array([getattr(item, field) is not None for item in kinds[0]])[:, None]

    def same(field: str) -> Array:
        numbers: dict[Hashable, int] = {}
        left, right = (
            np.array([numbers.setdefault(getattr(i, field), len(numbers)) for i in items]) for items in kinds
        )
        return np.asarray(left[:, None] == right)

    op, finish, shape = same("op"), same("finish"), same("shape")
    rewritten = shape & mine("kernel") & same("kernel") & (mine("rank") == 2)  # MatMul as Einsum, say
    layer = np.select(
        [op & shape & finish, (op & shape) | rewritten, op & same("rank") & same("width") & finish, op & same("rank")],
        [SAME_LAYER, SAME_SHAPE, OTHER_INPUT, RESHAPED],
    )
    bonus = SAME_BLOCK * (has("inner_block") * (same("inner_block") + same("outer_block").astype(int)))
    penalty = OTHER_STANDING * (~same("idle") + (~same("shared") | ~same("turned") | ~same("nested")).astype(int))
    layer = np.where(layer > 0, np.maximum(layer + bonus - penalty, RESHAPED - ~same("idle")), 0)
    for field in alike:
        layer *= same(field)
    layer = same("pin") * np.where(mine("told"), TOLD, np.where(has("pin"), np.maximum(layer, RESHAPED), layer))
    plain = op * (mine("worth") + SAME_OP * (finish & has("finish")))
    if alike:
        plain *= same("inner_block") & (same("outer_block") | ("inner_block" not in alike))
    weighted = np.array([item.shape is not None for item in kinds[1]])
    table = np.where(has("shape"), layer * weighted, plain * ~weighted).astype(np.uint8)
    places = [{item: number for number, item in enumerate(items)} for items in kinds]
    scores: Array = table[np.ix_([places[0][item] for item in rows], [places[1][item] for item in columns])]
    return scores


def _two_predecessors(before: Sequence[Sequence[int]]) -> tuple[Array, Array, Array]:
    """Give every node exactly two predecessors, by adding blank nodes. Returns both, and where each node went."""
    pairs: list[tuple[int, int]] = []
    place: list[int] = []
    for sources in before:
        waiting = [place[source] for source in sources] or [0]
        while len(waiting) > 2:
            pairs.append((waiting.pop(), waiting.pop()))
            waiting.append(len(pairs) - 1)
        place.append(len(pairs))
        pairs.append((waiting[0], waiting[-1]))
    return np.array([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs]), np.array(place)


def _best_alignments(
    score: Array, row_graph: Sequence[Sequence[int]], column_graph: Sequence[Sequence[int]]
) -> tuple[Array, Array]:
    """For each pair of nodes, the best alignment of paths from the source: including them, and before them."""
    up_1, up_2, row_places = _two_predecessors(row_graph)
    left_1, left_2, column_places = _two_predecessors(column_graph)
    height, width = len(up_1), len(left_1)
    original = np.ix_(row_places, column_places)
    gain = np.zeros((height, width), np.uint8)
    gain[original] = score
    best, before = np.zeros(height * width, np.int32), np.zeros(height * width, np.int32)
    rows, up_1, up_2 = np.arange(height) * width, up_1 * width, up_2 * width
    columns, left_1, left_2 = np.arange(width)[::-1], left_1[::-1], left_2[::-1]
    for diagonal in range(2, height + width - 1):  # a cell needs only cells on earlier diagonals
        first, last = max(1, diagonal - width + 1), min(height - 1, diagonal - 1)
        i, j = slice(first, last + 1), slice(width - 1 - diagonal + first, width - diagonal + last)
        row, column, a, b, c, d = rows[i], columns[j], up_1[i], up_2[i], left_1[j], left_2[j]
        cells = row + column
        both = np.maximum(np.maximum(best[a + c], best[a + d]), np.maximum(best[b + c], best[b + d]))
        skip = np.maximum(np.maximum(best[a + column], best[b + column]), np.maximum(best[row + c], best[row + d]))
        before[cells] = both
        best[cells] = np.maximum(both + gain.reshape(-1)[cells], skip)
    return best.reshape(height, width)[original], before.reshape(height, width)[original]
