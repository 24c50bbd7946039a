"""A flat graph that keeps what matching has no use for: predicates, loop conditions, and which output is which."""

import copy
from collections import defaultdict
from collections.abc import Iterable

from tfinspect.formats.protos import Message
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph

SWITCHES = frozenset({"Switch", "RefSwitch"})
_LIST_STRIDE = 10_000  # keeps apart the items of outputs that are lists


class OutputNumbers:
    """Function bodies name an op's outputs. This numbers them alike in all the graphs that share it."""

    def __init__(self, definitions: Iterable[Message]) -> None:
        self._places: dict[str, dict[str, int]] = defaultdict(dict)
        for each in definitions:
            self._places[each.name] = {output.name: place for place, output in enumerate(each.output_arg)}

    def renumber(self, function: Message) -> None:
        kinds = {node.name: node.op for node in function.node_def}
        for node in function.node_def:
            node.input[:] = [self._numbered(reference, kinds) for reference in node.input]
        for name in function.ret:
            function.ret[name] = self._numbered(function.ret[name], kinds)

    def _numbered(self, reference: str, kinds: dict[str, str]) -> str:
        name, *output = reference.split(":")
        if len(output) != 2 or name not in kinds or not output[1].isdecimal():
            return reference
        places = self._places[kinds[name]]
        place, item = places.setdefault(output[0], len(places)), int(output[1][:9])
        return f"{name}:{place + item * (_LIST_STRIDE if len(places) > 1 else 1)}"


class ExactGraph(FlatGraph):
    """Its top-level nodes have the same numbers as in the plain flat graph."""

    def __init__(self, graph: Message, numbers: OutputNumbers) -> None:
        if graph.library.function:
            graph = copy.deepcopy(graph)
            for function in graph.library.function:
                numbers.renumber(function)
        self.fetchable = set(range(len(graph.node)))
        """The top-level nodes and the results of top-level calls."""
        super().__init__(graph)

    def tensor(self, reference: str) -> int | None:
        name, _, number = reference.partition(":")
        if name not in self.index:
            return None
        return self._output(self.index[name], int(number[:9]) if number.isdecimal() else 0)

    def _output(self, node: int, number: int) -> int:
        if number and self.ops[node] in SWITCHES:
            outputs = self._outputs.setdefault(node, {})
            if number not in outputs:
                outputs[number] = self.add(f"{self.names[node]}:{number}", ops.OUTPUT, [node])
                self.output_number[outputs[number]] = number
            return outputs[number]
        return super()._output(node, number)

    def _inline(self, call: int, name: str, arguments: list[int], callers: tuple[str, ...]) -> list[int]:
        results = super()._inline(call, name, arguments, callers)
        if call in self.fetchable:
            self.fetchable.update([self._output(call, number) for number in range(len(results))])
        if self.ops[call] in ops.BRANCHES:
            return [self._guard(call, "Branch", *each, self.inputs[call][:1]) for each in enumerate(results)]
        condition = self.attr(call, "cond") if self.ops[call] in ops.WHILES else None
        if condition is None or condition.func.name not in self._functions or condition.func.name in callers:
            return results
        goes_on = super()._inline(call, condition.func.name, arguments, callers)
        return [
            result if self.origin(result, ops.COPIES) == given else self._guard(call, "While", number, result, goes_on)
            for number, (result, given) in enumerate(zip(results, arguments, strict=False))
        ]

    def _guard(self, call: int, op: str, number: int, result: int, predicate: list[int]) -> int:
        return self.add(f"{self.names[call]}:{number}", op, [result, *predicate])

    def _mark_loops(self) -> None:
        """TensorFlow 1's control flow stays as it is."""
