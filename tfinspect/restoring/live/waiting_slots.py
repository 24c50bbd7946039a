"""Saved slots that wait for a Keras optimizer to be built, which then takes them by position.

They reach their own weights only if it is built over the weights that it was saved with, in the same order. Freezing or
unfreezing a layer changes that list and nothing else:

    saved, with the base frozen   m(head)
    built, with the base thawed   m(base) m(head)
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from tfinspect.frameworks.keras.live.optimizers import compiled_optimizers, frozen_ids, state_of
from tfinspect.frameworks.keras.live.state import keras_layers
from tfinspect.frameworks.variables import shape_of
from tfinspect.model.description import Role, StateList
from tfinspect.restoring.diagnosis import Diagnosis

if TYPE_CHECKING:
    from tfinspect.restoring.live.trackables import LiveObjects


class Waiting(NamedTuple):
    path: str  # the optimizer's
    saved: StateList
    served: list[str | None]  # the model's weight that each place was saved for. None if that weight is gone.
    future: list[str] | None  # the weights that it will be built over, if a model was compiled with it

    @property
    def misplaced(self) -> list[str]:
        """The weights that would get another's slots."""
        if self.future is None:
            return []
        shifted = [own for own, other in zip(self.future, self.served, strict=False) if own != other]
        has_later_blocks = any(each.block for each in self.saved.state)
        return shifted or (self.future if has_later_blocks and len(self.future) != len(self.served) else [])


def waiting_lists(target: LiveObjects, diagnosis: Diagnosis) -> Iterator[Waiting]:
    """For each optimizer without slots whose saved slots have known owners."""
    saved, nodes, correspondence = diagnosis.saved, target.graph.nodes, diagnosis.correspondence
    if saved.objects is None or correspondence.doubts:
        return
    lists = {each.path: each for each in saved.model.optimizers if each.owners and each.is_certain}
    own_name = {source: name for name, source in correspondence.pairs.items()}
    name_of = {id(nodes[number].live): name for number, name in target.names.items()}
    futures = compiled_optimizers(keras_layers(node.live for node in nodes))
    for mine, theirs in (target.bind(saved.objects) | target.renamed_optimizer(saved)).items():
        stored = lists.get("/".join(saved.objects.paths.get(theirs, ())))
        if stored is None or not nodes[mine].is_optimizer or any(map(shape_of, state_of(nodes[mine].live))):
            continue
        served = [own_name.get(owner) for owner in stored.owners]
        future = None
        if weights := futures.get(id(nodes[mine].live)):
            future = [name_of.get(id(weight), weight.name) for weight in weights if shape_of(weight)]
            served = [own_name.get(owner) for owner in stored.owners if saved.model.variables[owner].shape]
        yield Waiting("/".join(target.graph.paths[mine]), stored, served, future)


def unchecked_lists(target: LiveObjects, diagnosis: Diagnosis) -> list[Waiting]:
    """Those that no model was compiled with, unless together they were saved over just the trainable weights."""
    lists = list(waiting_lists(target, diagnosis))
    nodes = target.graph.nodes
    frozen = frozen_ids(keras_layers(node.live for node in nodes))
    trainable = {
        name
        for number, name in target.names.items()
        if target.model.variables[name].role == Role.WEIGHT
        and nodes[number].trainable
        and id(nodes[number].live) not in frozen
    }
    served = {name for each in lists for name in each.served}
    return [each for each in lists if each.future is None] if served != trainable else []
