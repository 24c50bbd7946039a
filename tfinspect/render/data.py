"""Results as strict JSON."""

import dataclasses
import json
import math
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
        return list(map(as_data, value))
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    return {field.name: as_data(getattr(value, field.name)) for field in dataclasses.fields(value) if field.compare}


def json_text(value: Any) -> str:
    return json.dumps(as_data(value), allow_nan=False)
