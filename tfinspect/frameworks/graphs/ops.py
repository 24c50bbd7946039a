"""The kinds of op that graph analysis tells apart."""

from tfinspect.formats.frozen import VARIABLE_OPS
from tfinspect.model import graph


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


OUTPUT = ":"  # stands for an op's second or later output
LOOP = graph.LOOP
BATCH_NORM = "BatchNorm"

VARIABLES = VARIABLE_OPS
FED = _ops("Placeholder PlaceholderV2 PlaceholderWithDefault")
READERS = _ops(
    "IteratorGetNext IteratorGetNextSync QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 "
    "QueueDequeueUpTo QueueDequeueUpToV2"
)
TABLE_FILLS = _ops(
    "InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2 InitializeTableFromTextFile "
    "InitializeTableFromTextFileV2"
)
SWITCHES = _ops("Switch RefSwitch")
ASSIGNS = _ops("Assign AssignVariableOp")
UPDATES = ASSIGNS | _ops("AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp")
RESTORES = _ops("Restore RestoreSlice RestoreV2")
CALLS = _ops("PartitionedCall StatefulPartitionedCall")
BRANCHES = _ops("If StatelessIf Case StatelessCase")
WHILES = _ops("While StatelessWhile")

COPIES = _ops(
    "Identity RefIdentity ReadVariableOp Snapshot StopGradient PreventGradient DeepCopy Enter RefEnter Exit RefExit "
    "Switch RefSwitch NextIteration RefNextIteration CheckNumerics CheckNumericsV2 EnsureShape Print DisableCopyOnRead"
)
"""Ops whose result is their first input."""
PLAIN_COPIES = frozenset(op for op in COPIES if not op.endswith(("Switch", "Enter", "Exit", "NextIteration")))
"""Those that take no part in control flow."""
LOOKED_THROUGH = COPIES | _ops("Cast Reshape Squeeze ExpandDims")
SHAPE_ONLY = _ops("Shape ShapeN Size Rank ZerosLike OnesLike VariableShape IsVariableInitialized VarIsInitializedOp")
RANDOM = _ops(
    "RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal ParameterizedTruncatedNormal RandomGamma "
    "StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomNormal StatelessRandomNormalV2 "
    "StatelessTruncatedNormal StatelessTruncatedNormalV2"
)
REDUCTIONS = _ops("L2Loss Sum Mean Max Min Prod All Any EuclideanNorm")
COMMUTATIVE = _ops("Add Mul Maximum Minimum SquaredDifference Equal NotEqual LogicalAnd LogicalOr Merge")
BOOKKEEPING = UPDATES | _ops(
    "NoOp Assert PrintV2 Save SaveSlices SaveV2 MergeV2Checkpoints StackPush StackPushV2 TensorListPushBack "
    "OptionalFromValue LoopCond ControlTrigger"
)
"""Ops that consume values without being part of the computation."""

CANONICAL = {
    **dict.fromkeys(["AddV2", "AddN", "BiasAdd", "BiasAddV1"], "Add"),
    **dict.fromkeys(["BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "SparseMatMul"], "MatMul"),
    **dict.fromkeys(["GatherV2", "ResourceGather"], "Gather"),
    **dict.fromkeys(["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"], "FusedBatchNorm"),
    "Conv2DBackpropInput": "Conv2DTranspose",
    "Conv3DBackpropInputV2": "Conv3DTranspose",
    "DepthwiseConv2dNative": "DepthwiseConv2D",
    "ConcatV2": "Concat",
    "RealDiv": "Div",
    "SelectV2": "Select",
    "RefMerge": "Merge",
    "PlaceholderV2": "Placeholder",
    "PlaceholderWithDefault": "Placeholder",
}
"""One name for ops that do the same."""

_SECOND_IS_KERNEL = {1: "kernel"}
WEIGHT_PORTS: dict[str, dict[int, str]] = {
    **dict.fromkeys(["Conv2D", "Conv3D", "Conv2DTranspose", "Conv3DTranspose", "DepthwiseConv2D"], _SECOND_IS_KERNEL),
    **dict.fromkeys(["MatMul", "Einsum"], {0: "kernel", 1: "kernel"}),  # noqa: RUF024
    "SparseTensorDenseMatMul": {3: "kernel"},
    "Gather": {0: "embeddings"},
    BATCH_NORM: {1: "gamma", 2: "beta", 3: "moving_mean", 4: "moving_variance"},
}
"""The ops that make a layer, and what a weight at each of their inputs is called."""


def is_optimizer_update(op: str) -> bool:
    return op.removeprefix("Resource").removeprefix("Sparse").startswith("Apply")


def is_gradient(op: str) -> bool:
    return op.endswith(("Grad", "GradV2", "GradV3", "BackpropFilter")) or op == "BroadcastGradientArgs"


def is_bookkeeping(op: str) -> bool:
    return (
        op in BOOKKEEPING
        or op in RESTORES
        or "Summary" in op
        or (op.startswith(("Scatter", "ResourceScatter")) and op != "ScatterNd")
    )
