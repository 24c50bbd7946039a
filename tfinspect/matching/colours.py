"""Give each node of two graphs a colour that stands for its place in the whole computation.

A sweep from the inputs hashes each node with the colours of its sources, and a sweep back with those of its users. In
`relu(x @ a) @ b`, the first sweep tells the two products apart, and the second hands that on to `a` and `b`. Nodes
that an isomorphism could exchange keep one colour, and graphs whose colours differ in number are not the same.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from tfinspect.model.graph import LOOP, Graph, input_port

Colours = dict[int, int]

_MAX_ROUNDS = 6
_FIRST_PORT = input_port(0)


def labels_of(graph: Graph, handles: frozenset[str], identity: Callable[[str], Hashable]) -> Colours:
    """A colour for what each node is by itself. `identity` says what is known of a parameter."""
    digests: dict[int, int] = {}  # by the id of the settings, which many nodes share
    labels = {}
    for number, (_, op, settings, _, parameters, handle) in graph.nodes.items():
        if id(settings) not in digests:
            digests[id(settings)] = hash(frozenset(settings.items()))
        known = identity(parameters[0]) if parameters else None
        labels[number] = hash((op, digests[id(settings)], handle if handle in handles else "", known))
    return labels


def shared_handles(first: Graph, second: Graph) -> frozenset[str]:
    """A name that picks one input or result in both graphs must mean the same in both. Any other is a renaming."""
    old, new = (
        Counter((node.handle, bool(node.inputs)) for node in graph.nodes.values() if node.handle)
        for graph in (first, second)
    )
    return frozenset(handle for handle, has_inputs in old if old[handle, has_inputs] == new[handle, has_inputs] == 1)


def stable_colours(graphs: Sequence[Graph], labels: Sequence[Colours]) -> list[Colours] | None:
    """None if the graphs are not the same."""
    colours, classes = list(labels), 0
    for _ in range(_MAX_ROUNDS):
        counts = Counter(colours[0].values())
        if counts != Counter(colours[1].values()):
            return None
        if classes and len(counts) in (classes, len(colours[0])):
            break
        classes = len(counts)
        colours = [_backwards(graph, _forwards(graph, each)) for graph, each in zip(graphs, colours, strict=True)]
    return colours


def _forwards(graph: Graph, before: Colours) -> Colours:
    colours, nodes = dict(before), graph.nodes
    for number in graph.order:
        node, sources = nodes[number], 0
        for port, source in node.inputs:
            closes_loop = node.op == LOOP and port != _FIRST_PORT
            sources += hash((port, before[source] if closes_loop else colours[source]))
        colours[number] = hash((before[number], sources))
    return colours


def _backwards(graph: Graph, before: Colours) -> Colours:
    colours, nodes = {}, graph.nodes
    users = dict.fromkeys(before, 0)
    for number, node in nodes.items():
        for port, source in node.inputs if node.op == LOOP else ():
            users[source] += hash((port, before[number]))
    for number in reversed(graph.order):
        node = nodes[number]
        colours[number] = colour = hash((before[number], users[number]))
        for port, source in node.inputs:
            if node.op != LOOP or port == _FIRST_PORT:
                users[source] += hash((port, colour))
    return colours
