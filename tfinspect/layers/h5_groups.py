"""The layers in a Keras 3 `.weights.h5` or `.keras` file, which has `<path>/vars/<n>` for each object."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from tfinspect.core.names import natural_order, split_counter
from tfinspect.formats.hdf5 import Hdf5Store, parse_json
from tfinspect.layers.config import Layer
from tfinspect.layers.keras_model import MALFORMED_CONFIG, Group, KerasModel, configured_layers
from tfinspect.layers.layouts import Tree, is_layer, prefixes
from tfinspect.layers.stock import STATISTICS, part_names
from tfinspect.layers.units import Hop, Optimizer, Parts, Unit, Weight, snake_case

OLD_LAYERS = "_layer_checkpoint_dependencies"
_DATASET = re.compile(r"(?:(.*)/)?vars/([^/]+)")


def stored_groups(store: Hdf5Store) -> dict[str, dict[str, str]]:
    """The keys in each object's group, by their names in it."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for key in sorted(store, key=natural_order):
        if found := _DATASET.fullmatch(key):
            groups[_path(found[1] or "")][found[2]] = key
    return groups


def stored_names(store: Hdf5Store) -> dict[str, str]:
    """Every object's name, if the file has it, by its path."""
    found = (
        (_path(path).removesuffix("vars"), attrs) for path, attrs in store.attrs.items() if f"/{path}".endswith("/vars")
    )
    return {path.rstrip("/"): str(attrs.get("name", "")) for path, attrs in found}


def _path(stored: str) -> str:
    return stored.replace("\\", "/").replace(OLD_LAYERS, "layers")  # as Windows and older versions wrote it


def read_grouped_model(store: Hdf5Store) -> KerasModel:
    config, generation = store.config, _generation(store)
    configured = configured_layers(config)
    names = stored_names(store)
    names |= {path: layer.name for path, layer in configured.items() if path in names}
    optimizers = []
    groups = {path: Group(name, []) for path, name in names.items()}
    for path, keys in stored_groups(store).items():
        weights = [Weight(part, *store.infos[key][:2], key) for part, key in keys.items()]
        name = names.get(path, "")
        is_optimizer = "optimizer" in path and weights[0].shape == () and weights[0].dtype.startswith("int")
        groups[path] = Group(name, weights, is_optimizer, is_optional=path.startswith("metrics/"))
        if is_optimizer:
            optimizers.append(
                Optimizer(path, split_counter((name or _compiled_with(config, path)).lower())[0], weights)
            )
    tree = Tree(configured, groups)
    parts = Parts(list(grouped_units(tree)), optimizers, in_order=bool(configured) and tree.is_ordered)
    own = groups[""].weights if "" in groups else []
    return KerasModel(store.path, generation, parts, config, tree.as_h5(generation), own, groups)


def grouped_units(tree: Tree) -> Iterator[Unit]:
    configured, names = tree.configured, {path: group.name for path, group in tree.groups.items()}
    for path in ("", *tree.paths):
        if (group := tree.groups.get(path)) and group.weights and is_layer(path, group):
            hops = _hops(path, names)
            if all(weight.part.isdecimal() for weight in group.weights):
                _name_parts(group.weights, hops[-1] if hops else Hop(), configured.get(path))
            frozen = any(
                configured[each].config.get("trainable") is False for each in prefixes(path) if each in configured
            )
            for weight in group.weights:
                weight.trainable = not frozen and weight.part not in STATISTICS
            yield Unit(hops, group.weights)


def _compiled_with(config: Any, path: str) -> str:
    """The name of the model's own optimizer, which older weights files lack."""
    try:
        optimizer = config["compile_config"][path]
        return optimizer if isinstance(optimizer, str) else str(optimizer["config"]["name"])
    except MALFORMED_CONFIG:
        return ""


def _generation(store: Hdf5Store) -> int:
    metadata = parse_json(store.path, store.archive.metadata) if store.archive and store.archive.metadata else None
    return 2 if isinstance(metadata, dict) and str(metadata.get("keras_version")).startswith("2") else 3


def _hops(path: str, names: Mapping[str, str]) -> tuple[Hop, ...]:
    """A group without `vars` is a list or dict, and what is in it is named by class and position."""
    hops, in_list = [], False
    for prefix in prefixes(path):
        step = prefix.rpartition("/")[2]
        is_list = prefix not in names
        if in_list:
            kind, index = split_counter(step)
            hops.append(Hop("", names.get(prefix, ""), kind, index))
        elif not (is_list and step == "layers"):
            hops.append(Hop(step, names.get(prefix, "")))
        in_list = is_list
    return tuple(hops)


def _name_parts(weights: list[Weight], hop: Hop, layer: Layer | None) -> None:
    """The file only numbers a layer's weights. Those of Keras's own layers are known from the class."""
    kind = snake_case(layer.class_name) if layer else hop.kind
    for clue in [kind] if kind else [split_counter(hop.name)[0], hop.attribute]:
        if parts := part_names(clue, len(weights), layer.config if layer else {}):
            for weight, part in zip(weights, parts, strict=False):
                weight.part = part
            return
