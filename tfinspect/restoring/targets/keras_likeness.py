"""Compare a Keras file with what the model itself would write, as a whole and layer by layer."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping

from tfinspect.frameworks.keras.keras_model import Group, KerasModel
from tfinspect.frameworks.keras.layouts import is_layer, prefixes
from tfinspect.frameworks.objects.units import Weight
from tfinspect.matching.unchanged import has_swapped_activations
from tfinspect.model.description import Model
from tfinspect.model.names import is_default, same_but_for_counters, scope_and_leaf, split_counter


def scopes_side_by_side(mine: str, theirs: str, model_name: str = "") -> list[tuple[str, str]]:
    """The layer names in two variables' names, from the inside out.

    Whether a name starts with its model's depends on how the model was built, so that is left out.
    """
    scopes = zip(reversed(mine.split("/")[:-1]), reversed(theirs.split("/")[:-1]), strict=False)
    return [(own, other) for own, other in scopes if own != model_name]


def names_by_path(mine: KerasModel, theirs: KerasModel) -> list[tuple[str, str]]:
    """The model's and the stored name of every layer that holds weights, where a `.weights.h5` file has one."""
    paths = [path for path in _weighted(mine.groups) if path and path in theirs.groups]
    names = ((mine.groups[path].name, theirs.groups[path].name) for path in paths)
    return [(own, other) for own, other in names if own and other]


def names_in_order(mine: KerasModel, theirs: KerasModel, model_name: str) -> list[tuple[str, str]] | None:
    """The same for an `.h5` file. None if a layer lists the same weights in another order."""
    pairs = []
    layers = ([layer for layer in side.layers if layer.weights] for side in (mine, theirs))
    for own, other in zip(*layers, strict=False):
        pairs.append((own.name, other.name))
        for weight, stored in zip(own.weights, other.weights, strict=False):
            labels = (weight.label, stored.label) if weight.label and stored.label else (weight.name, stored.name)
            if "/" not in other.name:  # which would be taken for several scopes
                pairs += scopes_side_by_side(*labels, model_name)
    for own_weights, stored_weights in zip(_lists(mine), _lists(theirs), strict=False):
        parts = [(own.part, other.part) for own, other in zip(own_weights, stored_weights, strict=False)]
        renamed = [(own, other) for own, other in parts if own != other]
        if not {own for own, _ in renamed}.isdisjoint(other for _, other in renamed):
            return None
    return pairs if mine.generation == theirs.generation else _without_respellings(pairs)


def _without_respellings(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Keras 3 renamed layers: `conv1/bn` is `conv1_bn`. Only a name that both sides have can show a move."""
    own_stems, stored_stems = (
        ({split_counter(name)[0] for name in side} for side in zip(*pairs, strict=True)) if pairs else ((), ())
    )
    return [
        (own, other)
        for own, other in pairs
        if split_counter(own)[0] in stored_stems or split_counter(other)[0] in own_stems
    ]


def same_list(mine: KerasModel, saved: Model, model_name: str) -> dict[str, str]:
    """Pair the weights in order, if an export lists just the model's: the same names, shapes and activations."""
    own, stored = ([each for each in side.variables.values() if each.role.stands_alone] for side in (mine.model, saved))
    if len(own) != len(stored) or not all("variables/" in (each.key or "") for each in stored):
        return {}
    names = []
    for variable, source in zip(own, stored, strict=True):
        if (variable.shape, scope_and_leaf(variable.name)[1]) != (source.shape, scope_and_leaf(source.name)[1]):
            return {}
        names += scopes_side_by_side(variable.name, source.name, model_name)
    pairs = {variable.name: source.name for variable, source in zip(own, stored, strict=True)}
    is_same = same_but_for_counters(names, mine.model.default_names)
    return pairs if is_same and not has_swapped_activations(mine.model, saved, pairs) else {}


def _lists(model: KerasModel) -> list[list[Weight]]:
    return [model.own_weights, *(layer.weights for layer in model.layers if layer.weights)]


def unchanged_blocks(mine: KerasModel, theirs: KerasModel, defaults: Collection[str]) -> dict[str, str]:
    """Pair the weights of layers that hold other layers or name their entries, and are stored just as a saved one is.

    Such a block must be the only one of its form and name on each side, and have a name in it that someone chose.
    The whole of either side may be such a block, as when a backbone gets a head. Nested models whose wiring is
    known on both sides are left to that.
    """
    has_wirings = mine.model.wiring is not None and theirs.model.wiring is not None
    own_blocks, saved_blocks = _Blocks(mine.groups, defaults), _Blocks(theirs.groups, defaults)
    pairs: dict[str, str] = {}
    for own, other in _twins(own_blocks, saved_blocks):
        inner = own_blocks.inner[own]
        if has_wirings and any(f"/{path}".count("/layers/") for path in inner):
            continue
        groups = [(mine.groups[_joined(own, path)], theirs.groups[_joined(other, path)]) for path in inner]
        names = [(one.name, two.name) for path, (one, two) in zip(inner, groups, strict=True) if path]
        if same_but_for_counters(names, defaults):
            for one, two in groups:
                for weight, stored in zip(one.weights, two.weights, strict=True):
                    pairs.setdefault(weight.name, stored.name)
    return {name: source for name, source in pairs.items() if name and source}


class _Blocks:
    """The layers with weights in a `.weights.h5` layout, each with all that lie in it."""

    def __init__(self, groups: Mapping[str, Group], defaults: Collection[str]) -> None:
        self._groups, self._defaults = groups, defaults
        self.inner: dict[str, list[str]] = defaultdict(list)  # paths from the block, whose own is ""
        for path in sorted(_weighted(groups)):
            for outer in ("", *prefixes(path)):
                if outer in groups:
                    self.inner[outer].append(path.removeprefix(outer).lstrip("/"))
        self.by_form: dict[Hashable, list[str]] = defaultdict(list)
        for path, inner in self.inner.items():
            names = [self.chosen_name(_joined(path, each)) if each else "" for each in inner]
            entries = [groups[_joined(path, each)].entries for each in inner]
            shapes = [tuple((name, weight.shape) for name, weight in each.items()) for each in entries]
            is_plain_layer = len(inner) == 1 and all(name.isdecimal() for name in entries[0])
            if not is_plain_layer and (any(names) or (path and self.chosen_name(path))):
                self.by_form[tuple(zip(inner, names, shapes, strict=True))].append(path)

    def chosen_name(self, path: str) -> str:
        name = self._groups[path].name
        base = split_counter(name)[0]
        return "" if base in self._defaults or is_default(base) else name


def _twins(mine: _Blocks, theirs: _Blocks) -> Iterator[tuple[str, str]]:
    for form, own_paths in mine.by_form.items():
        saved_paths = theirs.by_form.get(form, [])
        if len(own_paths) == len(saved_paths) == 1 and "" in (*own_paths, *saved_paths):
            yield own_paths[0], saved_paths[0]
            continue
        by_name: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, (blocks, paths) in enumerate(((mine, own_paths), (theirs, saved_paths))):
            for path in paths:
                by_name[blocks.chosen_name(path)][side].append(path)
        for name, (own, other) in by_name.items():
            if len(own) == len(other) == 1 and (name or len(own_paths) == len(saved_paths) == 1):
                yield own[0], other[0]


def _weighted(groups: Mapping[str, Group]) -> list[str]:
    """The paths of the layers that hold weights, by themselves or through others."""
    held = (path for path, group in groups.items() if is_layer(path, group) and any(w.name for w in group.weights))
    return list(dict.fromkeys(outer for path in held for outer in ("", *prefixes(path)) if outer in groups))


def _joined(outer: str, inner: str) -> str:
    return f"{outer}/{inner}".strip("/")
