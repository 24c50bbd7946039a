"""Decide what every variable gets, or refuse. Targets then write or assign it."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from tfinspect.formats import object_graph
from tfinspect.model import dtypes
from tfinspect.model.description import Role, Variable
from tfinspect.model.errors import DamageError, RefusedError
from tfinspect.model.tensors import Array, bytes_of, fits
from tfinspect.model.words import count, some
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.pieces import Piece, plain_key, read_pieces
from tfinspect.restoring.report import Verdict
from tfinspect.restoring.settling import refusal_for

if TYPE_CHECKING:
    from tfinspect.formats.bundle_writer import BundleWriter


class LoadPlan:
    """For each variable the pieces that fill it, or none if it starts afresh."""

    def __init__(
        self, diagnosis: Diagnosis, drop_optimizer: bool = False, salvage: bool = False, rounding: bool = False
    ) -> None:
        self.diagnosis, self.model, self.store = diagnosis, diagnosis.model, diagnosis.saved.store
        self.variables = diagnosis.variables
        self.inputs = diagnosis.inputs
        self.drops_optimizer = drop_optimizer
        self.notes: list[str] = []
        self.unwritten: set[str] = set()
        """The variables that the stock loader does not read, so that no file can hold them."""
        self.was_tried = False
        """Whether the real loader has gone through what was written."""
        self._rounding = rounding or diagnosis.target.casts
        self._carried: set[str] = set()
        if diagnosis.is_unbuilt:
            raise RefusedError(f"{self.model.origin} has no variables yet. Build it, or call it once, and try again.")
        unwanted = self._unwanted_state()
        wanted = [each.name for each in self.variables if each.name not in unwanted]
        if doubtful := [name for name in wanted if name in diagnosis.correspondence.doubts]:
            raise refusal_for(diagnosis, doubtful)
        for name in wanted:
            if name in diagnosis.rearranged and diagnosis.rearranged[name].convert is None:
                raise RefusedError(
                    f"The saved values of {name} are in another order, because {diagnosis.rearranged[name].why}, and "
                    "the files do not show exactly which. Put the old order back, or name it with --new."
                )
        self.sources = {name: diagnosis.sources[name] for name in wanted if name in diagnosis.sources}
        """The saved variable that each variable gets. The others start afresh."""
        if salvage:
            self._drop_damaged()
        self._require_a_weight()
        for variable in self.variables:
            if variable.role == Role.AVERAGE and variable.owners[0] in self.sources:
                self.sources.setdefault(variable.name, self.sources[variable.owners[0]])

    def _unwanted_state(self) -> set[str]:
        """The optimizer state that starts afresh although something was saved for it.

        A step count without its slots would make the next steps too large. And where the stock load is right, a repair
        brings nothing that the stock loader leaves out on purpose.
        """
        diagnosis = self.diagnosis
        state = [each for each in self.variables if each.role.is_optimizer_state]
        if self.drops_optimizer:
            return {each.name for each in state}
        is_right = diagnosis.verdict == Verdict.RIGHT
        has_saved_slots = any(
            each.role.is_optimizer_state and each.shape for each in diagnosis.saved.model.variables.values()
        )
        placed = diagnosis.sources.keys() | diagnosis.correspondence.doubts.keys()
        has_slots = any(each.shape and each.name in placed for each in state)
        loses_slots = has_saved_slots and not has_slots and not diagnosis.target.keeps_waiting_state(diagnosis)
        if not diagnosis.model.optimizers and diagnosis.prediction.reads_optimizer:
            return set()
        if loses_slots or (is_right and not diagnosis.prediction.reads_optimizer):
            return {each.name for each in state if not (is_right and each.name in diagnosis.prediction.loads)}
        return set()

    def _drop_damaged(self) -> None:
        damaged = {key for damage in self.diagnosis.damage for key in damage.keys}
        lost = {name for name, source in self.sources.items() if not damaged.isdisjoint(source.stored_keys)}
        if lost:
            self.notes.append(f"{count(len(lost), 'variable')} lost to damage: {some(sorted(lost))}.")
        # Slots that were accumulated for lost values mean nothing for fresh ones.
        lost |= {each.name for each in self.variables if each.role == Role.SLOT and lost.intersection(each.owners)}
        self.start_afresh(lost)

    def _require_a_weight(self) -> None:
        if not self.diagnosis.is_worth_repairing(self.sources):
            raise RefusedError(
                f"No weight of {self.model.origin} can be filled from {self.store.path}, so a repair would only be a "
                "fresh model. Check both paths, or place the weights with --map."
            )

    def start_afresh(self, names: Iterable[str]) -> None:
        for name in names:
            self.sources.pop(name, None)

    def pieces(self, variable: Variable) -> tuple[Piece, ...]:
        source = self.sources.get(variable.name)
        return self.diagnosis.pieces(variable.name, source) if source else ()

    @property
    def fresh(self) -> list[Variable]:
        """The variables that keep or get their initial values."""
        return [each for each in self.variables if each.name not in self.sources and not self._is_folded(each)]

    def _is_folded(self, variable: Variable) -> bool:
        return variable.is_unsaved and (not variable.owners or any(name in self.sources for name in variable.owners))

    @cached_property
    def is_stock_load(self) -> bool:
        """Whether the repair gives every variable just what the stock loader does."""
        diagnosis = self.diagnosis
        if diagnosis.verdict != Verdict.RIGHT or diagnosis.damage or self.drops_optimizer:
            return False
        if any(diagnosis.target.loader_options):
            return False
        return all(row.loads == (row.source if row.name in self.sources else None) for row in diagnosis.rows)

    @property
    def needed_keys(self) -> set[str]:
        return {key for source in self.sources.values() for key in source.stored_keys}

    @property
    def dropped_keys(self) -> list[str]:
        """What was saved and has gone nowhere. A Keras file's metric totals and second copies do not count."""
        carried = self._carried | self.needed_keys | {object_graph.KEY}
        if self.store.is_keras:
            carried.update(
                each.key or "" for each in self.diagnosis.saved.model.variables.values() if each.role == Role.METADATA
            )
        return [key for key in self.store if key not in carried]

    def require_intact(self) -> None:
        needed = self.needed_keys
        for damage in self.diagnosis.damage:
            if not needed.isdisjoint(damage.keys):
                raise DamageError(damage.message)

    def require_exact_casts(self) -> None:
        for variable in self.variables:
            source = self.sources.get(variable.name)
            if source and source.dtype != variable.dtype and not self.diagnosis.target.casts:
                self.value(variable)

    def require_plain_keys(self) -> None:
        """A `var_list` can only rename."""
        for variable in self.variables:
            if (source := self.sources.get(variable.name)) is None:
                continue
            needs_more = plain_key(self.pieces(variable)) is None or (variable.parts and variable.key is None)
            if needs_more or source.dtype != variable.dtype or variable.role == Role.TABLE:
                raise RefusedError(
                    f"{variable.name} needs more than another key, which is all that a var_list can give. Write a "
                    "checkpoint with -o."
                )

    def stored_as_is(self, variable: Variable) -> str | None:
        """The key whose bytes are the variable's values, if they can be streamed unchanged."""
        source = self.sources.get(variable.name)
        if source is None or source.dtype != variable.dtype or not fits(variable.shape, source.shape):
            return None
        return plain_key(self.pieces(variable))

    def value(self, variable: Variable) -> Array:
        source = self.sources[variable.name]
        value = read_pieces(self.pieces(variable), source, variable, self._rounding)
        self._watch(source.stored_keys[0], value)
        return value

    def read(self, key: str) -> Array:
        """A saved tensor as it is."""
        self._carried.add(key)
        self._watch(key, value := self.store[key])
        return value

    def copy(self, key: str, writer: BundleWriter, new_key: str) -> None:
        """Stream a saved tensor into a checkpoint."""
        info = self.store.infos[key]
        if dtypes.itemsize(info.dtype):
            writer.add_chunks(new_key, info.shape, info.dtype, self._chunks(key))
        else:
            writer.add(new_key, info.dtype, self.read(key))

    def read_through(self) -> None:
        """Verify the whole checkpoint, before the stock loader is left to read it."""
        self._carried.update(self.store)
        for damage in self.store.verify(self.store, self.diagnosis.nan_watch.see):
            raise DamageError(damage.message)

    def _chunks(self, key: str) -> Iterator[memoryview]:
        self._carried.add(key)
        for chunk in self.store.chunks(key):
            self.diagnosis.nan_watch.see(key, self.store.infos[key].dtype, chunk)
            yield chunk

    def _watch(self, key: str, value: Array) -> None:
        if dtypes.is_float(value.dtype.name):
            self.diagnosis.nan_watch.see(key, value.dtype.name, bytes_of(value))
