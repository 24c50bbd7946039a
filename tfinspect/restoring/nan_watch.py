"""Notice NaN in tensor data as it passes by."""

import math
import sys

from tfinspect.model import dtypes

_WITHOUT_NUMPY = 1 << 21  # bytes; importing numpy takes longer than summing this much in Python
_CODES = {"float32": "f", "float64": "d"}


class NanWatch:
    def __init__(self) -> None:
        self.keys: dict[str, None] = {}
        """Those that were seen to hold NaN, in order."""
        self._seen_bytes = 0

    def see(self, key: str, dtype: str, chunk: memoryview) -> None:
        if key in self.keys or not dtypes.is_float(dtype) or not (size := dtypes.itemsize(dtype)):
            return
        whole = chunk[: len(chunk) - len(chunk) % size]
        self._seen_bytes += len(whole)
        if whole and self._holds_nan(whole, dtype):
            self.keys[key] = None

    def _holds_nan(self, data: memoryview, dtype: str) -> bool:
        if "numpy" not in sys.modules and self._seen_bytes <= _WITHOUT_NUMPY and dtype in _CODES:
            values = data.cast("f") if dtype == "float32" else data.cast("d")
            return math.isnan(sum(values)) and any(map(math.isnan, values))  # infinities can sum to NaN too
        import numpy as np

        array = np.frombuffer(data, dtypes.to_numpy(dtype))
        with np.errstate(all="ignore"):
            return bool(np.isnan(array.max() if dtype in _CODES else array).any())
