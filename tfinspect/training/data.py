"""Data sets, and their division into batches."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfinspect.model.errors import MissingDependencyError
from tfinspect.model.tensors import Array

Examples = tuple[Array, ...]
"""Arrays of equal length, one for each placeholder: inputs and labels."""


class Data(NamedTuple):
    train: Examples
    test: Examples


def one_hot(labels: Array, classes: int = 10) -> Array:
    return np.asarray(np.eye(classes, dtype=np.float32)[labels])


def digits(seed: int) -> Data:
    """Scikit-learn's 1,797 digits as 64 pixels from 0 to 16, split 70/30."""
    try:
        from sklearn.datasets import load_digits
    except ImportError as error:
        raise MissingDependencyError(
            "The bundled digits come with scikit-learn. Run `pip install scikit-learn`."
        ) from error
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(seed).permutation(len(labels))
    return Data(
        *((pixels[part].astype(np.float32), one_hot(labels[part])) for part in np.split(order, [len(order) * 7 // 10]))
    )


def digits_as_mnist(seed: int) -> Data:
    """The same digits as 28x28x1 images from 0 to 1."""

    def enlarged(pixels: Array) -> Array:
        tripled = (pixels / 16).reshape(-1, 8, 8, 1).repeat(3, axis=1).repeat(3, axis=2)
        return np.pad(tripled, [(0, 0), (2, 2), (2, 2), (0, 0)])

    return Data(*((enlarged(pixels), labels) for pixels, labels in digits(seed)))


def batches(examples: Examples, size: int) -> Iterator[Examples]:
    """One pass in order. The last batch is short if the size does not divide the data."""
    for start in range(0, len(examples[0]), size):
        yield tuple(array[start : start + size] for array in examples)


def endless_batches(examples: Examples, size: int, seed: int | None, skip: int) -> Iterator[Examples]:
    """Epoch after epoch, shuffled if there is a seed. A step always gets the same batch, so a run can resume."""
    count = len(examples[0])
    first_epoch, skip = divmod(skip, math.ceil(count / size))
    for epoch in itertools.count(first_epoch):
        order = np.arange(count) if seed is None else np.random.default_rng([seed, epoch]).permutation(count)
        for (rows,) in itertools.islice(batches((order,), size), skip, None):
            yield tuple(array[rows] for array in examples)
        skip = 0
