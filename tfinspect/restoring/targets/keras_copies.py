"""A weight that two layers hold, such as a wrapper and the layer in it, is stored once for each of them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.frameworks.keras.h5_groups import stored_groups
from tfinspect.frameworks.keras.h5_layers import stored_lists, weights_root
from tfinspect.frameworks.keras.keras_model import KerasModel
from tfinspect.frameworks.objects.units import Weight
from tfinspect.model.description import Model, Role
from tfinspect.model.errors import DamageError
from tfinspect.model.names import scope_and_leaf, split_counter
from tfinspect.restoring.saved import Saved

Place = tuple[str, int]
"""A kind of layer, and a position among its weights."""


def without_copies(saved: Saved, store: Hdf5Store, keras: KerasModel) -> Saved:
    """Set aside the tensors that lie where the model borrows a weight, and that equal one which lies elsewhere."""
    if (root := weights_root(store)) is None:
        mine = {path: group.weights for path, group in keras.groups.items() if not group.is_optimizer}
        theirs = {path: list(keys.values()) for path, keys in stored_groups(store).items()}
    else:
        mine, theirs = {layer.name: layer.weights for layer in keras.layers}, stored_lists(store, root)
    if not (borrowed := set(_borrowed(mine))):
        return saved
    suspects = {key for path, keys in theirs.items() for n, key in enumerate(keys) if (_kind(path), n) in borrowed}
    shapes = {store.infos[key] for key in suspects}
    alike = defaultdict(list)
    with suppress(DamageError):  # which is reported with the rest of the damage
        for key in (key for key, info in store.infos.items() if info in shapes):
            alike[store.infos[key], store.checksum(key)].append(key)
    copies = {
        key: originals
        for keys in alike.values()
        if (originals := tuple(key for key in keys if key not in suspects))
        for key in suspects.intersection(keys)
    }
    if not copies:
        return saved
    model = set_aside(saved.model, copies)
    if model.wiring and saved.model.wiring:
        steps = zip(saved.model.wiring.steps, model.wiring.steps, strict=True)
        if any(before.weights and not after.weights for before, after in steps):  # it showed only a shared layer's copy
            model = replace(model, wiring=None)
    return replace(saved, model=model, copies=copies)


def _kind(path: str) -> str:
    return split_counter(scope_and_leaf(path)[1])[0]


def _borrowed(groups: Mapping[str, Sequence[Weight]]) -> Iterator[Place]:
    """A shared weight's home is the innermost of the first layers that hold it."""
    holders = defaultdict(list)
    for path, weights in groups.items():
        for number, weight in enumerate(weights):
            holders[weight].append((path, number))
    for places in holders.values():
        home = next(each for each in places if not any(path.startswith(f"{each[0]}/") for path, _ in places))
        yield from ((_kind(path), number) for path, number in places if (path, number) != home)


def set_aside(model: Model, keys: Collection[str]) -> Model:
    """The model with these keys as no more than metadata."""
    if not keys:
        return model
    names = {name for name, each in model.variables.items() if each.key in keys}

    def rest(weights: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        return [each for each in weights if each[1] not in names]

    return replace(
        model,
        variables=model.variables | {name: model.variables[name]._replace(role=Role.METADATA) for name in names},
        listed=tuple(each._replace(weights=tuple(rest(each.weights))) for each in model.listed if rest(each.weights)),
        wiring=model.wiring
        and model.wiring.with_steps([replace(step, weights=rest(step.weights)) for step in model.wiring.steps]),
    )
