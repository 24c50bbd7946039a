"""TensorFlow's element types, by name, without importing numpy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class DType(NamedTuple):
    name: str
    number: int  # in the DataType enum
    itemsize: int  # bytes in a checkpoint; 0 where elements vary in length
    field: str  # the TensorProto field that lists values of this type


_ALL = [
    DType("float32", 1, 4, "float_val"),
    DType("float64", 2, 8, "double_val"),
    DType("int32", 3, 4, "int_val"),
    DType("uint8", 4, 1, "int_val"),
    DType("int16", 5, 2, "int_val"),
    DType("int8", 6, 1, "int_val"),
    DType("string", 7, 0, "string_val"),
    DType("complex64", 8, 8, "scomplex_val"),
    DType("int64", 9, 8, "int64_val"),
    DType("bool", 10, 1, "bool_val"),
    DType("qint8", 11, 1, "int_val"),
    DType("quint8", 12, 1, "int_val"),
    DType("qint32", 13, 4, "int_val"),
    DType("bfloat16", 14, 2, "half_val"),
    DType("qint16", 15, 2, "int_val"),
    DType("quint16", 16, 2, "int_val"),
    DType("uint16", 17, 2, "int_val"),
    DType("complex128", 18, 16, "dcomplex_val"),
    DType("float16", 19, 2, "half_val"),
    DType("resource", 20, 0, ""),
    DType("variant", 21, 0, ""),
    DType("uint32", 22, 4, "uint32_val"),
    DType("uint64", 23, 8, "uint64_val"),
    DType("float8_e5m2", 24, 1, ""),
    DType("float8_e4m3fn", 25, 1, ""),
    DType("float8_e4m3fnuz", 26, 1, ""),
    DType("float8_e4m3b11fnuz", 27, 1, ""),
    DType("float8_e5m2fnuz", 28, 1, ""),
    DType("int4", 29, 1, "int_val"),
    DType("uint4", 30, 1, "int_val"),
    DType("int2", 31, 1, "int_val"),
    DType("uint2", 32, 1, "int_val"),
    DType("float4_e2m1fn", 33, 1, ""),
]
BY_NAME = {dtype.name: dtype for dtype in _ALL}
_REFERENCE_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT + 100
_NAMES = {dtype.number + offset: dtype.name for dtype in _ALL for offset in (0, _REFERENCE_OFFSET)}


def name_of(number: int) -> str:
    return _NAMES.get(number) or f"dtype_{number}"


def itemsize(name: str) -> int:
    """Bytes for one element, or 0 where that is not fixed."""
    return BY_NAME[name].itemsize if name in BY_NAME else 0


def is_integer(name: str) -> bool:
    return name.startswith(("int", "uint"))


def is_float(name: str) -> bool:
    return "float" in name


def convertible(first: str, second: str) -> bool:
    """Whether values of one type can stand for the other's. The values decide whether that loses anything."""
    return first == second or all(is_float(name) or is_integer(name) for name in (first, second))


def in_numpy(name: str) -> bool:
    """Whether numpy has this type without the help of ml_dtypes."""
    import numpy as np

    return name == "bool" or hasattr(np, name)  # numpy 1 spells it bool_


def to_numpy(name: str) -> np.dtype[Any]:
    import numpy as np

    if not itemsize(name):
        return np.dtype(object)
    name = name.removeprefix("q")
    if not in_numpy(name):
        import ml_dtypes  # noqa: F401  (teaches numpy bfloat16 and the other narrow types)
    return np.dtype(name)


def name_of_array(array: np.ndarray[Any, np.dtype[Any]]) -> str:
    return "string" if array.dtype.kind in "OSU" else array.dtype.name
