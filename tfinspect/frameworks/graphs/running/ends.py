"""Where data enters a graph, how its switches are set for inference, and which of its results are predictions."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from tfinspect.formats.protos import Message, declared_shape
from tfinspect.formats.slices import decode_name
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.idioms import Simplified
from tfinspect.frameworks.graphs.lookups import integers
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.frameworks.graphs.running.schedule import Reference
from tfinspect.model import dtypes
from tfinspect.model.recording import Input
from tfinspect.model.tensors import Shape

_PARSERS = frozenset({"ParseExample", "ParseExampleV2"})
_DECISIONS = frozenset({"ArgMax", "ArgMin", "TopKV2", "Multinomial"})
_FOR_TRAINING = re.compile("train|phase", re.IGNORECASE)
_FOR_INFERENCE = re.compile(r"(^|[_/])(test|infer|eval|predict)", re.IGNORECASE)
_ON_THE_WAY_TO_A_MASK = ops.LOOKED_THROUGH | {"Add", "AddV2", "Sub", "Merge"}
_ELEMENTWISE = frozenset({"Cast", "Add", "AddV2", "Sub", "Mul", "RealDiv"})
_MOST_BATCHES = 3
_NEARBY = 12  # ops between a rate and its mask


def signature_of(meta: MetaGraph) -> str | None:
    """The default one or else, among those whose inputs are best known, the one with fewest: training takes labels."""

    def rank(item: tuple[str, Message]) -> tuple[bool, bool, bool, int]:
        name, inputs = item[0], list(item[1].inputs.values())
        is_open = any(each.tensor_shape.unknown_rank for each in inputs)
        return name not in ("predict", "serving_default"), not inputs, is_open, 0 if is_open else len(inputs)

    usable = [item for item in meta.signatures if any(each.name for each in item[1].outputs.values())]
    return min(usable, key=rank)[0] if usable else None


def outputs_of(meta: MetaGraph) -> dict[str, Reference]:
    """Those of its signature or, without one, what it predicts and what it hands to its losses."""
    if (name := signature_of(meta)) is not None:
        outputs = sorted(meta.meta.signature_def[name].outputs.items())
        return {key: Reference.parse(each.name) for key, each in outputs if each.name}
    flat, purposes = meta.flat, meta.purposes
    decided = flat.downstream(flat.nodes_of(_DECISIONS))
    last_layers = _last(meta)
    decided -= flat.upstream(last_layers)  # a choice in the middle of a model is part of it
    scored = flat.downstream(purposes.scoring & purposes.results) | decided
    handed_on = {source for node in scored & purposes.results for source in flat.inputs[node]} - scored
    after_layers = flat.downstream_by_value(last_layers) if last_layers else purposes.results
    predicted = [node for node in purposes.outputs if node in after_layers and node not in scored]
    predicted += sorted(handed_on & purposes.results & after_layers)
    # The last layers count too, unless they only lead to one prediction, as logits do to a softmax.
    chosen = flat.upstream(purposes.outputs) - flat.upstream(purposes.scores) - decided
    predicted += [node for node in last_layers if node not in chosen or not predicted]
    top_level = (flat.names[node] for node in predicted if flat.names[node].partition(":")[0] in flat.index)
    return {name: Reference.parse(name) for name in top_level}


def _last(meta: MetaGraph) -> list[int]:
    """The results of the layers that feed no other, and that are not a stray second use of an inner layer's weights."""
    wiring = meta.wiring
    inner = wiring.upstream(source for index in wiring.weighted for source in wiring.producers[index])
    last = [index for index in wiring.weighted if index not in inner]
    own = []
    for index in last:
        uses = {use for use, _ in wiring.uses[wiring.steps[index].weights[0][1]]}
        if not uses & inner or uses & wiring.upstream(wiring.producers[index]):
            own.append(index)
    return [node for index in own or last if (node := wiring.steps[index].nodes[-1]) not in meta.purposes.scoring]


class Entrances:
    def __init__(self, meta: MetaGraph, nodes: dict[str, Message]) -> None:
        self._meta, self._flat, self._nodes = meta, meta.flat, nodes
        declared = (each for _, signature in meta.signatures for each in sorted(signature.inputs.items()))
        self.keys = {key: Reference.parse(tensor.name) for key, tensor in declared if tensor.name}
        """What the signatures call their inputs, and the parsers their features."""
        self.sparse: dict[Reference, tuple[Reference, Reference]] = {}
        """For the values of a sparse feature, its indices and its shape."""
        for node in nodes.values():
            if node.op in _PARSERS:
                self._add_features(node)

    def _add_features(self, parser: Message) -> None:
        """A parser gives the indices, the values and the shapes of its sparse features, and then the dense ones."""
        flat, sparse = self._flat, len(parser.attr["sparse_types"].list.type)
        constants = (flat.attr(flat.origin(source), "value") for source in flat.inputs[flat.index[parser.name]][2:])
        names = [decode_name(text) for value in constants if value is not None for text in value.tensor.string_val]
        outputs = [*range(sparse, 2 * sparse), *range(3 * sparse, 3 * sparse + len(parser.attr["Tdense"].list.type))]
        for name, output in zip(names, outputs, strict=False):
            self.keys.setdefault(name, Reference(parser.name, output))
        for number in range(sparse):
            indices, values, shape = (Reference(parser.name, number + part * sparse) for part in range(3))
            self.sparse[values] = indices, shape

    def find(self, outputs: Iterable[Reference], given: Iterable[Reference]) -> dict[Reference, Input]:
        """Placeholders, and the results of the queues, datasets and parsers that the outputs depend on."""
        found, optional, cut = {}, {}, set(given)
        waiting = list(dict.fromkeys(outputs))
        seen = set(waiting)
        for reference in waiting:  # which grows meanwhile
            node = self._nodes.get(reference.op)
            if node is None:
                continue
            if node.op == "PlaceholderWithDefault" and reference not in cut:
                optional[reference] = self._input(node, reference)
            elif reference in cut or node.op in ops.FED or node.op in ops.READERS or self._is_parsed(node, cut):
                values = next((each for each in self.sparse if reference in self.sparse[each]), reference)
                found[values] = self._input(node, values)
                continue
            sources = [Reference.parse(text) for text in node.input if not text.startswith("^")]
            waiting += [source for source in sources if source not in seen]
            seen.update(sources)
        has_data = any(each.shape != () for each in found.values())
        for reference, each in optional.items():
            if each.setting is not None or (each.shape != () and not has_data):
                found[reference] = each
        order = {name: number for number, name in enumerate(self._nodes)}
        return dict(sorted(found.items(), key=lambda item: (order[item[0].op], item[0].output)))

    def _is_parsed(self, node: Message, given: set[Reference]) -> bool:
        """Serialized examples cannot be made up, so their features are fed unless the examples are given."""
        if node.op not in _PARSERS:
            return False
        before = self._flat.upstream(self._flat.inputs[self._flat.index[node.name]])
        return not any(self._flat.index.get(each.op) in before for each in given)

    def _input(self, node: Message, reference: Reference) -> Input:
        shape, dtype = self._form(node, reference.output)
        names = [key for key, each in self.keys.items() if each == reference]
        name = names[0] if names else f"{reference.op}:{reference.output}".removesuffix(":0")
        is_scalar = node.op in ops.FED and not shape
        return Input(name, shape, dtype, self._setting(node, dtype) if is_scalar else None)

    def _form(self, node: Message, output: int) -> tuple[Shape | None, str]:
        attributes = node.attr
        if node.op in ops.FED:
            return self._shape_of_placeholder(node), dtypes.name_of(attributes["dtype"].type)
        if node.op in _PARSERS:
            sparse = list(attributes["sparse_types"].list.type)
            if output < 3 * len(sparse):
                return (-1,), dtypes.name_of(sparse[output % len(sparse)])
            output -= 3 * len(sparse)
            shape, dtype = _listed(attributes["dense_shapes"], attributes["Tdense"], output)
            return None if shape is None else (-1, *shape), dtype
        if node.op.startswith("Iterator"):
            return _listed(attributes["output_shapes"], attributes["output_types"], output)
        if node.op in ops.READERS:
            queue = self._flat.origin(self._flat.inputs[self._flat.index[node.name]][0])
            shape, dtype = _listed(self._flat.attr(queue, "shapes"), attributes["component_types"], output)
            is_batch = shape is not None and ("Many" in node.op or "UpTo" in node.op)
            return (-1, *shape) if shape is not None and is_batch else shape, dtype
        return None, dtypes.name_of(attributes["T"].type) if "T" in attributes else ""

    def _shape_of_placeholder(self, node: Message) -> Shape | None:
        """Before TensorFlow 1.2, a shape that is not fully known was written as that of a scalar."""
        shape = declared_shape(node.attr["shape"].shape) if "shape" in node.attr else None
        recorded = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else []
        if not shape and recorded:
            shape = declared_shape(recorded[0])
        if not shape or shape[-1] < 0:
            taken = self._shape_taken_from(self._flat.index[node.name])
            return taken if taken and (not shape or len(shape) == len(taken)) else shape
        return shape

    def _shape_taken_from(self, start: int) -> Shape | None:
        """As the first layer or reshape after it shows."""
        flat, waiting = self._flat, [start]
        for node in islice(waiting, _NEARBY):  # which grows meanwhile
            for user in (user for user in flat.consumers[node] if flat.inputs[user][0] == node):
                op, operand = flat.ops[user], flat.origin(flat.inputs[user][-1])
                kernel = self._meta.form_of(operand)[0] if operand in self._meta.parameters else None
                if kernel and op in ("MatMul", "Conv2D"):
                    return (-1,) * (len(kernel) - 1) + (kernel[-2],)
                if op == "Reshape" and len(lengths := integers(flat, operand)) > 1 and min(lengths[1:]) > 0:
                    return lengths
                if op in ops.PLAIN_COPIES or op in _ELEMENTWISE:
                    waiting.append(user)
        return None

    def likely_batches(self) -> list[int]:
        """A graph that leaves its batch open may still have one built in, as in a cell's first state."""
        flat = self._flat
        forward = flat.upstream(self._meta.purposes.layers) - self._meta.backward
        lengths: Counter[int] = Counter()
        for node in forward:
            if flat.ops[node] == "Const" and len(shape := self._meta.form_of(node)[0] or ()) == 2:
                lengths[shape[0]] += node not in self._meta.parameters
            elif flat.ops[node] in ("Fill", "Reshape") and flat.inputs[node]:
                shape_node = flat.origin(flat.inputs[node][flat.ops[node] == "Reshape"])
                first_part = flat.inputs[shape_node][0] if flat.inputs[shape_node] else shape_node
                lengths.update(integers(flat, first_part)[:1])
        return [length for length, times in lengths.most_common(_MOST_BATCHES + 1) if length > 0 and times]

    def _setting(self, node: Message, dtype: str) -> bool | float | None:
        if (rate := self._rates.get(node.name)) is not None:
            return rate
        if dtype == "bool" or dtypes.is_integer(dtype):
            if _FOR_TRAINING.search(node.name):
                return False
            if dtype == "bool" and _FOR_INFERENCE.search(node.name):
                return True
        return False if dtype == "bool" and node.op != "PlaceholderWithDefault" else None

    @cached_property
    def _rates(self) -> dict[str, float]:
        """For each placeholder that sets a dropout, the value that keeps everything. Its name may say the opposite."""
        flat, rates = self._flat, {}
        for mask in set(Simplified(flat, self._meta.backward).dropouts.values()):
            waiting = [(source, not flat.ops[mask].startswith("Greater")) for source in flat.inputs[mask]]
            for node, is_share_kept in waiting:  # which grows meanwhile
                if flat.ops[node] in ops.FED:
                    rates[flat.names[node]] = float(is_share_kept)
                elif flat.ops[node] in _ON_THE_WAY_TO_A_MASK and len(waiting) < _NEARBY * 2:
                    for position, source in enumerate(flat.inputs[node]):
                        is_subtracted = flat.ops[node] == "Sub" and position == 1
                        waiting.append((source, is_share_kept != is_subtracted))
        return rates


def _listed(shapes: Message, types: Message, output: int) -> tuple[Shape | None, str]:
    listed = [] if shapes is None else list(shapes.list.shape)
    shape = declared_shape(listed[output]) if 0 <= output < len(listed) else None
    return shape, dtypes.name_of(types.list.type[output]) if 0 <= output < len(types.list.type) else ""
