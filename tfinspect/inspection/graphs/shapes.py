"""Work out the shapes of results that a file does not record, as a frozen graph and a Keras 2 config do not.

Only the usual ops and layers have a rule. After any other the shape is unknown.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tfinspect.model.graph import VARIABLE, Graph, Node
from tfinspect.model.tensors import Shape
from tfinspect.model.wiring import ACTIVATIONS

UNKNOWN = -1  # the length of an axis
Rule = Callable[[Node, Sequence[Shape]], Shape]
"""Takes the shapes of a node's inputs. May raise one of `_NO_ANSWER`."""

_NO_ANSWER = (LookupError, ValueError, TypeError, ArithmeticError, RecursionError)
_KEEP_SHAPE = ACTIVATIONS | frozenset(
    "Softmax LogSoftmax Cast Neg Abs Exp Log Sqrt Rsqrt Square Erf LRN FusedBatchNorm Output Activation ReLU LeakyReLU "
    "PReLU ELU Masking Rescaling Identity GaussianNoise MultiHeadAttention Attention".split()
)
_BROADCAST = frozenset("Add Sub Mul Div Maximum Minimum SquaredDifference Subtract Multiply Average".split())
_KERAS_WINDOW = re.compile(r"(Separable|Depthwise)?Conv\dD(Transpose)?|(Max|Average)Pooling\dD")


def result_shapes(graph: Graph, recorded: Callable[[int], Shape | None]) -> dict[int, Shape]:
    shapes: dict[int, Shape] = {}
    for number in graph.order:
        node, shape = graph.nodes[number], recorded(number)
        if shape is None and (rule := _rule_for(node)):
            with suppress(*_NO_ANSWER):
                inputs = [shapes[source] for port, source in node.inputs if port.startswith("input")]
                shape = tuple(map(int, rule(node, inputs)))
        if shape is not None:
            shapes[number] = shape
    return shapes


def _rule_for(node: Node) -> Rule | None:
    op = node.op
    if op in _KEEP_SHAPE or op.endswith("Normalization") or "Dropout" in op:
        return lambda _, inputs: inputs[0]
    if op in _BROADCAST:
        return _broadcast
    if _KERAS_WINDOW.fullmatch(op) and "ksize" not in node.settings and "dilations" not in node.settings:
        return _graph_convolution if len(node.inputs) > 1 else _keras_window
    if op.startswith("Global") and "Pooling" in op:
        return _global_pooling
    return _RULES.get(op.removesuffix("1D").removesuffix("2D").removesuffix("3D"))


def _setting(node: Node, name: str, default: Any = None) -> Any:
    if name not in node.settings and default is not None:
        return default
    return json.loads(node.settings[name].replace("?", "-1").replace("null", "-1"))


def _listed(value: Any, length: int = 1) -> list[Any]:
    return value if isinstance(value, list) else [value] * length


def _product(lengths: Sequence[int]) -> int:
    return UNKNOWN if UNKNOWN in lengths else math.prod(lengths)


def _broadcast(_: Node, inputs: Sequence[Shape]) -> Shape:
    rank = max(map(len, inputs))
    axes = zip(*((1,) * (rank - len(shape)) + shape for shape in inputs), strict=True)
    return tuple(max(lengths) if max(lengths) > 1 else min(lengths) for lengths in axes)


def _with_channels_last(node: Node, shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if _has_channels_first(node) else shape


def _as_laid_out(node: Node, batch: int, spatial: Sequence[int], channels: int) -> Shape:
    return (batch, channels, *spatial) if _has_channels_first(node) else (batch, *spatial, channels)


def _has_channels_first(node: Node) -> bool:
    return node.settings.get("data_format", "").startswith(("channels_first", "NC"))


def _slide(node: Node, spatial: Sequence[int], window: Sequence[int], strides: Sequence[int]) -> list[int]:
    """How many places a window has along each axis."""
    padding = node.settings["padding"].lower()
    is_transposed = node.op.endswith("Transpose")
    if padding not in ("same", "valid", "causal") or (is_transposed and "output_padding" in node.settings):
        raise ValueError
    lengths = []
    for length, size, stride in zip(spatial, window, strides, strict=True):
        lost = size - 1 if padding == "valid" else 0
        if length == UNKNOWN:
            lengths.append(UNKNOWN)
        elif is_transposed:
            lengths.append(length * stride + max(lost + 1 - stride, 0))
        else:
            lengths.append(math.ceil((length - lost) / stride))
    return lengths


def _dilated(window: Sequence[int], rates: Sequence[int]) -> list[int]:
    return [(size - 1) * rate + 1 for size, rate in zip(window, rates, strict=True)]


def _keras_window(node: Node, inputs: Sequence[Shape]) -> Shape:
    batch, *spatial, channels = _with_channels_last(node, inputs[0])
    rank = len(spatial)
    window = _listed(_setting(node, "kernel_size" if "Conv" in node.op else "pool_size"), rank)
    window = _dilated(window, _listed(_setting(node, "dilation_rate", 1), rank))
    if "Conv" in node.op:
        is_depthwise = node.op.startswith("Depthwise")
        channels = (
            _product([channels, _setting(node, "depth_multiplier")]) if is_depthwise else _setting(node, "filters")
        )
    return _as_laid_out(node, batch, _slide(node, spatial, window, _listed(_setting(node, "strides"), rank)), channels)


def _spatial_setting(node: Node, name: str, rank: int) -> Shape:
    """Of a graph's setting that has a number for every axis."""
    return _with_channels_last(node, tuple(_setting(node, name, [1] * (rank + 2))))[1:-1]


def _graph_convolution(node: Node, inputs: Sequence[Shape]) -> Shape:
    if node.op.endswith("Transpose"):
        raise ValueError
    batch, *spatial, _ = _with_channels_last(node, inputs[0])
    *window, width_in, width = inputs[1]
    window = _dilated(window, _spatial_setting(node, "dilations", len(spatial)))
    lengths = _slide(node, spatial, window, _spatial_setting(node, "strides", len(spatial)))
    return _as_laid_out(node, batch, lengths, width_in * width if node.op.startswith("Depthwise") else width)


def _graph_pooling(node: Node, inputs: Sequence[Shape]) -> Shape:
    batch, *spatial, channels = _with_channels_last(node, inputs[0])
    window, strides = (_spatial_setting(node, name, len(spatial)) for name in ("ksize", "strides"))
    return _as_laid_out(node, batch, _slide(node, spatial, window, strides), channels)


def _global_pooling(node: Node, inputs: Sequence[Shape]) -> Shape:
    batch, *spatial, channels = _with_channels_last(node, inputs[0])
    return _as_laid_out(node, batch, [1] * len(spatial) if _setting(node, "keepdims", False) else [], channels)


def _resized(setting: str, resize: Callable[[int, Any], int]) -> Rule:
    def rule(node: Node, inputs: Sequence[Shape]) -> Shape:
        batch, *spatial, channels = _with_channels_last(node, inputs[0])
        amounts = _setting(node, setting)
        amounts = [amounts] if len(spatial) == 1 else amounts
        lengths = [UNKNOWN if old == UNKNOWN else resize(old, each) for old, each in zip(spatial, amounts, strict=True)]
        return _as_laid_out(node, batch, lengths, channels)

    return rule


def _reshape(node: Node, inputs: Sequence[Shape]) -> Shape:
    if "target_shape" in node.settings:
        batch, target, total = [inputs[0][0]], _setting(node, "target_shape"), _product(inputs[0][1:])
    else:
        batch, target, total = [], _setting(node, "input 1"), _product(inputs[0])
    known = math.prod(length for length in target if length != UNKNOWN)
    return (*batch, *(total // known if length == UNKNOWN and total != UNKNOWN else length for length in target))


def _concatenation(node: Node, inputs: Sequence[Shape]) -> Shape:
    shape = list(inputs[0])
    axis = _setting(node, "axis" if node.op == "Concatenate" else f"input {len(inputs)}")
    lengths = [each[axis] for each in inputs]
    shape[axis] = UNKNOWN if UNKNOWN in lengths else sum(lengths)
    return tuple(shape)


def _reduction(node: Node, inputs: Sequence[Shape]) -> Shape:
    axes = {axis % len(inputs[0]) for axis in _listed(_setting(node, "input 1"))}
    if _setting(node, "keep_dims", False):
        return tuple(1 if axis in axes else length for axis, length in enumerate(inputs[0]))
    return tuple(length for axis, length in enumerate(inputs[0]) if axis not in axes)


def _matrix_product(node: Node, inputs: Sequence[Shape]) -> Shape:
    def is_set(*names: str) -> bool:
        return any(_setting(node, name, False) for name in names)

    left, right = inputs
    rows = left[-1] if is_set("transpose_a", "adj_x") else left[-2]
    return (*left[:-2], rows, right[-2] if is_set("transpose_b", "adj_y") else right[-1])


def _recurrent(node: Node, inputs: Sequence[Shape]) -> Shape:
    inner = "layer." if node.op == "Bidirectional" else ""
    width = _setting(node, f"{inner}units") * (2 if node.settings.get("merge_mode") == "concat" else 1)
    return (*inputs[0][: 2 if _setting(node, f"{inner}return_sequences") else 1], width)


def _squeeze(node: Node, inputs: Sequence[Shape]) -> Shape:
    axes = {axis % len(inputs[0]) for axis in _setting(node, "squeeze_dims")}
    return tuple(length for axis, length in enumerate(inputs[0]) if (axis not in axes if axes else length != 1))


def _expand(node: Node, inputs: Sequence[Shape]) -> Shape:
    axis = _listed(_setting(node, "input 1"))[0] % (len(inputs[0]) + 1)
    return (*inputs[0][:axis], 1, *inputs[0][axis:])


_RULES: Mapping[str, Rule] = {
    **dict.fromkeys([VARIABLE, "Placeholder", "InputLayer"], lambda node, _: _setting(node, "shape")),
    **dict.fromkeys(["Conv", "DepthwiseConv"], _graph_convolution),
    **dict.fromkeys(["MaxPool", "AvgPool"], _graph_pooling),
    **dict.fromkeys(["Concat", "Concatenate"], _concatenation),
    **dict.fromkeys(["Mean", "Max", "Sum"], _reduction),
    **dict.fromkeys(["LSTM", "GRU", "SimpleRNN", "Bidirectional"], _recurrent),
    "Cropping": _resized("cropping", lambda length, ends: length - sum(ends)),
    "Dense": lambda node, inputs: (*inputs[0][:-1], _setting(node, "units")),
    "Embedding": lambda node, inputs: (*inputs[0], _setting(node, "output_dim")),
    "ExpandDims": _expand,
    "Flatten": lambda _, inputs: (inputs[0][0], _product(inputs[0][1:])),
    "MatMul": _matrix_product,
    "Permute": lambda node, inputs: tuple(inputs[0][axis] for axis in (0, *_setting(node, "dims"))),
    "RepeatVector": lambda node, inputs: (inputs[0][0], _setting(node, "n"), inputs[0][1]),
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "TimeDistributed": lambda node, inputs: (*inputs[0][:-1], _setting(node, "layer.units")),
    "Transpose": lambda node, inputs: tuple(inputs[0][axis] for axis in _setting(node, "input 1")),
    "UpSampling": _resized("size", lambda length, factor: length * factor),
    "ZeroPadding": _resized("padding", lambda length, ends: length + sum(ends)),
}
