"""Run a live graph's own Saver, which the graph need not list anywhere."""

from typing import Any, NamedTuple

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.meta_graph import MetaGraph


class LiveSaver(NamedTuple):
    restore_op: str
    filename: str  # the tensor that takes the checkpoint's prefix

    def restore(self, session: Any, prefix: str) -> None:
        session.run(self.restore_op, {self.filename: prefix})


def saver_of(graph: MetaGraph) -> LiveSaver | None:
    declared, flat = graph.meta.saver_def, graph.flat
    if declared.restore_op_name:
        return LiveSaver(declared.restore_op_name, declared.filename_tensor_name)
    if graph.restore_op is None:
        return None
    scope = flat.names[graph.restore_op].rpartition("/")[0]
    reads = [node for node in flat.nodes_of(ops.RESTORES) if flat.names[node].startswith(f"{scope}/")]
    return LiveSaver(flat.names[graph.restore_op], f"{flat.names[flat.inputs[reads[0]][0]]}:0") if reads else None
