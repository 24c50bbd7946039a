"""Describe units and optimizers as a model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfinspect.frameworks.objects.optimizers import find_owners, is_in_model_order, listed_state, plain_name
from tfinspect.frameworks.objects.units import CONTAINERS, Hop, Optimizer, Parts, Unit, Weight
from tfinspect.model import dtypes
from tfinspect.model.description import Listed, Model, Role, StateList, Variable
from tfinspect.model.names import scope_and_leaf, split_counter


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
    classes = frozenset(hop.kind for unit in parts.units for hop in unit.hops if hop.kind)
    model = Model(origin, variables, listed=tuple(_listed(parts.units)), default_names=classes)
    return with_optimizers(model, parts.optimizers, parts)


def with_optimizers(model: Model, optimizers: Sequence[Optimizer], parts: Parts) -> Model:
    variables = dict(model.variables)
    lists = [_add_optimizer(variables, optimizer, parts) for optimizer in optimizers]
    return replace(model, variables=variables, optimizers=(*model.optimizers, *lists))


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


def _add_optimizer(variables: dict[str, Variable], optimizer: Optimizer, parts: Parts) -> StateList:
    owners, is_certain = find_owners(optimizer, parts)
    algorithm = optimizer.algorithm or "optimizer"
    served = list(dict.fromkeys(owner for owner, _ in owners.values()))
    slot_counts: Counter[Weight] = Counter()
    for number, weight in enumerate(optimizer.state):
        if weight in owners:
            owner, kind = owners[weight]
            name, slot = f"{optimizer.path}/{owner.name}/{slot_counts[owner]}", kind or slot_counts[owner]
            slot_counts[owner] += 1
            add_variable(
                variables, weight, [name], Role.SLOT, slot=f"{algorithm}/{slot}", optimizer=algorithm, owners=[owner]
            )
        else:
            is_step = number == 0 and weight.shape == () and dtypes.is_integer(weight.dtype)
            part = "iteration" if is_step else str(number)
            add_variable(
                variables,
                weight,
                [f"{optimizer.path}/{part}"],
                Role.OPTIMIZER,
                slot=f"{algorithm}/{part if is_step else scope_and_leaf(weight.label)[1] or part}",
                optimizer=algorithm,
                owners=served if weight.shape == () else (),
            )
    return StateList(
        path=optimizer.path,
        name=plain_name(optimizer.name),
        algorithm=optimizer.algorithm,
        state=listed_state(optimizer.state, owners),
        is_certain=is_certain,
        in_model_order=is_in_model_order(optimizer, parts),
    )
