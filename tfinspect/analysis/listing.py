"""What a checkpoint holds."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from tfinspect.core.model import Role
from tfinspect.core.names import Names
from tfinspect.core.tensors import Shape
from tfinspect.formats.storage import PathLike
from tfinspect.restoring.saved import open_saved


class Entry(NamedTuple):
    key: str
    shape: Shape
    dtype: str
    bytes: int
    role: Role
    name: str  # the variable's own name, which a var_list can make differ from its key
    generated: bool  # the name records only the order of creation
    about: str


@dataclass(frozen=True)
class Listing:
    path: str
    format: str
    graph: str | None
    parameters: int  # elements of the weights alone
    bytes: int
    roles: dict[str, int]
    tensors: tuple[Entry, ...]  # weights first, in dataflow order where a graph is at hand
    data_missing: bool
    notes: tuple[str, ...]


def ls(path: PathLike, *, match: str | Sequence[str] = (), saved_graph: PathLike | None = None) -> Listing:
    """List the stored tensors, or those whose keys match a pattern. Reads no values."""
    saved = open_saved(path, saved_graph)
    store, model = saved.store, saved.model
    holders = {key: each for each in model.variables.values() for key in each.stored_keys}
    names = Names((each.name if each.aliases else key for key, each in holders.items()), model.default_names)
    entries = []
    for key in select(holders, match):
        variable, info = holders[key], store.infos[key]
        generated = variable.role.stands_alone and names.is_generated(variable.name if variable.aliases else key)
        entries.append(
            Entry(
                key,
                info.shape,
                info.dtype,
                info.nbytes,
                variable.role,
                variable.name,
                generated,
                model.describe(variable),
            )
        )
    position = {name: number for number, name in enumerate(model.wiring.uses if model.wiring else ())}
    entries.sort(key=lambda entry: (entry.role != Role.WEIGHT, position.get(entry.name, len(position))))
    damage = store.missing_data()
    return Listing(
        path=store.path,
        format=store.format,
        graph=model.origin if model.wiring else None,
        parameters=sum(
            math.prod(entry.shape) for entry in entries if entry.role == Role.WEIGHT and entry.dtype != "string"
        ),
        bytes=sum(entry.bytes for entry in entries),
        roles=dict(Counter(entry.role.value for entry in entries)),
        tensors=tuple(entries),
        data_missing=bool(damage),
        notes=(*(each.message for each in damage), *saved.notes),
    )


def select(keys: Iterable[str], patterns: str | Sequence[str]) -> list[str]:
    """The keys that contain one of the texts or match one of the wildcard patterns; all if there are none."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    return [key for key in keys if not patterns or any(each in key or fnmatchcase(key, each) for each in patterns)]
