"""With no sign of an edit, there is none.

A Keras file or an object checkpoint stores layers by position, so it cannot prove that look-alikes kept their places.
But if the stock loader fills every weight from a key of its own and leaves none over, and the stored names and wiring
are the model's, then the file is what the model itself would write. Each weight then belongs where it is loaded.
"""

from collections.abc import Hashable, Mapping, Sequence

from tfinspect.model.description import Model
from tfinspect.model.tensors import fits
from tfinspect.model.wiring import Step, Wiring


def is_one_to_one(model: Model, saved: Model, loaded: Mapping[str, str]) -> bool:
    """Whether `loaded` pairs every weight of the model with a saved one of its shape, and leaves none over."""
    mine = [each for each in model.variables.values() if each.role.stands_alone and not each.is_unsaved]
    sources = set(loaded.values())
    return (
        all(each.name in loaded and fits(saved.variables[loaded[each.name]].shape, each.shape) for each in mine)
        and len(sources) == len(loaded)
        and all(each.name in sources for each in saved.variables.values() if each.role.stands_alone)
    )


def is_wired_alike(mine: Wiring, theirs: Wiring, loaded: Mapping[str, str]) -> bool:
    """Whether two wirings of the same origin, both from configs or both traced, show no edit."""
    if len(mine.steps) != len(theirs.steps):
        return False
    pairs = list(zip(mine.renamed(loaded).steps, theirs.steps, strict=True))
    same_steps = all(_outline(own) == _outline(other) for own, other in pairs)
    return same_steps and not changed_places([(own.detail, other.detail) for own, other in pairs])


def has_swapped_activations(model: Model, saved: Model, loaded: Mapping[str, str]) -> bool:
    """All that a config and a traced graph can be compared by."""
    mine, theirs = model.wiring, saved.wiring
    if mine is None or theirs is None:
        return False
    looks = []
    for name, source in loaded.items():
        if name in mine.uses and source in theirs.uses:
            shape = model.variables[name].shape
            looks.append(((shape, mine.first_step(name).activation), (shape, theirs.first_step(source).activation)))
    return changed_places(looks)


def _outline(step: Step) -> Hashable:
    return step.op, step.activation, tuple(step.inputs), frozenset(name for _, name in step.weights)


def changed_places(pairs: Sequence[tuple[Hashable, Hashable]]) -> bool:
    """Whether a setting that one place lost turns up in another. One that merely differs may be spelled differently."""
    changed = [(own, other) for own, other in pairs if own != other]
    return not {own for own, _ in changed}.isdisjoint(other for _, other in changed)
