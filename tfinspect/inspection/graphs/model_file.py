"""A graph file or a Keras file, opened for `graph`."""

import math
from functools import cached_property
from typing import NamedTuple

from tfinspect.formats import storage
from tfinspect.formats.graphs import read_graph
from tfinspect.formats.protos import declared_shape
from tfinspect.formats.stores import open_keras_file
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.forward import trace_forward
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.inspection.graphs.computation import Computation
from tfinspect.model import dtypes
from tfinspect.model.description import Model, Variable
from tfinspect.model.errors import InputError
from tfinspect.model.tensors import Shape
from tfinspect.model.wiring import Step


class Tensor(NamedTuple):
    name: str
    op: str
    shape: Shape | None  # where the file records it


class Layer(NamedTuple):
    number: int
    name: str
    op: str
    activation: str
    shape: Shape | None  # of its result
    inputs: tuple[int, ...]  # the numbers of the layers that feed it
    variables: dict[str, Shape | None]


class Opened:
    """A model with its wiring, and the graph behind it unless it is from a Keras file."""

    def __init__(self, path: storage.PathLike) -> None:
        self.graph: MetaGraph | None = None
        if (store := open_keras_file(storage.as_path(path))) is None:
            self.graph = MetaGraph(read_graph(storage.as_path(path)))
            self.model = self.graph.model if self.graph.variable_nodes else _frozen(self.graph)
            return
        from tfinspect.frameworks.keras.stored import stored_keras_model

        self.keras = stored_keras_model(store)
        self.model = self.keras.model
        if self.model.wiring is None:
            raise InputError(f"{store.path} does not record how its layers are connected. `tfinspect ls` lists them.")

    @property
    def node_count(self) -> int:
        return len(self.graph.meta.graph_def.node) if self.graph else len(self.layers)

    @cached_property
    def weights(self) -> dict[str, int]:
        """The number of parameters in each."""
        return {
            name: math.prod(max(length, 0) for length in each.shape or ())
            for name, each in self.model.variables.items()
            if each.is_parameter
        }

    @cached_property
    def layers(self) -> list[Layer]:
        return [self._layer(*each) for each in enumerate(self.model.wiring.steps if self.model.wiring else ())]

    @cached_property
    def keras_computation(self) -> Computation:
        from tfinspect.inspection.graphs.keras_computation import keras_computation

        return keras_computation(self.keras)

    @cached_property
    def _nodes(self) -> dict[str, int]:
        return {name: node for node, name in enumerate(self.graph.flat.names if self.graph else ())}

    def _layer(self, number: int, step: Step) -> Layer:
        variables = self.model.variables
        own = {name: variables[name].shape for _, name in step.weights if name in variables}
        name = step.names[0] if step.names else next((weight.rpartition("/")[0] for weight in own), "")
        sources = tuple(source for _, source in step.inputs)
        return Layer(number, name, step.op, step.activation, self._result_shape(step), sources, own)

    def _result_shape(self, step: Step) -> Shape | None:
        if self.graph is None:
            return None
        tensors = (tensor_at(self.graph.flat, self._nodes[name]) for name in step.names)
        shapes = (each.shape for each in tensors if each.op not in ("Reshape", "Squeeze"))
        return next((shape for shape in shapes if shape is not None), None)


def tensor_at(flat: FlatGraph, node: int) -> Tensor:
    recorded, declared = flat.attr(node, "_output_shapes"), flat.attr(node, "shape")
    shapes = [] if recorded is None or flat.ops[node] in ops.VARIABLES else list(recorded.list.shape)
    shapes += [] if declared is None else [declared.shape]
    return Tensor(flat.names[node], flat.ops[node], declared_shape(shapes[0]) if shapes else None)


def _frozen(graph: MetaGraph) -> Model:
    """A graph without variables has its weights as constants."""
    flat, variables, nodes = graph.flat, {}, {}
    for node in flat.nodes_of(frozenset({"Const"})):
        value = flat.attr(node, "value")
        if (
            value is not None
            and value.tensor.tensor_shape.dim
            and dtypes.is_float(dtype := dtypes.name_of(value.tensor.dtype))
        ):
            nodes[node] = flat.names[node]
            variables[nodes[node]] = Variable(nodes[node], declared_shape(value.tensor.tensor_shape), dtype)
    return Model(graph.path, variables, trace_forward(flat, graph.backward, nodes, set()))
