"""Describe the object graph of a `tf.train.Checkpoint` or a TF2 SavedModel as a model."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tfinspect.core.model import Model, Role
from tfinspect.core.names import natural_order, split_counter
from tfinspect.formats.object_graph import ObjectGraph
from tfinspect.layers.describe import add_variable, describe
from tfinspect.layers.units import Hop, Optimizer, Parts, Unit, Weight

_POSITION = re.compile(r"(?:layer_with_weights-|layer-)?(\d{1,9})")
_KERAS_PLUMBING = frozenset({"_functional", "_operations", "_layers", "_operations_by_depth"})
_BOOKKEEPING = frozenset(
    {
        "save_counter",
        "keras_api",
        "metrics",
        "_metrics",
        "seed_generator",
        "_seed_generators",
        "_random_generator",
        "_compile_metrics",
        "_loss_tracker",
    }
)
_ALGORITHMS = {"m+v": "Adam", "momentum": "SGD", "rms": "RMSprop", "accumulator": "Adagrad"}  # by their slots
_STEP_COUNTS = ("_iterations", "iterations")  # the latter in early Keras 3
_OPTIMIZER_MARKS = frozenset({*_STEP_COUNTS, "iter"})


class Objects:
    """`weights` has each variable by its node. `settings_of` hashes a live object's class and settings."""

    def __init__(self, origin: str, graph: ObjectGraph, settings_of: Callable[[Any], int] | None = None) -> None:
        self.graph, self._settings_of = graph, settings_of
        self.weights = {
            number: Weight("", node.shape, node.dtype, node.key, node.trainable, node.live)
            for number, node in enumerate(graph.nodes)
            if node.dtype
        }
        self._optimizers = [number for number in graph.paths if self._is_optimizer(number)]
        self._homes = self._find_homes()
        self._by_full_name = defaultdict(list)
        for number in self._homes:
            self._by_full_name[graph.nodes[number].full_name].append(self.weights[number])
        listed = [self._listed_state(number) for number in self._optimizers]
        self.model: Model = describe(origin, Parts(self._units(), [each for each in listed if each.state]))
        self._add_the_rest()
        self.names = {number: weight.name for number, weight in self.weights.items() if weight.name}

    def _is_optimizer(self, number: int) -> bool:
        node = self.graph.nodes[number]
        return (
            bool(node.slots)
            or "beta1_power" in node.children
            or (
                bool(number)
                and not _OPTIMIZER_MARKS.isdisjoint(node.children)
                and len(node.children) > 1
                and any("learning_rate" in edge for edge in node.children)
            )
        )

    def _find_homes(self) -> dict[int, list[tuple[str, int]]]:
        """The edges that lead to each weight: the shortest way that passes through no optimizer or list of all."""
        nodes = self.graph.nodes
        routes: dict[int, list[tuple[str, int]]] = {0: []}
        queue = [0]
        postponed: list[tuple[int, str, int]] = []
        while queue or postponed:
            if not queue:
                parent, edge, child = postponed.pop(0)
                routes.setdefault(child, [*routes[parent], (edge, child)])
                queue = [child] * (routes[child][:-1] == routes[parent])
            parents, queue = queue, []
            for parent in parents:
                for edge, child in nodes[parent].children.items():
                    if (
                        child in routes
                        or child in self._optimizers
                        or edge in _BOOKKEEPING
                        or child not in self.graph.paths
                    ):
                        continue
                    if edge.endswith("variables") and nodes[child].children:
                        postponed.append((parent, edge, child))
                    else:
                        routes[child] = [*routes[parent], (edge, child)]
                        queue.append(child)
        return {
            number: route
            for number, route in routes.items()
            if number in self.weights and route and "seed_generator" not in nodes[number].full_name
        }

    def _units(self) -> list[Unit]:
        grouped: dict[tuple[tuple[str, int], ...], list[int]] = {}
        for number, home in self._homes.items():
            *outer, (edge, _) = home
            alone = _POSITION.fullmatch(edge)  # a variable in a list is a unit by itself
            self.weights[number].part = "" if alone else edge.lstrip("_")
            grouped.setdefault(tuple(home if alone else outer), []).append(number)
        # Inner layers that are built by hand add no scope, so that several have the names of the layer around them.
        spelled = Counter((route[:-1], self.graph.nodes[numbers[0]].full_name) for route, numbers in grouped.items())
        units = []
        for route, numbers in sorted(grouped.items(), key=lambda item: _listing_order(item[0])):
            hops = [_hop(edge) for edge, _ in route if edge not in _KERAS_PLUMBING]
            full_name = self.graph.nodes[numbers[0]].full_name
            weights = [self.weights[number] for number in numbers]
            settings = (
                self._settings_of(self.graph.nodes[route[-1][1] if route else 0].live) if self._settings_of else 0
            )
            inner = [hops.pop()] if hops and hops[-1].attribute and spelled[route[:-1], full_name] > 1 else []
            units.append(Unit((*_named(hops, full_name, weights[0].part), *inner), weights, settings))
        return units

    def _listed_state(self, number: int) -> Optimizer:
        nodes = self.graph.nodes
        children = nodes[number].children

        def listed(edge: str) -> list[int]:
            return (
                [each for each in nodes[children[edge]].children.values() if each in self.weights]
                if edge in children
                else []
            )

        counts = [children[edge] for edge in _STEP_COUNTS if children.get(edge) in self.weights]
        state = list(dict.fromkeys([*counts, *listed("_variables")]))
        scopes = [nodes[each].full_name.partition("/")[0] for each in reversed(state) if "/" in nodes[each].full_name]
        trained = [self.weights[each] for each in listed("_trainable_variables")]
        algorithm = split_counter(scopes[0].lower())[0] if scopes else ""
        # Keras 2 names a slot `Adam/m/dense/kernel`, and keeps no list of the weights that it trains.
        spelled = [nodes[each].full_name.split("/", 2) for each in state if nodes[each].shape]
        kinds = len({parts[1] for parts in spelled if len(parts) == 3})
        owners = [self._by_full_name.get(parts[-1], []) for parts in spelled]
        if not trained and all(len(each) == 1 for each in owners):
            trained = list(dict.fromkeys(each[0] for each in owners))
        return Optimizer(
            "/".join(self.graph.paths[number]),
            algorithm,
            [self.weights[each] for each in state],
            trained or None,
            0 if trained else kinds or -1,
        )

    def _add_the_rest(self) -> None:
        """The older optimizers' slots, hyperparameters, and what is only bookkeeping."""
        variables, paths = self.model.variables, self.graph.paths
        kinds = {number: "+".join(sorted({slot.name for slot in self.graph.nodes[number].slots})) for number in paths}
        algorithms = {number: _ALGORITHMS.get(slots, slots) for number, slots in kinds.items()}
        for optimizer, slot in self.graph.slots():
            owner, weight = self.weights.get(slot.variable), self.weights.get(slot.node)
            if owner and owner.name and weight and not weight.name:
                algorithm = algorithms[optimizer]
                name = "/".join([*paths[optimizer], owner.name, slot.name])
                add_variable(variables, weight, [name], Role.SLOT, slot=f"{algorithm}/{slot.name}", owners=[owner])
        held = {child: edge for number in self._optimizers for edge, child in self.graph.nodes[number].children.items()}
        for number, weight in self.weights.items():
            if not weight.name and number in paths:
                role = Role.OPTIMIZER if number in held else Role.METADATA
                add_variable(variables, weight, ["/".join(paths[number])], role, slot=f"optimizer/{held.get(number)}")


def _listing_order(route: Sequence[tuple[str, int]]) -> list[tuple[int, list[str | int]]]:
    """Inside a Keras layer, attributes keep the order of their nodes, which is that of `.h5`. Others go by name."""
    order, inside = [], False
    for edge, node in route:
        order.append((node if inside and not _POSITION.fullmatch(edge) else 0, natural_order(edge)))
        inside |= edge.startswith("layer_with_weights-")
    return order


def _hop(edge: str) -> Hop:
    position = _POSITION.fullmatch(edge)
    return Hop(place=int(position[1])) if position else Hop(edge)


def _named(hops: Sequence[Hop], full_name: str, part: str) -> tuple[Hop, ...]:
    """Give the last hops the layer names that a variable's own name spells out: `attention/query/kernel`."""
    *scopes, leaf = full_name.split("/")
    scopes = [*scopes, leaf] if not part else scopes
    named = list(hops)
    cells = sum(hop.attribute == "cell" for hop in hops) > sum("_cell" in scope for scope in scopes)
    places = [
        n
        for n in reversed(range(len(hops)))
        if hops[n].attribute != "layer" and not (cells and hops[n].attribute == "cell")
    ]
    for place, scope in zip(places, reversed(scopes), strict=False):
        named[place] = named[place]._replace(name=scope)
        if not hops[place].attribute:  # what lies above a listed layer may be a model, which adds no scope
            break
    return tuple(named)
