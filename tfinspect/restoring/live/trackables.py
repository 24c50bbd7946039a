"""Live `tf.train.Checkpoint`s and `tf.Module`s."""

from collections.abc import Iterator
from typing import Any

from tfinspect.formats import storage
from tfinspect.frameworks.keras.live.state import finalize, keras_layers
from tfinspect.frameworks.objects.live.loading import read_into, read_through_copy, trial_read
from tfinspect.frameworks.objects.live.reading import OBSERVER, live_object_graph, saved_state, untracked_weights
from tfinspect.frameworks.objects.tree import Objects
from tfinspect.frameworks.objects.units import snake_case
from tfinspect.frameworks.variables import as_array, dtype_of, label_of, shape_of
from tfinspect.model.description import Variable
from tfinspect.model.errors import RefusedError
from tfinspect.model.tensors import Array
from tfinspect.model.words import some
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.live.variables import assign_all, refusal_of_trial, stale_findings, stale_layers
from tfinspect.restoring.live.waiting_slots import unchecked_lists, waiting_lists
from tfinspect.restoring.plan import LoadPlan
from tfinspect.restoring.report import Finding
from tfinspect.restoring.targets.object_writing import COUNTER_KEY, waiting_state
from tfinspect.restoring.targets.objects import ObjectTarget


class LiveObjects(ObjectTarget):
    is_live = True

    def __init__(self, root: Any, origin: str, objects: Objects | None = None) -> None:
        self._root = root
        objects = objects or Objects(origin, live_object_graph(root), OBSERVER)
        self._live = {weight.name: weight.live for weight in objects.weights.values() if weight.name}
        self._untracked = {label_of(each): each for each in untracked_weights(objects.graph)}
        for name, variable in self._untracked.items():
            self._live.setdefault(name, variable)
            described = Variable(name, shape_of(variable), dtype_of(variable), aliases=(name,))
            objects.model.variables.setdefault(name, described)
        super().__init__(objects.model, objects.graph, objects.names, self.current, is_traced=False)
        self._layers = keras_layers(node.live for node in objects.graph.nodes)
        self.defers = not any(hasattr(layer, "_obj_type") for layer in self._layers)  # as Keras 3's layers have
        self.finalized: list[Any] = []
        """The layers that the stock loader tells to renew what they cache."""

    def current(self, name: str) -> Array:
        return as_array(self._live[name])

    def present_value(self, variable: Variable) -> Array:
        return self.current(variable.name)

    def present_table(self, table: Variable) -> list[Array] | None:
        number = next(number for number, each in self.tables.items() if each.name == table.name)
        return saved_state(self.graph.nodes[number].live)

    def faults(self, diagnosis: Diagnosis, as_it_is: bool = False) -> Iterator[Finding]:
        yield from stale_findings(self._layers if as_it_is else self._not_renewed, self._live, diagnosis, as_it_is)
        for waiting in () if as_it_is else waiting_lists(self, diagnosis):
            if waiting.misplaced:
                yield Finding(
                    "optimizer",
                    f"{waiting.path} trains other weights now, or in another order. Once built, it takes the saved "
                    f"slots by position, so {some(waiting.misplaced)} would get those of others. A repair starts it "
                    "afresh. To keep its state, build it before the repair.",
                )

    def keeps_waiting_state(self, diagnosis: Diagnosis) -> bool:
        lists = list(waiting_lists(self, diagnosis))
        if lists and all(each.future is not None for each in lists):
            return not any(each.misplaced for each in lists)
        return not any(each.misplaced for each in lists) and super().keeps_waiting_state(diagnosis)

    def notes(self, diagnosis: Diagnosis) -> Iterator[str]:
        for waiting in unchecked_lists(self, diagnosis) if self.keeps_waiting_state(diagnosis) else ():
            yield (
                f"{waiting.path} is not built, and will take the saved slots by position. They fit only if it is given "
                f"just {some([name for name in waiting.served if name])}. Build it first to have that checked."
            )

    @property
    def _not_renewed(self) -> list[Any]:
        renewed = set(map(id, self.finalized))
        return [layer for layer in self._layers if id(layer) not in renewed]

    def explain(self, diagnosis: Diagnosis) -> Iterator[Finding]:
        yield from super().explain(diagnosis)
        if self._untracked:
            yield Finding(
                "untracked",
                f"A tf.train.Checkpoint neither saves nor loads {some(list(self._untracked))}, which TensorFlow does "
                "not track. Use the model's own save_weights and load_weights.",
            )

    def require_writable(self, repair: LoadPlan, out: str) -> None:
        if saved := [name for name in self._untracked if name in repair.sources]:
            raise RefusedError(f"No TensorFlow checkpoint can fill {some(saved)}. Pass the Keras model itself.")
        repair.unwritten.update(self._untracked)

    def try_out(self, repair: LoadPlan, prefix: str) -> None:
        written = repair.sources if self.copies_whole(repair) else self._live
        variables = [number for number, name in self.names.items() if name in written]
        if complaint := trial_read(self.graph, variables, prefix):
            raise refusal_of_trial(self.loader, complaint)
        repair.was_tried = True
        sources = {name: source.key for name, source in repair.sources.items() if source.key}
        if stale := stale_layers(self._not_renewed, self._live, sources, repair.store):
            repair.notes.append(f"After loading it, call finalize_state() on {some(stale)}. No checkpoint can do that.")

    @property
    def default_names(self) -> frozenset[str]:
        classes = {snake_case(type(node.live).__name__) for node in self.graph.nodes}
        return self.model.default_names | classes

    def assign(self, repair: LoadPlan) -> None:
        # A tf.train.Checkpoint makes its counter when first asked. Later saves are numbered by it.
        counter = getattr(self._root, "save_counter", None) if COUNTER_KEY in repair.store else None
        is_whole = self.copies_whole(repair)
        is_waiting = bool(waiting_state(list(self.graph.nodes), self, repair))
        if is_whole and not storage.is_url(repair.store.path):
            repair.read_through()
            self.read(repair.store.path)
        elif is_whole or is_waiting or any(table.name in repair.sources for table in self.tables.values()):
            optimizers = [node.live for node in self.graph.nodes if node.is_optimizer]
            later_readers = (optimizers or [self._root]) if is_whole or is_waiting else []
            read_through_copy(lambda folder: self._write_copy(repair, folder), self.read, later_readers)
        else:
            assign_all(self._live, repair)
            if counter is not None:
                counter.assign(repair.read(COUNTER_KEY))
        finalize(self._layers)

    def read(self, prefix: str) -> None:
        read_into(self._root, prefix)

    def _write_copy(self, repair: LoadPlan, folder: str) -> str:
        return self.write(repair, folder, overwrite=True, tries=False)[0]
