"""A Keras model, whose stock loader is `load_weights`."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sized
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.formats.object_graph import Node, ObjectGraph
from tfinspect.frameworks.keras.h5_layers import weights_root
from tfinspect.frameworks.keras.keras_model import KerasModel, configured_layers
from tfinspect.frameworks.keras.layouts import Tree
from tfinspect.frameworks.keras.old_kernels import with_kernels_converted
from tfinspect.frameworks.objects.units import Weight
from tfinspect.matching.correspondence import Evidence
from tfinspect.matching.matcher import Known
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.errors import InputError, RefusedError, UsageError
from tfinspect.model.names import same_but_for_counters
from tfinspect.model.tensors import Array
from tfinspect.model.words import some
from tfinspect.restoring.report import Failure, Finding, Verdict
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.targets import keras_assets, keras_likeness, keras_loaders
from tfinspect.restoring.targets.base import Prediction, Target, unchanged_pairs
from tfinspect.restoring.targets.keras_causes import GROUPED_ENDINGS, keras_causes
from tfinspect.restoring.targets.keras_copies import without_copies
from tfinspect.restoring.targets.objects import ObjectTarget, with_tables

if TYPE_CHECKING:
    from tfinspect.restoring.diagnosis import Diagnosis
    from tfinspect.restoring.plan import LoadPlan

_H5 = (".h5", ".hdf5")


class KerasTarget(Target):
    loader = "load_weights"
    casts = takes_loader_options = True
    names_matter = False

    @property
    @abstractmethod
    def keras(self) -> KerasModel: ...

    @abstractmethod
    def current(self, name: str) -> Array:
        """A weight's value in the model as it stands."""

    @abstractmethod
    def as_objects(self) -> ObjectTarget:
        """The tree that Keras 2 makes of this model for TensorFlow's format."""

    @abstractmethod
    def predict_groups(self, store: Hdf5Store) -> Prediction:
        """What `load_weights` does where it takes the file for a `.weights.h5` or `.keras`."""

    @abstractmethod
    def archive_members(self) -> dict[str, bytes] | None:
        """What a `.keras` file of this model holds beside its weights, if that is known."""

    @abstractmethod
    def assets(self) -> keras_assets.Assets: ...

    @property
    def is_built(self) -> bool:
        return True

    @property
    def own_name(self) -> str:
        return ""

    @property
    def model(self) -> Model:
        return self.keras.model

    def own_value(self, variable: Variable) -> Array:
        return self.current(variable.name)

    def require_layout(self, layout: Sized, what: str) -> None:
        if not layout and any(unit.hops for unit in self.keras.parts.units):
            raise InputError(
                f"{self.model.origin} does not show how its inner layers are laid out in {what}. Use file.py:function."
            )

    def understand(self, saved: Saved) -> Saved:
        if not isinstance(saved.store, Hdf5Store) or saved.keras is None:
            return with_tables(self._without_unlike_wiring(saved))
        saved = replace(saved, model=with_kernels_converted(saved.model, saved.keras, self.keras))
        assert isinstance(saved.store, Hdf5Store) and saved.keras is not None
        if stored := _stored_assets(saved):
            keras_assets.note_vocabularies(saved.keras, stored)
            keras_assets.note_vocabularies(self.keras, self.assets())
        return without_copies(saved, saved.store, self.keras)

    def _without_unlike_wiring(self, saved: Saved) -> Saved:
        """A traced graph spells out a layer that holds several matrices, so it cannot be aligned with a config."""
        mine, theirs = self.model.wiring, saved.model.wiring
        if saved.objects is None or saved.named_graph or mine is None or theirs is None:
            return saved
        matrices = (sum(port.endswith("kernel") for port, _ in step.weights) for step in mine.steps)
        return replace(saved, model=replace(saved.model, wiring=None)) if max(matrices, default=0) > 1 else saved

    def reads_groups(self, store: Hdf5Store) -> bool:
        """Keras picks its loader by the file's name."""
        endings = GROUPED_ENDINGS if self.keras.generation == 3 else GROUPED_ENDINGS[:2]
        return store.path.endswith(endings) and (store.archive is not None or not store.path.endswith(".keras"))

    def predict(self, saved: Saved) -> Prediction:
        prediction = self.predict_placing(saved)
        if isinstance(saved.store, Hdf5Store):
            self._add_unreadable(prediction, saved.store)
        if not self.is_built and not prediction.failures:
            prediction.if_unbuilt = Verdict.UNSURE
        return prediction

    def _add_unreadable(self, prediction: Prediction, store: Hdf5Store) -> None:
        """Of all Keras's loaders, only Keras 3's for `.weights.h5` reads bfloat16, and only if the file says so."""
        reads_typed = self.keras.generation == 3 and self.reads_groups(store)
        for name, key in list(prediction.loads.items()):
            if store.infos[key].dtype == "bfloat16" and (key in store.untyped or not reads_typed):
                if self.loader_options.skip_mismatch and self.reads_groups(store):
                    del prediction.loads[name]
                else:
                    prediction.failures.append(Failure("ValueError", f"it cannot read {key}, which is bfloat16"))

    def predict_placing(self, saved: Saved) -> Prediction:
        """Which key goes where, by the loader that the file's name selects."""
        store, keras, options = saved.store, self.keras, self.loader_options
        if not isinstance(store, Hdf5Store):
            if keras.generation == 3:
                return Prediction.failing("ValueError", "the file format is not supported")
            return self._predict_checkpoint(saved)
        if not self.is_built:
            return Prediction.failing("ValueError", "the model is not built")
        if self.reads_groups(store):
            if options.by_name and keras.generation == 3:
                return Prediction.failing("ValueError", "by_name is only for the older .h5 format")
            return self.predict_groups(store)
        if store.archive or (keras.generation == 3 and not store.path.endswith(_H5)):
            return Prediction.failing(
                "ValueError", "it picks the format by the file's name, and does not take this one"
            )
        self.require_layout(keras.layers, "an .h5 file")
        return keras_loaders.load_h5(keras, saved, store, weights_root(store) or "", options)

    def _predict_checkpoint(self, saved: Saved) -> Prediction:
        if self.loader_options.skip_mismatch and not self.loader_options.by_name:
            return Prediction.failing("ValueError", "skip_mismatch needs by_name")
        objects = self.as_objects()
        prediction = objects.predict(saved)
        prediction.loads = {name: key for name, key in prediction.loads.items() if name in self.model.variables}
        if self.loader_options.by_name:
            prediction.failures.append(Failure("NotImplementedError", "by_name is only for the .h5 format"))
        if saved.objects is None:
            weights = [name for name, each in self.model.variables.items() if each.role == Role.WEIGHT]
            unloaded = [name for name in weights if name not in prediction.loads]
            prediction.failures += [Failure("AssertionError", f"no key is called {name}") for name in unloaded]
        elif len(objects.bind(saved.objects)) == 1:
            prediction.failures.append(Failure("AssertionError", "nothing but the root object matches"))
        return prediction

    def known(self, saved: Saved, prediction: Prediction) -> Known:
        if not isinstance(saved.store, Hdf5Store) or saved.keras is None:
            is_loadable = saved.objects is not None and self.keras.generation == 2
            return (
                self.as_objects().known(saved, prediction)
                if is_loadable
                else Known(keras_likeness.same_list(self.keras, saved.model, self.own_name))
            )
        defaults = self.model.default_names | saved.model.default_names
        is_grouped = weights_root(saved.store) is None
        if is_grouped:
            names: list[tuple[str, str]] | None = keras_likeness.names_by_path(self.keras, saved.keras)
        else:
            names = keras_likeness.names_in_order(self.keras, saved.keras, self.own_name)
        has_same_names = names is not None and same_but_for_counters(names, defaults)
        if has_same_names and (pairs := unchanged_pairs(self.model, saved, prediction, same_kind_of_wiring=True)):
            return Known(pairs)
        if not is_grouped:
            return Known()
        blocks = keras_likeness.unchanged_blocks(self.keras, saved.keras, defaults)
        is_weight = {name for name, each in saved.model.variables.items() if each.role.stands_alone}
        return Known({name: source for name, source in blocks.items() if source in is_weight}, Evidence.NAME)

    def explain(self, diagnosis: Diagnosis) -> Iterator[Finding]:
        if diagnosis.verdict != Verdict.RIGHT and self.is_built:
            yield from keras_causes(diagnosis, self.keras)

    def replacements(self, diagnosis: Diagnosis) -> list[keras_assets.Replacement]:
        """The saved vocabularies that differ from the model's, where no reordering of rows makes up for that."""
        saved = diagnosis.saved
        if saved.keras is None or not (stored := _stored_assets(saved)):
            return []
        pairs = {
            name: source for name, source in diagnosis.correspondence.pairs.items() if name not in diagnosis.rearranged
        }
        return keras_assets.replacements(self.keras, self.assets(), saved.keras, stored, pairs)

    def faults(self, diagnosis: Diagnosis, as_it_is: bool = False) -> Iterator[Finding]:
        if layers := list(dict.fromkeys(each.layer for each in self.replacements(diagnosis))):
            yield Finding(
                "vocabulary",
                f"The vocabulary of {some(layers)} is not the one that the saved weights were trained with, and "
                "load_weights keeps the model's own. A repair brings the saved one.",
            )

    def default_output(self, diagnosis: Diagnosis) -> str:
        return "repaired.keras" if self.replacements(diagnosis) else f"repaired{self._usual_ending()}"

    def _usual_ending(self) -> str:
        is_grouped = self.keras.generation == 3 and not self.loader_options.by_name
        return ".weights.h5" if is_grouped and (self.keras.groups or self.is_live) else ".h5"

    def require_writable(self, repair: LoadPlan, out: str) -> None:
        self._require_whole_layers(repair)
        if not out.endswith(".keras") and (replacements := self.replacements(repair.diagnosis)):
            raise RefusedError(
                f"The saved weights need the saved vocabulary of {replacements[0].layer}, which {out} cannot hold. "
                "Write a .keras file, or declare the weights that depend on it with --new."
            )
        if not out.endswith((*_H5, ".keras")):
            if self.keras.generation == 3:
                raise UsageError(
                    f"{out}: Keras 3 picks the format by the name. End it with .weights.h5, .keras or .h5."
                )
        elif not out.endswith(GROUPED_ENDINGS):
            self.require_layout(self.keras.layers, "an .h5 file")
        elif self.keras.generation == 2 and self.keras.training_config and not out.endswith(".keras"):
            raise UsageError(
                f"{out}: Keras 2 expects a compiled model's metrics in this format, and {self.model.origin} does not "
                "hold them. Write a .h5 file, or use file.py:function."
            )
        elif not self.is_live and not out.endswith(".keras"):
            self.require_layout(self.keras.groups, "a .weights.h5 file")

    def _require_whole_layers(self, repair: LoadPlan) -> None:
        """A numbered weight that seems new in a matched layer may be saved under a name, or be an inner layer's."""
        correspondence = repair.diagnosis.correspondence
        settled = {*correspondence.pairs, *correspondence.reshaped, *correspondence.declared_new}
        for layer in self.model.listed:
            unsettled = [name for part, name in layer.weights if part.isdecimal() and name not in settled]
            if unsettled and any(name in correspondence.pairs for _, name in layer.weights):
                raise RefusedError(
                    f"{self.model.origin} does not show which saved weights are {some(unsettled)}. "
                    "Use file.py:function, place them with --map, or declare them with --new."
                )

    def write(self, repair: LoadPlan, out: str, overwrite: bool) -> tuple[str, list[str]]:
        from tfinspect.formats.hdf5_writer import writing_hdf5
        from tfinspect.restoring.targets import keras_writing

        self.require_writable(repair, out)
        if not out.endswith((*_H5, ".keras")):
            return self.write_checkpoint(repair, out, overwrite)
        members = self._repaired_members(repair, out) if out.endswith(".keras") else None
        saved, is_grouped = repair.diagnosis.saved, out.endswith(GROUPED_ENDINGS)
        was_grouped = isinstance(saved.store, Hdf5Store) and weights_root(saved.store) is None
        placed: dict[str, str] = {}
        try_out = partial(self.try_out, repair, placed=placed)
        with writing_hdf5(out, repair.inputs, overwrite, members, try_out) as writer:
            if is_grouped and was_grouped and saved.keras and repair.is_stock_load:
                placed |= keras_writing.copy_groups(writer, saved.keras, repair)
            else:
                lay_out = keras_writing.write_groups if is_grouped else keras_writing.write_layers
                placed |= lay_out(writer, self.keras, self.values_for(repair, is_grouped))
                leave_out_optimizer(repair, written=set(placed.values()))
        return out, [out]

    def _repaired_members(self, repair: LoadPlan, out: str) -> dict[str, bytes]:
        if (members := self.archive_members()) is None:
            raise UsageError(
                f"{out}: a .keras file cannot be made of {self.model.origin}. Write a {self._usual_ending()} file."
            )
        replacements = self.replacements(repair.diagnosis)
        for replacement in replacements:
            members |= keras_assets.as_members(replacement)
        if replacements:
            repair.notes.append("It holds the saved vocabulary, which load_model reads and load_weights does not.")
        return members

    def write_checkpoint(self, repair: LoadPlan, out: str, overwrite: bool) -> tuple[str, list[str]]:
        objects = self.as_objects()
        written = objects.write(repair, out, overwrite)
        if not objects.copies_whole(repair):
            leave_out_optimizer(repair, written=set(objects.names.values()))
        return written

    def values_for(self, repair: LoadPlan, grouped: bool) -> Callable[[Weight], Array]:
        """What each weight of a `.weights.h5` layout, or of an `.h5` one, gets."""
        return partial(self.value_for, repair=repair)

    def value_for(self, weight: Weight, repair: LoadPlan) -> Array:
        if weight.name in repair.sources:
            return repair.value(repair.model.variables[weight.name])
        return self.current(weight.name) if weight.name else self.unnamed_value(weight)

    def unnamed_value(self, weight: Weight) -> Array:
        """The value of a variable that is saved with the model and is no part of it, such as a metric's."""
        import numpy as np

        from tfinspect.model.dtypes import to_numpy

        return np.zeros(weight.shape or (), to_numpy(weight.dtype))

    def try_out(self, repair: LoadPlan, path: str, placed: Mapping[str, str]) -> None:
        """Have the real loader, where there is one, go through the file. `placed` has the weight under each key."""


class KerasFileTarget(KerasTarget):
    """A `.keras` or whole-model `.h5` file. With no library at hand, its loader is imitated."""

    def __init__(self, keras: KerasModel, store: Hdf5Store) -> None:
        self._keras, self._store = keras, store
        self.files = store.files

    @property
    def keras(self) -> KerasModel:
        return self._keras

    def current(self, name: str) -> Array:
        from tfinspect.restoring.pieces import saved_value

        variable = self.model.variables[name]
        return saved_value(self._store, variable)

    def as_objects(self) -> ObjectTarget:
        nodes, names = [Node()], {}
        routes = Tree(configured_layers(self.keras.config), self.keras.groups).as_edges()
        self.require_layout(routes, "a TensorFlow checkpoint")
        for (*route, last), weight in routes:
            owner = nodes[0]
            for edge in route:
                if owner.children.setdefault(edge, len(nodes)) == len(nodes):
                    nodes.append(Node())
                owner = nodes[owner.children[edge]]
            owner.children[last], names[len(nodes)] = len(nodes), weight.name
            nodes.append(Node(dtype=weight.dtype, shape=weight.shape, full_name=weight.name))
        return ObjectTarget(self.model, ObjectGraph(nodes), names, self.current, is_traced=False)

    def predict_groups(self, store: Hdf5Store) -> Prediction:
        self.require_layout(self.keras.groups, "a .weights.h5 file")
        return keras_loaders.load_groups(self.keras, store, self.loader_options)

    def archive_members(self) -> dict[str, bytes] | None:
        return self._store.archive.other_members() if self._store.archive else None

    def assets(self) -> keras_assets.Assets:
        return keras_assets.assets_in(self.archive_members() or {})


def _stored_assets(saved: Saved) -> keras_assets.Assets:
    archive = saved.store.archive if isinstance(saved.store, Hdf5Store) else None
    return keras_assets.assets_in(archive.other_members()) if archive and archive.has_assets else {}


def leave_out_optimizer(repair: LoadPlan, written: Collection[str]) -> None:
    """Count the optimizer state that the output has no place for as starting afresh."""
    lost = [each for each in repair.variables if each.role.is_optimizer_state and each.name not in written]
    if not repair.drops_optimizer and any(each.name in repair.diagnosis.sources for each in lost):
        repair.start_afresh(each.name for each in lost)
        repair.notes.append("This output holds no optimizer state, so the optimizer starts afresh.")
