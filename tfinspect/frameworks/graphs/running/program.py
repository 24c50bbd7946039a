"""A graph with its values."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np

from tfinspect.formats import slices
from tfinspect.formats.sniff import blaming
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.frameworks.graphs.running.ends import Entrances, outputs_of, signature_of
from tfinspect.frameworks.graphs.running.interpreter import Interpreter, Scope, eagerly
from tfinspect.frameworks.graphs.running.kernels import CannotRunError, OpFailedError, tf
from tfinspect.frameworks.graphs.running.schedule import Body, Op, Reference, schedule
from tfinspect.frameworks.graphs.running.state import Table, Value, Variable
from tfinspect.model.errors import InputError, RejectedInputError
from tfinspect.model.names import without_calls
from tfinspect.model.recording import Call, Input, Program, Recording, Weight
from tfinspect.model.tensors import Array, TensorStore, box_index, fits
from tfinspect.model.wiring import Step
from tfinspect.model.words import number_text, shape_text, some

_REMEDY = "Feed a later tensor by its name, or trace an export that does without."


class GraphProgram(Program):
    def __init__(self, meta: MetaGraph, values: TensorStore | Callable[[str], Array] | None, origin: str) -> None:
        """`values` is a checkpoint, which is read as the graph's Saver reads it, or gives each variable by its name."""
        self.origin, self._meta, self._values = origin, meta, values
        with blaming(meta.path):
            graph = tf().compat.v1.GraphDef.FromString(meta.file.graph_def)
        self._nodes = {node.name: node for node in graph.node}
        self._functions = {function.signature.name: function for function in graph.library.function}
        self._entrances = Entrances(meta, self._nodes)
        self._outputs = outputs_of(meta)
        self._requests = {request.variable: request for request in meta.requests}
        self._weights: dict[str, Weight] = {}
        self.has_lookups = any(step.op == "Gather" and step.weights for step in meta.wiring.steps)
        if not self._outputs:
            raise InputError(
                f"{origin} computes nothing from its variables, so there is nothing to run. Try `tfinspect ls`."
            )

    def with_values(self, values: TensorStore | Callable[[str], Array]) -> GraphProgram:
        return GraphProgram(self._meta, values, self.origin)

    def inputs(self, given: Iterable[str] = ()) -> list[Input]:
        return list(self._fed(given).values())

    def likely_batches(self) -> list[int]:
        return self._entrances.likely_batches()

    def _fed(self, names: Iterable[str]) -> dict[Reference, Input]:
        references = {self._entrances.keys.get(name) or Reference.parse(name): name for name in names}
        found = self._entrances.find(self._outputs.values(), references)
        return {
            reference: each._replace(name=references.get(reference, each.name)) for reference, each in found.items()
        }

    def run(self, feeds: Mapping[str, Array] = MappingProxyType({})) -> Recording:
        with ExitStack() as stack, self._explaining(), eagerly():
            recording = stack.enter_context(Recording(self.origin, is_graph=True))
            self._run(feeds, recording)
            stack.pop_all()
        return recording

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with blaming(self.origin):
                yield
        except OpFailedError as error:
            raise RejectedInputError(
                f"{self.origin} cannot be run on this input: {str(error).rstrip('.')}. Give it one that it takes."
            ) from error
        except CannotRunError as error:
            raise InputError(f"{self.origin} cannot be run: {str(error).rstrip('.')}. {_REMEDY}") from error

    def _run(self, feeds: Mapping[str, Array], recording: Recording) -> None:
        fed = dict(self._fed_values(feeds, recording))
        scope: Scope = {}
        for reference, value in fed.items():
            results = scope.get(reference.op) or []
            results += [None] * (reference.output + 1 - len(results))
            results[reference.output] = value
            scope[reference.op] = results
        state: dict[str, Variable | Table] = {}
        interpreter = Interpreter(self._functions, partial(self._state, state), recording, self._describe)
        body = Body(self._nodes.values(), self._functions, fed)
        outputs = list(self._outputs.values())
        needed = body.needed_for(outputs)
        interpreter.run(schedule(body.needed_for([], self._table_fills(needed))), {}, [])
        for name, result in zip(self._outputs, interpreter.run(schedule(needed), scope, outputs), strict=True):
            if result is not None:
                recording.outputs[name] = self._number_of(name, result, recording)
        for name, node in self._meta.variable_nodes.items():
            variable = state.get(name)
            has_run = isinstance(variable, Variable) and variable.assigned is not None
            if not has_run and self._meta.parameters[node] in self._meta.wiring.uses:
                recording.idle[name] = [self._weight(name)]
        self._note_other_signatures(recording)
        if interpreter.random_ops:
            names = some(list(map(without_calls, interpreter.random_ops)), 2)
            recording.notes.append(f"{self.origin} draws random numbers as it predicts, in {names}. They were seeded.")

    def _note_other_signatures(self, recording: Recording) -> None:
        """Keras exports one function under two names."""
        name = signature_of(self._meta)
        if others := [other for other, _ in self._meta.signatures if other not in (name, "serve")]:
            recording.notes.append(f"Of {self.origin}, the signature {name} was run, and not {some(others)}.")

    def _fed_values(self, feeds: Mapping[str, Array], recording: Recording) -> Iterator[tuple[Reference, Value]]:
        """A sparse feature gets one value for each example."""
        for reference, each in self._fed(feeds).items():
            value = feeds[each.name]
            number = None if each.setting is not None else recording.add_input(each.name, value)
            yield reference, Value(tf().constant(value), number)
            if reference in self._entrances.sparse:
                indices, shape = self._entrances.sparse[reference]
                yield indices, Value(tf().constant([[row, 0] for row in range(len(value))], "int64"))
                yield shape, Value(tf().constant([len(value), 1], "int64"))

    def _number_of(self, name: str, result: Value, recording: Recording) -> int:
        """An output that follows from no input is a call of its own."""
        if result.number is not None:
            return result.number
        held = result.tensor.value() if isinstance(result.tensor, Variable) else result
        value = np.asarray(held.tensor.numpy()) if tf().is_tensor(held.tensor) else None
        call = Call(name, "Const", "Const", (), lambda _: [value], (), held.weights)
        number = recording.add_call(call, [value])[0]
        recording.mark_data(number, True)
        return number

    def _table_fills(self, needed: Mapping[str, Op]) -> list[str]:
        """The top-level ops that fill the needed tables, or call a function that does."""
        flat, found = self._meta.flat, []
        for fill in flat.nodes_of(ops.TABLE_FILLS):
            is_restored = any(request.taker == fill for request in self._meta.requests)
            if flat.inputs[fill] and flat.names[flat.origin(flat.inputs[fill][0])] in needed and not is_restored:
                name = flat.names[fill]
                while name and name not in self._nodes:
                    name = name.rpartition("/")[0]
                found.append(name)
        return found

    def _state(self, state: dict[str, Variable | Table], op: Op) -> Variable | Table:
        if op.name not in state:
            state[op.name] = Variable(self._weight(op.name)) if op.kind in ops.VARIABLES else self._table(op.name)
        return state[op.name]

    def _table(self, name: str) -> Table:
        node = self._meta.flat.index.get(name)
        keys = [request.key for request in self._meta.requests if request.table == node and node is not None]
        if len(keys) != 2 or not isinstance(self._values, TensorStore) or not all(map(self._values.__contains__, keys)):
            return Table(name)
        return Table(name, dict(zip(self._values[keys[0]].tolist(), self._values[keys[1]], strict=True)))

    def _weight(self, name: str) -> Weight:
        if name not in self._weights:
            shape = self._meta.form_of(self._meta.flat.index[name])[0]
            self._weights[name] = Weight(name, shape or (), partial(self._read, name, shape))
        return self._weights[name]

    def _read(self, name: str, shape: Any) -> Array:
        store, request = self._values, self._requests.get(name)
        if store is None:
            raise InputError(f"{self.origin} has no values for {name}. Name its checkpoint, or give it as the weights.")
        if not isinstance(store, TensorStore):
            return store(name)
        if request is None or request.key not in store:
            raise InputError(f"{store.path} has no values for {name}, which the graph reads. Save that variable too.")
        value = store[request.key]
        if request.full_shape is not None:
            value = value[box_index(slices.resolve(request.extents, value.shape))]
        if not fits(shape, value.shape):
            raise InputError(
                f"{store.path} has {shape_text(value.shape)} for {name}, which is {shape_text(shape)} in the graph. "
                "Name the checkpoint that was saved with it."
            )
        return value

    @cached_property
    def _steps(self) -> dict[str, tuple[Step, dict[str, str]]]:
        """By an op's name, the layer that it is part of and that layer's settings."""
        wiring, names = self._meta.wiring, self._meta.flat.names
        found: dict[str, tuple[Step, dict[str, str]]] = {}
        for step, users in zip(wiring.steps, wiring.consumers, strict=True):
            settings = dict(step.settings)
            if step.constant is not None and any(wiring.steps[user].op in ("Rsqrt", "Sqrt") for user in users):
                settings["epsilon"] = number_text(step.constant)
            found |= {names[node]: (step, settings) for node in step.nodes}
        return found

    def _describe(self, call: Call) -> None:
        if call.name in self._steps:
            step, call.settings = self._steps[call.name]
            ports = dict(step.weights)
            statistics = [ports.get(port, "") for port in ("moving_mean", "moving_variance")]
            if all(name in self._meta.variable_nodes for name in statistics):
                call.statistics = tuple(map(self._weight, statistics))
        if call.op == "LeakyRelu" and call.name in self._nodes:
            call.settings = {**call.settings, "negative_slope": number_text(self._nodes[call.name].attr["alpha"].f)}
        call.name = without_calls(call.name)
