"""`diff`: how two checkpoints differ, tensor by tensor and layer by layer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from tfinspect.compare.distances import Distance, combined, distance
from tfinspect.formats.storage import PathLike
from tfinspect.frameworks.graphs.cells import with_cells_for
from tfinspect.inspection.filters import require_match
from tfinspect.inspection.parallel import work_through
from tfinspect.inspection.values.moments import blocks_of, in_blocks, is_numeric
from tfinspect.matching.hints import Hints
from tfinspect.matching.matcher import match as match_models
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.displayed import Displayed
from tfinspect.model.errors import AccessError, InputError
from tfinspect.model.names import scope_and_leaf, select
from tfinspect.model.partitions import join_named_parts
from tfinspect.model.roles import with_slots_like
from tfinspect.model.tensors import Array, Shape, TensorStore, fixed_size
from tfinspect.restoring.hints import Rules, read_rules
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.sources import open_saved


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
    relative: float | None = None  # the norm of the change over the norm in A; None for strings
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
    view = "tfinspect.views.changes:diff_page"

    a: str
    b: str
    layers: tuple[LayerChange, ...]  # of weights alone
    tensors: tuple[Change, ...]
    notes: tuple[str, ...]


class _Outcome(NamedTuple):
    status: Kind
    distance: Distance | None = None  # only numbers have one
    damage: str | None = None


def diff(a: PathLike, b: PathLike, *, match: str | Sequence[str] = (), map: Rules | None = ()) -> Diff:
    """Compare two checkpoints of any formats. `map` has rules of the form KEY_IN_B=KEY_IN_A."""
    return _Comparison(open_saved(a), open_saved(b), Hints(read_rules(map))).run(match)


class _Comparison:
    def __init__(self, a: Saved, b: Saved, hints: Hints) -> None:
        self._saved = a, b
        self._a = with_cells_for(b.model, join_named_parts(with_slots_like(a.model, b.model), b.model))
        self._b = with_cells_for(a.model, join_named_parts(with_slots_like(b.model, a.model), a.model))
        correspondence = match_models(self._b, self._a, hints)
        self._pairs = correspondence.pairs | correspondence.reshaped
        self._evidence: dict[str, str] = dict(correspondence.evidence)
        self._doubts = correspondence.doubts
        self._by_checksum: dict[tuple[Shape | None, str], dict[int, list[Variable]]] = {}
        self._by_form = defaultdict(list)
        for each in self._a.variables.values():
            self._by_form[each.shape, each.dtype].append(each)

    def run(self, patterns: str | Sequence[str]) -> Diff:
        a, b = self._saved
        names = [
            name for model in (self._b, self._a) for each in _chosen(model) for name in (each.name, *each.stored_keys)
        ]
        require_match("--match", patterns, names, "tensor", f"{a.store.path} or {b.store.path}")
        self._pair_the_rest()
        mine, taken = _chosen(self._b, patterns), set(self._pairs.values())
        paired = [each for each in mine if each.name in self._pairs and each.shape == self._before(each).shape]
        measured = work_through(
            "comparing",
            paired,
            lambda each: fixed_size(each.shape or (), each.dtype),
            lambda each: self._compare(self._before(each), each),
        )
        outcomes = {each.name: outcome for each, outcome in zip(paired, measured, strict=True)}
        doubted = {other for each in mine if each.name not in self._pairs for other in self._doubts.get(each.name, ())}
        changes = [self._change(each, outcomes.get(each.name)) for each in mine]
        changes += [
            Change(each.name, Kind.REMOVED, each.role, _layer(self._a, each), each.key, None, each.shape, None)
            for each in _chosen(self._a, patterns)
            if each.name not in taken and each.name not in doubted
        ]
        return Diff(
            a.store.path, b.store.path, tuple(_by_layer(changes, outcomes)), tuple(changes), (*a.notes, *b.notes)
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
        except AccessError:
            raise
        except InputError:
            return None
        return found[0] if varied and self._compare(found[0], variable).status == Kind.IDENTICAL else None

    def _compare(self, before: Variable, after: Variable) -> _Outcome:
        a, b = (side.store for side in self._saved)
        try:
            if not (is_numeric(before.dtype) and is_numeric(after.dtype)):
                same = np.array_equal(_value(a, before), _value(b, after))
                return _Outcome(Kind.IDENTICAL if same else Kind.CHANGED)
            cut_alike = (
                _is_plain(before)
                and _is_plain(after)
                and a.infos[before.key or ""].slices == b.infos[after.key or ""].slices
            )
            found = distance(_blocks(a, before, cut_alike), _blocks(b, after, cut_alike))
        except AccessError:
            raise
        except InputError as error:
            return _Outcome(Kind.DAMAGED, damage=str(error))
        return _Outcome(Kind.CHANGED if found.largest else Kind.IDENTICAL, found)

    def _change(self, variable: Variable, outcome: _Outcome | None) -> Change:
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
        if outcome:
            change = change._replace(status=outcome.status, damage=outcome.damage)
        if outcome and outcome.distance:
            change = change._replace(relative=outcome.distance.relative, largest=outcome.distance.largest)
        twin = None if change.status in (Kind.IDENTICAL, Kind.DAMAGED) else self._twin(variable)
        return change._replace(same_as=twin.key if twin else None)


def _chosen(model: Model, patterns: str | Sequence[str] = ()) -> list[Variable]:
    variables = [each for each in model.in_dataflow_order() if each.role != Role.METADATA]
    return [each for each in variables if select([each.name, *each.stored_keys], patterns)]


def _is_plain(variable: Variable) -> bool:
    return variable.key is not None and variable.derivation is None


def _value(store: TensorStore, variable: Variable) -> Array:
    if _is_plain(variable):
        return store[variable.key or ""]
    from tfinspect.restoring.pieces import saved_value

    return saved_value(store, variable)


def _blocks(store: TensorStore, variable: Variable, any_order: bool) -> Iterator[Array]:
    if _is_plain(variable):
        return blocks_of(store, variable.key or "", any_order)
    return in_blocks([_value(store, variable)])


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


def _by_layer(changes: Sequence[Change], outcomes: dict[str, _Outcome]) -> Iterator[LayerChange]:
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
        size = sum(math.prod(each.shape_b or each.shape_a or ()) for each in members)
        if measured := [
            found for each in members if each.relative is not None and (found := outcomes[each.name].distance)
        ]:
            total = combined(measured)
            yield LayerChange(layer, status, size, total.relative, total.largest)
        else:
            yield LayerChange(layer, status, size, None, None)
