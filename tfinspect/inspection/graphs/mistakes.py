"""Mistakes that a graph shows, each with its place and its cure."""

from collections.abc import Iterator

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.inspection.graphs.dropout_mistakes import fixed_dropout
from tfinspect.inspection.graphs.layer_mistakes import built_twice, look_alikes, stacked_linear
from tfinspect.inspection.graphs.loop_mistakes import piled_up
from tfinspect.inspection.graphs.model_file import ModelFile
from tfinspect.inspection.graphs.norm_mistakes import norm_mistakes, untouched_statistics
from tfinspect.inspection.graphs.softmax_mistakes import softmax_mistakes
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.findings import Problem
from tfinspect.model.names import Names
from tfinspect.model.tensors import TensorStore
from tfinspect.model.words import size_text, some

HUGE_CONSTANT = 1_000_000  # bytes
_CURES_IN_TF2 = {
    "built_twice": "Make each layer once, and call it as often as needed.",
    "fixed_dropout": "Call the layer, and any model around it, without training=True.",
    "huge_constant": "Keep large values in a variable, or pass them as an input.",
    "norm_in_training_mode": "Call the layer, and any model around it, without training=True.",
    "statistics_not_updated": "Call the model with training=True in the training step, and train again.",
}
"""For Keras and TensorFlow 2, where the cure for a graph that was built by hand does not apply."""


def find_mistakes(file: ModelFile) -> list[Problem]:
    if file.meta:
        found = list(_graph_mistakes(file, file.meta))
        if not file.meta.meta.object_graph_def.nodes:
            return found
    else:
        from tfinspect.inspection.graphs.keras_mistakes import keras_mistakes

        assert file.keras is not None
        found = [*_naming_mistakes(file.model, set()), *keras_mistakes(file.keras, file.graph)]
        found += untouched_statistics(file.model, file.values)
    return [each._replace(cure=_CURES_IN_TF2.get(each.kind, each.cure)) for each in found]


def _naming_mistakes(model: Model, trained: set[str]) -> list[Problem]:
    names = Names(model.variables, model.default_names)
    return [*built_twice(model, names, trained), *look_alikes(model, names)]


def _graph_mistakes(file: ModelFile, graph: MetaGraph) -> Iterator[Problem]:
    model = file.model
    is_saved_by_name = graph.variable_nodes and not graph.meta.object_graph_def.nodes
    naming = _naming_mistakes(model, graph.trained) if is_saved_by_name else []
    yield from naming
    yield from stacked_linear(model.wiring) if model.wiring else ()
    yield from piled_up(graph.flat, graph.backward)
    yield from softmax_mistakes(graph.flat, graph.backward)
    yield from fixed_dropout(graph)
    yield from _untrained(graph, any(each.kind == "built_twice" for each in naming))
    yield from _unsaved(graph) if graph.has_saver and is_saved_by_name else ()
    if any(step.op == ops.BATCH_NORM for step in graph.wiring.steps):
        yield from norm_mistakes(graph, model, file.values)
    yield from _never_saved(graph, file.values) if graph.signatures else ()
    if graph.variable_nodes:  # in a frozen graph the constants are the weights
        yield from huge_constants(graph.flat)


def _trainable_weights(graph: MetaGraph) -> list[Variable]:
    """Without the collection, only an optimizer's updates show that a weight is trainable."""
    is_declared = "trainable_variables" in graph.meta.collection_def
    weights = (each for each in graph.model.in_dataflow_order() if each.role == Role.WEIGHT and each.trainable)
    return [each for each in weights if is_declared or each.name in graph.trained]


def _untrained(graph: MetaGraph, is_built_twice: bool) -> Iterator[Problem]:
    weights = [each.name for each in _trainable_weights(graph) if not (is_built_twice and each.idle)]
    if graph.trained and (untrained := [name for name in weights if name not in graph.trained]):
        cure = (
            "Connect it to the loss or add it to the optimizer's var_list. If it is meant to stay fixed, pass "
            "trainable=False."
        )
        yield Problem("no_gradient", untrained[0], f"No gradient reaches {some(untrained)}, although trainable.", cure)


def _unsaved(graph: MetaGraph) -> Iterator[Problem]:
    if unsaved := [each.name for each in _trainable_weights(graph) if not each.stored_keys]:
        text = f"The Saver leaves out {some(unsaved)}, so training it is lost at each restore."
        cure = "Create the Saver after the last variable, and without a var_list."
        yield Problem("not_saved", unsaved[0], text, cure)


def _never_saved(graph: MetaGraph, store: TensorStore | None) -> Iterator[Problem]:
    """A local variable is exempt, since the SavedModel's main op may initialize it."""
    flat, collections = graph.flat, graph.meta.collection_def
    restored = {request.variable for request in graph.requests if store is None or request.key in store}
    has_main_op = "saved_model_main_op" in collections or "legacy_init_op" in collections
    read = (node for node in sorted(flat.upstream(graph.purposes.declared.values())) if flat.ops[node] in ops.VARIABLES)
    names = [flat.names[node] for node in read if flat.names[node] in graph.variable_nodes or not has_main_op]
    if missing := [name for name in names if name not in restored or not graph.has_saver]:
        text = (
            f"The signature reads {some(missing)}, which was never saved, so calling it raises FailedPreconditionError."
        )
        cure = "Export it with a Saver that is created after the last variable, and without a var_list."
        yield Problem("never_saved", missing[0], text, cure)


def huge_constants(flat: FlatGraph) -> Iterator[Problem]:
    values = {flat.names[node]: flat.attr(node, "value") for node in flat.nodes_of({"Const"})}
    sizes = {name: value.ByteSize() for name, value in values.items() if value is not None}
    if huge := sorted(
        (name for name, size in sizes.items() if size >= HUGE_CONSTANT), key=sizes.__getitem__, reverse=True
    ):
        listed = some([f"{name} ({size_text(sizes[name])})" for name in huge])
        text = f"Constants are copied into every .meta and event file: {listed}."
        yield Problem(
            "huge_constant", huge[0], text, "Feed large data, and large initial values, through a placeholder."
        )
