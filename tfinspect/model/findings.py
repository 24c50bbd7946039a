"""What an inspection found."""

from typing import NamedTuple


class Problem(NamedTuple):
    kind: str
    place: str  # the op, variable or run
    text: str
    cure: str
