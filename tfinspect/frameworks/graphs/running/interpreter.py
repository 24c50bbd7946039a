"""Run a graph's ops one at a time, and record those that follow from its inputs.

Functions and branches are followed into. A loop is one call, with its states over time as further results.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tfinspect.formats.protos import Message, stored_shape
from tfinspect.formats.tensor_proto import constant_value
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.running import schedule as plan
from tfinspect.frameworks.graphs.running.kernels import CannotRunError, Kernel, OpFailedError, only_computes, tf
from tfinspect.frameworks.graphs.running.schedule import Body, Frame, Op, Reference
from tfinspect.frameworks.graphs.running.state import STATE_OPS, Table, Value, Variable, seeded_draw
from tfinspect.model.errors import LimitError
from tfinspect.model.names import without_calls
from tfinspect.model.recording import MAX_TENSOR_BYTES, Call, Recording, Weight

MAX_SECONDS = 600
MAX_ITERATIONS = 20_000  # of one loop
MAX_NESTING = 50  # of functions and loops
_LONGEST_PREFIX = 200  # as in a FlatGraph, so that an op has the same name there
_PASSED_ON = ops.PLAIN_COPIES | plan.EXITS | plan.NEXT_ITERATIONS | {"LoopCond", "PlaceholderWithDefault"}
_ON_VALUES = {"VariableShape": "Shape", "ResourceGatherNd": "GatherNd"}

type Results = list[Value | None] | None
"""None stands for an op, or one output of it, in a branch that is not taken."""
type Scope = dict[str, Results]
type Run = Callable[[Sequence[Value]], list[Value]]


@contextmanager
def eagerly() -> Iterator[None]:
    """On the CPU, also inside a program that builds graphs."""
    library = tf()
    from tensorflow.python.eager.context import eager_mode

    with eager_mode(), library.device("CPU:0"):
        yield


class Interpreter:
    def __init__(
        self,
        functions: Mapping[str, Message],
        state: Callable[[Op], Variable | Table],
        recording: Recording,
        describe: Callable[[Call], None],
    ) -> None:
        """`state` gives the object that a variable's or a table's op stands for. `describe` adds a call's settings."""
        self._functions, self._state, self._recording, self._describe = functions, state, recording, describe
        self._bodies: dict[str, tuple[Frame, list[Reference]]] = {}
        self._kernels: dict[str, Callable[[Sequence[Any]], list[Any]]] = {}
        self._deadline = time.monotonic() + MAX_SECONDS
        self._depth = 0
        self._used_in_loop: dict[Weight, None] | None = None  # None outside loops
        self.random_ops: list[str] = []

    def run(self, frame: Frame, scope: Scope, results: Sequence[Reference], prefix: str = "") -> list[Value | None]:
        """Each tensor is let go after its last use."""
        last_use = {name: number for number, unit in enumerate(frame.units) for name in unit.needs}
        kept = {each.op for each in results}
        for number, unit in enumerate(frame.units):
            self._run_unit(unit, scope, prefix)
            for name in unit.needs:
                if last_use[name] == number and name not in kept:
                    scope.pop(name, None)
        return [_take(scope, each) for each in results]

    def _run_unit(self, unit: Op | Frame, scope: Scope, prefix: str) -> None:
        if time.monotonic() > self._deadline:
            raise LimitError(f"it runs for over {MAX_SECONDS} s")
        if isinstance(unit, Frame):
            self._run_frame(unit, scope, prefix)
            return
        inputs = [_take(scope, source) for source in unit.inputs]
        taken = [value for value in inputs if value is not None]
        if unit.kind in plan.MERGES:
            scope[unit.name] = [taken[0], Value(tf().constant(inputs.index(taken[0])))] if taken else None
        elif len(taken) < len(inputs) or any(scope.get(name, []) is None for name in unit.controls):
            scope[unit.name] = None
        else:
            try:
                scope[unit.name] = list(self._evaluate(unit, prefix + unit.name, taken))
            except (tf().errors.OpError, ValueError, TypeError, LookupError, AttributeError, StopIteration) as error:
                reason = str(getattr(error, "message", error)).rpartition("}} ")[2].partition(" [Op:")[0]
                raise OpFailedError(f"its op {without_calls(prefix + unit.name)} fails: {reason:.300}") from error

    def _evaluate(self, op: Op, name: str, inputs: list[Value]) -> Sequence[Value | None]:
        kind = op.kind
        if kind == "ReadVariableOp":
            return [_read(inputs[0])]
        if kind in _PASSED_ON or kind == "IdentityN":
            return inputs if kind == "IdentityN" else inputs[:1]
        if kind in ("NoOp", "Assert", "PrintV2"):
            return []
        if kind in ("OptionalNone", "OptionalFromValue", "FakeParam"):  # what a branch keeps for its gradient
            return [Value(tf().constant(0))]
        if kind == "Const":
            return [_constant(name, op.attributes["value"].tensor)]
        if kind in ops.VARIABLES or "HashTable" in kind:
            return [Value(self._state(op))]
        if kind in ops.SWITCHES:
            return [None, inputs[0]] if _read(inputs[1]).tensor else [inputs[0], None]
        if kind in ops.UPDATES:
            return [self._assign(op, name, *inputs)]
        if kind in ops.WHILES:
            return self._loop(name, inputs, partial(self._while, op, name))
        if kind in ops.CALLS or kind in self._functions:
            return self._call(kind if kind in self._functions else op.attributes["f"].func.name, name, inputs)
        if kind in ops.BRANCHES:
            return self._call(_branch(op, _read(inputs[0]).tensor), name, inputs[1:])
        if name not in self._kernels:
            self._kernels[name] = self._kernel(op, name)
        return self._apply(name, kind, self._kernels[name], list(map(_read, inputs)))

    def _kernel(self, op: Op, name: str) -> Callable[[Sequence[Any]], list[Any]]:
        kind, attributes = _ON_VALUES.get(op.kind, op.kind), op.attributes
        if kind == "ResourceGather":
            batch_dims = attributes["batch_dims"].i if "batch_dims" in attributes else 0
            return lambda operands: [tf().gather(*operands, axis=batch_dims, batch_dims=batch_dims)]
        if draw := seeded_draw(kind, attributes):
            self.random_ops.append(name)
            return lambda operands: draw(_bounded(name, operands[0]))
        if function := STATE_OPS.get(kind.removesuffix("V2").removesuffix("V3")):
            return lambda operands: function(*operands)
        if not only_computes(kind):
            raise CannotRunError(f"its op {name} is a {kind}, which may do more than compute and is never run")
        return Kernel(kind, attributes)

    def _apply(
        self, name: str, kind: str, kernel: Callable[[Sequence[Any]], list[Any]], inputs: list[Value]
    ) -> list[Value]:
        tensors = kernel([value.tensor for value in inputs])
        weights = () if kind in ops.SHAPE_ONLY else _weights_of(inputs)
        if self._used_in_loop is not None:
            self._used_in_loop.update(dict.fromkeys(weights))
            return list(map(Value, tensors))
        if all(value.number is None for value in inputs):
            return [Value(tensor, weights=weights) for tensor in tensors]
        return self._record(name, kind, kernel, inputs, tensors, weights)

    def _record(
        self,
        name: str,
        kind: str,
        kernel: Callable[[Sequence[Any]], list[Any]],
        inputs: Sequence[Value],
        tensors: Sequence[Any],
        weights: tuple[Weight, ...],
    ) -> list[Value]:
        constants = [value.tensor if value.number is None else None for value in inputs]

        def repeat(values: Sequence[Any]) -> list[Any]:
            self._deadline = time.monotonic() + MAX_SECONDS
            with eagerly():
                given = map(_as_tensor, values)
                return list(map(_as_array, kernel([next(given) if each is None else each for each in constants])))

        sources = tuple(value.number for value in inputs if value.number is not None)
        call = Call(name, kind, ops.CANONICAL.get(kind, kind), sources, repeat, sources, weights)
        self._describe(call)
        numbers = self._recording.add_call(call, map(_as_array, tensors))
        given = {id(value.tensor) for value in inputs if value.number is None}
        for position, (number, tensor) in enumerate(zip(numbers, tensors, strict=True)):
            if id(tensor) in given or not _carries_data(kind, position, tensor):
                self._recording.mark_data(number, False)
        return list(map(Value, tensors, numbers, strict=True))

    def _assign(self, op: Op, name: str, target: Value, value: Value) -> Value:
        value = _read(value)
        if op.kind not in ops.ASSIGNS:
            arithmetic = tf().add if "Add" in op.kind else tf().subtract
            value = self._apply(name, op.kind, lambda operands: [arithmetic(*operands)], [_read(target), value])[0]
        target.tensor.assigned = value
        return value

    @contextmanager
    def _nested(self) -> Iterator[None]:
        if self._depth >= MAX_NESTING:
            raise LimitError(f"its functions and loops lie over {MAX_NESTING} deep")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _call(self, function_name: str, name: str, arguments: Sequence[Value]) -> list[Value]:
        function = self._functions[function_name]
        formal = [each.name for each in function.signature.input_arg]
        if function_name not in self._bodies:
            body = Body(function.node_def, self._functions, set(map(Reference, formal)))
            results = [body.reference(function.ret[each.name]) for each in function.signature.output_arg]
            fills = [node.name for node in function.node_def if node.op in ops.TABLE_FILLS]
            self._bodies[function_name] = plan.schedule(body.needed_for(results, fills)), results
        frame, results = self._bodies[function_name]
        scope: Scope = {argument: [value] for argument, value in zip(formal, arguments, strict=True)}
        with self._nested():
            return [value for value in self.run(frame, scope, results, f"{name[-_LONGEST_PREFIX:]}/") if value]

    def _while(self, op: Op, name: str, values: Sequence[Value]) -> list[Value]:
        condition, body = (op.attributes[key].func.name for key in ("cond", "body"))
        history: list[list[Value]] = []
        while self._call(condition, f"{name}/cond", values)[0].tensor:
            _require_few(name, len(history))
            before, values = values, self._call(body, name, values)
            history.append([new for old, new in zip(before, values, strict=True) if new.tensor is not old.tensor])
        return [*values, *_over_time(history)]

    def _run_frame(self, frame: Frame, scope: Scope, prefix: str) -> None:
        entering = [value for enter in frame.enters if (value := _take(scope, enter.inputs[0]))]
        if len(entering) < len(frame.enters):
            scope.update(dict.fromkeys(plan.results_of(frame)))
            return
        values = self._loop(prefix + frame.name, entering, partial(self._iterate, frame, prefix))
        scope.update({name: [value] for name, value in zip(plan.results_of(frame), values, strict=False)})

    def _iterate(self, frame: Frame, prefix: str, values: Sequence[Value]) -> list[Value]:
        """The body's ops stop being taken, and the exits are, in the iteration whose condition is false."""
        scope: Scope = {enter.name: [value] for enter, value in zip(frame.enters, values, strict=True)}
        constants = {each.name: scope[each.name] for each in frame.enters if each.attributes["is_constant"].b}
        handed_on = frame.handed_on
        history: list[list[Value]] = []
        while True:
            _require_few(frame.name, len(history))
            for unit in frame.units:
                self._run_unit(unit, scope, prefix)
            if results := [value for each in frame.exits if (value := _take(scope, Reference(each.name)))]:
                return [*results, *_over_time(history)]
            history.append([value for name in handed_on if (value := _take(scope, Reference(name)))])
            if not history[-1]:
                raise CannotRunError(f"its loop {frame.name} neither goes on nor ends")
            scope = constants | {name: scope[name] for name in handed_on}

    def _loop(self, name: str, inputs: list[Value], run: Run) -> list[Value]:
        if self._used_in_loop is not None:
            with self._nested():
                return run(inputs)
        used = dict.fromkeys(_weights_of(inputs))

        def kernel(tensors: Sequence[Any]) -> list[Any]:
            self._used_in_loop = used
            try:
                return [value.tensor for value in run(list(map(Value, tensors)))]
            finally:
                self._used_in_loop = None

        tensors = kernel([value.tensor for value in inputs])
        if all(value.number is None for value in inputs):
            return [Value(tensor, weights=tuple(used)) for tensor in tensors]
        results = self._record(name, ops.LOOP, kernel, inputs, tensors, tuple(used))
        return [Value(each.tensor) if isinstance(each.tensor, Variable) else each for each in results]


def _take(scope: Scope, reference: Reference) -> Value | None:
    results = scope.get(reference.op)
    if results is not None and reference.output >= len(results):
        raise CannotRunError(f"its op {reference.op} has no output {reference.output}")
    return None if results is None else results[reference.output]


def _read(value: Value) -> Value:
    return value.tensor.value() if isinstance(value.tensor, Variable) else value


def _weights_of(values: Sequence[Value]) -> tuple[Weight, ...]:
    return tuple(dict.fromkeys(weight for value in values for weight in value.weights))


def _constant(name: str, proto: Message) -> Value:
    """An array of different floats counts as a weight, as those of a frozen graph are."""
    shape = stored_shape(proto.tensor_shape)
    _bounded(name, shape)
    tensor = tf().constant(constant_value(proto), tf().as_dtype(proto.dtype))
    is_weight = tensor.dtype.is_floating and bool(shape) and (bool(proto.tensor_content) or math.prod(shape) == 1)
    return Value(tensor, weights=(Weight(name, shape, tensor.numpy),) if is_weight else ())


def _bounded(name: str, shape: Any) -> Any:
    if math.prod(map(int, shape)) * 4 > MAX_TENSOR_BYTES:
        raise LimitError(f"{name} would be over {MAX_TENSOR_BYTES >> 30} GB")
    return shape


def _require_few(name: str, iterations: int) -> None:
    if iterations > MAX_ITERATIONS:
        raise LimitError(f"its loop {name} runs over {MAX_ITERATIONS:,} times")


def _branch(op: Op, chooser: Any) -> str:
    if "branches" not in op.attributes:
        return str(op.attributes["then_branch" if chooser else "else_branch"].func.name)
    branches = op.attributes["branches"].list.func
    return str(branches[int(chooser) if 0 <= int(chooser) < len(branches) else -1].name)


def _over_time(history: Sequence[Sequence[Value]]) -> Iterator[Value]:
    """Each state of a loop that is an array of floats, with time as its second axis, as a Keras layer gives it."""
    for values in zip(*history, strict=False):
        first = values[0].tensor
        is_state = tf().is_tensor(first) and first.dtype.is_floating and len(first.shape) > 1
        if is_state and all(value.tensor.shape == first.shape for value in values):
            yield Value(tf().stack([value.tensor for value in values], 1))


def _carries_data(kind: str, position: int, tensor: Any) -> bool:
    """Not a shape, a loop's counter, or the statistics that a batch norm hands back."""
    if kind == ops.LOOP:
        return not (tf().is_tensor(tensor) and tensor.dtype.is_integer and not tensor.shape)
    return kind not in ops.SHAPE_ONLY and not (position and kind.startswith("FusedBatchNorm"))


def _as_array(tensor: Any) -> Any:
    if not tf().is_tensor(tensor) or (not tensor.dtype.is_numeric and not tensor.dtype.is_bool):
        return tensor
    return np.asarray(tensor.numpy())


def _as_tensor(value: Any) -> Any:
    return tf().constant(value) if isinstance(value, np.ndarray) else value
