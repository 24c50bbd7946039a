"""Tell apart look-alike variables that lie side by side, such as the gates of a cell or the branches of a sum."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from tfinspect.matching.correspondence import Correspondence, Evidence, known_as
from tfinspect.matching.partition import Partition
from tfinspect.matching.sides import Side, Union
from tfinspect.model.names import says_something

Group = tuple[list[str], list[str]]
"""Variables of the model, and the saved ones that they might be."""


class TieBreaker:
    """Each group has as many variables on one side as on the other, and only their order is in question."""

    def __init__(self, correspondence: Correspondence, mine: Side, theirs: Side, groups: Sequence[Group]) -> None:
        self._correspondence, self._mine = correspondence, mine
        self._union = Union([mine, theirs], [range(len(mine.steps)), range(len(theirs.steps))])
        self._group_of = {
            self._union.number[which, name]: number
            for number, group in enumerate(groups)
            for which, names in enumerate(group)
            for name in names
        }
        self._partition = Partition(list(self._colours()), self._union.links, self._may_split_off)

    def settle(self) -> list[Group]:
        """Pair all that can be told apart or need not be, and return the groups that remain."""
        union, partition = self._union, self._partition
        steps = [
            (node, union.sides[which], item) for node, (which, item) in enumerate(union.nodes) if isinstance(item, int)
        ]
        partition.split((node, side.steps[index].activation) for node, side, index in steps)
        partition.split((node, side.landmarks[index]) for node, side, index in steps if index in side.landmarks)
        partition.split((node, (side.steps[index].stride, side.steps[index].detail)) for node, side, index in steps)
        partition.split((node, stem) for node in self._group_of if says_something(stem := self._stem(node)))
        self._pair_singles(Evidence.WIRING)
        self._choose_among_equals()
        self._pair_singles(Evidence.SYMMETRY)
        return [group for group in self._groups() if len(group[0]) > 1]

    def _colours(self) -> Iterator[Hashable]:
        for which, item in self._union.nodes:
            if isinstance(item, int):
                step = self._union.sides[which].steps[item]
                yield step.op, *(self._colour_of(which, name) for _, name in step.weights[:1])
            else:
                yield self._colour_of(which, item)

    def _colour_of(self, which: int, variable: str) -> Hashable:
        identity = variable if which else self._correspondence.counterpart(variable)
        return self._group_of.get(
            self._union.number[which, variable], identity if identity in self._correspondence.taken else None
        )

    def _may_split_off(self, nodes: list[int]) -> bool:
        """Steps split off if both sides have them; variables only if both sides have equally many."""
        mine = self._union.count_mine(nodes)
        if isinstance(self._union.nodes[nodes[0]][1], int):
            return 0 < mine < len(nodes)
        return nodes[0] in self._group_of and 2 * mine == len(nodes)

    def _stem(self, node: int) -> tuple[str, ...]:
        which, name = self._union.nodes[node]
        return self._correspondence.names.stem(known_as(self._union.sides[which].variable(str(name))))

    def _groups(self) -> list[Group]:
        colours = dict.fromkeys(self._partition.colour[node] for node in self._group_of)
        return [self._union.variables_in(self._partition.classes[colour]) for colour in colours]

    def _pair_singles(self, evidence: Evidence) -> None:
        for mine, theirs in self._groups():
            if len(mine) == 1 and self._correspondence.is_open(mine[0]):
                self._correspondence.pair(mine[0], theirs[0], evidence)

    def _choose_among_equals(self) -> None:
        """Where the model computes the same whichever way round they go, keep the stock choice if there is one."""
        number, partition = self._union.number, self._partition
        by_key = {variable.key: name for name, variable in self._correspondence.saved.variables.items()}
        tied = [name for mine, _ in self._groups() if len(mine) > 1 for name in mine]
        for keep_stock in (True, False):
            for name in tied:
                node = number[0, name]
                classmates = partition.classmates(node)
                stock = number.get((1, by_key.get(self._mine.variable(name).key, "")))
                if len(classmates) > 2 and (stock in classmates or not keep_stock):
                    alone, symmetry = self._symmetry
                    # Each choice takes away freedom: once a kernel is placed, its bias is not free.
                    if 2 * len(symmetry.classmates(alone.number[0, name])) == len(classmates):
                        other = stock if stock in classmates else min(n for n in classmates if self._union.nodes[n][0])
                        partition.split([(node, 0), (other, 0)])
                        symmetry.split([(alone.number[0, name], 0)])

    @cached_property
    def _symmetry(self) -> tuple[Union, Partition]:
        """Variables share a class if exchanging them leaves every output the same function of every input."""
        side = self._mine
        alone = Union([side], [range(len(side.steps))])
        colours: list[Hashable] = []
        for _, item in alone.nodes:
            if isinstance(item, str):
                node = self._union.number[0, item]
                colours.append(self._partition.colour[node] if node in self._group_of else item)
            else:
                step = side.steps[item]
                is_end = not side.wiring.consumers[item] or not (step.inputs or step.weights)
                colours.append((step.op, step.activation, step.detail, item if is_end else None))
        return alone, Partition(colours, alone.links)
