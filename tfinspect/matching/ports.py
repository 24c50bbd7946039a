"""Call the weights inside a saved layer what the model calls them. Each format knows them by other words."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tfinspect.model.description import Listed, Model
from tfinspect.model.names import natural_order, scope_and_leaf, split_counter
from tfinspect.model.wiring import Step, Wiring, main_first

Weights = Sequence[tuple[str, str]]
"""Ports and variables."""
Layout = tuple[tuple[str, int], ...]
"""Ports and ranks."""


def with_ports_of(model: Model, saved: Model) -> Model:
    if not (model.listed and saved.listed):
        return saved
    saved = replace(saved, listed=_with_classes(model.listed, saved.listed))
    parts = _numbered_parts(model, saved) | _parts_to_number(model, saved)
    saved = replace(
        saved,
        listed=tuple(layer._replace(weights=tuple(_renamed(layer.weights, parts))) for layer in saved.listed),
        wiring=saved.wiring
        and saved.wiring.with_steps(
            [replace(step, weights=main_first(_renamed(step.weights, parts))) for step in saved.wiring.steps]
        ),
    )
    if model.wiring is None or saved.wiring is None:
        return saved
    return replace(saved, wiring=_with_inner_layers_of(model, model.wiring, saved, saved.wiring))


def _with_classes(mine: tuple[Listed, ...], theirs: tuple[Listed, ...]) -> tuple[Listed, ...]:
    """A nested model lists its frozen layers last, so classes must be told apart by name if the file has none."""
    kinds = {layer.name: layer.kind for layer in mine}
    classed = tuple(
        each if each.kind or each.role else each._replace(kind=kinds.get(each.name, split_counter(each.name)[0]))
        for each in theirs
    )
    same = Counter(each.kind for each in mine if not each.role) == Counter(
        each.kind for each in classed if not each.role
    )
    return classed if same and any(each.nesting for each in theirs) else theirs


def _renamed(weights: Weights, parts: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(port[: port.rfind("/") + 1] + parts[name] if name in parts else port, name) for port, name in weights]


def _rank(side: Model, name: str) -> int:
    return len(side.variables[name].shape or ()) if name in side.variables else 0


def _numbered_parts(model: Model, saved: Model) -> dict[str, str]:
    """For saved weights that are only numbered, the model's words for those of the same class, or else ranks."""
    layouts = {(layer.kind or layer.role, _ranked(model, layer)) for layer in model.listed}

    @cache
    def words_for(kind: str, saved_layout: Layout) -> tuple[str, ...]:
        named = {port for port, _ in saved_layout if not port.isdecimal()}
        ranks = [rank for port, rank in saved_layout if port not in named]
        unnamed = ((other, [each for each in layout if each[0] not in named]) for other, layout in layouts)
        fitting = {
            (other, tuple(port for port, _ in rest)) for other, rest in unnamed if [rank for _, rank in rest] == ranks
        }
        options = {words for other, words in fitting if other == kind} or {words for _, words in fitting}
        return options.pop() if len(options) == 1 else ()

    parts: dict[str, str] = {}
    for layer in saved.listed:
        if numbered := [name for port, name in layer.weights if port.isdecimal()]:
            parts.update(zip(numbered, words_for(layer.kind or layer.role, _ranked(saved, layer)), strict=False))
    return parts


def _parts_to_number(model: Model, saved: Model) -> dict[str, str]:
    """For saved weights that have names, the model's numbers where it has no more than those."""
    layouts = {_ranked(model, layer) for layer in model.listed}
    numbered = {(label, _ranked(model, layer)) for layer in model.listed for label in (layer.kind, layer.name) if label}
    parts: dict[str, str] = {}
    for layer in saved.listed:
        layout = _ranked(saved, layer)
        as_numbers = tuple((str(number), rank) for number, (_, rank) in enumerate(layout))
        labels = (layer.kind, layer.name, split_counter(layer.name)[0])
        is_same = layout not in layouts or any((label, as_numbers) in numbered for label in labels)
        if as_numbers in layouts and is_same and _shows_order(saved, layer):
            parts.update((name, str(number)) for number, (_, name) in enumerate(layer.weights))
    return parts


def _shows_order(saved: Model, layer: Listed) -> bool:
    """Keras numbers trainable weights first. An object checkpoint does not say which those are, so shapes must."""
    variables = [saved.variables[name] for _, name in layer.weights if name in saved.variables]
    by_attribute = any("/.ATTRIBUTES/" in (each.key or "") for each in variables)
    return not by_attribute or len({each.shape for each in variables}) == len(variables)


def _ranked(side: Model, layer: Listed) -> Layout:
    return tuple((port, _rank(side, name)) for port, name in layer.weights)


def _with_inner_layers_of(model: Model, wiring: Wiring, saved: Model, saved_wiring: Wiring) -> Wiring:
    """One format knows an inner layer by its attribute, and another only by its name."""
    known: dict[Hashable, set[tuple[str, ...]]] = defaultdict(set)
    for step in map(wiring.steps.__getitem__, wiring.weighted):
        look, weights = _in_common_order(model, step)
        known[look].add(tuple(port for port, _ in weights))
    spelled = {frozenset(ports) for options in known.values() for ports in options}
    steps = list(saved_wiring.steps)
    for index in saved_wiring.weighted:
        look, weights = _in_common_order(saved, steps[index])
        if len(known[look]) == 1 and frozenset(port for port, _ in weights) not in spelled:
            ports = zip(min(known[look]), (name for _, name in weights), strict=True)
            steps[index] = replace(steps[index], weights=main_first(ports))
    return saved_wiring.with_steps(steps)


def _in_common_order(side: Model, step: Step) -> tuple[Hashable, Weights]:
    """What a layer holds, and its weights by their parts and then by their inner layers' names.

    The counters in those names give the order of creation, which some formats' own order does not.
    """
    by_part = defaultdict(list)
    for port, name in sorted(step.weights, key=lambda each: natural_order(each[1])):
        by_part[scope_and_leaf(port)[1], _rank(side, name)].append((port, name))
    look, ordered = [], []
    for part, weights in sorted(by_part.items()):
        holders = [split_counter(scope_and_leaf(scope_and_leaf(name)[0])[1])[0] for _, name in weights]
        look.append((part, *holders) if len(weights) > 1 else part)
        ordered += weights
    return (step.op, *look), ordered
