"""Describe a live Keras model."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tfinspect.frameworks.keras.keras_model import Group, KerasModel
from tfinspect.frameworks.keras.live.holders import Entry, Holder
from tfinspect.frameworks.keras.live.optimizers import observe, optimizers_in, state_of
from tfinspect.frameworks.keras.live.rehearsal import Visit
from tfinspect.frameworks.objects.units import Hop, Optimizer, Parts, Unit, Weight, snake_case
from tfinspect.frameworks.variables import (
    dtype_of,
    is_trainable,
    is_variable,
    label_of,
    own_weights,
    settings_of,
    shape_of,
)
from tfinspect.model import dtypes
from tfinspect.model.description import Variable

_MAX_NESTING = 4  # of lists and dicts in one attribute
_NOT_CHILDREN = ("_layers", "_metrics", "_modules")


class Reading:
    """The model's weights are its variables or, given `visits`, what its layers store in a `.weights.h5` file.

    The two differ only for layers that compute what they store.
    """

    def __init__(
        self, model: Any, library: Any, origin: str, visits: Sequence[Visit] | None, with_optimizers: bool = True
    ) -> None:
        self._library = library
        self._of_variable: dict[int, Weight] = {}
        self.entries: dict[Holder, dict[str, Weight]] = {}
        """What each object stores, by the names that it gives."""
        groups = self._groups(visits or ())
        self._holders = {id(holder.thing): holder for holder in self.entries}
        self._seen: set[int] = set()
        self._owned: set[Weight] = set()
        self._unsaved: list[tuple[Weight, list[Weight]]] = []
        parts = Parts(list(self._units(model, ())))
        parts.optimizers = list(self._optimizers(model, visits or ())) if with_optimizers else []
        layers = [
            Group(layer.name, self._weights_of(layer.trainable_weights + layer.non_trainable_weights))
            for layer in getattr(model, "layers", [])
        ]
        generation = int(library.__version__.partition(".")[0])
        own = self._weights_of(own_weights(model))
        self.keras = KerasModel(origin, generation, parts, _config(model), layers, own, groups)
        classes = {snake_case(type(layer).__name__) for layer in model._flatten_layers()}
        self.keras.model = replace(self.keras.model, default_names=self.keras.model.default_names | classes)
        self._add_unsaved()
        self.computed = {
            weight.name: (holder, name)
            for holder, entries in self.entries.items()
            for name, weight in entries.items()
            if weight.name and weight.live is None
        }
        """For each weight that is no variable as it stands, the object that stores it and its name there."""

    def lay_out(self, visits: Sequence[Visit]) -> None:
        """Add the layout of a `.weights.h5` file to a model that is described by its variables."""
        self.keras.groups = self._groups(visits)

    @property
    def variable_weights(self) -> list[Weight]:
        return list(self._of_variable.values())

    @property
    def variables(self) -> list[Any]:
        return [weight.live for weight in self._of_variable.values()]

    def weight_of(self, variable: Any) -> Weight:
        if id(variable) not in self._of_variable:
            self._of_variable[id(variable)] = Weight(
                part=variable.name.partition(":")[0].rpartition("/")[2],
                shape=shape_of(variable),
                dtype=dtype_of(variable),
                trainable=is_trainable(variable),
                live=variable,
                label=label_of(variable),
            )
        return self._of_variable[id(variable)]

    def _weights_of(self, variables: list[Any]) -> list[Weight]:
        return [self.weight_of(each) for each in variables if is_variable(each)]  # Keras 2 lists vocabularies too

    def _entry_weight(self, name: str, entry: Entry) -> Weight:
        if not entry.is_computed:
            return self.weight_of(entry.variable)
        if entry.variable is None:
            return Weight(name, entry.shape, entry.dtype, trainable=False)
        fed = self.weight_of(entry.variable)
        part = name if fed.part.startswith("Variable") and not name.isdecimal() else fed.part
        return Weight(part, entry.shape, entry.dtype, trainable=fed.trainable)

    def _groups(self, visits: Sequence[Visit]) -> dict[str, Group]:
        groups = {}
        for visit in visits:
            thing = visit.holder.thing
            entries = self.entries.setdefault(visit.holder, {})
            for name, entry in visit.entries.items():
                if name not in entries:
                    entries[name] = self._entry_weight(name, entry)
            name = str(getattr(thing, "name", ""))
            groups[visit.path] = Group(name, list(entries.values()), _is_optimizer(thing), entry_names=tuple(entries))
        return groups

    def _own(self, layer: Any) -> list[Weight]:
        variables = self._weights_of(own_weights(layer))
        if (holder := self._holders.get(id(layer))) is None:
            return variables
        stored = list(self.entries[holder].values())
        if len(stored) > len(holder.entries) or holder.stores_other_state:
            return stored  # which stand for its variables, since they are loaded by other means
        fed = {id(entry.variable) for entry in holder.entries.values()}
        for weight in (each for each in variables if id(each.live) not in fed):
            is_trained = weight.trainable and dtypes.is_float(weight.dtype)
            if is_trained and id(weight.live) not in holder.reset:
                stored = [*stored, weight]  # which the loader leaves random
            else:
                self._unsaved.append((weight, stored))
        return stored

    def _add_unsaved(self) -> None:
        variables = self.keras.model.variables
        for weight, stored in self._unsaved:
            if not weight.name:
                owners = tuple(each.name for each in stored if each.name)
                scope = owners[0].rpartition("/")[0] if owners else weight.label.rpartition("/")[0]
                name = f"{scope}/{weight.part}".lstrip("/")
                weight.name = name if name not in variables else f"{name}#{len(variables)}"
                variables[weight.name] = Variable(
                    weight.name, weight.shape, weight.dtype, owners=owners, aliases=(weight.name,), is_unsaved=True
                )

    def _optimizers(self, model: Any, visits: Sequence[Visit]) -> Iterator[Optimizer]:
        found = [(visit.path, visit.holder.thing) for visit in visits if _is_optimizer(visit.holder.thing)]
        found.sort(key=lambda each: -each[0].count("/"))  # a wrapper lists the state of those in it as well
        if (compiled := getattr(model, "optimizer", None)) is not None:
            found.append(("optimizer", compiled))
        listed: set[Weight] = set()
        for path, live in (each for place, outer in found for each in optimizers_in(outer, place)):
            state = [weight for weight in self._weights_of(state_of(live)) if weight not in listed]
            listed.update(state)
            if state:
                observe(live, optimizer := Optimizer(path, "", "", state), self._of_variable.values())
                yield optimizer

    def _units(self, layer: Any, hops: tuple[Hop, ...]) -> Iterator[Unit]:
        if id(layer) in self._seen or isinstance(layer, self._library.metrics.Metric):
            return
        self._seen.add(id(layer))
        inner = [unit for route, child in self._children(layer) for unit in self._units(child, (*hops, *route))]
        if weights := [each for each in dict.fromkeys(self._own(layer)) if each not in self._owned]:
            self._owned.update(weights)  # after the inner layers, since a wrapper may only borrow from them
            yield Unit(hops, weights, settings_of(layer))
        yield from inner

    def _children(self, layer: Any) -> Iterator[tuple[tuple[Hop, ...], Any]]:
        is_graph = isinstance(layer, self._library.Sequential) or bool(getattr(layer, "_nodes_by_depth", None))
        if not is_graph:
            attributes = vars(layer) | vars(layer).get("_modules", {})  # where PyTorch keeps inner layers
            for attribute, value in attributes.items():
                if attribute not in _NOT_CHILDREN and not attribute.startswith("_self_"):
                    yield from self._held(value, attribute, 0, depth=0)
        listed = layer.layers if is_graph else layer._flatten_layers(include_self=False, recursive=False)
        for index, child in enumerate(listed):
            yield from self._held(child, "", index, depth=0)

    def _held(self, value: Any, attribute: str, index: int, depth: int) -> Iterator[tuple[tuple[Hop, ...], Any]]:
        if isinstance(value, self._library.layers.Layer):
            yield (Hop(attribute, value.name, snake_case(type(value).__name__), index),), value
        elif isinstance(value, list | tuple | dict) and depth < _MAX_NESTING:
            items = value.items() if isinstance(value, dict) else (("", each) for each in value)
            for number, (key, item) in enumerate(items):
                for route, child in self._held(item, str(key), number, depth + 1):
                    yield (Hop(attribute, place=index), *route), child


def _is_optimizer(thing: Any) -> bool:
    return hasattr(thing, "apply_gradients")


def _config(model: Any) -> Any:
    try:
        return json.loads(model.to_json())
    except Exception:  # a custom layer need not be serializable, and may raise anything
        return None
