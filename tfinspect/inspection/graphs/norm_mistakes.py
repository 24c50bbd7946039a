"""Batch norms that predict with other statistics than training meant them to have."""

from collections.abc import Iterator

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.lookups import integers
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.model.description import Model
from tfinspect.model.findings import Problem
from tfinspect.model.names import without_calls
from tfinspect.model.norms import STATISTICS, batch_norms, is_as_it_started, never_updated
from tfinspect.model.tensors import TensorStore
from tfinspect.model.walks import consumers_of, reachable
from tfinspect.model.wiring import Step
from tfinspect.model.words import some

_VARIANCE_HOPS = 5
_RUN_THE_UPDATES = (
    "Build the train op under tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)), and train again."
)


def in_training_mode(place: str) -> Problem:
    text = "This batch norm takes each batch's own statistics, so a prediction depends on the rest of its batch."
    return Problem("norm_in_training_mode", place, text, "Build the graph for export with is_training=False.")


def untouched_statistics(model: Model, store: TensorStore | None) -> Iterator[Problem]:
    if store is not None and (names := never_updated(model, store)):
        text = "The batch norms were trained, yet their moving statistics are still 0 and 1. Predictions use those."
        yield Problem("statistics_not_updated", names[0], text, _RUN_THE_UPDATES)


def norm_mistakes(graph: MetaGraph, model: Model, store: TensorStore | None) -> Iterator[Problem]:
    norms = list(batch_norms(model))
    untouched = list(untouched_statistics(model, store))
    has_moved = store is not None and any(
        is_as_it_started(model, store, parts, STATISTICS[0]) is False for parts in norms[:1]
    )
    yield from untouched or ([] if has_moved else _updates_left_out(graph, [parts[STATISTICS[0]] for parts in norms]))
    unsaved = [parts[part] for parts in norms for part in STATISTICS if not model.variables[parts[part]].stored_keys]
    if unsaved and graph.has_saver:
        text = f"The Saver leaves out {some(unsaved)}, so a restored model predicts with 0 and 1 as its statistics."
        cure = "Create the Saver without a var_list. Moving statistics are not among the trainable variables."
        yield Problem("statistics_not_saved", unsaved[0], text, cure)
    yield from _exported_for_training(graph)


def _updates_left_out(graph: MetaGraph, means: list[str]) -> Iterator[Problem]:
    """No op runs both an optimizer's step and these updates."""
    flat = graph.flat
    steps = [node for node in graph.backward if ops.is_optimizer_update(flat.ops[node])]
    if not means or not steps:
        return
    needs = [[*sources, *flat.controls.get(node, ())] for node, sources in enumerate(flat.inputs)]
    with_training = reachable(reachable(steps, consumers_of(needs)), needs)
    from_data = flat.downstream(graph.purposes.layers)
    updates: dict[str, list[int]] = {}
    for node in flat.nodes_of(ops.UPDATES):
        if node in from_data and flat.inputs[node]:
            updates.setdefault(flat.names[flat.origin(flat.inputs[node][0])], []).append(node)
    if left := [name for name in means if name in updates and with_training.isdisjoint(updates[name])]:
        text = (
            f"The train op does not run the updates of {some(left)}. Unless the program fetches them itself, the "
            "moving statistics stay 0 and 1, and predictions use those."
        )
        yield Problem("statistics_not_updated", left[0], text, _RUN_THE_UPDATES)


def _exported_for_training(graph: MetaGraph) -> Iterator[Problem]:
    flat = graph.flat
    if not graph.signatures and not graph.is_frozen:
        return
    results = graph.purposes.served or graph.purposes.outputs
    served = flat.upstream(results) - (flat.upstream(graph.backward) if not graph.signatures else set())
    norms = (step for step in graph.wiring.steps if step.op == ops.BATCH_NORM and served.intersection(step.nodes))
    if found := next((step for step in norms if _takes_batch_statistics(flat, step)), None):
        yield in_training_mode(without_calls(flat.names[found.nodes[0]]))


def _takes_batch_statistics(flat: FlatGraph, step: Step) -> bool:
    """In every mode that it has. A layer norm may be spelled as a batch norm too, over other axes."""
    fused = [node for node in step.nodes if flat.ops[node].startswith("FusedBatchNorm")]
    if fused:
        flags = (flat.attr(node, "is_training") for node in fused)
        is_layer_norm = all(getattr(flat.attr(node, "data_format"), "s", b"") == b"NCHW" for node in fused)
        has_statistics = any(port in STATISTICS for port, _ in step.weights)
        return all(flag is None or flag.b for flag in flags) and (has_statistics or not is_layer_norm)
    near = reachable(step.nodes[:1], flat.inputs, _VARIANCE_HOPS)  # of the op that adds the epsilon
    means = (node for node in near if flat.ops[node] == "Mean" and len(flat.inputs[node]) == 2)
    has_two_modes = any(flat.ops[node] in ("Merge", "Select", "SelectV2") for node in near)
    return not has_two_modes and any(0 in integers(flat, flat.inputs[node][1]) for node in means)
