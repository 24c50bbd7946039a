"""A live Keras model, run once with a hook on each layer.

Keras's own layers are recorded whole. Models and custom layers are looked into, and what their code computes between
two layers is recorded as a call too.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from tfinspect.frameworks.keras.live.backend import Backend
from tfinspect.frameworks.keras.live.layer_calls import Describer, is_recorded_whole
from tfinspect.frameworks.shadowing import shadowing
from tfinspect.frameworks.variables import dtype_of, own_weights, shape_of
from tfinspect.model import dtypes
from tfinspect.model.errors import Error, RejectedInputError
from tfinspect.model.recording import Input, Program, Recording
from tfinspect.model.tensors import Array

ALL_INPUTS = "input"  # the name of the only input of a model that does not name any
_METHODS = ("call", "quantized_call")


class KerasProgram(Program):
    takes_by_position = True

    def __init__(self, model: Any, library: Any, origin: str) -> None:
        self.origin, self.model, self.library = origin, model, library
        self._backend = Backend(library)
        self._layers = list(model._flatten_layers())
        self.has_lookups = any(isinstance(layer, library.layers.Embedding) for layer in self._layers)

    def inputs(self, given: Iterable[str] = ()) -> list[Input] | None:
        declared = self._backend.declared_inputs(self.model)
        if declared is not None:
            return [Input(_input_name(each), shape_of(each), dtype_of(each)) for each in declared[1]]
        shapes = list((getattr(self.model, "_build_shapes_dict", None) or {}).values())
        if built_for := getattr(self.model, "_build_input_shape", None):
            shapes = [built_for]
        if not any(given) and len(shapes) == 1 and all(isinstance(each, int | None) for each in shapes[0]):
            return [Input(ALL_INPUTS, (-1, *(length or -1 for length in shapes[0][1:])), "")]
        return None

    def run(self, feeds: Mapping[str, Array] = MappingProxyType({})) -> Recording:
        with ExitStack() as stack:
            recording = stack.enter_context(Recording(self.origin, is_graph=False))
            try:
                with self._backend.leaving_state(self._layers):
                    self._run(feeds, recording)
            except Error:
                raise
            except Exception as error:  # a model's own code may raise anything
                raise RejectedInputError(
                    f"{self.origin} cannot be run on this input ({_reason(error)}). Give it one that it takes."
                ) from error
            stack.pop_all()
        return recording

    def _run(self, feeds: Mapping[str, Array], recording: Recording) -> None:
        backend, recorder = self._backend, _Recorder(self._backend, self._layers, recording)
        tensors = {name: recorder.input(name, value) for name, value in feeds.items()}
        operations = [operation for layer in self._layers for operation in backend.operations_in(layer)]
        with _hooked([*self._layers, *operations], recorder.call), backend.freeing(self._layers):
            result = backend.predict(self.model, self._packed(tensors))
        for position, (name, tensor) in enumerate(backend.named_results(result)):
            number = recorder.number_of(tensor)
            if number is not None:
                recording.outputs[name or f"output {position}"] = number
        recording.idle = recorder.idle()

    def _packed(self, tensors: dict[str, Any]) -> Any:
        if (declared := self._backend.declared_inputs(self.model)) is not None:
            return self._backend.pack(declared[0], [tensors[_input_name(each)] for each in declared[1]])
        if all(name.isdecimal() or name == ALL_INPUTS for name in tensors):
            return next(iter(tensors.values())) if len(tensors) == 1 else [tensors[n] for n in sorted(tensors, key=int)]
        return tensors


def _input_name(tensor: Any) -> str:
    return str(tensor.name).partition(":")[0]


def _reason(error: Exception) -> str:
    """Keras wraps an error in colours and a list of the arguments."""
    text = str(error).replace("\x1b[1m", "").replace("\x1b[0m", "")
    lines = [
        line for line in text.partition("Arguments received")[0].partition("Call arguments")[0].splitlines() if line
    ]
    return f"{type(error).__name__}: {' '.join(lines):.400}"


@contextmanager
def _hooked(layers: Sequence[Any], hook: Callable[..., Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for method in _METHODS:
            stack.enter_context(shadowing(layers, method, hook))
        yield


class _Invocation:
    """One call of a layer, which can be made again with other tensors in place of the recorded ones."""

    def __init__(self, backend: Backend, layer: Any, arguments: Any, numbers: Sequence[int | None]) -> None:
        self._backend, self.layer = backend, layer
        flat = backend.flatten(arguments)
        self._structure = backend.pack(arguments, [0] * len(flat))
        self._constants = {place: each for place, each in enumerate(flat) if numbers[place] is None}
        self._forms = {place: backend.form_of(each) for place, each in enumerate(flat) if numbers[place] is not None}
        self.sources = tuple(number for number in numbers if number is not None)

    def filled(self, values: Sequence[Any]) -> Any:
        flat = self._constants | {
            place: self._backend.in_form(value, form)
            for (place, form), value in zip(self._forms.items(), values, strict=True)
        }
        return self._backend.pack(self._structure, [flat[place] for place in sorted(flat)])

    def again(self, values: Sequence[Any]) -> Any:
        positional, keywords = self.filled(values)
        return self.layer(*positional, **keywords)

    def repeat(self, values: Sequence[Any]) -> list[Any]:
        backend = self._backend
        with backend.leaving_state(self.layer._flatten_layers() if hasattr(self.layer, "_flatten_layers") else ()):
            return [backend.as_array(each) for each in backend.flatten(self.again(values)) if backend.is_tensor(each)]


@dataclass
class _Container:
    """A model or custom layer whose call is under way."""

    invocation: _Invocation
    inner: list[tuple[Any, _Invocation]] = field(default_factory=list)  # each layer so far, and its result
    unused: dict[int, None] = field(default_factory=dict)  # the tensors in it that nothing is known to have taken


class _Reached(BaseException):  # which Keras does not wrap
    pass


class _Recorder:
    def __init__(self, backend: Backend, layers: Sequence[Any], recording: Recording) -> None:
        self._backend, self._layers, self._recording = backend, layers, recording
        self._describer = Describer(layers)
        self._known: dict[int, tuple[weakref.ref[Any], int, int]] = {}  # by id: the tensor, its version and number
        self._open: list[_Container] = []
        self._is_inside_layer = False
        self._has_run: set[int] = set()

    def input(self, name: str, value: Array) -> Any:
        tensor = self._backend.as_tensor(value)
        self._remember(tensor, self._recording.add_input(name, self._backend.as_array(tensor)))
        return tensor

    def number_of(self, tensor: Any) -> int | None:
        reference, version, number = self._known.get(id(tensor), (None, 0, None))
        return number if reference and reference() is tensor and version == _version(tensor) else None

    def idle(self) -> dict[str, list[Any]]:
        layers = (layer for layer in self._layers if id(layer) not in self._has_run and own_weights(layer))
        return {self._describer.name_of(each): list(self._describer.weights(own_weights(each))) for each in layers}

    def _remember(self, tensor: Any, number: int) -> None:
        self._known[id(tensor)] = weakref.ref(tensor), _version(tensor), number

    def call(self, layer: Any, real: Callable[..., Any], /, *positional: Any, **keywords: Any) -> Any:
        backend, arguments = self._backend, (positional, keywords)
        flat = backend.flatten(arguments)
        if self._is_inside_layer or any(map(backend.is_symbolic, flat)):
            self._has_run.add(id(layer))
            return real(*positional, **keywords)
        masks = {id(each) for key in keywords if key.endswith("mask") for each in backend.flatten(keywords[key])}
        numbers = [self._source(each, place, is_mask=id(each) in masks) for place, each in enumerate(flat)]
        container = _Container(_Invocation(backend, layer, arguments, numbers))
        container.unused = dict.fromkeys(container.invocation.sources)
        self._open.append(container)
        self._is_inside_layer = is_recorded_whole(layer)
        try:
            result = real(*positional, **keywords)
        finally:
            self._is_inside_layer = False
        self._finish(container, result, keywords)
        return result

    def _finish(self, container: _Container, result: Any, keywords: Mapping[str, Any]) -> None:
        invocation, backend = container.invocation, self._backend
        flat = backend.flatten(result)
        if container.inner:
            self._has_run.add(id(invocation.layer))
            numbers = [self._source(each, place, is_result=True) for place, each in enumerate(flat)]
        else:
            self._has_run.update(map(id, getattr(invocation.layer, "_flatten_layers", tuple)()))
            call = self._describer.call(invocation.layer, invocation.sources, invocation.repeat, keywords)
            made = iter(self._recording.add_call(call, map(backend.as_array, filter(backend.is_tensor, flat))))
            numbers = [next(made) if backend.is_tensor(each) else None for each in flat]
        self._open.pop()
        for tensor, number in zip(flat, numbers, strict=True):
            if number is not None:
                self._remember(tensor, number)
        if self._open:
            outer = self._open[-1]
            outer.inner.append((invocation.layer, _Invocation(backend, None, result, numbers)))
            for number in invocation.sources:
                outer.unused.pop(number, None)
            outer.unused.update(dict.fromkeys(number for number in numbers if number is not None))

    def _source(self, tensor: Any, place: int, is_mask: bool = False, is_result: bool = False) -> int | None:
        """The number of a tensor that is handed on. None for other values, and for a mask that Keras made."""
        if not self._backend.is_tensor(tensor):
            return None
        number = self.number_of(tensor)
        if number is None and not is_mask:
            value = self._backend.as_array(tensor)
            number = self._cast_from(value)
            if number is None and self._open:
                number = self._add_code(value, place, is_result)
            if number is not None:
                self._remember(tensor, number)
        return number

    def _cast_from(self, value: Any) -> int | None:
        """Keras converts a layer's inputs to its own type before the call."""
        recording = self._recording
        container = self._open[-1] if self._open else None
        earlier = [number for _, result in container.inner for number in result.sources] if container else []
        for number in reversed(
            [*recording.inputs.values(), *(container.invocation.sources if container else ()), *earlier]
        ):
            tensor = recording.tensors[number]
            is_alike = isinstance(value, np.ndarray) and tensor.dtype and tensor.shape == value.shape
            if is_alike and self._backend.is_cast_of(value, tensor, partial(recording.value, number)):
                return number
        return None

    def _add_code(self, value: Any, place: int, is_result: bool) -> int:
        """What the code took cannot be seen. It is likely what no layer has taken yet."""
        container, recording = self._open[-1], self._recording
        invocation, inner = container.invocation, list(container.inner)
        earlier = [number for _, result in inner for number in result.sources]
        is_main_result = is_result and place == 0
        sources: tuple[int, ...] = ()  # for a mask, or a further result such as a position bias
        if is_main_result or not (is_result or _is_mask_or_positions(value)):
            sources = tuple(container.unused or earlier[-1:] or invocation.sources)
            container.unused.clear()
        elif not is_result:
            sources = tuple(each for each in invocation.sources if not dtypes.is_float(recording.tensors[each].dtype))
        repeat = partial(self._repeat_code, invocation, inner, place, is_result)
        call = self._describer.code(invocation.layer, sources, repeat, (*invocation.sources, *earlier))
        (number,) = recording.add_call(call, [value])
        recording.mark_data(number, True)
        return number

    def _repeat_code(
        self,
        invocation: _Invocation,
        inner: list[tuple[Any, _Invocation]],
        place: int,
        is_result: bool,
        values: Sequence[Any],
    ) -> list[Any]:
        """Call the container again, with each inner layer giving what it is told to, up to the wanted tensor."""
        backend, own = self._backend, len(invocation.sources)
        waiting, given = list(inner), iter(values[own:])

        def stand_in(layer: Any, real: Callable[..., Any], /, *positional: Any, **keywords: Any) -> Any:
            if not waiting:
                raise _Reached(backend.flatten((positional, keywords))[place])
            result = waiting.pop(0)[1]
            return result.filled([next(given) for _ in result.sources])

        layers = [layer for layer in self._layers if layer is not invocation.layer]
        with _hooked([*layers, *(layer for layer, _ in inner)], stand_in), backend.leaving_state([invocation.layer]):
            try:
                tensor = backend.flatten(invocation.again(values[:own]))[place if is_result else -1]
            except _Reached as reached:
                tensor = reached.args[0]
        return [backend.as_array(tensor)]


def _is_mask_or_positions(value: Any) -> bool:
    """Such a tensor says nothing about the activations beside it."""
    if not isinstance(value, np.ndarray) or not dtypes.is_float(value.dtype.name):
        return True
    return value.size > 2 and bool(((value == value.min()) | (value == value.max())).all())


def _version(tensor: Any) -> int:
    """PyTorch counts how often a tensor was changed in place."""
    return int(getattr(tensor, "_version", 0))
