"""The wiring in a Keras 1, 2 or 3 model config. The config is only read as data, so no code in it runs."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from tfinspect.frameworks.objects.units import Hop, Unit, snake_case
from tfinspect.model.wiring import ANY_PORT, Step, Wiring, main_first

MAX_CALLS = 200_000
_MAX_RESERVED = 1_000_000
_OPS = {
    **dict.fromkeys(["Dense", "EinsumDense"], "MatMul"),
    **dict.fromkeys(["Conv1D", "Conv2D", "Convolution1D", "Convolution2D"], "Conv2D"),
    **dict.fromkeys(["MaxPooling1D", "MaxPooling2D"], "MaxPool"),
    **dict.fromkeys(["AveragePooling1D", "AveragePooling2D"], "AvgPool"),
    **dict.fromkeys(["GlobalAveragePooling1D", "GlobalAveragePooling2D"], "Mean"),
    **dict.fromkeys(["GlobalMaxPooling1D", "GlobalMaxPooling2D"], "Max"),
    "Deconvolution2D": "Conv2DTranspose",
    "BatchNormalization": "BatchNorm",
    "Embedding": "Gather",
    "Multiply": "Mul",
    "Subtract": "Sub",
    "Concatenate": "Concat",
    "Permute": "Transpose",
    "ZeroPadding2D": "Pad",
    "ReLU": "Relu",
    "LeakyReLU": "LeakyRelu",
    "ELU": "Elu",
    "CuDNNLSTM": "LSTM",
    "CuDNNGRU": "GRU",
    "GroupQueryAttention": "GroupedQueryAttention",
    "Silu": "Swish",
}
_UNORDERED = frozenset({"Add", "Mul", "Average", "Maximum", "Minimum"})
_TRANSPARENT = ("Dropout", "Flatten", "Reshape", "Identity", "Cast", "GaussianNoise", "Squeeze", "ExpandDims")
_RECURRENT = frozenset({"LSTM", "GRU", "SimpleRNN", "RNN"})
_NOT_SETTINGS = (
    "name",
    "trainable",
    "dtype",
    "initializer",
    "regularizer",
    "constraint",
    "shape",
    "seed",
    "_config",
    "input_dim",
)


class Layer(NamedTuple):
    name: str
    class_name: str
    config: dict[str, Any]
    calls: list[list[tuple[str, int, int]]]  # for each call, its arguments: layer, call and output

    @property
    def is_model(self) -> bool:
        return isinstance(self.config.get("layers"), list)

    @property
    def layers(self) -> "list[Layer]":
        return [parse_layer(each) for each in self.config["layers"]] if self.is_model else []


def parse_layer(data: Any) -> Layer:
    config = data["config"]
    config = {"layers": config} if isinstance(config, list) else dict(config)  # Keras 1's Sequential
    calls = [list(_references(node)) for node in data.get("inbound_nodes") or []]
    return Layer(
        str(data.get("name") or config.get("name", "")), str(data["class_name"]).rpartition(">")[2], config, calls
    )


def _references(data: Any) -> Iterator[tuple[str, int, int]]:
    if isinstance(data, dict):
        for value in [data["keras_history"]] if "keras_history" in data else (data[key] for key in sorted(data)):
            yield from _references(value)
    elif isinstance(data, list):
        if len(data) in (3, 4) and isinstance(data[0], str) and all(isinstance(number, int) for number in data[1:3]):
            yield data[0], data[1], data[2]
        for item in data:
            yield from _references(item)


def class_paths(outer: Layer, prefix: str = "") -> Iterator[tuple[str, Layer]]:
    """Every layer that a config shows, in Keras's order, under the path that `.weights.h5` stores it at."""
    for step, layer in _inner_layers(outer):
        yield prefix + step, layer
        yield from class_paths(layer, f"{prefix}{step}/")


def _inner_layers(outer: Layer) -> Iterator[tuple[str, Layer]]:
    """Those in a list go by their class, and a counter for that class."""
    config = outer.config
    if outer.class_name == "Bidirectional":
        yield "forward_layer", parse_layer(config["layer"])
        yield "backward_layer", parse_layer(config.get("backward_layer") or config["layer"])
    elif attribute := {"TimeDistributed": "layer", "RNN": "cell"}.get(outer.class_name):
        yield attribute, parse_layer(config[attribute])
    stacked = outer.class_name == "StackedRNNCells"
    seen: Counter[str] = Counter()
    for layer in map(parse_layer, config["cells"]) if stacked else outer.layers:
        kind = snake_case(layer.class_name)
        yield f"{'cells' if stacked else 'layers'}/{kind}" + f"_{seen[kind]}" * bool(seen[kind]), layer
        seen[kind] += 1


def settings_digest(config: dict[str, Any]) -> int:
    """A hash of what affects a layer's result."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: cleaned(item)
                for key, item in value.items()
                if not str(key).endswith((*_NOT_SETTINGS, "_id")) or key == "class_name"
            }
        return [cleaned(item) for item in value] if isinstance(value, list | tuple) else value

    return hash(
        json.dumps(
            cleaned(config), sort_keys=True, default=lambda value: getattr(value, "__name__", type(value).__name__)
        )
    )


def config_wiring(model: Layer, units: Sequence[Unit]) -> Wiring | None:
    """None if the config does not account for every weight, as for a subclassed model."""
    if not model.is_model:
        return None
    builder = _Builder(units)
    outputs = builder.call_model(model, None, ())
    if len(outputs) > 1:
        builder.add(Step("Outputs"), outputs)
    wiring = Wiring.from_ops(builder.steps)
    accounted = all(weight.name in wiring.uses for unit in units if unit.hops for weight in unit.weights)
    return wiring if accounted else None


class _Builder:
    def __init__(self, units: Sequence[Unit]) -> None:
        self.steps: list[Step] = []
        self._calls = 0
        self._units: dict[tuple[str, ...], list[tuple[Unit, int]]] = defaultdict(list)
        for unit in units:
            names = tuple(hop.name for hop in unit.hops)
            for depth, name in enumerate(names, 1):
                for key in {names[:depth], ("in", names[0], name), ("anywhere", name)}:
                    self._units[key].append((unit, depth))

    def add(self, step: Step, inputs: Sequence[int]) -> int:
        ordered = len(inputs) > 1 and step.op not in _UNORDERED
        step.inputs = [(str(port) if ordered else ANY_PORT, source) for port, source in enumerate(inputs)]
        self.steps.append(step)
        return len(self.steps) - 1

    def call_model(self, model: Layer, inputs: list[int] | None, outer: tuple[str, ...]) -> list[int]:
        layers = model.layers
        if "input_layers" not in model.config:
            first = Step("Placeholder", width=_input_width(layers[0]) if layers else None)
            values = [self.add(first, [])] if inputs is None else inputs
            for layer in layers:
                values = self._call(layer, values, outer)
            return values
        results: dict[tuple[str, int], list[int]] = {}
        for number, (name, _, _) in enumerate(_references(model.config["input_layers"])):
            step = Step("Placeholder", names=[name] * (not name.startswith(("input", "keras_tensor"))), detail=number)
            step.width = next((_input_width(layer) for layer in layers if layer.name == name), None)
            results[name, 0] = [self.add(step, [])] if inputs is None else inputs[number : number + 1]
        outputs = list(_references(model.config["output_layers"]))
        last_call: dict[str, int] = defaultdict(int)
        for name, number, _ in (*outputs, *(each for layer in layers for call in layer.calls for each in call)):
            last_call[name] = max(last_call[name], number)
        # A nested model's own graph counts as its call 0 in Keras 2.
        calls = {
            (layer.name, number + (last_call[layer.name] == len(layer.calls))): (layer, call)
            for layer in layers
            for number, call in enumerate(layer.calls)
        }

        def values_of(references: Sequence[tuple[str, int, int]]) -> list[int]:
            return [results[name, call][min(output, len(results[name, call]) - 1)] for name, call, output in references]

        for made in _in_order({made: [each[:2] for each in call] for made, (_, call) in calls.items()}):
            results[made] = self._call(calls[made][0], values_of(calls[made][1]), outer)
        return values_of(outputs)

    def _call(self, layer: Layer, inputs: list[int], outer: tuple[str, ...]) -> list[int]:
        self._calls += 1 + len(layer.config["layers"] if layer.is_model else ())
        if self._calls > MAX_CALLS:
            raise ValueError("the model has too many layers")
        path = (*outer, layer.name)
        if layer.is_model:
            return self.call_model(layer, inputs, path)
        if layer.class_name == "Flatten" and layer.config.get("data_format") == "channels_first":
            return [self.add(Step("Transpose", is_reshaped=True), inputs)]
        if layer.class_name in ("Flatten", "Reshape"):
            self.steps[inputs[0]].is_reshaped = True
        if layer.class_name == "InputLayer" or layer.class_name.removesuffix("1D").removesuffix("2D").endswith(
            _TRANSPARENT
        ):
            return inputs
        found = (
            self._units.get(path)
            or self._units.get(("in", path[0], layer.name))
            or self._units.get(("anywhere", layer.name), [])
        )
        weights = [
            (_port(unit.hops[depth:], weight.part), weight.name) for unit, depth in found for weight in unit.weights
        ]
        if (cells := _cells(layer)) and len(cells) == len(found):
            for cell, (unit, _) in zip(cells, found, strict=True):
                inputs = [self._add_layer(cell, [(weight.part, weight.name) for weight in unit.weights], inputs)]
            return inputs
        inner = (
            parse_layer(layer.config["layer"]) if layer.class_name in ("TimeDistributed", "Bidirectional") else layer
        )
        if layer.class_name != "Bidirectional":
            return [self._add_layer(inner._replace(name=layer.name), weights, inputs)]
        sides = []
        for direction, source in (("forward/", inputs), ("backward/", [self.add(Step("ReverseV2"), inputs[:1])])):
            own = [(port.removeprefix(direction), name) for port, name in weights if port.startswith(direction)]
            sides.append(self._add_layer(inner, own, source))
        return [self.add(Step("Concat"), sides)]

    def _add_layer(self, layer: Layer, weights: list[tuple[str, str]], inputs: list[int]) -> int:
        op, activation = _OPS.get(layer.class_name, layer.class_name), _activation(layer.config.get("activation"))
        if op == "Activation":
            op, activation = activation, ""
        if not op:
            return inputs[0]
        strides = layer.config.get("strides") or 1
        step = Step(op, weights=main_first(weights), detail=settings_digest(layer.config), layer=layer.name)
        step.stride = max(map(int, strides)) if isinstance(strides, list) else int(strides)
        step.channels_first = layer.config.get("data_format") == "channels_first"
        step.axis = layer.config.get("axis") if op == "Concat" else None
        step.order = tuple(layer.config.get("dims") or (0,)) if op == "Transpose" else ()
        step.vocabulary = _vocabulary(layer.config)
        step.names = [layer.name] * Hop(name=layer.name, kind=snake_case(layer.class_name)).named_by_user
        if op.startswith("SeparableConv"):
            ports = dict(weights)
            inputs = [
                self.add(
                    Step("DepthwiseConv2D", weights=[("kernel", ports.pop("depthwise_kernel"))], stride=step.stride),
                    inputs,
                )
            ]
            step.op, step.stride, step.weights = (
                "Conv2D",
                1,
                [("kernel", ports.pop("pointwise_kernel")), *ports.items()],
            )
        result = self.add(step, inputs)
        return self.add(Step(activation), [result]) if activation and op not in _RECURRENT else result


def _in_order(needs: dict[tuple[str, int], list[tuple[str, int]]]) -> Iterator[tuple[str, int]]:
    """Each call after those that it needs, and otherwise as listed."""
    sorter = TopologicalSorter({made: filter(needs.__contains__, needed) for made, needed in needs.items()})
    sorter.prepare()
    listed = {made: number for number, made in enumerate(needs)}
    ready: list[tuple[int, tuple[str, int]]] = []
    while sorter.is_active():
        for made in sorter.get_ready():
            heapq.heappush(ready, (listed[made], made))
        yield (made := heapq.heappop(ready)[1])
        sorter.done(made)


def _cells(layer: Layer) -> list[Layer]:
    """The stock cells in an `RNN`, as the layers that they amount to. Nothing if it has another kind."""
    if layer.class_name != "RNN":
        return []
    cell = parse_layer(layer.config["cell"])
    cells = list(map(parse_layer, cell.config["cells"])) if cell.class_name == "StackedRNNCells" else [cell]
    kinds = [each.class_name.removesuffix("Cell") for each in cells]
    if not _RECURRENT.issuperset(kinds):
        return []
    return [each._replace(class_name=kind, name=layer.name) for each, kind in zip(cells, kinds, strict=True)]


def _input_width(layer: Layer) -> int | None:
    shape = layer.config.get("batch_shape") or layer.config.get("batch_input_shape")
    shape = shape.get("items") if isinstance(shape, dict) else shape
    return shape[-1] if shape and isinstance(shape[-1], int) else None


def _vocabulary(config: dict[str, Any]) -> tuple[str, ...]:
    """The words that a lookup layer was given, after stand-ins for the ids that it reserves."""
    words = config.get("vocabulary")
    words = words.get("config", {}).get("value") if isinstance(words, dict) else words
    if not isinstance(words, list) or not words:
        return ()
    mask, unknown = config.get("mask_token", ""), config.get("oov_token", "[UNK]")
    reserved = [mask] if mask is not None and config.get("output_mode") == "int" else []
    reserved += [unknown] * min(int(config.get("num_oov_indices", 1)), _MAX_RESERVED)
    own = words[len(reserved) :] if words[: len(reserved)] == reserved else words
    return (*(f"\0{number}" for number in range(len(reserved))), *map(str, own))


def _port(inner: Sequence[Hop], part: str) -> str:
    return "/".join([*(hop.attribute or str(hop.place) for hop in inner), part])


def _activation(spelling: Any) -> str:
    """The op that an activation's name stands for: `leaky_relu` is `LeakyRelu`."""
    if isinstance(spelling, dict):
        spelling = spelling["config"] if isinstance(spelling.get("config"), str) else spelling.get("class_name")
    name = "" if spelling in (None, "linear") else str(spelling)
    name = name.title().replace("_", "") if name.islower() else name
    return _OPS.get(name, name)
