"""The tree of objects in a `tf.train.Checkpoint`, which says which key belongs to which attribute of which object."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tensorboard.compat.proto.trackable_object_graph_pb2 import TrackableObjectGraph

from tfinspect.formats.protos import Message, declared_shape
from tfinspect.formats.sniff import blaming
from tfinspect.model import dtypes
from tfinspect.model.errors import FormatError
from tfinspect.model.tensors import Shape, TensorStore

KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VALUE = "VARIABLE_VALUE"
MAX_DEPTH = 200
_OLD_CONFIG = "OBJECT_CONFIG_JSON"  # early Keras saved each layer's config, and nothing reads it


class Slot(NamedTuple):
    variable: int
    name: str
    node: int


@dataclass
class Node:
    children: dict[str, int] = field(default_factory=dict)
    slots: list[Slot] = field(default_factory=list)  # if it is an optimizer of the older kind
    refuses_slots: bool = False  # an optimizer of the newer kind raises on meeting such slots
    state: dict[str, str] = field(default_factory=dict)  # the keys of what else it saves, such as a table's entries
    state_type: str = ""  # the types of that, if it saves any: `string/int64`
    is_optimizer: bool = False  # known only for a live object
    # The rest is for variables, which are the nodes with a dtype.
    dtype: str = ""
    shape: Shape | None = None
    key: str | None = None
    full_name: str = ""
    trainable: bool = True
    live: Any = None  # the object itself, for any node of a live model


@dataclass
class ObjectGraph:
    nodes: list[Node]  # the root comes first

    def __post_init__(self) -> None:
        targets = [child for node in self.nodes for child in node.children.values()]
        targets += [number for node in self.nodes for slot in node.slots for number in (slot.variable, slot.node)]
        if not self.nodes or not all(0 <= target < len(self.nodes) for target in targets):
            raise FormatError("its object graph refers to objects that it does not have")

    @cached_property
    def paths(self) -> dict[int, tuple[str, ...]]:
        """The first breadth-first path to each object, which is what its key is made from."""
        paths: dict[int, tuple[str, ...]] = {0: ()}
        queue = [0]
        for parent in queue:
            for edge, child in self.nodes[parent].children.items():
                if child not in paths and len(paths[parent]) < MAX_DEPTH:
                    paths[child] = (*paths[parent], edge)
                    queue.append(child)
        return paths

    def slots(self) -> Iterator[tuple[int, Slot]]:
        """Each slot, with its optimizer."""
        for number in self.paths:
            yield from ((number, slot) for slot in self.nodes[number].slots if slot.variable in self.paths)

    def usual_keys(self) -> dict[int, str]:
        """The key that TensorFlow gives each variable."""
        paths = {number: "/".join(map(_escape, path)) for number, path in self.paths.items()}
        for optimizer, slot in self.slots():
            paths[slot.node] = f"{paths[slot.variable]}/.OPTIMIZER_SLOT/{paths[optimizer]}/{_escape(slot.name)}"
        return {number: f"{path}/.ATTRIBUTES/{VALUE}" for number, path in paths.items() if self.nodes[number].dtype}

    def encode(self) -> bytes:
        graph = TrackableObjectGraph()
        keys = self.usual_keys()
        for number, node in enumerate(self.nodes):
            attributes = [{"name": name, "checkpoint_key": key} for name, key in node.state.items()]
            if number in keys:
                attributes.append({"name": VALUE, "full_name": node.full_name, "checkpoint_key": keys[number]})
            graph.nodes.add(
                children=[{"node_id": child, "local_name": edge} for edge, child in node.children.items()],
                attributes=attributes,
                slot_variables=[
                    {
                        "original_variable_node_id": slot.variable,
                        "slot_name": slot.name,
                        "slot_variable_node_id": slot.node,
                    }
                    for slot in node.slots
                ],
            )
        return bytes(graph.SerializeToString())


def state_type(dtypes: Sequence[str]) -> str:
    """One name for the types of an object's tensors, in the order of their keys."""
    return "/".join(dtypes)


def state_keys(node: Node, store: TensorStore) -> tuple[str, ...]:
    """The keys of what an object saves besides variables. The graph may give only their start."""
    starts = tuple(key for key in node.state.values() if key)
    return tuple(sorted(key for key in store if key.startswith(starts))) if starts else ()


def _escape(edge: str) -> str:
    return edge.replace(".", "..").replace("/", ".S")


def _links(proto: Message) -> Node:
    slots = [
        Slot(each.original_variable_node_id, each.slot_name, each.slot_variable_node_id)
        for each in proto.slot_variables
    ]
    return Node({child.local_name: child.node_id for child in proto.children}, slots)


def read_object_graph(store: TensorStore) -> ObjectGraph:
    with blaming(store.path, KEY):
        if store.infos[KEY][:2] != ((), "string"):
            raise FormatError("it is not a string")
        nodes = []
        for proto in TrackableObjectGraph.FromString(store[KEY].item()).nodes:
            nodes.append(node := _links(proto))
            for attribute in proto.attributes:
                if attribute.name == VALUE and (info := store.infos.get(attribute.checkpoint_key)):
                    node.key, node.full_name = attribute.checkpoint_key, attribute.full_name
                    node.shape, node.dtype = info.shape, info.dtype
                elif attribute.name != _OLD_CONFIG:
                    node.state[attribute.name] = attribute.checkpoint_key
            node.state_type = state_type([store.infos[key].dtype for key in state_keys(node, store)])
        return ObjectGraph(nodes)


def object_graph_from_keys(store: TensorStore) -> ObjectGraph:
    """As much of the tree as the keys spell out, for when the data file that holds the real one is missing."""
    nodes = [Node()]

    def reach(path: str) -> int:
        number = 0
        for edge in filter(None, path.split("/")):
            edge = ".".join(piece.replace(".S", "/") for piece in edge.split(".."))
            number = nodes[number].children.setdefault(edge, len(nodes))
            nodes.extend([Node()] * (number == len(nodes)))
        return number

    for key, info in store.infos.items():
        if (path := key.removesuffix(f"/.ATTRIBUTES/{VALUE}")) != key:
            path, _, slot = path.partition("/.OPTIMIZER_SLOT/")
            node = nodes[number := reach(path)]
            if slot:
                optimizer, _, name = slot.rpartition("/")
                nodes[reach(optimizer)].slots.append(Slot(number, name, len(nodes)))
                nodes.append(node := Node())
            node.key, node.shape, node.dtype = key, info.shape, info.dtype
    return ObjectGraph(nodes)


def exported_object_graph(meta: Message) -> ObjectGraph:
    """The objects of a TF2 SavedModel."""
    nodes = []
    for proto in meta.object_graph_def.nodes:
        nodes.append(node := _links(proto))
        if proto.HasField("variable"):
            variable = proto.variable
            node.dtype, node.shape = dtypes.name_of(variable.dtype), declared_shape(variable.shape)
            node.full_name, node.trainable = variable.name, variable.trainable
    graph = ObjectGraph(nodes)
    for number, key in graph.usual_keys().items():
        nodes[number].key = key
    return graph
