"""The layers in a Keras 1, 2 or 3 model config. The config is only read as data, so no code in it runs."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tfinspect.frameworks.objects.units import snake_case

_NOT_SETTINGS = (
    "name",
    "trainable",
    "dtype",
    "initializer",
    "regularizer",
    "constraint",
    "shape",
    "seed",
    "_config",
    "input_dim",
)


class Layer(NamedTuple):
    name: str
    class_name: str
    config: dict[str, Any]
    inbound_nodes: Sequence[Any] = ()  # the arguments of each of its calls
    is_custom: bool = False  # its code is not Keras's own

    @property
    def is_model(self) -> bool:
        return isinstance(self.config.get("layers"), list)

    @property
    def layers(self) -> list[Layer]:
        return [parse_layer(each) for each in self.config["layers"]] if self.is_model else []


def parse_layer(data: Any) -> Layer:
    config = data["config"]
    config = {"layers": config} if isinstance(config, list) else dict(config)  # Keras 1's Sequential
    name, class_name = str(data.get("name") or config.get("name", "")), str(data["class_name"])
    module = str(data.get("module", "keras"))
    is_custom = ">" in class_name or class_name == "Lambda" or not module.startswith(("keras", "tf_keras"))
    return Layer(name, class_name.rpartition(">")[2], config, data.get("inbound_nodes") or (), is_custom)


def untupled(data: Any) -> Any:
    """A tuple as a list. Each generation of Keras marks them in its own way."""
    if not isinstance(data, dict) or data.get("class_name") != "__tuple__":
        return data
    held = data.get("items", data.get("config"))
    return held.get("value") if isinstance(held, dict) else held


def class_paths(outer: Layer, prefix: str = "") -> Iterator[tuple[str, Layer]]:
    """Every layer that a config shows, in Keras's order, under the path that `.weights.h5` stores it at."""
    for step, layer in _inner_layers(outer):
        yield prefix + step, layer
        yield from class_paths(layer, f"{prefix}{step}/")


def _inner_layers(outer: Layer) -> Iterator[tuple[str, Layer]]:
    """Those in a list go by their class, and a counter for that class."""
    config = outer.config
    if outer.class_name == "Bidirectional":
        yield "forward_layer", parse_layer(config["layer"])
        yield "backward_layer", parse_layer(config.get("backward_layer") or config["layer"])
    elif attribute := {"TimeDistributed": "layer", "RNN": "cell"}.get(outer.class_name):
        yield attribute, parse_layer(config[attribute])
    stacked = outer.class_name == "StackedRNNCells"
    seen: Counter[str] = Counter()
    for layer in map(parse_layer, config["cells"]) if stacked else outer.layers:
        kind = snake_case(layer.class_name)
        yield f"{'cells' if stacked else 'layers'}/{kind}" + f"_{seen[kind]}" * bool(seen[kind]), layer
        seen[kind] += 1


def settings_digest(config: dict[str, Any]) -> int:
    """A hash of what affects a layer's result."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: cleaned(item)
                for key, item in value.items()
                if not str(key).endswith((*_NOT_SETTINGS, "_id")) or key == "class_name"
            }
        return [cleaned(item) for item in value] if isinstance(value, list | tuple) else value

    return hash(
        json.dumps(
            cleaned(config), sort_keys=True, default=lambda value: getattr(value, "__name__", type(value).__name__)
        )
    )
