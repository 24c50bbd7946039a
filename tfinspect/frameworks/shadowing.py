"""Stand in for a method of particular objects, for the length of a block."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


@contextmanager
def shadowing(things: Iterable[Any], method: str, stand_in: Callable[..., Any]) -> Iterator[None]:
    """Within the block, `thing.method(...)` calls `stand_in(thing, real_method, ...)`.

    No class is patched, and other threads still reach the real method.
    """
    thread = threading.get_ident()

    def dispatch(thing: Any, real: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        if threading.get_ident() != thread:
            return real(*arguments, **options)
        return stand_in(thing, real, *arguments, **options)

    unique = {id(thing): thing for thing in things if hasattr(thing, method)}
    own_methods = {key: vars(thing)[method] for key, thing in unique.items() if method in vars(thing)}
    try:
        for thing in unique.values():
            vars(thing)[method] = partial(dispatch, thing, getattr(thing, method))
        yield
    finally:
        for key, thing in unique.items():
            vars(thing).pop(method, None)
            if key in own_methods:
                vars(thing)[method] = own_methods[key]
