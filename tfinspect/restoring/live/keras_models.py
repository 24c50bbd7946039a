"""Live Keras 2 and 3 models."""

import importlib
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tfinspect.core.model import Variable
from tfinspect.core.names import split_counter
from tfinspect.core.tensors import Array
from tfinspect.formats.keras_archive import KerasArchive
from tfinspect.layers.keras_model import Group, KerasModel
from tfinspect.layers.units import Hop, Optimizer, Parts, Unit, Weight, snake_case
from tfinspect.restoring.live.variables import assign_all, dtype_of, is_variable, settings_of, shape_of, value_of
from tfinspect.restoring.repair import Repair
from tfinspect.restoring.targets.keras import KerasTarget
from tfinspect.restoring.targets.objects import ObjectTarget


class LiveKeras(KerasTarget):
    objects_include_optimizer = True

    def __init__(self, model: Any, library: Any, origin: str) -> None:
        self._root = model
        keras = _Reader(library).read(model, origin)
        self._live = {name: weight.live for name, weight in keras.weights.items()}
        super().__init__(keras, self.current, built=bool(keras.parts.units) or model.built)

    def current(self, name: str) -> Array:
        return value_of(self._live[name])

    def present_value(self, variable: Variable) -> Array:
        return self.current(variable.name)

    def assign(self, repair: Repair) -> None:
        assign_all(self._live, repair)
        for layer in self._root._flatten_layers():
            if hasattr(layer, "finalize_state") and layer.weights:  # Normalization caches its statistics
                layer.finalize_state()

    def archive_members(self) -> dict[str, bytes] | None:
        with tempfile.TemporaryDirectory(prefix="tfinspect-") as folder:
            path = os.path.join(folder, "model.keras")
            try:
                self._root.save(path)
            except (NotImplementedError, TypeError, ValueError):
                return None
            return KerasArchive(path).other_members()

    def as_objects(self) -> ObjectTarget:
        from tfinspect.restoring.live.trackables import live_object_graph

        graph, names = live_object_graph(self._root), {id(variable): name for name, variable in self._live.items()}
        at_nodes = {number: names[id(node.live)] for number, node in enumerate(graph.nodes) if id(node.live) in names}
        return ObjectTarget(self.model, graph, at_nodes, self.current)


class _Reader:
    def __init__(self, library: Any) -> None:
        self._keras = library
        self._generation = int(library.__version__.partition(".")[0])
        self._weights: dict[int, Weight] = {}
        self._seen: set[int] = set()
        self._owned: set[Weight] = set()

    def read(self, model: Any, origin: str) -> KerasModel:
        parts = Parts(list(self._units(model, ())))
        if (optimizer := getattr(model, "optimizer", None)) is not None and (state := self._state(optimizer)):
            trained = [
                self._weight(each)
                for each in getattr(optimizer, "_trainable_variables", None) or model.trainable_weights
            ]
            parts.optimizers.append(
                Optimizer("optimizer", split_counter(type(optimizer).__name__.lower())[0], state, trained)
            )
        layers = [
            Group(layer.name, self._weights_of(layer.trainable_weights + layer.non_trainable_weights))
            for layer in getattr(model, "layers", [])
        ]
        self._seen.clear()
        groups = dict(self._groups(model, ""))
        return KerasModel(origin, self._generation, parts, _config(model), layers, self._own(model), groups)

    def _weight(self, variable: Any) -> Weight:
        if id(variable) not in self._weights:
            part = variable.name.partition(":")[0].rpartition("/")[2]
            self._weights[id(variable)] = Weight(
                part, shape_of(variable), dtype_of(variable), trainable=variable.trainable, live=variable
            )
        return self._weights[id(variable)]

    def _own(self, layer: Any) -> list[Weight]:
        ending = "variables" if self._generation == 3 else "weights"
        variables = [*getattr(layer, f"_trainable_{ending}", []), *getattr(layer, f"_non_trainable_{ending}", [])]
        return self._weights_of(variables)

    def _weights_of(self, variables: list[Any]) -> list[Weight]:
        return [self._weight(each) for each in variables if is_variable(each)]  # Keras 2 lists vocabularies too

    def _state(self, optimizer: Any) -> list[Weight]:
        variables = optimizer.variables
        return list(map(self._weight, variables if isinstance(variables, list) else variables()))

    def _units(self, layer: Any, hops: tuple[Hop, ...]) -> Iterator[Unit]:
        if id(layer) in self._seen or isinstance(layer, self._keras.metrics.Metric):
            return
        self._seen.add(id(layer))
        inner = [unit for route, child in self._children(layer) for unit in self._units(child, (*hops, *route))]
        if weights := [each for each in dict.fromkeys(self._own(layer)) if each not in self._owned]:
            self._owned.update(weights)  # after the inner layers, since a wrapper may only borrow from them
            yield Unit(hops, weights, settings_of(layer))
        yield from inner

    def _children(self, layer: Any) -> Iterator[tuple[tuple[Hop, ...], Any]]:
        if not (
            isinstance(layer, self._keras.Sequential) or (hasattr(layer, "_nodes_by_depth") and layer._nodes_by_depth)
        ):
            for attribute, value in list(vars(layer).items()):
                if attribute not in ("_layers", "_self_tracked_trackables", "_metrics") and not attribute.startswith(
                    "_self_"
                ):
                    yield from self._held(value, attribute, 0, depth=0)
        for index, child in enumerate(
            layer._flatten_layers(include_self=False, recursive=False) if not hasattr(layer, "layers") else layer.layers
        ):
            yield from self._held(child, "", index, depth=0)

    def _held(self, value: Any, attribute: str, index: int, depth: int) -> Iterator[tuple[tuple[Hop, ...], Any]]:
        if isinstance(value, self._keras.layers.Layer):
            yield (Hop(attribute, value.name, snake_case(type(value).__name__), index),), value
        elif isinstance(value, list | tuple | dict) and depth < 4:
            items = value.items() if isinstance(value, dict) else (("", each) for each in value)
            for number, (key, item) in enumerate(items):
                for route, child in self._held(item, str(key), number, depth + 1):
                    yield (Hop(attribute, place=index), *route), child

    def _groups(self, thing: Any, path: str) -> Iterator[tuple[str, Group]]:
        """Follows Keras's own walk over an object's attributes, which is what decides the paths."""
        if id(thing) in self._seen:
            return
        self._seen.add(id(thing))
        if isinstance(thing, list | tuple | dict):
            counts: Counter[str] = Counter()
            for item in thing.values() if isinstance(thing, dict) else thing:
                if self._generation == 2 and id(item) in self._seen:
                    continue  # in Keras 3 it still uses up a counter
                if hasattr(item, "save_own_variables") or (
                    isinstance(item, list | tuple | dict) and self._generation == 3
                ):
                    kind = snake_case(type(item).__name__) if hasattr(item, "save_own_variables") else "container"
                    yield from self._groups(item, f"{path}/{kind}" + f"_{counts[kind]}" * bool(counts[kind]))
                    counts[kind] += 1
            self._seen.discard(id(thing))  # a property's list is temporary, and its id may be used again
            return
        is_optimizer = hasattr(thing, "apply_gradients")
        yield path, Group(thing.name, self._state(thing) if is_optimizer else self._own(thing), is_optimizer)
        saving = importlib.import_module(f"{self._keras.__name__.partition('.')[0]}.src.saving.saving_lib")
        for attribute, child in (getattr(saving, "_walk_saveable", None) or saving._walk_trackable)(thing):
            if isinstance(child, list | tuple | dict) or (
                hasattr(child, "save_own_variables") and not isinstance(child, type)
            ):
                yield from self._groups(child, f"{path}/{attribute}".lstrip("/"))


def _config(model: Any) -> Any:
    try:
        return json.loads(model.to_json())
    except Exception:  # a custom layer need not be serializable, and may raise anything
        return None
