"""`graph --node`: what feeds a node, a scope or a Keras layer, and what it feeds."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tfinspect.formats import storage
from tfinspect.inspection.graphs.layers import layers_of
from tfinspect.inspection.graphs.model_file import ModelFile, Tensor, tensor_at
from tfinspect.inspection.graphs.shapes import result_shapes
from tfinspect.model.displayed import Displayed
from tfinspect.model.errors import UsageError
from tfinspect.model.names import not_found
from tfinspect.model.walks import consumers_of
from tfinspect.model.words import some


@dataclass(frozen=True, repr=False)
class Neighbours(Displayed):
    view = "tfinspect.views.structure:neighbours_page"

    node: Tensor
    settings: dict[str, str]
    producers: tuple[tuple[int, Tensor], ...]  # each with its distance, and after the one that it feeds
    consumers: tuple[tuple[int, Tensor], ...]


def follow(path: storage.PathLike, node: str, *, depth: int = 2) -> Neighbours:
    """What feeds one node, scope or Keras layer, and what it feeds, so many steps away."""
    file = ModelFile(path)
    names, sources, tensor = _nodes(file)
    name, members = _find(node.removesuffix(":0"), names, file)
    own = [each for each in members if names[each] == name]
    start = own or members
    return Neighbours(
        tensor(own[0]) if own else Tensor(name, "scope", None),
        _settings(file, own[0]) if own else {},
        tuple((distance, tensor(each)) for distance, each in _walk(start, sources, depth)),
        tuple((distance, tensor(each)) for distance, each in _walk(start, consumers_of(sources), depth)),
    )


def _nodes(file: ModelFile) -> tuple[Sequence[str], list[list[int]], Callable[[int], Tensor]]:
    """Each node's name and sources, and how to describe one."""
    if file.meta:
        return file.meta.flat.names, file.meta.flat.inputs, partial(tensor_at, file.meta.flat)
    shapes = result_shapes(file.graph, file.recorded_shape)
    layers = layers_of(file, shapes)
    tensors = [Tensor(layer.name, layer.op, layer.shape) for layer in layers]
    return [layer.name for layer in layers], [list(layer.inputs) for layer in layers], tensors.__getitem__


def _settings(file: ModelFile, node: int) -> dict[str, str]:
    """All its attributes and constant operands, if it is part of the forward computation."""
    return dict(file.graph.nodes[node].settings) if node in file.graph.nodes else {}


def _find(wanted: str, names: Sequence[str], file: ModelFile) -> tuple[str, list[int]]:
    """The full name and the nodes under it. Outer scopes may be left out where that is unambiguous."""
    found: dict[str, list[int]] = defaultdict(list)
    for node, name in enumerate(names):
        outer, part, _ = f"/{name}/".partition(f"/{wanted.rstrip('/')}/")
        if part:
            found[(outer + part)[1:-1]].append(node)
    clutter = file.meta.backward if file.meta else set()
    candidates = [wanted] if wanted in found else [name for name in found if not clutter.issuperset(found[name])]
    if not candidates:
        raise UsageError(not_found(wanted, names, file.model.origin))
    if len(candidates) > 1:
        raise UsageError(f"In {file.model.origin}, {wanted} may be {some(candidates, joiner='or')}. Name one in full.")
    return candidates[0], found[candidates[0]]


def _walk(start: list[int], neighbours: Sequence[Sequence[int]], depth: int) -> Iterator[tuple[int, int]]:
    seen = set(start)
    nearest = dict.fromkeys(each for node in start for each in neighbours[node] if each not in seen)
    stack = [(1, each) for each in reversed(nearest)]
    while stack:
        distance, node = stack.pop()
        yield distance, node
        if distance < depth and node not in seen:
            stack += [(distance + 1, each) for each in reversed(neighbours[node])]
            seen.add(node)
