"""What one value of a summary is: its tag, its plugin and its number."""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING

from tfinspect.model import dtypes

if TYPE_CHECKING:
    from tfinspect.formats.protos import Message

_KINDS = {"simple_value": "scalars", "histo": "histograms", "image": "images", "audio": "audio"}


def tag_of(value: Message) -> str:
    return str(value.tag or value.node_name)


def plugin_of(value: Message) -> str:
    """Empty for a tensor that leaves this to the first value of its tag."""
    return _KINDS.get(value.WhichOneof("value")) or str(value.metadata.plugin_data.plugin_name)


def plugin_by_form(value: Message) -> str:
    """The stock plugin that writes tensors like this one, if any."""
    tensor = value.tensor
    dtype, shape, strings = (
        dtypes.name_of(tensor.dtype),
        [dim.size for dim in tensor.tensor_shape.dim],
        tensor.string_val,
    )
    if _is_number(tensor):
        return "scalars"
    if dtypes.is_float(dtype) and shape[1:] == [3]:  # each bucket's edges and count
        return "histograms"
    if len(shape) == 1 and len(strings) > 2 and (strings[0] + strings[1]).isdigit() and strings[2][:4] == b"\x89PNG":
        return "images"
    return "text" if dtype == "string" and not shape and b"".join(strings).isascii() else ""


def scalar_of(value: Message) -> float | None:
    """The number in a summary value. Whether a tensor is meant as a scalar depends on its tag's plugin."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    if not _is_number(tensor := value.tensor):
        return None
    if dtypes.name_of(tensor.dtype) == "float32" and len(content := tensor.tensor_content) == 4:
        return float(struct.unpack("<f", content)[0])
    from tfinspect.formats.tensor_proto import constant_value

    return float(constant_value(tensor).item())


def _is_number(tensor: Message) -> bool:
    size = math.prod(dim.size for dim in tensor.tensor_shape.dim)
    return size == 1 and dtypes.convertible(dtypes.name_of(tensor.dtype), "float64")
