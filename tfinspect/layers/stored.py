"""Describe the model in a Keras file or an object checkpoint."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tfinspect.core.errors import DamageError
from tfinspect.core.model import Model
from tfinspect.core.tensors import TensorStore
from tfinspect.formats import object_graph
from tfinspect.formats.graphs import GraphFile
from tfinspect.layers.objects import Objects

if TYPE_CHECKING:
    from tfinspect.layers.keras_model import KerasModel


def stored_keras_model(store: TensorStore) -> "KerasModel":
    from tfinspect.formats.hdf5 import Hdf5Store
    from tfinspect.layers.h5_groups import read_grouped_model
    from tfinspect.layers.h5_layers import read_h5_model, weights_root

    assert isinstance(store, Hdf5Store)
    root = weights_root(store)
    return read_grouped_model(store) if root is None else read_h5_model(store, root)


def stored_objects(store: TensorStore) -> Objects:
    try:
        graph = object_graph.read_object_graph(store)
    except DamageError:  # which is reported with the rest of the damage
        graph = object_graph.object_graph_from_keys(store)
    return Objects(store.path, graph)


def with_exported_wiring(model: Model, export: GraphFile) -> Model:
    """Add the wiring of a TF2 SavedModel's signatures, whose variables are known by their keys."""
    from tfinspect.dataflow.describe import Graph

    traced = Graph(export).model
    by_key = {variable.key: name for name, variable in model.variables.items()}
    names = {name: by_key[variable.key] for name, variable in traced.variables.items() if variable.key in by_key}
    if traced.wiring is None or not traced.wiring.uses or not traced.wiring.uses.keys() <= names.keys():
        return model
    return replace(model, origin=export.path, wiring=traced.wiring.renamed(names))
