"""Live Keras 2 and 3 models. Their own code says what is stored where, and does the loading."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from tfinspect.formats import storage
from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.formats.keras_archive import KerasArchive
from tfinspect.formats.stores import open_keras_file
from tfinspect.frameworks.keras.h5_layers import weights_root
from tfinspect.frameworks.keras.keras_model import KerasModel
from tfinspect.frameworks.keras.live.assets import assets_of, load_assets
from tfinspect.frameworks.keras.live.holders import Holder
from tfinspect.frameworks.keras.live.reading import Reading
from tfinspect.frameworks.keras.live.rehearsal import Visit, noting_finalized, rehearse_groups, rehearse_h5
from tfinspect.frameworks.keras.live.state import finalize, finalize_error, undone
from tfinspect.frameworks.keras.live.walk import holders_in
from tfinspect.frameworks.objects.tree import Objects
from tfinspect.frameworks.objects.units import Weight
from tfinspect.frameworks.variables import as_array
from tfinspect.matching.matcher import Known
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.errors import Error, RefusedError, UsageError
from tfinspect.model.tensors import Array
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.live.keras_predictions import corrected_by, prediction_from
from tfinspect.restoring.live.trackables import LiveObjects
from tfinspect.restoring.live.variables import assign_all, refusal_of_trial, stale_findings, stale_layers
from tfinspect.restoring.plan import LoadPlan
from tfinspect.restoring.report import Failure, Finding
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.targets.base import LoaderOptions, Prediction, Target
from tfinspect.restoring.targets.keras import KerasTarget
from tfinspect.restoring.targets.keras_assets import Assets
from tfinspect.restoring.targets.keras_copies import set_aside


class LiveKeras(KerasTarget):
    """How the model is described depends on the checkpoint's format, which `facing` supplies."""

    is_live = True

    def __init__(self, model: Any, library: Any, origin: str) -> None:
        self._root, self._library, self._origin = model, library, origin
        self._groups_file: Hdf5Store | None = None
        self._faces_objects = False
        self._finalized: set[int] = set()

    @property
    def live(self) -> tuple[Any, Any, str]:
        """The model, its library, and what messages call it."""
        return self._root, self._library, self._origin

    def facing(self, saved: Saved, options: LoaderOptions) -> Target:
        store = saved.store
        if isinstance(store, Hdf5Store) and weights_root(store) is None:
            self._groups_file = store
        self._faces_objects = saved.objects is not None and self._library.__version__.startswith("2")
        is_bare_layer = not hasattr(self._root, "load_weights") and hasattr(self._root, "_trackable_children")
        if saved.objects is not None and not self._faces_objects and is_bare_layer:
            return LiveObjects(self._root, self._origin).facing(saved, options)
        return super().facing(saved, options)

    @cached_property
    def _holders(self) -> dict[int, Holder]:
        return holders_in(self._root, self._library)

    @cached_property
    def _visits(self) -> list[Visit]:
        skips = self.loader_options.skip_mismatch
        with noting_finalized(self._root, self._finalized):
            return rehearse_groups(self._root, self._library, self._holders, self._groups_file, skips)

    @cached_property
    def _reading(self) -> Reading:
        visits = self._visits if self._groups_file is not None else None
        return Reading(self._root, self._library, self._origin, visits, with_optimizers=not self._faces_objects)

    @cached_property
    def _objects(self) -> LiveObjects:
        from tfinspect.frameworks.objects.live.reading import OBSERVER, live_object_graph

        graph, reading = live_object_graph(self._root), self._reading
        described = Objects(self._origin, graph, OBSERVER, (reading.keras.model, reading.keras.parts))
        objects = _KerasObjects(self._root, self._origin, described)
        objects.finalized = list(getattr(self._root, "layers", ()))
        return objects

    @property
    def keras(self) -> KerasModel:
        return self._reading.keras

    @property
    def model(self) -> Model:
        return self._objects.model if self._faces_objects else self.keras.model

    @property
    def is_built(self) -> bool:
        return bool(self.keras.parts.units) or self._root.built

    @property
    def own_name(self) -> str:
        return str(self._root.name)

    @cached_property
    def _live(self) -> dict[str, Any]:
        return {weight.name: weight.live for weight in self._reading.variable_weights if weight.name}

    def as_objects(self) -> LiveObjects:
        return self._objects

    def current(self, name: str) -> Array:
        if name in self._live:
            return as_array(self._live[name])
        if name in self._reading.computed:
            holder, entry = self._reading.computed[name]
            return holder.present(entry)
        return self._objects.current(name)

    def present_value(self, variable: Variable) -> Array | None:
        try:
            return self.current(variable.name)
        except KeyError:  # the layer makes it only as it loads
            return None

    def present_table(self, table: Variable) -> list[Array] | None:
        return self._objects.present_table(table)

    def understand(self, saved: Saved) -> Saved:
        saved = super().understand(saved)
        if self._faces_objects:  # a checkpoint does not show which of its objects are metrics
            loads = self._objects.predict(saved).loads
            totals = {key for name, key in loads.items() if self.model.variables[name].role == Role.METADATA}
            return replace(saved, model=set_aside(saved.model, totals))
        if self._groups_file is None:
            return saved
        metrics = (visit for visit in self._visits if isinstance(visit.holder.thing, self._library.metrics.Metric))
        return replace(saved, model=set_aside(saved.model, {key for visit in metrics for key in visit.keys.values()}))

    def predict(self, saved: Saved) -> Prediction:
        prediction = super().predict(saved)
        finalized = [layer for layer in self._root._flatten_layers() if id(layer) in self._finalized]
        if error := finalize_error(self._objects.finalized if self._faces_objects else finalized):
            prediction.failures.append(Failure(type(error).__name__, "a layer's finalize_state() does not run"))
        return prediction

    def predict_placing(self, saved: Saved) -> Prediction:
        prediction = super().predict_placing(saved)
        store = saved.store
        if not isinstance(store, Hdf5Store) or self.reads_groups(store) or storage.is_url(store.path):
            return prediction
        if not hasattr(self._root, "load_weights") or not _is_eager(self._library):
            return prediction
        options = {name: True for name, is_on in self.loader_options._asdict().items() if is_on}
        with noting_finalized(self._root, self._finalized):
            outcome = rehearse_h5(self._root, self._reading.variables, store.path, options)
        return corrected_by(outcome, prediction, self._live)

    def predict_groups(self, store: Hdf5Store) -> Prediction:
        if self.keras.generation == 3 and not self._root.built:
            return Prediction.failing("ValueError", "the model is not built")
        if self._groups_file is None:  # the file's name misleads, so nothing is found at any path
            self._reading.lay_out(visits := rehearse_groups(self._root, self._library, self._holders, store))
            return prediction_from(visits, self._reading, store)
        return prediction_from(self._visits, self._reading, store)

    def known(self, saved: Saved, prediction: Prediction) -> Known:
        return self._objects.known(saved, prediction) if self._faces_objects else super().known(saved, prediction)

    def faults(self, diagnosis: Diagnosis, as_it_is: bool = False) -> Iterator[Finding]:
        yield from super().faults(diagnosis, as_it_is)
        if self._faces_objects:
            yield from self._objects.faults(diagnosis, as_it_is)
            return
        visits = self._visits if self._groups_file is not None else []
        layers = list(self._root._flatten_layers()) if as_it_is else self._not_renewed(self._finalized, visits)
        yield from stale_findings(layers, self._live, diagnosis, as_it_is)

    def _not_renewed(self, finalized: set[int], visits: list[Visit]) -> list[Any]:
        renewed = finalized | {id(visit.holder.thing) for visit in visits if visit.renews}
        return [layer for layer in self._root._flatten_layers() if id(layer) not in renewed]

    def keeps_waiting_state(self, diagnosis: Diagnosis) -> bool:
        return self._faces_objects and self._objects.keeps_waiting_state(diagnosis)

    def notes(self, diagnosis: Diagnosis) -> Iterator[str]:
        return self._objects.notes(diagnosis) if self._faces_objects else iter(())

    def assets(self) -> Assets:
        return {visit.path: files for visit in self._visits if (files := assets_of(visit.holder.thing))}

    def assign(self, repair: LoadPlan) -> None:
        if self._faces_objects:
            self._objects.assign(repair)
        elif self._groups_file is not None:
            self._load_groups(repair)
        else:
            assign_all(self._live, repair)
        finalize(self._root._flatten_layers())

    def _load_groups(self, repair: LoadPlan) -> None:
        """Each object loads its own entries, as it does for `load_weights`."""
        loads = {visit.holder: values for visit in self._visits if (values := self._entry_values(visit, repair))}
        replacements = self.replacements(repair.diagnosis)
        holders = {visit.path: visit.holder for visit in self._visits}
        with undone([*loads, *(holders[each.path] for each in replacements)]) as undo:
            for holder, values in loads.items():
                with _refusing_for(holder):
                    holder.load(values)
            for replacement in replacements:
                with _refusing_for(holder := holders[replacement.path]):
                    load_assets(holder.thing, replacement.files)
            undo.pop_all()

    def _entry_values(self, visit: Visit, repair: LoadPlan) -> dict[str, Array]:
        """What an object should load. Nothing if all of it starts afresh."""
        entries = self._reading.entries[visit.holder]
        if not any(weight.name for weight in entries.values()):  # a metric, which gets what the stock loader gives it
            return {} if visit.error else {name: repair.read(visit.keys[name]) for name in visit.read}
        if not any(weight.name in repair.sources for weight in entries.values()):
            return {}
        return {name: self.value_for(weight, repair) for name, weight in entries.items()}

    def write(self, repair: LoadPlan, out: str, overwrite: bool) -> tuple[str, list[str]]:
        if self._groups_file is None:
            self._reading.lay_out(self._visits)
        return super().write(repair, out, overwrite)

    def write_checkpoint(self, repair: LoadPlan, out: str, overwrite: bool) -> tuple[str, list[str]]:
        if self._reading.computed:
            name = min(self._reading.computed)
            raise UsageError(f"{out}: {name} has no place in a TensorFlow checkpoint. Write a .weights.h5 file.")
        return super().write_checkpoint(repair, out, overwrite)

    def values_for(self, repair: LoadPlan, grouped: bool) -> Callable[[Weight], Array]:
        """Between formats, a layer that computes what it stores is loaded in one and asked for the other."""
        computing = [visit for visit in self._visits if not visit.holder.is_plain]
        converted: dict[Weight, Array] = {}
        if computing and grouped != (self._groups_file is not None):
            with undone([visit.holder for visit in computing]):
                for visit in computing:
                    converted |= self._as_entries(visit, repair) if grouped else self._as_variables(visit, repair)
        return lambda weight: converted[weight] if weight in converted else self.value_for(weight, repair)

    def _as_entries(self, visit: Visit, repair: LoadPlan) -> dict[Weight, Array]:
        for weight in map(self._reading.weight_of, visit.holder.variables):
            if weight.name in repair.sources:
                weight.live.assign(self.value_for(weight, repair))
        finalize([visit.holder.thing])
        values = visit.holder.saved()
        return {weight: values[name] for name, weight in self._reading.entries[visit.holder].items()}

    def _as_variables(self, visit: Visit, repair: LoadPlan) -> dict[Weight, Array]:
        if values := self._entry_values(visit, repair):
            visit.holder.load(values)
        return {self._reading.weight_of(variable): as_array(variable) for variable in visit.holder.variables}

    def unnamed_value(self, weight: Weight) -> Array:
        return as_array(weight.live) if weight.live is not None else super().unnamed_value(weight)

    def try_out(self, repair: LoadPlan, path: str, placed: Mapping[str, str]) -> None:
        if not hasattr(self._root, "load_weights") or not _is_eager(self._library):
            return
        store = open_keras_file(path)
        assert isinstance(store, Hdf5Store)
        finalized: set[int] = set()
        visits: list[Visit] = []
        with noting_finalized(self._root, finalized):
            if weights_root(store) is None:
                visits = rehearse_groups(self._root, self._library, self._holders, store)
                trial = prediction_from(visits, self._reading, store)
            else:
                in_order = Prediction({name: key for key, name in placed.items() if name in self._live})
                trial = corrected_by(rehearse_h5(self._root, self._reading.variables, path, {}), in_order, self._live)
        if trial.failures:
            raise refusal_of_trial(self.loader, f"{trial.failures[0].error}: {trial.failures[0].text}")
        for name in repair.sources.keys() & placed.values():
            is_weight = name in self._live and self.model.variables[name].role == Role.WEIGHT
            if is_weight and placed.get(trial.loads.get(name, "")) != name:
                raise refusal_of_trial(self.loader, f"{name} does not get its values")
        if stale := stale_layers(self._not_renewed(finalized, visits), self._live, trial.loads, store):
            raise refusal_of_trial(self.loader, f"{stale[0]} would go on computing with its old weights")
        repair.was_tried = True

    def archive_members(self) -> dict[str, bytes] | None:
        with tempfile.TemporaryDirectory(prefix="tfinspect-") as folder:
            path = os.path.join(folder, "model.keras")
            try:
                self._root.save(path)
            except AttributeError, NotImplementedError, TypeError, ValueError:
                return None
            return KerasArchive(path).other_members()


class _KerasObjects(LiveObjects):
    """A Keras 2 model as the tree of objects that it saves in TensorFlow's format."""

    loader = "load_weights"

    def read(self, prefix: str) -> None:
        if hasattr(self._root, "load_weights"):
            self._root.load_weights(prefix).expect_partial()
        else:
            super().read(prefix)


@contextmanager
def _refusing_for(holder: Holder) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # a layer's own code may raise anything
        raise RefusedError(
            f"{holder.thing.name} refuses its saved values ({type(error).__name__}: {error!s:.200}), so nothing was "
            "loaded. Save the model in another format, or declare that layer with --new."
        ) from error


def _is_eager(library: Any) -> bool:
    """In graph mode, Keras 2 keeps the ops that it assigns with, so a rehearsal would leave its mark."""
    return not library.__version__.startswith("2") or bool(sys.modules["tensorflow"].executing_eagerly())
