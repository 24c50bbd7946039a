"""How far each layer moves from one checkpoint of a run to the next."""

import os
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from tfinspect.compare.weights import LayerChange, diff
from tfinspect.formats import storage
from tfinspect.formats.stores import checkpoints_in
from tfinspect.model.errors import InputError

MAX_CHECKPOINTS = 13


class Interval(NamedTuple):
    a: str
    b: str
    layers: tuple[LayerChange, ...]
    error: str | None  # why the two could not be compared


@dataclass(frozen=True)
class Drift:
    intervals: tuple[Interval, ...]


def drift(folder: storage.PathLike) -> Drift:
    """Compare a folder's checkpoints in turn. Of many, an even sample is taken that includes the first and last."""
    folder = storage.as_path(folder)
    storage.require_access(folder)
    names = checkpoints_in(folder)
    if not names:
        raise InputError(f"{folder} is not a folder with checkpoints in it. Name the folder that a run saved them in.")
    if len(names) > MAX_CHECKPOINTS:
        names = [names[number * (len(names) - 1) // (MAX_CHECKPOINTS - 1)] for number in range(MAX_CHECKPOINTS)]

    def compare(a: str, b: str) -> Interval:
        try:
            return Interval(a, b, diff(os.path.join(folder, a), os.path.join(folder, b)).layers, None)
        except InputError as error:
            return Interval(a, b, (), str(error))

    return Drift(tuple(compare(a, b) for a, b in pairwise(names)))
