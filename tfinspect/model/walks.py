"""Walks over directed graphs whose nodes are numbers. None recurses, so depth is no limit."""

from collections.abc import Callable, Iterable, Mapping, Sequence

Neighbours = Sequence[Sequence[int]] | Mapping[int, Sequence[int]]


def consumers_of(producers: Sequence[Sequence[int]]) -> list[list[int]]:
    """For each node, the nodes that it feeds."""
    consumers: list[list[int]] = [[] for _ in producers]
    for node, sources in enumerate(producers):
        for source in sources:
            consumers[source].append(node)
    return consumers


def reachable(start: Iterable[int], neighbours: Neighbours, hops: int | None = None) -> set[int]:
    """The start nodes and all that they lead to, optionally within so many hops."""
    seen = set(start)
    frontier = list(seen)
    while frontier and hops != 0:
        following = []
        for node in frontier:
            for other in neighbours[node]:
                if other not in seen:
                    seen.add(other)
                    following.append(other)
        frontier = following
        hops = hops and hops - 1
    return seen


def dataflow_order(nodes: Iterable[int], sources_of: Callable[[int], Sequence[int]]) -> list[int]:
    """These nodes and all that they need, each after its sources. A cycle is cut where it is first met again."""
    order = []
    seen = set()
    for start in nodes:
        stack = [start]
        while stack:
            node = stack.pop()
            if node < 0:  # its sources are done
                order.append(~node)
            elif node not in seen:
                seen.add(node)
                stack.append(~node)
                stack += sources_of(node)[::-1]
    return order
