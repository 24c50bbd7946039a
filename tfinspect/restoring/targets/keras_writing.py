"""Lay a Keras model's values out in an HDF5 file. Each function returns the weight that it put under each key."""

from collections.abc import Callable

import numpy as np

from tfinspect.formats.hdf5_writer import Hdf5Writer
from tfinspect.frameworks.keras.h5_layers import OWN_WEIGHTS
from tfinspect.frameworks.keras.keras_model import Group, KerasModel
from tfinspect.frameworks.objects.units import Weight
from tfinspect.model import dtypes
from tfinspect.model.tensors import Array
from tfinspect.restoring.plan import LoadPlan

Values = Callable[[Weight], Array]


def write_groups(writer: Hdf5Writer, model: KerasModel, value_of: Values) -> dict[str, str]:
    """As `.weights.h5` and `.keras` have them."""
    placed = {}
    for path, group in model.groups.items():
        writer.group(f"{path}/vars", name=group.name)
        for name, weight in group.entries.items():
            key, value = f"{path}/vars/{name}".lstrip("/"), value_of(weight)
            writer.add(key, value if model.generation == 3 and value.dtype.name == "bfloat16" else _widened(value))
            placed[key] = weight.name
    return placed


def write_layers(writer: Hdf5Writer, model: KerasModel, value_of: Values) -> dict[str, str]:
    """As `.h5` has them."""
    layer_names = [layer.name for layer in model.layers]
    writer.group("", layer_names=layer_names, backend="tensorflow", keras_version=f"{model.generation}.0.0")
    placed = {}
    for layer in (*model.layers, Group(OWN_WEIGHTS, model.own_weights)):
        names = [f"{weight.name or f'{weight.part}_{number}'}:0" for number, weight in enumerate(layer.weights)]
        writer.group(layer.name, weight_names=names)
        for name, weight in zip(names, layer.weights, strict=True):
            writer.add(f"{layer.name}/{name}", _widened(value_of(weight)))
            placed[f"{layer.name}/{name}"] = weight.name
    return placed


def copy_groups(writer: Hdf5Writer, saved: KerasModel, repair: LoadPlan) -> dict[str, str]:
    """The checkpoint as it is, with whatever the model has no place for yet."""
    for path, group in saved.groups.items():
        writer.group(f"{path}/vars", name=group.name)
    loaded = {key: name for name, key in repair.diagnosis.prediction.loads.items()}
    placed = {}
    for path, group in saved.groups.items():
        for name, weight in group.entries.items():
            key = f"{path}/vars/{name}".lstrip("/")
            writer.add(key, repair.read(weight.key or ""))
            placed[key] = loaded.get(weight.key or "", "")
    return placed


def _widened(value: Array) -> Array:
    """HDF5 has no bfloat16 or float8, and these loaders read none. float32 holds both exactly."""
    is_narrow = dtypes.is_float(value.dtype.name) and not dtypes.in_numpy(value.dtype.name)
    return value.astype(np.float32) if is_narrow else value
