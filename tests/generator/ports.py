"""Port a model with up to three planted slips, and judge whether `trace` names just their layers."""

import functools
import random
import re
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np

import tfinspect
from tests.generator.port_models import ARCHITECTURES, PORT_FORMS, REFERENCE_FORMS, reference

layers = keras.layers
PORTS_OF_EACH = 6  # of one architecture in one form; the first is faithful
NORMS = (layers.BatchNormalization, layers.LayerNormalization)
POOLINGS = {"MaxPooling2D": "AveragePooling2D", "GlobalAveragePooling2D": "GlobalMaxPooling2D"}
POOLINGS |= {"AveragePooling2D": "MaxPooling2D", "GlobalAveragePooling1D": "GlobalMaxPooling1D"}


class Slip(NamedTuple):
    """Each function changes one thing about the layer."""

    applies: Callable
    config: Callable = lambda config: {}
    weights: Callable = lambda values: values
    call: Callable = lambda layer, *arguments, **options: layer(*arguments, **options)
    class_name: Callable = lambda name: name


def activation_of(layer):
    is_cell = isinstance(layer, layers.RNN | layers.Bidirectional)
    name = "relu" if isinstance(layer, layers.ReLU) else layer.get_config().get("activation", "linear")
    return "" if is_cell or name == "linear" else name


def has_kernel(layer):
    return isinstance(layer, layers.Conv2D | layers.DepthwiseConv2D | layers.Dense | layers.MultiHeadAttention)


def is_first(layer):
    sources = [tensor._keras_history.operation for tensor in layer._inbound_nodes[0].input_tensors]
    return len(sources) == 1 and isinstance(sources[0], layers.InputLayer) and sources[0].dtype == "float32"


def is_square(layer):
    return isinstance(layer, layers.Dense | layers.Conv2D) and layer.kernel.shape[0] == layer.kernel.shape[1] > 1


def redrawn(value):
    return np.random.default_rng(0).normal(value.mean(), value.std(), value.shape)


def gates_exchanged(value, gates):
    first, second, *rest = np.split(value, gates, -1)
    return np.concatenate([second, first, *rest], -1)


def before(extra):
    return lambda layer, x: layer(extra(f"{layer.name}_before")(x))


SLIPS = {
    "epsilon": Slip(
        lambda layer: isinstance(layer, NORMS),
        config=lambda config: {"epsilon": 1e-5 if config["epsilon"] == 1e-3 else 1e-3},
    ),
    "another activation": Slip(
        lambda layer: activation_of(layer) and not isinstance(layer, layers.ReLU),
        config=lambda config: {"activation": "elu"},
    ),
    "leaky activation": Slip(lambda layer: isinstance(layer, layers.ReLU), config=lambda _: {"negative_slope": 0.1}),
    "no activation in a layer": Slip(
        lambda layer: layer.weights and activation_of(layer), config=lambda _: {"activation": "linear"}
    ),
    "activation left out": Slip(lambda layer: not layer.weights and activation_of(layer), call=lambda layer, x: x),
    "activation added": Slip(
        lambda layer: isinstance(layer, layers.Dense | layers.Conv2D) and not activation_of(layer),
        config=lambda _: {"activation": "tanh"},
    ),
    "approximate gelu": Slip(
        lambda layer: activation_of(layer) == "gelu",
        config=lambda _: {"activation": functools.partial(keras.activations.gelu, approximate=True)},
    ),
    "padding on the other side": Slip(
        lambda layer: isinstance(layer, layers.ZeroPadding2D),
        config=lambda config: {"padding": [(sum(pair), 0) for pair in config["padding"]]},
    ),
    "dilation": Slip(
        lambda layer: is_square(layer) and getattr(layer, "padding", "") == "same" and layer.strides == (1, 1),
        config=lambda _: {"dilation_rate": 2},
    ),
    "another pooling": Slip(
        lambda layer: type(layer).__name__ in POOLINGS and getattr(layer, "pool_size", 0) != (1, 1),
        class_name=POOLINGS.get,
    ),
    "other weights": Slip(
        lambda layer: has_kernel(layer) or isinstance(layer, layers.Embedding | layers.RNN | layers.Bidirectional),
        weights=lambda values: [redrawn(values[0]), *values[1:]],
    ),
    "transposed kernel": Slip(is_square, weights=lambda values: [values[0].swapaxes(0, 1), *values[1:]]),
    "bias not loaded": Slip(
        lambda layer: isinstance(layer, layers.Dense | layers.Conv2D) and layer.use_bias,
        weights=lambda values: [values[0], 0 * values[1]],
    ),
    "statistics not loaded": Slip(
        lambda layer: isinstance(layer, layers.BatchNormalization),
        weights=lambda values: [*values[:-2], 0 * values[-2], 0 * values[-1] + 1],
    ),
    "gates in another order": Slip(
        lambda layer: isinstance(layer, layers.LSTM | layers.GRU),
        weights=lambda values: [gates_exchanged(each, values[1].shape[1] // values[1].shape[0]) for each in values],
    ),
    "hard sigmoid": Slip(
        lambda layer: isinstance(layer, layers.LSTM | layers.GRU),
        config=lambda _: {"recurrent_activation": "hard_sigmoid"},
    ),
    "operands in another order": Slip(
        lambda layer: isinstance(layer, layers.Concatenate), call=lambda layer, inputs: layer(inputs[::-1])
    ),
    "shortcut left out": Slip(
        lambda layer: isinstance(layer, layers.Add) and layer.name != "embedded" and not has_own_branches(layer),
        call=lambda layer, inputs: max(inputs, key=depth_of),
    ),
    "input scaled": Slip(is_first, call=before(lambda name: layers.Rescaling(0.5, 0.1, name=name))),
    "channels reversed": Slip(
        lambda layer: is_first(layer) and layer.input.shape[-1] == 3,
        call=before(lambda name: layers.Lambda(lambda x: x[..., ::-1], name=name)),
    ),
}


@functools.lru_cache(4096)
def _depth(operation):
    sources = [tensor._keras_history.operation for tensor in operation._inbound_nodes[0].input_tensors]
    return 1 + max(map(_depth, sources), default=0)


def depth_of(tensor):
    return _depth(tensor._keras_history.operation)


def has_own_branches(layer):
    """A projection shortcut has layers of its own, which would go with it."""
    shortcut = min(layer.input, key=depth_of)._keras_history.operation
    return len(shortcut._outbound_nodes) < 2 or "_0_" in shortcut.name


def draw_slips(model, seed, number):
    """By layer. Each kind that applies is as likely as any other."""
    rng, found = random.Random(seed), {}
    places = {kind: [each.name for each in model.layers[1:] if _applies(kind, each)] for kind in SLIPS}
    for kind in rng.sample([kind for kind in SLIPS if places[kind]], number):
        found[rng.choice([name for name in places[kind] if name not in found] or places[kind])] = kind
    return found


def _applies(kind, layer):
    return not isinstance(layer, layers.InputLayer) and SLIPS[kind].applies(layer)


def port(model, slips):
    def clone(layer):
        slip, config = SLIPS.get(slips.get(layer.name), Slip(None)), layer.get_config()
        return getattr(layers, slip.class_name(type(layer).__name__)).from_config(config | slip.config(config))

    def call(layer, *arguments, **options):
        return SLIPS.get(slips.get(layer.name), Slip(None)).call(layer, *arguments, **options)

    copy = keras.models.clone_model(model, clone_function=clone, call_function=call)
    for layer in copy.layers:
        if layer.weights:
            slip = SLIPS.get(slips.get(layer.name), Slip(None))
            layer.set_weights(slip.weights(model.get_layer(layer.name).get_weights()))
    return copy


class Outcome(NamedTuple):
    seed: int
    architecture: str
    form: str
    slips: dict
    missed: list  # layers
    extra: list  # differences
    result: object

    @property
    def exact(self):
        return not self.missed and not self.extra and self.result.same == (not self.slips)


@functools.lru_cache(1)
def _written(architecture, form):
    folder = tempfile.TemporaryDirectory()
    return folder, *REFERENCE_FORMS[form](architecture, folder.name)


def _names(layer, name):
    """A graph's op has the layer among its scopes, perhaps with a counter."""
    return name is not None and bool(re.search(rf"(^|/){re.escape(layer)}(_before)?(_1)?(/|$)", name))


def judge_seed(seed):
    architecture = list(ARCHITECTURES)[seed // PORTS_OF_EACH // len(REFERENCE_FORMS) % len(ARCHITECTURES)]
    form, rng = list(REFERENCE_FORMS)[seed // PORTS_OF_EACH % len(REFERENCE_FORMS)], random.Random(-seed)
    model, (_, path, names) = reference(architecture), _written(architecture, form)
    slips = draw_slips(model, seed, rng.randint(1, 3) if seed % PORTS_OF_EACH else 0)
    ported = rng.choice(list(PORT_FORMS.values()))(port(model, slips), None)
    is_port_first = rng.random() < 0.3
    result = tfinspect.trace(ported, path) if is_port_first else tfinspect.trace(path, ported)
    missed, extra = list(slips), []
    for difference in result.differences:
        in_port, in_reference = (difference.a, difference.b) if is_port_first else (difference.b, difference.a)
        named = [
            layer
            for layer in missed
            if (_names(layer, in_port) if in_port else _names(names.get(layer, layer), in_reference))
            or (slips[layer].endswith("left out") and _names(names.get(layer, layer), in_reference))
        ]
        missed.remove(named[0]) if named else extra.append(difference)
    return Outcome(seed, architecture, form, slips, missed, extra, result)
