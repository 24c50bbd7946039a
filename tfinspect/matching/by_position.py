"""Match layers by their order where a file records that and no wiring.

The layers of each class form a chain, which is aligned like any wiring. A position shows a layer's place but not what
it did there, so look-alikes that could have changed places unseen remain ambiguous.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from tfinspect.matching.correspondence import Correspondence, Evidence, can_hold
from tfinspect.model.description import Listed, Model
from tfinspect.model.names import is_default, split_counter
from tfinspect.model.wiring import ANY_PORT, Step, Wiring, main_first

_MOST_UNPLACED = 64


def chains(model: Model, saved: Model) -> tuple[Wiring, Wiring]:
    both = (*model.listed, *saved.listed)
    classes_known = all(layer.kind or layer.role for layer in both)
    roles = {layer.role for layer in model.listed} & {layer.role for layer in saved.listed}

    def chain_of(side: Model, layer: Listed) -> tuple[str, Hashable]:
        port, name = main_first(layer.weights)[0]
        op = layer.kind if classes_known and not layer.role else f"{port}{len(side.variables[name].shape or ())}"
        nesting = layer.nesting if classes_known else bool(layer.nesting or (layer.role and layer.role not in roles))
        return f"{op} {layer.role if layer.role in roles else ''}", (layer.holder, nesting)

    return _chains(model, chain_of), _chains(saved, chain_of)


def _chains(side: Model, chain_of: Callable[[Model, Listed], tuple[str, Hashable]]) -> Wiring:
    steps: list[Step] = []
    starts: dict[str, int] = {}
    ends: dict[Hashable, int] = {}
    for layer in side.listed:
        chain = chain_of(side, layer)
        if layer.holder not in starts:
            starts[layer.holder] = len(steps)
            steps.append(Step("Placeholder", names=[layer.holder] * bool(layer.holder)))
        steps.append(Step(chain[0], [(ANY_PORT, ends.get(chain, starts[layer.holder]))], main_first(layer.weights)))
        steps[-1].activation = f"{len(layer.weights)} weights"  # all that the order shows of how a layer ends
        ends[chain] = len(steps) - 1
    return Wiring(steps)


def doubt_unseen_swaps(matching: Correspondence) -> None:
    """Take back matches by position between look-alikes that differ in their settings or their order of creation."""
    saved_layer = {name: layer for layer in matching.saved.listed for _, name in layer.weights}
    for layer in matching.model.listed:
        placed = [
            name
            for _, name in layer.weights
            if matching.evidence.get(name) == Evidence.WIRING and name in matching.pairs
        ]
        for name in placed:
            if len({_class_of(layer), _class_of(saved_layer[matching.pairs[name]])} - {""}) > 1:
                matching.reopen(name)
    alike: dict[Hashable, list[Listed]] = defaultdict(list)
    saved_roles = {layer.role for layer in matching.saved.listed}
    for layer in matching.model.listed:
        if all(matching.evidence.get(name) == Evidence.WIRING and name in matching.pairs for _, name in layer.weights):
            shapes = tuple((port, matching.model.variables[name].shape) for port, name in layer.weights)
            alike[layer.holder, layer.role if layer.role in saved_roles else "", shapes].append(layer)
    _doubt_side_branches(matching)
    for layers in _still_placed(matching, alike.values()):
        theirs = [saved_layer[matching.pairs[layer.weights[0][1]]] for layer in layers]
        hidden = [layer for layer in layers if layer is not matching.model.listed[-1]]  # an output stays the output
        now, before = _creation_order(layers), _creation_order(theirs)
        if now and before and now != before:
            _doubt(matching, layers)
        elif len({(layer.settings, layer.role) for layer in hidden}) > 1:
            _doubt(matching, hidden)
    _doubt_heads(matching, alike.values())


def _still_placed(matching: Correspondence, groups: Iterable[list[Listed]]) -> list[list[Listed]]:
    return [layers for layers in groups if all(name in matching.pairs for each in layers for _, name in each.weights)]


def _doubt_heads(matching: Correspondence, groups: Iterable[list[Listed]]) -> None:
    """Keras lists the layers of several heads by depth and by output, so an edit to one can reorder the others."""
    model, wiring = matching.model, matching.model.wiring
    kernels = [layer.weights[0][1] for layer in model.listed]
    unchanged = len(model.listed) == len(matching.saved.listed) and all(map(matching.counterpart, kernels))
    if wiring and not unchanged and any(step.op == "Outputs" for step in wiring.steps):
        for layers in _still_placed(matching, groups):
            names = [layer.weights[0][1] for layer in layers]
            if len(names) > 1 and wiring.uses.keys() >= set(names) and wiring.are_parallel(names):
                _doubt(matching, layers)


def _doubt_side_branches(matching: Correspondence) -> None:
    """An unplaced layer may be an old one with a wider input, whose place a new one beside or before it took."""
    wiring, variables = matching.model.wiring or Wiring([]), matching.model.variables
    shapes = {index: variables[wiring.steps[index].weights[0][1]].shape or () for index in wiring.weighted}
    kernels = {index: wiring.steps[index].weights[0][1] for index, shape in shapes.items() if len(shape) > 1}
    unplaced = [index for index, name in kernels.items() if name not in matching.pairs and name not in matching.doubts]
    for index in unplaced[:_MOST_UNPLACED]:
        joined = wiring.feeders_of(each for each in wiring.producers[index] if wiring.steps[each].op == "Concat")
        in_line = wiring.upstream([index]) | wiring.downstream([index])
        for other, name in kernels.items():
            alike = (shapes[other][:-2], shapes[other][-1]) == (shapes[index][:-2], shapes[index][-1])
            if alike and (name in joined or other not in in_line) and matching.evidence.get(name) == Evidence.WIRING:
                _contest(matching, wiring.steps[other], wiring.steps[index])


def _contest(matching: Correspondence, placed: Step, rival: Step) -> None:
    for port, name in (each for each in placed.weights if each[1] in matching.pairs):
        source = matching.saved.variables[matching.pairs[name]]
        rivals = (each for role, each in rival.weights if role == port and matching.is_open(each))
        fitting = [each for each in rivals if can_hold(matching.model.variables[each], source)]
        matching.doubt([name, *fitting], (source.name,))


def _class_of(layer: Listed) -> str:
    """As a generated name gives it, in one spelling for all versions of Keras."""
    base = split_counter(layer.name)[0]
    kind = layer.kind or base.replace("deconvolution2d", "conv2d_transpose")
    comparable = (
        is_default(kind)
        and not layer.role
        and kind.replace("_", "") not in ("timedistributed", "Variable")
        and "cell" not in kind
    )
    return kind.replace("olution", "").replace("_", "") if comparable else ""


def _creation_order(layers: Sequence[Listed]) -> list[int]:
    """The order in which their generated names say that they were made; nothing if they have none."""
    names = [split_counter(layer.name) for layer in layers]
    if len({base for base, _ in names}) > 1 or len(set(names)) < len(names):
        return []
    return sorted(range(len(names)), key=names.__getitem__)


def _doubt(matching: Correspondence, layers: Sequence[Listed]) -> None:
    for names in zip(*([name for _, name in layer.weights] for layer in layers), strict=True):
        matching.doubt(names, tuple(matching.pairs[name] for name in names))
