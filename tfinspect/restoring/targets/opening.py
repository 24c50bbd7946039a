"""Turn whatever the user calls a model into a target."""

import os
import re

from tfinspect.core.errors import InputError
from tfinspect.formats import storage
from tfinspect.restoring.targets.base import Target

_BUILDER = re.compile(r"(.+\.py):([\w.]+)")


def open_target(model: object) -> Target:
    if not isinstance(model, str | os.PathLike):
        from tfinspect.live.objects import live_target

        return live_target(model)
    path = storage.as_path(model)
    if builder := _BUILDER.fullmatch(path):
        from tfinspect.live.builders import built_target

        target = built_target(builder[1], builder[2])
        target.files = (builder[1],)
    elif path.endswith(".py"):
        raise InputError(
            f"{path} is code, which is run only if you name the function that builds the model: {path}:build"
        )
    else:
        target = _file_target(path)
    target.argument = path
    return target


def _file_target(path: str) -> Target:
    from tfinspect.formats.graphs import read_graph
    from tfinspect.graph.describe import Graph
    from tfinspect.restoring.targets.saver import SaverTarget

    target = SaverTarget(Graph(read_graph(path)))
    target.files = (target.graph.path,)
    return target
