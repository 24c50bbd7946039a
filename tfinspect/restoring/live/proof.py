"""Prove a repair: load it with the stock loader, and trace the result against the saved model."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from tfinspect.formats.graphs import read_graph
from tfinspect.formats.stores import open_store
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.frameworks.graphs.running.program import GraphProgram
from tfinspect.frameworks.keras.live.program import KerasProgram
from tfinspect.frameworks.keras.live.state import undone
from tfinspect.frameworks.keras.live.walk import holders_in
from tfinspect.model.description import Role
from tfinspect.model.errors import RefusedError, UsageError
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.recording import Program
from tfinspect.model.words import some
from tfinspect.restoring.live.programs import open_program, program_of, read_inputs
from tfinspect.restoring.plan import LoadPlan
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.targets.base import Target
from tfinspect.restoring.targets.saver import SaverTarget
from tfinspect.tracing.results import Comparison, Difference
from tfinspect.tracing.runs import trace_two

_MOST_PLACES = 3


def prove(repair: LoadPlan, path: str, inputs: object) -> str:
    """`path` is the written repair. Returns what was shown, or refuses."""
    saved, given = _saved_program(repair.diagnosis.saved), read_inputs(inputs)
    with _loaded(repair.diagnosis.target, path) as repaired:
        try:
            comparison = trace_two(saved, repaired, given)
        except UsageError as error:
            raise RefusedError(f"The repair cannot be proved, so nothing was written or assigned. {error}") from error
    kept = {source.name for source in repair.sources.values()}
    variables = repair.diagnosis.saved.model.variables.values()
    gone = {each.name for each in variables if each.role == Role.WEIGHT and each.name not in kept}
    fresh = {name for each in repair.fresh if each.role == Role.WEIGHT for name, _ in each.pieces}
    unexpected = [each for each in comparison.differences if not _is_an_edit(each, gone, fresh)]
    if unexpected or comparison.doubt:
        places = [f"At {each.b or each.a}, {each.cause}." for each in unexpected[:_MOST_PLACES]]
        raise RefusedError(
            f"With the repair, the model does not give what {saved.origin} gives, so nothing was written or assigned. "
            f"{' '.join(places) or comparison.doubt} Correct the model, or do without the proof if that is meant."
        )
    return _what_was_shown(comparison)


def _saved_program(saved: Saved) -> Program:
    store, origin = saved.store, saved.model.origin
    has_config = saved.keras is not None and saved.keras.config is not None
    if saved.model.wiring is None and not has_config:
        raise RefusedError(
            f"{store.path} does not hold the saved model's structure, so there is nothing to prove the repair against. "
            "Name that model with --saved-graph, or do without the proof."
        )
    if not store.is_keras and saved.objects is None:
        return GraphProgram(MetaGraph(read_graph(origin)), store, store.path)
    program = open_program(saved.named_graph or store.path)
    if saved.named_graph and isinstance(program, KerasProgram):
        program.model.load_weights(store.path)
    return program


@contextmanager
def _loaded(target: Target, path: str) -> Iterator[Program]:
    """A live model gets its own values back afterwards."""
    if isinstance(target, SaverTarget):
        yield GraphProgram(target.graph, open_store(path), target.graph.path)
        return
    program = program_of(target) if target.is_live else open_program(target.argument)
    if isinstance(program, GraphProgram):
        yield program.with_values(open_store(path))
        return
    assert isinstance(program, KerasProgram)
    with undone(list(holders_in(program.model, program.library).values())):
        program.model.load_weights(path)
        yield program


def _is_an_edit(difference: Difference, gone: Collection[str], fresh: Collection[str]) -> bool:
    """Whether it lies at a layer that the report calls new, removed or reshaped."""
    for layer, weights, edited in zip((difference.a, difference.b), difference.weights, (gone, fresh), strict=True):
        layers = {part for name in edited for part in scope_and_leaf(name)[0].split("/")}
        if any(name in edited for name in weights) or (weights and scope_and_leaf(layer or "")[1] in layers):
            return True
    return False


def _what_was_shown(comparison: Comparison) -> str:
    text = "Proved: loaded as the stock loader loads it, the model gives what the saved one gives"
    if comparison.differences:
        text += f", except at the edits in {some([each.b or each.a or '' for each in comparison.differences])}"
    left_out = comparison.coverage[1].left_out
    return f"{text}. Not compared: {some(left_out)}." if left_out else f"{text}."
