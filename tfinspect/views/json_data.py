"""Results as strict JSON."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any


def as_data(value: Any) -> Any:
    """Plain dicts, lists and scalars. NaN and infinity, which JSON lacks, become text."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int):
        return value
    if hasattr(value, "tolist"):
        return as_data(value.tolist())
    if hasattr(value, "_fields"):
        return dict(zip(value._fields, map(as_data, value), strict=True))
    if isinstance(value, list | tuple):
        return _as_list(value)
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    return {field.name: as_data(getattr(value, field.name)) for field in dataclasses.fields(value) if field.compare}


def _as_list(values: Sequence[Any]) -> list[Any]:
    """Rows of one type are converted column by column, since most columns need nothing done."""
    kinds = set(map(type, values))
    if kinds <= {str, int, bool, type(None)}:
        return list(values)
    if len(kinds) == 1 and (fields := getattr(values[0], "_fields", None)):
        rows = zip(*map(_as_list, zip(*values, strict=True)), strict=True)
        return [dict(zip(fields, row, strict=False)) for row in rows]
    return list(map(as_data, values))


def json_text(value: Any) -> str:
    return json.dumps(as_data(value), allow_nan=False)
