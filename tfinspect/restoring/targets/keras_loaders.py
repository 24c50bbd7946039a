"""An imitation of what `load_weights` does with each of Keras's own formats. Tests hold it to the real one."""

from collections.abc import Sequence
from typing import NamedTuple

from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.frameworks.keras.h5_groups import stored_groups, stored_names
from tfinspect.frameworks.keras.h5_layers import OWN_WEIGHTS, stored_lists
from tfinspect.frameworks.keras.keras_model import Group, KerasModel
from tfinspect.frameworks.objects.units import Weight
from tfinspect.model.tensors import Shape
from tfinspect.model.words import count, shape_text
from tfinspect.restoring.report import Failure
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.targets.base import LoaderOptions, Prediction


class _Stored(NamedTuple):
    key: str
    shape: tuple[int, ...] | None


def _fail(prediction: Prediction, text: str) -> None:
    prediction.failures.append(Failure("ValueError", text))


def misfit(weight: Weight, key: str, shape: Shape | None) -> str:
    return f"{weight.name or weight.part} is {shape_text(weight.shape)} but {key} was saved as {shape_text(shape)}"


def load_h5(model: KerasModel, saved: Saved, store: Hdf5Store, root: str, options: LoaderOptions) -> Prediction:
    """Layers pair by position or by name, and their weights always by position."""
    prediction = Prediction(converts=model.generation == 2, reads_optimizer=False)
    if options.skip_mismatch and not options.by_name and model.generation == 2:
        _fail(prediction, "skip_mismatch needs by_name")
        return prediction
    # Keras 2 converts Keras 1's and CuDNN's weights as it loads them. Keras 3 does not.
    converted = {each.key: each for each in saved.model.variables.values() if each.derivation and model.generation == 2}
    absorbed = {key for each in converted.values() for key in each.stored_keys} - converted.keys()
    stored = {
        name: [
            _Stored(key, converted[key].shape if key in converted else store.infos[key].shape)
            for key in keys
            if key not in absorbed
        ]
        for name, keys in stored_lists(store, root).items()
    }
    own = stored.pop(OWN_WEIGHTS)
    if options.by_name:
        pairs = [(layer, stored[layer.name]) for layer in model.layers if layer.name in stored]
    else:
        mine, theirs = [layer for layer in model.layers if layer.weights], [keys for keys in stored.values() if keys]
        if len(mine) != len(theirs):
            _fail(prediction, f"the model has {count(len(mine), 'layer')} with weights and the file {len(theirs)}")
            return prediction
        pairs = list(zip(mine, theirs, strict=True))
    if f"{root}/{OWN_WEIGHTS}".lstrip("/") in store.attrs:
        pairs.append((Group("the model itself", model.own_weights), own))
    for layer, values in pairs:
        if len(layer.weights) == len(values):
            _load_each(prediction, layer.weights, values, options.skip_mismatch)
        elif not (options.by_name and options.skip_mismatch):
            _fail(
                prediction,
                f"{layer.name} has {count(len(layer.weights), 'weight')} and its layer in the file {len(values)}",
            )
    return prediction


def _load_each(prediction: Prediction, weights: Sequence[Weight], values: Sequence[_Stored], skipping: bool) -> None:
    for weight, stored in zip(weights, values, strict=True):
        if weight.shape == stored.shape or not skipping:
            prediction.note_load(weight.name, stored.key)
        if weight.shape != stored.shape and not skipping:
            _fail(prediction, misfit(weight, *stored))


def load_groups(model: KerasModel, store: Hdf5Store, options: LoaderOptions) -> Prediction:
    """Each object reads the group at its own path. Groups that nothing asks for are ignored."""
    prediction = Prediction()
    groups, present = stored_groups(store), stored_names(store)
    for path, group in model.groups.items():
        outer, _, last = path.rpartition("/")
        if path not in present and model.generation == 3 and f"{outer}/_{last}" in present:
            path = f"{outer}/_{last}"  # an object that fails at one of its attributes is tried at the next
        values = [_Stored(key, store.infos[key].shape) for key in groups.get(path, {}).values()]
        if len(values) != len(group.weights):
            if not (
                options.skip_mismatch or group.is_optimizer or group.is_optional or _is_absent_container(path, store)
            ):
                _fail(
                    prediction,
                    f"{group.name or path} has {count(len(group.weights), 'variable')} and {path} in the file "
                    f"{len(values)}",
                )
            continue
        fitting = next(
            (n for n, pair in enumerate(zip(group.weights, values, strict=True)) if pair[0].shape != pair[1].shape),
            None,
        )
        loaded = slice(fitting if options.skip_mismatch else None)  # an object stops at its first misfit
        _load_each(prediction, group.weights[loaded], values[loaded], skipping=False)
    prediction.loads.pop("", None)  # variables that are no part of the model, such as a metric's
    return prediction


def _is_absent_container(path: str, store: Hdf5Store) -> bool:
    """A list inside a list that the file lacks draws only a warning."""
    outer, found, rest = path.partition("/container")
    return bool(found) and f"{outer}{found}{rest.partition('/')[0]}" not in store.attrs
