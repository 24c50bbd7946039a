"""Read a graph from any file that holds one: `.meta`, GraphDef, SavedModel or event file, binary or text."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

from tfinspect.formats import protos, records, storage
from tfinspect.formats.locate import SAVED_MODEL_FILES, locate
from tfinspect.formats.protos import Message
from tfinspect.formats.sniff import blaming, impostor, orbax_folder
from tfinspect.formats.table import is_table
from tfinspect.model.errors import AccessError, InputError

MAX_GRAPH_BYTES = 1 << 31  # protobuf's own limit
_TEXT_ROOTS = {
    **dict.fromkeys(["node", "library", "versions"], GraphDef),
    **dict.fromkeys(["meta_info_def", "graph_def"], MetaGraphDef),
    **dict.fromkeys(["saved_model_schema_version", "meta_graphs"], protos.SavedModel),
}
_FIRST_FIELD = re.compile(r"(?:\s|#[^\n]*\n)*+(\w+)\s*[:{<]")
_OP_NAME = re.compile(r"[A-Za-z_][\w.>-]*")


class GraphFile(NamedTuple):
    path: str
    meta: Message  # a MetaGraphDef without its graph; empty for a bare GraphDef
    graph_def: bytes

    @classmethod
    def from_meta_graph(cls, path: str, data: bytes) -> GraphFile:
        outer = protos.CompactMetaGraph.FromString(data)
        graph_def = outer.graph_def
        outer.ClearField("graph_def")
        return cls(path, MetaGraphDef.FromString(outer.SerializeToString()), graph_def)

    def as_meta_graph(self) -> bytes:
        return bytes(
            self.meta.SerializeToString() + protos.CompactMetaGraph(graph_def=self.graph_def).SerializeToString()
        )


def read_graph(path: str) -> GraphFile:
    """The graph in a file, or the one that a folder or a checkpoint's name stands for."""
    file = _graph_file(path)
    if records.is_record_file(file):
        graphs = list(graphs_in_events(file))
        if not graphs:
            raise InputError(f"{file} is an event file with no graph in it. Name a .meta file or a GraphDef.")
        return graphs[-1]
    if (storage.size(file) or 0) >= MAX_GRAPH_BYTES:
        raise InputError(f"{file} is larger than the 2 GB that a graph can be. Name a .meta file or a GraphDef.")
    data = storage.read(file)
    graph = _parse_binary(file, _from_text(file, data) or data)
    if graph is None:
        remedy = "Name a .meta file, a GraphDef, a SavedModel or an event file."
        raise InputError(impostor(file) or _as_code(file) or f"{file} holds no graph, or is damaged. {remedy}")
    return graph


def _graph_file(path: str) -> str:
    if (
        storage.is_file(path)
        and not is_table(path)
        and os.path.basename(path) != "checkpoint"
        and ".data-" not in path[-20:]
    ):
        return path
    for name in SAVED_MODEL_FILES:
        if storage.is_file(os.path.join(path, name)):
            return os.path.join(path, name)
    try:
        own = graph_beside(locate(path).prefix)
    except AccessError:
        raise
    except InputError:
        own = None
    if own:
        return own
    if storage.is_folder(path):
        if orbax := orbax_folder(path):
            raise InputError(orbax)
        names = [name for name in storage.names_in(path) if name.endswith((".meta", ".pb", ".pbtxt"))]
        if len(names) == 1:
            return os.path.join(path, names[0])
        for file in [] if names else reversed(storage.event_files(path)):
            if next(graphs_in_events(file), None):
                return file
        raise InputError(
            f"{path} holds {'several graphs' if names else 'no graph'}. Name the model's graph file itself."
        )
    if storage.is_file(path) or storage.is_file(f"{path}.index"):
        raise InputError(f"{path} is a checkpoint with no .meta file, so it holds no graph. Name the model's graph.")
    raise InputError(_as_code(path) or f"{path}: no such file. Check the path.")


def _as_code(path: str) -> str | None:
    if not re.search(r"\.py(:[\w.]+)?$", path):
        return None
    return f"{path} is code, which only check, fix and trace run. Save the model or its graph, and name that."


def graph_beside(prefix: str) -> str | None:
    """The graph file that was written together with a checkpoint."""
    candidates = [re.sub(r"-\?{5}-of-\d{5}$", "", prefix) + ".meta"]
    folder, name = os.path.split(prefix)
    if name == "variables":
        candidates += [storage.tidy(os.path.join(folder, os.pardir, file)) for file in SAVED_MODEL_FILES]
    return next(filter(storage.is_file, candidates), None)


def graphs_in_events(path: str, records_to_try: int | None = None) -> Iterator[GraphFile]:
    """Each graph in an event file. One that is logged both bare and with its metadata comes once, with it."""
    from tensorboard.compat.proto.event_pb2 import Event

    pending = None
    for payload in itertools.islice(records.intact_records(storage.growing_snapshot(path)), records_to_try):
        with blaming(path):
            event = Event.FromString(payload)
            if event.meta_graph_def:
                pending = None
                yield GraphFile.from_meta_graph(path, event.meta_graph_def)
            elif event.graph_def:
                if pending:
                    yield pending
                pending = GraphFile(path, MetaGraphDef(), _logged_graph(event.graph_def))
    if pending:
        yield pending


def _logged_graph(data: bytes) -> bytes:
    """PyTorch logs graphs too. Their ops are not TensorFlow's, and take inputs that the graph leaves out."""
    graph = protos.CompactGraph.FromString(data)
    if not any("::" in node.op for node in graph.node):
        return data
    names = {node.name for node in graph.node}
    for node in graph.node:
        node.input[:] = [name for name in node.input if name in names]
    return bytes(graph.SerializeToString())


def _from_text(path: str, data: bytes) -> bytes | None:
    """The binary form of a text graph."""
    first = _FIRST_FIELD.match(data[:4096].decode("utf-8-sig", "replace"))
    if not first or first[1] not in _TEXT_ROOTS:
        return None
    from google.protobuf import text_format

    try:
        message = text_format.Parse(data.decode("utf-8-sig"), _TEXT_ROOTS[first[1]](), allow_unknown_field=True)
        return bytes(message.SerializeToString())
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is a text graph that does not parse ({error!s:.200}). Export it again.") from error


def _parse_binary(path: str, data: bytes) -> GraphFile | None:
    for parse in (GraphFile.from_meta_graph, _served_graph, _bare_graph):
        try:
            file = parse(path, data)
            nodes = protos.CompactGraph.FromString(file.graph_def).node
        except DecodeError:
            continue
        if nodes and nodes[0].name and _OP_NAME.fullmatch(nodes[0].op):
            return file
    return None


def _served_graph(path: str, data: bytes) -> GraphFile:
    """Of a SavedModel's graphs, the one for serving, or else the first."""
    graphs = [GraphFile.from_meta_graph(path, each) for each in protos.CompactSavedModel.FromString(data).meta_graphs]
    serving = [each for each in graphs if "serve" in each.meta.meta_info_def.tags]
    return next(iter(serving or graphs), _bare_graph(path, b""))


def _bare_graph(path: str, data: bytes) -> GraphFile:
    return GraphFile(path, MetaGraphDef(), data)
