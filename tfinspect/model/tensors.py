"""Stored tensors, whatever file they are in."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tfinspect.model import crc, dtypes
from tfinspect.model.errors import DamageError

if TYPE_CHECKING:
    import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]
Box = tuple[tuple[int, int], ...]
"""A block of a tensor: start and length on each axis."""

Watch = Callable[[str, str, memoryview], None]
"""Is shown each chunk of data that is read, with its key and type."""

MAX_FRESH_BYTES = 1 << 35  # for values that a file only declares, and that would have to be made
CHUNK_BYTES = 1 << 21  # stays in the processor's cache from read to checksum to write, and threads seldom take turns


class TensorInfo(NamedTuple):
    shape: Shape
    dtype: str
    nbytes: int
    slices: tuple[Box, ...] = ()  # the pieces that it was saved in, if it was partitioned


class Damage(NamedTuple):
    """One reason that tensors cannot be read."""

    message: str
    keys: tuple[str, ...]
    error: str  # what TensorFlow raises on reading them


class TensorStore(Mapping[str, Array]):
    """A read-only mapping from key to array. Values are read, and their checksums verified, on demand."""

    path: str
    """The spelling that the stock loader takes."""
    format: str
    is_keras = False
    """Whether it is one of Keras's HDF5 formats, rather than a TensorFlow checkpoint."""
    is_checkpoint = True
    """Whether TensorFlow's loaders read it."""
    files: tuple[str, ...]
    infos: dict[str, TensorInfo]
    notes: tuple[str, ...] = ()
    """What the user should know about how the path was understood."""

    @abstractmethod
    def read(self, key: str) -> Array:
        """The whole tensor."""

    def chunks(self, key: str, any_order: bool = False) -> Iterator[memoryview]:
        """A fixed-size tensor's bytes, little-endian in C order. Each chunk is valid until the next is asked for.

        With `any_order` a partitioned tensor comes piece by piece. Damage may be raised only after the last chunk.
        """
        yield bytes_of(self.read(key))

    def checksum(self, key: str) -> int:
        """The same number for tensors with the same bytes, whatever format they are in."""
        return crc.mask(reduce(lambda running, chunk: crc.extend(chunk, running), self.chunks(key), 0))

    def missing_data(self) -> list[Damage]:
        """Damage that shows without reading any values."""
        return []

    def verify(self, keys: Iterable[str], watch: Watch | None = None) -> list[Damage]:
        """Read these tensors and report all that are damaged."""
        found = self.missing_data()
        known = {key for damage in found for key in damage.keys}
        for key in keys:
            if key not in known:
                try:
                    self._read_through(key, watch)
                except DamageError as error:
                    found.append(Damage(str(error), (key,), "DataLossError"))
        return found

    def _read_through(self, key: str, watch: Watch | None) -> None:
        dtype = self.infos[key].dtype
        if dtypes.itemsize(dtype):
            for chunk in self.chunks(key, any_order=True):
                if watch:
                    watch(key, dtype, chunk)
        else:
            self.read(key)

    def __getitem__(self, key: str) -> Array:
        if key not in self.infos:
            raise KeyError(key)
        return self.read(key)

    def __contains__(self, key: object) -> bool:
        return key in self.infos

    def __iter__(self) -> Iterator[str]:
        return iter(self.infos)

    def __len__(self) -> int:
        return len(self.infos)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """No file stays open between reads, so there is nothing to close."""

    def __repr__(self) -> str:
        return f"<{self.format} {self.path!r}: {len(self)} tensors>"


def bytes_of(array: Array) -> memoryview:
    """The array's bytes in C order, without a copy if it is contiguous."""
    import numpy as np

    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def fixed_size(shape: Shape, dtype: str) -> int:
    return math.prod(shape) * dtypes.itemsize(dtype)


def whole(shape: Shape) -> Box:
    return tuple((0, length) for length in shape)


def box_shape(box: Box) -> Shape:
    return tuple(length for _, length in box)


def box_index(box: Box) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in box)


def fits(first: Shape | None, second: Shape | None) -> bool:
    """Whether two shapes agree, where None is an unknown shape and -1 an unknown length."""
    if first == second or first is None or second is None:
        return True
    return len(first) == len(second) and all(a == b or min(a, b) < 0 for a, b in zip(first, second, strict=True))
