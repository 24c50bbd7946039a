"""Run `file.py:function`, the only spelling of a model that runs code."""

import contextlib
import functools
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from tfinspect.formats import storage
from tfinspect.frameworks.imports import tensorflow
from tfinspect.model.errors import Error, InputError, UsageError
from tfinspect.model.words import some
from tfinspect.restoring.live.objects import recognised
from tfinspect.restoring.live.sessions import SessionTarget
from tfinspect.restoring.targets.base import Target


def built_target(path: str, function: str) -> Target:
    """The function takes no arguments. It returns a model, or builds one in the default graph.

    It is called eagerly first, as Keras and modules need, and once more in a graph if that gave no model.
    """
    origin = f"{path}:{function}"
    if storage.is_url(path):
        raise InputError(f"{path} is code behind a URL, which is never run. Download it, and read it first.")
    if not storage.is_file(path):
        raise InputError(f"{path}: no such file. Check the path.")
    if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow" and find_spec("tensorflow"):
        tensorflow(f"Building the model in {origin}")  # here, without the notices that it prints as it loads
    with running_user_code(path):
        try:
            built = _call(path, function)
        except (RuntimeError, AttributeError, NotImplementedError, TypeError, ValueError) as error:
            if "eager" not in str(error).lower():
                raise
            built = None
        if "tensorflow" not in sys.modules and (target := _returned_target(built, origin)) is not None:
            return target
        tf = tensorflow(f"Finding the graph that {origin} builds, since it returns no Keras model,")
        graph = tf.compat.v1.get_default_graph()
        has_saver = any(isinstance(each, tf.compat.v1.train.Saver) for each in _parts(built))
        if not has_saver and (target := _returned_target(built, origin)) is not None:
            return target
        if tf.executing_eagerly():
            from tensorflow.python.eager.context import graph_mode  # a nested graph would forbid reset_default_graph()

            with graph_mode():
                tf.compat.v1.reset_default_graph()
                built, graph = _call(path, function), tf.compat.v1.get_default_graph()
                tf.compat.v1.reset_default_graph()
    saver = next((each for each in _parts(built) if isinstance(each, tf.compat.v1.train.Saver)), None)
    graphs = (each if isinstance(each, tf.Graph) else getattr(each, "graph", None) for each in _parts(built))
    graph = next((each for each in graphs if isinstance(each, tf.Graph)), graph)
    return _unless_empty(SessionTarget(graph, origin, saver=saver))


def _parts(built: object) -> list[object]:
    """A function may return its model among other things, as in `(model, history)`."""
    return list(built.values() if isinstance(built, dict) else built if isinstance(built, tuple | list) else [built])


def _returned_target(built: object, origin: str) -> Target | None:
    models = [(each, target) for each in _parts(built) if (target := recognised(each, origin)) is not None]
    if len(models) > 1 and not all(isinstance(target, SessionTarget) for _, target in models):
        kinds = some([type(each).__name__ for each, _ in models])
        raise UsageError(
            f"{origin} returns several things that could be the model ({kinds}). Return the one that you load, or "
            "the tf.train.Checkpoint that holds them."
        )
    return _unless_empty(models[0][1]) if models else None


def _unless_empty(target: Target) -> Target:
    if isinstance(target, SessionTarget) and not target.model.variables:
        raise UsageError(
            f"{target.model.origin} returns no model and builds no variables in the default graph. Make it return "
            "the model or its graph."
        )
    return target


def source_files(path: str) -> tuple[str, ...]:
    """A file that was run, and the imported modules in its folder."""
    folder = os.path.join(os.path.dirname(os.path.abspath(path)), "")
    files = (str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values()))
    return path, *(file for file in files if file.startswith(folder))


def _call(path: str, function: str) -> Any:
    namespace = runpy.run_path(path, run_name="tfinspect_model")
    first, *rest = function.split(".")
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), rest, namespace.get(first))
    if not callable(found):
        raise InputError(
            f"{path} defines no function {function}. Name one that takes no arguments and builds the model."
        )
    return found()


@contextlib.contextmanager
def running_user_code(path: str) -> Iterator[None]:
    """Let the file import its neighbours, keep what it prints out of our results, and report what it raises."""
    folder, arguments = os.path.dirname(os.path.abspath(path)), sys.argv
    sys.path.insert(0, folder)
    sys.argv = [path]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0] == "tensorflow":
            tensorflow(f"Building the model in {path}")
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(
            f"{where} raised {type(error).__name__}: {str(error).rstrip('.')}. Make it run by itself first."
        ) from error
    finally:
        sys.argv = arguments
        sys.path.remove(folder)
