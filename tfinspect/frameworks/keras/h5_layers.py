"""The layers in a Keras 1 or 2 `.h5` file, which lists layers by name and each one's weights in order."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.frameworks.keras.config import Layer
from tfinspect.frameworks.keras.conversions import from_cudnn, from_keras_1
from tfinspect.frameworks.keras.h5_groups import grouped_units
from tfinspect.frameworks.keras.keras_model import Group, KerasModel, configured_layers
from tfinspect.frameworks.keras.layouts import Tree, as_groups
from tfinspect.frameworks.objects.optimizers import algorithm_named
from tfinspect.frameworks.objects.units import CELL, Hop, Optimizer, Parts, Unit, Weight, inner_hop
from tfinspect.model.description import KERAS_1, THEANO
from tfinspect.model.errors import DamageError
from tfinspect.model.names import split_counter

OWN_WEIGHTS = "top_level_model_weights"
_KERAS_1_PARTS = {
    "W": "kernel",
    "U": "recurrent_kernel",
    "b": "bias",
    "running_mean": "moving_mean",
    "running_std": "moving_variance",
}
_KERAS_1_NAME = re.compile(r"(.+?)_((?:W|U|b)(?:_[icfozrh])?|gamma|beta|running_mean|running_std)")


def weights_root(store: Hdf5Store) -> str | None:
    """The group that lists the layers, if the file is in this format."""
    return next(
        (root for root in ("", "model_weights") if {"layer_names", "layer_names0"} & store.attrs.get(root, {}).keys()),
        None,
    )


def stored_lists(store: Hdf5Store, root: str) -> dict[str, list[str]]:
    """The keys of each layer's weights, as stored."""
    layers = _names(store, root, "layer_names")
    return {name: _keys(store, f"{root}/{name}".lstrip("/")) for name in [*layers, OWN_WEIGHTS]}


def _names(store: Hdf5Store, group: str, attribute: str) -> list[str]:
    attrs = store.attrs.get(group, {})
    pieces = (
        [attribute]
        if attribute in attrs
        else itertools.takewhile(attrs.__contains__, (f"{attribute}{n}" for n in itertools.count()))
    )
    return [str(name) for piece in pieces if isinstance(attrs[piece], list) for name in attrs[piece]]


def _keys(store: Hdf5Store, group: str) -> list[str]:
    keys = [f"{group}/{name}" for name in _names(store, group, "weight_names")]
    if missing := [key for key in keys if key not in store]:
        raise DamageError(f"{store.path} is damaged: it lists {missing[0]} and does not hold it. Save it again.")
    return keys


def read_h5_model(store: Hdf5Store, root: str) -> KerasModel:
    version = str(store.attrs[root].get("keras_version") or store.attrs[""].get("keras_version") or "1")
    units: list[Unit] = []
    groups = []
    for index, (name, keys) in enumerate(stored_lists(store, root).items()):
        top = () if name == OWN_WEIGHTS else (Hop(name=name, place=index),)
        found = list(_units(store, top, {key: key.removeprefix(f"{root}/{name}/".lstrip("/")) for key in keys}))
        place = {key: number for number, key in enumerate(keys)}
        groups.append(
            Group(
                name, sorted((each for unit in found for each in unit.weights), key=lambda each: place[each.key or ""])
            )
        )
        units += found
    state = [
        Weight("", *store.infos[key][:2], key, label=key.partition("/")[2].partition(":")[0])
        for key in _keys(store, "optimizer_weights")
    ]
    generation, configured = 3 if version.startswith("3") else 2, configured_layers(store.config)
    if by_path := as_groups(configured, units, generation):  # which shows each layer's class and place too
        units = list(grouped_units(Tree(configured, by_path)))
    else:
        units = _in_configured_order(units, configured)
    scopes = [scope for weight in state[-1:] for scope in reversed(weight.label.split("/")[:3])]
    parts = Parts(units, [Optimizer("optimizer", "", algorithm_named(*scopes), state)] if state else [])
    model = KerasModel(store.path, generation, parts, store.config, groups[:-1], groups[-1].weights)
    model.training_config = str(store.attrs[""].get("training_config", ""))
    model.groups = by_path and by_path | dict(_training_groups(model, state))
    return model


def _units(store: Hdf5Store, top: tuple[Hop, ...], names: dict[str, str]) -> Iterator[Unit]:
    """Split a layer's weights by the inner layers that their names mention."""
    by_scope: dict[tuple[str, ...], list[Weight]] = defaultdict(list)
    own_scope = _own_scope(top[0].name, names.values()) if top else ""
    for key, name in names.items():
        *scopes, leaf = name.partition(":")[0].split("/")
        if not scopes and (old := _KERAS_1_NAME.fullmatch(leaf)):
            scopes, leaf = [old[1]], _KERAS_1_PARTS.get(old[2], old[2])
        if own_scope in scopes:
            scopes = scopes[scopes.index(own_scope) + 1 :]
        weight = Weight(leaf, *store.infos[key][:2], key, trainable=not leaf.startswith("moving_"))
        weight.layout = _old_layout(store, name) if len(store.infos[key].shape) > 2 else ""
        weight.label = name.partition(":")[0]
        by_scope[tuple(scopes) if top else ()].append(weight)
    cells = Counter(scopes_[:-1] for scopes_ in by_scope if scopes_ and CELL.fullmatch(scopes_[-1]))
    for index, scopes_ in enumerate(_in_creation_order(list(by_scope))):
        weights = from_cudnn(from_keras_1(by_scope[scopes_]))
        if top and split_counter(top[0].name)[0] == "embedding" and not scopes_:
            weights[0].part = "embeddings"
        inner = [inner_hop(scope, index) for scope in scopes_]
        if cells[scopes_[:-1]] > 1 and len(scopes_) == 1:
            inner.insert(0, Hop("cells"))
        yield Unit((*top, *inner), weights)


def _own_scope(layer: str, weight_names: Iterable[str]) -> str:
    """A layer's name or, if it was built a second time in one graph, that name with a counter."""
    scopes = {name.partition("/")[0] for name in weight_names}
    is_counted = len(scopes) == 1 and split_counter(min(scopes))[0] == layer
    return min(scopes) if is_counted else layer


def _old_layout(store: Hdf5Store, name: str) -> str:
    """Keras 1 did not record its backend, but only TensorFlow ended a name with `:0`."""
    attrs = store.attrs[""] | store.attrs.get("model_weights", {})
    is_keras_1 = str(attrs.get("keras_version", "1")).startswith(("0", "1")) and "_W" in name
    is_theano = attrs.get("backend") == "theano" or (is_keras_1 and ":" not in name)
    return " and ".join(word for word, applies in ((KERAS_1, is_keras_1), (THEANO, is_theano)) if applies)


def _in_creation_order(scopes: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Frozen layers are listed last, so among those with the same generated name only the counter keeps the order."""
    families = defaultdict(list)
    for scope in sorted(scopes, key=lambda scope: [split_counter(name) for name in scope]):
        families[tuple(split_counter(name)[0] for name in scope)].append(scope)
    return [families[tuple(split_counter(name)[0] for name in scope)].pop(0) for scope in scopes]


def _in_configured_order(units: list[Unit], configured: Mapping[str, Layer]) -> list[Unit]:
    """A nested model's frozen layers are listed last, and its config has them in their places."""
    places = {
        (configured["/".join(path.split("/")[:2])].name, layer.name): number
        for number, (path, layer) in enumerate(configured.items())
        if path.startswith("layers/")
    }

    def place(unit: Unit) -> int:
        return max((places.get((unit.hops[0].name, hop.name), -1) for hop in unit.hops), default=len(configured))

    return units if -1 in map(place, units) else sorted(units, key=place)


def _training_groups(model: KerasModel, state: list[Weight]) -> Iterator[tuple[str, Group]]:
    """What compiling adds to `.weights.h5`. The older optimizers, which count in `iter`, are not saved there."""
    if state and (state[0].key or "").partition(":")[0].endswith("/iteration"):
        yield "optimizer", Group("optimizer", state, is_optimizer=True)
    if model.generation == 2 and model.training_config:
        yield "metrics/mean", Group("loss", [Weight(part, (), "float32") for part in ("total", "count")])
