"""Fold a wiring into a sequence of steps and forks, where a fork holds parallel sequences.

Each step of interest is laid on an edge. Two rules then shrink the graph: edges in a row join into one, and edges
between the same two vertices become a fork. A residual unit and a head fold like this:

    x -> a -> b -> add -> head        [Fork([a, b], skip), head]
    '--------------^

Some graphs do not fold by those rules: an unrolled cell, a decoder that attends to an encoder. Then the links that say
least about the order of layers are given up. Each such move treats all places alike, so that two graphs which are
alike fold alike, whatever order they were built in.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from tfinspect.model.walks import dataflow_order
from tfinspect.model.wiring import ACTIVATIONS, Wiring

MAX_DEPTH = 60  # of forks inside forks
_MAX_UNTANGLINGS = 40
_MOST_PIECES = 200
_SINK = -1


class TooLargeError(Exception):
    """The work would pass its limit, so that the wiring settles nothing."""


@dataclass(slots=True, eq=False)
class Fork:
    branches: list[list[int | Fork]]  # those that hold a layer
    has_skip: bool  # there is also a way round them
    ops: set[str]  # of the steps without weights in it, and of the one where it ends
    depth: int = 1


@dataclass(slots=True)
class _Path:
    """What lies on an edge."""

    items: list[int | Fork] = field(default_factory=list)
    has_layer: bool = False
    ops: set[str] = field(default_factory=set)


def fold(wiring: Wiring, layers: Collection[int], marks: Collection[int]) -> list[int | Fork]:
    """Only the steps in `layers` and `marks` are kept, and a mark only beside a layer."""
    folding = _Folding(wiring, layers, marks)
    items = folding.result()
    if folding.has_cut and len(items) == 1 and isinstance(items[0], Fork) and len(items[0].branches) <= _MOST_PIECES:
        return _in_dataflow_order(items[0], wiring)
    return items


def _in_dataflow_order(pieces: Fork, wiring: Wiring) -> list[int | Fork]:
    """Put the pieces that cuts have left side by side in a row again, each after those that feed it."""
    steps = [list(_steps_in(branch)) for branch in pieces.branches]
    levels: dict[int, list[list[int | Fork]]] = defaultdict(list)
    reached: list[tuple[int, set[int]]] = []  # for each piece so far, its level and all that follows from its end
    for number in sorted(range(len(steps)), key=lambda each: max(steps[each])):
        level = 1 + max((level for level, later in reached if not later.isdisjoint(steps[number])), default=0)
        levels[level].append(pieces.branches[number])
        reached.append((level, wiring.downstream([max(steps[number])])))
    rows = (levels[level] for level in sorted(levels))
    return [item for row in rows for item in (row[0] if len(row) == 1 else [Fork(row, False, pieces.ops)])]


def _steps_in(items: list[int | Fork]) -> Iterator[int]:
    for item in items:
        if isinstance(item, Fork):
            yield from (step for branch in item.branches for step in _steps_in(branch))
        else:
            yield item


class _Folding:
    """A step's own vertex is its number. A kept step has a second one, for its result."""

    def __init__(self, wiring: Wiring, layers: Collection[int], marks: Collection[int]) -> None:
        self._outgoing: dict[int, dict[int, _Path]] = defaultdict(dict)
        self._incoming: dict[int, dict[int, None]] = defaultdict(dict)
        self._ops = {index: step.op for index, step in enumerate(wiring.steps) if index not in layers}
        self._layers, self._waiting = layers, list[int]()
        self.has_cut = False
        self._next_vertex = len(wiring.steps)
        results: dict[int, int] = {}
        fed = {source for layer in layers for source in wiring.producers[layer]}
        for index in sorted(wiring.downstream(fed.union(layers))):
            for source in wiring.producers[index]:
                if source in results:
                    self._link(results[source], index, _Path())
            results[index] = index
            if index in layers or index in marks:
                results[index] = self._new_vertex()
                self._link(index, results[index], _Path([index], has_layer=index in layers))
        self._close_ends()

    def result(self) -> list[int | Fork]:
        for _ in range(_MAX_UNTANGLINGS):
            self._shrink()
            edges = self._edges()
            if len(edges) <= 1:
                return edges[0][2].items if edges else []
            if not (self._merge_plain_vertices() or self._drop_shortcuts(plain_only=True)):
                self._untangle()
        raise TooLargeError

    def _untangle(self) -> None:
        forks = [vertex for vertex, paths in self._outgoing.items() if len(paths) > 1]
        if shared := [vertex for vertex in forks if len(self._layers_fed_by(vertex)) > 1]:
            self._cut(shared, every_edge=False)
        elif not self._drop_shortcuts(plain_only=False):
            self._cut(forks, every_edge=True)

    def _new_vertex(self) -> int:
        self._next_vertex += 1
        return self._next_vertex

    def _edges(self) -> list[tuple[int, int, _Path]]:
        return [(start, end, path) for start, paths in self._outgoing.items() for end, path in paths.items()]

    def _link(self, start: int, end: int, path: _Path) -> None:
        if end in self._outgoing[start]:
            path = self._side_by_side(self._outgoing[start][end], path, end)
        self._outgoing[start][end] = path
        self._incoming[end][start] = None
        self._waiting += (start, end)

    def _unlink(self, start: int, end: int) -> _Path:
        del self._incoming[end][start]
        self._waiting += (start, end)
        return self._outgoing[start].pop(end)

    def _close_ends(self) -> None:
        for vertex in [vertex for vertex, sources in self._incoming.items() if sources and vertex != _SINK]:
            if not self._outgoing[vertex]:
                self._link(vertex, _SINK, _Path())

    def _side_by_side(self, first: _Path, second: _Path, end: int) -> _Path:
        ops = {self._ops.get(end, "")} - ACTIVATIONS
        if not (first.has_layer or second.has_layer):
            return _Path(ops=first.ops | second.ops | ops)
        if end == _SINK and not (first.has_layer and second.has_layer):  # one more output is no way round a layer
            return first if first.has_layer else second
        fork, other = self._as_fork(first), self._as_fork(second)
        if len(other.branches) > len(fork.branches):
            fork, other = other, fork
        fork.branches += other.branches
        fork.has_skip |= other.has_skip
        fork.ops |= other.ops | ops
        fork.depth = max(fork.depth, other.depth)
        if fork.depth > MAX_DEPTH:
            raise TooLargeError
        return _Path([fork], has_layer=True)

    def _as_fork(self, path: _Path) -> Fork:
        """A fork that is all of a branch gives its branches to the fork around it, so `(a + b) + c` has three."""
        if not path.has_layer:
            return Fork([], has_skip=True, ops=path.ops)
        forks = [item for item in path.items if isinstance(item, Fork)]
        if len(forks) == 1 and not any(item in self._layers for item in path.items):
            forks[0].ops |= path.ops
            return forks[0]
        return Fork([path.items], False, path.ops, depth=1 + max((fork.depth for fork in forks), default=0))

    def _shrink(self) -> None:
        """Side inputs are taken in last, when the paths beside them are as long as they get."""
        joins: dict[int, None] = {}
        while self._waiting or joins:
            vertices, self._waiting = dict.fromkeys(self._waiting), []
            for vertex in vertices:
                self._shrink_at(vertex)
                if len(self._incoming[vertex]) > 1:
                    joins[vertex] = None
            if not self._waiting:
                for vertex in joins:
                    self._take_in_side_inputs(vertex)
                joins = {}

    def _shrink_at(self, vertex: int) -> None:
        sources, targets = self._incoming[vertex], self._outgoing[vertex]
        if len(sources) == len(targets) == 1:
            self._join_in_a_row(next(iter(sources)), vertex, next(iter(targets)))
        if len(targets) > 1 and _SINK in targets and not targets[_SINK].has_layer:
            self._unlink(vertex, _SINK)

    def _join_in_a_row(self, start: int, vertex: int, end: int) -> None:
        first, second = self._unlink(start, vertex), self._unlink(vertex, end)
        first.items += second.items
        first.has_layer |= second.has_layer
        first.ops |= second.ops
        if vertex in self._ops and self._ops[vertex] not in ACTIVATIONS:
            first.ops.add(self._ops[vertex])
        self._link(start, end, first)

    def _take_in_side_inputs(self, vertex: int) -> None:
        """A path that starts at an input of its own becomes a branch beside the one other path that ends here."""
        sources = list(self._incoming[vertex])
        loose = [each for each in sources if not self._incoming[each] and len(self._outgoing[each]) == 1]
        for source in loose:
            if not self._outgoing[source][vertex].has_layer and len(self._incoming[vertex]) > 1:
                self._unlink(source, vertex)
        sources, loose_set = list(self._incoming[vertex]), set(loose)
        others = [each for each in sources if each not in loose_set]
        anchors = others or sources[:1]
        if len(anchors) == 1 and not (others and vertex == _SINK):  # a piece by itself is beside all the rest
            for source in sources:
                if source != anchors[0]:
                    self._link(anchors[0], vertex, self._unlink(source, vertex))

    def _merge_plain_vertices(self) -> bool:
        """Shrink each edge without a layer that is the only way into its end, or else out of its start."""
        merged = False
        for start, end, _ in self._edges():
            if self._is_plain(start, end) and len(self._incoming[end]) == 1 and end != _SINK:
                self._unlink(start, end)
                for target in list(self._outgoing[end]):
                    self._link(start, target, self._unlink(end, target))
                merged = True
        for start, end, _ in () if merged else self._edges():
            if self._is_plain(start, end) and len(self._outgoing[start]) == 1 and self._incoming[start]:
                self._unlink(start, end)
                for source in list(self._incoming[start]):
                    self._link(source, end, self._unlink(source, start))
                merged = True
        return merged

    def _is_plain(self, start: int, end: int) -> bool:
        return end in self._outgoing[start] and not self._outgoing[start][end].has_layer

    def _drop_shortcuts(self, plain_only: bool) -> bool:
        """Drop each edge without a layer whose end can be reached another way; if asked, by such edges alone."""
        targets = {
            vertex: [end for end in self._outgoing[vertex] if not plain_only or self._is_plain(vertex, end)]
            for vertex in {each for start, end, _ in self._edges() for each in (start, end)} - {_SINK}
        }
        targets = {vertex: [end for end in ends if end != _SINK] for vertex, ends in targets.items()}
        order = dataflow_order(targets, targets.__getitem__)
        bit = {vertex: 1 << number for number, vertex in enumerate(order)}
        beyond: dict[int, int] = {}  # as bits, the vertices that each leads to
        shortcuts = []
        for vertex in order:
            further = 0
            for end in targets[vertex]:
                further |= beyond[end]
            shortcuts += [
                (vertex, end) for end in targets[vertex] if further & bit[end] and self._is_plain(vertex, end)
            ]
            beyond[vertex] = further | sum(bit[end] for end in targets[vertex])
        into_layers = [(start, end) for start, end in shortcuts if end in self._layers]
        for start, end in into_layers or shortcuts:
            self._unlink(start, end)
        return bool(shortcuts)

    def _layers_fed_by(self, vertex: int) -> list[int]:
        """The ends of its edges that hold a layer or lead into one."""
        return [end for end, path in self._outgoing[vertex].items() if path.has_layer or end in self._layers]

    def _cut(self, vertices: list[int], every_edge: bool) -> None:
        """Let what these vertices feed start afresh, as if from inputs of its own."""
        self.has_cut = True
        for vertex in vertices:
            for end in list(self._outgoing[vertex]) if every_edge else self._layers_fed_by(vertex):
                self._link(self._new_vertex(), end, self._unlink(vertex, end))
        self._close_ends()
