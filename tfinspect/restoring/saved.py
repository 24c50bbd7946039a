"""The saved side of a restore."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tfinspect.formats import storage
from tfinspect.formats.object_graph import ObjectGraph
from tfinspect.model.description import Model, Role
from tfinspect.model.errors import DamageError
from tfinspect.model.tensors import TensorStore

if TYPE_CHECKING:
    from tfinspect.frameworks.keras.keras_model import KerasModel

_WORTH_FETCHING = 1 << 14  # bytes of one slot


@dataclass(frozen=True)
class Saved:
    """A checkpoint with the model that wrote it, as far as that can be told."""

    store: TensorStore
    model: Model
    notes: tuple[str, ...] = ()
    named_graph: str | None = None  # if the user said which graph that is
    objects: ObjectGraph | None = None  # if it is a TF2 checkpoint
    copies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # keys that only repeat others
    optimizer_nodes: tuple[int, ...] = ()  # among the objects
    keras: KerasModel | None = None  # if it is a Keras file


def with_training_record(saved: Saved) -> Saved | None:
    """Tell two whole copies of a model apart by their optimizers' slots: those of one that never ran are all alike.

    Returns None if there is only one copy, in which case no values are read.
    """
    model = saved.model
    if model.wiring is None or len(set(model.wiring.pieces.values())) < 2:
        return None
    slots = [each for each in model.variables.values() if each.role == Role.SLOT and each.owners and each.key]
    if storage.is_url(saved.store.path):
        slots = [each for each in slots if saved.store.infos[each.key or ""].nbytes <= _WORTH_FETCHING]
    try:
        values = ((each.owners[0], saved.store[each.key or ""]) for each in slots)
        trained = {owner for owner, value in values if value.size and (value != value.flat[0]).any()}
    except DamageError:
        return None
    return replace(saved, model=model.trained_in(trained))
