"""Describe the calls of a live Keras model's layers, in the terms that a graph's calls have too."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from tfinspect.frameworks.keras.layer_view import activation_op, usual_op, usual_settings
from tfinspect.frameworks.keras.reading import config_settings
from tfinspect.frameworks.variables import as_array, is_stock, label_of, own_weights, shape_of
from tfinspect.model.recording import Call, Weight
from tfinspect.model.words import number_text

type Repeat = Callable[[Sequence[Any]], Sequence[Any]]

_NO_BEARING = ("dtype", "momentum", "rate", "dropout", "unit_forget_bias", "implementation", "unroll", "data_format")
_FUNCTIONS = {"__operators__.add": "Add", "concat": "Concat", "reduce_mean": "Mean"}


def is_recorded_whole(layer: Any) -> bool:
    return is_stock(type(layer)) and not hasattr(layer, "layers")


class Describer:
    def __init__(self, layers: Sequence[Any]) -> None:
        self._weights: dict[int, Weight] = {}
        self._namesakes = Counter(layer.name for layer in layers)
        self._holders = {id(inner): layer for layer in layers for inner in layer._flatten_layers(False, False)}

    def name_of(self, layer: Any) -> str:
        """Its own name, after that of the layer around it if others have the same."""
        holder = self._holders.get(id(layer))
        if self._namesakes[layer.name] < 2 or holder is None:
            return str(layer.name)
        return f"{self.name_of(holder)}/{layer.name}"

    def weights(self, variables: Iterable[Any]) -> tuple[Weight, ...]:
        found = []
        for variable in variables:
            if id(variable) not in self._weights:
                shape = shape_of(variable) or ()
                self._weights[id(variable)] = Weight(label_of(variable), shape, partial(as_array, variable))
            found.append(self._weights[id(variable)])
        return tuple(found)

    def call(self, layer: Any, sources: tuple[int, ...], repeat: Repeat, arguments: Mapping[str, Any]) -> Call:
        """`arguments` are its keywords."""
        config = _config(layer)
        weights = self.weights(getattr(layer, "weights", ()))
        call = Call(
            self.name_of(layer), type(layer).__name__, _usual_op(layer, config), sources, repeat, sources, weights
        )
        settings = {name: text for name, text in config_settings(config) if not name.endswith(_NO_BEARING)}
        settings.pop("epsilon", None)  # which counts only if it is a number
        settings |= usual_settings(config)
        for name in ("alpha", "negative_slope"):
            if isinstance(config.get(name), float):
                settings["negative_slope"] = number_text(config[name])
        if callable(activation := getattr(layer, "activation", None)) and not hasattr(layer, "cell"):
            call.activation = activation_op(getattr(activation, "__name__", type(activation).__name__))
            settings = {name: text for name, text in settings.items() if not name.startswith("activation")}
        if call.op == "Activation":
            call.usual_op, call.activation = call.activation or "Identity", None
        if hasattr(layer, "moving_variance"):
            call.statistics = self.weights([layer.moving_mean, layer.moving_variance])
        settings["training"] = str(arguments.get("training") is True).lower()
        if "go_backwards" in config:
            settings["mask"] = "none" if arguments.get("mask") is None else "given"
        call.settings = settings
        return call

    def code(self, layer: Any, sources: tuple[int, ...], repeat: Repeat, needs: tuple[int, ...]) -> Call:
        weights = self.weights(own_weights(layer))
        return Call(self.name_of(layer), type(layer).__name__, "Code", sources, repeat, needs, weights, is_code=True)


def _config(layer: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(layer.get_config(), default=str)))
    except Exception:  # a custom layer need not have one
        return {}


def _usual_op(layer: Any, config: dict[str, Any]) -> str:
    """By the nearest of Keras's own classes."""
    stock = next(each.__name__ for each in type(layer).__mro__ if is_stock(each))
    if any(each.__name__ == "Embedding" for each in type(layer).__mro__):
        return usual_op("Embedding")
    if stock == "TFOpLambda":
        function = str(config.get("function")).removeprefix("math.").removeprefix("nn.")
        return _FUNCTIONS.get(function) or activation_op(function)
    if stock == "ReLU" and config.get("negative_slope"):
        return "LeakyRelu"
    if stock == "ReLU" and config.get("max_value") == 6:
        return "Relu6"
    return usual_op(type(layer).__name__ if stock == "Layer" else stock)
