"""A tree of objects, whose stock loader is `tf.train.Checkpoint.restore`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tfinspect.formats import object_graph
from tfinspect.formats.object_graph import Node, ObjectGraph
from tfinspect.frameworks.objects.tables import object_tables
from tfinspect.matching.matcher import Known
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.names import same_but_for_counters
from tfinspect.model.tensors import Array, fits
from tfinspect.model.words import shape_text
from tfinspect.restoring.report import Failure, Finding, Verdict
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.targets.base import Prediction, Target, unchanged_pairs
from tfinspect.restoring.targets.generations import format_of, position_findings
from tfinspect.restoring.targets.keras_likeness import scopes_side_by_side

if TYPE_CHECKING:
    from tfinspect.restoring.diagnosis import Diagnosis
    from tfinspect.restoring.plan import LoadPlan


class ObjectTarget(Target):
    loader = "Checkpoint.restore"

    def __init__(
        self,
        model: Model,
        graph: ObjectGraph,
        names: Mapping[int, str],
        current: Callable[[str], Array],
        is_traced: bool = True,
    ) -> None:
        """`names` gives the model's variable at each node, and `current` a variable's present value.

        Its wiring, if it has one, comes from a traced graph or else from a Keras config.
        """
        self.graph, self.names, self.value_of, self._is_traced = graph, names, current, is_traced
        self.tables = object_tables(graph, {n: name for n, name in names.items() if _is_weight(model.variables[name])})
        self._model = model.including(self.tables.values())
        self.defers = True
        """Whether a variable that is created later still gets its saved value."""

    @property
    def model(self) -> Model:
        return self._model

    def own_value(self, variable: Variable) -> Array | None:
        return self.value_of(variable.name) if self.is_live else None

    def understand(self, saved: Saved) -> Saved:
        return with_tables(saved)

    def predict(self, saved: Saved) -> Prediction:
        if not saved.store.is_checkpoint:
            return Prediction.failing("ValueError", "it reads TensorFlow checkpoints only")
        prediction = Prediction()
        if saved.objects is None:  # each variable is looked up by its own name
            keys: dict[int, str | None] = {number: self.graph.nodes[number].full_name for number in self.names}
        else:
            bound = self.bind(saved.objects)
            keys = {mine: saved.objects.nodes[theirs].key for mine, theirs in bound.items()}
            prediction.also_read.append(object_graph.KEY)
            self._predict_tables(prediction, saved, saved.objects, bound)
            if self.refuses_slots(saved.objects, bound):
                failure = Failure("ValueError", "a legacy optimizer's slots do not fit a current optimizer")
                prediction.failures.append(failure)
        for number, key in keys.items():
            if number in self.names and key in saved.store.infos and key is not None:
                prediction.loads[self.names[number]] = key
                prediction.failures += _misfit(self.names[number], self.graph.nodes[number], key, saved)
        prediction.failures.sort(key=lambda failure: failure.error == "ValueError")
        if not any(each.role in (Role.WEIGHT, Role.TABLE) for each in self.model.variables.values()):
            prediction.if_unbuilt = Verdict.UNSURE if self.defers else Verdict.WRONG
        return prediction

    def _predict_tables(
        self, prediction: Prediction, saved: Saved, graph: ObjectGraph, bound: Mapping[int, int]
    ) -> None:
        for number, table in self.tables.items():
            if number in bound and (node := graph.nodes[bound[number]]).state_type:
                prediction.loads[table.name] = key = object_graph.state_keys(node, saved.store)[0]
                if node.state_type != table.dtype:
                    text = f"{table.name} holds {table.dtype} but {key} was saved as {node.state_type}"
                    prediction.failures.append(Failure("InvalidArgumentError", text))

    def refuses_slots(self, saved: ObjectGraph, bound: Mapping[int, int]) -> bool:
        refusing = {theirs for mine, theirs in bound.items() if self.graph.nodes[mine].refuses_slots}
        restored = set(bound.values())
        return any(optimizer in refusing and slot.variable in restored for optimizer, slot in saved.slots())

    def bind(self, saved: ObjectGraph, start: tuple[int, int] = (0, 0)) -> dict[int, int]:
        """The saved object that each of ours gets: breadth first by edge name, and each saved object only once."""
        mine = self.graph.nodes
        bound, taken = {start[0]: start[1]}, {start[1]: start[0]}
        queue = [start]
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

    def known(self, saved: Saved, prediction: Prediction) -> Known:
        if saved.objects is None:
            return Known()
        stored = {node.key: node.full_name for node in saved.objects.nodes if node.key}
        own_name = str(getattr(self.graph.nodes[0].live, "name", ""))
        names = []
        for number, name in self.names.items():
            if _is_weight(self.model.variables[name]) and (key := prediction.loads.get(name)) in stored:
                own, other = self.graph.nodes[number].full_name, stored[key]
                names += scopes_side_by_side(own, other, own_name)
                if self.model.variables[name].aliases[0].rpartition("/")[2].isdecimal() and other:
                    names.append((own.rpartition("/")[2], other.rpartition("/")[2]))  # in a list, only its name tells
        if not same_but_for_counters(names, self.default_names):
            return Known()
        is_comparable = self._is_traced or saved.named_graph is not None
        return Known(unchanged_pairs(self.model, saved, prediction, same_kind_of_wiring=is_comparable))

    @property
    def default_names(self) -> frozenset[str]:
        """The names that get a counter when a model is built a second time."""
        return self.model.default_names

    def keeps_waiting_state(self, diagnosis: Diagnosis) -> bool:
        """Slots that are listed by position wait safely only if the weights are the same, in the same order."""
        saved, pairs = diagnosis.saved, diagnosis.correspondence.pairs
        if saved.objects is None:
            return False
        if any(saved.objects.slots()):
            return True
        mine, theirs = (
            [each for each in side.variables.values() if _is_weight(each)] for side in (self.model, saved.model)
        )
        stayed = all(diagnosis.prediction.loads.get(name) == saved.model.variables[pairs[name]].key for name in pairs)
        if stayed and {pairs.get(each.name) for each in mine} == {each.name for each in theirs}:
            return True
        return [pairs.get(each.name) for each in mine] == [each.name for each in theirs]

    def explain(self, diagnosis: Diagnosis) -> Iterator[Finding]:
        if diagnosis.saved.objects is None and diagnosis.verdict != Verdict.RIGHT:
            yield Finding(
                "generation", f"This is {format_of(diagnosis.saved)}, and the model restores by its tree of objects."
            )
        yield from position_findings(diagnosis)

    def copies_whole(self, repair: LoadPlan) -> bool:
        """Whether the repair is the checkpoint as it is, with all that waits for objects that are made later."""
        saved = repair.diagnosis.saved
        return repair.is_stock_load and saved.objects is not None and not self.renamed_optimizer(saved)

    def renamed_optimizer(self, saved: Saved) -> dict[int, int]:
        """An optimizer with its saved counterpart, if each is the only one that the stock loader does not pair."""
        bound = self.bind(saved.objects) if saved.objects else {}
        mine = [number for number in self.graph.paths if self.graph.nodes[number].is_optimizer and number not in bound]
        theirs = set(saved.optimizer_nodes) - set(bound.values())
        return {mine[0]: theirs.pop()} if len(mine) == len(theirs) == 1 else {}

    def write(self, repair: LoadPlan, out: str, overwrite: bool, tries: bool = True) -> tuple[str, list[str]]:
        from tfinspect.formats.checkpoint_writer import checkpoint_prefix, writing_checkpoint
        from tfinspect.restoring.targets.object_writing import copy_whole, write_tree

        self.require_writable(repair, out)
        prefix = checkpoint_prefix(out)
        try_out = partial(self.try_out, repair) if tries else None
        with writing_checkpoint(prefix, repair.inputs, overwrite, try_out=try_out) as (writer, files):
            if self.copies_whole(repair):
                copy_whole(writer, repair)
            else:
                write_tree(writer, self, repair)
        return prefix, files

    def try_out(self, repair: LoadPlan, prefix: str) -> None:
        """Have the real loader, where there is one, read the checkpoint."""


def with_tables(saved: Saved) -> Saved:
    """An object checkpoint with each table as one variable."""
    if saved.objects is None:
        return saved
    by_key = {each.key: each for each in saved.model.variables.values()}
    nodes = enumerate(saved.objects.nodes)
    weights = {number: by_key[node.key].name for number, node in nodes if node.key and _is_weight(by_key[node.key])}
    return replace(saved, model=saved.model.including(object_tables(saved.objects, weights, saved.store).values()))


def _is_weight(variable: Variable) -> bool:
    return variable.role == Role.WEIGHT


def _misfit(name: str, node: Node, key: str, saved: Saved) -> Iterator[Failure]:
    info = saved.store.infos[key]
    if info.dtype != node.dtype:
        yield Failure("InvalidArgumentError", f"{name} is {node.dtype} but {key} was saved as {info.dtype}")
    elif not fits(node.shape, info.shape):
        yield Failure(
            "ValueError", f"{name} is {shape_text(node.shape)} but {key} was saved as {shape_text(info.shape)}"
        )
