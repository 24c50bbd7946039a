"""A graph as plain lists, with every function call, branch and loop body inlined and every tensor a node."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from tfinspect.formats.protos import Message
from tfinspect.frameworks.graphs import ops
from tfinspect.model.errors import FormatError, LimitError
from tfinspect.model.wiring import consumers_of, reachable

MAX_NODES = 2_000_000  # after inlining
_LONG_WALK = 16  # is remembered, so that long chains cost linear time
_RESOURCE = 20  # in the DataType enum
_NAMED_OUTPUTS = {"batch_mean": 1, "batch_variance": 2, "output_true": 1, "indices": 1, "backprop": 1}


class FlatGraph:
    def __init__(self, graph: Message) -> None:
        self.names: list[str] = []
        self.ops: list[str] = []
        self.inputs: list[list[int]] = []
        self.protos: list[Message] = []
        self.controls: dict[int, list[int]] = {}
        self.output_number: dict[int, int] = {}  # for each OUTPUT node
        self._outputs: dict[int, dict[int, int]] = {}
        self._shortcuts: dict[tuple[int, frozenset[str]], int] = {}
        self._functions = {function.signature.name: function for function in graph.library.function}
        self._calls: deque[tuple[int, tuple[str, ...]]] = deque()
        self.index: dict[str, int] = {}  # top-level nodes by name
        self._expandable = ops.CALLS | ops.BRANCHES | ops.WHILES | self._functions.keys() | {"IdentityN"}
        self._add_scope(graph.node, "", self.index, ())
        _require_room(len(self) + self._inlined_size())
        while self._calls:
            self._expand(*self._calls.popleft())
        self._mark_loops()
        self._shortcuts.clear()

    def __len__(self) -> int:
        return len(self.ops)

    def add(self, name: str, op: str, inputs: list[int], proto: Message = None) -> int:
        self.names.append(name)
        self.ops.append(op)
        self.inputs.append(inputs)
        self.protos.append(proto)
        return len(self.ops) - 1

    def attr(self, node: int, name: str) -> Message:
        """The attribute, or None. Indexing a proto's map would add it."""
        proto = self.protos[node]
        return proto.attr[name] if proto is not None and name in proto.attr else None

    def origin(self, node: int, through: frozenset[str] = ops.LOOKED_THROUGH) -> int:
        """Where a value comes from, behind reads and identities."""
        passed: dict[int, None] = {}
        while self.ops[node] in through and self.inputs[node] and node not in passed:  # a file may hold a cycle
            passed[node] = None
            node = self._shortcuts.get((node, through), self.inputs[node][0])
        if len(passed) > _LONG_WALK:
            self._shortcuts.update({(each, through): node for each in passed})
        return node

    def nodes_of(self, kinds: frozenset[str]) -> list[int]:
        return [node for node, op in enumerate(self.ops) if op in kinds]

    @cached_property
    def consumers(self) -> list[list[int]]:
        return consumers_of(self.inputs)

    def upstream(self, start: Iterable[int]) -> set[int]:
        return reachable(start, self.inputs)

    def downstream(self, start: Iterable[int]) -> set[int]:
        return reachable(start, self.consumers)

    def _add_scope(
        self, nodes: Sequence[Message], prefix: str, local: dict[str, int], callers: tuple[str, ...]
    ) -> Callable[[str], int]:
        """Add the nodes of a graph or function body, and return how to look a tensor's name up among them."""
        first = len(self)
        _require_room(first + len(nodes))
        protos = list(nodes)
        names = [proto.name for proto in protos]
        local.update(zip(names, range(first, first + len(names)), strict=True))
        self.names += [prefix + name for name in names] if prefix else names
        self.ops += [proto.op for proto in protos]
        self.inputs += [[] for _ in protos]
        self.protos += protos

        def tensor(reference: str) -> int:
            name, *output = reference.split(":")
            if name not in local or (output and not (output[-1].isdecimal() and len(output[-1]) < 10)):
                raise FormatError(f"an op takes the input {reference}, which the graph does not have")
            return self._output(local[name], int(output[-1]) + _NAMED_OUTPUTS.get(output[0], 0) if output else 0)

        for node, proto in enumerate(protos, first):
            inputs = self.inputs[node]
            for reference in proto.input:
                if (source := local.get(reference)) is not None:
                    inputs.append(source)
                elif not reference.startswith("^"):
                    inputs.append(tensor(reference))
                elif reference[1:] in local:
                    self.controls.setdefault(node, []).append(local[reference[1:]])
            if self.ops[node] in self._expandable:
                self._calls.append((node, callers))
        return tensor

    def _output(self, node: int, number: int) -> int:
        if number == 0 or self.ops[node] in ("Switch", "RefSwitch"):
            return node
        outputs = self._outputs.setdefault(node, {})
        if number not in outputs:
            outputs[number] = self.add(f"{self.names[node]}:{number}", ops.OUTPUT, [node])
            self.output_number[outputs[number]] = number
        return outputs[number]

    def _inlined_size(self) -> int:
        """How many nodes the pending calls will add at least, found without making them."""
        numbers = {name: number for number, name in enumerate(self._functions)}
        bodies = [function.node_def for function in self._functions.values()]

        def callees(nodes: Iterable[Message]) -> list[int]:
            calls = (self._called(node) for node in nodes if node.op in self._expandable)
            return [numbers[name] for names in calls if all(map(numbers.__contains__, names)) for name in names]

        outermost, inner = callees(self.protos[call] for call, _ in self._calls), list(map(callees, bodies))
        sizes = [0] * len(bodies)
        for number in dataflow_order(outermost, inner, [""] * len(bodies)):
            sizes[number] = min(MAX_NODES, len(bodies[number]) + sum(sizes[each] for each in inner[number]))
        return sum(sizes[number] for number in outermost)

    def _expand(self, call: int, callers: tuple[str, ...]) -> None:
        """Replace a call by its body. One whose function is absent or recursive stays an opaque op."""
        op, arguments = self.ops[call], self.inputs[call]
        bodies = self._called(self.protos[call])
        if any(name not in self._functions or name in callers for name in bodies):
            return
        if op == "IdentityN":
            results = arguments
        elif op in ops.BRANCHES:
            branches = [self._inline(call, name, arguments[1:], callers) for name in bodies]
            results = [self.add(self.names[call], "Merge", list(either)) for either in zip(*branches, strict=False)]
        elif op in ops.WHILES:
            results = self._inline_loop(call, bodies[0], callers)
        else:
            results = self._inline(call, bodies[0], arguments, callers)
        for number, node in {0: call, **self._outputs.get(call, {})}.items():
            self.inputs[node] = results[number : number + 1]
            self.ops[node] = "Identity" if self.inputs[node] else "NoOp"

    def _called(self, call: Message) -> list[str]:
        op, attrs = call.op, call.attr
        if op in self._functions or op == "IdentityN":
            return [op] if op in self._functions else []
        if "branches" in attrs:
            return [function.name for function in attrs["branches"].list.func] or [""]
        names = ["f"] if op in ops.CALLS else ["body"] if op in ops.WHILES else ["then_branch", "else_branch"]
        return [attrs[name].func.name if name in attrs else "" for name in names]

    def _inline(self, call: int, name: str, arguments: list[int], callers: tuple[str, ...]) -> list[int]:
        function = self._functions[name]
        bound = {formal.name: actual for formal, actual in zip(function.signature.input_arg, arguments, strict=False)}
        first = len(self)
        tensor = self._add_scope(function.node_def, f"{self.names[call][-200:]}/", bound, (*callers, name))
        self.controls.setdefault(call, []).extend(range(first, len(self)))
        return [tensor(function.ret.get(output.name, "")) for output in function.signature.output_arg]

    def _inline_loop(self, call: int, body: str, callers: tuple[str, ...]) -> list[int]:
        function = self._functions[body]
        returned = [function.ret.get(output.name) for output in function.signature.output_arg]
        arguments, loops = [], {}
        for number, (formal, initial) in enumerate(zip(function.signature.input_arg, self.inputs[call], strict=False)):
            if formal.type != _RESOURCE and returned[number : number + 1] != [formal.name]:
                initial = loops[number] = self.add(self.names[call], ops.LOOP, [initial])
            arguments.append(initial)
        results = self._inline(call, body, arguments, callers)
        for number, loop in loops.items():
            self.inputs[loop] += results[number : number + 1]
        return results

    def _mark_loops(self) -> None:
        """Give TensorFlow 1's loops the same form as inlined ones."""
        for node in self.nodes_of(frozenset({"Switch", "RefSwitch"})):
            del self.inputs[node][1:]
        for node in self.nodes_of(frozenset({"Merge", "RefMerge"})):
            self.inputs[node].sort(key=lambda source: self.ops[source].endswith("NextIteration"))
            if len(self.inputs[node]) == 2 and self.ops[self.inputs[node][1]].endswith("NextIteration"):
                self.ops[node] = ops.LOOP
        for node in self.nodes_of(frozenset({"Exit", "RefExit"})):
            loop = self.origin(node, ops.COPIES)
            if self.ops[loop] == ops.LOOP:
                self.inputs[node] = self.inputs[loop][1:]


def _require_room(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise LimitError(f"with its functions inlined it has over {MAX_NODES:,} nodes")


def dataflow_order(nodes: Sequence[int], inputs: Sequence[Sequence[int]], kinds: Sequence[str]) -> list[int]:
    """These nodes and their sources, each after its inputs except where an input closes a loop."""
    order = []
    seen = bytearray(len(inputs))
    for start in nodes:
        stack = [start]
        while stack:
            node = stack.pop()
            if node < 0:
                order.append(~node)
            elif not seen[node]:
                seen[node] = 1
                stack.append(~node)
                stack += inputs[node][:1] if kinds[node] == ops.LOOP else inputs[node][::-1]
    return order
