"""Match layers by their order where a file records that and no wiring.

The layers of each class form a chain, which is aligned like any wiring. A position shows a layer's place but not what
it did there, so look-alikes that could have changed places unseen remain ambiguous.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import product

from tfinspect.matching.correspondence import Correspondence
from tfinspect.matching.options import Options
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
            steps.append(Step("Placeholder", names=[layer.holder] if layer.holder else []))
        steps.append(Step(chain[0], [(ANY_PORT, ends.get(chain, starts[layer.holder]))], main_first(layer.weights)))
        ends[chain] = len(steps) - 1
    return Wiring(steps)


def add_unseen_moves(correspondence: Correspondence, options: Options) -> None:
    """Add the explanations that a list of layers cannot tell from the cheapest, as it does not show what each did."""
    model = correspondence.model
    saved_layer = {name: layer for layer in correspondence.saved.listed for _, name in layer.weights}
    placed = {layer: saved_layer[source] for layer in model.listed if (source := _source_of(layer, options))}
    if model.wiring is not None:
        _add_wider_rivals(model, model.wiring, options)
    _add_uneven_groups(correspondence, options)
    for layer, saved in placed.items():
        if len({_class_of(layer), _class_of(saved)} - {""}) > 1:
            for _, name in layer.weights:
                options.add(name, None)
    is_edited = len(model.listed) != len(correspondence.saved.listed) or not all(
        _has_one_counterpart(layer.weights[0][1], options) for layer in model.listed
    )
    for layers in _look_alikes(correspondence, placed):
        orders = _creation_order(layers), _creation_order([placed[layer] for layer in layers])
        hidden = [layer for layer in layers if layer is not model.listed[-1]]  # an output stays the output
        if (all(orders) and orders[0] != orders[1]) or (is_edited and _are_in_several_heads(model, layers)):
            _add_exchanges(layers, options)
        elif len({(layer.settings, layer.role) for layer in hidden}) > 1:
            _add_exchanges(hidden, options)


def _has_one_counterpart(name: str, options: Options) -> bool:
    """Whether it fits or not."""
    sources = options.sources.get(name)
    return sources is None or (len(sources) == 1 and (None not in sources or name in options.misfits))


def _source_of(layer: Listed, options: Options) -> str | None:
    """That of its first weight, if each of its weights has just one."""
    sources = [options.only(name) for _, name in layer.weights]
    return sources[0] if all(sources) else None


def _look_alikes(correspondence: Correspondence, layers: Iterable[Listed]) -> list[list[Listed]]:
    saved_roles = {layer.role for layer in correspondence.saved.listed}
    groups: dict[Hashable, list[Listed]] = defaultdict(list)
    for layer in layers:
        shapes = tuple((port, correspondence.model.variables[name].shape) for port, name in layer.weights)
        groups[layer.holder, layer.role if layer.role in saved_roles else "", shapes].append(layer)
    return [group for group in groups.values() if len(group) > 1]


def _add_uneven_groups(correspondence: Correspondence, options: Options) -> None:
    """A list interleaves the saved model's branches, if it had any, so it cannot show which look-alike came or went."""
    shared_names = correspondence.model.variables.keys() & correspondence.saved.variables.keys()
    groups: dict[Hashable, tuple[list[Listed], list[Listed]]] = defaultdict(lambda: ([], []))
    for which, side in enumerate((correspondence.model, correspondence.saved)):
        for layer in side.listed:
            first = layer.weights[0][1]
            is_free = first not in correspondence.taken if which else correspondence.is_open(first)
            if is_free and (first not in shared_names or correspondence.names.is_generated(first)):
                shapes = tuple(sorted((port, side.variables[name].shape) for port, name in layer.weights))
                groups[shapes][which].append(layer)
    for mine, theirs in groups.values():
        if len(mine) == len(theirs) or not theirs:
            continue
        for layer, saved in product(mine, theirs[:_MOST_UNPLACED]):
            sources = dict(saved.weights)
            for port, name in layer.weights:
                options.add(name, sources[port])
                if len(mine) > len(theirs):
                    options.add(name, None)


def _are_in_several_heads(model: Model, layers: Sequence[Listed]) -> bool:
    """Keras lists the layers of several heads by depth and by output, so an edit to one can reorder the others."""
    wiring, names = model.wiring, [layer.weights[0][1] for layer in layers]
    if wiring is None or not wiring.steps or wiring.steps[-1].op != "Outputs":
        return False
    return wiring.uses.keys() >= set(names) and wiring.are_parallel(names)


def _add_wider_rivals(model: Model, wiring: Wiring, options: Options) -> None:
    """A layer without a source may be an old one with a wider input, whose place a new one beside or before it took."""
    shapes = {index: model.variables[wiring.steps[index].weights[0][1]].shape or () for index in wiring.weighted}
    kernels = {index: wiring.steps[index].weights[0][1] for index, shape in shapes.items() if len(shape) > 1}
    unplaced = [index for index, name in kernels.items() if list(options.sources.get(name, ())) == [None]]
    placed = {index: name for index, name in kernels.items() if options.only(name)}
    for index in unplaced[:_MOST_UNPLACED]:
        joined = wiring.feeders_of(each for each in wiring.producers[index] if wiring.steps[each].op == "Concat")
        in_line = wiring.upstream([index]) | wiring.downstream([index])
        for other, name in placed.items():
            is_alike = (shapes[other][:-2], shapes[other][-1]) == (shapes[index][:-2], shapes[index][-1])
            if is_alike and (name in joined or other not in in_line):
                _add_rival(wiring.steps[other], wiring.steps[index], options)


def _add_rival(placed: Step, rival: Step, options: Options) -> None:
    rivals = dict(rival.weights)
    for port, name in placed.weights:
        source = next(iter(options.sources.get(name, ())), None)
        options.add(name, None)
        if port in rivals:
            options.add(rivals[port], None)
            options.add(rivals[port], source)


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


def _add_exchanges(layers: Sequence[Listed], options: Options) -> None:
    for names in zip(*([name for _, name in layer.weights] for layer in layers), strict=True):
        options.add_exchanges(names)
