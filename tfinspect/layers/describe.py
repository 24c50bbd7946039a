"""Describe units and optimizers as a model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tfinspect.core import dtypes
from tfinspect.core.model import Listed, Model, Role, Variable
from tfinspect.core.names import split_counter
from tfinspect.layers.stock import STATISTICS
from tfinspect.layers.units import CONTAINERS, Hop, Optimizer, Parts, Unit, Weight


def describe(origin: str, parts: Parts) -> Model:
    """Also gives each weight its name."""
    variables: dict[str, Variable] = {}
    owned = [(unit, weight) for unit in parts.units for weight in unit.weights]
    short = Counter(_by_names(unit.hops, weight, containers=False) for unit, weight in owned)
    for unit, weight in owned:
        name = _by_names(unit.hops, weight, containers=False)
        name = name if short[name] == 1 else _by_names(unit.hops, weight, containers=True)
        path = _by_attributes(unit.hops, weight)
        by_attributes = all(hop.attribute for hop in unit.hops) or not any(hop.name for hop in unit.hops)
        own = f"{unit.hops[-1].name}/{weight.part}" if unit.hops and unit.hops[-1].name else name
        aliases = (path, name, own) if by_attributes else (name, own)
        is_counter = weight.shape == () and dtypes.is_integer(weight.dtype)
        add_variable(
            variables, weight, aliases, Role.COUNTER if is_counter else Role.WEIGHT, layout=_layout(unit, weight)
        )
    for optimizer in parts.optimizers:
        _add_optimizer(variables, optimizer, parts)
    classes = frozenset(hop.kind for unit in parts.units for hop in unit.hops if hop.kind)
    return Model(origin, variables, listed=tuple(_listed(parts.units)), default_names=classes)


def add_variable(
    variables: dict[str, Variable],
    weight: Weight,
    aliases: Sequence[str],
    role: Role,
    layout: str = "",
    slot: str = "",
    optimizer: str = "",
    owners: Sequence[Weight] = (),
) -> None:
    weight.name = aliases[0] if aliases[0] not in variables else f"{aliases[0]}#{len(variables)}"
    variables[weight.name] = Variable(
        weight.name,
        weight.shape,
        weight.dtype,
        weight.key,
        role,
        tuple(owner.name for owner in owners),
        slot,
        optimizer,
        trainable=weight.trainable,
        aliases=tuple(dict.fromkeys(aliases)),
        layout=layout,
        derivation=weight.derivation,
    )


def _word(hop: Hop) -> str:
    return hop.attribute or (f"{hop.kind}_{hop.place}".removesuffix("_0") if hop.kind else str(hop.place))


def _by_names(hops: Sequence[Hop], weight: Weight, containers: bool) -> str:
    """`dense_1/kernel`, by what the layers are called."""
    named = [hop for hop in hops[:-1] if containers or _is_part_of_name(hop)]
    return "/".join([*(hop.name or _word(hop) for hop in (*named, *hops[-1:])), weight.part]).strip("/")


def _is_part_of_name(hop: Hop) -> bool:
    return hop.kind not in CONTAINERS and split_counter(hop.name)[0] not in CONTAINERS and bool(hop.name)


def _by_attributes(hops: Sequence[Hop], weight: Weight) -> str:
    return "/".join([*map(_word, hops), weight.part]).strip("/")


def _layout(unit: Unit, weight: Weight) -> str:
    if weight.layout or any(other.part == "recurrent_kernel" for other in unit.weights):
        resets_after = any(other.part == "bias" and len(other.shape or ()) == 2 for other in unit.weights)  # a GRU
        return weight.layout or "recurrent" + " reset-after" * resets_after
    return "plain" if weight.part == "kernel" else ""


def _listed(units: Sequence[Unit]) -> Iterator[Listed]:
    by_hops = defaultdict(list)  # a wrapper and the layer in it are one, since formats divide them differently
    for unit in units:
        by_hops[unit.hops].append(unit)
    for hops, parts in by_hops.items():
        positions = [number for number, hop in enumerate(hops) if not hop.attribute]
        if positions:
            outer, inner, last = hops[: positions[-1]], hops[positions[-1] + 1 :], hops[-1]
            yield Listed(
                name=last.name,
                kind=last.kind,
                holder="/".join(hop.attribute for hop in outer if hop.attribute),
                nesting=tuple(hop.kind for hop in outer if not hop.attribute),
                role="/".join(hop.name if hop.named_by_user else hop.attribute for hop in inner),
                weights=tuple((weight.part, weight.name) for unit in parts for weight in unit.weights),
                settings=sum(unit.settings for unit in parts),
            )


def _add_optimizer(variables: dict[str, Variable], optimizer: Optimizer, parts: Parts) -> None:
    slots = [weight for weight in optimizer.state if weight.shape != ()]
    owners = _owners(slots, optimizer, parts)
    algorithm = optimizer.algorithm or "optimizer"
    for number, weight in enumerate(optimizer.state):
        if weight in owners:
            owner, slot = owners[weight]
            name = f"{optimizer.path}/{owner.name}/{slot}"
            add_variable(
                variables, weight, [name], Role.SLOT, slot=f"{algorithm}/{slot}", optimizer=algorithm, owners=[owner]
            )
        else:
            part = "iteration" if weight.shape == () and dtypes.is_integer(weight.dtype) else str(number)
            served = [owner for owner, _ in owners.values()]
            add_variable(
                variables,
                weight,
                [f"{optimizer.path}/{part}"],
                Role.OPTIMIZER,
                slot=f"{algorithm}/{part}",
                optimizer=algorithm,
                owners=served * (weight.shape == ()),
            )


def _owners(slots: Sequence[Weight], optimizer: Optimizer, parts: Parts) -> dict[Weight, tuple[Weight, int]]:
    """Which weight each slot serves. Slots follow the weights' order, either all of one kind first or by weight."""
    unit_of = {weight: unit for unit in parts.units for weight in unit.weights}
    trained = optimizer.trained or [each for each in unit_of if each.trainable and each.part not in STATISTICS]
    trained = [each for each in trained if each.shape and each in unit_of]
    if not trained or not slots or len(slots) % len(trained):
        return {}
    kinds = len(slots) // len(trained)
    if optimizer.kinds not in (0, kinds):
        return {}
    by_weight = all(slot.shape == slots[number - number % kinds].shape for number, slot in enumerate(slots))
    weights_by_shape: dict[object, list[Weight]] = defaultdict(list)
    slots_by_shape: dict[object, list[Weight]] = defaultdict(list)
    for each, group in ((trained, weights_by_shape), (slots, slots_by_shape)):
        for weight in each:
            group[weight.shape].append(weight)
    owners = {}
    for shape, weights in weights_by_shape.items():
        chains = {tuple(hop.attribute or hop.kind for hop in unit_of[weight].hops) for weight in weights}
        if len(slots_by_shape[shape]) == kinds * len(weights) and (
            optimizer.trained or parts.in_order or len(chains) == 1
        ):
            for number, slot in enumerate(slots_by_shape[shape]):
                owner, kind = divmod(number, kinds) if by_weight else divmod(number, len(weights))[::-1]
                owners[slot] = (weights[owner], kind)
    return owners
