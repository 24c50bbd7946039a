"""The tables, iterators and other objects in a tree that save something other than variables."""

import re
from collections.abc import Mapping

from tfinspect.formats.object_graph import ObjectGraph, state_keys
from tfinspect.model.description import Role, Variable
from tfinspect.model.tensors import TensorStore

_KERAS_2_POSITION = re.compile(r"^layer(_with_weights)?-(?=\d+$)")


def object_tables(
    graph: ObjectGraph, weights: Mapping[int, str], store: TensorStore | None = None
) -> dict[int, Variable]:
    """Each by its node. Its neighbours are the `weights` that its holder has. `store` is the tree's checkpoint."""
    tables = {}
    for number, path in graph.paths.items():
        node = graph.nodes[number]
        if not node.state_type:
            continue
        name = "/".join(_KERAS_2_POSITION.sub("", edge) for edge in path) or "root"
        holder = path[:-1]
        neighbours = [weight for each, weight in weights.items() if graph.paths.get(each, ())[: len(holder)] == holder]
        table = Variable(name, None, node.state_type, role=Role.TABLE, owners=tuple(neighbours), aliases=(name,))
        if store is not None:
            keys = state_keys(node, store)
            table = table._replace(key=keys[0], shape=store.infos[keys[0]].shape, tensors=keys)
        tables[number] = table
    return tables
