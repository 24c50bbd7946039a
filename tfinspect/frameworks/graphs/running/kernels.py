"""Run one op of a graph, if it is an op that only computes."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from tfinspect.formats.protos import Message, declared_shape
from tfinspect.frameworks.imports import tensorflow
from tfinspect.model.errors import LimitError
from tfinspect.model.recording import MAX_TENSOR_BYTES

_COMPUTING_FAMILIES = frozenset(
    f"tensorflow.python.ops.gen_{family}_ops"
    for family in (
        "array audio bitwise ctc image linalg list manip math nn ragged_array ragged_conversion ragged_math rnn set "
        "sparse special_math spectral stateless_random string"
    ).split()
) | {"tensorflow.python.ops.gen_stateless_random_ops_v2"}
_ALSO_COMPUTING = frozenset(
    {"DynamicPartition", "DynamicStitch", "ParallelDynamicStitch", "StringToNumber", "DecodeRaw"}
)
_FOR_CHANNELS_LAST = frozenset({"Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"})  # on a CPU
_PER_AXIS = ("strides", "ksize", "dilations")
_MOST_ELEMENTS = MAX_TENSOR_BYTES // 4
_FEW = 16  # values in an operand that may be a shape


class CannotRunError(Exception):
    """Says why, as the end of a sentence. Whoever knows the file's name turns this into an InputError."""


class OpFailedError(CannotRunError):
    """Other inputs may do."""


@cache
def tf() -> Any:
    return tensorflow("Running a graph")


@cache
def definition(op: str) -> Message:
    tf()
    from tensorflow.python.framework import op_def_registry

    if (found := op_def_registry.get(op)) is None:
        raise CannotRunError(f"this TensorFlow has no op {op}")
    return found


@cache
def only_computes(op: str) -> bool:
    """Whether an op keeps no state and is of a family that reaches no file, no network and no Python."""
    family = getattr(getattr(tf().raw_ops, op, None), "__module__", "")
    if op == "ImmutableConst" or op.startswith("Debug"):  # the first maps a file
        return False
    return (family in _COMPUTING_FAMILIES or op in _ALSO_COMPUTING) and not definition(op).is_stateful


def with_defaults(op: str, attributes: Mapping[str, Message]) -> dict[str, Message]:
    """Only those that the op has in this TensorFlow."""
    declared = definition(op).attr
    defaults = {each.name: each.default_value for each in declared if each.HasField("default_value")}
    return defaults | {each.name: attributes[each.name] for each in declared if each.name in attributes}


def output_counts(op: str, attributes: Mapping[str, Message]) -> dict[str, int]:
    """How many tensors each of an op's named outputs has."""
    counts, attributes = {}, with_defaults(op, attributes)
    for output in definition(op).output_arg:
        if output.number_attr:
            counts[output.name] = attributes[output.number_attr].i
        else:
            counts[output.name] = len(attributes[output.type_list_attr].list.type) if output.type_list_attr else 1
    return counts


class Kernel:
    def __init__(self, op: str, attributes: Mapping[str, Message]) -> None:
        self._op, self._given = op, with_defaults(op, attributes)
        self._outputs = sum(output_counts(op, attributes).values())
        declared = (each for each in definition(op).attr if each.name in self._given)
        self._attributes = {each.name: _plain(self._given[each.name], each.type) for each in declared}
        self._transposes = op in _FOR_CHANNELS_LAST and self._attributes.get("data_format") == b"NCHW"
        if self._transposes:
            self._put_channels_last()

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        from tensorflow.python.eager import context, execute

        self._require_room(operands)
        if self._transposes:
            operands = [tf().transpose(operands[0], [0, 2, 3, 1]), *operands[1:]]
        attributes = tuple(item for pair in self._attributes.items() for item in pair)
        results = execute.execute(self._op, self._outputs, list(operands), attributes or None, context.context())
        return [tf().transpose(results[0], [0, 3, 1, 2])] if self._transposes else list(results)

    def _put_channels_last(self) -> None:
        attributes = self._attributes
        attributes["data_format"] = b"NHWC"
        for name in _PER_AXIS:
            if len(sizes := attributes.get(name, ())) == 4:
                attributes[name] = [sizes[0], *sizes[2:], sizes[1]]
        if len(pads := attributes.get("explicit_paddings", ())) == 8:
            attributes["explicit_paddings"] = [*pads[:2], *pads[4:], *pads[2:4]]

    def _require_room(self, operands: Sequence[Any]) -> None:
        """No result has more elements than the product of its operands' sizes and of any numbers that give a shape."""
        most, shapes = 1.0, {}
        for position, operand in enumerate(operands):
            size = math.prod(operand.shape)
            most *= max(size, 1)
            if size <= _FEW and (operand.dtype.is_integer or self._op == "Range"):
                shapes[position] = operand.numpy()
                most *= math.prod(max(abs(number), 1) for number in np.ravel(shapes[position]).tolist())
        if most <= _MOST_ELEMENTS and self._op != "Range":
            return
        if any((shape.num_elements() or 0) > _MOST_ELEMENTS for shape in self._result_shapes(operands, shapes)):
            raise LimitError(f"one {self._op} would make a tensor of over {MAX_TENSOR_BYTES >> 30} GB")

    def _result_shapes(self, operands: Sequence[Any], known: Mapping[int, Any]) -> list[Any]:
        """By TensorFlow's inference, without running anything."""
        v1 = tf().compat.v1
        with tf().Graph().as_default() as graph:
            stand_ins = [
                tf().constant(known[position]) if position in known else v1.placeholder(each.dtype, each.shape)
                for position, each in enumerate(operands)
            ]
            return [result.shape for result in graph.create_op(self._op, stand_ins, attrs=self._given).outputs]


def _plain(attribute: Message, kind: str) -> Any:
    """An attribute as eager execution takes it."""
    is_list = kind.startswith("list(")
    kind = kind.removeprefix("list(").removesuffix(")")
    field = {"string": "s", "int": "i", "float": "f", "bool": "b"}.get(kind, kind)
    values = list(getattr(attribute.list, field)) if is_list else [getattr(attribute, field)]
    if kind == "shape":
        values = [None if shape is None else list(shape) for shape in map(declared_shape, values)]
    return values if is_list else values[0]
