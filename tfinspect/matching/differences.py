"""Where two graphs differ, given which of their nodes correspond."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfinspect.matching.colours import shared_handles
from tfinspect.matching.correspondence import Correspondence
from tfinspect.model.graph import Graph, Node

ADDED, REMOVED, OP, NAME = "added", "removed", "op", "name"


class Difference(NamedTuple):
    old: int | None  # the node in the saved graph; None if it was added
    new: int | None  # and in the model's; None if it was removed
    what: str  # one of the words above, a setting's name, or an input such as `input 1`


class Change(NamedTuple):
    """A difference, by names and values."""

    a: str | None  # the op's name in A; None if it was added
    b: str | None  # and in B; None if it was removed
    op: str
    what: str
    old: str | None  # a value, or the name of the op that feeds it; None if there is none
    new: str | None


def differences(correspondence: Correspondence) -> Iterator[Difference]:
    """None only if each node is paired with one that has the same op, settings, inputs and parameters."""
    if correspondence.graphs is None:
        return
    old, new = correspondence.graphs
    partner, handles = correspondence.nodes, shared_handles(old, new)
    for number, other in sorted(partner.items()):
        before, after = old.nodes[number], new.nodes[other]
        for what in _node_differences(before, after, partner):
            yield Difference(number, other, what)
        if before.handle != after.handle and not handles.isdisjoint((before.handle, after.handle)):
            yield Difference(number, other, NAME)
    paired = set(partner.values())
    for number, node in old.nodes.items():
        if number not in partner and not _is_cut_off(old, number, node, new):
            yield Difference(number, None, REMOVED)
    for number, node in new.nodes.items():
        if number not in paired and not _is_cut_off(new, number, node, old):
            yield Difference(None, number, ADDED)


def _node_differences(old: Node, new: Node, partner: Mapping[int, int]) -> list[str]:
    if old.op != new.op:
        return [OP]
    expected = tuple([(port, partner.get(source)) for port, source in old.inputs])
    if expected == new.inputs and old.settings == new.settings:
        return []
    surplus = Counter(expected)
    surplus.subtract(new.inputs)
    ports = {port for (port, _), number in surplus.items() if number}
    settings = {key for key, _ in set(old.settings.items()) ^ set(new.settings.items())}
    return sorted(ports | settings)


def _is_cut_off(graph: Graph, number: int, node: Node, other: Graph) -> bool:
    """Freezing keeps only what some outputs need. Any node that it lost before those shows as a changed input."""
    is_weight = bool(node.parameters) and number not in graph.training
    return other.is_frozen and not graph.is_frozen and not is_weight


def spelled_out(difference: Difference, old: Graph, new: Graph) -> Change:
    before = None if difference.old is None else old.nodes[difference.old]
    after = None if difference.new is None else new.nodes[difference.new]
    if before and after:
        values = _value(before, difference.what, old), _value(after, difference.what, new)
        return Change(before.name, after.name, after.op, difference.what, *values)
    if before:
        return Change(before.name, None, before.op, REMOVED, None, None)
    assert after is not None
    return Change(None, after.name, after.op, ADDED, None, None)


def _value(node: Node, what: str, graph: Graph) -> str | None:
    if what == OP:
        return node.op
    if what in node.settings:
        return node.settings[what]
    if what == NAME:
        return node.handle or node.name
    return " and ".join(graph.nodes[source].name for port, source in node.inputs if port == what) or None
