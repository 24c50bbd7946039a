"""`diff`: how two checkpoints differ, tensor by tensor and layer by layer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from tfinspect.analysis.moments import blocks_of, computable, in_blocks, is_numeric, largest_of, norm
from tfinspect.analysis.parallel import work_through
from tfinspect.core.errors import InputError
from tfinspect.core.model import Model, Role, Saved, Variable
from tfinspect.core.names import scope_and_leaf, select
from tfinspect.core.partitions import join_named_parts
from tfinspect.core.tensors import Array, Shape, TensorStore, bytes_of, fixed_size
from tfinspect.formats.storage import PathLike
from tfinspect.render.displayed import Displayed
from tfinspect.restoring.hints import Hints, Rules, read_rules
from tfinspect.restoring.match.matcher import match as match_models
from tfinspect.restoring.match.matcher import with_cells_for
from tfinspect.restoring.repair import saved_value
from tfinspect.restoring.saved import open_saved


class Kind(StrEnum):
    IDENTICAL = "identical"
    CHANGED = "changed"
    RESHAPED = "reshaped"
    ADDED = "added"
    REMOVED = "removed"
    AMBIGUOUS = "ambiguous"
    DAMAGED = "damaged"


class Change(NamedTuple):
    name: str
    status: Kind
    role: Role
    layer: str
    a: str | None  # its key on each side
    b: str | None
    shape_a: Shape | None
    shape_b: Shape | None
    paired_by: str | None = None  # the matcher's evidence, `values`, or just the same `key`
    relative: float | None = None  # the norm of the change over the norm in A
    largest: float | None = None  # the largest change of one element
    same_as: str | None = None  # another key in A that has these very values
    damage: str | None = None


class LayerChange(NamedTuple):
    layer: str
    status: Kind
    parameters: int
    relative: float | None
    largest: float | None


@dataclass(frozen=True, repr=False)
class Diff(Displayed):
    view = "tfinspect.render.changes:diff_page"

    a: str
    b: str
    layers: tuple[LayerChange, ...]  # of weights alone
    tensors: tuple[Change, ...]
    notes: tuple[str, ...]


class _Distance(NamedTuple):
    identical: bool
    change: float = 0.0  # norms
    before: float = 0.0
    largest: float = 0.0
    damage: str | None = None


def diff(a: PathLike, b: PathLike, *, match: str | Sequence[str] = (), map: Rules = ()) -> Diff:
    """Compare two checkpoints of any formats. `map` has rules of the form KEY_IN_B=KEY_IN_A."""
    return _Comparison(open_saved(a), open_saved(b), Hints(read_rules(map))).run(match)


class _Comparison:
    def __init__(self, a: Saved, b: Saved, hints: Hints) -> None:
        self._saved = a, b
        self._a = with_cells_for(b.model, join_named_parts(a.model, b.model))
        self._b = with_cells_for(a.model, join_named_parts(b.model, a.model))
        matching = match_models(self._b, self._a, hints)
        self._pairs = matching.pairs | matching.reshaped
        self._evidence: dict[str, str] = dict(matching.evidence)
        self._doubts = matching.doubts
        self._by_checksum: dict[tuple[Shape | None, str], dict[int, list[Variable]]] = {}
        self._by_form = defaultdict(list)
        for each in self._a.variables.values():
            self._by_form[each.shape, each.dtype].append(each)

    def run(self, patterns: str | Sequence[str]) -> Diff:
        self._pair_the_rest()
        mine, taken = _chosen(self._b, patterns), set(self._pairs.values())
        paired = [each for each in mine if each.name in self._pairs and each.shape == self._before(each).shape]
        measured = work_through(
            "comparing",
            paired,
            lambda each: fixed_size(each.shape or (), each.dtype),
            lambda each: self._distance(self._before(each), each),
        )
        distances = {each.name: distance for each, distance in zip(paired, measured, strict=True)}
        doubted = {other for each in mine if each.name not in self._pairs for other in self._doubts.get(each.name, ())}
        changes = [self._change(each, distances.get(each.name)) for each in mine]
        changes += [
            Change(each.name, Kind.REMOVED, each.role, _layer(self._a, each), each.key, None, each.shape, None)
            for each in _chosen(self._a, patterns)
            if each.name not in taken and each.name not in doubted
        ]
        a, b = self._saved
        return Diff(
            a.store.path, b.store.path, tuple(_by_layer(changes, distances)), tuple(changes), (*a.notes, *b.notes)
        )

    def _before(self, variable: Variable) -> Variable:
        return self._a.variables[self._pairs[variable.name]]

    def _pair_the_rest(self) -> None:
        """What the matcher left goes by equal values, and then by its key, as it would within one training run."""
        free = self._a.variables.keys() - self._pairs.values()
        by_key = {each.key: each for each in self._a.variables.values()}
        for evidence in ("values", "key"):
            for each in (each for each in self._b.variables.values() if each.name not in self._pairs):
                other = self._twin(each) if evidence == "values" else by_key.get(each.key)
                unsettled = (
                    each.name in self._doubts
                    or not each.role.stands_alone
                    or self._a.wiring is None
                    or self._b.wiring is None
                )
                if other and other.name in free and (evidence == "values" or unsettled):
                    free.remove(other.name)
                    self._pairs[each.name], self._evidence[each.name] = other.name, evidence

    def _twin(self, variable: Variable) -> Variable | None:
        """The one tensor in A with the same values, unless they are a constant that any fresh bias would have."""
        form, (a, b) = (variable.shape, variable.dtype), (side.store for side in self._saved)
        if form not in self._by_form or not _is_plain(variable) or not is_numeric(variable.dtype):
            return None
        try:
            if form not in self._by_checksum:
                self._by_checksum[form] = defaultdict(list)
                for each in filter(_is_plain, self._by_form[form]):
                    self._by_checksum[form][a.checksum(each.key or "")].append(each)
            found = self._by_checksum[form].get(b.checksum(variable.key or ""), [])
            varied = len(found) == 1 and any((block != block[0]).any() for block in blocks_of(b, variable.key or ""))
        except InputError:
            return None
        return found[0] if varied and self._distance(found[0], variable).identical else None

    def _distance(self, before: Variable, after: Variable) -> _Distance:
        a, b = (side.store for side in self._saved)
        try:
            if not (is_numeric(before.dtype) and is_numeric(after.dtype)):
                return _Distance(
                    bool(np.array_equal(saved_value(a, before, before), saved_value(b, after, after))),
                    math.nan,
                    largest=math.nan,
                )
            cut_alike = (
                _is_plain(before)
                and _is_plain(after)
                and a.infos[before.key or ""].slices == b.infos[after.key or ""].slices
            )
            return _measure(_blocks(a, before, cut_alike), _blocks(b, after, cut_alike))
        except InputError as error:
            return _Distance(False, damage=str(error))

    def _change(self, variable: Variable, distance: _Distance | None) -> Change:
        change = Change(
            variable.name,
            Kind.ADDED,
            variable.role,
            _layer(self._b, variable),
            None,
            variable.key,
            None,
            variable.shape,
        )
        if variable.name in self._pairs:
            before = self._before(variable)
            change = change._replace(
                status=Kind.RESHAPED, a=before.key, shape_a=before.shape, paired_by=self._evidence[variable.name]
            )
        elif variable.name in self._doubts:
            change = change._replace(status=Kind.AMBIGUOUS)
        if distance and distance.damage:
            return change._replace(status=Kind.DAMAGED, damage=distance.damage)
        if distance and distance.identical:
            return change._replace(status=Kind.IDENTICAL, relative=0.0, largest=0.0)
        if distance:
            change = change._replace(
                status=Kind.CHANGED, relative=_ratio(distance.change, distance.before), largest=distance.largest
            )
        twin = self._twin(variable)
        return change._replace(same_as=twin.key if twin else None)


def _chosen(model: Model, patterns: str | Sequence[str]) -> list[Variable]:
    variables = [each for each in model.in_dataflow_order() if each.role != Role.METADATA]
    return [each for each in variables if select([each.name, *each.stored_keys], patterns)]


def _is_plain(variable: Variable) -> bool:
    return variable.key is not None and variable.derivation is None


def _blocks(store: TensorStore, variable: Variable, any_order: bool) -> Iterator[Array]:
    return (
        blocks_of(store, variable.key or "", any_order)
        if _is_plain(variable)
        else in_blocks([saved_value(store, variable, variable)])
    )


def _side_by_side(first: Iterator[Array], second: Iterator[Array]) -> Iterator[tuple[Array, Array]]:
    """Equal lengths from two streams, both of which are read to their ends, where their checksums are."""
    right = np.zeros(0)
    for left in first:
        while len(left):
            right = right if len(right) else next(second)
            length = min(len(left), len(right))
            yield left[:length], right[:length]
            left, right = left[length:], right[length:]
    next(second, None)


def _measure(first: Iterator[Array], second: Iterator[Array]) -> _Distance:
    identical, change, before, largest = True, 0.0, 0.0, 0.0
    scratch = np.zeros(0)
    with np.errstate(all="ignore"):
        for old, new in _side_by_side(first, second):
            identical = identical and (
                bool((old == new).all()) or (old.dtype == new.dtype and bytes_of(old) == bytes_of(new))
            )
            old, new = _subtractable(old), _subtractable(new)
            size = norm(computable(old))
            before = math.hypot(before, size if math.isfinite(size) else norm(computable(old[np.isfinite(old)])))
            if not identical:
                if len(scratch) != len(old):
                    scratch = np.empty(len(old), np.result_type(old, new))
                step = computable(np.subtract(new, old, out=scratch))
                if not math.isfinite(size := largest_of(step)):  # a NaN or infinity that was there before is no change
                    step[(old == new) | ((old != old) & (new != new))] = 0
                    size = largest_of(step)
                change, largest = math.hypot(change, norm(step)), np.maximum(largest, size)
    return _Distance(identical, change, before, float(largest))


def _subtractable(block: Array) -> Array:
    return (
        block
        if block.dtype.kind == "c"
        else block.astype(np.float64)
        if block.dtype.kind in "iub"
        else computable(block)
    )


def _ratio(change: float, before: float) -> float:
    return change / before if before else math.inf * change if change else 0.0


def _layer(model: Model, variable: Variable) -> str:
    """Its scope or, for `Variable_3` and its like, its place in the graph."""
    owner = (
        model.variables.get(variable.owners[0], variable)
        if variable.role != Role.OPTIMIZER and variable.owners
        else variable
    )
    scope, leaf = scope_and_leaf(owner.name)
    if model.wiring and owner.name in model.wiring.uses and (not scope or leaf.startswith("Variable")):
        return model.wiring.layer_titles[model.wiring.uses[owner.name][0][0]].removeprefix("the ")
    return scope or owner.name


def _by_layer(changes: Sequence[Change], distances: dict[str, _Distance]) -> Iterator[LayerChange]:
    layers = defaultdict(list)
    for change in (each for each in changes if each.role == Role.WEIGHT):
        layers[change.layer, change.status == Kind.REMOVED].append(change)
    for (layer, _), members in layers.items():
        kinds = {each.status for each in members}
        status = (
            min(kinds)
            if len(kinds) == 1
            else next((kind for kind in (Kind.DAMAGED, Kind.RESHAPED) if kind in kinds), Kind.CHANGED)
        )
        measured = [distances[each.name] for each in members if each.relative is not None]
        relative = _ratio(
            math.hypot(*(each.change for each in measured)), math.hypot(*(each.before for each in measured))
        )
        size = sum(math.prod(each.shape_b or each.shape_a or ()) for each in members)
        largest = float(np.max([each.largest for each in measured])) if measured else None
        yield LayerChange(layer, status, size, relative if measured else None, largest)
