"""Import TensorFlow when, and only when, a step needs it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from tfinspect.model.errors import MissingDependencyError

INSTALL = 'Install it with `pip install tensorflow`, or `pip install ".[tf]"` in a clone of tfinspect.'


def tensorflow(purpose: str) -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with _quiet() if "tensorflow" not in sys.modules else nullcontext():
            import tensorflow
    except Exception as error:  # beside a numpy or protobuf that it does not support, it raises anything
        raise MissingDependencyError(
            f"{purpose} needs TensorFlow, which did not import ({error}). {INSTALL}"
        ) from error
    return tensorflow


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the notices that TensorFlow's native code prints while loading, which no setting turns off."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
