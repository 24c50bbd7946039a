"""See the calls in a Keras config as layers, under the op names that a TensorFlow graph has for them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tfinspect.frameworks.keras.calls import INPUT, RESULT, Call
from tfinspect.frameworks.keras.config import Layer, parse_layer, settings_digest, untupled
from tfinspect.frameworks.keras.reading import read_graph
from tfinspect.frameworks.objects.units import Hop, Unit, snake_case
from tfinspect.model.graph import OUTPUT
from tfinspect.model.wiring import ANY_PORT, Step, Wiring, fuse_layers, main_first
from tfinspect.model.words import number_text, sizes_text

Weights = list[tuple[str, str]]
"""Ports and variables."""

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


def layer_view(calls: Sequence[Call], units: Sequence[Unit]) -> Wiring:
    view = _View(units)
    for number, call in enumerate(calls):
        view.add_call(number, call)
    outputs = [view.results[number] for number, call in enumerate(calls) if call.layer.class_name == OUTPUT]
    if len(outputs) > 1:
        view.add(Step("Outputs"), outputs)
    return Wiring(fuse_layers(view.steps), "Keras", partial(read_graph, calls, view.weights))


class _View:
    def __init__(self, units: Sequence[Unit]) -> None:
        self.steps: list[Step] = []
        self.results: list[int] = []
        """For each call, the step that gives its result."""
        self.weights: dict[int, tuple[str, ...]] = {}
        """For each call that has any."""
        self._units: dict[tuple[str, ...], list[tuple[Unit, int]]] = defaultdict(list)
        for unit in units:
            names = tuple(hop.name for hop in unit.hops)
            for depth, name in enumerate(names, 1):
                for key in {names[:depth], ("in", names[0], name), ("anywhere", name)}:
                    self._units[key].append((unit, depth))

    def add(self, step: Step, inputs: Sequence[int]) -> int:
        ordered = len(inputs) > 1 and step.op not in _UNORDERED
        step.inputs = [(str(port) if ordered else ANY_PORT, source) for port, source in enumerate(inputs)]
        step.nodes = [len(self.results)]
        self.steps.append(step)
        return len(self.steps) - 1

    def add_call(self, number: int, call: Call) -> None:
        layer = call.layer
        inputs = [self.results[source] for source in call.tensors.values()]
        kind = layer.class_name.removesuffix("1D").removesuffix("2D").removesuffix("3D")
        if kind == INPUT:
            result = self.add(_input_step(layer), [])
        elif kind == "Flatten" and layer.config.get("data_format") == "channels_first":
            result = self.add(Step("Transpose", is_reshaped=True), inputs)
        elif inputs and (kind in (RESULT, OUTPUT) or kind.endswith(_TRANSPARENT)):
            result = inputs[0]
            self.steps[result].is_reshaped |= kind in ("Flatten", "Reshape")
        else:
            result = self._add_with_weights(number, call, inputs)
        self.results.append(result)

    def _add_with_weights(self, number: int, call: Call, inputs: list[int]) -> int:
        layer, units = call.layer, self._units_of(call.path)
        weights = [(_port(unit.hops[depth:], each.part), each.name) for unit, depth in units for each in unit.weights]
        if weights:
            self.weights[number] = tuple(name for _, name in main_first(weights))
        cells = _cells(layer)
        if cells and len(cells) == len(units):
            for cell, (unit, _) in zip(cells, units, strict=True):
                inputs = [self._add_layer(cell, [(each.part, each.name) for each in unit.weights], inputs)]
            return inputs[0]
        if layer.class_name == "Bidirectional":
            return self._add_both_directions(parse_layer(layer.config["layer"]), weights, inputs)
        if layer.class_name == "TimeDistributed":
            layer = parse_layer(layer.config["layer"])._replace(name=layer.name)
        return self._add_layer(layer, weights, inputs)

    def _units_of(self, path: tuple[str, ...]) -> list[tuple[Unit, int]]:
        """Each with the number of its hops that lead to the layer. Some formats leave out the models in between."""
        keys = path, ("in", path[0], path[-1]), ("anywhere", path[-1])
        return next((self._units[key] for key in keys if key in self._units), [])

    def _add_both_directions(self, layer: Layer, weights: Weights, inputs: list[int]) -> int:
        sides = []
        for direction, source in (("forward/", inputs), ("backward/", [self.add(Step("ReverseV2"), inputs[:1])])):
            own = [(port.removeprefix(direction), name) for port, name in weights if port.startswith(direction)]
            sides.append(self._add_layer(layer, own, source))
        return self.add(Step("Concat"), sides)

    def _add_layer(self, layer: Layer, weights: Weights, inputs: list[int]) -> int:
        op, activation = usual_op(layer.class_name), activation_op(layer.config.get("activation"))
        if op == "Activation":
            op, activation = activation, ""
        if not op:
            return inputs[0]
        step = _layer_step(op, layer, weights)
        ports = dict(weights)
        if op.startswith("SeparableConv") and ports.keys() >= {"depthwise_kernel", "pointwise_kernel"}:
            depthwise = Step("DepthwiseConv2D", weights=[("kernel", ports.pop("depthwise_kernel"))])
            depthwise.settings, step.settings = step.settings, {}
            inputs = [self.add(depthwise, inputs)]
            step.op, step.weights = "Conv2D", [("kernel", ports.pop("pointwise_kernel")), *ports.items()]
        result = self.add(step, inputs)
        return self.add(Step(activation), [result]) if activation and op not in _RECURRENT else result


def usual_op(class_name: str) -> str:
    return _OPS.get(class_name, class_name)


def _input_step(layer: Layer) -> Step:
    shape = layer.config["shape"]
    step = Step("Placeholder", detail=layer.config["position"])
    step.width = shape[-1] if shape and isinstance(shape[-1], int) else None
    if not layer.name.startswith(("input", "keras_tensor")) and not layer.name.endswith("_input"):
        step.names = [layer.name]
    return step


def _layer_step(op: str, layer: Layer, weights: Weights) -> Step:
    config = layer.config
    step = Step(op, weights=main_first(weights), settings=usual_settings(config), layer=layer.name)
    step.detail = settings_digest(config)
    step.channels_first = config.get("data_format") == "channels_first"
    step.vocabulary = _vocabulary(config)
    if op == "Concat":
        step.axis = config.get("axis")
    if op == "Transpose":
        step.order = tuple(untupled(config.get("dims")) or (0,))
    if Hop(name=layer.name, kind=snake_case(layer.class_name)).named_by_user:
        step.names = [layer.name]
    return step


def usual_settings(config: Mapping[str, Any]) -> dict[str, str]:
    """Those that a TensorFlow graph shows too."""
    settings = {}
    for name in ("pool_size", "strides", "dilation_rate"):
        if sizes := untupled(config.get(name)):
            settings[name] = sizes_text(sizes if isinstance(sizes, list) else [sizes])
    if config.get("padding") in ("same", "valid"):
        settings["padding"] = config["padding"]
    if isinstance(config.get("epsilon"), float):
        settings["epsilon"] = number_text(config["epsilon"])
    return settings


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


def activation_op(spelling: Any) -> str:
    """The op that an activation's name stands for: `leaky_relu` is `LeakyRelu`."""
    if isinstance(spelling, dict):
        spelling = spelling["config"] if isinstance(spelling.get("config"), str) else spelling.get("class_name")
    name = "" if spelling in (None, "linear") else str(spelling)
    name = name.title().replace("_", "") if name.islower() else name
    return usual_op(name)
