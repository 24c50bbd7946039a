"""A graph file or a Keras file, opened for `graph`."""

import math
import os
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from tfinspect.formats import storage
from tfinspect.formats.graphs import read_graph
from tfinspect.formats.protos import declared_shape
from tfinspect.formats.stores import checkpoint_beside, open_keras_file, open_store
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.model.description import Model
from tfinspect.model.errors import InputError
from tfinspect.model.graph import Graph
from tfinspect.model.tensors import Shape, TensorStore
from tfinspect.model.wiring import Wiring

if TYPE_CHECKING:
    from tfinspect.frameworks.keras.keras_model import KerasModel


class Tensor(NamedTuple):
    name: str
    op: str
    shape: Shape | None  # if it is known


class ModelFile:
    """It has either `meta`, for a TensorFlow graph, or `keras`."""

    def __init__(self, path: storage.PathLike) -> None:
        self.meta: MetaGraph | None = None
        self.keras: KerasModel | None = None
        self._path = storage.as_path(path)
        self._keras_store = store = open_keras_file(self._path)
        if store is None:
            self.meta = MetaGraph(read_graph(self._path))
            self.model = _exported_model(self.meta) if self.meta.meta.object_graph_def.nodes else self.meta.model
            return
        from tfinspect.frameworks.keras.stored import stored_keras_model

        self.keras = stored_keras_model(store)
        self.model = self.keras.model
        if self.model.wiring is None:
            raise InputError(f"{store.path} {self.keras.why_unwired}. `tfinspect ls` lists its weights.")

    @cached_property
    def values(self) -> TensorStore | None:
        """Its own, or those of the checkpoint beside it, where they are at hand and intact."""
        with suppress(InputError):
            if not storage.is_url(self._path):
                return checkpoint_beside(self._path, self.meta.path) if self.meta else self._keras_store
        return None

    @property
    def wiring(self) -> Wiring:
        assert self.model.wiring is not None
        return self.model.wiring

    @property
    def graph(self) -> Graph:
        assert self.wiring.graph is not None
        return self.wiring.graph

    @property
    def size(self) -> int:
        """The nodes of a top-level GraphDef, or the steps of a Keras model."""
        return self.meta.flat.size if self.meta else len(self.wiring.steps)

    @cached_property
    def weights(self) -> dict[str, int]:
        """The number of parameters in each."""
        parameters = (variable for variable in self.model.variables.values() if variable.is_parameter)
        return {each.name: math.prod(max(length, 0) for length in each.shape or ()) for each in parameters}

    def recorded_shape(self, node: int) -> Shape | None:
        if self.meta is not None:
            return tensor_at(self.meta.flat, node).shape if node < len(self.meta.flat) else None
        return self.keras.calls.shapes.get(node) if self.keras and self.keras.calls else None


def _exported_model(meta: MetaGraph) -> Model:
    """A TF2 SavedModel with the names and roles that its checkpoint has, which are those that `ls` shows."""
    from tfinspect.frameworks.objects.stored import stored_objects, traced_wiring

    with suppress(InputError):
        model = stored_objects(open_store(os.path.join(os.path.dirname(meta.path), "variables", "variables"))).model
        if (wiring := traced_wiring(model, meta)) is not None:
            return Model(meta.path, model.variables, wiring, default_names=model.default_names)
    return meta.model


def tensor_at(flat: FlatGraph, node: int) -> Tensor:
    """With the shape that the file records for it."""
    name, op = flat.names[node], flat.ops[node]
    number = flat.output_number.get(node, 0)
    recorded = flat.attr(flat.inputs[node][0] if op == ops.OUTPUT else node, "_output_shapes")
    shapes = [] if recorded is None or op in ops.VARIABLES else recorded.list.shape[number if op == ops.OUTPUT else 0 :]
    if (declared := flat.attr(node, "shape")) is not None:
        shapes.append(declared.shape)
    return Tensor(name, op, declared_shape(shapes[0]) if shapes else None)
