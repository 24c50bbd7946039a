"""Describe the model that wrote a checkpoint, from its keys and from any graph that is at hand."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from tfinspect.formats import graphs, storage
from tfinspect.formats.object_graph import KEY as OBJECT_GRAPH_KEY
from tfinspect.formats.stores import open_keras_file, open_store
from tfinspect.model.description import Model, Role, Variable, stored_variables
from tfinspect.model.errors import AccessError, ChangedError, InputError
from tfinspect.model.names import natural_order, scope_and_leaf
from tfinspect.model.roles import assign_roles
from tfinspect.model.tensors import TensorStore, fits
from tfinspect.model.words import some
from tfinspect.restoring.saved import Saved

if TYPE_CHECKING:
    from tfinspect.frameworks.graphs.meta_graph import MetaGraph

_WORTH_SORTING = 10_000  # keys; a longer list is for searching, not for reading
_RECORDS_BEFORE_GRAPH = 100  # a writer logs its graph first


def open_saved(checkpoint: storage.PathLike, saved_graph: storage.PathLike | None = None) -> Saved:
    store = open_store(checkpoint)
    if store.is_keras or OBJECT_GRAPH_KEY in store:
        return _open_layered(store, saved_graph)
    if not store.is_checkpoint:
        return Saved(store, _describe(graphs.read_graph(store.path)).model)
    infos = store.infos
    if len(infos) < _WORTH_SORTING:
        infos = {key: infos[key] for key in sorted(infos, key=natural_order)}
    stored = assign_roles(stored_variables(infos))
    if saved_graph is not None:
        if open_keras_file(named := storage.as_path(saved_graph)) is not None:
            raise InputError(
                f"{named} did not write {store.path}: it is a Keras file, and a graph's Saver wrote the checkpoint. "
                "Name that graph."
            )
        graph = _describe(graphs.read_graph(named))
        if misfit := _misfit(graph, store):
            raise InputError(f"{graph.path} did not write {store.path}: {misfit}. Name the graph that did.")
        return Saved(store, _combine(graph.model, stored), store.notes, graph.path)
    notes = list(store.notes)
    found = _graph_at_hand(store, notes)
    model = _combine(found, stored) if found else Model(store.path, stored)
    return Saved(store, model, tuple(notes))


def _open_layered(store: TensorStore, saved_graph: storage.PathLike | None) -> Saved:
    """A Keras file or an object checkpoint. Its wiring may come from another export of the same model."""
    from tfinspect.frameworks.objects.stored import stored_objects, with_exported_wiring

    keras, objects = None, None
    if store.is_keras:
        from tfinspect.frameworks.keras.stored import stored_keras_model

        keras = stored_keras_model(store)
        model = keras.model
    else:
        objects = stored_objects(store)
        model = objects.model
    named = None if saved_graph is None else storage.as_path(saved_graph)
    if named is not None:
        model = _with_wiring_of(model, named)
    elif objects and (own := graphs.graph_beside(store.path)):
        try:
            model = with_exported_wiring(model, graphs.read_graph(own))
        except AccessError:
            raise
        except InputError:  # the object graph alone still describes it
            pass
    covered = {key for each in model.variables.values() for key in each.stored_keys}
    role = Role.METADATA if objects or covered else Role.WEIGHT  # datasets in no layout of Keras's go by their paths
    rest = {
        key: Variable(key, info.shape, info.dtype, key, role) for key, info in store.infos.items() if key not in covered
    }
    return Saved(
        store,
        replace(
            model, variables=model.variables | {key: each for key, each in rest.items() if key not in model.variables}
        ),
        store.notes,
        named,
        objects.graph if objects else None,
        optimizer_nodes=tuple(objects.optimizers) if objects else (),
        keras=keras,
    )


def _with_wiring_of(model: Model, path: str) -> Model:
    from tfinspect.restoring.targets.opening import open_target

    whole = open_target(path).model
    names = _same_weights(whole, model)
    if names is None:
        raise InputError(
            f"{path} did not write {model.origin}: its weights have other names or shapes. Name the model that did."
        )
    if whole.wiring is None:  # as for a subclassed model, whose connections are in its code
        return model
    return replace(model, origin=whole.origin, wiring=whole.wiring.renamed(names))


def _same_weights(whole: Model, stored: Model) -> dict[str, str] | None:
    """The stored name of each weight of the whole model, if both have the same.

    A config can name weights that a file without one only numbers, so those go by their layers and keys.
    """
    mine, theirs = ([each for each in side.variables.values() if each.role == Role.WEIGHT] for side in (whole, stored))
    by_name = {(each.name, each.shape): each.name for each in theirs}
    by_key = {(scope_and_leaf(each.name)[0], each.key, each.shape): each.name for each in theirs}
    names = {}
    for each in mine:
        name = by_name.get((each.name, each.shape)) or by_key.get((scope_and_leaf(each.name)[0], each.key, each.shape))
        if name is None:
            return None
        names[each.name] = name
    return names if len(set(names.values())) == len(theirs) else None


def _describe(file: graphs.GraphFile) -> MetaGraph:
    from tfinspect.frameworks.graphs.meta_graph import MetaGraph

    return MetaGraph(file)


def _graph_at_hand(store: TensorStore, notes: list[str]) -> Model | None:
    """The checkpoint's own graph or else the one in the event files beside it, provided that it fits the keys."""
    if own := graphs.graph_beside(store.path):
        try:
            graph = _describe(graphs.read_graph(own))
            if not (misfit := _misfit(graph, store)):
                return graph.model
            notes.append(f"{own} was not used, because it did not write this checkpoint: {misfit}.")
        except ChangedError:
            raise
        except InputError as error:
            notes.append(f"The saved graph was not used. {error}")
    logged = list(_logged_models(store))
    if all(_same_layers(logged[0], other) for other in logged[1:]):
        return logged[-1] if logged else None
    files = list(dict.fromkeys(model.origin for model in logged))
    notes.append(
        f"Several different graphs fit this checkpoint, in {some(files)}. Name the right one with --saved-graph."
    )
    return None


def _logged_models(store: TensorStore) -> Iterator[Model]:
    for path in storage.event_files(os.path.dirname(store.path)):
        try:
            described = [_describe(file) for file in graphs.graphs_in_events(path, _RECORDS_BEFORE_GRAPH)]
        except AccessError:
            raise
        except InputError:
            continue
        yield from (graph.model for graph in described if not _misfit(graph, store))


def _same_layers(first: Model, second: Model) -> bool:
    def layers(model: Model) -> list[object]:
        steps = model.wiring.steps if model.wiring else []
        return [(step.op, step.weights, step.activation) for step in steps if step.weights]

    return layers(first) == layers(second)


def _misfit(graph: MetaGraph, store: TensorStore) -> str | None:
    """Why this graph cannot be the one that the checkpoint was saved from."""
    found = False
    for variable in graph.model.variables.values():
        if variable.key in store.infos:
            found = True
            if not fits(variable.shape, store.infos[variable.key].shape):
                return f"{variable.key} has another shape there"
        elif variable.key is not None and graph.has_saver:
            return f"it saves {variable.key}, which the checkpoint lacks"
    return None if found or not store.infos else "none of its variables is in the checkpoint"


def _combine(described: Model, stored: dict[str, Variable]) -> Model:
    """The graph's variables that were saved, followed by the keys that the graph does not account for."""
    variables = {}
    for name, variable in described.variables.items():
        if variable.key in stored:
            variables[name] = variable._replace(
                shape=stored[variable.key].shape, dtype=stored[variable.key].dtype, parts=()
            )
        elif variable.parts and all(part.key in stored for part in variable.parts):
            variables[name] = variable
    covered = {key for each in variables.values() for key in (each.key, *(part.key for part in each.parts))}
    for key in sorted(stored.keys() - covered, key=natural_order):
        name = key if key not in variables else f"{key} (stored)"
        variables[name] = stored[key]._replace(name=name)
    return Model(described.origin, variables, described.wiring, tables=described.tables)
