"""A forward computation with nothing simplified, so that two which are alike compute the same."""

import hashlib
from dataclasses import dataclass, field

OUTPUT = "Output"  # stands for a result that the model declares
LONGEST_TEXT = 60  # of a value that is shown in full


@dataclass(slots=True)
class Op:
    """A graph's op, or one call of a Keras layer."""

    name: str
    kind: str
    settings: dict[str, str] = field(default_factory=dict)  # attributes and constant operands; equal text, equal value
    inputs: list[tuple[str, int]] = field(default_factory=list)  # port and op; operands in any order share a port
    handle: str = ""  # what callers feed it or fetch it by


@dataclass
class Computation:
    ops: list[Op] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)  # why the file does not show all that is computed

    def add(self, op: Op) -> int:
        self.ops.append(op)
        return len(self.ops) - 1

    def producers(self) -> list[list[int]]:
        return [[source for _, source in op.inputs] for op in self.ops]


def input_port(number: int, unordered: bool = False) -> str:
    return "inputs" if unordered else f"input {number}"


def fingerprint(data: bytes) -> str:
    """Stands for a value that is too long to show."""
    return f"#{hashlib.blake2b(data, digest_size=8).hexdigest()}"
