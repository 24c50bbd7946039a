"""Recognise a live model."""

import sys

from tfinspect.model.errors import UsageError
from tfinspect.restoring.targets.base import Target


def live_target(model: object) -> Target:
    if (target := recognised(model, "")) is None:
        kinds = "a path, file.py:function, a tf.Graph, a Session, a tf.train.Checkpoint, a tf.Module or a Keras model"
        raise UsageError(f"A value of type {type(model).__name__} is not a model. Pass {kinds}.")
    return target


def recognised(model: object, origin: str) -> Target | None:
    """Only libraries that are imported already are asked, since the model came from one of those."""
    for library in filter(None, map(sys.modules.get, ("keras", "tf_keras"))):
        if isinstance(model, library.layers.Layer):
            from tfinspect.restoring.live.keras_models import LiveKeras

            return LiveKeras(model, library, origin or f"the live model {model.name}")
    tf = sys.modules.get("tensorflow")
    if tf and isinstance(model, tf.Graph | tf.compat.v1.Session | tf.compat.v1.InteractiveSession):
        from tfinspect.restoring.live.sessions import SessionTarget

        session = None if isinstance(model, tf.Graph) else model
        return SessionTarget(session.graph if session else model, origin or "the live graph", session)
    if tf and isinstance(model, tf.__internal__.tracking.AutoTrackable):
        from tfinspect.restoring.live.trackables import LiveObjects

        return LiveObjects(model, origin or f"the live {type(model).__name__}")
    return None
