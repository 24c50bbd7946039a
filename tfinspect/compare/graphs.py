"""`graph --compare`: how one model's weights and forward computation differ from another's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfinspect.formats import storage
from tfinspect.inspection.filters import require_match
from tfinspect.inspection.graphs.computation import Computation, Op
from tfinspect.inspection.graphs.graph_computation import graph_computations
from tfinspect.inspection.graphs.model_file import Opened
from tfinspect.inspection.graphs.op_pairing import pair_ops
from tfinspect.matching.hints import Hints
from tfinspect.matching.matcher import match as match_models
from tfinspect.model.displayed import Displayed
from tfinspect.model.names import select
from tfinspect.model.tensors import Shape

ADDED, REMOVED = "added", "removed"
_OTHER_FORMAT = "Only one is a Keras file, so only their weights and their counts of ops are compared."


class Change(NamedTuple):
    a: str | None  # the op's name in A; None if it was added
    b: str | None  # and in B; None if it was removed
    op: str
    what: str  # `added`, `removed`, `op`, a setting's name, or an input such as `input 1`
    old: str | None  # a value, or the name of the op that feeds it; None if there is none
    new: str | None


@dataclass(frozen=True, repr=False)
class GraphDiff(Displayed):
    view = "tfinspect.views.structure:graph_diff_page"

    a: str
    b: str
    added: tuple[str, ...]  # weights
    removed: tuple[str, ...]
    ambiguous: tuple[str, ...]
    renamed: dict[str, str]  # from A's name to B's
    reshaped: dict[str, tuple[Shape | None, Shape | None]]
    forward_ops: dict[str, tuple[int, int]]  # those whose counts differ
    nodes: tuple[int, int]
    same: bool | None  # whether they compute the same; None if the files cannot show it
    changes: tuple[Change, ...]
    notes: tuple[str, ...]  # what could not be compared


def compare_graphs(a: storage.PathLike, b: storage.PathLike, *, match: str | Sequence[str] = ()) -> GraphDiff:
    """How B differs from A in what it computes, and in its weights. `match` keeps only some of the changes."""
    first, second = Opened(a), Opened(b)
    before, after = _computations(first, second)
    old, new = first.model, second.model
    names = [*old.variables, *new.variables, *(op.name for op in (*before.ops, *after.ops))]
    require_match("--match", match, names, "op", f"{old.origin} or {new.origin}")
    changes, notes = list(_changes(before.ops, after.ops)), tuple(dict.fromkeys(before.unseen + after.unseen))
    matching = match_models(new, old, Hints())
    weights, doubted = second.weights, matching.doubted()
    reshaped = {mine: theirs for mine, theirs in matching.reshaped.items() if mine in weights}
    same = False if changes or (reshaped and first.graph is second.graph is None) else None if notes else True
    return GraphDiff(
        a=old.origin,
        b=new.origin,
        added=tuple(name for name in weights if name not in matching.evidence and name not in matching.doubts),
        removed=tuple(name for name in first.weights if name not in matching.taken and name not in doubted),
        ambiguous=tuple(name for name in weights if name in matching.doubts),
        renamed={theirs: mine for mine in weights if (theirs := matching.counterpart(mine)) and theirs != mine},
        reshaped={mine: (old.variables[theirs].shape, new.variables[mine].shape) for mine, theirs in reshaped.items()},
        forward_ops={} if same else _differing_counts(first, second),
        nodes=(first.node_count, second.node_count),
        same=same,
        changes=tuple(each for each in changes if select(filter(None, each[:2]), match)),
        notes=notes,
    )


def _differing_counts(*sides: Opened) -> dict[str, tuple[int, int]]:
    old, new = (Counter(op for each in side.layers for op in (each.op, each.activation) if op) for side in sides)
    return {op: (old[op], new[op]) for op in sorted(old | new) if old[op] != new[op]}


def _computations(first: Opened, second: Opened) -> list[Computation]:
    if first.graph and second.graph:
        computations = graph_computations([first.graph, second.graph])
        _keep_shared_handles(computations)
        return computations
    if first.graph or second.graph:
        return [Computation(unseen=[_OTHER_FORMAT])] * 2
    return [first.keras_computation, second.keras_computation]


def _keep_shared_handles(computations: list[Computation]) -> None:
    """A name that picks one input or result in both graphs must mean the same in both. Any other is a renaming."""
    old, new = (Counter((op.handle, bool(op.inputs)) for op in each.ops) for each in computations)
    for op in (op for each in computations for op in each.ops):
        if not old[op.handle, bool(op.inputs)] == new[op.handle, bool(op.inputs)] == 1:
            op.handle = ""


def _changes(old: Sequence[Op], new: Sequence[Op]) -> Iterator[Change]:
    """None only if the pairing maps each op, with its settings and inputs, onto one that is just like it."""
    partner = pair_ops(old, new)
    for mine, theirs in sorted(partner.items()):
        before, after = old[mine], new[theirs]
        for what in _differences(before, after, partner):
            values = _shown(before, what, old), _shown(after, what, new)
            yield Change(before.name, after.name, after.kind, what, *values)
    taken = set(partner.values())
    yield from (Change(op.name, None, op.kind, REMOVED, None, None) for n, op in enumerate(old) if n not in partner)
    yield from (Change(None, op.name, op.kind, ADDED, None, None) for n, op in enumerate(new) if n not in taken)


def _differences(old: Op, new: Op, partner: dict[int, int]) -> list[str]:
    if old.kind != new.kind:
        return ["op"]
    surplus: dict[tuple[str, int | None], int] = defaultdict(int)
    for port, source in old.inputs:
        surplus[port, partner.get(source)] += 1
    for link in new.inputs:
        surplus[link] -= 1
    ports = {port for (port, _), number in surplus.items() if number}
    settings = {key for key, _ in old.settings.items() ^ new.settings.items()}
    return sorted(ports | settings) + ["name"] * (old.handle != new.handle)


def _shown(op: Op, what: str, ops: Sequence[Op]) -> str | None:
    sources = " and ".join(ops[source].name for port, source in op.inputs if port == what)
    return {"op": op.kind, "name": op.handle or op.name, **op.settings}.get(what, sources or None)
