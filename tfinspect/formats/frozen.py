"""A frozen graph as stored tensors: its constants are its weights."""

from collections.abc import Sequence
from typing import NamedTuple

from tfinspect.formats.graphs import GraphFile
from tfinspect.formats.protos import AttributeReader, CompactGraph, Message, stored_shape
from tfinspect.formats.sniff import blaming
from tfinspect.formats.tensor_proto import constant_value
from tfinspect.model import dtypes
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.tensors import Array, TensorInfo, TensorStore, fixed_size

VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp", "AutoReloadVariable"})


_LOOKUPS = ("Gather", "GatherV2", "GatherNd")  # freezing leaves no read before these
_LAYER_OPS = ("MatMul", "BatchMatMul", "Einsum", "Conv", "Depthwise", "BiasAdd", "FusedBatchNorm")


class TopLevelOp(NamedTuple):
    name: str
    op: str
    inputs: Sequence[str]
    value: Message  # the attribute, if it is a constant


def frozen_weights(nodes: Sequence[TopLevelOp]) -> dict[str, bool]:
    """The constants that are weights, and whether each is taken to have been a variable.

    Freezing makes a variable a constant and leaves the op that read it. An array of floats that a layer takes is a
    weight too, and so is any other in a graph that was optimized until no read is left.
    """
    reads = (
        node for node in nodes if node.op == "Identity" and scope_and_leaf(node.name)[1].lower().startswith("read")
    )
    were_read = {source for node in reads for source in node.inputs}
    looked_up = {source for node in nodes if node.op in _LOOKUPS for source in node.inputs[:1]}
    in_layers = {source for node in nodes if node.op.startswith(_LAYER_OPS) for source in node.inputs}
    weights = {}
    for node in nodes:
        if node.value is None:
            continue
        tensor = node.value.tensor
        is_array = bool(tensor.tensor_shape.dim) and dtypes.is_float(dtypes.name_of(tensor.dtype))
        if node.name in were_read or (is_array and (node.name in looked_up or not were_read)):
            weights[node.name] = True
        elif is_array and node.name in in_layers:
            weights[node.name] = False
    return weights


class FrozenGraph(TensorStore):
    """A graph that has variables holds no tensors."""

    format = "frozen graph"
    is_checkpoint = False

    def __init__(self, file: GraphFile) -> None:
        self.path, self.files, self.file = file.path, (file.path,), file
        with blaming(self.path):
            self._tensors = _weights(CompactGraph.FromString(file.graph_def))
            self.infos = {name: _info(tensor) for name, tensor in self._tensors.items()}

    def read(self, key: str) -> Array:
        with blaming(self.path):
            return constant_value(self._tensors[key]).copy()


def _weights(graph: Message) -> dict[str, Message]:
    if any(node.op in VARIABLE_OPS for node in graph.node):
        return {}
    reader = AttributeReader()
    nodes = [
        TopLevelOp(node.name, node.op, node.input, reader.read(node).get("value") if node.op == "Const" else None)
        for node in graph.node
    ]
    weights = frozen_weights(nodes)
    return {node.name: node.value.tensor for node in nodes if node.name in weights and node.value is not None}


def _info(tensor: Message) -> TensorInfo:
    shape, dtype = stored_shape(tensor.tensor_shape), dtypes.name_of(tensor.dtype)
    return TensorInfo(shape, dtype, fixed_size(shape, dtype))
