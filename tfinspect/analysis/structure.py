"""`graph`: a model's structure, from a graph file or a Keras file."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tfinspect.analysis import mistakes
from tfinspect.core import dtypes
from tfinspect.core.errors import InputError, UsageError
from tfinspect.core.findings import Problem
from tfinspect.core.model import Model, Variable
from tfinspect.core.names import not_found, select
from tfinspect.core.tensors import Shape
from tfinspect.dataflow import ops
from tfinspect.dataflow.clutter import forward_results
from tfinspect.dataflow.describe import Graph
from tfinspect.dataflow.forward import trace_forward
from tfinspect.formats import storage
from tfinspect.formats.graphs import read_graph
from tfinspect.formats.protos import declared_shape
from tfinspect.formats.stores import open_keras_file
from tfinspect.render.displayed import Displayed
from tfinspect.restoring.hints import Hints
from tfinspect.restoring.match.matcher import match as match_models

_SCOPE_DEPTH = 3
_FED = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})


class Tensor(NamedTuple):
    name: str
    op: str
    shape: Shape | None  # where the file records it


class Signature(NamedTuple):
    name: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


class Scope(NamedTuple):
    name: str
    ops: int
    parameters: int
    clutter: bool  # nothing in it is part of the forward computation


class Layer(NamedTuple):
    number: int
    name: str
    op: str
    activation: str
    shape: Shape | None  # of its result
    inputs: tuple[int, ...]  # the numbers of the layers that feed it
    variables: dict[str, Shape | None]


@dataclass(frozen=True, repr=False)
class Structure(Displayed):
    view = "tfinspect.render.structure:structure_page"

    path: str
    nodes: int  # in the top-level GraphDef; for a Keras file, the steps of its forward computation
    functions: int
    parameters: int
    op_counts: dict[str, int]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    signatures: tuple[Signature, ...]
    scopes: tuple[Scope, ...]  # each after the one that holds it
    layers: tuple[Layer, ...]
    findings: tuple[Problem, ...]


@dataclass(frozen=True, repr=False)
class Neighbours(Displayed):
    view = "tfinspect.render.structure:neighbours_page"

    node: Tensor
    producers: tuple[tuple[int, Tensor], ...]  # each with its distance, and after the one that it feeds
    consumers: tuple[tuple[int, Tensor], ...]


@dataclass(frozen=True, repr=False)
class GraphDiff(Displayed):
    view = "tfinspect.render.structure:graph_diff_page"

    a: str
    b: str
    added: tuple[str, ...]  # weights
    removed: tuple[str, ...]
    ambiguous: tuple[str, ...]
    renamed: dict[str, str]  # from A's name to B's
    reshaped: dict[str, tuple[Shape | None, Shape | None]]
    forward_ops: dict[str, tuple[int, int]]  # those whose counts differ
    nodes: tuple[int, int]


class _Opened:
    """A model with its wiring, and the graph behind it unless it is from a Keras file."""

    def __init__(self, path: storage.PathLike) -> None:
        self.graph: Graph | None = None
        if (store := open_keras_file(storage.as_path(path))) is None:
            self.graph = Graph(read_graph(storage.as_path(path)))
            self.model = self.graph.model if self.graph.variable_nodes else _frozen(self.graph)
            self._nodes = dict(zip(self.graph.flat.names, range(len(self.graph.flat)), strict=True))
            return
        from tfinspect.layers.stored import stored_keras_model

        self.keras = stored_keras_model(store)
        self.model = self.keras.model
        if self.model.wiring is None:
            raise InputError(f"{store.path} does not record how its layers are connected. `tfinspect ls` lists them.")

    def tensor(self, node: int) -> Tensor:
        assert self.graph
        flat = self.graph.flat
        recorded, declared = flat.attr(node, "_output_shapes"), flat.attr(node, "shape")
        shapes = (
            [declared.shape]
            if flat.ops[node] in ops.VARIABLES and declared is not None
            else [
                *(recorded.list.shape if recorded is not None else ()),
                *([declared.shape] if declared is not None else ()),
            ]
        )
        return Tensor(flat.names[node], flat.ops[node], declared_shape(shapes[0]) if shapes else None)

    def layers(self) -> Iterator[Layer]:
        variables = self.model.variables
        for number, step in enumerate(self.model.wiring.steps if self.model.wiring else ()):
            shapes = [
                self.tensor(self._nodes[name]).shape
                for name in step.names
                if self.graph and self.graph.flat.ops[self._nodes[name]] not in ("Reshape", "Squeeze")
            ]
            own = {name: variables[name].shape for _, name in step.weights if name in variables}
            name = step.names[0] if step.names else next((weight.rpartition("/")[0] for weight in own), "")
            yield Layer(
                number,
                name,
                step.op,
                step.activation,
                next((shape for shape in shapes if shape is not None), None),
                tuple(source for _, source in step.inputs),
                own,
            )

    def findings(self) -> list[Problem]:
        found = list(mistakes.model_mistakes(self.model))
        if self.graph is None:
            training = self.keras.training_config + json.dumps(self.keras.config.get("compile_config"))
            return [*found, *mistakes.keras_mistakes(self.model, self.keras.config, training)]
        if not self.graph.variable_nodes or self.graph.meta.object_graph_def.nodes:  # no key depends on these names
            found = [each for each in found if each.kind == "stacked_linear"]
        return [*found, *mistakes.graph_mistakes(self.graph, any(each.kind == "built_twice" for each in found))]


def _frozen(graph: Graph) -> Model:
    """A graph without variables has its weights as constants."""
    flat, variables, nodes = graph.flat, {}, {}
    for node in flat.nodes_of(frozenset({"Const"})):
        value = flat.attr(node, "value")
        if (
            value is not None
            and value.tensor.tensor_shape.dim
            and dtypes.is_float(dtype := dtypes.name_of(value.tensor.dtype))
        ):
            nodes[node] = flat.names[node]
            variables[nodes[node]] = Variable(nodes[node], declared_shape(value.tensor.tensor_shape), dtype)
    return Model(graph.path, variables, trace_forward(flat, graph.backward, nodes, set()))


def _weights(model: Model) -> dict[str, int]:
    return {
        name: math.prod(max(length, 0) for length in each.shape or ())
        for name, each in model.variables.items()
        if each.is_parameter
    }


def graph(path: storage.PathLike, *, match: str | Sequence[str] = ()) -> Structure:
    """Describe a model's structure and its mistakes. `match` keeps only some scopes and layers."""
    opened = _Opened(path)
    weights, all_layers = _weights(opened.model), list(opened.layers())
    layers = tuple(each for each in all_layers if select([each.name, *each.variables], match))
    counts = dict(Counter(each.op for each in all_layers).most_common())
    structure = Structure(
        opened.model.origin,
        len(all_layers),
        0,
        sum(weights.values()),
        counts,
        (),
        (),
        (),
        (),
        layers,
        tuple(opened.findings()),
    )
    if opened.graph is None:
        return structure
    flat, meta = opened.graph.flat, opened.graph.meta
    saving = flat.downstream(
        flat.upstream(flat.nodes_of(ops.RESTORES))
    )  # all that has to do with the Saver's file name
    results = [node for node in forward_results(flat, opened.graph.backward) if node not in saving]
    results = [node for node in results if flat.inputs[node] and flat.ops[node] != "ReadVariableOp"]
    forward = flat.upstream(results)
    fed = [node for node in flat.index.values() if flat.ops[node] in _FED and node in forward and flat.consumers[node]]
    computed = flat.downstream(fed) if fed else forward
    return replace(
        structure,
        nodes=len(meta.graph_def.node),
        functions=len(meta.graph_def.library.function),
        op_counts=dict(Counter(node.op for node in meta.graph_def.node).most_common()),
        inputs=tuple(map(opened.tensor, fed)),
        outputs=tuple(opened.tensor(node) for node in results if node in computed and flat.names[node] in flat.index),
        signatures=tuple(_signatures(opened.graph)),
        scopes=tuple(scope for scope in _scopes(opened.graph, weights, forward) if select([scope.name], match)),
    )


def _signatures(graph: Graph) -> Iterator[Signature]:
    for name, signature in sorted(graph.meta.signature_def.items()):
        if not name.startswith("__saved_model"):
            sides = (signature.inputs, signature.outputs)
            yield Signature(
                name,
                *(
                    {
                        key: Tensor(info.name, dtypes.name_of(info.dtype), declared_shape(info.tensor_shape))
                        for key, info in sorted(side.items())
                    }
                    for side in sides
                ),
            )


def _scopes(graph: Graph, weights: dict[str, int], forward: set[int]) -> Iterator[Scope]:
    counts: Counter[tuple[str, ...]] = Counter()
    sizes: Counter[tuple[str, ...]] = Counter()
    useful: set[tuple[str, ...]] = set()
    inner: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)

    def scopes_of(name: str) -> list[tuple[str, ...]]:
        parts = tuple(name.split("/")[:-1][:_SCOPE_DEPTH])
        return [
            parts[:length]
            for length in range(1, len(parts) + 1)
            if "/".join(parts[:length]) not in graph.variable_nodes
        ]

    for name, node in graph.flat.index.items():
        for scope in (scopes := scopes_of(name)):
            inner[scope[:-1]] += [scope] * (scope not in counts)
            counts[scope] += 1
        useful.update(scopes if node in forward else ())
    for name, size in weights.items():
        sizes.update(dict.fromkeys(scopes_of(name), size))
    stack = inner[()][::-1]
    while stack:
        scope = stack.pop()
        if scope in useful or sizes[scope]:
            stack += [each for each in inner[scope][::-1] if each in useful or sizes[each]]
        yield Scope("/".join(scope), counts[scope], sizes[scope], scope not in useful and not sizes[scope])


def follow(path: storage.PathLike, node: str, *, depth: int = 2) -> Neighbours:
    """What feeds one node, and what it feeds, so many steps away."""
    opened = _Opened(path)
    if opened.graph:
        flat = opened.graph.flat
        names, sources, users, tensor = flat.index, flat.inputs, flat.consumers, opened.tensor
    else:
        assert opened.model.wiring
        layers = list(opened.layers())
        names, sources, users = (
            {each.name: each.number for each in layers},
            opened.model.wiring.producers,
            opened.model.wiring.consumers,
        )

        def tensor(node: int) -> Tensor:
            return Tensor(layers[node].name, layers[node].op, None)

    start = names.get(node.removesuffix(":0"))
    if start is None:
        raise UsageError(not_found(node, names, opened.model.origin))

    def walk(neighbours: Sequence[Sequence[int]]) -> Iterator[tuple[int, Tensor]]:
        stack, seen = [(1, each) for each in reversed(neighbours[start])], {start}
        while stack:
            distance, current = stack.pop()
            yield distance, tensor(current)
            if distance < depth and current not in seen:
                stack += [(distance + 1, each) for each in reversed(neighbours[current])]
            seen.add(current)

    return Neighbours(tensor(start), tuple(walk(sources)), tuple(walk(users)))


def compare_graphs(a: storage.PathLike, b: storage.PathLike) -> GraphDiff:
    """How B differs from A: its weights, paired as a restore would need, and its forward ops."""
    sides = _Opened(a), _Opened(b)
    old, new = (side.model for side in sides)
    matching = match_models(new, old, Hints())
    weights, doubted = _weights(new), {name for names in matching.doubts.values() for name in names}
    counts = [Counter(op for each in side.layers() for op in (each.op, each.activation) if op) for side in sides]
    nodes = [len(side.graph.meta.graph_def.node) if side.graph else len(list(side.layers())) for side in sides]
    return GraphDiff(
        a=old.origin,
        b=new.origin,
        added=tuple(name for name in weights if name not in matching.evidence and name not in matching.doubts),
        removed=tuple(name for name in _weights(old) if name not in matching.taken and name not in doubted),
        ambiguous=tuple(name for name in weights if name in matching.doubts),
        renamed={theirs: mine for mine in weights if (theirs := matching.counterpart(mine)) and theirs != mine},
        reshaped={
            mine: (old.variables[theirs].shape, new.variables[mine].shape)
            for mine, theirs in matching.reshaped.items()
            if mine in weights
        },
        forward_ops={
            op: (counts[0][op], counts[1][op]) for op in sorted(counts[0] | counts[1]) if counts[0][op] != counts[1][op]
        },
        nodes=(nodes[0], nodes[1]),
    )
