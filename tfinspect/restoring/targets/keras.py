"""A Keras model, whose stock loader is `load_weights`."""

from collections.abc import Callable, Collection, Iterator, Sized
from typing import TYPE_CHECKING

from tfinspect.core.errors import InputError, RefusedError, UsageError
from tfinspect.core.model import Role
from tfinspect.core.names import scope_and_leaf, split_counter
from tfinspect.core.tensors import Array
from tfinspect.core.words import some
from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.formats.keras_archive import KerasArchive
from tfinspect.formats.object_graph import Node, ObjectGraph
from tfinspect.layers.h5_layers import OWN_WEIGHTS, weights_root
from tfinspect.layers.keras_model import Group, KerasModel, configured_layers
from tfinspect.layers.layouts import Tree
from tfinspect.layers.units import Weight
from tfinspect.restoring.report import Failure, Finding, Verdict
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.targets import keras_loaders
from tfinspect.restoring.targets.base import Prediction, Target
from tfinspect.restoring.targets.generations import format_of, layers_of, moved_weights, position_findings
from tfinspect.restoring.targets.keras_copies import without_copies
from tfinspect.restoring.targets.objects import ObjectTarget

if TYPE_CHECKING:
    from tfinspect.formats.hdf5_writer import Hdf5Writer
    from tfinspect.restoring.diagnosis import Diagnosis
    from tfinspect.restoring.repair import Repair

_GROUPED = (".weights.h5", ".keras", ".weights.json")
_H5 = (".h5", ".hdf5")


class KerasTarget(Target):
    loader = "load_weights"
    casts = takes_loader_options = True
    names_matter = False
    archive: KerasArchive | None = None
    objects_include_optimizer = False

    def __init__(self, keras: KerasModel, current: Callable[[str], Array], built: bool = True) -> None:
        """`current` gives a variable's present value."""
        self.keras, self.model, self._current, self._built = keras, keras.model, current, built

    def as_objects(self) -> ObjectTarget:
        """The tree that Keras 2 makes of this model for TensorFlow's format."""
        nodes, names = [Node()], {}
        routes = Tree(configured_layers(self.keras.config), self.keras.groups).as_edges()
        self._require_layout(routes, "a TensorFlow checkpoint")
        for (*route, last), weight in routes:
            owner = nodes[0]
            for edge in route:
                if owner.children.setdefault(edge, len(nodes)) == len(nodes):
                    nodes.append(Node())
                owner = nodes[owner.children[edge]]
            owner.children[last], names[len(nodes)] = len(nodes), weight.name
            nodes.append(Node(dtype=weight.dtype, shape=weight.shape, full_name=weight.name))
        return ObjectTarget(self.model, ObjectGraph(nodes), names, self._current)

    def _require_layout(self, layout: Sized, what: str) -> None:
        if not layout and any(unit.hops for unit in self.keras.parts.units):
            raise InputError(
                f"{self.model.origin} does not show how its inner layers are laid out in {what}. Use file.py:function."
            )

    def predict(self, saved: Saved) -> Prediction:
        prediction = self._predict_by_name_of_file(saved)
        if not self._built and not prediction.failures:
            prediction.if_unbuilt = Verdict.UNSURE
        return prediction

    def _predict_by_name_of_file(self, saved: Saved) -> Prediction:
        store, keras, options = saved.store, self.keras, self.loader_options
        if not isinstance(store, Hdf5Store):
            return (
                _failing("ValueError", "the file format is not supported")
                if keras.generation == 3
                else self._predict_checkpoint(saved)
            )
        if not self._built:
            return _failing("ValueError", "the model is not built")
        root = weights_root(store)
        if store.path.endswith(_GROUPED if keras.generation == 3 else _GROUPED[:2]) and (
            store.archive or not store.path.endswith(".keras")
        ):
            self._require_layout(keras.groups, "a .weights.h5 file")
            return keras_loaders.load_groups(keras, store, options)
        if store.archive or (keras.generation == 3 and not store.path.endswith(_H5)):
            return _failing("ValueError", "it picks the format by the file's name, and does not take this one")
        self._require_layout(keras.layers, "an .h5 file")
        return keras_loaders.load_h5(keras, saved, store, root or "", options)

    def _predict_checkpoint(self, saved: Saved) -> Prediction:
        if self.loader_options.skip_mismatch and not self.loader_options.by_name:
            return _failing("ValueError", "skip_mismatch needs by_name")
        objects = self.as_objects()
        prediction = objects.predict(saved)
        if self.loader_options.by_name:
            prediction.failures.append(Failure("NotImplementedError", "by_name is only for the .h5 format"))
        if saved.objects is None:
            unloaded = [
                name
                for name, each in self.model.variables.items()
                if name not in prediction.loads and each.role == Role.WEIGHT
            ]
            prediction.failures += [Failure("AssertionError", f"no key is called {name}") for name in unloaded]
        elif len(objects.bind(saved.objects)) == 1:
            prediction.failures.append(Failure("AssertionError", "nothing but the root object matches"))
        return prediction

    def without_copies(self, saved: Saved) -> Saved:
        return without_copies(saved, saved.store, self.keras) if isinstance(saved.store, Hdf5Store) else saved

    def explain(self, diagnosis: "Diagnosis") -> Iterator[Finding]:
        store, moved = diagnosis.saved.store, moved_weights(diagnosis)
        if diagnosis.verdict == Verdict.RIGHT or not self._built:
            return
        if not isinstance(store, Hdf5Store) and (self.keras.generation == 3 or diagnosis.saved.objects is None):
            yield Finding(
                "generation",
                f"This is {format_of(diagnosis.saved)}, which Keras {self.keras.generation} cannot load into "
                "these layers.",
            )
        elif isinstance(store, Hdf5Store) and (weights_root(store) is None) != store.path.endswith(_GROUPED):
            yield Finding("generation", f"This is {format_of(diagnosis.saved)}, and its name tells Keras otherwise.")
        elif wrapped := [each for each in position_findings(diagnosis) if each.kind == "wrapped"]:
            yield from wrapped
        elif (
            moved
            and isinstance(store, Hdf5Store)
            and all(self._crosses_within_layer(row.loads, row.source, store) for row in moved)
        ):
            yield Finding(
                "frozen",
                "A nested model lists its frozen weights last, and other layers are frozen now than at the save. "
                f"That reorders {some(layers_of(moved))}.",
            )
        elif moved and self.loader_options.by_name and isinstance(store, Hdf5Store) and weights_root(store) is not None:
            now, before = (scope_and_leaf(name)[0] for name in (moved[0].name, diagnosis.matching.pairs[moved[0].name]))
            if split_counter(now)[0] == split_counter(before)[0]:
                yield Finding(
                    "counter",
                    f"The layers' names are generated, and the counter is offset: {now} was saved as {before}.",
                )
            else:
                yield Finding("renamed", f"by_name skips layers that were renamed: {now} was saved as {before}.")
        elif found := list(position_findings(diagnosis)):
            yield from found
        elif renamed := [
            row for row in moved if row.name != diagnosis.matching.pairs[row.name] and row.evidence != "name"
        ]:
            before = scope_and_leaf(diagnosis.matching.pairs[renamed[0].name])[0]
            yield Finding(
                "renamed",
                f"Layers are stored by the attributes that hold them, and {before} is now {layers_of(renamed)[0]}.",
            )

    def _crosses_within_layer(self, loads: str | None, source: str | None, store: Hdf5Store) -> bool:
        root = weights_root(store)
        layers = {(key or "").removeprefix(f"{root}/").partition("/")[0] for key in (loads, source)}
        nested = any(
            len({each.name.rpartition("/")[0] for each in layer.weights}) > 1
            for layer in self.keras.layers
            if layer.name in layers
        )
        return (
            root is not None
            and len(layers) == 1
            and (nested or not any(layer.name in layers for layer in self.keras.layers))
        )

    def default_output(self) -> str:
        return "repaired.weights.h5" if self.keras.generation == 3 and self.keras.groups else "repaired.h5"

    def write(self, repair: "Repair", out: str, overwrite: bool) -> tuple[str, list[str]]:
        from tfinspect.formats.hdf5_writer import writing_hdf5

        def value(weight: Weight) -> Array:
            if weight.name in repair.sources:
                return repair.value(repair.model.variables[weight.name])
            return self._current(weight.name) if weight.name else self.unnamed_value(weight)

        self._require_whole_layers(repair)
        if not out.endswith((*_H5, ".keras")):
            if self.keras.generation == 3:
                raise UsageError(
                    f"{out}: Keras 3 picks the format by the name. End it with .weights.h5, .keras or .h5."
                )
            return self._write_checkpoint(repair, out, overwrite)
        grouped = out.endswith(_GROUPED)
        members = self.archive_members() if out.endswith(".keras") else None
        unknown_metrics = self.keras.generation == 2 and bool(self.keras.training_config)
        if out.endswith(".keras") and members is None:
            ending = self.default_output().removeprefix("repaired")
            raise UsageError(f"{out}: a .keras file cannot be made of {self.model.origin}. Write a {ending} file.")
        if grouped and unknown_metrics:
            raise UsageError(
                f"{out}: Keras 2 expects a compiled model's metrics in this format, and {self.model.origin} does not "
                "hold them. Write a .h5 file, or use file.py:function."
            )
        groups = list(self.keras.groups.values()) if grouped else self.keras.layers
        self._require_layout(groups, "a .weights.h5 file" if grouped else "an .h5 file")
        with writing_hdf5(out, repair.inputs, overwrite, members) as writer:
            (self._write_groups if grouped else self._write_layers)(writer, value)
        _leave_out_optimizer(repair, {weight.name for group in groups for weight in group.weights})
        return out, [out]

    def _require_whole_layers(self, repair: "Repair") -> None:
        """A numbered weight that seems new in a matched layer may be saved under a name, or be an inner layer's."""
        matching = repair.diagnosis.matching
        settled = {*matching.pairs, *matching.reshaped, *matching.declared_new}
        for layer in self.model.listed:
            unsettled = [name for part, name in layer.weights if part.isdecimal() and name not in settled]
            if unsettled and any(name in matching.pairs for _, name in layer.weights):
                raise RefusedError(
                    f"{self.model.origin} does not show which saved weights are {some(unsettled)}. "
                    "Use file.py:function, place them with --map, or declare them with --new."
                )

    def _write_checkpoint(self, repair: "Repair", out: str, overwrite: bool) -> tuple[str, list[str]]:
        written = self.as_objects().write(repair, out, overwrite)
        if not self.objects_include_optimizer:
            _leave_out_optimizer(repair, written=())
        return written

    def unnamed_value(self, weight: Weight) -> Array:
        """The value of a variable that is saved with the model and is no part of it, such as a metric's."""
        import numpy as np

        from tfinspect.core.dtypes import to_numpy

        return np.zeros(weight.shape or (), to_numpy(weight.dtype))

    def archive_members(self) -> dict[str, bytes] | None:
        """What a `.keras` file of this model holds beside its weights, if that is known."""
        return self.archive.other_members() if self.archive else None

    def _write_groups(self, writer: "Hdf5Writer", value: Callable[[Weight], Array]) -> None:
        for path, group in self.keras.groups.items():
            writer.group(f"{path}/vars", name=group.name)
            for number, weight in enumerate(group.weights):
                writer.add(f"{path}/vars/{number}".lstrip("/"), value(weight))

    def _write_layers(self, writer: "Hdf5Writer", value: Callable[[Weight], Array]) -> None:
        writer.group(
            "",
            layer_names=[layer.name for layer in self.keras.layers],
            backend="tensorflow",
            keras_version=f"{self.keras.generation}.0.0",
        )
        for layer in (*self.keras.layers, Group(OWN_WEIGHTS, self.keras.own_weights)):
            names = [f"{weight.name}:0" for weight in layer.weights]
            writer.group(layer.name, weight_names=names)
            for name, weight in zip(names, layer.weights, strict=True):
                writer.add(f"{layer.name}/{name}", value(weight))


def _leave_out_optimizer(repair: "Repair", written: Collection[str]) -> None:
    """Count the optimizer state that the output has no place for as starting afresh."""
    state = [each for each in repair.variables if each.role.is_optimizer_state and each.name not in written]
    if lost := [each for each in state if each.name in repair.sources]:
        repair.fresh += lost
        repair.notes.append("This output holds no optimizer state, so the optimizer starts afresh.")


def _failing(error: str, text: str) -> Prediction:
    return Prediction(failures=[Failure(error, text)])
