"""A tree of objects, whose stock loader is `tf.train.Checkpoint.restore`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from tfinspect.core.model import Model, Role
from tfinspect.core.tensors import Array, fits
from tfinspect.core.words import shape_text
from tfinspect.formats import object_graph
from tfinspect.formats.object_graph import Node, ObjectGraph, Slot
from tfinspect.restoring.report import Failure, Finding, Verdict
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.targets.base import Prediction, Target
from tfinspect.restoring.targets.generations import format_of, position_findings

if TYPE_CHECKING:
    from tfinspect.restoring.diagnosis import Diagnosis
    from tfinspect.restoring.repair import Repair


class ObjectTarget(Target):
    loader = "Checkpoint.restore"

    def __init__(
        self, model: Model, graph: ObjectGraph, names: Mapping[int, str], current: Callable[[str], Array]
    ) -> None:
        """`names` gives the model's variable at each node, and `current` a variable's present value."""
        self.model, self.graph, self._names, self._current = model, graph, names, current
        self.defers = True
        """Whether a variable that is created later still gets its saved value."""

    def predict(self, saved: Saved) -> Prediction:
        prediction = Prediction()
        if saved.store.is_keras:
            prediction.failures.append(Failure("ValueError", "it reads TensorFlow checkpoints only"))
            return prediction
        if saved.objects is None:  # each variable is looked up by its own name
            keys: dict[int, str | None] = {number: self.graph.nodes[number].full_name for number in self._names}
        else:
            bound = self.bind(saved.objects)
            keys = {mine: saved.objects.nodes[theirs].key for mine, theirs in bound.items()}
            prediction.also_read += [object_graph.KEY, *self._other_state(saved, bound)]
            refusing = {theirs for mine, theirs in bound.items() if self.graph.nodes[mine].refuses_slots}
            restored = set(bound.values())
            if any(optimizer in refusing and slot.variable in restored for optimizer, slot in saved.objects.slots()):
                prediction.failures.append(
                    Failure("ValueError", "a legacy optimizer's slots do not fit a current optimizer")
                )
        for number, key in keys.items():
            if number in self._names and key in saved.store.infos and key is not None:
                prediction.loads[self._names[number]] = key
                prediction.failures += _misfit(self._names[number], self.graph.nodes[number], key, saved)
        prediction.failures.sort(key=lambda failure: failure.error == "ValueError")
        if not any(each.role == Role.WEIGHT for each in self.model.variables.values()):
            prediction.if_unbuilt = Verdict.UNSURE if self.defers else Verdict.WRONG
        return prediction

    def bind(self, saved: ObjectGraph) -> dict[int, int]:
        """The saved object that each of ours gets: breadth first by edge name, and each saved object only once."""
        mine = self.graph.nodes
        bound, taken = {0: 0}, {0: 0}
        queue = [(0, 0)]
        for own, other in queue:
            for edge, their_child in saved.nodes[other].children.items():
                child = mine[own].children.get(edge)
                if child is not None and their_child not in taken:
                    taken[their_child] = child
                    bound.setdefault(child, their_child)
                    queue.append((child, their_child))
        own_slots = {(optimizer, slot.variable, slot.name): slot.node for optimizer, slot in self.graph.slots()}
        for optimizer, slot in saved.slots():
            if (node := own_slots.get((taken.get(optimizer, -1), taken.get(slot.variable, -1), slot.name))) is not None:
                bound[node] = slot.node
        return bound

    def _other_state(self, saved: Saved, bound: Mapping[int, int]) -> list[str]:
        """The keys of tables, iterators and the like, for the objects that are still in their places."""
        nodes = saved.objects.nodes if saved.objects else []
        prefixes = tuple(key for theirs in bound.values() for key in nodes[theirs].state.values() if key)
        variables = {node.key for node in nodes}
        return [key for key in saved.store if key.startswith(prefixes) and key not in variables]

    def _with_renamed_state(self, saved: ObjectGraph) -> dict[int, int]:
        """The stock pairs, and tables and the like that kept their attribute while something above was renamed."""
        bound = self.bind(saved)
        taken = set(bound.values())
        stranded = [
            (path[-1], number)
            for number, path in saved.paths.items()
            if number not in taken and saved.nodes[number].state
        ]
        for edge, theirs in stranded:
            mine = [number for number, path in self.graph.paths.items() if path[-1:] == (edge,) and number not in bound]
            if len(mine) == 1 == sum(other == edge for other, _ in stranded):
                bound[mine[0]] = theirs
        return bound

    def keeps_waiting_state(self, diagnosis: "Diagnosis") -> bool:
        """Slots that are listed by position wait safely only if the weights are the same, in the same order."""
        saved, pairs = diagnosis.saved, diagnosis.matching.pairs
        if saved.objects is None or any(each.role == Role.SLOT for each in self.model.variables.values()):
            return False
        mine, theirs = (
            [name for name, each in side.variables.items() if each.role == Role.WEIGHT]
            for side in (self.model, saved.model)
        )
        return any(saved.objects.slots()) or [pairs.get(name) for name in mine] == theirs

    def _add_waiting_state(self, nodes: list[Node], bound: Mapping[int, int], repair: "Repair") -> dict[int, str]:
        """Add the saved state that an optimizer takes once it is built. Returns the key behind each added node."""
        saved = repair.diagnosis.saved
        theirs = saved.objects.nodes if saved.objects and not repair.drops_optimizer else []
        state = {each.key for each in saved.model.variables.values() if each.role.is_optimizer_state}
        holder_of = {source.key: number for number, name in self._names.items() if (source := repair.sources.get(name))}
        added = {}

        def add(node: Node) -> int:
            added[len(nodes)] = node.key or ""
            nodes.append(node)
            return len(nodes) - 1

        refused = any(node.refuses_slots for node in nodes) and any(node.slots for node in theirs)
        for mine, other in bound.items() if theirs and not refused else ():
            absent = {
                edge: theirs[child]
                for edge, child in theirs[other].children.items()
                if edge not in nodes[mine].children
            }
            children = {
                edge: add(node) for edge, node in absent.items() if node.key in state and node.key not in holder_of
            }
            slots = [(holder_of.get(theirs[slot.variable].key), slot) for slot in theirs[other].slots]
            kept = [
                Slot(variable, slot.name, add(theirs[slot.node])) for variable, slot in slots if variable is not None
            ]
            nodes[mine] = replace(nodes[mine], children=nodes[mine].children | children, slots=nodes[mine].slots + kept)
        return added

    def has_more_than_variables(self, repair: "Repair") -> bool:
        """Whether the checkpoint has state for this model that only TensorFlow's own restore can put in place."""
        saved = repair.diagnosis.saved
        has_slots = any(each.role == Role.SLOT for each in saved.model.variables.values())
        waiting = has_slots and not repair.drops_optimizer and self.keeps_waiting_state(repair.diagnosis)
        return saved.objects is not None and (
            waiting or bool(self._other_state(saved, self._with_renamed_state(saved.objects)))
        )

    def explain(self, diagnosis: "Diagnosis") -> Iterator[Finding]:
        if diagnosis.saved.objects is None and diagnosis.verdict != Verdict.RIGHT:
            yield Finding(
                "generation", f"This is {format_of(diagnosis.saved)}, and the model restores by its tree of objects."
            )
        yield from position_findings(diagnosis)

    def write(self, repair: "Repair", out: str, overwrite: bool) -> tuple[str, list[str]]:
        import numpy as np

        from tfinspect.formats.checkpoint_writer import checkpoint_prefix, writing_checkpoint

        saved = repair.diagnosis.saved
        bound = self._with_renamed_state(saved.objects) if saved.objects else {}
        nodes = [
            replace(node, dtype=node.dtype * (number in self._names)) for number, node in enumerate(self.graph.nodes)
        ]
        for mine, theirs in bound.items():
            nodes[mine].state = saved.objects.nodes[theirs].state if saved.objects else {}
        waiting = self._add_waiting_state(nodes, bound, repair) if self.keeps_waiting_state(repair.diagnosis) else {}
        written = ObjectGraph(nodes)
        prefix = checkpoint_prefix(out)
        with writing_checkpoint(prefix, repair.inputs, overwrite) as (writer, files):
            for number, key in written.usual_keys().items():
                if number in waiting:
                    writer.add(key, nodes[number].dtype, saved.store[waiting[number]])
                    continue
                variable = repair.model.variables[self._names[number]]
                if stored := repair.stored_as_is(variable):
                    writer.add_chunks(key, saved.store.infos[stored].shape, variable.dtype, saved.store.chunks(stored))
                else:
                    writer.add(
                        key,
                        variable.dtype,
                        repair.value(variable) if variable.name in repair.sources else self._current(variable.name),
                    )
            for key in self._other_state(saved, bound):
                writer.add(key, saved.store.infos[key].dtype, saved.store[key])
            if (counter := _carried_counter(saved, written)) is not None:
                writer.add(counter, "int64", saved.store[counter])
            writer.add(object_graph.KEY, "string", np.array(ObjectGraph(written.nodes).encode(), object))
        return prefix, files


def _carried_counter(saved: Saved, written: ObjectGraph) -> str | None:
    """`restore` makes a save counter where the model has none yet, and later saves are numbered by it."""
    key = f"save_counter/.ATTRIBUTES/{object_graph.VALUE}"
    if key not in saved.store or "save_counter" in written.nodes[0].children:
        return None
    written.nodes[0] = replace(
        written.nodes[0], children={**written.nodes[0].children, "save_counter": len(written.nodes)}
    )
    written.nodes.append(Node(dtype="int64", shape=(), full_name="save_counter"))
    return key


def _misfit(name: str, node: Node, key: str, saved: Saved) -> Iterator[Failure]:
    info = saved.store.infos[key]
    if info.dtype != node.dtype:
        yield Failure("InvalidArgumentError", f"{name} is {node.dtype} but {key} was saved as {info.dtype}")
    elif not fits(node.shape, info.shape):
        yield Failure(
            "ValueError", f"{name} is {shape_text(node.shape)} but {key} was saved as {shape_text(info.shape)}"
        )
