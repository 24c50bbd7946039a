"""Turn whatever the user calls a model with its values into something that can be run."""

import os
import re
from collections.abc import Iterable, Mapping

from tfinspect.formats import storage
from tfinspect.formats.arrays import read_arrays
from tfinspect.formats.graphs import read_graph
from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.formats.stores import checkpoint_beside, open_keras_file
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.frameworks.graphs.running.program import GraphProgram
from tfinspect.frameworks.keras.live.loading import load_model
from tfinspect.frameworks.keras.live.program import KerasProgram
from tfinspect.frameworks.variables import as_array
from tfinspect.model.errors import InputError, UsageError
from tfinspect.model.recording import Program
from tfinspect.model.tensors import Array
from tfinspect.restoring.live.keras_models import LiveKeras
from tfinspect.restoring.live.sessions import SessionTarget
from tfinspect.restoring.targets.base import Target
from tfinspect.restoring.targets.opening import is_code, open_target
from tfinspect.tracing.feeds import Given


def open_program(model: object) -> Program:
    if not isinstance(model, str | os.PathLike) or is_code(storage.as_path(model)):
        return program_of(open_target(model))
    path = storage.as_path(model)
    if isinstance(store := open_keras_file(path), Hdf5Store):
        return KerasProgram(*load_model(store), store.path)
    meta = MetaGraph(read_graph(path))
    values = None if meta.is_frozen else checkpoint_beside(path, meta.path)
    return GraphProgram(meta, values, path)


def program_of(target: Target) -> Program:
    """For a live model, or one that `file.py:function` has built."""
    if isinstance(target, LiveKeras):
        return KerasProgram(*target.live)
    if isinstance(target, SessionTarget):
        return GraphProgram(target.graph, target.held_value if target.is_live else None, target.graph.path)
    raise UsageError(
        f"{target.model.origin} does not say how it is called. Trace a Keras model in it, or export it as a SavedModel."
    )


def read_inputs(inputs: object) -> Given:
    if inputs is None:
        return ()
    if isinstance(inputs, str | os.PathLike):
        arrays = read_arrays(storage.as_path(inputs))
        if not arrays:
            raise InputError(f"{storage.path_text(inputs)} holds no arrays. Save the inputs with np.savez.")
        return list(arrays.values()) if all(re.fullmatch(r"arr_\d+", name) for name in arrays) else arrays
    if isinstance(inputs, Mapping):
        return {str(getattr(key, "name", key)).removesuffix(":0"): _array(value) for key, value in inputs.items()}
    is_several = isinstance(inputs, list | tuple) and all(hasattr(each, "shape") for each in inputs)
    return list(map(_array, inputs)) if is_several and isinstance(inputs, Iterable) else [_array(inputs)]


def _array(value: object) -> Array:
    try:
        array = as_array(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"An input is no array ({error!s:.100}). Pass arrays, in a list or a dict by name.") from error
    if array.dtype.kind == "O" and not all(isinstance(each, str | bytes) for each in array.flat):
        raise UsageError(
            f"An input of type {type(value).__name__} is no array. Pass arrays, in a list or a dict by name."
        )
    return array
