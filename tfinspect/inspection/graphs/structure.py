"""`graph`: a model's structure, from a graph file or a Keras file."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tfinspect.formats import storage
from tfinspect.formats.protos import Message, declared_shape
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.inspection.filters import require_match
from tfinspect.inspection.graphs.layers import Layer, layers_of
from tfinspect.inspection.graphs.mistakes import find_mistakes
from tfinspect.inspection.graphs.model_file import ModelFile, Tensor, tensor_at
from tfinspect.inspection.graphs.shapes import result_shapes
from tfinspect.model import dtypes
from tfinspect.model.displayed import Displayed
from tfinspect.model.findings import Problem
from tfinspect.model.graph import OUTPUT
from tfinspect.model.names import select
from tfinspect.model.tensors import Shape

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
    outputs: tuple[Tensor, ...]  # what the model predicts
    losses: tuple[Tensor, ...]  # and the results that score that
    signatures: tuple[Signature, ...]
    scopes: tuple[Scope, ...]  # each after the one that holds it
    layers: tuple[Layer, ...]
    findings: tuple[Problem, ...]


def graph(path: storage.PathLike, *, match: str | Sequence[str] = ()) -> Structure:
    """Describe a model's structure and its mistakes. `match` keeps only some scopes and layers."""
    file = ModelFile(path)
    shapes = result_shapes(file.graph, file.recorded_shape)
    layers = layers_of(file, shapes)
    nodes = file.graph.nodes
    outputs = [node.inputs[0][1] for node in nodes.values() if node.op == OUTPUT]
    structure = Structure(
        path=file.model.origin,
        nodes=file.size,
        functions=0,
        parameters=sum(file.weights.values()),
        op_counts=dict(Counter(layer.op for layer in layers).most_common()),
        inputs=tuple(Tensor(layer.name, layer.op, layer.shape) for layer in layers if layer.op == "Input"),
        outputs=tuple(Tensor(nodes[node].name, nodes[node].op, shapes.get(node)) for node in outputs),
        losses=(),
        signatures=(),
        scopes=(),
        layers=tuple(layers),
        findings=tuple(find_mistakes(file)),
    )
    if file.meta:
        structure = _with_graph(structure, file, file.meta, shapes)
    return _matching(structure, match) if match else structure


def _matching(structure: Structure, match: str | Sequence[str]) -> Structure:
    layers = tuple(each for each in structure.layers if select([each.name, *each.variables], match))
    scopes = tuple(each for each in structure.scopes if select([each.name], match))
    names = [name for each in structure.layers for name in (*each.variables, each.name) if name]
    names += [each.name for each in structure.scopes]
    require_match("--match", match, names, "layer, weight or scope", structure.path)
    return replace(structure, layers=layers, scopes=scopes)


def _with_graph(structure: Structure, file: ModelFile, meta: MetaGraph, shapes: Mapping[int, Shape]) -> Structure:
    flat, purposes = meta.flat, meta.purposes

    def tensor(node: int) -> Tensor:
        found = tensor_at(flat, node)
        return found._replace(shape=shapes.get(flat.origin(node, ops.PLAIN_COPIES), found.shape))

    outputs = purposes.outputs + _unfetched_predictions(meta)
    outputs = [node for node in outputs if flat.ops[node] != "Exit"] or outputs  # a loop's state that nothing takes
    forward = flat.upstream([*outputs, *purposes.scores])
    fed = [node for node in flat.nodes_of(ops.FED) if node < flat.size and node in file.graph.nodes]
    return replace(
        structure,
        functions=len(flat.functions),
        op_counts=dict(Counter(meta.flat.top_level_ops).most_common()),
        inputs=tuple(map(tensor, fed)),
        outputs=tuple(map(tensor, outputs)),
        losses=tuple(map(tensor, purposes.scores)),
        signatures=tuple(
            Signature(name, _tensors(each.inputs), _tensors(each.outputs)) for name, each in meta.signatures
        ),
        scopes=tuple(_scopes(meta, file.weights, forward)),
    )


def _unfetched_predictions(meta: MetaGraph) -> list[int]:
    """The results of the last layers that only a loss or a summary takes, with any softmax after them."""
    flat, wiring = meta.flat, meta.wiring
    shown = flat.upstream(meta.purposes.outputs)
    inner = wiring.upstream(source for index in wiring.weighted for source in wiring.producers[index])
    found = []
    for index in wiring.weighted:
        if index not in inner and (node := wiring.steps[index].nodes[-1]) not in shown and node < flat.size:
            users = (user for user in wiring.consumers[index] if wiring.steps[user].op in ("Softmax", "Sigmoid"))
            found.append(next((wiring.steps[user].nodes[-1] for user in users), node))
    return found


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
