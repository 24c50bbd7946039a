"""Live graphs and sessions."""

import tempfile
from functools import cached_property
from typing import Any

import numpy as np

from tfinspect.formats.graphs import GraphFile
from tfinspect.frameworks.graphs.live import tables
from tfinspect.frameworks.graphs.live.saver import saver_of
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.frameworks.imports import tensorflow
from tfinspect.model.description import Role, Variable
from tfinspect.model.dtypes import to_numpy
from tfinspect.model.errors import RefusedError, UsageError
from tfinspect.model.tensors import Array, box_index, fits
from tfinspect.model.words import some
from tfinspect.restoring.initial import joined
from tfinspect.restoring.live.variables import refusal_of_trial
from tfinspect.restoring.pieces import assemble
from tfinspect.restoring.plan import LoadPlan
from tfinspect.restoring.targets.saver import SaverTarget, table_keys


class SessionTarget(SaverTarget):
    can_run_initializers = True

    def __init__(self, graph: Any, origin: str, session: Any = None, saver: Any = None) -> None:
        self._tf = tensorflow("Inspecting a live graph")
        self._live, self._session = graph, session
        savers = graph.get_collection(self._tf.compat.v1.GraphKeys.SAVERS)
        saver = saver or (savers[0] if len(savers) == 1 else None)
        with graph.as_default():
            meta = self._tf.compat.v1.train.export_meta_graph(
                saver_def=saver and saver.saver_def, collection_list=["variables", "trainable_variables"]
            )
        described = MetaGraph(GraphFile.from_meta_graph(origin, meta.SerializeToString()))
        if not described.has_saver:
            described.requests += tables.default_requests(graph, described.flat)
        super().__init__(described)
        self._saver = saver_of(described)
        default = self._tf.compat.v1.get_default_session()
        self.is_live = session is not None or (default is not None and default.graph is graph)

    @cached_property
    def _variables(self) -> dict[str, Any]:
        return {each.op.name: each for each in self._live.get_collection("variables")}

    def _open_session(self) -> Any:
        session = self._session or self._tf.compat.v1.get_default_session()
        if session is None or session.graph is not self._live:
            raise UsageError("A graph holds no values. Pass the session to restore into, or make it the default one.")
        return session

    def present_value(self, variable: Variable) -> Array | None:
        session = self._open_session()
        try:
            values = [
                np.asarray(value, to_numpy(variable.dtype))
                for value in session.run([self._variables[name] for name, _ in variable.pieces])
            ]
        except KeyError, self._tf.errors.OpError:
            return None
        return (
            assemble(variable, zip((part.box for part in variable.parts), values, strict=True))
            if variable.parts
            else values[0]
        )

    def held_value(self, name: str) -> Array:
        """By the name of a variable's op."""
        variables = self._variables | {each.op.name: each for each in self._live.get_collection("local_variables")}
        try:
            return np.asarray(self._open_session().run(variables[name]))
        except (KeyError, self._tf.errors.OpError) as error:
            raise UsageError(f"{name} holds no values in this session. Restore or initialize it first.") from error

    def present_table(self, table: Variable) -> list[Array] | None:
        saved = tables.saved_tensors(self._live)
        if "variant" in table.dtype or not saved.keys() >= set(table.tensors):
            return None
        return [np.asarray(value) for value in self._open_session().run([saved[key] for key in table.tensors])]

    def initial_values(self, variables: list[Variable]) -> dict[str, Array]:
        """What cannot be lifted out of the graph, such as a read of another checkpoint, is run in it."""
        try:
            return super().initial_values(variables)
        except RefusedError:
            names = [name for each in variables for name, _ in each.pieces]
            with self._tf.compat.v1.Session(graph=self._live) as session:
                values = dict(zip(names, self._run_initializers(session, names), strict=True))
            return {each.name: joined(each, values) for each in variables}

    def try_out(self, repair: LoadPlan, prefix: str) -> None:
        """A session of its own leaves the model's values as they are."""
        if self._saver is None:
            return
        config = self._tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        try:
            with self._tf.compat.v1.Session(graph=self._live, config=config) as session:
                self._saver.restore(session, prefix)
        except self._tf.errors.OpError as error:
            if not any("variant" in table.dtype for table in self.graph.model.tables):  # an iterator may need its data
                raise refusal_of_trial(self.loader, _reason(error)) from error
            return
        repair.was_tried = True

    def assign(self, repair: LoadPlan) -> None:
        """All is read first. Tables are filled next, since only they can still refuse."""
        session = self._open_session()
        assignments = self._assignments(session, repair)
        try:
            self._fill_tables(session, repair)
        except self._tf.errors.OpError as error:
            reason = _reason(error)
            raise RefusedError(f"A table or iterator refuses its state, so no variable was set: {reason}") from error
        for batch in _without_shared_tensors(assignments):
            session.run([op for op, _, _ in batch], {tensor: value for _, tensor, value in batch})

    def _fill_tables(self, session: Any, repair: LoadPlan) -> None:
        keys = table_keys(repair)
        if not any(repair.store.infos[key].dtype == "variant" for key in keys.values()):
            entries = {key: repair.read(saved_key) for key, saved_key in keys.items()}
            session.run(*tables.filling(self._live, self.graph.flat, self.graph.requests, entries))
            return
        if self._saver is None:
            raise RefusedError("Only a Saver can restore this graph's iterators. Create one, and try again.")
        takers = [self.graph.flat.names[each.taker] for each in self.graph.requests if each.taker is not None]
        with tempfile.TemporaryDirectory(prefix="tfinspect-") as folder:  # an iterator's state cannot be fed
            session.run(takers, {self._saver.filename: self.write(repair, folder, overwrite=False)[0]})

    def _assignments(self, session: Any, repair: LoadPlan) -> list[tuple[Any, Any, Array]]:
        values = {
            name: value
            for each in repair.variables
            if each.name in repair.sources and each.role != Role.TABLE
            for name, value in _pieces(each, repair.value(each))
        }
        feeds = [self._assignment(name, value) for name, value in values.items()]
        fresh = [
            name for each in repair.fresh if each.role != Role.TABLE for name in self._needing_initial_values(each)
        ]
        initial = self._run_initializers(session, fresh)
        return feeds + [self._assignment(name, value) for name, value in zip(fresh, initial, strict=True)]

    def _initializer(self, name: str) -> Any:
        if name not in self.graph.initializers:
            raise RefusedError(
                f"{name} has no initializer op to assign it through. Write a checkpoint with fix() instead."
            )
        return self._live.get_operation_by_name(self.graph.flat.names[self.graph.initializers[name]])

    def _assignment(self, name: str, value: Array) -> tuple[Any, Any, Array]:
        """An op that assigns the variable, and the tensor to feed. Using the initializer keeps the graph as it is."""
        op = self._initializer(name)
        if self._live.is_feedable(op.inputs[1]) and op.inputs[1].shape.is_compatible_with(value.shape):
            return op, op.inputs[1], value
        if self._live.finalized:
            raise RefusedError(f"The graph is finalized and {name} cannot be fed. Restore before finalizing it.")
        with self._live.as_default():
            fed = self._tf.compat.v1.placeholder(op.inputs[1].dtype)
            return self._live.create_op(op.type, [op.inputs[0], fed], attrs=dict(op.node_def.attr)), fed, value

    def _needing_initial_values(self, variable: Variable) -> list[str]:
        """A new weight keeps any values of the right shape that it has, which may come from another checkpoint."""
        value = self.present_value(variable) if variable.role.stands_alone else None
        return [] if value is not None and fits(variable.shape, value.shape) else [name for name, _ in variable.pieces]

    def _run_initializers(self, session: Any, names: list[str]) -> list[Array]:
        try:
            return [np.asarray(value) for value in session.run([self._initializer(name).inputs[1] for name in names])]
        except self._tf.errors.OpError as error:
            raise RefusedError(
                f"The initializer of {some(names)} needs a feed or another variable. Initialize that first."
            ) from error


def _reason(error: Any) -> str:
    """TensorFlow's message, without the stack of the op that it puts first."""
    lines = [line for line in error.message.splitlines() if line and not line[0].isspace()]
    ignored = ("Graph execution error", "Detected at", "Node:", "Original stack")
    return next((line for line in lines if not line.startswith(ignored)), type(error).__name__)


def _pieces(variable: Variable, value: Array) -> list[tuple[str, Array]]:
    return [(part.name, value[box_index(part.box)]) for part in variable.parts] or [(variable.name, value)]


def _without_shared_tensors(feeds: list[tuple[Any, Any, Array]]) -> list[list[tuple[Any, Any, Array]]]:
    """Batches in which no tensor is fed twice, since variables may share an initial value."""
    batches: list[list[tuple[Any, Any, Array]]] = []
    times_fed: dict[str, int] = {}
    for feed in feeds:
        number = times_fed[feed[1].name] = times_fed.get(feed[1].name, -1) + 1
        batches += [[]] * (number == len(batches))
        batches[number].append(feed)
    return batches
