"""A frozen graph as stored tensors: its constants are its weights."""

from tfinspect.formats.graphs import GraphFile
from tfinspect.formats.protos import AttributeReader, CompactGraph, Message, stored_shape
from tfinspect.formats.sniff import blaming
from tfinspect.formats.tensor_proto import constant_value
from tfinspect.model import dtypes
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.tensors import Array, TensorInfo, TensorStore, fixed_size

VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp", "AutoReloadVariable"})


def is_variable_read(op: str, name: str) -> bool:
    """Freezing makes a variable a constant, and leaves the op that read it."""
    return op == "Identity" and scope_and_leaf(name)[1].startswith(("read", "ReadVariableOp", "Read"))


def is_float_array(tensor: Message) -> bool:
    return bool(tensor.tensor_shape.dim) and dtypes.is_float(dtypes.name_of(tensor.dtype))


class FrozenGraph(TensorStore):
    """The constants that were variables, and every other array of floats. A graph with variables holds none."""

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
    were_variables = {source for node in graph.node if is_variable_read(node.op, node.name) for source in node.input}
    weights = {}
    for node in graph.node:
        value = AttributeReader().read(node).get("value") if node.op == "Const" else None
        if value is not None and (node.name in were_variables or is_float_array(value.tensor)):
            weights[node.name] = value.tensor
    return weights


def _info(tensor: Message) -> TensorInfo:
    shape, dtype = stored_shape(tensor.tensor_shape), dtypes.name_of(tensor.dtype)
    return TensorInfo(shape, dtype, fixed_size(shape, dtype))
