"""Mistakes that show in a model's variables and wiring, whatever its format."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator

from tfinspect.model.description import Model, Role
from tfinspect.model.findings import Problem
from tfinspect.model.names import Names
from tfinspect.model.walks import reachable
from tfinspect.model.wiring import ACTIVATIONS, KERNEL, Step, Wiring
from tfinspect.model.words import count, shape_text, some

_LINEAR = frozenset({"MatMul", "Conv2D", "Conv3D"})
_HIDDEN_ACTIVATIONS = ACTIVATIONS - {"Sigmoid"}  # a sigmoid that nothing takes is a prediction


def look_alikes(model: Model, names: Names) -> Iterator[Problem]:
    groups = defaultdict(list)
    for each in model.in_dataflow_order():
        if each.role == Role.WEIGHT and names.is_generated(each.name):
            groups[names.stem(each.name), each.shape].append(each.name)
    if alike := [(shape, members) for (_, shape), members in groups.items() if len(members) > 1]:
        shape, members = alike[0]
        others = f" So do {count(sum(len(each) for _, each in alike[1:]), 'more weight')}, in other shapes." * (
            len(alike) > 1
        )
        text = (
            f"{some(members)} share the shape {shape_text(shape)} and have generated names.{others} Creating them "
            "in another order swaps their saved values silently."
        )
        yield Problem("generated_names", members[0], text, "Give each variable or layer a name.")


def built_twice(model: Model, names: Names, trained: Collection[str]) -> Iterator[Problem]:
    """Two sets of weights with the same generated names and shapes, which never meet in the computation."""
    if model.wiring is None:
        return
    alike = defaultdict(list)
    for copy in _separate_parts(model, model.wiring):
        if len(copy) > (2 if copy and model.variables[copy[0]].aliases else 1):
            kinds = Counter((names.stem(name), model.variables[name].shape) for name in copy)
            alike[frozenset(kinds.items())].append(copy)
    for copies in (copies for copies in alike.values() if len(copies) > 1):
        firsts = [copy[0] for copy in copies]
        if any(model.variables[name].idle for name in firsts) or _are_copies(model.wiring, copies[:2], trained):
            text = (
                f"The model is in the graph {len(firsts)} times, starting at {some(firsts)}. Its checkpoints will "
                "not fit a graph that has it once."
            )
            cure = "Call tf.reset_default_graph() before building, or build once and reuse it."
            yield Problem("built_twice", firsts[1], text, cure)


def _separate_parts(model: Model, wiring: Wiring) -> Iterator[list[str]]:
    """The weights that nothing uses, and those of each part that shares at most its inputs with the rest."""
    yield [name for name, each in model.variables.items() if each.idle and name not in wiring.uses]
    inside = wiring.downstream(wiring.weighted)
    neighbours = [
        [other for other in (*before, *after) if other in inside]
        for before, after in zip(wiring.producers, wiring.consumers, strict=True)
    ]
    seen: set[int] = set()
    taken: set[str] = set()
    for first in (index for index in wiring.weighted if index not in seen):
        seen |= (part := reachable([first], neighbours))
        used = dict.fromkeys(name for index in sorted(part) for _, name in wiring.steps[index].weights)
        if taken.isdisjoint(used):  # a second tower on the same weights is no copy
            yield [name for name in used if name in model.variables]
        taken.update(used)


def _are_copies(wiring: Wiring, pair: list[list[str]], trained: Collection[str]) -> bool:
    """Parts on one input may be a model's heads, unless they do the very same with the very same data."""
    starts = [[step for name in weights for step, _ in wiring.uses.get(name, ())] for weights in pair]
    if wiring.upstream(starts[0][:1]).isdisjoint(wiring.upstream(starts[1][:1])):
        return True
    parts = [wiring.upstream(wiring.downstream(steps)) for steps in starts]
    first, second = (Counter(_likeness(wiring.steps[index], index) for index in part) for part in parts)
    is_whole = all(weights[0] in trained for weights in pair) or sum(wiring.steps[n].is_layer for n in parts[0]) > 1
    return first == second and is_whole


def _likeness(step: Step, index: int) -> object:
    return (step.op, step.activation, step.detail) if step.inputs or step.weights else index


def stacked_linear(wiring: Wiring, network_of: Callable[[str], str] = lambda _: "") -> Iterator[Problem]:
    """`network_of` says which of the model's separate networks a weight is in."""
    for kernel, uses in wiring.uses.items():
        feeders = {_linear_feeder(wiring, index) if port == KERNEL else None for index, port in uses}
        if len(feeders) > 1 or (feeder := feeders.pop()) is None or feeder == kernel:
            continue  # a layer that also takes other data, as a discriminator does, cannot be merged into its feeder
        if network_of(feeder) == network_of(kernel):
            text = f"It feeds {kernel} with no activation in between, so the two layers are one linear map."
            cure = "Put a nonlinearity between them, unless a factorization is meant."
            if unused := _unused_activations(wiring, wiring.uses[feeder][0][0]):
                cure = f"Pass on the result of {''.join(unused[0].names[:1]) or unused[0].op}, which no layer takes."
            yield Problem("stacked_linear", feeder, text, cure)


def _linear_feeder(wiring: Wiring, index: int) -> str | None:
    """The kernel of the layer without activation that feeds this one, and nothing else."""
    step, sources = wiring.steps[index], wiring.producers[index]
    if step.op not in _LINEAR or len(sources) != 1:
        return None
    feeder = wiring.steps[sources[0]]
    if feeder.op != step.op or feeder.activation or not feeder.weights or feeder.weights[0][0] != KERNEL:
        return None
    others = (user for user in wiring.consumers[sources[0]] if wiring.steps[user].weights != step.weights)
    return feeder.weights[0][1] if all(_is_unused_activation(wiring, user) for user in others) else None


def _unused_activations(wiring: Wiring, index: int) -> list[Step]:
    return [wiring.steps[user] for user in wiring.consumers[index] if _is_unused_activation(wiring, user)]


def _is_unused_activation(wiring: Wiring, index: int) -> bool:
    return wiring.steps[index].op in _HIDDEN_ACTIVATIONS and not wiring.consumers[index]
