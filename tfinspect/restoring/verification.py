"""Did my weights really load? Compare a live model's present values with a checkpoint."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tfinspect.core.errors import RefusedError
from tfinspect.core.model import Role, Variable
from tfinspect.core.tensors import Array, bytes_of
from tfinspect.display.displayed import Displayed
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.repair import saved_value


class Holding(StrEnum):
    LOADED = "loaded"  # its own saved values
    OTHERS = "another's"  # the values of a key that belongs elsewhere
    NOT_LOADED = "not loaded"  # values that are not in the checkpoint, although it has some for it
    NEW = "new"  # nothing was saved for it, and it holds nothing from the checkpoint
    UNSURE = "unsure"  # the values of one of the keys that might be its own


class Held(NamedTuple):
    name: str
    state: Holding
    holds: str | None  # the key whose values it has
    source: str | None  # the key that belongs in it
    role: Role
    declared_new: bool

    @property
    def is_right(self) -> bool:
        return (
            self.state == Holding.LOADED
            or (self.state == Holding.NEW and self.declared_new)
            or self.role != Role.WEIGHT
        )


@dataclass(frozen=True, repr=False)
class Verification(Displayed):
    view = "tfinspect.render.verification:verification_page"

    ok: bool  # every weight holds its own saved values, or is declared new
    variables: tuple[Held, ...]
    checkpoint: str
    model: str

    def __bool__(self) -> bool:
        return self.ok


def compare_live_values(diagnosis: Diagnosis) -> Verification:
    saved_by_shape = defaultdict(list)
    for each in diagnosis.saved.model.variables.values():
        saved_by_shape[each.shape].append(each)
    digests: dict[tuple[str, str], bytes] = {}

    def digest_of(source: Variable, variable: Variable) -> bytes:
        if (source.name, variable.dtype) not in digests:
            try:
                digests[source.name, variable.dtype] = _digest(
                    saved_value(diagnosis.saved.store, source, variable._replace(shape=source.shape), True)
                )
            except RefusedError:
                digests[source.name, variable.dtype] = b""
        return digests[source.name, variable.dtype]

    rows = {row.name: row for row in diagnosis.rows}
    held = []
    for variable in diagnosis.variables:
        row, source = rows[variable.pieces[0][0]], diagnosis.sources.get(variable.name)
        value = diagnosis.target.present_value(variable)
        holder = None
        if value is not None:
            digest = _digest(value)
            # A tensor of one repeated value, such as a fresh bias, equals others by chance.
            others = saved_by_shape[value.shape] if value.size and (value != value.flat[0]).any() else []
            doubted = [
                diagnosis.saved.model.variables[name] for name in diagnosis.matching.doubts.get(variable.name, ())
            ]
            options = [
                each
                for each in (source, *doubted, *others)
                if each and (each.dtype == "string") == (variable.dtype == "string")
            ]
            holder = next((each for each in options if digest_of(each, variable) == digest), None)
        holds = holder and (holder.key or holder.name)
        if holder is None:
            state = Holding.NOT_LOADED if source or row.candidates else Holding.NEW
        else:
            state = (
                Holding.LOADED if holder is source else Holding.UNSURE if holds in row.candidates else Holding.OTHERS
            )
        held.append(Held(variable.name, state, holds or None, row.source, variable.role, row.declared_new))
    built = any(each.role == Role.WEIGHT for each in held)
    return Verification(
        built and all(each.is_right for each in held), tuple(held), diagnosis.saved.store.path, diagnosis.model.origin
    )


def _digest(value: Array) -> bytes:
    return hashlib.blake2b(repr(value.tolist()).encode() if value.dtype.kind == "O" else bytes_of(value)).digest()
