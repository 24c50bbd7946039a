"""Read and fill the tables of a live session."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.saver import Request
from tfinspect.model.tensors import Array

_SAVEABLES = "saveable_objects"


def default_requests(graph: Any, flat: FlatGraph) -> list[Request]:
    """What a `Saver()` would read besides variables. Each tensor is exported by an op whose input is the table."""
    requests = []
    for spec in (spec for saveable in graph.get_collection(_SAVEABLES) for spec in saveable.specs):
        table = next((flat.index.get(tensor.op.name) for tensor in spec.tensor.op.inputs), None)
        requests.append(Request(spec.name, spec.dtype.name, None, table=table))
    return requests


def saved_tensors(graph: Any) -> dict[str, Any]:
    """The tensor that is saved under each key. An imported graph shows that only in its save ops."""
    tensors = {spec.name: spec.tensor for saveable in graph.get_collection(_SAVEABLES) for spec in saveable.specs}
    for op in graph.get_operations():
        if op.type == "SaveV2" and op.inputs[1].op.type == "Const":
            keys = op.inputs[1].op.get_attr("value").string_val
            tensors.update((key.decode(), tensor) for key, tensor in zip(keys, op.inputs[3:], strict=False))
    return tensors


def filling(
    graph: Any, flat: FlatGraph, requests: Sequence[Request], values: Mapping[str, Array]
) -> tuple[list[Any], dict[str, Array]]:
    """The ops that put these values, by key, into the tables, and what to feed them."""
    restores, feeds = [], {}
    for request in requests:
        if request.key in values and request.taker is not None:  # the Saver's own op, fed in place of the file
            restores.append(graph.get_operation_by_name(flat.names[request.taker]))
            feeds[request.tensor] = values[request.key]
    wired = {request.key for request in requests if request.taker is not None}
    for saveable in graph.get_collection(_SAVEABLES):
        keys = [spec.name for spec in saveable.specs]
        if wired.isdisjoint(keys) and all(key in values for key in keys):
            with graph.as_default():
                restores.append(saveable.restore([values[key] for key in keys], None))
    return restores, feeds
