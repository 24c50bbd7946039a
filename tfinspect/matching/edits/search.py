"""Find what the cheapest explanations of an edit say about each layer.

Two sequences are aligned item by item, and two blocks by assigning their branches to each other, which aligns those
in turn. A pairing is kept if some explanation within the margin of the cheapest has it. With a third `relu` layer put
among two, three explanations cost one edit each, so no layer is sure:

    saved   a b          model's first:  a, or new
    model   ? ? ?        second: a, b or new        third: b, or new
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from tfinspect.matching.edits import prices
from tfinspect.matching.edits.nesting import TooLargeError
from tfinspect.matching.edits.outline import Block, Item, Layer, Mark, blocks_in, layers_in, look_of
from tfinspect.matching.edits.paths import Budget, State, near_moves
from tfinspect.matching.edits.places import Places, price_of_branch
from tfinspect.matching.edits.prices import MARGIN, Reading

MAX_STEPS = 400_000
_MOST_ASSIGNED = 8  # branches whose assignments are all tried

Pairing = tuple[int | None, int | None]
"""A layer of the model and a saved one, by their numbers. None on one side leaves the other unpaired."""


class Explanations(NamedTuple):
    price: int  # of the cheapest
    excess: dict[Pairing, int]  # how much more the cheapest with this pairing costs

    def plus(self, price: int) -> Explanations:
        return Explanations(self.price + price, self.excess)


class _Part(NamedTuple):
    """What one move says, with the numbers of its first layers."""

    explanations: Explanations
    mine: int
    theirs: int


class _Dropped(NamedTuple):
    mine: Sequence[range] = ()
    theirs: Sequence[range] = ()


Move = tuple[int, State, _Part | _Dropped]
_NOTHING, _ONE_PAIR = _Dropped(), Explanations(0, {(0, 0): 0})


def either(alternatives: Iterable[Explanations]) -> Explanations:
    """Those of all these explanations that are within the margin of the cheapest."""
    alternatives = list(alternatives)
    price = min(each.price for each in alternatives)
    return Explanations(price, _collect((each.price - price, _Part(each, 0, 0)) for each in alternatives))


def _collect(moves: Iterable[tuple[int, _Part | _Dropped]]) -> dict[Pairing, int]:
    found: dict[Pairing, int] = {}
    for excess, said in moves:
        for pairing, more in _pairings(said):
            if excess + more < found.get(pairing, MARGIN + 1):
                found[pairing] = excess + more
    return found


def _pairings(said: _Part | _Dropped) -> Iterator[tuple[Pairing, int]]:
    if isinstance(said, _Dropped):
        yield from (((number, None), 0) for numbers in said.mine for number in numbers)
        yield from (((None, number), 0) for numbers in said.theirs for number in numbers)
        return
    for (mine, theirs), excess in said.explanations.excess.items():
        yield (None if mine is None else mine + said.mine, None if theirs is None else theirs + said.theirs), excess


class Search:
    """Layers are numbered in the order of `layers_in`. Blocks that look alike are explained once."""

    def __init__(self, model: Sequence[Item], saved: Sequence[Item]) -> None:
        self._model, self._saved = model, saved
        self._budget = Budget(MAX_STEPS)
        self._saved_forms = {(block.skeleton, block.activations) for block in blocks_in(saved)}
        self._blocks: dict[tuple[int, int, Reading, bool], Explanations | None] = {}
        self._branches: dict[tuple[int, int, Reading], Explanations] = {}

    def explain(self, reading: Reading) -> Explanations:
        return self._align(self._model, self._saved, reading, is_whole_model=True)

    def _align(
        self, mine: Sequence[Item], theirs: Sequence[Item], reading: Reading, is_whole_model: bool
    ) -> Explanations:
        own, saved = Places(mine, reading, is_whole_model), Places(theirs, reading, is_whole_model)
        goal = len(own.places) - 1, len(saved.places) - 1
        may_be_cut = is_whole_model and _may_be_cut_off(own.layers, saved.layers)

        def moves_from(state: State) -> Iterator[Move]:
            here, there = state
            place, saved_place = own.places[here], saved.places[there]
            if place.item is None and here != goal[0]:
                yield 0, (place.following, there), _NOTHING
                return
            if saved_place.item is None and there != goal[1]:
                yield 0, (here, saved_place.following), _NOTHING
                return
            for skip in place.skips:
                yield skip.price, (skip.target, there), _Dropped(mine=skip.dropped)
            for skip in saved_place.skips:
                yield skip.price, (here, skip.target), _Dropped(theirs=skip.dropped)
            if place.item is not None and saved_place.item is not None:
                paired = self._pair(place.item, saved_place.item, reading, is_whole_model and state == (0, 0))
                if paired is not None:
                    part = _Part(paired, place.first_layer, saved_place.first_layer)
                    yield paired.price, (place.following, saved_place.following), part
            elif may_be_cut and state != goal and place.first_layer and saved_place.first_layer:
                # The rest of one side was cut off, or added, as one edit.
                rest = own.layers[place.first_layer :], saved.layers[saved_place.first_layer :]
                self._budget.spend(len(rest[0] + rest[1]) // 50)
                dropped = (
                    [range(place.first_layer, len(own.layers))],
                    [range(saved_place.first_layer, len(saved.layers))],
                )
                yield prices.price_of_unit(rest[0] + rest[1], reading), goal, _Dropped(*dropped)

        price, near = near_moves((0, 0), goal, moves_from, MARGIN, self._budget)
        return Explanations(price, _collect(near))

    def _pair(self, mine: Item, theirs: Item, reading: Reading, is_first: bool) -> Explanations | None:
        if isinstance(mine, Layer) and isinstance(theirs, Layer):
            price = prices.price_of_pair(mine.traits, theirs.traits, reading)
            return None if price is None else _ONE_PAIR.plus(price)
        if isinstance(mine, Mark) and isinstance(theirs, Mark):
            return Explanations(0 if mine == theirs else prices.MARK // 2, {})
        if isinstance(mine, Block) and isinstance(theirs, Block):
            key = mine.look, theirs.look, reading, is_first
            if key not in self._blocks:
                self._blocks[key] = self._pair_blocks(mine, theirs, reading, is_first)
            return self._blocks[key]
        return None

    def _pair_blocks(self, mine: Block, theirs: Block, reading: Reading, is_first: bool) -> Explanations | None:
        if not _could_pair(mine.layers, theirs.layers, reading):
            return None
        is_small = sum(layer.traits.rank > 1 for layer in mine.layers) <= prices.SMALL_BLOCK
        is_named = any(prices.pin_of(layer.traits.told, reading) for layer in mine.layers)
        is_replaceable = is_small and not is_named and all(_is_hidden(block) for block in (mine, theirs))
        replaced = prices.looks_replaced(mine, theirs, reading)
        if is_replaceable and mine.skeleton == theirs.skeleton and _activations_differ(mine, theirs, reading):
            return self._change(mine, theirs, reading._replace(any_activations=True), is_first).plus(replaced)
        found = self._change(mine, theirs, reading, is_first)
        is_copy = mine.skeleton != theirs.skeleton and (mine.skeleton, mine.activations) in self._saved_forms
        if (
            is_replaceable and is_copy and not reading.any_copies
        ):  # of another saved block, which is how blocks are added
            return Explanations(max(found.price, replaced), found.excess)
        return found

    def _change(self, mine: Block, theirs: Block, reading: Reading, is_first: bool) -> Explanations:
        """Making a whole block wider is one edit."""
        found = self._assign(mine, theirs, reading, is_first)
        if found.price > prices.EDIT and not is_first and (scale := prices.likely_scale(mine.layers, theirs.layers)):
            wider = self._assign(mine, theirs, reading._replace(scale=scale), is_first)
            found = either([found, wider.plus(prices.WIDER_BLOCK)])
        is_rewired = (mine.has_skip, mine.ops) != (theirs.has_skip, theirs.ops)
        return found.plus(prices.HINT) if is_rewired and len(mine.branches) == len(theirs.branches) else found

    def _assign(self, mine: Block, theirs: Block, reading: Reading, is_first: bool) -> Explanations:
        own, saved = _branches_of(mine, reading, is_first), _branches_of(theirs, reading, is_first)
        price, said = 0, list[_Part | _Dropped]()
        if max(len(own), len(saved)) > _MOST_ASSIGNED:
            price, said = self._set_aside_equal_branches(own, saved, reading)
        if max(len(own), len(saved)) > _MOST_ASSIGNED:
            raise TooLargeError
        everything = (1 << len(saved)) - 1

        def moves_from(state: State) -> Iterator[Move]:
            """A state counts the model's branches that are done, and has a bit for each saved one that is."""
            done, taken = state
            free = [(1 << number, branch) for number, branch in enumerate(saved) if not taken >> number & 1]
            if done == len(own):
                for bit, branch in free[:1]:
                    yield branch.price, (done, taken | bit), _Dropped(theirs=[branch.numbers])
                return
            yield own[done].price, (done + 1, taken), _Dropped(mine=[own[done].numbers])
            for bit, branch in free:
                if _could_pair(own[done].layers, branch.layers, reading):
                    part = self._pair_branches(own[done], branch, reading)
                    is_fed_otherwise = len({own[done].input_width, branch.input_width} - {None}) > 1
                    yield (
                        part.explanations.price + (prices.HINT if is_fed_otherwise else 0),
                        (done + 1, taken | bit),
                        part,
                    )

        rest, near = near_moves((0, 0), (len(own), everything), moves_from, MARGIN, self._budget)
        return Explanations(price + rest, _collect([*near, *((0, each) for each in said)]))

    def _set_aside_equal_branches(
        self, own: list[_Branch], saved: list[_Branch], reading: Reading
    ) -> tuple[int, list[_Part | _Dropped]]:
        """Of many branches, those that both sides have are taken to be each other. Removes them from the lists."""
        groups: dict[int, tuple[list[_Branch], list[_Branch]]] = defaultdict(lambda: ([], []))
        for side, branches in enumerate((own, saved)):
            for branch in branches:
                groups[branch.look][side].append(branch)
        own[:] = [branch for branch in own if not groups[branch.look][1]]
        saved[:] = [branch for branch in saved if not groups[branch.look][0]]
        price, said = 0, list[_Part | _Dropped]()
        for mine, theirs in filter(all, groups.values()):
            self._budget.spend(len(mine) * len(theirs) * len(mine[0].layers))
            said += [self._pair_branches(first, second, reading) for first, second in product(mine, theirs)]
            price += abs(len(mine) - len(theirs)) * mine[0].price
            if len(mine) > len(theirs):
                said.append(_Dropped(mine=[branch.numbers for branch in mine]))
            elif len(theirs) > len(mine):
                said.append(_Dropped(theirs=[branch.numbers for branch in theirs]))
        return price, said

    def _pair_branches(self, mine: _Branch, theirs: _Branch, reading: Reading) -> _Part:
        key = mine.look, theirs.look, reading
        if key not in self._branches:
            self._branches[key] = self._align(mine.items, theirs.items, reading, is_whole_model=False)
        return _Part(self._branches[key], mine.numbers.start, theirs.numbers.start)


class _Branch(NamedTuple):
    items: list[Item]
    layers: list[Layer]
    numbers: range  # of its layers, within the block
    look: int
    price: int  # of adding or removing it
    input_width: int | None  # if that tells it from another branch of its block


def _branches_of(block: Block, reading: Reading, is_first: bool) -> list[_Branch]:
    layers = [list(layers_in(branch)) for branch in block.branches]
    widths = [own[0].traits.input_width for own in layers]
    are_fed_differently = len(set(widths)) > 1
    branches, start = [], 0
    for items, own, width in zip(block.branches, layers, widths, strict=True):
        numbers, price = range(start, start + len(own)), price_of_branch(items, reading, is_first)
        branches.append(_Branch(items, own, numbers, look_of(items), price, width if are_fed_differently else None))
        start += len(own)
    return branches


def _could_pair(mine: Sequence[Layer], theirs: Sequence[Layer], reading: Reading) -> bool:
    """Whether any layer of the one could be a layer of the other. This saves most of the work."""

    def kinds(layers: Sequence[Layer]) -> set[object]:
        return {prices.pin_of(each.traits.told, reading) or (each.traits.op, each.traits.rank) for each in layers}

    return not kinds(mine).isdisjoint(kinds(theirs))


def _may_be_cut_off(mine: Sequence[Layer], theirs: Sequence[Layer]) -> bool:
    """Whether the shorter model ends like a hidden layer of the longer, as a feature extractor does."""
    shorter, longer = sorted(([layer for layer in side if layer.traits.rank > 1] for side in (mine, theirs)), key=len)
    if not shorter:
        return False
    is_alike = [
        (layer.traits.op, layer.traits.width) == (shorter[-1].traits.op, shorter[-1].traits.width) for layer in longer
    ]
    return any(is_alike) and not is_alike[-1]


def _is_hidden(block: Block) -> bool:
    return all(layer.traits.is_replaceable for layer in block.layers)


def _activations_differ(mine: Block, theirs: Block, reading: Reading) -> bool:
    is_swept = reading.any_activations or reading.new_activation in set(mine.activations) - {""}
    return mine.activations != theirs.activations and not is_swept
