"""What a checkpoint holds."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from tfinspect.formats.storage import PathLike
from tfinspect.inspection.filters import require_match
from tfinspect.model.description import Role, Variable
from tfinspect.model.displayed import Displayed
from tfinspect.model.names import Names, select
from tfinspect.model.tensors import Shape
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.sources import open_saved


class Entry(NamedTuple):
    key: str
    shape: Shape
    dtype: str
    bytes: int
    role: Role
    name: str  # the variable's own name, which a var_list can make differ from its key
    generated: bool  # the name records only the order of creation
    about: str


@dataclass(frozen=True, repr=False)
class Listing(Displayed):
    view = "tfinspect.views.listing:listing_page"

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
    store, model, entries = saved.store, saved.model, entries_of(saved, match)
    if not entries:
        require_match("--match", match, store, "tensor", store.path)
    damage = store.missing_data()
    shapes = Counter([entry.shape for entry in entries if model.variables[entry.name].is_parameter])
    return Listing(
        path=store.path,
        format=store.format,
        graph=model.origin if model.wiring else None,
        parameters=sum(math.prod(shape) * number for shape, number in shapes.items()),
        bytes=sum(map(attrgetter("bytes"), entries)),
        roles={role.value: number for role, number in Counter(map(attrgetter("role"), entries)).items()},
        tensors=tuple(entries),
        data_missing=bool(damage),
        notes=(*(each.message for each in damage), *saved.notes),
    )


def entries_of(saved: Saved, patterns: str | Sequence[str] = ()) -> list[Entry]:
    """The stored tensors whose keys or names match."""
    model, infos = saved.model, saved.store.infos
    holders: dict[str, Variable] = {}
    for each in model.in_dataflow_order():
        if each.key is not None and not each.derivation:
            holders[each.key] = each
        else:
            holders.update(dict.fromkeys(each.stored_keys, each))
    spelled = [each.name if each.aliases else key for key, each in holders.items()]
    generated = map(Names(spelled, model.default_names).is_generated, spelled)
    about = map(model.describe, holders.values())
    rows = zip(holders, map(infos.__getitem__, holders), holders.values(), generated, about, strict=True)
    make = tuple.__new__  # twice as quick as calling Entry
    return [
        make(Entry, (key, shape, dtype, size, each.role, each.name, is_generated and each.role.stands_alone, text))
        for key, (shape, dtype, size, _), each, is_generated, text in rows
        if not patterns or select([key, each.name], patterns)
    ]
