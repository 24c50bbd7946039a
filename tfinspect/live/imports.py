"""Import TensorFlow when, and only when, a step needs it."""

import os
from typing import Any

from tfinspect.core.errors import MissingDependencyError

INSTALL = 'Install it with `pip install tensorflow`, or `pip install ".[tf]"` in a clone of tfinspect.'


def tensorflow(purpose: str) -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        import tensorflow
    except ImportError as error:
        raise MissingDependencyError(
            f"{purpose} needs TensorFlow, which did not import ({error}). {INSTALL}"
        ) from error
    return tensorflow
