"""Whether the model computes what the saved one did, given the right weights, and if not, what differs where.

Losses, metrics and summaries play no part. Graphs of one dialect are compared node by node. A Keras config and a
TensorFlow graph are compared only by what both show of a layer, which can prove a difference but not its absence.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfinspect.matching.correspondence import Correspondence
from tfinspect.matching.differences import ADDED, OP, REMOVED, Change, Difference, differences, spelled_out
from tfinspect.model.graph import Graph
from tfinspect.model.names import scope_and_leaf, without_calls
from tfinspect.model.wiring import ACTIVATIONS, Step, Wiring
from tfinspect.model.words import count, some
from tfinspect.restoring.report import Computation

_MOST_LISTED = 5
_SQUASHING = ACTIVATIONS | {"Softmax", "LogSoftmax"}
_FOLLOW_FROM_SHAPES = frozenset({"shape", "units", "filters", "input_dim", "output_dim"})


class _LayerChange(NamedTuple):
    layer: str
    what: str
    new: str
    old: str


def compare_computations(correspondence: Correspondence) -> tuple[Computation, tuple[str, ...]]:
    """The answer, and a sentence for each difference that the rows of a report do not show."""
    mine, theirs = correspondence.model.wiring, correspondence.saved.wiring
    is_reshaped = any(correspondence.model.variables[name].is_parameter for name in correspondence.reshaped)
    if mine is None or theirs is None:
        return Computation.DIFFERS if is_reshaped else Computation.UNKNOWN, ()
    changes, explained = _layer_changes(correspondence, mine, theirs)
    sentences = list(_grouped(changes))
    weights = [name for name in mine.uses if correspondence.stands_alone(name)]
    has_new = any(correspondence.is_open(name) and name not in correspondence.doubts for name in weights)
    has_other_layers = is_reshaped or len(mine.uses) != len(theirs.uses)
    if has_other_layers and has_new:  # then the causes say what was edited
        return Computation.DIFFERS, _first_few(sentences)
    if correspondence.graphs is None:
        return Computation.DIFFERS if sentences or is_reshaped else Computation.UNKNOWN, _first_few(sentences)

    old, new = correspondence.graphs
    found = [each for each in differences(correspondence) if _bears_on_predictions(each, old, new)]
    if not found:
        return Computation.UNKNOWN if old.unseen or new.unseen else Computation.SAME, ()
    rest = [each for each in found if each.new not in explained[0] and each.old not in explained[1]]
    if not has_other_layers and not has_new and not correspondence.doubts:
        sentences += _node_sentences([spelled_out(each, old, new) for each in rest])
    return Computation.DIFFERS, _first_few(sentences)


def _bears_on_predictions(difference: Difference, old: Graph, new: Graph) -> bool:
    sides = [(graph, node) for graph, node in ((old, difference.old), (new, difference.new)) if node is not None]
    if any(node not in graph.training for graph, node in sides):
        return True
    # The softmax before a loss is a prediction too, although nothing else takes it.
    return len(sides) == 2 and all(
        graph.nodes[node].op in _SQUASHING and node not in graph.losses for graph, node in sides
    )


def _layer_changes(
    correspondence: Correspondence, mine: Wiring, theirs: Wiring
) -> tuple[list[_LayerChange], tuple[set[int], set[int]]]:
    """The changed settings of matched layers, and the nodes of those layers in the model and on the saved side."""
    changes, nodes = [], (set[int](), set[int]())
    for index in mine.layer_titles:
        step = mine.steps[index]
        source = correspondence.counterpart(step.weights[0][1])
        if source is None or source not in theirs.uses:
            continue
        saved_index = theirs.uses[source][0][0]
        saved = theirs.steps[saved_index]
        found = [(name, value, saved.settings.get(name, value)) for name, value in step.settings.items()]
        if _shows_activation(mine, index) and _shows_activation(theirs, saved_index):
            found.append(("activation", step.activation.lower() or "none", saved.activation.lower() or "none"))
        shape = correspondence.model.variables[step.weights[0][1]].shape or ()
        has_window = any(length > 1 for length in shape[:-2])
        found = [each for each in found if each[1] != each[2] and (has_window or each[0] != "padding")]
        if found:
            changes += [_LayerChange(_title(step, mine.layer_titles[index]), *each) for each in found]
            nodes[0].update(step.nodes, _users(mine, index))
            nodes[1].update(saved.nodes, _users(theirs, saved_index))
    return changes, nodes


def _shows_activation(wiring: Wiring, index: int) -> bool:
    """An activation that is spelled out in several ops, or that others share, is no part of its layer's step."""
    users = [wiring.steps[user] for user in wiring.consumers[index]]
    return bool(wiring.steps[index].activation) or (bool(users) and all(step.is_layer for step in users))


def _users(wiring: Wiring, index: int) -> list[int]:
    """The nodes whose input changes if a layer gains or loses its activation."""
    return [wiring.steps[user].nodes[0] for user in wiring.consumers[index] if wiring.steps[user].nodes]


def _title(step: Step, ordinal_title: str) -> str:
    name = step.weights[0][1]
    return step.layer or scope_and_leaf(name)[0] or f"{ordinal_title} ({name})"


def _grouped(changes: list[_LayerChange]) -> Iterator[str]:
    """One sentence for all the layers that changed in the same way."""
    layers: dict[tuple[str, str, str], list[str]] = {}
    for change in changes:
        layers.setdefault((change.what, change.new, change.old), []).append(change.layer)
    for (what, new, old), names in layers.items():
        yield f"In {some(list(dict.fromkeys(names)), 2)}, {what} is {new}, and was {old}."


def _node_sentences(changes: list[Change]) -> list[str]:
    added = _by_scope({each.b: each.op for each in changes if each.b and each.what == ADDED})
    removed = _by_scope({each.a: each.op for each in changes if each.a and each.what == REMOVED})
    gone_or_new = {each.a or each.b for each in changes if each.what in (ADDED, REMOVED)}
    altered = [
        _LayerChange(
            without_calls(each.b), "the op" if each.what == OP else each.what, each.new or "none", each.old or "none"
        )
        for each in changes
        if each.a and each.b and each.what not in _FOLLOW_FROM_SHAPES
        if gone_or_new.isdisjoint(f"{each.old} and {each.new}".split(" and "))
    ]
    sentences = list(_grouped(altered))
    if added:
        sentences.append(f"The model adds {some(added, 2)}.")
    if removed:
        sentences.append(f"The model lacks {some(removed, 2)}.")
    return sentences


def _by_scope(ops: Mapping[str, str]) -> list[str]:
    """Several ops in one scope go by the scope, as `dropout/` does, and come first."""
    scopes: dict[str, list[str]] = {}
    for name in sorted(ops, key=len):
        scope = scope_and_leaf(without_calls(name))[0]
        outer = next((known for known in scopes if known and scope.startswith(f"{known}/")), scope)
        scopes.setdefault(outer, []).append(name)
    groups = {scope: names for scope, names in scopes.items() if scope and len(names) > 2}
    singles = (name for scope, names in scopes.items() if scope not in groups for name in names)
    return [
        *(f"{scope}/ ({len(names)} ops)" for scope, names in groups.items()),
        *(f"{without_calls(name)} ({ops[name]})" for name in singles),
    ]


def _first_few(sentences: list[str]) -> tuple[str, ...]:
    if len(sentences) <= _MOST_LISTED:
        return tuple(sentences)
    rest = count(len(sentences) - _MOST_LISTED + 1, "more difference")
    return (*sentences[: _MOST_LISTED - 1], f"`tfinspect graph --compare` lists {rest}.")
