"""The places between the items of a sequence, and the ways from each to a later one that leave layers unpaired."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tfinspect.matching.edits import prices
from tfinspect.matching.edits.outline import Block, Item, Layer, Mark, layers_in
from tfinspect.matching.edits.prices import Reading

_MOST_OPENED_BRANCHES = 64
_MOST_FOLLOWERS = 4


class Skip(NamedTuple):
    price: int
    target: int  # a place
    dropped: tuple[range, ...]  # layers, by their numbers within the sequence


@dataclass(slots=True)
class Place:
    item: Item | None  # None at the end of the sequence, or of a branch in it
    first_layer: int  # the number of the next layer
    following: int = 0  # the place after the item or, from a branch's end, after its block
    skips: list[Skip] = field(default_factory=list)


class Places:
    """A block's own place comes before those inside it. The last place is the end of the sequence."""

    def __init__(self, sequence: Sequence[Item], reading: Reading, is_whole_model: bool) -> None:
        self.places: list[Place] = []
        self.layers: list[Layer] = []
        self._reading = reading
        self._add_sequence(sequence, is_whole_model)

    def _add_sequence(self, sequence: Sequence[Item], is_whole_model: bool) -> None:
        own = []
        for position, item in enumerate(sequence):
            own.append(place := Place(item, len(self.layers)))
            self.places.append(place)
            if isinstance(item, Layer):
                self.layers.append(item)
            elif isinstance(item, Block):
                is_hidden = is_whole_model and 0 < position < len(sequence) - 1
                self._add_branches(place, item, is_hidden, is_first=is_whole_model and position == 0)
            place.following = len(self.places)
        own.append(Place(None, len(self.layers)))
        self.places.append(own[-1])
        starts_with_norm = bool(sequence) and _is_follower(sequence[0])
        for position in range(len(sequence)):
            price = _price_of_item(sequence[position], self._reading, is_first=is_whole_model and position == 0)
            self._add_removals(own[position : position + _MOST_FOLLOWERS + 2], price, starts_with_norm)

    def _add_branches(self, place: Place, block: Block, is_hidden: bool, is_first: bool) -> None:
        """One branch may be all that the other side has here: then the rest of the block is the edit."""
        starts, ends = [], []
        for branch in block.branches:
            starts.append(len(self.places))
            self._add_sequence(branch, is_whole_model=False)
            ends.append(self.places[-1])
        for end in ends:
            end.following = len(self.places)
        if len(block.branches) > _MOST_OPENED_BRANCHES:
            return
        each_price = [price_of_branch(branch, self._reading, is_first) for branch in block.branches]
        for start, end, own_price in zip(starts, ends, each_price, strict=True):
            price = max(prices.EDIT, sum(each_price) - own_price) + (prices.RESTRUCTURED if is_hidden else 0)
            before = range(place.first_layer, self.places[start].first_layer)
            place.skips.append(Skip(price, start, (before, range(end.first_layer, len(self.layers)))))

    def _add_removals(self, run: Sequence[Place], price: int, norms_lead: bool) -> None:
        """An item goes by itself or with the norms after it. Where norms come first, it may go with the one before."""
        place, item = run[0], run[0].item
        for last, after in pairwise(run):
            place.skips.append(Skip(price, last.following, (range(place.first_layer, after.first_layer),)))
            follower = after.item
            if isinstance(item, Mark) or not isinstance(follower, Layer):
                break
            if _is_follower(follower):
                price += prices.price_of_losing_names(follower.traits.told, self._reading)
            elif norms_lead and _is_follower(item) and _is_follower(last.item):
                price += prices.price_of_layer(follower, self._reading) - prices.EDIT
                item = follower
            else:
                break


def _is_follower(item: Item | None) -> bool:
    return isinstance(item, Layer) and item.traits.rank < 2


def _price_of_item(item: Item, reading: Reading, is_first: bool) -> int:
    if isinstance(item, Mark):
        return prices.MARK
    if isinstance(item, Layer):
        return prices.price_of_layer(item, reading)
    if is_first and not item.has_skip:
        return sum(price_of_branch(branch, reading, is_from_input=True) for branch in item.branches)
    return prices.price_of_unit(item.layers, reading)


def price_of_branch(branch: Sequence[Item], reading: Reading, is_from_input: bool) -> int:
    """A branch from the model's input is no unit that was added whole, and is paid for item by item."""
    price = prices.price_of_unit(layers_in(branch), reading)
    if not is_from_input:
        return price
    items = (item for item in branch if isinstance(item, Block) or (isinstance(item, Layer) and not item.is_attached))
    return max(price, sum(prices.price_of_unit(layers_in([item]), reading) for item in items))
