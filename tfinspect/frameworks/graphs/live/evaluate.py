"""Run lifted initializers."""

from collections.abc import Sequence

import numpy as np

from tfinspect.formats.protos import Message
from tfinspect.frameworks.imports import tensorflow
from tfinspect.model.errors import InputError
from tfinspect.model.tensors import Array
from tfinspect.model.words import some


def evaluate(origin: str, names: Sequence[str], graph_def: Message, fetches: Sequence[str]) -> list[Array]:
    tf = tensorflow(f"Running the initializer of {some(names)}")
    try:
        with (
            tf.Graph().as_default(),
            tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0})) as session,
        ):
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString()), name="")
            values = session.run(list(fetches))
    except (tf.errors.OpError, ValueError, KeyError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{origin}: the initializer of {some(names)} does not run ({reason}). Export the graph again."
        ) from error
    return [np.asarray(value, object if isinstance(value, bytes) else None) for value in values]
