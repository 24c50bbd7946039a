"""The values in a TensorProto, as graph constants and V1 checkpoints hold them."""

import math
import struct
from typing import Any

from tfinspect.formats.protos import Message, stored_shape
from tfinspect.model import dtypes
from tfinspect.model.errors import FormatError
from tfinspect.model.tensors import MAX_FRESH_BYTES, Array

_STRUCT_CODES = {"float32": "f", "float64": "d", "int32": "i", "int64": "q", "bool": "?", "string": ""}


def few_values(tensor: Message, dtype: str, most: int) -> list[Any] | None:
    """The values that the message spells out, if they are few and of a usual type. This does not import numpy."""
    if dtype not in _STRUCT_CODES:
        return None
    content, code = tensor.tensor_content, _STRUCT_CODES[dtype]
    if not (content and code):
        values = getattr(tensor, dtypes.BY_NAME[dtype].field)
        return list(values) if len(values) <= most else None
    number, rest = divmod(len(content), dtypes.itemsize(dtype))
    return list(struct.unpack(f"<{number}{code}", content)) if number <= most and not rest else None


def listed_values(tensor: Message, dtype: str) -> Array:
    """The values that the message spells out, flat."""
    import numpy as np

    target = dtypes.to_numpy(dtype)
    if tensor.tensor_content and target.kind != "O":
        if len(tensor.tensor_content) % target.itemsize:
            raise FormatError("a tensor's bytes do not divide into elements")
        return np.frombuffer(tensor.tensor_content, target).copy()
    field = dtypes.BY_NAME[dtype].field if dtype in dtypes.BY_NAME else ""
    if not field:
        raise FormatError(f"{dtype} values cannot be listed in a message")
    values = getattr(tensor, field)
    if field == "half_val":
        return np.array(values, np.int32).astype(np.uint16).view(target)
    if target.kind == "c":
        return np.array(values[: len(values) // 2 * 2], f"f{target.itemsize // 2}").view(target)
    return np.array(values, np.int32 if field == "int_val" else target).astype(target, copy=False)


def constant_value(tensor: Message) -> Array:
    """A graph constant. Its last listed value repeats to fill the shape; one value is a view that costs no memory."""
    import numpy as np

    shape = stored_shape(tensor.tensor_shape)
    values = listed_values(tensor, dtypes.name_of(tensor.dtype))
    if not len(values):
        values = np.full(1, b"" if values.dtype.kind == "O" else 0, values.dtype)
    if math.prod(length or 1 for length in shape) * values.itemsize > (
        MAX_FRESH_BYTES if len(values) == 1 else 1 << 31
    ):
        raise FormatError("a constant has an impossible shape")
    if len(values) == 1:
        return np.broadcast_to(values.reshape(()), shape)
    if len(values) > math.prod(shape):
        raise FormatError("a constant has more values than its shape holds")
    return np.pad(values, (0, math.prod(shape) - len(values)), mode="edge").reshape(shape)
