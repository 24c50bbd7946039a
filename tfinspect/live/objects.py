"""Recognise a live model."""

import sys

from tfinspect.core.errors import UsageError
from tfinspect.restoring.targets.base import Target


def live_target(model: object, origin: str = "") -> Target:
    from tfinspect.live.sessions import SessionTarget

    if tf := sys.modules.get("tensorflow"):
        if isinstance(model, tf.Graph):
            return SessionTarget(model, origin or "the live graph")
        if isinstance(model, tf.compat.v1.Session | tf.compat.v1.InteractiveSession):
            return SessionTarget(model.graph, origin or "the live session", session=model)
    raise UsageError(
        f"A {type(model).__name__} is not a model. Pass a path, file.py:function, a tf.Graph or a Session."
    )
