"""The two wirings, prepared for comparison."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cached_property

from tfinspect.matching.partition import Partition
from tfinspect.model.description import Model, Variable
from tfinspect.model.graph import LOOP
from tfinspect.model.names import scope_and_leaf, split_counter
from tfinspect.model.walks import reachable
from tfinspect.model.wiring import ACTIVATIONS, KERNEL, Wiring

_NEAR = 4
_API_NAMES = frozenset(
    "identity reshape squeeze add biasadd truediv stack unstack cond while dense dropout moments batchnorm "
    "fusedbatchnorm placeholderwithdefault partitionedcall statefulpartitionedcall".split()
)
"""Names that TensorFlow gives ops, beyond the names of their types."""


class Side:
    def __init__(self, model: Model, wiring: Wiring, is_list: bool = False) -> None:
        self._model = model
        self.is_list = is_list
        """Whether the wiring is only the order in which a file lists its layers."""
        self.wiring, self.steps, self.variables = wiring, wiring.steps, model.variables
        self.landmarks: dict[int, frozenset[str]] = {}  # chosen names of inputs and outputs that both sides have

    def variable(self, name: str) -> Variable:
        """The variable, or a blank for one that the graph uses and the checkpoint lacks."""
        return self.variables.get(name) or Variable(name, None, "")

    @cached_property
    def homes(self) -> dict[int, list[tuple[str, str]]]:
        """Each weight under the step that uses it nearest to the inputs, so that a shared layer counts once."""
        depths: list[int] = []
        for sources in self.wiring.producers:
            depths.append(1 + max([depths[source] for source in sources if source < len(depths)], default=0))
        homes = defaultdict(list)
        for name, uses in self.wiring.uses.items():
            index, port = min(uses, key=lambda use: depths[use[0]])
            homes[index].append((port, name))
        return {index: sorted(homes[index], key=self.steps[index].weights.index) for index in sorted(homes)}

    def labels(self) -> dict[int, frozenset[str]]:
        """For each layer that has any, the named inputs that it meets and the named outputs that it gives."""
        wiring, found = self.wiring, {}
        for index in self.homes:
            after = reachable(wiring.consumers[index], self._until_a_join, _NEAR)
            plain = [each for each in after if not self.steps[each].weights]
            beside = [self.steps[source] for each in (index, *plain) for source in wiring.producers[each][:_NEAR]]
            inputs = (name for step in beside if step.op == "Placeholder" for name in step.names[:1])
            labels = {split_counter(scope_and_leaf(name)[1])[0] for name in inputs if "Placeholder" not in name}
            labels.update(name for each in (index, *plain) for name in self.landmarks.get(each, ()))
            if labels:
                found[index] = frozenset(labels)
        return found

    @cached_property
    def cells(self) -> set[str]:
        """The kernels of recurrent cells: those that feed themselves, in a loop or in more steps than a tied layer."""
        wiring = self.wiring
        has_loops = any(step.op == LOOP for step in self.steps)
        cells = {name for name, uses in wiring.uses.items() if uses[0][1] == "recurrent_kernel"}
        for name, uses in wiring.uses.items():
            may_recur = len(uses) > 2 or (has_loops and len(uses) == 1)
            if may_recur and uses[0][1] == KERNEL and name in wiring.feeders_of(wiring.producers[uses[-1][0]]):
                cells.add(name)
        return cells

    @cached_property
    def reversed_steps(self) -> set[int]:
        """The steps that see a sequence from its end, as the backward half of a bidirectional layer does."""
        found: set[int] = set()
        for index, step in enumerate(self.steps):
            sources = [source for source in self.wiring.producers[index] if self.steps[source].op != LOOP]
            gets_reversed = bool(sources) and found.issuperset(sources)
            if gets_reversed != step.op.startswith("Reverse"):
                found.add(index)
        return found

    @cached_property
    def follow_their_inputs(self) -> set[str]:
        """The norms after a concatenation, whose width is the sum of others."""
        wiring = self._model.wiring
        if wiring is None:
            return set()
        joins = [index for index, step in enumerate(wiring.steps) if step.op == "Concat"]
        fed = (wiring.steps[index] for index in reachable(joins, wiring.until_weights))
        return {name for step in fed for _, name in step.weights[:1] if len(self.variable(name).shape or ()) < 2}

    @cached_property
    def _until_a_join(self) -> list[list[int]]:
        return [
            [] if step.weights or len(step.inputs) > 1 else users
            for step, users in zip(self.steps, self.wiring.consumers, strict=True)
        ]

    @cached_property
    def core(self) -> set[int]:
        """The steps between weights and landmarks. Input pipelines and losses, which often differ, lie outside."""
        anchors = [*self.wiring.weighted, *self.landmarks]
        return self.wiring.upstream(anchors) & self.wiring.downstream(anchors)

    @cached_property
    def before_weights(self) -> set[int]:
        """The steps that some weighted step depends on."""
        return self.wiring.upstream(source for step in self.wiring.weighted for source in self.wiring.producers[step])

    @cached_property
    def used_both_ways(self) -> set[str]:
        """The kernels that are tied to their own transpose."""
        uses = self.wiring.uses
        return {name for name in uses if len({self.steps[index].transposed for index, _ in uses[name]}) > 1}

    def chosen_ends(self) -> dict[str, int]:
        """The steps before the first weight or after the last, by each name that is theirs alone."""
        wiring = self.wiring
        after_weights = wiring.downstream(wiring.weighted)
        op_names = _API_NAMES | {step.op.lower() for step in self.steps} | {name.lower() for name in ACTIVATIONS}
        spellings = [
            (spelling, _without_counters(spelling), index)
            for index, step in enumerate(self.steps)
            for name in step.names
            for spelling in {name, scope_and_leaf(name)[1]}
            if ":" not in name
        ]
        families = Counter(family for _, family, _ in spellings)
        return {
            spelling: index
            for spelling, family, index in spellings
            if (index not in self.before_weights or index not in after_weights)
            and families[family] == 1
            and not op_names.issuperset(re.sub(r"_|v\d$", "", part) for part in family.lower().split("/"))
        }


def _without_counters(name: str) -> str:
    return "/".join(split_counter(part)[0] for part in name.split("/"))


def mark_landmarks(mine: Side, theirs: Side) -> None:
    ends = mine.chosen_ends(), theirs.chosen_ends()
    for name in ends[0].keys() & ends[1].keys():
        for side, steps in zip((mine, theirs), ends, strict=True):
            side.landmarks[steps[name]] = side.landmarks.get(steps[name], frozenset()) | {name}


class Union:
    """The chosen steps of one or two sides and their variables, as the nodes of one graph."""

    def __init__(self, sides: Sequence[Side], steps: Sequence[Iterable[int]]) -> None:
        self.sides = sides
        self.nodes: list[tuple[int, int | str]] = []  # the side, and a step's index or a variable's name
        self.links: list[list[tuple[str, int]]] = []
        self.number: dict[tuple[int, int | str], int] = {}
        for which, (side, indices) in enumerate(zip(sides, steps, strict=True)):
            indices = sorted(indices)
            items: list[int | str] = [*indices, *side.wiring.uses]
            for item in items:
                self.number[which, item] = len(self.nodes)
                self.nodes.append((which, item))
                self.links.append([])
            for index in indices:
                node = self.number[which, index]
                operands: list[tuple[str, int | str]] = [*side.steps[index].inputs, *side.steps[index].weights]
                for port, source in operands:
                    if (other := self.number.get((which, source))) is not None:
                        self.links[node].append((f"<{port}", other))
                        self.links[other].append((f">{port}", node))

    def count_mine(self, nodes: Collection[int]) -> int:
        return sum(not self.nodes[node][0] for node in nodes)

    def variables_in(self, nodes: Iterable[int]) -> tuple[list[str], list[str]]:
        """The model's and the saved variables among these nodes, in dataflow order."""
        found: tuple[list[str], list[str]] = ([], [])
        for which, item in (self.nodes[node] for node in sorted(nodes)):
            if isinstance(item, str):
                found[which].append(item)
        return found


def same_places(
    mine: Side, theirs: Side, colours: Callable[[Union], Iterable[Hashable]]
) -> list[tuple[list[str], list[str]]] | None:
    """If both cores are the same graph in these colours, the variables of each place. Takes near linear time."""
    union = Union([mine, theirs], [mine.core, theirs.core])
    if 2 * union.count_mine(range(len(union.nodes))) != len(union.nodes):
        return None
    classes = Partition(list(colours(union)), union.links).classes
    if any(2 * union.count_mine(members) != len(members) for members in classes):
        return None
    return list(map(union.variables_in, classes))


def telling_labels(mine: Side, theirs: Side) -> list[dict[int, frozenset[str]]]:
    """The named inputs and outputs beside layers, where they tell look-alikes apart and both sides use one of them."""
    by_shape: dict[Hashable, list[dict[int, frozenset[str]]]] = defaultdict(lambda: [{}, {}])
    for which, side in enumerate((mine, theirs)):
        for step, labels in side.labels().items():
            by_shape[side.variable(side.homes[step][0][1]).shape][which][step] = labels
    found: list[dict[int, frozenset[str]]] = [{}, {}]
    for sides in by_shape.values():
        everywhere = [frozenset.intersection(*side.values()) for side in sides if len(side) > 1]
        common = frozenset().union(*everywhere)
        own, saved = (frozenset().union(*side.values()) - common for side in sides)
        if everywhere and own & saved:
            for which, side_labels in enumerate(sides):
                found[which] |= {step: labels - common for step, labels in side_labels.items()}
    return found
