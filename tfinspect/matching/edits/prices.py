"""What each edit costs. An everyday one, such as adding a layer, costs `EDIT`.

Whatever costs more than `MARGIN` can decide a match by itself. Whatever costs within `MARGIN` of removing a layer and
adding another may as well be that, and leaves the layer ambiguous. A layer's input width costs nothing, since it only
follows from an edit before it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfinspect.matching.edits.outline import Block, Layer, Told, Traits

EDIT = 100
MARGIN = 50
HINT = 60  # a small difference, which tells look-alikes apart
LOOKS_REPLACED = 2 * EDIT - 40
MARK = HINT  # of adding or removing a pooling or the like
RESTRUCTURED = 70  # on top, where a hidden layer becomes part of a block or stops being one
ACTIVATION_SWEEP = SHARING_SWEEP = EDIT
WIDTH_SWEEP = 2 * EDIT
WIDER_BLOCK = 130
RENUMBERING = 150

SMALL_BLOCK = 6  # kernels; people add and remove such a block as readily as a layer
_ROUNDING = 0.15  # of a scaled width, as to a multiple of 8
_FURTHER_KERNEL, _KERNEL_OF_LARGE_BLOCK = 15, 50


class Reading(NamedTuple):
    """The changes that were made throughout, and so are paid for once instead of at each layer."""

    new_activation: str = ""  # it took the place of any other
    any_activations: bool = False
    scale: float = 0.0  # of the widths, if they were scaled
    any_sharing: bool = False
    renumbered: bool = False
    any_copies: bool = False  # a block may have become like another by chance


def pin_of(told: Told, reading: Reading) -> object:
    return told.pin or (None if reading.renumbered else told.numbered_pin)


def price_of_pair(mine: Traits, theirs: Traits, reading: Reading) -> int | None:
    """None if the one cannot be the other."""
    pin = pin_of(mine.told, reading)
    if pin != pin_of(theirs.told, reading) or mine.told.is_new:
        return None
    price = _activation_price(mine, theirs, reading)
    if pin is not None:
        return price
    if (mine.op, mine.rank) != (theirs.op, theirs.rank):
        return None
    price += _shape_price(mine, theirs, reading) + _settings_price(mine, theirs) + _names_price(mine.told, theirs.told)
    is_reshared = mine.is_shared != theirs.is_shared and not reading.any_sharing
    if is_reshared or mine.is_transposed_too != theirs.is_transposed_too:
        price += LOOKS_REPLACED if mine.is_replaceable and theirs.is_replaceable else HINT
    if mine.is_idle != theirs.is_idle:
        price += HINT
    return price


def _activation_price(mine: Traits, theirs: Traits, reading: Reading) -> int:
    is_swept = reading.any_activations or bool(theirs.activation and mine.activation == reading.new_activation != "")
    if mine.activation == theirs.activation or is_swept:
        return 0
    is_replaceable = mine.is_replaceable and theirs.is_replaceable
    return LOOKS_REPLACED if is_replaceable or mine.input_width != theirs.input_width else EDIT


def _shape_price(mine: Traits, theirs: Traits, reading: Reading) -> int:
    price = 0
    if mine.window != theirs.window:
        price += EDIT
    if (
        mine.width
        and theirs.width
        and mine.width != theirs.width
        and not is_scaled(mine.width, theirs.width, reading.scale)
    ):
        price += EDIT + HINT if mine.rank > 1 else HINT  # the next layer changes too
    if mine.ports != theirs.ports:
        price += HINT
    return price


def is_scaled(width: int, saved_width: int, scale: float) -> bool:
    return abs(width - scale * saved_width) <= _ROUNDING * width


def likely_scale(mine: Sequence[Layer], theirs: Sequence[Layer]) -> float:
    """The factor between the first or the widest layers, if it accounts for several widths; otherwise 0."""
    own, saved = ([layer.traits.width for layer in side if layer.traits.width] for side in (mine, theirs))
    if not own or not saved or Counter(own) == Counter(saved):
        return 0.0
    fresh, gone = Counter(own) - Counter(saved), Counter(saved) - Counter(own)

    def changes_explained(scale: float) -> int:
        arrived = (fresh[width] for width in fresh if any(is_scaled(width, old, scale) for old in set(saved)))
        left = (gone[old] for old in gone if any(is_scaled(width, old, scale) for width in set(own)))
        return sum(arrived) + sum(left)

    scales = [scale for scale in (own[0] / saved[0], max(own) / max(saved)) if abs(scale - 1) > _ROUNDING]
    best, saved_widths = max(scales, key=changes_explained, default=0.0), set(saved)
    scaled = [width for width in own if any(is_scaled(width, old, best) for old in saved_widths)]
    return best if len(scaled) > 1 else 0.0


def _settings_price(mine: Traits, theirs: Traits) -> int:
    """Of the settings that both sides show. Side by side, branches are told apart by their dilation above all."""
    saved = dict(theirs.settings)
    changed = {name for name, value in mine.settings if saved.get(name, value) != value}
    if "dilation_rate" in changed:
        return LOOKS_REPLACED
    return HINT if changed else 0


def _names_price(mine: Told, theirs: Told) -> int:
    price = HINT if mine.scope != theirs.scope else 0
    if mine.labels and theirs.labels and mine.labels.isdisjoint(theirs.labels):
        price += LOOKS_REPLACED
    return price


def price_of_layer(layer: Layer, reading: Reading) -> int:
    """Of adding or removing it. One that changes the width takes a change to the next layer too."""
    return price_of_unit([layer], reading) + (HINT if layer.traits.resizes and _needs_explaining(layer) else 0)


def price_of_unit(layers: Iterable[Layer], reading: Reading) -> int:
    """Of adding or removing a block or a branch as a whole."""
    unexplained = [layer.traits for layer in layers if _needs_explaining(layer)]
    if not unexplained:
        return 0
    kernels = max(1, sum(traits.rank > 1 for traits in unexplained))
    price = EDIT + _FURTHER_KERNEL * (min(kernels, SMALL_BLOCK) - 1)
    price += _KERNEL_OF_LARGE_BLOCK * max(0, kernels - SMALL_BLOCK)
    return price + sum(price_of_losing_names(traits.told, reading) for traits in unexplained)


def _needs_explaining(layer: Layer) -> bool:
    """Not if the user declared it new, or if it takes no part in training, as a forgotten first copy does."""
    return not (layer.traits.told.is_new or layer.traits.is_idle)


def price_of_losing_names(told: Told, reading: Reading) -> int:
    """On top, for leaving a layer without the counterpart that its name has."""
    if pin_of(told, reading) is not None:
        return EDIT
    return 0 if told.scope is None else HINT


def looks_replaced(mine: Block, theirs: Block, reading: Reading) -> int:
    """The price of a change to a block that may as well be a new block in the old one's place."""
    return price_of_unit(mine.layers, reading) + price_of_unit(theirs.layers, reading) - (2 * EDIT - LOOKS_REPLACED)
