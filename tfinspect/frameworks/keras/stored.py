"""Describe the model in a Keras file."""

from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.frameworks.keras.h5_groups import read_grouped_model
from tfinspect.frameworks.keras.h5_layers import read_h5_model, weights_root
from tfinspect.frameworks.keras.keras_model import KerasModel
from tfinspect.model.tensors import TensorStore


def stored_keras_model(store: TensorStore) -> KerasModel:
    assert isinstance(store, Hdf5Store)
    root = weights_root(store)
    return read_grouped_model(store) if root is None else read_h5_model(store, root)
