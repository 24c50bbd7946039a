"""Read the forward computation of a TensorFlow graph as a `Graph`.

Copies and reads are looked through, and constants become settings of the ops that take them.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING

from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.settings import Settings
from tfinspect.model.graph import OUTPUT, UNORDERED, VARIABLE, Graph, Node, input_port
from tfinspect.model.names import scope_and_leaf, split_counter
from tfinspect.model.walks import reachable
from tfinspect.model.words import shape_text, some

if TYPE_CHECKING:
    from tfinspect.frameworks.graphs.meta_graph import MetaGraph

Operands = list[tuple[str, int]]

_KINDS = {op: kind for op, kind in ops.CANONICAL.items() if op != "SelectV2"} | dict.fromkeys(ops.VARIABLES, VARIABLE)
_IN_ANY_ORDER = ops.COMMUTATIVE - {"Merge"}
_SPELLINGS = {"Add": ("N", "data_format"), "Gather": ("dtype", "Tparams", "Tindices", "Taxis", "validate_indices")}
"""The attributes that only some spellings of an op have."""
_PYTHON_CALLS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
_STRING = 7  # in the DataType enum
_port = cache(input_port)


def read_forward_graph(meta: MetaGraph) -> Graph:
    return _Reader(meta).read()


class _Reader:
    """Ids past the flat graph's own stand for the second output of a Switch, and then for declared results."""

    def __init__(self, meta: MetaGraph) -> None:
        self._meta, self._flat = meta, meta.flat
        self._settings = Settings(meta.flat.functions, meta.meta.meta_info_def.stripped_op_list.op)
        self._weights = meta.variable_holders
        self._origins: dict[int, int] = {}
        self._nodes: dict[int, Node] = {}
        self._shared: dict[object, Mapping[str, str]] = {}

    def read(self) -> Graph:
        flat, purposes = self._flat, self._meta.purposes
        self._add_with_sources(purposes.results)
        updates = list(purposes.updates(set(self._nodes)))
        self._add_with_sources(updates)
        for named in (*filter(self._nodes.__contains__, flat.nodes_of(ops.FED)), *purposes.ends):
            self._give_handle(self._origin(named), named)
        needed = [*map(self._origin, {*purposes.outputs, *purposes.layers})]
        needed += [node for node in updates if flat.ops[node] in ops.TABLE_FILLS]
        for number, (name, result) in enumerate(purposes.declared.items(), 2 * len(flat)):
            self._nodes[number] = Node(name, OUTPUT, {}, ((_port(0), self._origin(result)),), handle=name)
            needed.append(number)
        sources = {number: [source for _, source in node.inputs] for number, node in self._nodes.items()}
        training = frozenset(self._nodes.keys() - reachable(filter(sources.__contains__, needed), sources))
        losses = training & purposes.scoring if training else training
        nodes = dict(sorted(self._nodes.items()))
        return Graph(nodes, self._unseen(), training, losses, is_frozen=self._meta.is_frozen)

    def _add_with_sources(self, results: Iterable[int]) -> None:
        waiting = list(map(self._origin, results))
        while waiting:
            number = waiting.pop()
            if number not in self._nodes:
                self._nodes[number] = node = self._node(number)
                waiting += [source for _, source in node.inputs]

    def _give_handle(self, number: int, named: int) -> None:
        """By the name of the node that is fed or fetched, unless that is only its op's."""
        leaf = scope_and_leaf(self._flat.names[named])[1]
        is_generated = split_counter(leaf)[0].lower() in (self._flat.ops[named].lower(), self._nodes[number].op.lower())
        if not is_generated and not self._nodes[number].handle:
            handle = leaf if self._flat.ops[named] in ops.FED else split_counter(leaf)[0]
            self._nodes[number] = self._nodes[number]._replace(handle=handle)

    def _source(self, node: int, position: int) -> int:
        source = self._flat.inputs[node][position]
        return source + len(self._flat) if (node, position) in self._flat.when_true else source

    def _origin(self, node: int) -> int:
        """The node behind any copies, remembered so that a long chain of them is walked once."""
        flat, passed = self._flat, {}
        while node < len(flat.ops) and flat.ops[node] in ops.PLAIN_COPIES and flat.inputs[node] and node not in passed:
            passed[node] = node
            node = self._origins.get(node) or self._source(node, 0)
        if len(passed) > 2:
            self._origins.update(dict.fromkeys(passed, node))
        return node

    def _node(self, number: int) -> Node:
        flat = self._flat
        if number >= len(flat.ops):
            switch = number - len(flat)
            return Node(f"{flat.names[switch]}:1", "Result", {"number": "1"}, ((_port(0), switch),))
        name = flat.names[number]
        if number in self._weights:
            return Node(name, VARIABLE, self._weight_settings(number), (), (self._weights[number],))
        kind = self._kind(number)
        inputs, constants = [], []
        for port, source in self._operands(number, kind):
            if source < len(flat.ops) and flat.ops[source] == "Const" and source not in self._weights:
                value = flat.attr(source, "value")
                constants.append((port, "" if value is None else self._settings.text(value)))
                inputs += self._pivots(source)
            else:
                inputs.append((port, source))
        return Node(name, kind, self._own_settings(number, kind, tuple(constants)), tuple(inputs))

    def _kind(self, node: int) -> str:
        op = self._flat.ops[node]
        if op == ops.OUTPUT:
            return "Result"
        layout = self._flat.attr(node, "data_format") if op == "BiasAdd" else None
        return op if layout is not None and layout.s != b"NHWC" else _KINDS.get(op, op)

    def _operands(self, node: int, kind: str) -> Operands:
        flat = self._flat
        in_any_order = kind in _IN_ANY_ORDER and getattr(flat.attr(node, "T"), "type", None) != _STRING
        operands = [
            (UNORDERED if in_any_order else _port(position), self._origin(self._source(node, position)))
            for position in range(len(flat.inputs[node]))
        ]
        if node in flat.conditions:
            operands += [("condition", self._origin(each)) for each in flat.conditions[node]]
        return operands + self._pivots(node)

    def _pivots(self, node: int) -> Operands:
        """In TensorFlow 1's control flow, an op without inputs belongs to a branch by a control edge alone."""
        flat = self._flat
        if node not in flat.controls:
            return []
        pivots = map(self._origin, flat.controls[node])
        return [("when", each) for each in pivots if flat.ops[each % len(flat)] in ops.SWITCHES]

    def _weight_settings(self, node: int) -> Mapping[str, str]:
        shape, dtype = form = self._meta.form_of(node)
        if form not in self._shared:
            self._shared[form] = {"dtype": dtype, "shape": shape_text(shape)}
        return self._shared[form]

    def _own_settings(self, node: int, kind: str, constants: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
        """Most nodes are like many others, and share their settings."""
        flat = self._flat
        if flat.ops[node] == ops.OUTPUT:
            return {"number": str(flat.output_number[node])}
        key = flat.ops[node], id(flat.attributes[node]), constants
        if key not in self._shared:
            settings = self._settings.of(flat.ops[node], flat.attributes[node])
            for name in _SPELLINGS.get(kind, ()):
                settings.pop(name, None)
            for port, text in constants:
                name = "constant" if port == UNORDERED else port
                settings[name] = " and ".join(sorted([settings[name], text])) if name in settings else text
            if kind == "Gather" and settings.get(_port(2)) == "0":  # the axis, which ResourceGather leaves out
                del settings[_port(2)]
            self._shared[key] = settings
        return self._shared[key]

    def _unseen(self) -> tuple[str, ...]:
        if not self._nodes:
            return (f"{self._meta.path} has no signature or result to compare.",)
        if python := [node.name for node in self._nodes.values() if node.op in _PYTHON_CALLS]:
            return (f"The Python code behind {some(sorted(python))} is not in the file.",)
        return ()
