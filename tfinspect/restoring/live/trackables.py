"""Live `tf.train.Checkpoint`s and `tf.Module`s."""

import shutil
import sys
import tempfile
import weakref
from typing import Any

from tfinspect.core.model import Variable
from tfinspect.core.tensors import Array
from tfinspect.formats.object_graph import Node, ObjectGraph, Slot
from tfinspect.layers.objects import Objects
from tfinspect.restoring.live.imports import tensorflow
from tfinspect.restoring.live.variables import assign_all, dtype_of, is_variable, settings_of, shape_of, value_of
from tfinspect.restoring.repair import Repair
from tfinspect.restoring.targets.objects import ObjectTarget


class LiveObjects(ObjectTarget):
    def __init__(self, root: Any, origin: str) -> None:
        self._root = root
        objects = Objects(origin, live_object_graph(root), settings_of)
        self._live = {weight.name: weight.live for weight in objects.weights.values() if weight.name}
        super().__init__(objects.model, objects.graph, objects.names, self.current)
        keras_3_layer = getattr(getattr(sys.modules.get("keras"), "layers", None), "Layer", ())
        self.defers = not any(isinstance(node.live, keras_3_layer) for node in objects.graph.nodes)

    def current(self, name: str) -> Array:
        return value_of(self._live[name])

    def present_value(self, variable: Variable) -> Array:
        return self.current(variable.name)

    def assign(self, repair: Repair) -> None:
        if not self.has_more_than_variables(repair):
            assign_all(self._live, repair)
            return
        tf = tensorflow("Restoring")
        folder = tempfile.mkdtemp(prefix="tfinspect-")
        weakref.finalize(
            self._root, shutil.rmtree, folder, ignore_errors=True
        )  # an optimizer reads it when it is built
        checkpoint = self._root if isinstance(self._root, tf.train.Checkpoint) else tf.train.Checkpoint(self._root)
        checkpoint.read(self.write(repair, folder, overwrite=False)[0]).expect_partial()


def live_object_graph(root: Any) -> ObjectGraph:
    """The objects that a checkpoint of `root` would hold."""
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
    variables = [(number, node.live) for number, node in enumerate(nodes) if isinstance(node.live, tf.Variable)]
    for node in [each for each in nodes if hasattr(each.live, "get_slot_names")]:
        for name in node.live.get_slot_names():
            for number, variable in variables:
                if (slot := _slot(node.live, variable, name)) is not None:
                    node.slots.append(Slot(number, name, number_of(slot)))
    return ObjectGraph(nodes)


def _node(thing: Any) -> Node:
    if not is_variable(thing):
        refuses = hasattr(thing, "_create_or_restore_slot_variable") and not hasattr(thing, "get_slot_names")
        return Node(refuses_slots=refuses, live=thing)
    name = getattr(thing, "path", None) or thing.name.partition(":")[0]
    return Node(dtype=dtype_of(thing), shape=shape_of(thing), full_name=name, trainable=thing.trainable, live=thing)


def _slot(optimizer: Any, variable: Any, name: str) -> Any:
    try:
        return optimizer.get_slot(variable, name)
    except KeyError:
        return None
