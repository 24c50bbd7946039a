"""The tree of objects that a checkpoint of a live object would hold."""

from typing import Any

from tfinspect.formats.object_graph import VALUE, Node, ObjectGraph, Slot, state_type
from tfinspect.frameworks.imports import tensorflow
from tfinspect.frameworks.keras.live.optimizers import observe
from tfinspect.frameworks.keras.live.state import keras_layers
from tfinspect.frameworks.objects.tree import Observer
from tfinspect.frameworks.variables import (
    as_array,
    dtype_of,
    is_trainable,
    is_variable,
    label_of,
    settings_of,
    shape_of,
)
from tfinspect.model.tensors import Array

OBSERVER = Observer(settings_of, observe)


def live_object_graph(root: Any) -> ObjectGraph:
    tf = tensorflow("Inspecting a live object")
    nodes, numbers = [_node(root)], {id(root): 0}

    def number_of(thing: Any) -> int:
        if id(thing) not in numbers:
            numbers[id(thing)] = len(nodes)
            nodes.append(_node(thing))
        return numbers[id(thing)]

    for node in nodes:
        children = dict(tf.train.TrackableView.children(node.live))
        if isinstance(node.live, tf.train.Checkpoint) and (inner := children.get("root")) is not None:
            numbers.setdefault(id(inner), 0)  # `Checkpoint(model)` stands for the model itself
            children = {**tf.train.TrackableView.children(inner), **children}
        node.children = {edge: number_of(child) for edge, child in children.items()}
    variables = [(number, node.live) for number, node in enumerate(nodes) if node.dtype]
    for node in [each for each in nodes if hasattr(each.live, "get_slot_names")]:
        for name in node.live.get_slot_names():
            for number, variable in variables:
                if (slot := _slot(node.live, variable, name)) is not None:
                    node.slots.append(Slot(number, name, number_of(slot)))
    return ObjectGraph(nodes)


def untracked_weights(graph: ObjectGraph) -> list[Any]:
    """The weights of Keras layers in the tree that no edge leads to, as for the cells of a Keras 3 stack."""
    tracked = {id(node.live) for node in graph.nodes}
    layers = [inner for layer in keras_layers(node.live for node in graph.nodes) for inner in _direct_layers(layer)]
    hidden = [layer for layer in layers if id(layer) not in tracked]
    weights = {id(weight): weight for layer in hidden for weight in layer.weights if is_variable(weight)}
    return [weight for key, weight in weights.items() if key not in tracked]


def _direct_layers(layer: Any) -> list[Any]:
    return list(layer._flatten_layers(include_self=False, recursive=False))


def _node(thing: Any) -> Node:
    if is_variable(thing):
        shape, dtype = shape_of(thing), dtype_of(thing)
        return Node(dtype=dtype, shape=shape, full_name=label_of(thing), trainable=is_trainable(thing), live=thing)
    refuses = hasattr(thing, "_create_or_restore_slot_variable") and not hasattr(thing, "get_slot_names")
    node = Node(refuses_slots=refuses, is_optimizer=hasattr(thing, "apply_gradients"), live=thing)
    tensors = _saved_tensors(thing)
    node.state_type = state_type([dtype_of(tensors[key]) for key in sorted(tensors)])
    return node


def _slot(optimizer: Any, variable: Any, name: str) -> Any:
    try:
        return optimizer.get_slot(variable, name)
    except KeyError, AttributeError:
        return None


def saved_state(thing: Any) -> list[Array] | None:
    """What a table would save now, in the order of its keys. None for an iterator, whose state is opaque."""
    tensors = _saved_tensors(thing)
    if any(dtype_of(tensor) == "variant" for tensor in tensors.values()):
        return None
    return [as_array(tensors[key]) for key in sorted(tensors)]


def _saved_tensors(thing: Any) -> dict[str, Any]:
    """Ask an object that is no variable for what it saves by itself, as TensorFlow's own saver does."""
    tf = tensorflow("Inspecting a live object")
    factories = tf.__internal__.tracking.saveable_objects_from_trackable(thing)
    tensors = {}
    for name, factory in factories.items():
        try:
            saveable = factory(name=name) if callable(factory) and name != VALUE else None
            tensors.update({spec.name: spec.tensor for spec in getattr(saveable, "specs", ())})
        except NotImplementedError, tf.errors.OpError:  # it cannot be saved, so no checkpoint holds it
            return {}
    return tensors
