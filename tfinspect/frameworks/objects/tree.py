"""Describe the object graph of a `tf.train.Checkpoint` or a TF2 SavedModel as a model."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tfinspect.formats.object_graph import ObjectGraph
from tfinspect.frameworks.objects.describe import add_variable, describe, with_optimizers
from tfinspect.frameworks.objects.optimizers import algorithm_named
from tfinspect.frameworks.objects.units import Hop, Optimizer, Parts, Unit, Weight, inner_hop
from tfinspect.model.description import Model, Role
from tfinspect.model.names import natural_order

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
_OPTIMIZER_PARTS = frozenset({"_variables", "_trainable_variables", "decay"})  # one with a schedule stores no rate


class Observer(NamedTuple):
    """What live objects can be asked."""

    settings_of: Callable[[Any], int]  # a hash of an object's class and settings
    observe: Callable[[Any, Optimizer, Iterable[Weight]], None]  # fills in what an optimizer shows of its state


class Objects:
    """`weights` has each variable by its node."""

    def __init__(
        self,
        origin: str,
        graph: ObjectGraph,
        observer: Observer | None = None,
        described: tuple[Model, Parts] | None = None,
    ) -> None:
        """`described` has the weights of a live Keras model, which knows more about them than its tree shows."""
        self.graph, self._observer = graph, observer
        known = described[1].weights_by_id() if described else {}
        self.weights = {
            number: known.get(id(node.live))
            or Weight("", node.shape, node.dtype, node.key, node.trainable, node.live, label=node.full_name)
            for number, node in enumerate(graph.nodes)
            if node.dtype
        }
        self.optimizers = [number for number in graph.paths if self._is_optimizer(number)]
        listed = [each for each in map(self._listed_state, self.optimizers) if each.state]
        if described is None:
            self.model: Model = describe(origin, Parts(self._units(), listed))
        else:
            model, parts = described
            self.model = with_optimizers(model, [each for each in listed if not each.state[0].name], parts)
        self._add_the_rest()
        self.names = {number: weight.name for number, weight in self.weights.items() if weight.name}

    def _is_optimizer(self, number: int) -> bool:
        node = self.graph.nodes[number]
        return (
            node.is_optimizer
            or bool(node.slots)
            or "beta1_power" in node.children
            or (
                bool(number)
                and not _OPTIMIZER_MARKS.isdisjoint(node.children)
                and len(node.children) > 1
                and any("learning_rate" in edge or edge in _OPTIMIZER_PARTS for edge in node.children)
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
                        or child in self.optimizers
                        or edge in _BOOKKEEPING
                        or child not in self.graph.paths
                    ):
                        continue
                    if edge.endswith("variables") and nodes[child].children:
                        postponed.append((parent, edge, child))
                    else:
                        routes[child] = [*routes[parent], (edge, child)]
                        queue.append(child)
        for optimizer in self.optimizers:  # TensorFlow does not track Keras 3's layers in a dict, but finds them here
            if (trained := nodes[optimizer].children.get("_trainable_variables")) is not None:
                for edge, child in nodes[trained].children.items():
                    routes.setdefault(child, [("trained", trained), (edge, child)])
        return {
            number: route
            for number, route in routes.items()
            if number in self.weights and route and "seed_generator" not in nodes[number].full_name
        }

    def _units(self) -> list[Unit]:
        homes = self._find_homes()
        if homes and all(self._is_exported(number, home) for number, home in homes.items()):
            return self._exported_units(sorted(homes, key=lambda number: _listing_order(homes[number])))
        grouped: dict[tuple[tuple[str, int], ...], list[int]] = {}
        for number, home in homes.items():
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
            holder = self.graph.nodes[route[-1][1] if route else 0].live
            settings = self._observer.settings_of(holder) if self._observer else 0
            inner = [hops.pop()] if hops and hops[-1].attribute and spelled[route[:-1], full_name] > 1 else []
            units.append(Unit((*_named(hops, full_name, weights[0].part), *inner), weights, settings))
        return units

    def _is_exported(self, number: int, home: Sequence[tuple[str, int]]) -> bool:
        """Keras 3's `export` keeps the variables in one list, where only their names show their layers."""
        return len(home) == 2 and home[0][0].endswith("variables") and "/" in self.graph.nodes[number].full_name

    def _exported_units(self, numbers: Sequence[int]) -> list[Unit]:
        names = [self.graph.nodes[number].full_name.split("/") for number in numbers]
        outer = int(len({name[0] for name in names}) == 1 and all(len(name) > 2 for name in names))  # the model's own
        layers: dict[tuple[str, ...], list[Weight]] = {}
        for number, (*scopes, part) in zip(numbers, names, strict=True):
            self.weights[number].part = part
            layers.setdefault(tuple(scopes[outer:]), []).append(self.weights[number])
        tops = {top: place for place, top in enumerate(dict.fromkeys(scopes[0] for scopes in layers))}
        return [
            Unit((Hop(name=top, place=tops[top]), *(inner_hop(name, place) for name in inner)), weights)
            for place, ((top, *inner), weights) in enumerate(layers.items())
        ]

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
        optimizer = Optimizer("/".join(self.graph.paths[number]), "", "", [self.weights[each] for each in state])
        optimizer.trained = [self.weights[each] for each in listed("_trainable_variables")] or None
        # Its variables are made under its name, unless Keras 2 built it by hand: then `m/dense/kernel` has none.
        scopes = [nodes[each].full_name.partition("/")[0] for each in (*state[:1], *state[-1:])]
        optimizer.algorithm = algorithm_named(*scopes)
        if state and "/" in nodes[state[0]].full_name:
            optimizer.name = scopes[0]
        if self._observer and nodes[number].live is not None:
            self._observer.observe(nodes[number].live, optimizer, self.weights.values())
        return optimizer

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
        nodes = self.graph.nodes
        holders = [*self.optimizers, *(nodes[each].children.get("loss_scale", each) for each in self.optimizers)]
        held = {child: edge for number in holders for edge, child in nodes[number].children.items()}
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
