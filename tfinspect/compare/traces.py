"""`trace`."""

import os
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from typing import overload

from tfinspect.formats.storage import PathLike
from tfinspect.formats.stores import open_store
from tfinspect.frameworks.graphs.running.program import GraphProgram
from tfinspect.frameworks.keras.live.program import KerasProgram
from tfinspect.model.errors import UsageError
from tfinspect.model.recording import Program
from tfinspect.model.words import some
from tfinspect.restoring.api import fix, restore
from tfinspect.restoring.live.programs import open_program, read_inputs
from tfinspect.tracing.results import Activations, Comparison
from tfinspect.tracing.runs import trace_one, trace_two


@overload
def trace(a: object, b: None = None, inputs: object = None, *, weights_a: PathLike | None = None) -> Activations: ...
@overload
def trace(
    a: object, b: object, inputs: object = None, *, weights_a: PathLike | None = None, weights_b: PathLike | None = None
) -> Comparison: ...
def trace(
    a: object,
    b: object = None,
    inputs: object = None,
    *,
    weights_a: PathLike | None = None,
    weights_b: PathLike | None = None,
) -> Activations | Comparison:
    """Run one model and show each layer's output, or run two and find where they part.

    `inputs` is an array, a list of them, a dict by input name, or a `.npy` or `.npz` file. The rest is made up.
    """
    if b is None and weights_b is not None:
        raise UsageError("There are weights for a second model, and no second model. Name one.")
    given = read_inputs(inputs)
    with ExitStack() as stack:
        notes: list[str] = []
        first = _program(a, weights_a, stack, notes)
        result = trace_one(first, given) if b is None else trace_two(first, _program(b, weights_b, stack, notes), given)
    return replace(result, notes=(*notes, *result.notes))


def _program(model: object, weights: PathLike | None, stack: ExitStack, notes: list[str]) -> Program:
    """Weights are loaded as `restore` loads them, into a model that is ours alone."""
    program = open_program(model)
    if weights is None:
        return program
    if isinstance(program, GraphProgram):
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tfinspect-"))
        repaired = fix(weights, model, os.path.join(folder, "weights"), drop_optimizer=True)
        program, report, fresh = program.with_values(open_store(repaired.path)), repaired.report, repaired.fresh
    elif isinstance(program, KerasProgram) and isinstance(model, str | os.PathLike):
        report = restore(weights, program.model, drop_optimizer=True)
        fresh = report.left_fresh
    else:
        raise UsageError(f"{program.origin} holds values of its own. Load the weights with tfinspect.restore first.")
    if names := [row.name for row in report.variables if row.role == "weight" and row.name in fresh]:
        notes.append(f"{report.checkpoint} has no values for {some(names)}, so those are as initialized.")
    return program
