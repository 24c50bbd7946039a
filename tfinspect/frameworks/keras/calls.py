"""Follow a model config from its inputs to its outputs, with nested models opened up."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from tfinspect.frameworks.keras.config import Layer, untupled
from tfinspect.model.graph import OUTPUT, input_port
from tfinspect.model.tensors import Shape

MAX_CALLS = 200_000
INPUT, RESULT = "InputLayer", "Result"

CallKey = tuple[str, int]
"""A layer's name, and which of its calls is meant."""


class Call(NamedTuple):
    """Its place in the list of calls is its id in the `Graph`."""

    layer: Layer  # or a stand-in, for an input, for a call's further result and for an output
    path: tuple[str, ...]  # the names of the models around it, and its own
    tensors: Mapping[str, int]  # by port, the call that each comes from
    constants: Mapping[str, Any]  # its other arguments


class _Reference(NamedTuple):
    layer: str
    call: int
    output: int
    shape: Shape | None = None  # which only Keras 3 records


class Calls:
    """`calls` are in dataflow order, and `shapes` has those of their results that the config records."""

    def __init__(self, model: Layer, generation: int) -> None:
        self.calls: list[Call] = []
        self.shapes: dict[int, Shape] = {}
        self._callers_mode_wins = generation >= 3
        self._visited = 0
        for position, (name, source) in enumerate(self._call_model(model, None, (), {})):
            self._add(Layer(name, OUTPUT, {"position": position}), (), {input_port(0): source})

    def _add(self, layer: Layer, outer: tuple[str, ...], tensors: Mapping[str, int], **constants: Any) -> int:
        self.calls.append(Call(layer, (*outer, layer.name), tensors, constants))
        return len(self.calls) - 1

    def _add_input(self, layer: Layer, position: int) -> int:
        shape = layer.config.get("batch_shape") or layer.config.get("batch_input_shape")
        config = {"dtype": layer.config.get("dtype"), "shape": untupled(shape), "position": position}
        return self._add(Layer(layer.name if layer.class_name == INPUT else "input", INPUT, config), (), {})

    def _call_model(
        self, model: Layer, given: Sequence[int] | None, outer: tuple[str, ...], mode: Mapping[str, Any]
    ) -> list[tuple[str, int]]:
        """Returns each output under the name that a loss knows it by. `mode` is the `training` that it is given."""
        layers = model.layers
        self._visited += len(layers)
        if "input_layers" in model.config:
            return self._call_functional(model, layers, given, outer, mode)
        values = [self._add_input(layers[0], 0)] if given is None else given
        for layer in layers:
            if layer.class_name != INPUT:
                tensors = {input_port(position): value for position, value in enumerate(values)}
                values = self._call(layer, tensors, {}, outer, mode)
        return [(layers[-1].name, value) for value in values]

    def _call_functional(
        self,
        model: Layer,
        layers: Sequence[Layer],
        given: Sequence[int] | None,
        outer: tuple[str, ...],
        mode: Mapping[str, Any],
    ) -> list[tuple[str, int]]:
        by_name = {layer.name: layer for layer in layers}
        results: dict[CallKey, list[int]] = {}
        for position, (_, fed) in enumerate(_leaves(model.config["input_layers"])):
            results[fed.layer, 0] = [
                self._add_input(by_name[fed.layer], position) if given is None else given[position]
            ]
        outputs = list(_leaves(model.config["output_layers"]))
        calls = _numbered_calls(layers, [reference for _, reference in outputs])
        further: dict[tuple[str, int, int], int] = {}

        def source_of(reference: _Reference) -> int:
            made = results[reference.layer, reference.call]
            if reference.output >= len(made) and reference[:3] not in further:
                stand_in = Layer(f"{reference.layer}:{reference.output}", RESULT, {"number": reference.output})
                further[reference[:3]] = self._add(stand_in, outer, {input_port(0): made[-1]})
            source = made[reference.output] if reference.output < len(made) else further[reference[:3]]
            if reference.shape is not None:
                self.shapes[source] = reference.shape
            return source

        for key in _in_order({key: _references(arguments) for key, arguments in calls.items()}):
            tensors = {port: source_of(each) for port, each in calls[key].items() if isinstance(each, _Reference)}
            constants = {port: value for port, value in calls[key].items() if port not in tensors}
            results[key] = self._call(by_name[key[0]], tensors, constants, outer, mode)
        return [
            (path[0] if path and not path[0].isdecimal() else each.layer, source_of(each)) for path, each in outputs
        ]

    def _call(
        self,
        layer: Layer,
        tensors: Mapping[str, int],
        constants: Mapping[str, Any],
        outer: tuple[str, ...],
        mode: Mapping[str, Any],
    ) -> list[int]:
        self._visited += 1
        if self._visited > MAX_CALLS:
            raise ValueError(f"it makes over {MAX_CALLS:,} calls")
        arguments = {**constants, **mode} if self._callers_mode_wins else {**mode, **constants}
        is_random = "Dropout" in layer.class_name or "Gaussian" in layer.class_name
        if is_random and arguments.get("training") is False:
            del arguments["training"]  # Keras 3 writes this default out
        if not layer.is_model:
            self.calls.append(Call(layer, (*outer, layer.name), tensors, arguments))
            return [len(self.calls) - 1]
        given = [source for port, source in tensors.items() if not port.startswith("mask")]
        inner_mode = {key: value for key, value in arguments.items() if key == "training"}
        return [source for _, source in self._call_model(layer, given, (*outer, layer.name), inner_mode)]


def _numbered_calls(layers: Sequence[Layer], outputs: Sequence[_Reference]) -> dict[CallKey, dict[str, Any]]:
    """The arguments of each call. In Keras 2 a nested model's own graph counts as its call 0."""
    arguments = {layer.name: list(map(_arguments, layer.inbound_nodes)) for layer in layers}
    used = [reference[:2] for reference in outputs]
    used += [key for calls in arguments.values() for call in calls for key in _references(call)]
    shifted = {name for name, number in used if number == len(arguments[name])}
    return {
        (name, number): call
        for name, calls in arguments.items()
        for number, call in enumerate(calls, start=int(name in shifted))
    }


def _references(arguments: Mapping[str, Any]) -> list[CallKey]:
    return [(value.layer, value.call) for value in arguments.values() if isinstance(value, _Reference)]


def _arguments(call: Any) -> dict[str, Any]:
    """A call's arguments by port: those without a keyword are numbered."""
    arguments: dict[str, Any] = {}
    position = 0
    for path, value in _leaves(call):
        if all(part.isdecimal() for part in path):
            arguments[input_port(position)] = value
            position += 1
        elif path != ("name",):
            arguments[".".join(path)] = value
    return arguments


def _leaves(data: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The tensors and other values among a call's arguments, or a model's inputs or outputs."""
    data = untupled(data)
    if isinstance(data, dict) and data.get("class_name") == "__keras_tensor__":
        layer, call, output = untupled(data["config"]["keras_history"])
        yield path, _Reference(layer, call, output, _shape(data["config"].get("shape")))
    elif isinstance(data, dict):
        for key in sorted(data):
            yield from _leaves(data[key], path if key in ("args", "kwargs") and not path else (*path, key))
    elif isinstance(data, list) and len(data) in (3, 4) and isinstance(data[0], str) and isinstance(data[1], int):
        yield path, data[2] if data[0] == "_CONSTANT_VALUE" else _Reference(*data[:3])
        yield from _leaves(data[3] if len(data) == 4 else None)  # Keras 2's keywords
    elif isinstance(data, list) and any(isinstance(item, list | dict) for item in data):
        for number, item in enumerate(data):
            yield from _leaves(item, (*path, str(number)))
    elif data is not None:
        yield path, data


def _shape(recorded: Any) -> Shape | None:
    lengths = untupled(recorded)
    if not isinstance(lengths, list):
        return None
    return tuple(length if isinstance(length, int) else -1 for length in lengths)


def _in_order(needs: Mapping[CallKey, Sequence[CallKey]]) -> Iterator[CallKey]:
    """Each call after those that it needs, and otherwise as listed."""
    sorter = TopologicalSorter({key: filter(needs.__contains__, needed) for key, needed in needs.items()})
    sorter.prepare()
    listed = {key: number for number, key in enumerate(needs)}
    ready: list[tuple[int, CallKey]] = []
    while sorter.is_active():
        for key in sorter.get_ready():
            heapq.heappush(ready, (listed[key], key))
        _, key = heapq.heappop(ready)
        yield key
        sorter.done(key)
