"""Describe the model in an object checkpoint or a TF2 SavedModel."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tfinspect.formats import object_graph
from tfinspect.formats.graphs import GraphFile
from tfinspect.frameworks.objects.tree import Objects
from tfinspect.model.description import Model
from tfinspect.model.errors import DamageError
from tfinspect.model.tensors import TensorStore
from tfinspect.model.wiring import Wiring

if TYPE_CHECKING:
    from tfinspect.frameworks.graphs.meta_graph import MetaGraph


def stored_objects(store: TensorStore) -> Objects:
    try:
        graph = object_graph.read_object_graph(store)
    except DamageError:  # which is reported with the rest of the damage
        graph = object_graph.object_graph_from_keys(store)
    return Objects(store.path, graph)


def with_exported_wiring(model: Model, export: GraphFile) -> Model:
    """Add the wiring of a TF2 SavedModel's signatures, whose variables are known by their keys."""
    from tfinspect.frameworks.graphs.meta_graph import MetaGraph

    wiring = traced_wiring(model, MetaGraph(export))
    return model if wiring is None else replace(model, origin=export.path, wiring=wiring)


def traced_wiring(model: Model, meta: MetaGraph) -> Wiring | None:
    """The export's wiring under the model's names; None unless it has weights, and the model has them all."""
    by_key = {variable.key: name for name, variable in model.variables.items()}
    names = {name: by_key[variable.key] for name, variable in meta.model.variables.items() if variable.key in by_key}
    if not meta.wiring.uses or not meta.wiring.uses.keys() <= names.keys():
        return None
    return meta.wiring.renamed(names)
