"""What the values of a load may spoil, even where every one goes to the right place."""

import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from tfinspect.model.description import Role, Variable
from tfinspect.model.errors import Error
from tfinspect.model.norms import never_updated
from tfinspect.model.words import count, figure, some
from tfinspect.restoring.diagnosis import Diagnosis

if TYPE_CHECKING:
    from tfinspect.restoring.plan import LoadPlan


def nan_notes(diagnosis: Diagnosis) -> Iterator[str]:
    """For the data that has been read so far."""
    saved = {key: each for each in diagnosis.saved.model.variables.values() for key in each.stored_keys}
    spoiled = [saved[key] for key in diagnosis.nan_watch.keys if key in saved and saved[key].role != Role.METADATA]
    if spoiled:
        names = some([each.name for each in spoiled], 2)
        yield (
            f"The checkpoint holds NaN, in {count(len(spoiled), 'tensor')}: {names}. Training had probably diverged, "
            "so try an earlier one."
        )


def statistics_notes(diagnosis: Diagnosis) -> Iterator[str]:
    if names := never_updated(diagnosis.saved.model, diagnosis.saved.store):
        yield (
            f"The saved batch norms were trained, yet their moving statistics are still 0 and 1, as in {names[0]}. "
            "They were never updated, so predictions will be poor however well this loads."
        )


def learning_rate_notes(diagnosis: Diagnosis, sources: Mapping[str, Variable]) -> Iterator[str]:
    """To be asked before the load, while the model has its own rate."""
    for name, source in sources.items():
        variable = diagnosis.model.variables[name]
        if variable.role != Role.OPTIMIZER or not variable.slot.endswith("learning_rate") or variable.shape != ():
            continue
        try:
            own, saved = diagnosis.target.own_value(variable), diagnosis.saved.store[source.stored_keys[0]]
        except Error:  # which is reported with the rest of the damage
            continue
        if own is not None and figure(float(own)) != figure(float(saved)):
            yield (
                f"The saved learning rate, {figure(float(saved))}, replaces the model's own {figure(float(own))}. "
                "Set it again after loading, or start the optimizer afresh with --drop-optimizer."
            )


def repair_notes(repair: LoadPlan) -> Iterator[str]:
    """About a repair that has been written or assigned."""
    yield from repair.notes
    saved = repair.diagnosis.saved.model.variables.values()
    dropped = set(repair.dropped_keys)
    lost = [each for each in saved if each.role.is_optimizer_state and each.key in dropped]
    has_optimizer = any(each.role.is_optimizer_state for each in repair.variables)
    if lost and has_optimizer and not repair.drops_optimizer and not any("optimizer" in note for note in repair.notes):
        is_read = repair.diagnosis.prediction.reads_optimizer
        why = "it has no sure place in this optimizer" if is_read else "load_weights reads none from an .h5 file"
        yield f"Saved optimizer state is left out, since {why}: {some([each.name for each in lost], 2)}."
    if repair.drops_optimizer:
        yield from _step_notes(repair)


def _step_notes(repair: LoadPlan) -> Iterator[str]:
    for variable in repair.variables:
        is_step = variable.role == Role.COUNTER and "step" in variable.name and variable.name in repair.sources
        if is_step and (step := int(repair.value(variable))):
            yield (
                f"{variable.name} stays at {step:,}, so schedules and max_steps count on from there. To start it "
                f"afresh too, add --new {shlex.quote(variable.name)}"
            )
