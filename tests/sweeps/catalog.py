"""Every built-in layer with weights and every optimizer with its options, found by looking through the library."""

import contextlib
import inspect
import io
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

# What a required argument gets, by its name.
ARGUMENTS = {
    **dict.fromkeys(["units", "filters", "output_dim"], 4),
    **dict.fromkeys(["kernel_size", "num_heads", "key_dim", "head_dim", "num_query_heads", "pool_size"], 2),
    "num_key_value_heads": 1,
    "input_dim": 8,
    "equation": "ab,bc->ac",
    "output_shape": (4,),
}
# Options without which a layer would have no weights, or would not fit the inputs.
OPTIONS = {"use_scale": True, "groups": 2, "bias_axes": "c"}
SHAPES = [(4,), (4, 4), (4, 4, 4), (4, 4, 4, 4), (2, 4, 4, 4, 4), (300, 1)]
# Classes that get no recipe, and why.
EXEMPT = {
    **dict.fromkeys(["Wrapper", "AbstractRNNCell"], "abstract"),
    **dict.fromkeys(["JaxLayer", "FlaxLayer"], "wraps the user's own function, and has a test of its own"),
}
BROKEN_IN_KERAS_2 = {"SpectralNormalization": "cannot be built beside Keras 3"}
QUANTIZATIONS = ("int8", "int4", "float8", "ternary")


class Recipe(NamedTuple):
    """A model that can be built again and again, and something to feed it."""

    build: Callable[[], Any]
    x: Any


def is_keras_3(library):
    return library.__version__.startswith("3")


def classes_in(module, base):
    found = {each for each in vars(module).values() if inspect.isclass(each) and issubclass(each, base)}
    return sorted(found - {base}, key=lambda each: each.__name__)


def makes_weights(layer_class):
    """Whether the code of the class, below the base layer, adds any."""
    ancestors = [each for each in layer_class.__mro__ if each.__name__ not in ("Layer", "Module", "object")]
    return any("self.add_weight(" in inspect.getsource(each) for each in ancestors if "keras" in each.__module__)


def _constructed(library, layer_class, name, **options):
    parameters = inspect.signature(layer_class.__init__).parameters
    given = {option: value for option, value in OPTIONS.items() if option in parameters}
    for argument, parameter in list(parameters.items())[1:]:
        if parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            if argument == "layer":
                is_recurrent = "Bidirectional" in layer_class.__name__
                given[argument] = library.layers.GRU(4) if is_recurrent else library.layers.Dense(4)
            elif argument in ("cell", "cells"):
                cells = [library.layers.LSTMCell(4), library.layers.GRUCell(4)]
                given[argument] = cells if argument == "cells" else cells[0]
            else:
                given[argument] = ARGUMENTS[argument]
    layer = layer_class(**given, **options, name=name)
    return (
        library.layers.RNN(layer, name=name and f"{name}_rnn")
        if hasattr(layer, "state_size") and not hasattr(layer, "cell")
        else layer
    )


CALLS = [lambda layer, x: layer(x), lambda layer, x: layer(x, x), lambda layer, x: layer([x, x])]


def _model(library, make, shape, call, after=None, inserted=False, named=False):
    """Two of the layer side by side, so that a swap would show, and a head. An inserted layer changes no output."""
    x = library.Input(shape)
    layers = [make(name=name if named else None) for name in ("left", "right")]
    results = [library.layers.Flatten()(call(layer, x)) for layer in layers]
    joined = library.layers.Concatenate(dtype="float32")(results)
    if inserted:
        joined = library.layers.Dense(joined.shape[-1], kernel_initializer="identity", name="inserted")(joined)
    model = library.Model(x, library.layers.Dense(2, name="head")(joined))
    with contextlib.redirect_stdout(io.StringIO()):
        for layer in layers if after else ():
            after(layer)
    return model


def _tried(build, shape):
    """A recipe, if the model builds and runs and the layer has weights."""
    x = np.random.default_rng(0).uniform(0, 7, (2, *shape)).astype("float32")
    try:
        with warnings.catch_warnings(action="ignore"):
            model = build()
            model(x)
    except Exception:
        return None
    return Recipe(build, x) if len(model.weights) > 2 else None


def layer_classes(library):
    return {each.__name__: each for each in classes_in(library.layers, library.layers.Layer)}


@cache
def layer_recipes(library, name):
    """For one class: by itself, and in each other way that it can store its weights. Empty if it has none."""
    layer_class = layer_classes(library)[name]
    make = partial(_constructed, library, layer_class)
    forms = ((shape, call) for call in CALLS for shape in SHAPES)
    plain = ((form, _tried(partial(_model, library, make, *form), form[0])) for form in forms)
    form, recipe = next(((form, recipe) for form, recipe in plain if recipe), (None, None))
    if recipe is None:
        return {}
    changes = {"frozen": lambda layer: setattr(layer, "trainable", False)}
    if hasattr(layer_class, "enable_lora"):
        changes["lora"] = lambda layer: layer.enable_lora(2)
        for mode in QUANTIZATIONS:
            changes[mode] = lambda layer, mode=mode: layer.quantize(mode)
            changes[f"{mode}+lora"] = lambda layer, mode=mode: (layer.quantize(mode), layer.enable_lora(2))
    found = {"plain": recipe}
    for label, change in changes.items():
        found[label] = _tried(partial(_model, library, make, *form, change), form[0])
    found["bfloat16"] = _tried(partial(_model, library, partial(make, dtype="bfloat16"), *form), form[0])
    return {label: each for label, each in found.items() if each}


def may_have_weights(library):
    """The classes that make weights, or build layers or cells that may."""
    names = []
    for name, layer_class in layer_classes(library).items():
        is_wrapper = "layer" in inspect.signature(layer_class.__init__).parameters
        holds_layers = any(word in inspect.getsource(layer_class) for word in ("Cell(", "EinsumDense(", "cell.build"))
        if makes_weights(layer_class) or is_wrapper or holds_layers or "RNN" in str(layer_class.__mro__):
            names.append(name)
    return names


def optimizer_makers(library):
    """Each optimizer by itself, and with each option that changes what it stores or is called."""
    modules = {"": library.optimizers}
    if not is_keras_3(library):
        modules["legacy."] = library.optimizers.legacy
    makers = {}
    for prefix, module in modules.items():
        for optimizer_class in classes_in(module, module.Optimizer):
            parameters = inspect.signature(optimizer_class.__init__).parameters
            if "learning_rate" not in parameters:
                continue  # a wrapper, which is added below
            label = f"{prefix}{optimizer_class.__name__}"
            options = {name: True for name, each in parameters.items() if each.default is False}
            options |= {"momentum": 0.5} if "momentum" in parameters else {}
            options |= {"gradient_accumulation_steps": 2} if "gradient_accumulation_steps" in parameters else {}
            makers[label] = optimizer_class
            for name, value in (options | {"name": "mine"}).items():
                makers[f"{label}({name})"] = partial(optimizer_class, **{name: value})
            makers[f"{label}(all)"] = partial(optimizer_class, **options)
            schedule = library.optimizers.schedules.ExponentialDecay(0.01, 2, 0.5)
            if label != "legacy.Nadam":  # whose constructor refuses one
                makers[f"{label}(schedule)"] = partial(optimizer_class, learning_rate=schedule)
            makers[f"{label}(loss scale)"] = partial(_scaled, library, optimizer_class)
    if hasattr(library.optimizers, "MultiOptimizer"):
        makers["MultiOptimizer"] = partial(_several, library)
    return makers


def _scaled(library, optimizer_class):
    return library.mixed_precision.LossScaleOptimizer(optimizer_class())


def _several(library):
    chooser = library.optimizers.OptimizerMap(library.optimizers.Adam())
    chooser[".*head.*"] = library.optimizers.SGD(momentum=0.5)
    return library.optimizers.MultiOptimizer(chooser)


def optimizer_recipe(library, make):
    def build(names="abc"):
        hidden = [library.layers.Dense(4, "tanh", name=name) for name in names]
        norm = library.layers.BatchNormalization(name="norm")
        model = library.Sequential([library.Input((4,)), *hidden, norm, library.layers.Dense(2, name="head")])
        model.compile(make(), "mse", run_eagerly=True)
        return model

    return Recipe(build, np.random.default_rng(0).normal(size=(4, 4)).astype("float32"))
