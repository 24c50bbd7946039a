"""Fit an array to a model's input, and tell which of two models' inputs take the same data."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice, permutations

import numpy as np

from tfinspect.model import dtypes
from tfinspect.model.errors import UsageError
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.recording import Input, Program
from tfinspect.model.tensors import Array, Shape, fits
from tfinspect.model.words import shape_text

type Link = list[Input | None]
"""For each model, the input that takes this data, if any does."""

IMAGE_SIDE, STEPS = 96, 12  # for lengths that a model leaves open
_MOST_ORDERS = 120  # that are looked at
_ROLES = {"mask": "mask", "segment": "segment", "type": "segment", "len": "length", "batch_size": "batch"}
_GENERIC = re.compile(r"(input|inputs|input_layer|keras_tensor|Placeholder|args)(_\d+)?|\d+")


def filled_in(shape: Shape, batch: int, steps: int) -> Shape:
    is_time_major = len(shape) == 3 and shape[0] > 0 and shape[1] < 0 and shape[0] != batch
    side = IMAGE_SIDE if len(shape) == 4 else steps
    lengths = [length if length >= 0 else side for length in shape]
    if shape and shape[int(is_time_major)] < 0:
        lengths[int(is_time_major)] = batch
    return tuple(lengths)


def in_shape(value: Array, shape: Shape | None) -> Array | None:
    """As it is, with its channels or its time on the other end, or reshaped."""
    if shape is None or fits(shape, value.shape):
        return value
    moves = [(1, -1), (-1, 1), (0, 1)] if value.ndim == len(shape) > 2 else []
    for moved in (np.moveaxis(value, *move) for move in moves):
        if fits(shape, moved.shape):
            return moved
    if len(shape) != value.ndim and shape and min(shape[1:], default=1) > 0:
        rows, rest = divmod(value.size, math.prod(shape[1:]))
        if not rest and rows in (1, *value.shape[:1]) and shape[0] in (-1, rows):
            return value.reshape(rows, *shape[1:])
    return None


def adapted(value: Array, wanted: Input, program: Program) -> Array:
    fitted = in_shape(value, wanted.shape)
    if fitted is None:
        raise UsageError(
            f"{program.origin} takes {shape_text(wanted.shape)} as {wanted.name}, and got {shape_text(value.shape)}. "
            "Give it an array of that shape."
        )
    if wanted.dtype == "string" or fitted.dtype.kind in "OSU":
        if wanted.dtype not in ("string", "") or fitted.dtype.kind not in "OSU":
            raise UsageError(f"{program.origin} takes {wanted.dtype} as {wanted.name}, and got {fitted.dtype.name}.")
        return fitted.astype(object)
    if not wanted.dtype:
        return fitted.astype({"f": np.float32, "i": np.int32}.get(fitted.dtype.kind, fitted.dtype))
    with np.errstate(all="ignore"):
        converted = np.array(fitted, order="C").astype(dtypes.to_numpy(wanted.dtype))
    if not dtypes.is_float(wanted.dtype) and not np.array_equal(converted, fitted):
        raise UsageError(f"{program.origin} takes {wanted.dtype} as {wanted.name}, which cannot hold the given values.")
    return converted


def role_of(wanted: Input) -> str:
    leaf = scope_and_leaf(wanted.name)[1].lower()
    return next((role for word, role in _ROLES.items() if re.search(rf"(^|_){word}", leaf)), "")


def _could_share(first: Input, second: Input) -> bool:
    if first.shape is None or second.shape is None:
        return True
    pairs = ((first.shape, second.shape), (second.shape, first.shape))
    return fits(first.shape, second.shape) or any(
        in_shape(np.broadcast_to(0, filled_in(shape, max(2, *other[:1], *shape[:1]), STEPS)), other) is not None
        for shape, other in pairs
    )


def link_inputs(data: Sequence[list[Input]]) -> list[Link]:
    """The two models' inputs go together by name, then by what their names say, and then in order."""
    links: list[Link] = [[each, *[None] * (len(data) - 1)] for each in data[0]]
    if len(data) == 1:
        return links
    left = list(data[1])
    tests = (
        lambda first, second: first.name == second.name and not _GENERIC.fullmatch(first.name),
        lambda first, second: (
            role_of(first) == role_of(second) and first.dtype == second.dtype and _could_share(first, second)
        ),
        lambda first, second: role_of(first) == role_of(second) and _could_share(first, second),
        _could_share,
        lambda first, second: len(data[0]) == len(data[1]),
    )
    for test in tests:
        for link, first in zip(links, data[0], strict=True):
            if link[1] is None and (other := next((each for each in left if test(first, each)), None)):
                link[1] = other
                left.remove(other)
    return links + [[None, each] for each in left]


def other_links(links: Sequence[Link]) -> Iterator[list[Link]]:
    """With the second model's inputs exchanged, where they have other names than the first's and still fit."""
    pairs = [(link[0], link[-1]) for link in links]
    guessed = [(first, second) for first, second in pairs if first and second and first.name != second.name]
    settled: list[Sequence[Input | None]] = [list(pair) for pair in pairs if pair not in guessed]
    for order in islice(permutations([second for _, second in guessed]), 1, _MOST_ORDERS):
        linked = [(first, second) for (first, _), second in zip(guessed, order, strict=True)]
        if all(_could_share(first, second) for first, second in linked):
            yield [list(inputs) for inputs in settled] + [list(inputs) for inputs in linked]
