"""Pair the ops of two computations, on ever weaker evidence.

The pairing decides only how well a difference is placed. Whether there is one is checked afterwards, pair by pair.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from tfinspect.frameworks.graphs.flat import dataflow_order
from tfinspect.inspection.graphs.computation import Op
from tfinspect.matching.partition import Partition

Keys = Sequence[Hashable]
"""One for each op of both computations. Ops with equal keys are candidates for each other."""
Links = list[list[tuple[str, int]]]

_NEARBY = 3  # hops
_LONGEST_GAP = 40  # ops that are searched for where two computations go on alike


def pair_ops(old: Sequence[Op], new: Sequence[Op]) -> dict[int, int]:
    """For the old ops that have a counterpart, its number among the new."""
    pairing = _Pairing(old, new)
    pairing.pair_alike()
    if len(pairing.partner) < 2 * min(len(old), len(new)):
        pairing.pair_similar()
    return {mine: theirs - len(old) for mine, theirs in pairing.partner.items() if mine < len(old)}


class _Pairing:
    """The new ops are numbered after the old."""

    def __init__(self, old: Sequence[Op], new: Sequence[Op]) -> None:
        self.partner: dict[int, int] = {}
        self._paired: list[int] = []  # the old ops
        self._ops, self._first_new = [*old, *new], len(old)
        self._inputs: Links = [op.inputs for op in old]
        self._inputs += [[(port, source + len(old)) for port, source in op.inputs] for op in new]
        self._users: Links = [[] for _ in self._ops]
        for user, inputs in enumerate(self._inputs):
            for port, source in inputs:
                self._users[source].append((f">{port}", user))
        self._links = [inputs + users for inputs, users in zip(self._inputs, self._users, strict=True)]
        self._labels = [hash((op.kind, op.handle, frozenset(op.settings.items()))) for op in self._ops]

    def pair_alike(self) -> None:
        """The ops that nothing tells apart, which is all of them if the computations are the same."""
        self._pair_all(Partition(self._labels, self._links).colour)
        self._pair_unique([(op.kind, op.handle) if op.handle else None for op in self._ops])

    def pair_similar(self) -> None:
        """First where only settings differ, then on either side of each change in wiring, then within it."""
        labels, kinds = self._labels, [op.kind for op in self._ops]
        self._pair_all(Partition([(op.kind, op.handle) for op in self._ops], self._links).colour)
        if len(self.partner) == len(self._ops):
            return
        order = dataflow_order(range(len(kinds)), [[source for _, source in each] for each in self._inputs], kinds)
        nearby = self._neighbourhoods()
        for keys in (self._digests(order, self._inputs), self._digests(order[::-1], self._users), nearby):
            self._pair_unique(keys)
        self._spread(labels)
        self._pair_unique([(op.name, label) for op, label in zip(self._ops, labels, strict=True)])
        self._spread(labels)
        self._spread(labels, by_port=False)
        self._bridge()
        self._pair_all(nearby)
        self._spread(kinds)
        self._pair_unique([(op.name, op.kind) for op in self._ops])
        self._spread(kinds, by_port=False)
        self._pair_unique([self._place(number) for number in range(len(kinds))])

    def _neighbourhoods(self) -> list[int]:
        digests = self._labels
        for _ in range(_NEARBY):
            digests = [hash((digests[n], *sorted(digests[m] for _, m in links))) for n, links in enumerate(self._links)]
        return digests

    def _digests(self, order: list[int], links: Links) -> list[int]:
        """For each op, a hash of all that lies on one side of it."""
        digests = list(self._labels)
        for number in order:
            digests[number] = hash((digests[number], *sorted((port, digests[n]) for port, n in links[number])))
        return digests

    def _place(self, number: int) -> Hashable:
        """The paired ops around an op, if all are paired: whatever stands there instead has replaced it."""
        if number in self.partner or any(other not in self.partner for _, other in self._links[number]):
            return None
        return tuple(sorted((port, min(other, self.partner[other])) for port, other in self._links[number]))

    def _bridge(self) -> None:
        """Step over what was inserted or removed, to the nearest ops that are alike again."""
        for number in self._paired:  # which grows meanwhile
            for links in (self._users, self._inputs):
                old, new = (self._unpaired_beyond(each, links) for each in (number, self.partner[number]))
                if shared := [
                    (old[label][0] + new[label][0], old[label][1], new[label][1]) for label in old if label in new
                ]:
                    _, mine, theirs = min(shared)
                    self._pair(mine, theirs)
                    self._spread(self._labels, [mine])

    def _unpaired_beyond(self, start: int, links: Links) -> dict[int, tuple[int, int]]:
        """For each label, the distance and the number of the nearest op that has it."""
        nearest: dict[int, tuple[int, int]] = {}
        queue = [(0, start)]
        for distance, number in queue:
            beyond = [(distance + 1, n) for _, n in links[number][: _LONGEST_GAP - len(queue)] if n not in self.partner]
            queue += beyond
            for each in beyond:
                nearest.setdefault(self._labels[each[1]], each)
        return nearest

    def _groups(self, keyed: Iterable[tuple[Hashable, int]]) -> list[tuple[list[int], list[int]]]:
        """The unpaired ops that share a key, old and new."""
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
        for old, new in self._groups((key, number) for number, key in enumerate(keys) if key is not None):
            if len(old) == len(new) == 1:
                self._pair(old[0], new[0])

    def _pair_all(self, keys: Keys) -> None:
        """Look-alikes too: each choice among them is followed through before the next is made."""
        self._pair_unique(keys)
        groups = self._groups((key, number) for number, key in enumerate(keys))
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
            keyed = (((self._labels[number], self._ops[number].name)[:depth], number) for number in (*old, *new))
            for group in self._groups(keyed):
                yield from zip(*((each for each in side if each not in self.partner) for side in group), strict=False)

    def _spread(self, keys: Keys, start: list[int] | None = None, by_port: bool = True) -> None:
        """Pair the neighbours of paired ops, leaving choices until nothing else follows."""
        waiting = start or list(self._paired)
        choices: list[Iterator[tuple[int, int]]] = []
        while waiting or choices:
            if not waiting:
                if (pair := next(choices[-1], None)) is None:
                    choices.pop()
                elif self._pair(*pair):
                    waiting.append(pair[0])
                continue
            number = waiting.pop()
            links = self._links[number] + self._links[self.partner[number]]
            keyed = [((port if by_port else port[0] == ">", keys[n]), n) for port, n in links if n not in self.partner]
            for old, new in self._groups(keyed) if keyed else ():
                if len(old) > 1 or len(new) > 1:
                    choices.append(self._choices(old, new))
                elif self._pair(old[0], new[0]):
                    waiting.append(old[0])
