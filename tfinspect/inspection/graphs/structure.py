"""`graph`: a model's structure, from a graph file or a Keras file."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tfinspect.formats import storage
from tfinspect.formats.protos import Message, declared_shape
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.clutter import forward_results
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.inspection.filters import require_match
from tfinspect.inspection.graphs.graph_computation import FED, public_signatures
from tfinspect.inspection.graphs.mistakes import find_mistakes
from tfinspect.inspection.graphs.model_file import Layer, Opened, Tensor, tensor_at
from tfinspect.model import dtypes
from tfinspect.model.displayed import Displayed
from tfinspect.model.findings import Problem
from tfinspect.model.names import select

_SCOPE_DEPTH = 3


class Signature(NamedTuple):
    name: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


class Scope(NamedTuple):
    name: str
    ops: int
    parameters: int
    clutter: bool  # nothing in it is part of the forward computation


@dataclass(frozen=True, repr=False)
class Structure(Displayed):
    view = "tfinspect.views.structure:structure_page"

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


def graph(path: storage.PathLike, *, match: str | Sequence[str] = ()) -> Structure:
    """Describe a model's structure and its mistakes. `match` keeps only some scopes and layers."""
    opened = Opened(path)
    structure = Structure(
        path=opened.model.origin,
        nodes=opened.node_count,
        functions=0,
        parameters=sum(opened.weights.values()),
        op_counts=dict(Counter(each.op for each in opened.layers).most_common()),
        inputs=(),
        outputs=(),
        signatures=(),
        scopes=(),
        layers=tuple(opened.layers),
        findings=tuple(find_mistakes(opened)),
    )
    if opened.graph:
        structure = _with_graph(structure, opened.graph, opened.weights)
    return _matching(structure, match) if match else structure


def _matching(structure: Structure, match: str | Sequence[str]) -> Structure:
    layers = tuple(each for each in structure.layers if select([each.name, *each.variables], match))
    scopes = tuple(each for each in structure.scopes if select([each.name], match))
    names = [name for each in structure.layers for name in (*each.variables, each.name) if name]
    names += [each.name for each in structure.scopes]
    require_match("--match", match, names, "layer, weight or scope", structure.path)
    return replace(structure, layers=layers, scopes=scopes)


def _with_graph(structure: Structure, graph: MetaGraph, weights: dict[str, int]) -> Structure:
    flat, definition = graph.flat, graph.meta.graph_def
    saving = flat.downstream(flat.upstream(flat.nodes_of(ops.RESTORES)))  # all that takes the Saver's file name
    results = [node for node in forward_results(flat, graph.backward) if node not in saving]
    results = [node for node in results if flat.inputs[node] and flat.ops[node] != "ReadVariableOp"]
    forward = flat.upstream(results)
    fed = [node for node in flat.index.values() if flat.ops[node] in FED and node in forward and flat.consumers[node]]
    computed = flat.downstream(fed) if fed else forward
    return replace(
        structure,
        functions=len(definition.library.function),
        op_counts=dict(Counter(node.op for node in definition.node).most_common()),
        inputs=tuple(tensor_at(flat, node) for node in fed),
        outputs=tuple(tensor_at(flat, node) for node in results if node in computed and flat.names[node] in flat.index),
        signatures=tuple(
            Signature(name, _tensors(each.inputs), _tensors(each.outputs)) for name, each in public_signatures(graph)
        ),
        scopes=tuple(_scopes(graph, weights, forward)),
    )


def _tensors(infos: Message) -> dict[str, Tensor]:
    return {
        key: Tensor(info.name, dtypes.name_of(info.dtype), declared_shape(info.tensor_shape))
        for key, info in sorted(infos.items())
    }


def _scopes(graph: MetaGraph, weights: dict[str, int], forward: set[int]) -> Iterator[Scope]:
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
