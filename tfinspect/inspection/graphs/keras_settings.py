"""Pick out the settings of a Keras layer that someone would have to type to make it again."""

import json

from tfinspect.model.graph import Node
from tfinspect.model.words import sizes_text

_SIZES = ("kernel_size", "strides", "pool_size", "dilation_rate", "size")
_SHOWN_ELSEWHERE = frozenset({"activation", "shape", "position"})
_DEFAULTS = {
    "axis": "-1",
    "center": "true",
    "data_format": "channels_last",
    "depth_multiplier": "1",
    "dilation_rate": "1",
    "dropout": "0.0",
    "dtype": "float32",
    "layer.activation": "tanh",
    "layer.dtype": "float32",
    "merge_mode": "concat",
    "momentum": "0.99",
    "negative_slope": "0.0",
    "recurrent_activation": "sigmoid",
    "recurrent_dropout": "0.0",
    "scale": "true",
    "threshold": "0.0",
    "unit_forget_bias": "true",
    "use_bias": "true",
}
_SWITCHED_ON_BY_DEFAULT = frozenset({"center", "scale", "use_bias", "unit_forget_bias", "reset_after"})


def telling_settings(node: Node) -> dict[str, str]:
    """Without the defaults. A switch that is off is left out, unless it is on by default."""
    settings = {}
    for name, text in node.settings.items():
        leaf = name.rpartition(".")[2]
        value = _sizes(text) if leaf in _SIZES else text
        is_default = _DEFAULTS.get(name, _DEFAULTS.get(leaf)) == value
        is_default |= value == "false" and leaf not in _SWITCHED_ON_BY_DEFAULT
        is_default |= (leaf, value) == ("strides", "1") and "Conv" in node.op
        is_cell_activation = name == "activation" and "recurrent_activation" in node.settings and value != "tanh"
        if not is_default and (name not in _SHOWN_ELSEWHERE or is_cell_activation):
            settings[name] = value
    return settings


def _sizes(text: str) -> str:
    try:
        return sizes_text([int(size) for size in json.loads(text)])
    except ValueError, TypeError, OverflowError:
        return text
