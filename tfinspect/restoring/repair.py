"""Decide what every variable gets, or refuse. Targets then write or assign it."""

from typing import TYPE_CHECKING

from tfinspect.core import dtypes
from tfinspect.core.errors import DamageError, RefusedError
from tfinspect.core.model import Role, Variable
from tfinspect.core.tensors import Array, TensorStore, box_index, fits
from tfinspect.core.words import count, some
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.reporting import settling_advice

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tfinspect.core.tensors import Box


class Repair:
    def __init__(self, diagnosis: Diagnosis, drop_optimizer: bool, salvage: bool, rounding: bool) -> None:
        self.diagnosis, self.model, self.store = diagnosis, diagnosis.model, diagnosis.saved.store
        self.variables = diagnosis.variables
        self.inputs = diagnosis.inputs
        self.drops_optimizer = drop_optimizer
        self.notes: list[str] = []
        self._rounding = rounding or diagnosis.target.casts
        if diagnosis.is_unbuilt:
            raise RefusedError(f"{self.model.origin} has no variables yet. Build it, or call it once, and try again.")
        wanted = {each.name for each in self.variables if not (drop_optimizer and each.role.is_optimizer_state)}
        if doubtful := [
            each.name for each in self.variables if each.name in wanted and each.name in diagnosis.matching.doubts
        ]:
            if clashing := [name for name in doubtful if name in diagnosis.matching.clashes]:
                stored = diagnosis.saved.model.variables[diagnosis.matching.clashes[clashing[0]]].key
                raise RefusedError(
                    f"{stored} is laid out differently from {some(clashing)}, and cannot be converted with "
                    "certainty. Name the graph that wrote it with --saved-graph, convert it yourself, or declare "
                    "those variables with --new."
                )
            raise RefusedError(
                f"The evidence fits more than one answer for {some(doubtful)}. {settling_advice(diagnosis)}"
            )
        self.sources = {name: source for name, source in diagnosis.sources.items() if name in wanted}
        """The saved variable that each variable gets. The others start afresh."""
        if salvage:
            self._drop_damaged()
        self._require_a_weight()
        for variable in self.variables:
            if (
                variable.role == Role.AVERAGE
                and variable.name not in self.sources
                and variable.owners[0] in self.sources
            ):
                self.sources[variable.name] = self.sources[variable.owners[0]]
        self.fresh = [each for each in self.variables if each.name not in self.sources]

    def _drop_damaged(self) -> None:
        damaged = {key for damage in self.diagnosis.damage for key in damage.keys}
        lost = {name for name, source in self.sources.items() if not damaged.isdisjoint(source.stored_keys)}
        if lost:
            self.notes.append(f"{count(len(lost), 'variable')} lost to damage: {some(sorted(lost))}.")
        # Slots that were accumulated for lost values mean nothing for fresh ones.
        lost |= {each.name for each in self.variables if each.role == Role.SLOT and lost.intersection(each.owners)}
        self.sources = {name: source for name, source in self.sources.items() if name not in lost}

    def _require_a_weight(self) -> None:
        if not self.diagnosis.is_worth_repairing(self.sources):
            raise RefusedError(
                f"No weight of {self.model.origin} can be filled from {self.store.path}, so a repair would only be a "
                "fresh model. Check both paths, or place the weights with --map VARIABLE=KEY."
            )

    @property
    def needed_keys(self) -> set[str]:
        return {key for source in self.sources.values() for key in source.stored_keys}

    def require_intact(self) -> None:
        needed = self.needed_keys
        for damage in self.diagnosis.damage:
            if not needed.isdisjoint(damage.keys):
                raise DamageError(damage.message)

    def stored_as_is(self, variable: Variable) -> str | None:
        """The key whose bytes are the variable's values, if they can be streamed unchanged."""
        source = self.sources.get(variable.name)
        if (
            source
            and not source.derivation
            and source.dtype == variable.dtype
            and dtypes.itemsize(source.dtype)
            and fits(variable.shape, source.shape)
        ):
            return source.key
        return None

    def value(self, variable: Variable) -> Array:
        return saved_value(self.store, self.sources[variable.name], variable, self._rounding)


def saved_value(store: TensorStore, source: Variable, variable: Variable, rounding: bool = False) -> Array:
    """A saved variable's values, in the shape and type of the variable that gets them."""
    if source.derivation:
        value = source.derivation.compute(*(store[key] for key in source.derivation.keys))
    elif source.key is not None:
        value = store[source.key]
    else:
        value = assemble(source, ((part.box, store[part.key or part.name]) for part in source.parts))
    if not fits(variable.shape, value.shape):
        value = value.reshape(variable.shape or ())
    return value if source.dtype == variable.dtype else _cast(value, source, variable, rounding)


def _cast(value: Array, source: Variable, variable: Variable, rounding: bool) -> Array:
    import numpy as np

    with np.errstate(all="ignore"):
        cast = value.astype(dtypes.to_numpy(variable.dtype))
        exact = ((cast.astype(value.dtype) == value) & ((cast < 0) == (value < 0))) | (
            (cast != cast) & (value != value)
        )
        roundable = dtypes.is_float(variable.dtype) and bool((np.isfinite(cast) == np.isfinite(value)).all())
    if not exact.all() and not (roundable and rounding):
        remedy = "Pass --round to accept that." if roundable else f"Make it {source.dtype}, or declare it with --new."
        raise RefusedError(
            f"Casting {variable.name} from {source.dtype} to {variable.dtype} would change its values. {remedy}"
        )
    return cast


def assemble(variable: Variable, pieces: "Iterable[tuple[Box, Array]]") -> Array:
    import numpy as np

    value = np.zeros(variable.shape or (), dtypes.to_numpy(variable.dtype))
    for box, piece in pieces:
        value[box_index(box)] = piece
    return value
