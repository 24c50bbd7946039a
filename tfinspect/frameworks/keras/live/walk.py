"""Find the objects that Keras saves, by its own walk over a model's attributes."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tfinspect.frameworks.keras.live.holders import Holder

_CONTAINERS = (list, tuple, dict, set)
_COMMON_TYPES = ("Layer", "Operation")


@contextmanager
def quick_walks(library: Any) -> Iterator[None]:
    """Keras 3 builds a blank layer for every object that it walks, to see which attributes to skip.

    It has a cache for those, which it reads under one name and fills under another. This fills it for a while.
    """
    saving = saving_module(library)
    if not hasattr(saving, "get_attr_skipset"):
        yield
        return
    names = {kind: f"saving_attr_skiplist_{kind}" for kind in _COMMON_TYPES}
    before = {name: saving.global_state.get_global_attribute(name) for name in names.values()}
    try:
        for kind, name in names.items():
            with suppress(ValueError):  # an earlier Keras has no such type
                saving.global_state.set_global_attribute(name, saving.get_attr_skipset(kind))
        yield
    finally:
        for name, value in before.items():
            saving.global_state.set_global_attribute(name, value)


def saving_module(library: Any) -> Any:
    return importlib.import_module(f"{library.__name__.partition('.')[0]}.src.saving.saving_lib")


def holders_in(model: Any, library: Any) -> dict[int, Holder]:
    """Every object that Keras's walk over the model's attributes reaches, by its id."""
    saving = saving_module(library)
    walk = getattr(saving, "_walk_saveable", None) or saving._walk_trackable
    holders: dict[int, Holder] = {}
    seen: dict[int, Any] = {}  # holds each object, so that a temporary list's id is not used again
    waiting = [model]
    with quick_walks(library):
        for thing in waiting:
            if id(thing) in seen:
                continue
            seen[id(thing)] = thing
            if isinstance(thing, _CONTAINERS):
                children = list(thing.values() if isinstance(thing, dict) else thing)
            else:
                holders[id(thing)] = Holder(thing)
                children = [child for _, child in walk(thing)]
            waiting += [each for each in children if isinstance(each, _CONTAINERS) or _saves_itself(each, library)]
    return holders


def _saves_itself(thing: Any, library: Any) -> bool:
    if not hasattr(type(thing), "load_own_variables"):
        return False
    return hasattr(thing, "_obj_type") or library.__version__.startswith("2")
