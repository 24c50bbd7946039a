"""Set what the stock loader does beside what belongs where."""

from collections.abc import Container, Mapping
from dataclasses import replace
from functools import cached_property

from tfinspect.frameworks.graphs.cells import with_cells_for
from tfinspect.matching.arrangement.finding import find_rearrangements
from tfinspect.matching.correspondence import MAX_CANDIDATES
from tfinspect.matching.hints import Hints
from tfinspect.matching.matcher import match
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.errors import UsageError
from tfinspect.model.names import AVERAGE_SUFFIX
from tfinspect.model.partitions import join_named_parts
from tfinspect.model.tensors import Damage, Shape
from tfinspect.restoring.averages import averages_by_value, labelled_averages
from tfinspect.restoring.nan_watch import NanWatch
from tfinspect.restoring.pieces import Piece, pieces_of
from tfinspect.restoring.report import Failure, Finding, Row, Status, Verdict
from tfinspect.restoring.saved import Saved, with_training_record
from tfinspect.restoring.targets.base import Target


class Diagnosis:
    def __init__(self, saved: Saved, target: Target, hints: Hints, averages: bool, verify: bool) -> None:
        saved = target.understand(saved)
        self.prediction = target.predict(saved)
        known = target.known(saved, self.prediction)
        self.model = join_named_parts(target.model, saved.model)
        if any(each.aliases for each in self.model.variables.values()):
            self.model = _as_loaded(self.model, self.prediction.loads)
            saved = replace(saved, model=with_cells_for(self.model, saved.model))
        self.saved = replace(saved, model=join_named_parts(saved.model, self.model))
        self.target, self.hints, self.wants_averages, self.verifies = target, hints, averages, verify
        self.correspondence = match(self.model, self.saved.model, hints, known)
        if self.correspondence.doubts and (informed := with_training_record(self.saved)) is not None:
            self.saved, self.correspondence = informed, match(self.model, informed.model, hints, known)
        pieces = {key: len(info.slices) for key, info in saved.store.infos.items() if info.slices}
        self.rearranged = find_rearrangements(self.correspondence, pieces)
        self.inputs: tuple[str, ...] = (*saved.store.files, saved.model.origin, *target.files)
        self.variables = self.model.in_dataflow_order()
        self.nan_watch = NanWatch()
        self.saved_averages = labelled_averages(self.saved.model)
        if averages:
            self.saved_averages = self._whole_averages()
        self.sources = {name: self._source(name, theirs) for name, theirs in self.correspondence.pairs.items()}

    def _whole_averages(self) -> dict[str, Variable]:
        """A list of slots with unknown owners may hold more averages than are labelled."""
        model, store = self.saved.model, self.saved.store
        is_partial = any(each.role == Role.OPTIMIZER and each.shape for each in model.variables.values())
        found = averages_by_value(model, store) if is_partial or not self.saved_averages else self.saved_averages
        if not found:
            raise UsageError(f"{store.path} shows no moving averages of its weights. Leave out --averages.")
        return found

    def _source(self, name: str, theirs: str) -> Variable:
        """The saved variable itself or, where that is asked for, its moving average."""
        variable, source = self.model.variables[name], self.saved.model.variables[theirs]
        if variable.role == Role.WEIGHT and (self.wants_averages or (variable.key or "").endswith(AVERAGE_SUFFIX)):
            source = self.saved_averages.get(theirs, source)
        return source

    def pieces(self, name: str, source: Variable) -> tuple[Piece, ...]:
        """How a variable is filled from this saved one."""
        rearrangement = self.rearranged.get(name)
        return pieces_of(self.saved.store, source, rearrangement.convert if rearrangement else None)

    @cached_property
    def rows(self) -> tuple[Row, ...]:
        return tuple(self._row(each, name, shape) for each in self.variables for name, shape in each.pieces)

    def _row(self, variable: Variable, name: str, shape: Shape | None) -> Row:
        correspondence, saved = self.correspondence, self.saved.model.variables
        counterpart = self.sources.get(variable.name) or saved.get(correspondence.reshaped.get(variable.name, ""))
        loads = self.prediction.loads.get(name)
        source = _key(counterpart) if counterpart and variable.name in self.sources else None
        if source in self.saved.copies.get(loads or "", ()):
            loads = source
        doubts = correspondence.candidates(variable.name)
        candidates = [_key(self._source(variable.name, other)) for other in doubts[:MAX_CANDIDATES]]
        if loads and loads not in candidates and self._saved_names.get(loads) in doubts[MAX_CANDIDATES:]:
            candidates[-1] = loads
        if variable.is_unsaved:
            status = Status.OK if all(owner in self.sources for owner in variable.owners[:1]) else Status.NEW
        elif variable.name in self.rearranged:
            status = Status.REARRANGED
        elif source is not None and source != loads:
            status = Status.MOVED
        elif source is not None and counterpart is not None:
            status = Status.OK if self._arrives_as_meant(counterpart) else Status.REARRANGED
        else:
            status = Status.AMBIGUOUS if candidates else Status.RESHAPED if counterpart else Status.NEW
        return Row(
            name=name,
            status=status,
            loads=loads,
            source=source,
            candidates=tuple(candidates),
            role=variable.role,
            shape=shape,
            dtype=variable.dtype,
            about=self.model.describe(variable),
            evidence=correspondence.evidence.get(variable.name),
            counterpart=_key(counterpart) if counterpart else None,
            saved_shape=counterpart.shape if counterpart else None,
            declared_new=variable.name in correspondence.declared_new or (variable.is_unsaved and status == Status.NEW),
        )

    def _arrives_as_meant(self, source: Variable) -> bool:
        return source.derivation is None or (self.prediction.converts and source.derivation.by_keras_2)

    @cached_property
    def _saved_names(self) -> dict[str | None, str]:
        return {each.key: each.name for each in self.saved.model.variables.values()}

    @cached_property
    def needed_keys(self) -> set[str]:
        return {key for source in self.sources.values() for key in source.stored_keys}.union(self.prediction.also_read)

    @cached_property
    def unused(self) -> tuple[str, ...]:
        metadata = {each.key for each in self.saved.model.variables.values() if each.role == Role.METADATA}
        return tuple(key for key in self.saved.store if key not in self.needed_keys and key not in metadata)

    @cached_property
    def damage(self) -> list[Damage]:
        wanted = self.needed_keys.union(self.prediction.loads.values())
        keys = [key for key in self.saved.store if key in wanted] if self.verifies else []
        return self.saved.store.verify(keys, self.nan_watch.see)

    @cached_property
    def faults(self) -> tuple[Finding, ...]:
        return tuple(self.target.faults(self))

    @cached_property
    def failures(self) -> tuple[Failure, ...]:
        read = {*self.prediction.loads.values(), *self.prediction.also_read}
        tables = [each for each in self.saved.model.variables.values() if each.tensors and each.key in read]
        read.update(key for table in tables for key in table.tensors)
        unreadable = [
            Failure(damage.error, f"the data of {key} is missing or damaged")
            for damage in self.damage
            for key in damage.keys
            if key in read
        ]
        return (*self.prediction.failures, *unreadable)

    def is_worth_repairing(self, filled: Container[str]) -> bool:
        """Whether filling these variables gives more than a fresh model."""
        weights = [each for each in self.variables if each.role == Role.WEIGHT] or self.variables
        return any(each.name in filled for each in weights)

    @property
    def is_unbuilt(self) -> bool:
        return not _has_weights(self.model) and _has_weights(self.saved.model)

    @property
    def is_weightless(self) -> bool:
        return not _has_weights(self.model) and not _has_weights(self.saved.model)

    @cached_property
    def verdict(self) -> Verdict:
        if self.failures:
            return Verdict.FAILS
        if self.prediction.if_unbuilt:
            return Verdict.UNSURE if self.is_weightless else self.prediction.if_unbuilt
        if any(row.misloaded for row in self.rows) or self.faults:
            return Verdict.WRONG
        if any(row.status == Status.AMBIGUOUS and row.loads for row in self.rows):
            return Verdict.UNSURE
        return Verdict.RIGHT


def _has_weights(model: Model) -> bool:
    return any(each.role in (Role.WEIGHT, Role.TABLE) for each in model.variables.values())


def _as_loaded(model: Model, loads: Mapping[str, str]) -> Model:
    """Which key a layer's loader asks for depends on the checkpoint's format."""
    return replace(
        model, variables={name: each._replace(key=loads.get(name)) for name, each in model.variables.items()}
    )


def _key(saved: Variable) -> str:
    return saved.key or saved.name
