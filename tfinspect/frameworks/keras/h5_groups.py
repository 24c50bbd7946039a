"""The layers in a Keras 3 `.weights.h5` or `.keras` file, which has `<path>/vars/<n>` for each object."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from tfinspect.formats.hdf5 import Hdf5Store, parse_json
from tfinspect.frameworks.keras.config import Layer
from tfinspect.frameworks.keras.keras_model import MALFORMED_CONFIG, Group, KerasModel, configured_layers
from tfinspect.frameworks.keras.layouts import Tree, is_layer, prefixes
from tfinspect.frameworks.objects.optimizers import algorithm_named
from tfinspect.frameworks.objects.stock_layers import STATISTICS, part_names
from tfinspect.frameworks.objects.units import Hop, Optimizer, Parts, Unit, Weight, snake_case
from tfinspect.model.names import natural_order, split_counter

OLD_LAYERS = "_layer_checkpoint_dependencies"
_OPTIONAL_SLOTS = {"use_ema": "average", "gradient_accumulation_steps": "gradient_accumulator"}  # in their order
_DATASET = re.compile(r"(?:(.*)/)?vars/([^/]+)")


def datasets_by_group(store: Hdf5Store) -> dict[str, dict[str, str]]:
    """The keys in each object's group, by their names in it."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for key in store:
        if found := _DATASET.fullmatch(key):
            groups[found[1] or ""][found[2]] = key
    return {
        path: {name: groups[path][name] for name in sorted(groups[path], key=natural_order)}
        for path in sorted(groups, key=natural_order)
    }


def stored_groups(store: Hdf5Store) -> dict[str, dict[str, str]]:
    """The same, under the paths that Keras writes today."""
    return {_path(path): keys for path, keys in datasets_by_group(store).items()}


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
    groups = {path: Group(name, []) for path, name in names.items()}
    for path, keys in stored_groups(store).items():
        weights = [Weight(part, *store.infos[key][:2], key) for part, key in keys.items()]
        name = names.get(path, "")
        is_optimizer = "optimizer" in path and weights[0].shape == () and weights[0].dtype.startswith("int")
        groups[path] = Group(name, weights, is_optimizer, path.startswith("metrics/"), tuple(keys))
    tree = Tree(configured, groups)
    parts = Parts(
        list(grouped_units(tree)), list(_optimizers(groups, config)), in_order=bool(configured) and tree.is_ordered
    )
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


def _optimizers(groups: Mapping[str, Group], config: Any) -> Iterator[Optimizer]:
    """A wrapper, as for mixed precision, stores its inner optimizer's state once more after its own."""
    for path, group in groups.items():
        if not group.is_optimizer:
            continue
        state = group.weights
        inner = [each for other, each in groups.items() if each.is_optimizer and other.startswith(f"{path}/")]
        repeated = Counter(weight.shape for each in inner for weight in each.weights)
        if repeated and Counter(weight.shape for weight in state[-repeated.total() :]) == repeated:
            state = state[: -repeated.total()]
        if state:
            yield _configured_optimizer(path, group.name, state, config)


def _configured_optimizer(path: str, name: str, state: list[Weight], config: Any) -> Optimizer:
    """With what the model's config says about it. Older weights files lack even its name."""
    try:
        entry = config["compile_config"]["optimizer"] if path.startswith("optimizer") else {}
        if isinstance(entry, str):
            return Optimizer(path, name or entry, algorithm_named(name, entry), state)
        if path.endswith("/inner_optimizer") or entry["class_name"] != "LossScaleOptimizer":
            entry = entry["config"].get("inner_optimizer", entry)
        settings, class_name = dict(entry["config"]), str(entry["class_name"])
    except MALFORMED_CONFIG:
        return Optimizer(path, name, algorithm_named(name), state)
    if isinstance(settings.get("learning_rate"), float) and len(state) > 1 and state[1].shape == ():
        state[1].label = "learning_rate"
    kinds = tuple(kind for option, kind in _OPTIONAL_SLOTS.items() if settings.get(option))
    name = name or str(settings.get("name", ""))
    return Optimizer(path, name, algorithm_named(name, class_name), state, first_kinds=kinds)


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
