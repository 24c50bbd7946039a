"""Load a Keras file as a model that can run, unless its config asks for more than computing."""

import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tfinspect.formats import storage
from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.frameworks.imports import tensorflow
from tfinspect.frameworks.keras.stored import stored_keras_model
from tfinspect.model.errors import InputError, MissingDependencyError

_HOLD_CODE = frozenset({"Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer", "JaxLayer", "FlaxLayer"})
_TRUSTED_MODULES = re.compile(
    r"(tf_)?keras((\.src)?\.(layers|models|ops|activations|initializers|regularizers|constraints|engine|applications"
    r"|dtype_policies|mixed_precision|quantizers|backend\.common\.keras_tensor)(\.\w+)*)?|keras_hub\.src\.(models|layers)\..*"
)
_COMPUTING_FUNCTIONS = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|signal|__operators__)\.\w+|image\.(resize|extract_patches|\w+_to_\w+)|cast|concat"
    r"|stack|unstack|split|reshape|transpose|squeeze|expand_dims|tile|pad|gather|gather_nd|shape|where|one_hot|range"
    r"|einsum|identity|clip_by_value|stop_gradient|zeros_like|ones_like|zeros|ones|fill|slice|reverse|roll|repeat"
    r"|broadcast_to|convert_to_tensor|tensordot|norm)"
)
_ASK_FOR_CODE = "If you trust it, load it yourself and pass the model, or name file.py:function."


def load_model(store: Hdf5Store) -> tuple[Any, Any]:
    """The model, and the generation of Keras that it is of."""
    described = stored_keras_model(store)
    if described.config is None:
        raise InputError(
            f"{store.path} holds weights and no model. Name file.py:function, and give this as its weights."
        )
    for what in _more_than_computing(described.config):
        raise InputError(f"{store.path} has {what}, which could run any code or read any file. {_ASK_FOR_CODE}")
    library = _library(store.path, described.generation)
    with tempfile.TemporaryDirectory(prefix="tfinspect-") as folder, warnings.catch_warnings(action="ignore"):
        path = os.path.join(folder, "model.keras" if store.archive else "model.h5")  # Keras goes by the ending
        with storage.reading(store.path) as source, open(path, "wb") as copy:
            shutil.copyfileobj(source, copy)
        try:
            return library.models.load_model(path, compile=False, safe_mode=True), library
        except Exception as error:  # which depends on the config
            reason = " ".join(str(error).replace(path, store.path).split()).rpartition("Exception encountered: ")[2]
            raise InputError(
                f"{store.path} does not load in Keras {library.__version__} ({reason:.200}). Build the model in "
                "file.py:function, and give this file as its weights."
            ) from error


def _library(path: str, generation: int) -> Any:
    name = "tf_keras" if generation < 3 and find_spec("tf_keras") else "keras"
    if name == "tf_keras" or os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
        tensorflow(f"Running {path}")
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingDependencyError(f"Running {path} needs Keras ({error}). Run `pip install keras`.") from error


def _more_than_computing(config: Any) -> Iterator[str]:
    waiting = [{key: value for key, value in config.items() if key != "compile_config"}]
    for item in waiting:  # which grows meanwhile
        if isinstance(item, list):
            waiting += item
        if not isinstance(item, dict):
            continue
        waiting += item.values()
        kind, module, settings = str(item.get("class_name")), item.get("module"), item.get("config")
        settings = settings if isinstance(settings, dict) else {}
        is_plain_name = kind == "function" and module == "builtins"  # which Keras looks up among its own
        if kind in _HOLD_CODE:
            yield f"a {kind.strip('_')} layer"
        elif module and not is_plain_name and not _TRUSTED_MODULES.fullmatch(str(module)):
            yield f"an object from the module {module}"
        elif isinstance(settings.get("vocabulary"), str):
            yield "a vocabulary that is the name of a file"
        elif kind.endswith("OpLambda") and not _COMPUTING_FUNCTIONS.fullmatch(str(settings.get("function"))):
            yield f"a call of tf.{settings.get('function')}"
        elif kind == "TensorFlowOpLayer" and not _is_computing_op(settings.get("node_def")):
            yield "an op that does more than compute"


def _is_computing_op(node: Any) -> bool:
    from tfinspect.frameworks.graphs.running.kernels import only_computes

    return isinstance(node, dict) and only_computes(str(node.get("op")))
