"""Name filters that must match something."""

from collections.abc import Iterable, Sequence

from tfinspect.model.errors import InputError
from tfinspect.model.names import select
from tfinspect.model.words import some

Patterns = str | Sequence[str]


def require_match(option: str, patterns: Patterns, names: Iterable[str], noun: str, holder: str) -> None:
    """An empty result would pass for a healthy one, so a filter that keeps none of the names is an error."""
    if not patterns or select(known := list(dict.fromkeys(names)), patterns):
        return
    given = " ".join(f"{option} {each!r}" for each in ([patterns] if isinstance(patterns, str) else patterns))
    held = f"It has {some(list(map(repr, known)), 5)}. Check the spelling." if known else "It has none."
    raise InputError(f"{given} matches no {noun} in {holder}. {held}")
