"""Ask a live Keras optimizer which weight each of its slots serves."""

from collections.abc import Iterable, Iterator
from typing import Any

from tfinspect.frameworks.objects.optimizers import algorithm_named, plain_name
from tfinspect.frameworks.objects.units import Optimizer, Weight
from tfinspect.frameworks.variables import is_stock, is_variable

_NOT_SLOTS = ("_variables", "_trainable_variables")


def optimizers_in(optimizer: Any, path: str) -> Iterator[tuple[str, Any]]:
    """An optimizer and those that it wraps, the innermost first."""
    if (inner := getattr(optimizer, "inner_optimizer", None)) is not None:
        yield from optimizers_in(inner, f"{path}/inner_optimizer")
    yield path, optimizer


def state_of(optimizer: Any) -> list[Any]:
    """Its variables in the order that they are stored. Keras 2's older optimizers have a method for that."""
    variables = getattr(optimizer, "variables", [])
    return list(variables if isinstance(variables, list) else variables())


def compiled_optimizers(layers: Iterable[Any]) -> dict[int, list[Any]]:
    """The weights that `fit` will give each optimizer, by its id. A custom training step may give it any."""
    trained = {}
    for model in layers:
        step = getattr(type(model), "train_step", None)
        if step and is_stock(step) and getattr(model, "optimizer", None):
            for _, optimizer in optimizers_in(model.optimizer, ""):
                trained[id(optimizer)] = list(model.trainable_weights)
    return trained


def frozen_ids(layers: Iterable[Any]) -> set[int]:
    """Keras 2 freezes a layer and leaves its variables marked as trainable."""
    return {id(weight) for layer in layers if not layer.trainable for weight in layer.non_trainable_weights}


def observe(live: Any, optimizer: Optimizer, weights: Iterable[Weight]) -> None:
    """Fill in its names, the weights that it trains, and the owners of its slots.

    An optimizer keeps each kind of slot in a list that runs parallel to the weights.
    """
    optimizer.name = str(getattr(live, "name", None) or getattr(live, "_name", ""))
    optimizer.algorithm = algorithm_named(type(live).__name__, optimizer.name) or plain_name(type(live).__name__)
    by_id = {id(weight.live): weight for weight in weights if weight.live is not None}
    trained = _trained(live, by_id)
    optimizer.trained = [weight for weight in trained if weight] or None
    state = set(optimizer.state)
    for attribute, slots in vars(live).items():
        if attribute in _NOT_SLOTS or not isinstance(slots, list) or len(slots) != len(trained):
            continue
        for slot, owner in zip(slots, trained, strict=True):
            if owner and is_variable(slot) and by_id.get(id(slot)) in state:
                optimizer.owners[by_id[id(slot)]] = owner


def _trained(live: Any, by_id: dict[int, Weight]) -> list[Weight | None]:
    """Keras 3 lists the weights. Keras 2 keeps only their numbers, under a key for each."""
    if variables := vars(live).get("_trainable_variables"):
        return [by_id.get(id(variable)) for variable in variables]
    if numbers := vars(live).get("_index_dict"):
        by_key = {live._var_key(weight.live): weight for weight in by_id.values() if hasattr(weight.live, "_unique_id")}
        return [by_key.get(key) for key in sorted(numbers, key=numbers.get)]
    return []
