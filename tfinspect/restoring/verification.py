"""Did my weights really load? Compare a live model's present values with a checkpoint."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from tfinspect.matching.correspondence import Evidence
from tfinspect.model.description import Role, Variable
from tfinspect.model.displayed import Displayed
from tfinspect.model.errors import RefusedError
from tfinspect.model.tensors import Array, bytes_of
from tfinspect.restoring.averages import AVERAGE
from tfinspect.restoring.commands import python_call
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.pieces import pieces_of, read_pieces
from tfinspect.restoring.report import Finding


class Holding(StrEnum):
    LOADED = "loaded"  # its own saved values
    OTHERS = "another's"  # the values of a key that belongs elsewhere
    NOT_LOADED = "not loaded"  # values that are not in the checkpoint, although it has some for it
    NEW = "new"  # nothing was saved for it, and it holds nothing from the checkpoint
    UNSURE = "unsure"  # the values of one of the keys that might be its own
    NOT_COMPARED = "not compared"  # an iterator, whose state cannot be read


class Held(NamedTuple):
    name: str
    state: Holding
    holds: str | None  # the key whose values it has
    source: str | None  # the key that belongs in it
    role: Role
    declared_new: bool

    @property
    def is_right(self) -> bool:
        """Optimizer state need not be loaded, since that matters only to training. It must not be another's."""
        if self.role == Role.WEIGHT:
            return self.state == Holding.LOADED or (self.state == Holding.NEW and self.declared_new)
        if self.role == Role.TABLE:
            return self.state in (Holding.LOADED, Holding.NEW, Holding.NOT_COMPARED)
        return self.role != Role.SLOT or self.state != Holding.OTHERS


@dataclass(frozen=True, repr=False)
class Verification(Displayed):
    view = "tfinspect.views.verification:verification_page"

    ok: bool  # every weight and table holds its own saved values or is declared new, and no slot holds another's
    variables: tuple[Held, ...]
    faults: tuple[Finding, ...]  # what is wrong although the variables are right
    inferred: tuple[str, ...]  # weights whose source neither the stock loader, a chosen name nor the user vouches for
    command: str  # the call that loads it
    checkpoint: str
    model: str

    def __bool__(self) -> bool:
        return self.ok


def compare_live_values(diagnosis: Diagnosis) -> Verification:
    comparison = _Comparison(diagnosis)
    held = {each.name: comparison.held(each) for each in diagnosis.variables if not each.is_unsaved}
    for each in diagnosis.variables:
        if each.is_unsaved:  # what its layer stores has been compared, and includes it
            state = held[each.owners[0]].state if each.owners else Holding.LOADED
            held[each.name] = Held(each.name, state, None, None, each.role, declared_new=True)
    faults = tuple(diagnosis.target.faults(diagnosis, as_it_is=True))
    moved = [row for row in diagnosis.rows if row.role == Role.WEIGHT and row.source and row.source != row.loads]
    is_built = any(each.role in (Role.WEIGHT, Role.TABLE) for each in held.values())
    return Verification(
        ok=is_built and not faults and all(each.is_right for each in held.values()),
        variables=tuple(held[each.name] for each in diagnosis.variables),
        faults=faults,
        inferred=tuple(row.name for row in moved if row.evidence not in (Evidence.NAME, Evidence.USER)),
        command=python_call(diagnosis),
        checkpoint=diagnosis.saved.store.path,
        model=diagnosis.model.origin,
    )


class _Comparison:
    def __init__(self, diagnosis: Diagnosis) -> None:
        self._diagnosis, self._saved = diagnosis, diagnosis.saved.model.variables
        self._rows = {row.name: row for row in diagnosis.rows}
        self._by_shape = defaultdict(list)
        for each in self._saved.values():
            self._by_shape[each.dtype if each.role == Role.TABLE else each.shape].append(each)
        self._digests: dict[tuple[str, str], bytes] = {}

    def held(self, variable: Variable) -> Held:
        row, source = self._rows[variable.pieces[0][0]], self._diagnosis.sources.get(variable.name)
        if variable.role != Role.TABLE:
            holder = self._holder(variable, source)
        elif (tensors := self._diagnosis.target.present_table(variable)) is not None:
            holder = self._table_holder(variable, source, tensors)
        else:
            return Held(variable.name, Holding.NOT_COMPARED, None, row.source, variable.role, row.declared_new)
        holds = holder and (holder.key or holder.name)
        if holder is None:
            state = Holding.NOT_LOADED if source or row.candidates else Holding.NEW
        elif holder is source:
            state = Holding.LOADED
        else:
            state = Holding.UNSURE if holds in row.candidates else Holding.OTHERS
        return Held(variable.name, state, holds or None, row.source, variable.role, row.declared_new)

    def _holder(self, variable: Variable, source: Variable | None) -> Variable | None:
        """The saved variable whose values it has."""
        value = self._diagnosis.target.present_value(variable)
        if value is None:
            return None
        rearrangement = self._diagnosis.rearranged.get(variable.name)
        if rearrangement and rearrangement.convert is None:  # then no saved values are right for it
            return None
        if source and _is_same(value, self._saved_as(source, variable.dtype, variable.name)):
            return source
        # A tensor of one repeated value, such as a fresh bias, equals others by chance.
        others = self._by_shape[value.shape] if value.size and (value != value.flat[0]).any() else []
        if variable.role != Role.WEIGHT and variable.slot.endswith(AVERAGE):  # which starts as a copy of its weight
            others = [each for each in others if each.role != Role.WEIGHT]
        digest = _digest(value)
        options = [each for each in (*self._candidates(variable), *others) if each is not source]
        return next((each for each in options if self._digest_of(each, variable.dtype) == digest), None)

    def _table_holder(self, table: Variable, source: Variable | None, tensors: list[Array]) -> Variable | None:
        others = self._by_shape[table.dtype] if tensors[0].size else []
        store, entries = self._diagnosis.saved.store, _in_order(tensors)
        for option in (*([source] if source else []), *self._candidates(table), *others):
            if all(map(_is_same, entries, _in_order([store[key] for key in option.tensors]), strict=True)):
                return option
        return None

    def _candidates(self, variable: Variable) -> list[Variable]:
        return [self._saved[name] for name in self._diagnosis.correspondence.doubts.get(variable.name, ())]

    def _saved_as(self, source: Variable, dtype: str, taker: str | None = None) -> Array | None:
        """As it is saved or, given the variable that takes it, as a repair would fill that."""
        if (source.dtype == "string") != (dtype == "string") or source.role == Role.TABLE:
            return None
        diagnosis = self._diagnosis
        pieces = diagnosis.pieces(taker, source) if taker else pieces_of(diagnosis.saved.store, source)
        try:
            return read_pieces(pieces, source, source._replace(dtype=dtype, shape=None), rounding=True)
        except RefusedError:
            return None

    def _digest_of(self, source: Variable, dtype: str) -> bytes:
        if (source.name, dtype) not in self._digests:
            value = self._saved_as(source, dtype)
            self._digests[source.name, dtype] = b"" if value is None else _digest(value)
        return self._digests[source.name, dtype]


def _in_order(tensors: list[Array]) -> list[Array]:
    """A hash table's keys and values, which it lists in no fixed order, sorted by key."""
    if len(tensors) != 2 or tensors[0].ndim != 1 or tensors[1].shape[:1] != tensors[0].shape:
        return tensors
    order = tensors[0].argsort()
    return [tensor[order] for tensor in tensors]


def _is_same(first: Array, second: Array | None) -> bool:
    """Bit for bit, so that NaN equals itself."""
    if second is None or first.size != second.size:
        return False
    if first.dtype.kind == "O" or second.dtype.kind == "O":
        return bool(first.reshape(-1).tolist() == second.reshape(-1).tolist())
    return bool(np.array_equal(np.asarray(bytes_of(first)), np.asarray(bytes_of(second))))


def _digest(value: Array) -> bytes:
    return hashlib.blake2b(repr(value.tolist()).encode() if value.dtype.kind == "O" else bytes_of(value)).digest()
