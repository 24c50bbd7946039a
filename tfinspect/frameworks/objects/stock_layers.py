"""What Keras's own layers hold, which no one format records in full."""

import re
from collections.abc import Mapping
from typing import Any

_PARTS = [
    (r"(einsum_)?dense|(depthwise_)?conv\dd(_transpose)?|_?\w+_dense", ["kernel", "bias"], (1, 2)),
    (r"separable_conv\dd", ["depthwise_kernel", "pointwise_kernel", "bias"], (2, 3)),
    (r"batch_normalization", ["gamma", "beta", "moving_mean", "moving_variance"], (4,)),
    (r"(layer|group)_normalization", ["gamma", "beta"], (2,)),
    (r"normalization", ["mean", "variance", "count"], (3,)),
    (r"p_re_lu", ["alpha"], (1,)),
    (r"embedding", ["embeddings"], (1,)),
    (r"cell|\w+_cell", ["kernel", "recurrent_kernel", "bias"], (2, 3)),
]
STATISTICS = frozenset({"moving_mean", "moving_variance", "mean", "variance", "count"})
ATTENTION = ("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention")
PROJECTIONS = ("query_dense", "key_dense", "gate_dense", "value_dense", "output_dense")  # in order of creation


def part_names(kind: str, number: int, config: Mapping[str, Any]) -> list[str]:
    """What a layer of this class calls that many weights of its own; nothing if that is not known."""
    if kind in ("attention", "additive_attention") and config.get("use_scale") and number == 1:
        return ["scale"]
    left_out = [part for part, option in (("gamma", "scale"), ("beta", "center")) if config.get(option) is False]
    for pattern, parts, counts in _PARTS:
        if re.fullmatch(pattern, kind) and number + len(left_out) in counts:
            return [part for part in parts if part not in left_out][:number]
    return []
