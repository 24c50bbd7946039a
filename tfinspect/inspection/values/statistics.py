"""`stats` and `show`: what the values in a checkpoint look like."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from tfinspect.formats.storage import PathLike
from tfinspect.inspection.filters import require_match
from tfinspect.inspection.parallel import work_through
from tfinspect.inspection.values.listing import Entry, entries_of
from tfinspect.inspection.values.moments import Moments, blocks_of, computable, in_blocks, is_numeric
from tfinspect.model import dtypes
from tfinspect.model.description import Role
from tfinspect.model.displayed import Displayed
from tfinspect.model.errors import AccessError, InputError, UsageError
from tfinspect.model.names import not_found
from tfinspect.model.tensors import Array, Shape, TensorStore
from tfinspect.model.words import shape_text, some
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.sources import open_saved

MAX_SHOWN = 10_000  # values
_BINS = 20
_LONGEST_STRING = 200  # bytes

Axis = int | np.integer | slice | EllipsisType


class TensorStats(NamedTuple):
    """Min, max, mean and std are of the finite values, and None if there are none."""

    key: str
    name: str
    shape: Shape
    dtype: str
    role: Role
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    zeros: int = 0
    nan: int = 0
    inf: int = 0
    damage: str | None = None


@dataclass(frozen=True, repr=False)
class Stats(Displayed):
    view = "tfinspect.views.values:stats_page"

    path: str
    ok: bool  # nothing is damaged, and no value is NaN
    tensors: tuple[TensorStats, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.ok


class Histogram(NamedTuple):
    edges: list[float]
    counts: list[int]


@dataclass(frozen=True, repr=False)
class Shown(Displayed):
    view = "tfinspect.views.values:shown_page"

    key: str
    about: str
    stored_shape: Shape
    index: str
    stats: TensorStats  # of the part that was asked for
    histogram: Histogram | None
    values: Any  # as nested lists: all of them or, past MAX_SHOWN, the leading corner
    complete: bool


def stats(path: PathLike, *, match: str | Sequence[str] = ()) -> Stats:
    """Statistics of each tensor. Checksums are verified, and a damaged tensor does not stop the rest."""
    saved = open_saved(path)
    store = saved.store
    unreadable = {key: damage.message for damage in store.missing_data() for key in damage.keys}

    def measure(entry: Entry) -> TensorStats:
        if entry.key in unreadable:
            return _blank(entry)._replace(damage=unreadable[entry.key])
        try:
            if is_numeric(entry.dtype):
                return _measured(entry, blocks_of(store, entry.key, any_order=True))
            store.read(entry.key)
        except AccessError:
            raise
        except InputError as error:
            return _blank(entry)._replace(damage=str(error))
        return _blank(entry)

    tensors = work_through("reading values", matching_entries(saved, match), lambda entry: entry.bytes, measure)
    return Stats(store.path, not any(each.damage or each.nan for each in tensors), tuple(tensors), saved.notes)


def matching_entries(saved: Saved, patterns: str | Sequence[str]) -> list[Entry]:
    if not (entries := entries_of(saved, patterns)):
        require_match("--match", patterns, (each.key for each in entries_of(saved)), "tensor", saved.store.path)
    return entries


def distinct_names(entries: Iterable[Entry | TensorStats]) -> dict[str, str]:
    """Each key's variable name, or the key itself where a variable is stored as several tensors."""
    names = {each.key: each.name for each in entries}
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else key for key, name in names.items()}


def _blank(entry: Entry) -> TensorStats:
    return TensorStats(entry.key, entry.name, entry.shape, entry.dtype, entry.role)


def _measured(entry: Entry, blocks: Iterable[Array]) -> TensorStats:
    found = Moments.of(blocks)
    counted = _blank(entry)._replace(zeros=found.zeros, nan=found.nan, inf=found.inf)
    return counted._replace(min=found.low, max=found.high, mean=found.mean, std=found.std) if found.finite else counted


def show(path: PathLike, key: str, index: str | Axis | tuple[Axis, ...] | None = "") -> Shown:
    """One tensor, by its key or its variable's name. `index` is integers and slices, and may end a key: `w[0,:4]`."""
    if not isinstance(key, str):
        raise UsageError(f"A value of type {type(key).__name__} is not a key. Pass a name that `tfinspect ls` lists.")
    index = "" if index is None else index if isinstance(index, str) else _index_text(index)
    saved = open_saved(path)
    store, listed = saved.store, entries_of(saved)
    names = distinct_names(listed)
    entries = {names[entry.key]: entry for entry in listed} | {entry.key: entry for entry in listed}
    if key not in entries and key.endswith("]") and not index:
        key, _, index = key[:-1].rpartition("[")
    entry = entries.get(key) or entries.get(key.removesuffix(":0"))
    if entry is None and (keys := [each.key for each in listed if each.name == key]):
        raise UsageError(f"{store.path} stores {key} as several tensors. Name one of {some(keys, joiner='or')}.")
    if entry is None:
        raise UsageError(not_found(key, entries, store.path))
    blocks: Callable[[], Iterator[Array]]
    if index or not is_numeric(entry.dtype):
        part = _part(store, entry, index)
        shape, corner, blocks = part.shape, part[_corner(part.shape)], lambda: in_blocks([part])
    else:
        shape, blocks = entry.shape, lambda: blocks_of(store, entry.key, any_order=True)
        corner = _gather(store, entry, _corner(shape))
    measured = _measured(entry, blocks()) if is_numeric(entry.dtype) else _blank(entry)
    histogram = (
        None if measured.min is None or measured.max is None else _histogram(blocks(), measured.min, measured.max)
    )
    corner = np.asarray(corner, dtypes.to_numpy(entry.dtype))
    return Shown(
        entry.key,
        entry.about,
        entry.shape,
        index,
        measured._replace(shape=shape),
        histogram,
        _listed(corner),
        corner.size == math.prod(shape),
    )


def _corner(shape: Shape) -> tuple[slice, ...]:
    lengths = list(shape)
    while math.prod(length or 1 for length in lengths) > MAX_SHOWN:
        lengths[lengths.index(max(lengths))] = (max(lengths) + 1) // 2
    return tuple(map(slice, lengths))


def _part(store: TensorStore, entry: Entry, text: str) -> Array:
    try:
        index = tuple(map(_axis, text.strip(" []").split(","))) if text.strip(" []") else ()
        np.broadcast_to(0, entry.shape)[index]
    except IndexError as error:
        raise UsageError(
            f"[{text}] is out of range for {entry.key}, which is {shape_text(entry.shape)}. Give at most one index "
            "for each axis, counting from 0."
        ) from error
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"[{text}] is no slice of {entry.key}, which is {shape_text(entry.shape)}. Use integers and slices, as "
            "in 0,:4."
        ) from error
    return _gather(store, entry, index) if is_numeric(entry.dtype) else np.asarray(store[entry.key][index], object)


def _index_text(index: object) -> str:
    """As it is typed. What is neither an integer nor a slice fails to parse later."""
    if isinstance(index, tuple):
        return ",".join(map(_index_text, index))
    if isinstance(index, slice):
        parts = (index.start, index.stop, index.step)
        return ":".join("" if part is None else _index_text(part) for part in parts).removesuffix(":")
    return "..." if index is ... else str(index) if isinstance(index, int | np.integer) else f"<{type(index).__name__}>"


def _axis(text: str) -> Any:
    if text.strip() == "...":
        return ...
    return slice(*(int(part) if part.strip() else None for part in text.split(":"))) if ":" in text else int(text)


def _gather(store: TensorStore, entry: Entry, index: tuple[Any, ...]) -> Array:
    """Part of a tensor, picked out as its blocks stream by."""
    places = np.zeros((), np.int64)
    for axis in range(len(entry.shape)):
        stride = math.prod(entry.shape[axis + 1 :])
        places = places[..., None] + _positions(index, axis, entry.shape) * stride
    wanted = places.reshape(-1)
    order = wanted.argsort(kind="stable")
    wanted, values, start = wanted[order], np.empty(len(order), dtypes.to_numpy(entry.dtype)), 0
    for block in blocks_of(store, entry.key):
        here = slice(*wanted.searchsorted([start, start + len(block)]))
        values[order[here]] = block[wanted[here] - start]
        start += len(block)
    return values.reshape(np.broadcast_to(0, entry.shape)[index].shape)


def _positions(index: tuple[Any, ...], axis: int, shape: Shape) -> Array:
    split = index.index(...) if ... in index else len(index)
    given = [each for each in index if each is not ...]
    chosen = range(shape[axis])[[*given[:split], *[slice(None)] * (len(shape) - len(given)), *given[split:]][axis]]
    return np.arange(chosen.start, chosen.stop, chosen.step) if isinstance(chosen, range) else np.array([chosen])


def _histogram(blocks: Iterable[Array], low: float, high: float) -> Histogram:
    bins = 1 if low == high else min(_BINS, high - low + 1) if isinstance(low, int) else _BINS
    counts = np.zeros(int(bins), np.int64)
    width = high / bins - low / bins
    for block in map(computable, blocks):
        numbers = block[np.isfinite(block)].astype(np.float64) / (width or 1) - low / (width or 1)
        counts += np.bincount(numbers.astype(np.intp).clip(0, len(counts) - 1), minlength=len(counts))
    return Histogram([*(low + width * number for number in range(len(counts))), high], counts.tolist())


def _decoded(string: bytes) -> str:
    return string[:_LONGEST_STRING].decode(errors="backslashreplace") + "..." * (len(string) > _LONGEST_STRING)


def _listed(values: Array) -> Any:
    if values.dtype.kind in "Oc":
        text = np.frompyfunc(lambda each: _decoded(each) if isinstance(each, bytes) else str(each), 1, 1)
        return np.asarray(text(values), object).tolist()
    return (values if values.dtype.kind == "b" else computable(values)).tolist()
