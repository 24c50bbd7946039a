"""A model's forward computation, from any source, with nothing simplified.

Two graphs whose nodes pair off with equal ops, settings and inputs compute the same. `Wiring` is a view of a graph as
layers, and each of its steps remembers the nodes that it stands for.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tfinspect.model.walks import dataflow_order

OUTPUT = "Output"  # stands for a result that the model declares
VARIABLE = "Variable"  # a weight, or the weights that several calls of a Keras layer share
LOOP = "Loop"  # a loop variable: its first value, and the one that the body hands on
UNORDERED = "inputs"  # the port of operands whose order does not matter
LONGEST_TEXT = 60  # of a value that is shown in full


class Node(NamedTuple):
    """One op of a TensorFlow graph, or one call of a Keras layer."""

    name: str  # with the scopes or models that it lies in
    op: str
    settings: Mapping[str, str]  # attributes and constant operands; equal text means an equal value
    inputs: tuple[tuple[str, int], ...]  # port and node
    parameters: tuple[str, ...] = ()  # the variables that it holds
    handle: str = ""  # what callers feed it or fetch it by, if someone chose that


@dataclass(frozen=True)
class Graph:
    nodes: Mapping[int, Node]  # by ids that are stable for one file
    unseen: tuple[str, ...] = ()  # why the file does not show all that is computed
    training: frozenset[int] = frozenset()  # the nodes that only losses, metrics, summaries and updates need
    losses: frozenset[int] = frozenset()  # those of them that take labels, or take no data at all
    is_frozen: bool = False  # its weights are constants, and all that its outputs do not need is cut off

    @cached_property
    def order(self) -> list[int]:
        """Each node after its inputs, except where an input closes a loop."""
        return dataflow_order(self.nodes, self._sources_before)

    @cached_property
    def sources(self) -> dict[int, list[int]]:
        return {number: [source for _, source in node.inputs] for number, node in self.nodes.items()}

    def _sources_before(self, node: int) -> list[int]:
        inputs = self.nodes[node].inputs
        if self.nodes[node].op == LOOP:
            return [source for port, source in inputs if port == input_port(0)]
        return [source for _, source in inputs]

    def renamed(self, names: Mapping[str, str]) -> Graph:
        """With other names for its parameters."""
        nodes = dict(self.nodes)
        for number, node in self.nodes.items():
            if node.parameters:
                nodes[number] = node._replace(parameters=tuple(names.get(name, name) for name in node.parameters))
        return replace(self, nodes=nodes)


def input_port(position: int) -> str:
    return f"input {position}"


def fingerprint(data: bytes) -> str:
    """Stands for a value that is too long to show."""
    return f"#{hashlib.blake2b(data, digest_size=8).hexdigest()}"
