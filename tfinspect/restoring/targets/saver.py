"""A graph, whose stock loader is its `tf.train.Saver`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tfinspect.formats import slices
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.frameworks.graphs.saver import Request
from tfinspect.frameworks.graphs.tables import as_table, table_name
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.errors import RefusedError
from tfinspect.model.roles import with_slots_like
from tfinspect.model.tensors import Array, TensorInfo, box_index, box_shape, fits, whole
from tfinspect.model.words import shape_text, some
from tfinspect.restoring.report import Failure, Finding
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.targets.base import Prediction, Target

if TYPE_CHECKING:
    from tfinspect.formats.bundle_writer import BundleWriter
    from tfinspect.restoring.diagnosis import Diagnosis
    from tfinspect.restoring.plan import LoadPlan


class SaverTarget(Target):
    loader = "Saver.restore"
    can_run_initializers = False
    """Whether the user's own code built the graph, so that any op in it may be run."""

    def __init__(self, graph: MetaGraph) -> None:
        self.graph = graph
        self._model = graph.model.including(graph.model.tables)

    @property
    def model(self) -> Model:
        return self._model

    def understand(self, saved: Saved) -> Saved:
        return self._with_tables(replace(saved, model=with_slots_like(saved.model, self.model)))

    def _with_tables(self, saved: Saved) -> Saved:
        """Its tables as its graph has them or, without one, as their keys and the model's own suggest."""
        if not self.graph.model.tables or saved.store.is_keras:
            return saved
        if saved.objects is not None:
            from tfinspect.restoring.targets.objects import with_tables

            return with_tables(saved)
        infos, own = saved.store.infos, {key for table in self.graph.model.tables for key in table.tensors}
        grouped: dict[str, dict[str, str]] = defaultdict(dict)
        for key, info in infos.items():
            if key in own or {f"{table_name(key)}-keys", f"{table_name(key)}-values"} <= infos.keys():
                grouped[table_name(key)][key] = info.dtype
        neighbours = {table.name: table.owners for table in saved.model.tables}
        tables = [as_table(name, dtypes, neighbours.get(name, ())) for name, dtypes in grouped.items()]
        tables = [table._replace(shape=infos[table.tensors[0]].shape) for table in tables]
        return replace(saved, model=saved.model.including(tables))

    def predict(self, saved: Saved) -> Prediction:
        prediction = Prediction()
        assigning: list[Failure] = []  # every read comes before the assignments
        if not saved.store.is_checkpoint:
            return Prediction(failures=[Failure("DataLossError", "it reads TensorFlow checkpoints only")])
        for request in self._requests_for(saved):
            info = saved.store.infos.get(request.key)
            if info is None:
                prediction.failures.append(Failure("NotFoundError", f"key {request.key} is not in the checkpoint"))
                continue
            prediction.failures += _read_failures(request, info)
            if request.variable is None:
                table = table_name(request.key)
                prediction.loads[table] = min(request.key, prediction.loads.get(table, request.key))
            else:
                prediction.loads[request.variable] = request.key
                assigning += self._assign_failures(request, info)
        prediction.failures.sort(key=lambda failure: failure.error != "NotFoundError")
        prediction.failures += assigning
        return prediction

    def _requests_for(self, saved: Saved) -> list[Request]:
        """Given an object checkpoint, a Saver that misses a key tries again by the names that the variables had."""
        requests = self.graph.requests
        if saved.objects is None or all(request.key in saved.store for request in requests):
            return requests
        keys = {node.full_name: node.key for node in saved.objects.nodes if node.key}
        return [request._replace(key=keys.get(request.key, request.key)) for request in requests]

    def explain(self, diagnosis: Diagnosis) -> Iterator[Finding]:
        declared = diagnosis.correspondence.declared_new
        if skipped := [
            each.name
            for each in diagnosis.variables
            if each.role == Role.WEIGHT and not each.stored_keys and each.name not in declared
        ]:
            yield Finding(
                "left_out", f"The model's Saver leaves out {some(skipped)}: it has a var_list, or was made too early."
            )

    def _assign_failures(self, request: Request, info: TensorInfo) -> Iterator[Failure]:
        variable = self.model.variables.get(request.variable or "")
        if variable is None or variable.shape is None or request.full_shape is not None:
            return
        if request.reshapes:
            refused = math.prod(variable.shape) != math.prod(info.shape)
        else:
            refused = request.checks_shape and not fits(variable.shape, info.shape)
        if refused:
            shapes = f"{shape_text(variable.shape)} but {request.key} was saved as {shape_text(info.shape)}"
            yield Failure("InvalidArgumentError", f"{variable.name} is {shapes}")

    def write(self, repair: LoadPlan, out: str, overwrite: bool) -> tuple[str, list[str]]:
        from tfinspect.formats.checkpoint_writer import checkpoint_prefix, writing_checkpoint

        self.require_writable(repair, out)
        by_key = defaultdict(list)
        for request in self.graph.requests:
            by_key[request.key].append(request)
        holders = {part.name: each for each in repair.variables for part in each.parts} | repair.model.variables
        tables = table_keys(repair)
        prefix, meta = checkpoint_prefix(out), self.graph.file.as_meta_graph()
        try_out = partial(self.try_out, repair)
        with writing_checkpoint(prefix, repair.inputs, overwrite, meta, try_out) as (writer, files):
            initial = self.initial_values(_restored_afresh(repair))
            for key, requests in by_key.items():
                if requests[0].variable in holders:
                    _write_variable(writer, repair, holders[requests[0].variable], requests, initial)
                else:
                    repair.copy(tables[key], writer, key)
        self._note_unwritten(repair)
        return prefix, files

    def try_out(self, repair: LoadPlan, prefix: str) -> None:
        """Have the real Saver, where there is one, read the checkpoint."""

    def _note_unwritten(self, repair: LoadPlan) -> None:
        outside = [each for each in repair.variables if not each.stored_keys]
        repair.start_afresh(each.name for each in outside)
        repair.unwritten = {name for each in outside for name, _ in each.pieces}
        if outside:
            repair.notes.append(
                f"The model's Saver leaves out {some([each.name for each in outside])}, so no checkpoint can hold "
                "that. Run the initializer before restoring, or add it to the Saver's var_list."
            )

    def require_writable(self, repair: LoadPlan, out: str) -> None:
        from tfinspect.frameworks.graphs.initializers import initial_node

        self._require_restorable(repair)
        for variable in _restored_afresh(repair) if not self.can_run_initializers else ():
            for name, _ in variable.pieces:
                initial_node(self.graph, name)
        tables = table_keys(repair)
        for request in self.graph.requests:
            if request.variable is None and request.key not in tables:
                raise RefusedError(
                    f"The Saver also reads {request.key}, a table or iterator that {repair.store.path} lacks. Leave "
                    "it out of the Saver, or load a session with tfinspect.restore."
                )

    def _require_restorable(self, repair: LoadPlan) -> None:
        left_out = [
            each.name
            for each in repair.variables
            if each.role == Role.WEIGHT and each.name in repair.sources and not (each.key or each.parts)
        ]
        if left_out:
            raise RefusedError(
                f"The model's Saver leaves out {some(left_out)}, so no checkpoint can fill that. Print a var_list that "
                "does with --code, or declare with --new what is meant to start afresh."
            )
        wanted: dict[str, Variable | None] = {}
        for each in repair.variables:
            if each.key and wanted.setdefault(each.key, repair.sources.get(each.name)) != repair.sources.get(each.name):
                raise RefusedError(f"The model's Saver reads {each.key} into several variables. Give each its own key.")

    def initial_values(self, variables: list[Variable]) -> dict[str, Array]:
        if not variables:
            return {}
        from tfinspect.restoring.initial import initial_values

        return initial_values(self.graph, variables)


def _restored_afresh(repair: LoadPlan) -> list[Variable]:
    return [each for each in repair.fresh if each.stored_keys and each.role != Role.TABLE]


def table_keys(repair: LoadPlan) -> dict[str, str]:
    """For each key of the model's tables, the saved one that belongs under it."""
    tables = [each for each in repair.variables if each.role == Role.TABLE and each.name in repair.sources]
    return {
        key: saved_key
        for table in tables
        for key, saved_key in zip(table.tensors, repair.sources[table.name].tensors, strict=True)
    }


def _read_failures(request: Request, info: TensorInfo) -> Iterator[Failure]:
    if info.dtype != request.dtype:
        yield Failure("InvalidArgumentError", f"{request.key} was saved as {info.dtype} but is read as {request.dtype}")
    elif request.full_shape is not None and request.full_shape != info.shape:
        shapes = f"{shape_text(request.full_shape)} but was saved as {shape_text(info.shape)}"
        yield Failure("InvalidArgumentError", f"the partitioned {request.key} is {shapes}")
    elif info.dtype not in slices.RECUTTABLE:
        wanted = whole(info.shape) if request.full_shape is None else slices.resolve(request.extents, info.shape)
        if wanted not in (info.slices or [whole(info.shape)]):
            yield Failure(
                "InvalidArgumentError", f"{request.key} is {info.dtype}, which TensorFlow cannot re-partition"
            )


def _write_variable(
    writer: BundleWriter, repair: LoadPlan, variable: Variable, requests: list[Request], initial: dict[str, Array]
) -> None:
    key, dtype = requests[0].key, variable.dtype
    pieces = [request.extents for request in requests if request.full_shape is not None]
    needs_pieces = dtype not in slices.RECUTTABLE and any(
        box_shape(slices.resolve(piece, variable.shape or ())) != variable.shape for piece in pieces
    )
    own_part = next((part for part in variable.parts if part.key == key and not pieces), None)
    if not needs_pieces and not own_part and (stored := repair.stored_as_is(variable)):
        repair.copy(stored, writer, key)
        return
    value = repair.value(variable) if variable.name in repair.sources else initial[variable.name]
    if needs_pieces:
        writer.add_sliced(key, dtype, value, pieces)
    else:
        writer.add(key, dtype, value[box_index(own_part.box)] if own_part else value)
