"""Where each of Keras's formats puts the weights that a file in another format holds.

Each function returns nothing where that takes a custom layer's code.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tfinspect.frameworks.keras.config import Layer
from tfinspect.frameworks.keras.keras_model import Group
from tfinspect.frameworks.objects.stock_layers import ATTENTION, PROJECTIONS, STATISTICS, part_names
from tfinspect.frameworks.objects.units import Unit, Weight, snake_case
from tfinspect.model.names import is_usual_leaf, natural_order, scope_and_leaf

_RECURRENT = re.compile(r"(CuDNN|Conv)?(LSTM|GRU|SimpleRNN)(\dD)?")


def prefixes(path: str) -> list[str]:
    steps = path.split("/")
    return ["/".join(steps[:length]) for length in range(1, len(steps) + 1)] if path else []


class Tree:
    """The objects that hold weights, by their paths in `.weights.h5`, each with its inner ones in Keras's order."""

    def __init__(self, configured: Mapping[str, Layer], groups: Mapping[str, Group]) -> None:
        self.configured, self.groups = configured, groups
        self._position = {path: number for number, path in enumerate(configured)}
        held = [path for path, group in groups.items() if group.weights and is_layer(path, group)]
        self.paths = sorted(
            {each for path in held for each in prefixes(path) if each in groups},
            key=lambda path: [(self._rank(each), natural_order(each)) for each in prefixes(path)],
        )
        self._inner: dict[str, list[str]] = defaultdict(list)
        for path in self.paths:
            self._inner[next((each for each in prefixes(path)[-2::-1] if each in groups), "")].append(path)

    def _rank(self, path: str) -> int:
        step = scope_and_leaf(path)[1].lstrip("_")
        return self._position.get(path, PROJECTIONS.index(step) if step in PROJECTIONS else len(self._position))

    @property
    def is_ordered(self) -> bool:
        """Whether every object's inner ones are known to be in their order of creation."""
        return all(
            all(each in self.configured for each in inner)
            or (path and len(inner) == 1)
            or (path in self.configured and self.configured[path].class_name in ATTENTION)
            for path, inner in self._inner.items()
        )

    def _has_shared_layers(self) -> bool:
        """A layer that two models hold is stored under only one of them."""
        weighted = {self.configured[path].name for path in self.paths if path in self.configured}
        kinds = {layer.class_name for layer in self.configured.values() if layer.name in weighted}
        repeated = Counter(layer.name for layer in self.configured.values() if layer.class_name in kinds)
        return any(count > 1 for count in repeated.values()) and any(
            layer.class_name in kinds and path not in self.groups for path, layer in self.configured.items()
        )

    def as_h5(self, generation: int) -> list[Group]:
        """Each top-level layer with its trainable weights, and then the others."""
        if not self.is_ordered or self._has_shared_layers():
            return []
        layers = []
        for path, layer in self.configured.items():
            if path.count("/") == 1:
                held = self._held(path, generation, trains=True)
                owners = [each for each in self._below(path) if self.groups[each].weights]
                if len(owners) > 1 and any(self.groups[each].weights[0].part.isdecimal() for each in owners):
                    return []  # which of a custom layer's weights are trainable is not stored
                as_held = generation == 3 and layer.config.get("trainable") is False
                layers.append(Group(layer.name, [weight for weight, _ in (held if as_held else _trained_first(held))]))
        return layers

    def _below(self, path: str) -> list[str]:
        return [path] * (path in self.groups) + [
            each for inner in self._inner.get(path, ()) for each in self._below(inner)
        ]

    def _held(self, path: str, generation: int, trains: bool) -> list[tuple[Weight, bool]]:
        """All the weights in an object, and whether each is trained."""
        if path in self.configured:
            trains = self.configured[path].config.get("trainable") is not False
        own = self.groups[path].weights if path in self.groups else []
        held = [(weight, trains and weight.part not in STATISTICS) for weight in own]
        held += [each for inner in self._inner.get(path, ()) for each in self._held(inner, generation, trains)]
        # In Keras 2 a frozen layer overrules those in it.
        return held if trains or generation == 3 else [(weight, False) for weight, _ in _trained_first(held)]

    def as_edges(self) -> list[tuple[list[str], Weight]]:
        """The way to each weight in the TensorFlow checkpoint that Keras 2 writes."""
        routes: dict[str, list[str]] = {"": []}
        for outer, inner in self._inner.items():
            for number, path in enumerate(inner):
                holder, step = scope_and_leaf(path.removeprefix(f"{outer}/"))
                if holder and path not in self.configured:
                    return []
                edges = {"": [step], "layers": [f"layer_with_weights-{number}"]}.get(holder, [holder, str(number)])
                routes[path] = [*routes[outer], *edges]
        found = [
            ([*routes[path], self._attribute(path, weight)], weight)
            for path in routes
            if path in self.groups
            for weight in self.groups[path].weights
        ]
        return [] if any(weight.part.isdecimal() for _, weight in found) or self._has_shared_layers() else found

    def _attribute(self, path: str, weight: Weight) -> str:
        is_depthwise = path in self.configured and self.configured[path].class_name.startswith("DepthwiseConv")
        return "depthwise_kernel" if is_depthwise and weight.part == "kernel" else weight.part


def is_layer(path: str, group: Group) -> bool:
    return not group.is_optimizer and "metrics/" not in path


def _trained_first(held: Iterable[tuple[Weight, bool]]) -> list[tuple[Weight, bool]]:
    return sorted(held, key=lambda each: not each[1])


def as_groups(configured: Mapping[str, Layer], units: Sequence[Unit], generation: int) -> dict[str, Group]:
    """Where `.weights.h5` would have the weights of an `.h5` file."""
    groups = {path: Group(layer.name, []) for path, layer in configured.items()}
    named = defaultdict(list)
    for path, layer in configured.items():
        named[layer.name].append(path)
    for unit in units:
        home = _home(unit, configured, named)
        if home is None or groups.setdefault(home, Group("", [])).weights:
            return {}
        if generation == 2 and home in configured and _may_hide_layers(configured[home], unit):
            return {}
        groups[home].weights.extend(unit.weights)
    return groups and {"": Group("", [])} | groups


def _home(unit: Unit, configured: Mapping[str, Layer], named: Mapping[str, list[str]]) -> str | None:
    def unwrapped(path: str) -> str:
        is_wrapper = path in configured and configured[path].class_name == "TimeDistributed"
        return unwrapped(f"{path}/layer") if is_wrapper else path

    path = ""
    for hop in unit.hops:
        if hop.attribute in ("forward", "backward") and f"{unwrapped(path)}/{hop.attribute}_layer" in configured:
            path = f"{unwrapped(path)}/{hop.attribute}_layer"
        elif len(found := named.get(hop.name, [])) == 1 and found[0].startswith(path):
            path = found[0]
        else:
            return None
    path = unwrapped(path)
    layer = configured.get(path)
    if layer and ("cell" in layer.config or _RECURRENT.fullmatch(layer.class_name)):
        return f"{path}/cell"
    return None if layer and (layer.is_model or "layer" in layer.config) else path


def _may_hide_layers(layer: Layer, unit: Unit) -> bool:
    """Keras 2 names the weights of an inner layer that is built by hand as if they were its holder's."""
    is_stock = part_names(snake_case(layer.class_name.replace("olution", "")), len(unit.weights), layer.config)
    return not is_stock and any(is_usual_leaf(weight.part) for weight in unit.weights)
