"""A `Graph` seen as layers, in terms that do not depend on the API that built it.

Reads, casts, reshapes and dropout are looked through, and each linear op is fused with its bias and activation. Every
step remembers its nodes, and every weight that reaches a node stays with that node's step.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tfinspect.model.graph import Graph
from tfinspect.model.walks import consumers_of, reachable
from tfinspect.model.words import ordinal

ACTIVATIONS = frozenset(
    ["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Swish", "Gelu"]
)
KERNEL, BIAS = "kernel", "bias"
_FEEDER_HOPS = 30
ANY_PORT = ""  # where the order of operands does not matter


@dataclass(slots=True)
class Step:
    """One op, or one layer: a linear op together with its bias and activation."""

    op: str
    inputs: list[tuple[str, int]] = field(default_factory=list)  # port and step; a later step closes a loop
    weights: list[tuple[str, str]] = field(default_factory=list)  # port and variable name, the main one first
    names: list[str] = field(default_factory=list)  # what the graph calls it and its result
    activation: str = ""
    settings: Mapping[str, str] = field(
        default_factory=dict
    )  # strides, padding, epsilon and the like, as Keras calls them
    transposed: bool = False  # its kernel is used the other way round from `x @ kernel`
    channels_first: bool = False
    constant: float | None = None  # the number that an Add adds
    detail: int = 0  # a hash of everything else that affects its result: attributes and constant operands
    nodes: list[int] = field(default_factory=list, compare=False)  # in the graph; its result is the last
    layer: str = field(default="", compare=False)  # the Keras layer that it comes from
    # What says which feature is where. It plays no part in matching.
    width: int | None = field(default=None, compare=False)  # of an input's last axis
    axis: int | None = field(default=None, compare=False)  # of a concatenation
    order: tuple[int, ...] = field(default=(), compare=False)  # of a transpose, without the batch
    is_reshaped: bool = field(default=False, compare=False)  # its result is, on the way to some use
    vocabulary: tuple[str, ...] = field(default=(), compare=False)  # of a lookup, in the order of the ids
    has_asset: bool = field(default=False, compare=False)  # which holds that vocabulary

    @property
    def stride(self) -> str:
        return self.settings.get("strides", "1")

    @property
    def is_layer(self) -> bool:
        return bool(self.weights) and self.weights[0][0].endswith((KERNEL, "gamma", "embeddings"))


@dataclass(frozen=True)
class Wiring:
    steps: Sequence[Step]  # in dataflow order

    dialect: str = ""  # whose ops the graph has; only graphs of one dialect can be compared node by node
    read_graph: Callable[[], Graph] | None = field(default=None, compare=False, repr=False)

    @cached_property
    def graph(self) -> Graph | None:
        """What this is a view of. It is read only when asked for; None if the steps stand for no computation."""
        return self.read_graph() if self.read_graph else None

    def with_steps(self, steps: Sequence[Step]) -> Wiring:
        return Wiring(steps, self.dialect, self.read_graph)

    @cached_property
    def producers(self) -> list[list[int]]:
        return [[source for _, source in step.inputs] for step in self.steps]

    @cached_property
    def consumers(self) -> list[list[int]]:
        return consumers_of(self.producers)

    @cached_property
    def weighted(self) -> list[int]:
        return [index for index, step in enumerate(self.steps) if step.weights]

    @cached_property
    def uses(self) -> dict[str, list[tuple[int, str]]]:
        """For each variable, in dataflow order, the steps and ports that it feeds."""
        uses: dict[str, list[tuple[int, str]]] = {}
        for index in self.weighted:
            for port, name in self.steps[index].weights:
                uses.setdefault(name, []).append((index, port))
        return uses

    def upstream(self, start: Iterable[int], hops: int | None = None) -> set[int]:
        return reachable(start, self.producers, hops)

    def downstream(self, start: Iterable[int], hops: int | None = None) -> set[int]:
        return reachable(start, self.consumers, hops)

    @cached_property
    def pieces(self) -> dict[int, tuple[int, int]]:
        """For each weighted step, the connected piece that it is in: its first such step, and how many it has."""
        neighbours = [before + after for before, after in zip(self.producers, self.consumers, strict=True)]
        pieces: dict[int, tuple[int, int]] = {}
        for first in self.weighted:
            if first not in pieces:
                layers = [index for index in reachable([first], neighbours) if self.steps[index].weights]
                pieces.update(dict.fromkeys(layers, (first, len(layers))))
        return pieces

    def first_step(self, variable: str) -> Step:
        return self.steps[self.uses[variable][0][0]]

    def are_parallel(self, variables: Sequence[str]) -> bool:
        steps = {self.uses[name][0][0] for name in variables}
        return steps.isdisjoint(self.downstream(user for step in steps for user in self.consumers[step]))

    def feeders(self, variable: str) -> set[str]:
        """The main weights of the nearest layers that feed this variable's first step."""
        return self.feeders_of(self.producers[self.uses[variable][0][0]])

    def feeders_of(self, start: Iterable[int]) -> set[str]:
        found = (self.steps[index].weights for index in reachable(start, self.back_to_weights, _FEEDER_HOPS))
        return {weights[0][1] for weights in found if weights}

    @cached_property
    def until_weights(self) -> list[list[int]]:
        """Each step's consumers, for walks that stop at the next steps with weights."""
        return [[] if step.weights else users for step, users in zip(self.steps, self.consumers, strict=True)]

    @cached_property
    def back_to_weights(self) -> list[list[int]]:
        """Likewise its producers."""
        return [[] if step.weights else sources for step, sources in zip(self.steps, self.producers, strict=True)]

    def kernel_layout(self, index: int) -> str:
        """How a layer's kernel is arranged. After a convolution, its rows follow the order of the flattened axes."""
        step = self.steps[index]
        if step.transposed or step.op != "MatMul":
            return "transposed" if step.transposed else "plain"
        transposes = 0
        for _ in range(_FEEDER_HOPS):
            if not step.inputs or step.op in ("Mean", "Max"):
                break
            step = self.steps[step.inputs[0][1]]
            transposes += step.op == "Transpose"
            if "Conv" in step.op:
                return "channels-first" if (transposes + step.channels_first) % 2 else "plain"
            if step.op == "MatMul":
                break
        return "plain"

    @cached_property
    def layer_titles(self) -> dict[int, str]:
        """`the 2nd Conv2D`, for each step that is the first to use some weight."""
        firsts = sorted({uses[0][0] for uses in self.uses.values()})
        totals = Counter(self.steps[index].op for index in firsts)
        seen: Counter[str] = Counter()
        titles = {}
        for index in firsts:
            op = self.steps[index].op
            seen[op] += 1
            titles[index] = f"the {ordinal(seen[op])} {op}" if totals[op] > 1 else f"the {op}"
        return titles

    def describe(self, variable: str) -> str:
        """`kernel of the 2nd Conv2D`; nothing if the computation does not use it."""
        if variable not in self.uses:
            return ""
        index, port = self.uses[variable][0]
        part = port.partition("<")[0]
        return f"{part if part[:1].isalpha() else 'operand'} of {self.layer_titles[index]}"

    def renamed(self, names: Mapping[str, str]) -> Wiring:
        def rename(step: Step) -> Step:
            return replace(step, weights=list(dict.fromkeys((port, names.get(old, old)) for port, old in step.weights)))

        steps, read_graph = [rename(step) if step.weights else step for step in self.steps], self.read_graph
        return Wiring(steps, self.dialect, read_graph and (lambda: read_graph().renamed(names)))


def fuse_layers(ops: Sequence[Step]) -> list[Step]:
    """Keep the ops that have to do with a weight, if any has, and fuse them into layers. Consumes `ops`."""
    raw = Wiring(ops)
    kept = sorted(raw.upstream(raw.downstream(raw.weighted))) if raw.weighted else range(len(ops))
    steps: list[Step] = []
    new_index: dict[int, int] = {}
    for index in kept:
        op = ops[index]
        source = op.inputs[0][1] if len(op.inputs) == 1 else index
        if source < index and len(raw.consumers[source]) == 1 and _absorb(steps[new_index[source]], op):
            new_index[index] = new_index[source]
        else:
            new_index[index] = len(steps)
            steps.append(op)
    for step in steps:
        step.inputs = [(port, new_index[source]) for port, source in step.inputs]
    return steps


def main_first(weights: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """A layer's weights in an order that does not depend on the format, with the one that says most about it first."""
    return sorted(
        weights,
        key=lambda each: ("recurrent" not in each[0], not each[0].endswith((KERNEL, "gamma", "embeddings")), each[0]),
    )


def _absorb(layer: Step, op: Step) -> bool:
    """Make `op` the bias or activation of the step that feeds it, if it can be that."""
    if layer.activation:
        return False
    is_bias = op.op == "Add" and len(op.weights) == 1 and op.weights[0][0] == BIAS
    if is_bias and [port for port, _ in layer.weights] == [KERNEL]:
        layer.weights += op.weights
    elif op.op in ACTIVATIONS and not op.weights and (layer.weights or len(layer.inputs) > 1):
        layer.activation = op.op
    else:
        return False
    layer.names += op.names
    layer.nodes += op.nodes
    layer.is_reshaped |= op.is_reshaped
    layer.detail = hash((layer.detail, op.detail))
    return True
