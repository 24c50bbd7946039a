"""Put the ops that some results need in an order to run, with each of TensorFlow 1's loops as one unit."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfinspect.formats.protos import Message
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.running.kernels import CannotRunError, output_counts
from tfinspect.model.walks import dataflow_order

ENTERS, EXITS = frozenset({"Enter", "RefEnter"}), frozenset({"Exit", "RefExit"})
MERGES, NEXT_ITERATIONS = frozenset({"Merge", "RefMerge"}), frozenset({"NextIteration", "RefNextIteration"})
_WAITED_FOR = ops.UPDATES | ops.SWITCHES | MERGES | ENTERS | ops.CALLS | {"NoOp", "LoopCond"}


class Reference(NamedTuple):
    op: str  # its name
    output: int = 0

    @classmethod
    def parse(cls, text: str) -> Reference:
        name, _, number = text.partition(":")
        return cls(name, int(number) if number.isdecimal() else 0)


class Op(NamedTuple):
    name: str
    kind: str
    attributes: Mapping[str, Message]
    inputs: list[Reference]
    controls: list[str]  # the ops that it waits for

    @property
    def needs(self) -> list[str]:
        return [*(source.op for source in self.inputs), *self.controls]


@dataclass
class Frame:
    """A graph or a function's body, or a loop in one."""

    name: str = ""
    units: list[Op | Frame] = field(default_factory=list)
    enters: list[Op] = field(default_factory=list)
    exits: list[Op] = field(default_factory=list)

    @property
    def needs(self) -> list[str]:
        return [name for enter in self.enters for name in enter.needs]

    @property
    def handed_on(self) -> list[str]:
        """The ops whose results the next iteration starts from."""
        return [unit.name for unit in self.units if isinstance(unit, Op) and unit.kind in NEXT_ITERATIONS]


class Body:
    """The nodes of a graph or function. `fed` are the tensors that are given, and whose ops are not run."""

    def __init__(self, nodes: Iterable[Message], functions: Collection[str], fed: Collection[Reference]) -> None:
        self._nodes = {node.name: node for node in nodes}
        self._functions, self._fed = functions, fed

    def reference(self, text: str) -> Reference:
        """For `op`, `op:1` or a function's `op:output:0`."""
        name, *output = text.split(":")
        if len(output) < 2:
            return Reference.parse(text)
        node, before = self._node(name), 0
        counts = {} if node.op in self._functions else output_counts(node.op, node.attr)
        for output_name, number in counts.items():
            if output_name == output[0]:
                break
            before += number
        return Reference(name, before + int(output[1]))

    def needed_for(self, results: Iterable[Reference], effects: Iterable[str] = ()) -> dict[str, Op]:
        found: dict[str, Op] = {}
        waiting = [*effects, *(each.op for each in results if each not in self._fed)]
        for name in waiting:  # which grows meanwhile
            if name not in found:
                op = found[name] = self._op(name)
                waiting += [source.op for source in op.inputs if source not in self._fed] + op.controls
        return found

    def _node(self, name: str) -> Message:
        if name not in self._nodes:
            raise CannotRunError(f"it has no op {name}")
        return self._nodes[name]

    def _op(self, name: str) -> Op:
        node = self._node(name)
        inputs = [self.reference(text) for text in node.input if not text.startswith("^")]
        controls = [text[1:] for text in node.input if text.startswith("^") and self._has_effect(text[1:])]
        return Op(name, node.op, node.attr, inputs, controls)

    def _has_effect(self, name: str) -> bool:
        """Waiting matters for an update, and for what says which branch an op is in. Checks and prints are left out."""
        if name not in self._nodes:
            return False
        node = self._nodes[name]
        if node.op == "Identity" and node.input:
            node = self._nodes.get(node.input[0].partition(":")[0], node)
            return node.op in ops.SWITCHES or node.op in MERGES
        return node.op in _WAITED_FOR


def schedule(needed: Mapping[str, Op]) -> Frame:
    frames: dict[tuple[bytes, ...], Frame] = {(): Frame()}
    path_of_results: dict[str, tuple[bytes, ...]] = {}
    for op in _in_order(list(needed.values()), {name: number for number, name in enumerate(needed)}):
        assert isinstance(op, Op)
        path = max((path_of_results.get(name, ()) for name in op.needs), key=len, default=())
        if op.kind in ENTERS:
            inner = (*path, op.attributes["frame_name"].s)
            if inner not in frames:
                frames[inner] = Frame(op.name.rpartition("/")[0] or op.name)
                frames[path].units.append(frames[inner])
            frames[inner].enters.append(op)
            path_of_results[op.name] = inner
            continue
        frames[path].units.append(op)
        path_of_results[op.name] = path[:-1] if op.kind in EXITS else path
        if op.kind in EXITS:
            frames[path].exits.append(op)
    for frame in frames.values():
        makers = {name: number for number, unit in enumerate(frame.units) for name in results_of(unit)}
        frame.units = _in_order(frame.units, makers)
        handed_on = set(frame.handed_on)  # which must be taken before this iteration replaces them
        frame.units.sort(key=lambda unit: not (isinstance(unit, Op) and handed_on.intersection(unit.needs)))
    return frames[()]


def results_of(unit: Op | Frame) -> list[str]:
    return [each.name for each in unit.exits] if isinstance(unit, Frame) else [unit.name]


def _in_order(units: Sequence[Op | Frame], makers: Mapping[str, int]) -> list[Op | Frame]:
    """Each after those that it needs, except where a loop closes."""

    def closes_loop(number: int) -> bool:
        unit = units[number]
        return isinstance(unit, Op) and unit.kind in NEXT_ITERATIONS

    def sources(number: int) -> list[int]:
        found = (makers[name] for name in units[number].needs if name in makers)
        return [source for source in found if not closes_loop(source)]

    return [units[number] for number in dataflow_order(range(len(units)), sources)]
