"""`graph --compare`: how one model's weights and forward computation differ from another's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tfinspect.formats import storage
from tfinspect.inspection.filters import require_match
from tfinspect.inspection.graphs.model_file import ModelFile
from tfinspect.matching.correspondence import Correspondence
from tfinspect.matching.differences import Change, differences, spelled_out
from tfinspect.matching.hints import Hints
from tfinspect.matching.matcher import match as match_models
from tfinspect.model.description import Model
from tfinspect.model.displayed import Displayed
from tfinspect.model.names import select
from tfinspect.model.tensors import Shape

_OTHER_FORMAT = "Only one is a Keras file, so only their weights and their counts of ops are compared."


@dataclass(frozen=True, repr=False)
class GraphDiff(Displayed):
    view = "tfinspect.views.graph_diff:graph_diff_page"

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
    (old, old_size), (new, new_size) = _read(a), _read(b)
    correspondence = match_models(new, old, Hints())
    graphs = correspondence.graphs
    if match:
        names = [*old.variables, *new.variables, *(node.name for each in graphs or () for node in each.nodes.values())]
        require_match("--match", match, names, "op", f"{old.origin} or {new.origin}")
    changes = [spelled_out(each, *graphs) for each in differences(correspondence)] if graphs else []
    notes = tuple(dict.fromkeys(graphs[0].unseen + graphs[1].unseen)) if graphs else (_OTHER_FORMAT,)
    weights = _weights(new)
    reshaped = {name: source for name, source in correspondence.reshaped.items() if new.variables[name].is_parameter}
    same = False if changes or (reshaped and graphs) else None if notes else True
    return GraphDiff(
        a=old.origin,
        b=new.origin,
        added=tuple(name for name in weights if correspondence.is_open(name) and name not in correspondence.doubts),
        removed=_removed(correspondence),
        ambiguous=tuple(name for name in weights if name in correspondence.doubts),
        renamed={source: name for name in weights if (source := correspondence.counterpart(name)) and source != name},
        reshaped={name: (old.variables[source].shape, new.variables[name].shape) for name, source in reshaped.items()},
        forward_ops={} if same else _differing_counts(old, new),
        nodes=(old_size, new_size),
        same=same,
        changes=tuple(change for change in changes if select(filter(None, (change.a, change.b)), match)),
        notes=notes,
    )


def _read(path: storage.PathLike) -> tuple[Model, int]:
    file = ModelFile(path)
    return file.model, file.size


def _weights(model: Model) -> list[str]:
    return [name for name, variable in model.variables.items() if variable.is_parameter]


def _removed(correspondence: Correspondence) -> tuple[str, ...]:
    spoken_for = correspondence.taken | correspondence.doubted()
    return tuple(name for name in _weights(correspondence.saved) if name not in spoken_for)


def _differing_counts(*models: Model) -> dict[str, tuple[int, int]]:
    steps = (model.wiring.steps if model.wiring else () for model in models)
    old, new = (Counter(op for step in each for op in (step.op, step.activation) if op) for each in steps)
    return {op: (old[op], new[op]) for op in sorted(old | new) if old[op] != new[op]}
