"""A GraphDef as plain lists, with every function call, branch and loop body inlined and every tensor a node.

It holds the whole file, with its gradients and its Saver. A node's number is also its id in the `Graph`.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from tfinspect.formats.graphs import GraphFile
from tfinspect.formats.protos import AttributeReader, Attributes, CompactGraph, Message
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.outputs import OutputNumbers
from tfinspect.model.errors import FormatError, LimitError
from tfinspect.model.walks import consumers_of, dataflow_order, reachable

MAX_NODES = 2_000_000  # after inlining
_LONG_WALK = 16  # is remembered, so that long chains cost linear time
_LONGEST_PREFIX = 200
_RESOURCE = 20  # in the DataType enum
_NO_ATTRIBUTES: Attributes = {}


class FlatGraph:
    def __init__(self, file: GraphFile) -> None:
        self.names: list[str] = []
        self.ops: list[str] = []
        self.inputs: list[list[int]] = []
        self.attributes: list[Attributes] = []
        """Nodes with the same attributes share one mapping."""
        self.controls: dict[int, list[int]] = {}
        """What must run before a node. A call waits for its whole body."""
        self.conditions: dict[int, list[int]] = {}
        """The predicate of each switch, branch and loop."""
        self.when_true: set[tuple[int, int]] = set()
        """The nodes and positions that take a Switch's second output. `inputs` has the Switch for both."""
        self.output_number: dict[int, int] = {}
        """For each OUTPUT node."""
        self.index: dict[str, int] = {}
        """Top-level nodes by name."""
        self.call_results: set[int] = set()
        """The further results of top-level calls, which can be fetched like top-level nodes."""

        graph = CompactGraph.FromString(file.graph_def)
        functions = [type(each).FromString(each.SerializeToString()) for each in graph.library.function]
        self.functions: dict[str, Message] = {function.signature.name: function for function in functions}
        self.size = len(graph.node)
        """Of the top level."""
        self._numbers = OutputNumbers(file.meta.meta_info_def.stripped_op_list.op)
        self._reader = AttributeReader()
        self._outputs: dict[int, dict[int, int]] = {}
        self._shortcuts: dict[tuple[int, frozenset[str]], int] = {}
        self._calls: deque[tuple[int, tuple[str, ...]]] = deque()
        self._expandable = ops.CALLS | ops.BRANCHES | ops.WHILES | self.functions.keys() | {"IdentityN"}
        self._add_scope(graph.node, "", self.index, ())
        self.top_level_ops = self.ops[: self.size]
        """As the file has them, before any call is replaced."""
        _require_room(len(self) + self._inlined_size())
        while self._calls:
            self._expand(*self._calls.popleft())
        self._mark_old_control_flow()
        self._shortcuts.clear()
        del self._reader

    def __len__(self) -> int:
        return len(self.ops)

    def attr(self, node: int, name: str) -> Message:
        """The attribute, or None."""
        return self.attributes[node].get(name)

    def origin(self, node: int, through: frozenset[str] = ops.LOOKED_THROUGH) -> int:
        """Where a value comes from, behind reads and identities."""
        passed: dict[int, None] = {}
        while self.ops[node] in through and self.inputs[node] and node not in passed:  # a file may hold a cycle
            passed[node] = None
            node = self._shortcuts.get((node, through), self.inputs[node][0])
        if len(passed) > _LONG_WALK:
            self._shortcuts.update({(each, through): node for each in passed})
        return node

    def tensor(self, reference: str) -> int | None:
        """The node behind a top-level tensor's name, such as `call:1`, if anything computes or takes it."""
        name, _, number = reference.partition(":")
        node = self.index.get(name)
        if node is None or not number.isdecimal() or not int(number[:9]):
            return node
        return self._outputs.get(node, {}).get(int(number[:9]), node)

    def nodes_of(self, kinds: Iterable[str]) -> list[int]:
        return sorted(node for op in kinds for node in self._by_op.get(op, ()))

    def nodes_where(self, is_wanted: Callable[[str], bool]) -> list[int]:
        """The nodes whose op passes a test."""
        return self.nodes_of(filter(is_wanted, self._by_op))

    @cached_property
    def _by_op(self) -> Mapping[str, list[int]]:
        nodes: dict[str, list[int]] = {op: [] for op in set(self.ops)}
        for node, op in enumerate(self.ops):
            nodes[op].append(node)
        return nodes

    @cached_property
    def consumers(self) -> list[list[int]]:
        return consumers_of(self.inputs)

    def upstream(self, start: Iterable[int]) -> set[int]:
        return reachable(start, self.inputs)

    def downstream(self, start: Iterable[int]) -> set[int]:
        return reachable(start, self.consumers)

    def downstream_by_value(self, start: Iterable[int]) -> set[int]:
        """Not past an op that takes only a tensor's shape."""
        consumers = [() if op in ops.SHAPE_ONLY else users for op, users in zip(self.ops, self.consumers, strict=True)]
        return reachable(start, consumers)

    def _add(self, name: str, op: str, inputs: list[int]) -> int:
        self.names.append(name)
        self.ops.append(op)
        self.inputs.append(inputs)
        self.attributes.append(_NO_ATTRIBUTES)
        return len(self.ops) - 1

    def _add_scope(
        self, nodes: Sequence[Message], prefix: str, local: dict[str, int], callers: tuple[str, ...]
    ) -> Callable[[str], int]:
        """Add the nodes of a graph or function body, and return how to look a tensor's name up among them."""
        first = len(self)
        _require_room(first + len(nodes))
        references = []
        for number, proto in enumerate(nodes, first):
            name = proto.name
            local[name] = number
            self.names.append(prefix + name)
            self.ops.append(sys.intern(proto.op))
            self.attributes.append(self._reader.read(proto))
            references.append(proto.input[:])
        self.inputs += references  # each list of names becomes a list of numbers

        def tensor(reference: str) -> int:
            return self._output(*self._source(reference, local))

        for node, inputs in enumerate(references, first):
            try:
                inputs[:] = [local[reference] for reference in inputs]
            except KeyError:  # a later output, or a control input
                inputs[:] = self._linked(node, inputs, local)
            if self.ops[node] in self._expandable:
                self._calls.append((node, callers))
        return tensor

    def _linked(self, node: int, references: Sequence[str], local: Mapping[str, int]) -> list[int]:
        inputs: list[int] = []
        for reference in references:
            if reference.startswith("^"):
                if reference[1:] in local:
                    self.controls.setdefault(node, []).append(local[reference[1:]])
                continue
            source, number = self._source(reference, local)
            if number and self.ops[source] in ops.SWITCHES:
                self.when_true.add((node, len(inputs)))
            inputs.append(self._output(source, number))
        return inputs

    def _source(self, reference: str, local: Mapping[str, int]) -> tuple[int, int]:
        """The node and the number of the output in `node`, `node:1` or a function's `node:name:0`."""
        if reference in local:
            return local[reference], 0
        name, *output = reference.split(":")
        if name not in local or not (output[-1].isdecimal() and len(output[-1]) < 10):
            raise FormatError(f"an op takes the input {reference}, which the graph does not have")
        node, item = local[name], int(output[-1])
        return node, self._numbers.number(self.ops[node], output[0], item) if len(output) > 1 else item

    def _output(self, node: int, number: int) -> int:
        if number == 0 or self.ops[node] in ops.SWITCHES:
            return node
        outputs = self._outputs.setdefault(node, {})
        if number not in outputs:
            outputs[number] = self._add(f"{self.names[node]}:{number}", ops.OUTPUT, [node])
            self.output_number[outputs[number]] = number
        return outputs[number]

    def _inlined_size(self) -> int:
        """How many nodes the pending calls will add at least, found without making them."""
        numbers = {name: number for number, name in enumerate(self.functions)}
        bodies = [function.node_def for function in self.functions.values()]

        def callees(calls: Iterable[tuple[str, Attributes]]) -> list[int]:
            called = (self._called(op, attributes) for op, attributes in calls)
            return [numbers[name] for names in called if numbers.keys() >= set(names) for name in names]

        outermost = callees((self.ops[call], self.attributes[call]) for call, _ in self._calls)
        inner = [
            callees((node.op, self._reader.read(node)) for node in body if node.op in self._expandable)
            for body in bodies
        ]
        sizes = [0] * len(bodies)
        for number in dataflow_order(outermost, inner.__getitem__):
            sizes[number] = min(MAX_NODES, len(bodies[number]) + sum(sizes[each] for each in inner[number]))
        return sum(sizes[number] for number in outermost)

    def _expand(self, call: int, callers: tuple[str, ...]) -> None:
        """Replace a call by its body. One whose function is absent or recursive stays an opaque op."""
        op, arguments = self.ops[call], self.inputs[call]
        bodies = self._called(op, self.attributes[call])
        if not all(self._can_inline(name, callers) for name in bodies):
            return
        if op == "IdentityN":
            results = arguments
        elif op in ops.BRANCHES:
            results = self._inline_branches(call, bodies, callers)
        elif op in ops.WHILES:
            results = self._inline_loop(call, bodies[0], callers)
        else:
            results = self._inline(call, bodies[0], arguments, callers)
        if call < self.size:
            self.call_results.update(self._output(call, number) for number in range(1, len(results)))
        for number, node in {0: call, **self._outputs.get(call, {})}.items():
            self.inputs[node] = results[number : number + 1]
            self.ops[node] = "Identity" if self.inputs[node] else "NoOp"

    def _can_inline(self, name: str, callers: tuple[str, ...]) -> bool:
        return name in self.functions and name not in callers

    def _called(self, op: str, attributes: Attributes) -> list[str]:
        if op in self.functions:
            return [op]
        if op == "IdentityN":
            return []
        if "branches" in attributes:
            return [function.name for function in attributes["branches"].list.func] or [""]
        names = ["f"] if op in ops.CALLS else ["body"] if op in ops.WHILES else ["then_branch", "else_branch"]
        return [attributes[name].func.name if name in attributes else "" for name in names]

    def _inline(self, call: int, name: str, arguments: list[int], callers: tuple[str, ...]) -> list[int]:
        function = self.functions[name]
        bound = {formal.name: actual for formal, actual in zip(function.signature.input_arg, arguments, strict=False)}
        first = len(self)
        tensor = self._add_scope(function.node_def, f"{self.names[call][-_LONGEST_PREFIX:]}/", bound, (*callers, name))
        self.controls.setdefault(call, []).extend(range(first, len(self)))
        returned = {entry.key: entry.value for entry in function.ret}
        return [tensor(returned.get(output.name, ":")) for output in function.signature.output_arg]

    def _inline_branches(self, call: int, bodies: list[str], callers: tuple[str, ...]) -> list[int]:
        predicate, arguments = self.inputs[call][:1], self.inputs[call][1:]
        branches = [self._inline(call, name, arguments, callers) for name in bodies]
        merges = [self._add(self.names[call], "Merge", list(either)) for either in zip(*branches, strict=False)]
        self.conditions.update(dict.fromkeys(merges, predicate))
        return merges

    def _inline_loop(self, call: int, body: str, callers: tuple[str, ...]) -> list[int]:
        function = self.functions[body]
        returned = {entry.key: entry.value for entry in function.ret}
        handed_on = [returned.get(output.name) for output in function.signature.output_arg]
        arguments, loops = [], {}
        for number, (formal, initial) in enumerate(zip(function.signature.input_arg, self.inputs[call], strict=False)):
            if formal.type != _RESOURCE and handed_on[number : number + 1] != [formal.name]:
                initial = loops[number] = self._add(self.names[call], ops.LOOP, [initial])
            arguments.append(initial)
        results = self._inline(call, body, arguments, callers)
        for number, loop in loops.items():
            self.inputs[loop] += results[number : number + 1]
        condition = self.attr(call, "cond")
        if condition is not None and self._can_inline(condition.func.name, callers):
            goes_on = self._add(
                self.names[call], "LoopCond", self._inline(call, condition.func.name, arguments, callers)
            )
            self.conditions.update({loop: [goes_on] for loop in loops.values()})
        return results

    def _mark_old_control_flow(self) -> None:
        """Give TensorFlow 1's branches and loops the same form as inlined ones."""
        for node in self.nodes_of(ops.SWITCHES):
            self.conditions[node] = self.inputs[node][1:]
            del self.inputs[node][1:]
        for node in self.nodes_of({"Merge", "RefMerge"}):
            self.inputs[node].sort(key=lambda source: self.ops[source].endswith("NextIteration"))
            if len(self.inputs[node]) == 2 and self.ops[self.inputs[node][1]].endswith("NextIteration"):
                self.ops[node] = ops.LOOP
        for node in self.nodes_of({"Exit", "RefExit"}):
            loop = self.origin(node, ops.COPIES)
            if self.ops[loop] == ops.LOOP:
                self.conditions[node] = self.conditions.get(self.inputs[node][0], [])
                self.inputs[node] = self.inputs[loop][1:]
        del self._by_op


def _require_room(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise LimitError(f"with its functions inlined it has over {MAX_NODES:,} nodes")
