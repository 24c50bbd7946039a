"""Pair the nodes of two graphs, starting from their matched parameters and going on to ever weaker evidence.

The pairing decides only how well a difference is placed. Whether there is one is checked afterwards, pair by pair.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from tfinspect.matching.colours import Colours, labels_of, shared_handles, stable_colours
from tfinspect.model.graph import Graph

Keys = Sequence[Hashable]
"""One for each node of both graphs. Nodes with equal keys are candidates for each other."""
Links = list[list[tuple[str, int]]]
Identity = Callable[[str], Hashable]

_NEARBY = 3  # hops
_LONGEST_GAP = 40  # nodes that are searched for where two graphs go on alike


def pair_nodes(old: Graph, new: Graph, old_identity: Identity, new_identity: Identity) -> dict[int, int]:
    """For the old nodes that have a counterpart, its id. Parameters with equal identities are each other."""
    handles = shared_handles(old, new)
    labels = [labels_of(old, handles, old_identity), labels_of(new, handles, new_identity)]
    colours = stable_colours([old, new], labels)
    if colours and len(set(colours[1].values())) == len(new.nodes):
        by_colour = {colour: number for number, colour in colours[1].items()}
        return {number: by_colour[colour] for number, colour in colours[0].items()}

    pairing = _Pairing(old, new, labels)
    if colours:
        pairing.pair_alike(colours)
    else:
        sides = (old, old_identity), (new, new_identity)
        nodes = ((graph.nodes[number], identity) for graph, identity in sides for number in graph.order)
        anchors = [
            identity(node.parameters[0])
            if node.parameters
            else (node.op, node.handle)
            if node.handle in handles
            else None
            for node, identity in nodes
        ]
        pairing.pair_similar(anchors)
    return pairing.by_ids()


class _Pairing:
    """Here the nodes are numbered in dataflow order, the new after the old."""

    def __init__(self, old: Graph, new: Graph, labels: Sequence[Colours]) -> None:
        self.partner: dict[int, int] = {}
        self._paired: list[int] = []  # the old nodes
        self._ids, self._first_new = [*old.order, *new.order], len(old.order)
        self._nodes = [graph.nodes[number] for graph in (old, new) for number in graph.order]
        self._labels = self._in_order(labels)
        self._inputs: Links = []
        for graph in (old, new):
            numbers = {node: number for number, node in enumerate(graph.order, len(self._inputs))}
            for node in graph.order:
                self._inputs.append([(port, numbers[source]) for port, source in graph.nodes[node].inputs])
        self._users: Links = [[] for _ in self._nodes]
        for user, inputs in enumerate(self._inputs):
            for port, source in inputs:
                self._users[source].append((port, user))

    def by_ids(self) -> dict[int, int]:
        return {self._ids[old]: self._ids[self.partner[old]] for old in self._paired}

    def _in_order(self, colours: Sequence[Colours]) -> list[int]:
        return [colours[number >= self._first_new][node] for number, node in enumerate(self._ids)]

    def pair_alike(self, colours: Sequence[Colours]) -> None:
        self._pair_all(self._in_order(colours))

    def pair_similar(self, anchors: Keys) -> None:
        """First what is unchanged around the anchors, then on either side of each change, then within it."""
        labels, ops = self._labels, [node.op for node in self._nodes]
        self._pair_unique(anchors)
        self._spread(labels, chooses=False)
        unpaired = self._unpaired()
        nearby = self._neighbourhoods(unpaired)
        self._pair_unique(self._digests(unpaired, self._inputs))
        self._pair_unique(self._digests(unpaired[::-1], self._users))
        self._pair_unique(nearby)
        self._spread(labels)
        self._pair_unique_by(lambda number: (self._nodes[number].name, labels[number]))
        self._spread(labels)
        self._spread(labels, by_port=False)
        self._bridge()
        self._pair_all(nearby)
        self._spread(ops)
        self._pair_unique_by(lambda number: (self._nodes[number].name, ops[number]))
        self._spread(ops, by_port=False)
        self._pair_unique_by(self._place)

    def _unpaired(self) -> list[int]:
        return [number for number in range(len(self._nodes)) if number not in self.partner]

    def _frontier(self) -> list[int]:
        """The old node of each pair that has an unpaired neighbour."""
        beside = (other for number in self._unpaired() for _, other in self._inputs[number] + self._users[number])
        return sorted({min(other, self.partner[other]) for other in beside if other in self.partner})

    def _neighbourhoods(self, numbers: Sequence[int]) -> list[int]:
        digests = self._labels
        for _ in range(_NEARBY):
            before, digests = digests, list(digests)
            for number in numbers:
                around = sum(before[other] for _, other in self._inputs[number] + self._users[number])
                digests[number] = hash((before[number], around))
        return digests

    def _digests(self, order: Sequence[int], links: Links) -> list[int]:
        """For each of these nodes, a hash of all that lies on one side of it, up to the paired nodes."""
        digests = list(self._labels)
        for old in self._paired:
            digests[old] = digests[self.partner[old]] = old
        for number in order:
            digests[number] = hash(
                (digests[number], sum(hash((port, digests[other])) for port, other in links[number]))
            )
        return digests

    def _place(self, number: int) -> Hashable:
        """The paired nodes around a node, if all are paired: whatever stands there instead has replaced it."""
        sides = self._inputs[number], self._users[number]
        if any(other not in self.partner for links in sides for _, other in links):
            return None
        return tuple(tuple(sorted((port, min(other, self.partner[other])) for port, other in links)) for links in sides)

    def _bridge(self) -> None:
        """Step over what was inserted or removed, to the nearest nodes that are alike again."""
        waiting = self._frontier()
        for number in waiting:  # which grows meanwhile
            for links in (self._users, self._inputs):
                old, new = self._unpaired_beyond(number, links), self._unpaired_beyond(self.partner[number], links)
                gaps = [(old[label][0] + new[label][0], old[label][1], new[label][1]) for label in old if label in new]
                if gaps:
                    known = len(self._paired)
                    _, mine, theirs = min(gaps)
                    self._pair(mine, theirs)
                    self._spread(self._labels, [mine])
                    waiting += self._paired[known:]

    def _unpaired_beyond(self, start: int, links: Links) -> dict[int, tuple[int, int]]:
        """For each label, the distance and the number of the nearest node that has it."""
        nearest: dict[int, tuple[int, int]] = {}
        queue = [(0, start)]
        for distance, number in queue:
            beyond = [(distance + 1, n) for _, n in links[number][: _LONGEST_GAP - len(queue)] if n not in self.partner]
            queue += beyond
            for each in beyond:
                nearest.setdefault(self._labels[each[1]], each)
        return nearest

    def _groups(self, keyed: Iterable[tuple[Hashable, int]]) -> list[tuple[list[int], list[int]]]:
        """The unpaired nodes that share a key, old and new."""
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for key, number in keyed:
            if number not in self.partner:
                groups[key][number >= self._first_new].append(number)
        return [(old, new) for old, new in groups.values() if old and new]

    def _pair(self, old: int, new: int) -> bool:
        if old in self.partner or new in self.partner:
            return False
        self.partner[old], self.partner[new] = new, old
        self._paired.append(old)
        return True

    def _pair_unique(self, keys: Keys) -> None:
        self._pair_unique_by(keys.__getitem__)

    def _pair_unique_by(self, key_of: Callable[[int], Hashable]) -> None:
        keyed = ((key_of(number), number) for number in self._unpaired())
        for old, new in self._groups((key, number) for key, number in keyed if key is not None):
            if len(old) == len(new) == 1:
                self._pair(old[0], new[0])

    def _pair_all(self, keys: Keys) -> None:
        """Look-alikes too: each choice among them is followed through before the next is made."""
        self._pair_unique(keys)
        groups = self._groups((keys[number], number) for number in self._unpaired())
        if groups:
            self._spread(keys)
        for old, new in groups:
            for pair in self._choices(old, new):
                if self._pair(*pair):
                    self._spread(keys, [pair[0]])

    def _choices(self, old: list[int], new: list[int]) -> Iterator[tuple[int, int]]:
        """Pairs among look-alikes, drawn as they are needed: by settings and name, by settings, then in order."""
        if len(old) == len(new) == 1:
            yield old[0], new[0]
            return
        for depth in (2, 1, 0):
            keyed = (((self._labels[number], self._nodes[number].name)[:depth], number) for number in (*old, *new))
            for group in self._groups(keyed):
                yield from zip(*((each for each in side if each not in self.partner) for side in group), strict=False)

    def _spread(self, keys: Keys, start: list[int] | None = None, by_port: bool = True, chooses: bool = True) -> None:
        """Pair the neighbours of paired nodes, leaving choices until nothing else follows."""
        waiting = start or (self._frontier() if chooses else list(self._paired))
        choices: list[Iterator[tuple[int, int]]] = []
        while waiting or choices:
            if not waiting:
                if (pair := next(choices[-1], None)) is None:
                    choices.pop()
                elif self._pair(*pair):
                    waiting.append(pair[0])
                continue
            number = waiting.pop()
            for old, new in self._unpaired_neighbours(number, keys, by_port):
                if len(old) == len(new) == 1:
                    if self._pair(old[0], new[0]):
                        waiting.append(old[0])
                elif chooses:
                    choices.append(self._choices(old, new))

    def _unpaired_neighbours(self, old: int, keys: Keys, by_port: bool) -> list[tuple[list[int], list[int]]]:
        partner = self.partner
        keyed = [
            ((links is self._users, port if by_port else "", keys[other]), other)
            for links in (self._inputs, self._users)
            for port, other in links[old] + links[partner[old]]
            if other not in partner
        ]
        return self._groups(keyed) if keyed else []
