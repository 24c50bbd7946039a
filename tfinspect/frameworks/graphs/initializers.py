"""Lift variables' initializers out of a graph, refusing any op that could do more than compute a value."""

from collections.abc import Sequence

from tensorboard.compat.proto.graph_pb2 import GraphDef

from tfinspect.formats.protos import CompactGraph, Message
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.model.errors import RefusedError

_MAX_NESTING = 8
_ARITHMETIC = """
    Abs Add AddN AddV2 BroadcastTo Cast Ceil ClipByValue Complex Concat ConcatV2 Const Cos Diag DiagPart Div Equal Exp
    ExpandDims Fill Floor FloorDiv FloorMod Gather GatherV2 Greater GreaterEqual Less LessEqual LinSpace Log MatMul
    MatrixBandPart MatrixDiag MatrixDiagPart MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiag MatrixSetDiagV3 Maximum Minimum
    Mul Neg OneHot OnesLike Pack Pad Pow Qr Range Rank RealDiv Reciprocal Reshape Round Rsqrt Select SelectV2 Shape
    Sigmoid Sign Sin Size Slice Split SplitV Sqrt Square Squeeze StatelessRandomGetAlg StatelessRandomGetKeyCounter
    StatelessRandomGetKeyCounterAlg StridedSlice Sub Svd Tanh Tile Transpose Unpack ZerosLike
"""
HARMLESS = ops.RANDOM | ops.REDUCTIONS | frozenset(_ARITHMETIC.split())


def initial_node(graph: MetaGraph, name: str) -> int:
    """The node that computes a variable's initial value. Another variable in it stands for its own initial value."""
    return _computed_by(graph, graph.variable_nodes[name], name)


def _computed_by(graph: MetaGraph, node: int, wanted: str, depth: int = 0) -> int:
    flat = graph.flat
    for _ in range(2 * len(graph.variable_nodes) + 1):
        node = flat.origin(node, ops.COPIES)
        if flat.ops[node] in ("Merge", "RefMerge") and depth < _MAX_NESTING:
            # `initialized_value()` chooses between a variable and its initial value, which are the same here.
            either = {_computed_by(graph, source, wanted, depth + 1) for source in flat.inputs[node][:2]}
            node = either.pop() if len(either) == 1 else node
        if flat.ops[node] in ops.ASSIGNS and len(flat.inputs[node]) == 2:
            node = flat.inputs[node][1]
        elif flat.ops[node] in ops.VARIABLES and flat.names[node] in graph.initializers:
            node = graph.initializers[flat.names[node]]
        elif flat.ops[node] in HARMLESS or flat.ops[node] == ops.OUTPUT:
            return node
        else:
            break
    op = flat.ops[node]
    if op in ops.RESTORES:
        raise RefusedError(
            f"{wanted} must start afresh, and in {graph.path} its initializer reads another checkpoint, which is not "
            "followed from a file. Use file.py:function, or call tfinspect.restore on a session."
        )
    why = (
        "it has no initializer"
        if op in ops.VARIABLES
        else f"its initializer needs a {op} op, which is not run from a file"
    )
    raise RefusedError(
        f"{wanted} must start afresh, but in {graph.path} {why}. Give it saved values with --map, or call "
        "tfinspect.restore on a session in which it is initialized."
    )


def lift(graph: MetaGraph, names: Sequence[str]) -> tuple[Message, list[str]]:
    """A GraphDef of just these variables' initializers, and the tensor in it for each."""
    flat = graph.flat
    lifted = GraphDef(versions=CompactGraph.FromString(graph.file.graph_def).versions)
    seen: set[int] = set()
    waiting: list[tuple[int, str]] = []

    def tensor(node: int, wanted: str) -> str:
        node = _computed_by(graph, node, wanted)
        if flat.ops[node] == ops.OUTPUT:
            return f"{tensor(flat.inputs[node][0], wanted)}:{flat.output_number[node]}"
        if node not in seen:
            seen.add(node)
            waiting.append((node, wanted))
        return f"n{node}"

    fetches = [tensor(graph.variable_nodes[name], name) for name in names]
    for node, wanted in waiting:
        attrs = {key: value for key, value in flat.attributes[node].items() if not key.startswith("_")}
        inputs = [tensor(source, wanted) for source in flat.inputs[node]]
        lifted.node.add(name=f"n{node}", op=flat.ops[node], input=inputs, attr=attrs)
    return lifted, [fetch if ":" in fetch else f"{fetch}:0" for fetch in fetches]
