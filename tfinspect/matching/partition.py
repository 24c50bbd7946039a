"""Colour refinement: split classes of nodes until the members of each have the same kinds of neighbour."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence

Links = Sequence[Sequence[tuple[str, int]]]
"""For each node, the nodes that it tells apart and through which port."""


class Partition:
    """Hopcroft's method, so a deep chain costs no more than a wide one.

    With `accept`, a group splits off only if accepted and only the presence of a link counts, not how often it occurs.
    That keeps a difference between two graphs from spreading through all that they share.
    """

    def __init__(
        self, colours: Sequence[Hashable], links: Links, accept: Callable[[list[int]], bool] | None = None
    ) -> None:
        numbers: dict[Hashable, int] = {}
        self.colour = [numbers.setdefault(colour, len(numbers)) for colour in colours]
        self.classes: list[set[int]] = [set() for _ in numbers]
        for node, colour in enumerate(self.colour):
            self.classes[colour].add(node)
        self._links, self._accept = links, accept
        self._queue = deque(range(len(numbers)))
        self._refine()

    def classmates(self, node: int) -> set[int]:
        return self.classes[self.colour[node]]

    def split(self, features: Iterable[tuple[int, Hashable]]) -> None:
        """Tell these nodes apart by a further feature, and follow up what that implies."""
        self._split(features)
        self._refine()

    def _refine(self) -> None:
        while self._queue:
            touched: dict[str, dict[int, int]] = defaultdict(dict)
            for node in self.classes[self._queue.popleft()]:
                for port, other in self._links[node]:
                    counts = touched[port]
                    counts[other] = 1 if self._accept else counts.get(other, 0) + 1
            for port in sorted(touched):
                self._split(touched[port].items())

    def _split(self, features: Iterable[tuple[int, Hashable]]) -> None:
        groups: dict[tuple[int, Hashable], list[int]] = defaultdict(list)
        for node, feature in features:
            groups[self.colour[node], feature].append(node)
        for group in groups.values():
            colour = self.colour[group[0]]
            members = self.classes[colour]
            if len(group) < len(members) and (self._accept is None or self._accept(group)):
                members.difference_update(group)
                smaller = set(group)
                if len(smaller) > len(members):  # only the smaller half takes a new colour and needs following up
                    self.classes[colour], smaller = smaller, members
                for node in smaller:
                    self.colour[node] = len(self.classes)
                self._queue.append(len(self.classes))
                self.classes.append(smaller)
