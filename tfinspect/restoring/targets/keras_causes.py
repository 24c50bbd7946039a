"""Why `load_weights` goes wrong, in the terms of its formats."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.frameworks.keras.h5_layers import weights_root
from tfinspect.frameworks.keras.keras_model import KerasModel
from tfinspect.model.names import scope_and_leaf, split_counter
from tfinspect.model.words import some
from tfinspect.restoring.report import Finding, Row
from tfinspect.restoring.targets.generations import format_of, layers_of, moved_weights, position_findings

if TYPE_CHECKING:
    from tfinspect.restoring.diagnosis import Diagnosis

GROUPED_ENDINGS = (".weights.h5", ".keras", ".weights.json")


def keras_causes(diagnosis: Diagnosis, keras: KerasModel) -> Iterator[Finding]:
    """The first of these that applies: the format, a wrapper, frozen layers, names, positions, attributes."""
    saved, moved, pairs = diagnosis.saved, moved_weights(diagnosis), diagnosis.correspondence.pairs
    store = saved.store
    is_h5 = isinstance(store, Hdf5Store) and weights_root(store) is not None
    positions = list(position_findings(diagnosis))
    if not store.is_keras and (keras.generation == 3 or saved.objects is None):
        text = f"This is {format_of(saved)}, which Keras {keras.generation} cannot load into these layers."
        yield Finding("generation", text)
    elif store.is_keras and is_h5 == store.path.endswith(GROUPED_ENDINGS):
        yield Finding("generation", f"This is {format_of(saved)}, and its name tells Keras otherwise.")
    elif wrapped := [each for each in positions if each.kind == "wrapped"]:
        yield from wrapped
    elif moved and isinstance(store, Hdf5Store) and all(_crosses_within_layer(row, store, keras) for row in moved):
        yield Finding(
            "frozen",
            "A nested model lists its frozen weights last, and other layers are frozen now than at the save. "
            f"That reorders {some(layers_of(moved))}.",
        )
    elif moved and is_h5 and diagnosis.target.loader_options.by_name:
        now, before = (scope_and_leaf(name)[0] for name in (moved[0].name, pairs[moved[0].name]))
        if split_counter(now)[0] == split_counter(before)[0]:
            text = f"The layers' names are generated, and the counter is offset: {now} was saved as {before}."
            yield Finding("counter", text)
        else:
            yield Finding("renamed", f"by_name skips layers that were renamed: {now} was saved as {before}.")
    elif positions:
        yield from positions
    elif renamed := [row for row in moved if row.name != pairs[row.name] and row.evidence != "name"]:
        before, now = scope_and_leaf(pairs[renamed[0].name])[0], layers_of(renamed)[0]
        yield Finding("renamed", f"Layers are stored by the attributes that hold them, and {before} is now {now}.")


def _crosses_within_layer(row: Row, store: Hdf5Store, keras: KerasModel) -> bool:
    """Whether a weight of a nested model gets the values of another in the same model."""
    root = weights_root(store)
    names = {(key or "").removeprefix(f"{root}/").partition("/")[0] for key in (row.loads, row.source)}
    layers = [layer for layer in keras.layers if layer.name in names]
    is_nested = any(len({each.name.rpartition("/")[0] for each in layer.weights}) > 1 for layer in layers)
    return root is not None and len(names) == 1 and (is_nested or not layers)
