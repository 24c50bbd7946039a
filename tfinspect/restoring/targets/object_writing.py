"""Write a repair as a checkpoint with the model's own object graph."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tfinspect.formats import object_graph, slices
from tfinspect.formats.bundle_writer import BundleWriter
from tfinspect.formats.object_graph import Node, ObjectGraph, Slot
from tfinspect.model.description import Role
from tfinspect.restoring.plan import LoadPlan

if TYPE_CHECKING:
    from tfinspect.restoring.targets.objects import ObjectTarget

_COUNTER = "save_counter"
COUNTER_KEY = f"{_COUNTER}/.ATTRIBUTES/{object_graph.VALUE}"


def copy_whole(writer: BundleWriter, repair: LoadPlan) -> None:
    for key, info in repair.store.infos.items():
        if info.slices and info.dtype not in slices.RECUTTABLE:
            writer.add_sliced(key, info.dtype, repair.read(key), info.slices)
        else:
            repair.copy(key, writer, key)


def write_tree(writer: BundleWriter, target: ObjectTarget, repair: LoadPlan) -> None:
    nodes = [
        replace(node, dtype=node.dtype if number in target.names else "")
        for number, node in enumerate(target.graph.nodes)
    ]
    _add_tables(writer, nodes, target, repair)
    copied = waiting_state(nodes, target, repair) | _save_counter(nodes, repair)
    graph = ObjectGraph(nodes)
    for number, key in graph.usual_keys().items():
        if number in copied:
            repair.copy(copied[number], writer, key)
            continue
        variable = target.model.variables[target.names[number]]
        if stored := repair.stored_as_is(variable):
            repair.copy(stored, writer, key)
        elif variable.name in repair.sources:
            writer.add(key, variable.dtype, repair.value(variable))
        else:
            writer.add(key, variable.dtype, target.value_of(variable.name))
    writer.add(object_graph.KEY, "string", np.array(graph.encode(), object))


def _add_tables(writer: BundleWriter, nodes: list[Node], target: ObjectTarget, repair: LoadPlan) -> None:
    """A table keeps its old keys, since the object graph says which they are."""
    saved = repair.diagnosis.saved.objects
    stored = [node for node in saved.nodes if node.state_type] if saved else []
    by_key = {object_graph.state_keys(node, repair.store)[0]: node for node in stored}
    for number, table in target.tables.items():
        source = repair.sources.get(table.name)
        nodes[number].state = by_key[source.stored_keys[0]].state if source else {}
        for key in source.stored_keys if source else ():
            repair.copy(key, writer, key)


def waiting_state(nodes: list[Node], target: ObjectTarget, repair: LoadPlan) -> dict[int, str]:
    """Add the saved state that an optimizer takes once it is built. Returns the key behind each added node."""
    saved = repair.diagnosis.saved
    if saved.objects is None or repair.drops_optimizer or not target.keeps_waiting_state(repair.diagnosis):
        return {}
    theirs = saved.objects.nodes
    placed = {source.key for source in repair.sources.values()}
    unplaced = {each.key for each in saved.model.variables.values() if each.role.is_optimizer_state} - placed
    holder_of = {source.key: number for number, name in target.names.items() if (source := repair.sources.get(name))}
    added = {}

    def add(node: Node) -> int:
        added[len(nodes)] = node.key or ""
        nodes.append(node)
        return len(nodes) - 1

    for mine, other in _unbuilt_optimizers(target, saved.objects, repair).items():
        absent = {
            edge: theirs[child] for edge, child in theirs[other].children.items() if edge not in nodes[mine].children
        }
        children = {edge: add(node) for edge, node in absent.items() if node.key in unplaced}
        slots = [
            Slot(holder_of[theirs[slot.variable].key], slot.name, add(theirs[slot.node]))
            for slot in theirs[other].slots
            if theirs[slot.variable].key in holder_of and theirs[slot.node].key in unplaced
        ]
        nodes[mine] = replace(nodes[mine], children=nodes[mine].children | children, slots=nodes[mine].slots + slots)
    return added


def _unbuilt_optimizers(target: ObjectTarget, saved: ObjectGraph, repair: LoadPlan) -> Mapping[int, int]:
    """Each object in an optimizer that has no slots yet, with its saved counterpart."""
    nodes, bound = target.graph.nodes, target.bind(saved)
    pairs = {mine: theirs for mine, theirs in bound.items() if nodes[mine].is_optimizer}
    pairs |= target.renamed_optimizer(repair.diagnosis.saved)
    built = [name for name, each in target.model.variables.items() if each.role == Role.SLOT]
    inside: dict[int, int] = {}
    for own, other in pairs.items():
        path = "/".join(target.graph.paths[own])
        is_built = any(name.startswith(f"{path}/") for name in built)
        if not is_built and not (nodes[own].refuses_slots and saved.nodes[other].slots):
            inside |= target.bind(saved, start=(own, other))
    return inside


def _save_counter(nodes: list[Node], repair: LoadPlan) -> dict[int, str]:
    """`restore` makes a save counter where the model has none yet, and later saves are numbered by it."""
    if COUNTER_KEY not in repair.store or _COUNTER in nodes[0].children:
        return {}
    nodes[0] = replace(nodes[0], children={**nodes[0].children, _COUNTER: len(nodes)})
    nodes.append(Node(dtype="int64", shape=(), full_name=_COUNTER))
    return {len(nodes) - 1: COUNTER_KEY}
