"""Convolution kernels as Keras 1 and Theano laid them out, converted to today's layout.

| written by | stored as |
|---|---|
| Keras 1 `Convolution1D` | with a second spatial axis of length 1 |
| Keras 1 `Deconvolution2D` | inputs before outputs |
| Keras 1 with `dim_ordering="th"` | outputs, inputs, and then the spatial axes |
| Theano, under any Keras | mirrored in space, since it convolves where TensorFlow correlates |

A kernel whose layout the files do not settle is marked, so that it is refused instead of copied.
"""

import re
from dataclasses import replace

import numpy as np

from tfinspect.frameworks.keras.config import Layer
from tfinspect.frameworks.keras.keras_model import KerasModel, configured_layers
from tfinspect.frameworks.objects.units import snake_case
from tfinspect.model.description import KERAS_1, THEANO, Derivation, Model, Variable
from tfinspect.model.names import scope_and_leaf, split_counter
from tfinspect.model.tensors import Array, Shape

_CONVOLUTION = re.compile(r"(?:atrous_)?(?:(de)?convolution|conv)([123])d(_transpose)?")


def with_kernels_converted(described: Model, saved: KerasModel, model: KerasModel) -> Model:
    """`described` is the saved model. `model` stands in where the file has no config."""
    old = [each for each in described.variables.values() if KERAS_1 in each.layout or THEANO in each.layout]
    if not old:
        return described
    own, stored = ({layer.name: layer for layer in configured_layers(side.config).values()} for side in (model, saved))
    converted = {}
    for variable in old:
        scope = scope_and_leaf(variable.name)[0]
        name = scope_and_leaf(scope)[1]
        bias = described.variables.get(f"{scope}/bias")
        converted[variable.name] = _converted(variable, bias, name, stored.get(name), own)
    return replace(described, variables=described.variables | converted)


def _converted(
    kernel: Variable, bias: Variable | None, name: str, stored: Layer | None, own: dict[str, Layer]
) -> Variable:
    layer = stored or own.get(name)
    kind = _CONVOLUTION.fullmatch(snake_case(layer.class_name) if layer else split_counter(name)[0])
    kinds = {each.class_name for each in own.values() if "Conv" in each.class_name}
    if kind is None and layer is None and len(kinds) == 1:  # renamed, but the model has only one kind
        kind = _CONVOLUTION.fullmatch(snake_case(min(kinds)))
    shape = kernel.shape or ()
    if (layer and "conv" not in layer.class_name.lower()) or (kind is None and set(shape[:-2]) == {1}):
        return kernel._replace(layout="")  # no convolution, or one with nothing to mirror
    if kind is None or not kernel.name.endswith("/kernel"):
        return kernel
    spatial, is_transposed = int(kind[2]), bool(kind[1] or kind[3])
    order = list(range(len(shape)))
    if KERAS_1 in kernel.layout:
        outputs_first = _has_outputs_first(shape, bias, stored if spatial > 1 else None)
        is_channels_first = any(each.config.get("data_format") == "channels_first" for each in own.values())
        if outputs_first is None and own and is_channels_first == (THEANO in kernel.layout):
            outputs_first = is_channels_first  # the model and the backend's default agree
        # After a convolution that had its channels first, a dense layer's rows are in that order too.
        is_kept = spatial == 1 or is_channels_first
        if outputs_first is None or (outputs_first and not is_kept):
            return kernel
        order = [*order[2:], 1, 0] if outputs_first else order
        order = [*order[:-2], order[-1], order[-2]] if is_transposed else order
    permuted = tuple(shape[axis] for axis in order)
    new_shape = permuted[:spatial] + permuted[-2:]
    if np.prod(new_shape) != np.prod(shape) or len(new_shape) != spatial + 2:
        return kernel
    mirrored = tuple(axis for axis in range(spatial) if THEANO in kernel.layout and new_shape[axis] > 1)
    if order == sorted(order) and new_shape == shape and not mirrored:
        return kernel._replace(layout="plain")

    def convert(value: Array) -> Array:
        return np.flip(value.transpose(order).reshape(new_shape), mirrored)

    derivation = Derivation((kernel.key or "",), convert, f"{kernel.layout} layout", by_keras_2=not mirrored)
    return kernel._replace(shape=new_shape, layout="plain", derivation=derivation)


def _has_outputs_first(shape: Shape, bias: Variable | None, stored: Layer | None) -> bool | None:
    """None if neither the config nor the bias's length tells."""
    if stored is not None and stored.config.get("dim_ordering") in ("th", "tf"):
        return bool(stored.config["dim_ordering"] == "th")
    if bias is None or not bias.shape:
        return None
    fits_first, fits_last = shape[0] == bias.shape[0], shape[-1] == bias.shape[0]
    if fits_first and fits_last:  # then a window is taken to be square, or one wide
        first_window, last_window = (window[-1] in (1, window[0]) for window in (shape[2:], shape[:-2]))
        return first_window if first_window != last_window else None
    return fits_first if fits_first or fits_last else None
