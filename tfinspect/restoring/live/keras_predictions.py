"""Put what a rehearsal of `load_weights` showed in terms of the model's weights and the file's keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.frameworks.keras.live.reading import Reading
from tfinspect.frameworks.keras.live.rehearsal import Outcome, Visit
from tfinspect.frameworks.objects.units import Weight
from tfinspect.model.words import count
from tfinspect.restoring.report import Failure
from tfinspect.restoring.targets.base import Prediction
from tfinspect.restoring.targets.keras_loaders import misfit


def prediction_from(visits: Sequence[Visit], reading: Reading, store: Hdf5Store) -> Prediction:
    """For a `.weights.h5` or `.keras` file."""
    prediction = Prediction()
    for visit in visits:
        entries = reading.entries[visit.holder]
        for name, weight in _receivers(visit, entries, reading).items():
            if weight is not None and weight.name:
                prediction.note_load(weight.name, visit.keys[name])
            else:
                prediction.also_read.append(visit.keys[name])
        if visit.is_fatal:
            kind = "ValueError" if reading.keras.generation == 3 else type(visit.error).__name__
            prediction.failures += [Failure(kind, text) for text in _reasons(visit, entries, store)]
    return prediction


def _receivers(visit: Visit, entries: Mapping[str, Weight], reading: Reading) -> dict[str, Weight | None]:
    """The weight that gets each entry or, if the load fails there, that would."""
    if visit.is_fatal:
        return dict(entries) if entries.keys() == visit.keys.keys() else {}
    receivers: dict[str, Weight | None] = {}
    for name, variable in visit.read.items():
        is_plain = name in visit.holder.entries and not visit.holder.entries[name].is_computed
        receivers[name] = reading.weight_of(variable) if is_plain and variable is not None else entries.get(name)
    return receivers


def _reasons(visit: Visit, entries: Mapping[str, Weight], store: Hdf5Store) -> list[str]:
    owner = getattr(visit.holder.thing, "name", visit.path)
    if len(entries) != len(visit.keys):
        return [f"{owner} has {count(len(entries), 'variable')} and {visit.path} in the file {len(visit.keys)}"]
    shapes = {name: store.infos[key].shape for name, key in visit.keys.items() if name in entries}
    misfits = [
        misfit(entries[name], visit.keys[name], shape) for name, shape in shapes.items() if shape != entries[name].shape
    ]
    return misfits or [f"{owner} refuses what {visit.path} holds ({_first_sentence(visit.error)})"]


def corrected_by(outcome: Outcome, expected: Prediction, variables: Mapping[str, Any]) -> Prediction:
    """For an `.h5` file. The layers' order says which key goes where, and the rehearsal whether it gets there."""
    if outcome.error is None:
        loads = {name: key for name, key in expected.loads.items() if id(variables.get(name)) in outcome.assigned}
        return replace(expected, loads=loads, failures=[])
    texts = [failure.text for failure in expected.failures] or [_first_sentence(outcome.error)]
    return replace(expected, failures=[Failure(type(outcome.error).__name__, text) for text in texts])


def _first_sentence(error: Exception | None) -> str:
    return " ".join(str(error).split()).partition(". ")[0].rstrip(".")[:200]
