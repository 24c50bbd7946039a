"""The exact computation in a Keras config: one op for each call of a layer, with nested models opened up."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tfinspect.frameworks.keras.config import MAX_CALLS, Layer, parse_layer
from tfinspect.frameworks.keras.keras_model import MALFORMED_CONFIG, KerasModel
from tfinspect.inspection.graphs.computation import LONGEST_TEXT, OUTPUT, Computation, Op, fingerprint, input_port
from tfinspect.inspection.graphs.keras_spellings import respell
from tfinspect.model.errors import InputError
from tfinspect.model.words import some

_INPUT, _SHARED_WEIGHTS = "InputLayer", "Weights"
_COPY = ""  # the kind of an op that stands in for another until all are linked
_UNORDERED = frozenset({"Add", "Multiply", "Average", "Maximum", "Minimum"})
_WITHOUT_EFFECT = frozenset(
    "name trainable seed module registered_name shared_object_id build_config batch_input_shape input_shape".split()
)
_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")


class _Reference(NamedTuple):
    layer: str
    call: int
    output: int


def keras_computation(keras: KerasModel) -> Computation:
    try:
        return _Reader(keras).read()
    except MALFORMED_CONFIG as error:
        raise InputError(f"{keras.origin} has a model config that cannot be followed. Save the model again.") from error


def layer_calls(computation: Computation) -> Computation:
    """Without the outputs and shared weights, which come last."""
    calls = [op for op in computation.ops if op.kind not in (OUTPUT, _SHARED_WEIGHTS)]
    return Computation([replace(op, inputs=[each for each in op.inputs if each[1] < len(calls)]) for op in calls])


def untupled(data: Any) -> Any:
    """A tuple as a list. Each generation of Keras marks them in its own way."""
    if not isinstance(data, dict) or data.get("class_name") != "__tuple__":
        return data
    held = data.get("items", data.get("config"))
    return held.get("value") if isinstance(held, dict) else held


def _leaves(data: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The tensors and other values among a call's arguments, or a model's inputs or outputs."""
    data = untupled(data)
    if isinstance(data, dict) and data.get("class_name") == "__keras_tensor__":
        yield path, _Reference(*untupled(data["config"]["keras_history"]))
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


def _arguments(call: Any) -> dict[str, Any]:
    """A call's arguments by port: those without a keyword are numbered."""
    arguments: dict[str, Any] = {}
    positions = 0
    for path, value in _leaves(call):
        is_positional = all(part.isdecimal() for part in path)
        arguments[input_port(positions) if is_positional else ".".join(path)] = value
        positions += is_positional
    return {port: value for port, value in arguments.items() if port != "name"}


def _settings(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in zip(config, map(untupled, config.values()), strict=True):
        if key in _WITHOUT_EFFECT or key.endswith(_FOR_TRAINING) or value is None:
            continue
        if key == "dtype" and isinstance(value, dict):
            value = value["config"].get("name", value)
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            value = {str(number): item for number, item in enumerate(value)}
        if isinstance(value, dict):
            yield from _settings(value, prefix if key == "config" else f"{prefix}{key}.")
        else:
            yield prefix + key, _text(value)


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)
    return text if len(text) <= LONGEST_TEXT else fingerprint(text.encode(errors="replace"))


def _listed_layers(model: Any) -> list[Any]:
    return list(model["config"] if isinstance(model["config"], list) else model["config"]["layers"])


class _Reader:
    def __init__(self, keras: KerasModel) -> None:
        self._config = keras.config
        self._callers_mode_wins = keras.generation >= 3
        self._weighted = {hop.name for unit in keras.parts.units if unit.weights for hop in unit.hops}
        self._computation = Computation()
        self._calls: dict[object, list[int]] = defaultdict(list)  # of each layer that has weights
        self._custom: dict[str, None] = {}

    def read(self) -> Computation:
        outputs = self._call_model(self._config, None, "", {})
        for number, (name, source) in enumerate(outputs):
            self._add(Op(name, OUTPUT, {"position": str(number)}, [(input_port(0), source)]))
        for calls in self._calls.values():
            if len(calls) > 1:
                weights = self._add(Op(self._computation.ops[calls[0]].name, _SHARED_WEIGHTS))
                for call in calls:
                    self._computation.ops[call].inputs.append(("weights", weights))
        unseen = [f"The code of {some(list(self._custom))} is not in the file."] * bool(self._custom)
        respell(ops := _without_copies(self._computation.ops))
        return Computation(ops, unseen)

    def _add(self, op: Op) -> int:
        if len(self._computation.ops) > 4 * MAX_CALLS:
            raise ValueError("the model has too many layers")
        return self._computation.add(op)

    def _call_model(
        self, model: Any, given: list[int] | None, scope: str, mode: dict[str, Any]
    ) -> list[tuple[str, int]]:
        """Returns each output under the name that a loss knows it by. `mode` is the `training` that it is given."""
        if "input_layers" in model["config"]:
            return self._call_functional(model, given, scope, mode)
        layers = _listed_layers(model)
        values = [self._add_input(parse_layer(layers[0]), 0)] if given is None else given
        for data in layers:
            if data["class_name"] != _INPUT:
                values = self._call(data, {input_port(n): each for n, each in enumerate(values)}, scope, mode, {})
        return [(parse_layer(layers[-1]).name, each) for each in values]

    def _call_functional(
        self, model: Any, given: list[int] | None, scope: str, mode: dict[str, Any]
    ) -> list[tuple[str, int]]:
        layers = {parse_layer(data).name: data for data in _listed_layers(model)}
        stand_ins: dict[_Reference, int] = defaultdict(lambda: self._add(Op("", _COPY)))
        results: dict[tuple[str, int], list[int]] = {}
        for number, (_, fed) in enumerate(_leaves(model["config"]["input_layers"])):
            source = self._add_input(parse_layer(layers[fed.layer]), number) if given is None else given[number]
            results[fed.layer, 0] = [source]
        for name, data in layers.items():
            for number, call in enumerate(data.get("inbound_nodes") or []):
                arguments = _arguments(call)
                tensors = {port: stand_ins[each] for port, each in arguments.items() if isinstance(each, _Reference)}
                constants = {port: each for port, each in arguments.items() if port not in tensors}
                results[name, number] = self._call(data, tensors, scope, mode, constants)
        outputs = [
            (path[0] if path and not path[0].isdecimal() else each.layer, stand_ins[each])
            for path, each in _leaves(model["config"]["output_layers"])
        ]
        self._link(stand_ins, results)
        return outputs

    def _link(self, stand_ins: dict[_Reference, int], results: dict[tuple[str, int], list[int]]) -> None:
        # A nested model's own graph counts as its call 0 in Keras 2.
        shifted = {each.layer for each in stand_ins if each[:2] not in results}
        for (layer, call, output), number in stand_ins.items():
            sources, op = results[layer, call - (layer in shifted)], self._computation.ops[number]
            op.inputs = [(input_port(0), sources[min(output, len(sources) - 1)])]
            if output >= len(sources):
                op.name, op.kind, op.settings = f"{layer}:{output}", "Result", {"number": str(output)}

    def _add_input(self, layer: Layer, position: int) -> int:
        shape = layer.config.get("batch_shape") or layer.config.get("batch_input_shape")
        own = {"dtype": layer.config.get("dtype"), "shape": shape, "position": position}
        return self._add(Op(layer.name if layer.class_name == _INPUT else "input", _INPUT, dict(_settings(own))))

    def _call(
        self, data: Any, tensors: dict[str, int], scope: str, mode: dict[str, Any], constants: dict[str, Any]
    ) -> list[int]:
        layer = parse_layer(data)
        constants = constants | mode if self._callers_mode_wins else mode | constants
        if constants.get("training") is False and any(word in layer.class_name for word in ("Dropout", "Gaussian")):
            del constants["training"]  # Keras 3 writes this default out
        if layer.is_model:
            given = [source for port, source in tensors.items() if not port.startswith("mask")]
            inner = {key: value for key, value in constants.items() if key == "training"}
            return [source for _, source in self._call_model(data, given, f"{scope}{layer.name}/", inner)]
        settings = dict(_settings(layer.config)) | {port: _text(value) for port, value in constants.items()}
        unordered = layer.class_name in _UNORDERED and not any(port.startswith("input") for port in constants)
        inputs = [(input_port(0, True) if unordered else port, source) for port, source in tensors.items()]
        number = self._add(Op(scope + layer.name, layer.class_name, settings, inputs))
        if layer.name in self._weighted:
            self._calls[data.get("shared_object_id", scope + layer.name)].append(number)
        if _is_custom(data):
            self._custom[layer.name] = None
        return [number]


def _is_custom(data: Any) -> bool:
    module = data.get("module", "keras") or ""
    return ">" in data["class_name"] or data["class_name"] == "Lambda" or not module.startswith(("keras", "tf_keras"))


def _without_copies(ops: list[Op]) -> list[Op]:
    numbers = {old: new for new, old in enumerate(number for number, op in enumerate(ops) if op.kind != _COPY)}

    def origin(number: int) -> int:
        for _ in ops:  # bounded, since a file may hold a cycle
            if number in numbers:
                break
            number = ops[number].inputs[0][1]
        return numbers[number]

    for op in map(ops.__getitem__, numbers):
        op.inputs = [(port, origin(source)) for port, source in op.inputs]
    return [ops[number] for number in numbers]
