"""Turn whatever the user calls a model into a target."""

import os
import re
from contextlib import suppress
from functools import cache

from tfinspect.formats import storage
from tfinspect.formats.graphs import GraphFile, read_graph
from tfinspect.formats.sniff import blaming
from tfinspect.formats.stores import open_keras_file, open_store
from tfinspect.model.errors import InputError
from tfinspect.model.tensors import Array, TensorStore, fits
from tfinspect.restoring.targets.base import Target

_BUILDER = re.compile(r"(.+\.py):([\w.]+)")


def open_target(model: object) -> Target:
    if not isinstance(model, str | os.PathLike):
        from tfinspect.restoring.live.objects import live_target

        return live_target(model)
    path = storage.as_path(model)
    if (builder := _BUILDER.fullmatch(path)) and not storage.is_file(path):
        from tfinspect.restoring.live.builders import built_target, source_files

        target = built_target(builder[1], builder[2])
        target.files = source_files(builder[1])
    elif path.endswith(".py"):
        raise InputError(
            f"{path} is code, which is run only if you name the function that builds the model: {path}:build"
        )
    else:
        target = _file_target(path)
    target.argument = path
    return target


def is_code(path: str) -> bool:
    return path.endswith(".py") or (_BUILDER.fullmatch(path) is not None and not storage.is_file(path))


def _file_target(path: str) -> Target:
    if (store := open_keras_file(path)) is not None:
        return _keras_target(store)
    file = read_graph(path)
    if file.meta.object_graph_def.nodes:
        return _exported_target(file)
    from tfinspect.frameworks.graphs.meta_graph import MetaGraph
    from tfinspect.restoring.targets.saver import SaverTarget

    target = SaverTarget(MetaGraph(file))
    target.files = (file.path,)
    if target.graph.is_frozen:
        raise InputError(f"{file.path} has no variables, so it is frozen or empty. Name the graph as it is trained.")
    return target


def _keras_target(store: TensorStore) -> Target:
    """New variables take the values that the file has for them."""
    from tfinspect.formats.hdf5 import Hdf5Store
    from tfinspect.frameworks.keras.stored import stored_keras_model
    from tfinspect.restoring.targets.keras import KerasFileTarget

    keras = stored_keras_model(store)
    if keras.config is None or not isinstance(store, Hdf5Store):
        raise InputError(
            f"{store.path} holds weights and no model. Name a .keras file, a whole-model .h5 or file.py:function."
        )
    return KerasFileTarget(keras, store)


def _exported_target(file: GraphFile) -> Target:
    from tfinspect.formats.object_graph import exported_object_graph, read_object_graph
    from tfinspect.frameworks.objects.stored import with_exported_wiring
    from tfinspect.frameworks.objects.tree import Objects
    from tfinspect.restoring.targets.objects import ObjectTarget

    with blaming(file.path):
        objects = Objects(file.path, exported_object_graph(file.meta))
    prefix = os.path.join(os.path.dirname(file.path), "variables", "variables")
    store = cache(lambda: open_store(prefix))
    for number in objects.optimizers:
        objects.graph.nodes[number].is_optimizer = True
    if any(node.HasField("resource") for node in file.meta.object_graph_def.nodes):
        with suppress(InputError, KeyError):  # only its own checkpoint shows what its tables hold
            for node, stored in zip(objects.graph.nodes, read_object_graph(store()).nodes, strict=False):
                node.state_type = stored.state_type

    def current(name: str) -> Array:
        variable = objects.model.variables[name]
        info = store().infos.get(key := variable.key or "")
        if info is None or info.dtype != variable.dtype or not fits(variable.shape, info.shape):
            raise InputError(f"{prefix} has no values that fit {name}. Export the model again.")
        return store()[key]

    target = ObjectTarget(with_exported_wiring(objects.model, file), objects.graph, objects.names, current)
    target.files = (file.path, f"{prefix}.index")
    return target
