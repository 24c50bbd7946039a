"""Where widths changed, a layer may fit a saved one by chance."""

from collections import Counter
from collections.abc import Hashable, Iterable

from tfinspect.matching.correspondence import Correspondence, Evidence, can_hold
from tfinspect.matching.sides import Side, Union, same_places
from tfinspect.model.tensors import Shape
from tfinspect.model.wiring import Wiring, reachable

_MOST_OPTIONS = 64


def doubt_chance_widths(matching: Correspondence, mine: Side, theirs: Side) -> None:
    """If only widths changed, a layer that no longer fits in its own place may fit in another by chance."""

    def without_shapes(union: Union) -> Iterable[Hashable]:
        steps = (union.sides[which].steps[item] if isinstance(item, int) else None for which, item in union.nodes)
        return (step and (step.op, step.activation, step.stride) for step in steps)

    def shapes(side: Side) -> Counter[Hashable]:
        return Counter(side.variable(name).shape for name in side.wiring.uses)

    places = same_places(mine, theirs, without_shapes) if shapes(mine) != shapes(theirs) else None
    in_place = {name: others for names, others in places or () for name in names}
    elsewhere = {
        name
        for name, others in in_place.items()
        if matching.evidence.get(name) == Evidence.WIRING and matching.counterpart(name) not in others
    }
    fitting = {
        name: [other for other in others[:_MOST_OPTIONS] if can_hold(mine.variable(name), theirs.variable(other))]
        for name, others in in_place.items()
    }
    if any(name in matching.pairs and not fitting[name] for name in elsewhere):
        for name in (name for name in in_place if name in elsewhere or matching.is_open(name)):
            matching.reopen(name, fitting[name])


def doubt_growing_widths(matching: Correspondence, wiring: Wiring) -> None:
    """In a densely connected network each layer is a little wider than the last, so after a misfit any may fit."""
    steps, variables = wiring.steps, matching.model.variables
    concats = {index for index, step in enumerate(steps) if step.op == "Concat"}
    nested = (
        each for index in concats for source in wiring.producers[index] if source in concats for each in (source, index)
    )
    growing = {each for index in nested for each in (index, *wiring.producers[index])}
    if not growing:
        return

    def main(index: int) -> str:
        return steps[index].weights[0][1]

    def shape_of(index: int) -> Shape:
        return (variables[main(index)].shape if main(index) in variables else None) or ()

    def is_kernel(index: int) -> bool:
        return bool(steps[index].weights) and len(shape_of(index)) > 1

    def has_its_input(index: int) -> bool:
        saved = matching.saved.variables.get(matching.reshaped.get(main(index), ""))
        return bool(is_kernel(index) and saved and (saved.shape or ())[:-1] == shape_of(index)[:-1])

    onwards = [[] if is_kernel(index) else users for index, users in enumerate(wiring.consumers)]
    fed = sorted(index for index in reachable(growing, onwards) if steps[index].weights)
    feeding = [wiring.uses[name][0][0] for name in wiring.feeders_of(growing)]
    if (misfit := min((index for index in fed + feeding if main(index) not in matching.pairs), default=None)) is None:
        return
    earlier = (index for index in fed if index < misfit and is_kernel(index))
    since = misfit if has_its_input(misfit) else max(earlier, default=-1)  # the norms before a kernel go with it
    for name in (name for index in fed if index > since for _, name in steps[index].weights):
        if name in matching.pairs and matching.evidence[name] in (Evidence.WIRING, Evidence.SHAPE):
            matching.reopen(name)
