"""Tell what each node of a TensorFlow graph is for: predicting, scoring predictions, or neither.

Gradients, savers, initializers and summaries are no part of the forward computation. What may be either counts as
forward, so that no difference between two models is overlooked.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tfinspect.frameworks.graphs import ops
from tfinspect.model.description import Role
from tfinspect.model.walks import reachable

if TYPE_CHECKING:
    from tfinspect.frameworks.graphs.meta_graph import MetaGraph

_STORED = ops.VARIABLES | {"Const"}
_CLUTTER_SOURCES = ops.RESTORES | frozenset(
    "IsVariableInitialized VarIsInitializedOp TensorListPushBack OptionalFromValue OptionalNone StackPush "
    "StackPushV2 ShardedFilename".split()
)
"""All that follows from these serves restoring, initializing or gradients."""
_SCORES = ops.REDUCTIONS | frozenset(
    "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits CTCLoss CTCLossV2 Equal InTopK InTopKV2".split()
)
_LOSS_ARITHMETIC = ops.LOOKED_THROUGH | frozenset(
    "Add AddV2 AddN Sub Mul Neg RealDiv DivNoNan Select SelectV2 Merge".split()
)
_PLUMBING = ops.SWITCHES | ops.SHAPE_ONLY
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/|_grad/|gradient_tape/")
_LOSS_HOPS = 12


class Purposes:
    def __init__(self, meta: MetaGraph) -> None:
        self._meta, self._flat = meta, meta.flat
        flat = meta.flat
        # A tensor of ones may be taken for the start of backpropagation, so a second sign is required.
        signs = flat.nodes_where(lambda op: ops.is_gradient(op) or ops.is_optimizer_update(op))
        signs += [node for node in meta.backward if _GRADIENT_SCOPE.search(flat.names[node])]
        self._backward = meta.backward & flat.downstream(signs)
        self._restoring = flat.downstream(flat.nodes_of(_CLUTTER_SOURCES))
        self._clutter = self._restoring.union(flat.nodes_where(ops.is_bookkeeping))
        self._is_export = bool(meta.meta.object_graph_def.nodes)

    @cached_property
    def declared(self) -> dict[str, int]:
        """The results of the signatures, as `signature/key`."""
        found = {}
        for name, signature in self._meta.signatures:
            for key, output in sorted(signature.outputs.items()):
                sparse = output.coo_sparse
                references = [output.name, sparse.values_tensor_name, sparse.indices_tensor_name]
                references += [part.name for part in output.composite_tensor.components]
                for number, node in enumerate(map(self._flat.tensor, filter(None, references))):
                    if node is not None:
                        found[f"{name}/{key}:{number}".removesuffix(":0")] = node
        return found

    @cached_property
    def served(self) -> list[int]:
        """In a TF2 SavedModel, the results of the default signature, and of each other that uses further weights."""
        flat, parameters = self._flat, self._meta.parameters
        by_signature: dict[str, list[int]] = {}
        for name, node in self.declared.items() if self._is_export else ():
            by_signature.setdefault(name.rpartition("/")[0], []).append(node)
        results, used = [], set[int]()
        for name in sorted(by_signature, key=lambda name: name != "serving_default"):
            if weights := (parameters.keys() & flat.upstream(by_signature[name])) - used:
                results += by_signature[name]
                used |= weights
        return results

    @cached_property
    def ends(self) -> list[int]:
        """The results that exist only to be fetched. In a TF2 SavedModel only the signatures count."""
        flat = self._flat
        if self._is_export:
            return []
        waited_for = {node for needs in (flat.controls, flat.conditions) for nodes in needs.values() for node in nodes}
        measured = (source for node in flat.nodes_of(ops.SHAPE_ONLY) for source in flat.inputs[node])
        unused = {node for node, users in enumerate(flat.consumers) if not users}.union(measured)
        return [node for node in sorted(unused - self._clutter - waited_for) if self._is_end(node)]

    @cached_property
    def results(self) -> set[int]:
        """The ends, and whatever else follows from both the data and the weights."""
        flat, weights = self._flat, self._weights
        found = {*self.declared.values(), *self.ends}
        if self._is_export:
            return found
        computed = flat.downstream(weights or self._data)
        computed &= self._from_data if self._data else computed
        computed -= self._clutter | self._backward
        return found.union(node for node in computed if self._is_fetchable(node) and not self._is_by_product(node))

    def updates(self, forward: set[int]) -> Iterator[int]:
        """The writes that are part of the model: to a recurrent state, a batch norm's statistics or a lookup table."""
        flat, variables = self._flat, self._meta.model.variables
        writes = flat.nodes_where(lambda op: op in ops.UPDATES or ("Scatter" in op and ops.is_bookkeeping(op)))
        computed = self._from_data | flat.downstream(self._weights)
        others = set(self._meta.initializers.values())
        for node in writes + flat.nodes_of(ops.TABLE_FILLS):
            if node in others or node in self._restoring or node in self._backward or len(flat.inputs[node]) < 2:
                continue
            target, value = flat.origin(flat.inputs[node][0]), flat.origin(flat.inputs[node][-1])
            variable = variables.get(flat.names[target])
            is_state = flat.ops[node] in ops.TABLE_FILLS or (variable is not None and variable.role == Role.WEIGHT)
            is_loading = flat.ops[node] in ops.ASSIGNS and (flat.ops[value] in ops.FED or value not in computed)
            if not forward or (target in forward and is_state and not is_loading):
                yield node

    @cached_property
    def outputs(self) -> list[int]:
        """What the model predicts: its signatures' results, or the ends that are no losses or metrics."""
        if self.declared:
            return list(dict.fromkeys(self.declared.values()))
        scores = set(self.scores)
        return [node for node in self._model_ends if node not in scores and (node in self._from_data or not self._data)]

    @cached_property
    def scores(self) -> list[int]:
        """The ends that are losses or metrics."""
        return [node for node in self._model_ends if self._is_score(node)]

    @cached_property
    def _model_ends(self) -> list[int]:
        """Those that follow from the weights' values, without the plumbing of branches and loops."""
        flat = self._flat
        computed = flat.downstream_by_value(self._weights or self._data) if self.ends else set()
        ends = (node for node in self.ends if node in computed)
        return [node for node in ends if flat.ops[flat.origin(node, ops.PLAIN_COPIES)] not in _PLUMBING]

    @cached_property
    def layers(self) -> set[int]:
        """The nodes of the layers that have weights."""
        wiring = self._meta.wiring
        return {node for index in wiring.weighted for node in wiring.steps[index].nodes}

    @cached_property
    def scoring(self) -> set[int]:
        """The nodes that take labels, which are data that no layer sees, and those that take no data at all."""
        flat = self._flat
        seen = flat.upstream(self.layers) | flat.downstream(self.layers)
        batches = [user for reader in flat.nodes_of(ops.READERS) for user in flat.consumers[reader]]
        sources = [*self._data, *(node for node in batches if node in flat.output_number)]
        labelled = flat.downstream(node for node in sources if node not in seen)
        return labelled | (flat.downstream(self._weights) - self._from_data)

    @cached_property
    def _weights(self) -> list[int]:
        variables = self._meta.model.variables
        parameters = self._meta.parameters
        return [node for node, name in parameters.items() if variables[name].is_parameter]

    @cached_property
    def _data(self) -> list[int]:
        flat = self._flat
        file_names = flat.upstream(flat.nodes_of(ops.RESTORES))
        kinds = set(flat.ops) - _STORED - {"NoOp"}
        sources = [node for node in range(flat.size) if not flat.inputs[node] and flat.ops[node] in kinds]
        sources += flat.nodes_of(ops.FED)
        return [node for node in dict.fromkeys(sources) if node not in file_names and node < flat.size]

    @cached_property
    def _from_data(self) -> set[int]:
        return self._flat.downstream(self._data)

    def _is_fetchable(self, node: int) -> bool:
        return node < self._flat.size or node in self._flat.call_results

    def _is_end(self, node: int) -> bool:
        flat = self._flat
        is_measured_only = all(
            flat.ops[user] in ops.SHAPE_ONLY and user in self._backward for user in flat.consumers[node]
        )
        if not is_measured_only or not self._is_fetchable(node) or self._is_passed_on(node):
            return False
        is_gradient = flat.ops[node] in ops.PLAIN_COPIES or _GRADIENT_SCOPE.search(flat.names[node])
        return not (node in self._backward and is_gradient)

    def _is_score(self, end: int) -> bool:
        """Whether a result sums up or compares what the model predicts, against labels or for an optimizer."""
        flat = self._flat
        if end not in self.scoring and not self._backward:
            return False
        return any(flat.ops[node] in _SCORES for node in reachable([end], self._loss_terms, _LOSS_HOPS))

    @cached_property
    def _loss_terms(self) -> list[Sequence[int]]:
        flat, layers = self._flat, self.layers
        return [
            sources if flat.ops[node] in _LOSS_ARITHMETIC and node not in layers else ()
            for node, sources in enumerate(flat.inputs)
        ]

    def _is_by_product(self, node: int) -> bool:
        """Whether it may exist for gradients alone, as a shape or a function's further result does."""
        flat = self._flat
        is_spare = node in flat.output_number and self._backward.issuperset(flat.consumers[node])
        return is_spare or flat.ops[node] in ops.SHAPE_ONLY or self._is_passed_on(node)

    def _is_passed_on(self, node: int) -> bool:
        """Whether it only hands on a stored or fed value."""
        flat = self._flat
        is_lone_constant = flat.ops[node] == "Const" and not flat.consumers[node]
        origin = flat.ops[flat.origin(node, ops.PLAIN_COPIES)]
        return (origin in _STORED or origin in ops.FED) and not is_lone_constant
