"""The exact forward computation of a TensorFlow graph."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from tfinspect.formats.protos import Message
from tfinspect.formats.sniff import blaming
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.clutter import backward_nodes
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.inspection.graphs.computation import OUTPUT, Computation, Op, input_port
from tfinspect.inspection.graphs.exact_graph import SWITCHES, ExactGraph, OutputNumbers
from tfinspect.inspection.graphs.op_settings import Settings
from tfinspect.model.description import Role
from tfinspect.model.names import scope_and_leaf, split_counter
from tfinspect.model.wiring import reachable
from tfinspect.model.words import some

FED = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
_COPIES = frozenset(op for op in ops.COPIES if not op.endswith(("Switch", "Enter", "Exit", "NextIteration")))
_STORED = ops.VARIABLES | {"Const"}
_OUTPUTS = frozenset({ops.OUTPUT})
_KINDS = {op: kind for op, kind in ops.CANONICAL.items() if op != "SelectV2"} | dict.fromkeys(ops.VARIABLES, "Variable")
_UNORDERED = ops.COMMUTATIVE - {"Merge"}
_SPELLING_OF_SUMS = ("N", "data_format")  # what AddN and BiasAdd have beyond Add
_CLUTTER_SOURCES = ops.RESTORES | frozenset(
    "IsVariableInitialized VarIsInitializedOp TensorListPushBack OptionalFromValue OptionalNone StackPush "
    "StackPushV2 ShardedFilename".split()
)
"""All that follows from these serves restoring, initializing or gradients."""
_PYTHON_CALLS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/|_grad/|gradient_tape/")
_STRING = 7  # in the DataType enum


def graph_computations(graphs: Sequence[MetaGraph]) -> list[Computation]:
    """The graphs are read together, since only one of them may hold the definitions of their ops."""
    definitions = [each for graph in graphs for each in graph.meta.meta_info_def.stripped_op_list.op]
    numbers = OutputNumbers(definitions)
    computations = []
    for graph in graphs:
        with blaming(graph.path):
            flat = ExactGraph(graph.meta.graph_def, numbers)
            computations.append(_Reader(graph, flat, Settings(graph.meta.graph_def, definitions)).read())
    return computations


def public_signatures(graph: MetaGraph) -> list[tuple[str, Message]]:
    return [each for each in sorted(graph.meta.signature_def.items()) if not each[0].startswith("__saved_model")]


def _surely_backward(flat: ExactGraph) -> set[int]:
    """A tensor of ones may be taken for the start of backpropagation, so a second sign is required."""
    kinds = frozenset(op for op in set(flat.ops) if ops.is_gradient(op) or ops.is_optimizer_update(op))
    named = [node for node, name in enumerate(flat.names) if "grad" in name and _GRADIENT_SCOPE.search(name)]
    return backward_nodes(flat) & flat.downstream([*named, *flat.nodes_of(kinds)])


class _Forward:
    """Tells the forward computation from training clutter. What may be either counts as forward."""

    def __init__(self, graph: MetaGraph, flat: ExactGraph) -> None:
        self._graph, self._flat = graph, flat
        self._backward = _surely_backward(flat)
        self._waited_for = {node for nodes in flat.controls.values() for node in nodes}
        bookkeeping = frozenset(filter(ops.is_bookkeeping, set(flat.ops)))
        self._restoring = flat.downstream(flat.nodes_of(_CLUTTER_SOURCES))
        self._clutter = self._restoring.union(flat.nodes_of(bookkeeping))

    @cached_property
    def ends(self) -> list[int]:
        """The results that exist only to be fetched."""
        flat = self._flat
        return [
            node
            for node in sorted(flat.fetchable - self._clutter - self._waited_for)
            if all(flat.ops[user] in ops.SHAPE_ONLY and user in self._backward for user in flat.consumers[node])
            and not self._is_passed_on(node)
            and not (node in self._backward and (flat.ops[node] in _COPIES or _GRADIENT_SCOPE.search(flat.names[node])))
        ]

    def predictions(self) -> set[int]:
        """What follows from both the data and the weights, whatever takes it."""
        flat, variables = self._flat, self._graph.model.variables
        weights = [
            node
            for name, node in self._graph.variable_nodes.items()
            if name not in variables or variables[name].is_parameter
        ]
        data = [
            node
            for node in flat.fetchable - flat.upstream(flat.nodes_of(ops.RESTORES))
            if flat.ops[node] in FED or not (flat.inputs[node] or flat.ops[node] in _STORED | {"NoOp"})
        ]
        found = flat.downstream(data or weights) & flat.downstream(weights or data) & flat.fetchable
        return {node for node in found - self._clutter - self._backward if not self._is_by_product(node)}

    def state_updates(self, forward: set[int]) -> Iterator[int]:
        """Updates that are part of the model, such as a recurrent state's or a batch norm's."""
        flat, variables = self._flat, self._graph.model.variables
        kinds = frozenset(
            op for op in set(flat.ops) if op in ops.UPDATES or ("Scatter" in op and ops.is_bookkeeping(op))
        )
        others = self._backward | self._restoring | set(self._graph.initializers.values())
        for node in flat.nodes_of(kinds):
            if node not in others and len(flat.inputs[node]) > 1:
                target, value = (flat.origin(flat.inputs[node][place]) for place in (0, -1))
                variable = variables.get(flat.names[target])
                is_state = target in forward and variable is not None and variable.role == Role.WEIGHT
                is_loading = flat.ops[node] in ops.ASSIGNS and flat.ops[value] in FED
                if not forward or (is_state and not is_loading):
                    yield node

    def _is_by_product(self, node: int) -> bool:
        """Whether it may exist for gradients alone, as a shape or a function's further result does."""
        flat = self._flat
        is_spare = node in flat.output_number and self._backward.issuperset(flat.consumers[node])
        return is_spare or flat.ops[node] in ops.SHAPE_ONLY or self._is_passed_on(node)

    def _is_passed_on(self, node: int) -> bool:
        """Whether it only hands on a stored or fed value."""
        flat = self._flat
        is_lone_constant = flat.ops[node] == "Const" and not flat.consumers[node]
        return flat.ops[flat.origin(node, _COPIES)] in _STORED | FED and not is_lone_constant


class _Reader:
    def __init__(self, graph: MetaGraph, flat: ExactGraph, settings: Settings) -> None:
        self._graph, self._flat, self._settings = graph, flat, settings
        self._computation = Computation()
        self._origins: dict[int, int] = {}

    def read(self) -> Computation:
        flat = self._flat
        declared = dict(self._declared_outputs())
        forward = _Forward(self._graph, flat)
        is_export = bool(self._graph.meta.object_graph_def.nodes)
        ends = [] if is_export else forward.ends
        operands = [self._operands(node) for node in range(len(flat))]
        sources = [[source for _, source in each] for each in operands]
        results = {
            self._origin(node) for node in (*declared.values(), *ends, *([] if is_export else forward.predictions()))
        }
        kept = reachable(results, sources)
        kept |= reachable(forward.state_updates(kept), sources)
        nodes = sorted(node for node in kept if flat.ops[node] != "Const" or node in results)
        numbers = {node: number for number, node in enumerate(nodes)}
        for node in nodes:
            self._computation.add(self._op(node, operands[node], numbers))
        for node in ends:
            op = self._computation.ops[numbers[self._origin(node)]]
            op.handle = op.handle or split_counter(scope_and_leaf(flat.names[node])[1])[0]
        for name, node in declared.items():
            self._computation.add(Op(name, OUTPUT, {}, [(input_port(0), numbers[self._origin(node)])], name))
        self._note_unseen(nodes)
        return self._computation

    def _declared_outputs(self) -> Iterator[tuple[str, int]]:
        for name, signature in public_signatures(self._graph):
            for key, output in sorted(signature.outputs.items()):
                sparse = output.coo_sparse
                references = [output.name, sparse.values_tensor_name, sparse.indices_tensor_name]
                references += [part.name for part in output.composite_tensor.components]
                for number, node in enumerate(map(self._flat.tensor, filter(None, references))):
                    if node is not None:
                        yield f"{name}/{key}" + f":{number}" * bool(number), node

    def _origin(self, node: int) -> int:
        """The node behind any copies, remembered so that a long chain of them is walked once."""
        flat, passed = self._flat, {}
        while node not in self._origins and node not in passed and flat.ops[node] in _COPIES and flat.inputs[node]:
            passed[node] = node
            node = flat.inputs[node][0]
        origin = self._origins.get(node, node)
        self._origins.update(dict.fromkeys(passed, origin))
        return origin

    def _operands(self, node: int) -> list[tuple[str, int]]:
        flat = self._flat
        element = flat.attr(node, "T") if flat.ops[node] in ("Add", "AddV2") else None
        unordered = self._kind(node) in _UNORDERED and (element is None or element.type != _STRING)
        operands = [
            (input_port(number, unordered), self._origin(each)) for number, each in enumerate(flat.inputs[node])
        ]
        # In TensorFlow 1's control flow, an op without inputs belongs to a branch by a control edge alone.
        pivots = map(self._origin, flat.controls.get(node, ()))
        return operands + [("when", each) for each in pivots if flat.ops[flat.origin(each, _OUTPUTS)] in SWITCHES]

    def _kind(self, node: int) -> str:
        op = self._flat.ops[node]
        layout = self._flat.attr(node, "data_format") if op == "BiasAdd" else None
        return op if layout is not None and layout.s != b"NHWC" else _KINDS.get(op, op)

    def _op(self, node: int, operands: list[tuple[str, int]], numbers: dict[int, int]) -> Op:
        flat = self._flat
        op = Op(flat.names[node], self._kind(node))
        if flat.ops[node] == ops.OUTPUT:
            op.kind, op.settings = "Result", {"number": str(flat.output_number[node])}
        elif flat.protos[node] is not None:
            settings = self._settings.of(flat.protos[node])
            op.settings = {key: settings[key] for key in settings if op.kind != "Add" or key not in _SPELLING_OF_SUMS}
        if flat.ops[node] in FED:
            op.handle = scope_and_leaf(op.name)[1]
        for port, source in operands:
            if source in numbers:
                op.inputs.append((port, numbers[source]))
            else:
                self._fold_constant(op, port, source, numbers)
        return op

    def _fold_constant(self, op: Op, port: str, constant: int, numbers: dict[int, int]) -> None:
        value = self._flat.attr(constant, "value")
        key, text = "constant" if port == "inputs" else port, "" if value is None else self._settings.text(value)
        op.settings[key] = " and ".join(sorted([op.settings[key], text])) if key in op.settings else text
        op.inputs += [(when, numbers[pivot]) for when, pivot in self._operands(constant) if pivot in numbers]

    def _note_unseen(self, nodes: list[int]) -> None:
        flat, path = self._flat, self._graph.path
        if not nodes:
            self._computation.unseen.append(f"{path} has no signature or result to compare.")
        if python := [flat.names[node] for node in nodes if flat.ops[node] in _PYTHON_CALLS]:
            self._computation.unseen.append(f"The Python code behind {some(python)} is not in the file.")
