"""Mistakes that a graph shows, each with its place and its cure."""

from collections.abc import Iterator

from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.inspection.graphs.dropout_mistakes import fixed_dropout
from tfinspect.inspection.graphs.layer_mistakes import built_twice, look_alikes, stacked_linear
from tfinspect.inspection.graphs.loop_mistakes import piled_up
from tfinspect.inspection.graphs.model_file import ModelFile
from tfinspect.inspection.graphs.softmax_mistakes import softmax_mistakes
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.findings import Problem
from tfinspect.model.names import Names
from tfinspect.model.words import size_text, some

HUGE_CONSTANT = 1_000_000  # bytes


def find_mistakes(file: ModelFile) -> list[Problem]:
    if file.meta:
        return list(_graph_mistakes(file.meta, file.model))
    from tfinspect.inspection.graphs.keras_mistakes import keras_mistakes

    assert file.keras is not None
    return [*_naming_mistakes(file.model, set()), *keras_mistakes(file.keras, file.graph)]


def _naming_mistakes(model: Model, trained: set[str]) -> list[Problem]:
    names = Names(model.variables, model.default_names)
    return [*built_twice(model, names, trained), *look_alikes(model, names)]


def _graph_mistakes(graph: MetaGraph, model: Model) -> Iterator[Problem]:
    is_saved_by_name = graph.variable_nodes and not graph.meta.object_graph_def.nodes
    naming = _naming_mistakes(model, graph.trained) if is_saved_by_name else []
    yield from naming
    yield from stacked_linear(model.wiring) if model.wiring else ()
    yield from piled_up(graph.flat, graph.backward)
    yield from softmax_mistakes(graph.flat, graph.backward)
    yield from fixed_dropout(graph)
    yield from _untrained(graph, any(each.kind == "built_twice" for each in naming))
    yield from _unsaved(graph) if graph.has_saver and is_saved_by_name else ()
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
