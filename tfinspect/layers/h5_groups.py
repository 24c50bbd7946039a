"""The layers in a Keras 3 `.weights.h5` or `.keras` file, which has `<path>/vars/<n>` for each object."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from tfinspect.core.names import natural_order, split_counter
from tfinspect.formats.hdf5 import Hdf5Store, parse_json
from tfinspect.layers.config import Layer, class_paths, parse_layer
from tfinspect.layers.keras_model import MALFORMED_CONFIG, Group, KerasModel
from tfinspect.layers.units import Hop, Optimizer, Parts, Unit, Weight

OLD_LAYERS = "_layer_checkpoint_dependencies"
_DATASET = re.compile(r"(?:(.*)/)?vars/([^/]+)")
_PARTS = [
    (r"(einsum_)?dense|(depthwise_)?conv\dd(_transpose)?|_?\w+_dense", ["kernel", "bias"], (1, 2)),
    (r"separable_conv\dd", ["depthwise_kernel", "pointwise_kernel", "bias"], (2, 3)),
    (r"batch_normalization", ["gamma", "beta", "moving_mean", "moving_variance"], (4,)),
    (r"(layer|group)_normalization", ["gamma", "beta"], (2,)),
    (r"embedding", ["embeddings"], (1,)),
    (r"cell|\w+_cell", ["kernel", "recurrent_kernel", "bias"], (2, 3)),
]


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
    config = store.config
    try:
        configured = dict(class_paths(parse_layer(config))) if config else {}
    except MALFORMED_CONFIG:
        configured = {}
    names = stored_names(store)
    names |= {path: layer.name for path, layer in configured.items() if path in names}
    position = {path: number for number, path in enumerate(configured)}
    parts = Parts(in_order=bool(configured))
    groups = {path: Group(name, []) for path, name in names.items()}
    stored = stored_groups(store)
    by_path = sorted(stored, key=natural_order)  # an object before those in it, as in a live model
    for path in sorted(by_path, key=lambda path: [position[each] for each in _prefixes(path) if each in position]):
        weights = [Weight(part, *store.infos[key][:2], key) for part, key in stored[path].items()]
        name = names.get(path, "")
        is_optimizer = "optimizer" in path and weights[0].shape == () and weights[0].dtype.startswith("int")
        groups[path] = Group(name, weights, is_optimizer)
        if is_optimizer:
            parts.optimizers.append(
                Optimizer(path, split_counter((name or _compiled_with(config, path)).lower())[0], weights)
            )
        elif "metrics/" not in path:
            hops = _hops(path, names)
            _name_parts(weights, [*(hops[-1][:3] if hops else ())], configured.get(path))
            for weight in weights:
                frozen = any(
                    configured[each].config.get("trainable") is False for each in _prefixes(path) if each in configured
                )
                weight.trainable = not frozen and not weight.part.startswith("moving_")
            parts.units.append(Unit(hops, weights))
    return KerasModel(store.path, _generation(store), parts, config, _as_h5(parts.units), groups=groups)


def _compiled_with(config: Any, path: str) -> str:
    """The name of the model's own optimizer, which older weights files lack."""
    try:
        return str(config["compile_config"][path]["config"]["name"])
    except MALFORMED_CONFIG:
        return ""


def _generation(store: Hdf5Store) -> int:
    metadata = parse_json(store.path, store.archive.metadata) if store.archive and store.archive.metadata else None
    return 2 if isinstance(metadata, dict) and str(metadata.get("keras_version")).startswith("2") else 3


def _prefixes(path: str) -> list[str]:
    steps = path.split("/")
    return ["/".join(steps[:length]) for length in range(1, len(steps) + 1)] if path else []


def _hops(path: str, names: Mapping[str, str]) -> tuple[Hop, ...]:
    """A group without `vars` is a list or dict, and what is in it is named by class and position."""
    hops, in_list = [], False
    for prefix in _prefixes(path):
        step = prefix.rpartition("/")[2]
        is_list = prefix not in names
        if in_list:
            kind, index = split_counter(step)
            hops.append(Hop("", names.get(prefix, ""), kind, index))
        elif not (is_list and step == "layers"):
            hops.append(Hop(step, names.get(prefix, "")))
        in_list = is_list
    return tuple(hops)


def _name_parts(weights: list[Weight], clues: list[str], layer: Layer | None) -> None:
    """The file only numbers a layer's weights. Those of Keras's own layers are known from the class."""
    attribute, name, kind = clues or ("", "", "")
    left_out = [
        part for part, option in (("gamma", "scale"), ("beta", "center")) if layer and layer.config.get(option) is False
    ]
    for clue in [kind] if kind else [split_counter(name)[0], attribute]:
        for pattern, parts, counts in _PARTS:
            if re.fullmatch(pattern, clue) and len(weights) + len(left_out) in counts:
                for weight, part in zip(weights, (part for part in parts if part not in left_out), strict=False):
                    weight.part = part
                return


def _as_h5(units: list[Unit]) -> list[Group]:
    layers: dict[str, list[Weight]] = defaultdict(list)
    for unit in (unit for unit in units if unit.hops):
        layers[unit.hops[0].name] += unit.weights
    return [Group(name, sorted(weights, key=lambda weight: not weight.trainable)) for name, weights in layers.items()]
