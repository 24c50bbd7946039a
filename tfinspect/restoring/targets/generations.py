"""Causes that are particular to models made of layers: formats, positions, wrappers, frozen weights and counters."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfinspect.matching.correspondence import Evidence
from tfinspect.model.description import Role
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.words import some
from tfinspect.restoring.report import Finding, Row, Status
from tfinspect.restoring.saved import Saved

if TYPE_CHECKING:
    from tfinspect.restoring.diagnosis import Diagnosis


def format_of(saved: Saved) -> str:
    if saved.store.is_keras:
        return "a Keras 3 weights file" if any("vars/" in key for key in saved.store) else "a Keras 1 or 2 .h5 file"
    if not saved.store.is_checkpoint:
        return f"a {saved.store.format}"
    if saved.objects is None:
        return "a TensorFlow 1 checkpoint, keyed by variable names"
    by_keras_2 = any("layer_with_weights-" in key or "keras_api/" in key for key in saved.store)
    return "a TensorFlow checkpoint that Keras 2 wrote" if by_keras_2 else "a TensorFlow 2 object checkpoint"


def moved_weights(diagnosis: Diagnosis) -> list[Row]:
    """Without those that are only to be filled from their moving averages."""
    saved, pairs = diagnosis.saved.model.variables, diagnosis.correspondence.pairs
    moved = [row for row in diagnosis.rows if row.role == Role.WEIGHT and row.status == Status.MOVED]
    return [row for row in moved if row.name in pairs and row.loads != saved[pairs[row.name]].key]


def layers_of(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(scope_and_leaf(row.name)[0] or row.name for row in rows))


def position_findings(diagnosis: Diagnosis) -> Iterator[Finding]:
    """For loaders that go by position."""
    listed = [
        {name: layer for layer in side.listed for _, name in layer.weights}
        for side in (diagnosis.model, diagnosis.saved.model)
    ]
    pairs = diagnosis.correspondence.pairs
    moved = [row for row in moved_weights(diagnosis) if row.name in listed[0] and pairs[row.name] in listed[1]]
    depths = {len(listed[0][row.name].nesting) - len(listed[1][pairs[row.name]].nesting) for row in moved}
    if any(depths):
        where = (
            "The model has them inside another model" if max(depths) > 0 else "They were saved through a wrapper model"
        )
        yield Finding("wrapped", f"These are the same layers, one level apart: {some(layers_of(moved))}. {where}.")
    elif crossed := [row for row in moved if row.loads]:
        by_name = all(row.evidence == Evidence.NAME for row in crossed)
        which = "The stored layer names contradict their positions" if by_name else "Layers are in other positions now"
        yield Finding("positions", f"{which}: {some(layers_of(crossed))}. The loader goes by position alone.")
