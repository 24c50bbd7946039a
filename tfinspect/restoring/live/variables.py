"""What live Keras models and live trees of objects have in common."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from tfinspect.frameworks.keras.live.state import caching_layers, would_be_stale
from tfinspect.frameworks.variables import as_array, note_values, shape_of, variables_of
from tfinspect.model.errors import DamageError, RefusedError
from tfinspect.model.tensors import TensorStore, fits
from tfinspect.model.words import some
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.plan import LoadPlan
from tfinspect.restoring.report import Finding


def assign_all(variables: Mapping[str, Any], repair: LoadPlan) -> None:
    """Everything is read and converted before the first assignment, and undone if a later one fails."""
    filled = [each for each in repair.variables if each.name in repair.sources and each.name in variables]
    values = {each.name: repair.value(each) for each in filled}
    with ExitStack() as undo:
        for name in list(values):
            note_values(undo, [variables[name]])
            variables[name].assign(values.pop(name))
        undo.pop_all()


def stale_layers(
    layers: Iterable[Any], variables: Mapping[str, Any], loads: Mapping[str, str], store: TensorStore
) -> list[str]:
    """Those that would compute with outdated copies of their weights, once these keys are loaded."""
    keys = {id(variables[name]): key for name, key in loads.items() if name in variables}
    stale = []
    for layer in caching_layers(layers):
        loaded = [each for each in variables_of(layer) if id(each) in keys]
        fitting = [each for each in loaded if fits(shape_of(each), store.infos[keys[id(each)]].shape)]
        try:
            values = {id(each): store[keys[id(each)]].astype(as_array(each).dtype) for each in fitting}
        except DamageError:  # which is reported with the rest of the damage
            continue
        if (values or not loads) and would_be_stale(layer, values):
            stale.append(layer.name)
    return stale


def stale_findings(
    layers: Iterable[Any], variables: Mapping[str, Any], diagnosis: Diagnosis, as_it_is: bool
) -> Iterator[Finding]:
    """For the model as it is now, or after the stock load."""
    loads = {} if as_it_is else diagnosis.prediction.loads
    stale = stale_layers(layers, variables, loads, diagnosis.saved.store) if as_it_is or loads else []
    if stale:
        yield Finding(
            "stale",
            f"{some(stale)} computes with a copy of its weights, which this loader does not renew. Call its "
            "finalize_state() after loading, or load with tfinspect.restore.",
        )


def refusal_of_trial(loader: str, complaint: str) -> RefusedError:
    return RefusedError(
        f"{loader} itself did not load the repair as meant ({' '.join(complaint.split())[:300]}), so it was not "
        "kept. Choose another format, or load the live model with tfinspect.restore."
    )
