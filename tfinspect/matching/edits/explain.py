"""Which saved layers each layer of the model may be, by every explanation within a margin of the cheapest."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from tfinspect.matching.edits import prices
from tfinspect.matching.edits.outline import Item, Layer, layers_in
from tfinspect.matching.edits.prices import MARGIN, Reading
from tfinspect.matching.edits.search import Explanations, Search, either

_MOST_MOVES = 16  # that are listed for one layer; one is enough to make it ambiguous


class _Sweep(NamedTuple):
    price: int
    change: Reading


def possible_sources(model: Sequence[Item], saved: Sequence[Item]) -> dict[Layer, list[Layer | None]]:
    """The likeliest first. None stands for being new. Raises TooLargeError if the search runs out of budget."""
    mine, theirs = list(layers_in(model)), list(layers_in(saved))
    search, sweeps = Search(model, saved), list(_sweeps(mine, theirs))
    found = _under_any_sweeps(search, sweeps, Reading())
    if any(layer.traits.told.numbered_pin for layer in mine) and found.price + MARGIN >= prices.RENUMBERING:
        renumbered = _under_any_sweeps(search, sweeps, Reading(renumbered=True)).plus(prices.RENUMBERING)
        # Chosen names are never overruled, so what they say stays among the answers however much it costs.
        found = either([Explanations(min(found.price, renumbered.price), found.excess), renumbered])

    if found.price >= 2 * prices.EDIT and any(layer.block is not None for layer in mine):
        # A part that moved from one block to another leaves both like other blocks, and is no dearer for that.
        plain = search.explain(Reading(any_copies=True))
        if plain.price <= found.price + MARGIN:
            found = either([found, Explanations(found.price, plain.excess)])

    sources: dict[Layer, list[Layer | None]] = {layer: [] for layer in mine}
    dropped = []
    for number, saved_number in sorted(found.excess, key=lambda pairing: (found.excess[pairing], pairing[1] or 0)):
        source = None if saved_number is None else theirs[saved_number]
        if number is not None:
            sources[mine[number]].append(source)
        elif source is not None:
            dropped.append(source)
    _add_moves(sources, dropped)
    _add_other_cells(sources, dropped)
    return sources


def _under_any_sweeps(search: Search, sweeps: Sequence[_Sweep], plain: Reading) -> Explanations:
    found = search.explain(plain)
    for size in range(1, len(sweeps) + 1):
        for chosen in combinations(sweeps, size):
            price = sum(sweep.price for sweep in chosen)
            if price <= found.price + MARGIN:
                fields = zip(plain, *(sweep.change for sweep in chosen), strict=True)
                found = either([found, search.explain(Reading._make(map(max, fields))).plus(price)])
    return found


def _sweeps(mine: Sequence[Layer], theirs: Sequence[Layer]) -> Iterator[_Sweep]:
    """The changes that may have been made to the whole model at once."""
    own, saved = (
        Counter(layer.traits.activation for layer in side if layer.traits.activation) for side in (mine, theirs)
    )
    for activation, times in (own - saved).most_common(1):
        if activation not in saved and min(times, (saved - own).total()) > 1:
            yield _Sweep(prices.ACTIVATION_SWEEP, Reading(new_activation=activation))
    if abs(sum(layer.traits.is_shared for layer in mine) - sum(layer.traits.is_shared for layer in theirs)) > 1:
        yield _Sweep(prices.SHARING_SWEEP, Reading(any_sharing=True))
    if scale := prices.likely_scale(mine, theirs):
        yield _Sweep(prices.WIDTH_SWEEP, Reading(scale=scale))


def _add_moves(sources: dict[Layer, list[Layer | None]], dropped: Sequence[Layer]) -> None:
    """A layer that gets no values here, and one just like it whose values go nowhere, may be one that was moved."""
    reshaped = [(layer, saved) for layer in sources for saved in sources[layer] if saved and saved.shape != layer.shape]
    misfits = [(layer, saved) for layer, saved in reshaped if layer.traits.rank > 1 and not layer.traits.told.scope]
    offered = defaultdict(list)
    for saved in dict.fromkeys([*dropped, *(saved for _, saved in misfits)]):
        if not (saved.is_attached or saved.traits.is_idle or saved.traits.told.pin):
            for likeness in _likenesses(saved):
                offered[likeness].append(saved)
    new = [layer for layer in sources if None in sources[layer]]
    for layer in dict.fromkeys([*new, *(layer for layer, _ in misfits)]):
        if layer.is_attached or layer.traits.told.is_new:
            continue
        for saved in (each for likeness in _likenesses(layer) for each in offered[likeness][:_MOST_MOVES]):
            sources[layer].append(saved)
            for follower, saved_follower in zip(layer.followers, saved.followers, strict=False):
                sources[follower].append(saved_follower)


def _add_other_cells(sources: dict[Layer, list[Layer | None]], dropped: Sequence[Layer]) -> None:
    """A lone cell is as like an encoder as its decoder, which differ only in where their first state comes from.

    So if either side has a cell left over, its look-alikes may be that one, and likewise their embeddings.
    """
    new = [layer for layer in sources if None in sources[layer]]
    if not any(layer.is_cell and not layer.traits.is_idle for layer in (*dropped, *new)):
        return
    spare = [layer for layer in dropped if _is_cell_or_embedding(layer)]
    for layer in filter(_is_cell_or_embedding, sources):
        matched = [saved for saved in sources[layer] if saved is not None]
        sources[layer] += [saved for saved in spare if saved.shape == layer.shape][:_MOST_MOVES]
        for rival in new[:_MOST_MOVES]:
            if rival.shape == layer.shape and _is_cell_or_embedding(rival):
                sources[layer].append(None)
                sources[rival] += matched


def _is_cell_or_embedding(layer: Layer) -> bool:
    told = layer.traits.told
    is_told = told.pin or told.numbered_pin or told.scope or told.is_new or layer.traits.is_idle
    return (layer.is_cell or layer.traits.op == "Gather") and not is_told


def _likenesses(layer: Layer) -> Iterator[Hashable]:
    """It is like another that has its shape and either its activation or a block of the same form around it."""
    yield layer.traits.op, layer.shape, layer.traits.activation
    if layer.block is not None:
        yield layer.traits.op, layer.shape, layer.block
