"""Run Keras's own loader on a live model without changing it, and note what it does.

Every `assign` is caught instead of carried out, and whatever a layer sets on itself meanwhile is put back. So an
overridden `load_own_variables`, a quantized layer or a later Keras behaves here just as it will in the real load.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from tfinspect.formats.hdf5 import Hdf5Store
from tfinspect.frameworks.keras.h5_groups import OLD_LAYERS, datasets_by_group
from tfinspect.frameworks.keras.live.holders import (
    Assignments,
    Entry,
    Holder,
    Store,
    blank_array,
    note_attributes,
)
from tfinspect.frameworks.keras.live.walk import quick_walks, saving_module
from tfinspect.frameworks.shadowing import shadowing
from tfinspect.model import dtypes
from tfinspect.model.errors import DamageError, Error
from tfinspect.model.tensors import Array


@dataclass
class Visit:
    """What one object did when the loader came to it."""

    holder: Holder
    path: str  # where it is saved
    keys: dict[str, str] = field(default_factory=dict)  # the entries that it was offered, and their keys
    read: dict[str, Any] = field(default_factory=dict)  # those that it read, each with the variable that got it
    error: Exception | None = None
    is_fatal: bool = False  # the error ends the load
    renews: bool = False  # it sets attributes of its own as it loads, such as copies of its weights
    accepted: dict[str, Entry] = field(default_factory=dict)  # what it took from the file into no variable

    @property
    def entries(self) -> dict[str, Entry]:
        """What it stores. State that is no variable may have any size, and may not exist until it is loaded."""
        return self.holder.entries | self.accepted


def rehearse_groups(
    model: Any, library: Any, holders: Mapping[int, Holder], store: Hdf5Store | None, skip_mismatch: bool = False
) -> list[Visit]:
    """Load a `.weights.h5` or `.keras` file. With no file, only the paths are found."""
    is_keras_3 = not library.__version__.startswith("2")
    file = _File(store, is_keras_3)
    assignments = Assignments()
    visits: dict[int, Visit] = {}

    def load(thing: Any, real: Callable[[Any], None], group: Any) -> None:
        if not isinstance(group, str):  # a layer passes its own entries on to one inside it
            real(group)
            return
        visit = visits.setdefault(id(thing), Visit(holders[id(thing)], group))
        if store is not None:
            _try_group(visit, real, file, group, assignments)
            if visit.error and is_keras_3:  # which then tries the object's other paths
                raise visit.error

    things = [holder.thing for holder in holders.values()]
    variables = [variable for holder in holders.values() for variable in holder.variables]
    saving = saving_module(library)
    errors: dict[int, Any] = {}
    # Keras 3 takes only its own class of store.
    weights = type("Paths", (_Paths, saving.H5IOStore), {})(file)
    with (
        quietly(),
        quick_walks(library),
        shadowing(things, "load_own_variables", load),
        shadowing(variables, "assign", assignments),
        ExitStack() as undo,
    ):
        note_attributes(undo, things)
        saving._load_state(model, weights, None, "", skip_mismatch, set(), *((set(), errors) if is_keras_3 else ()))
    for number, visit in visits.items():
        if isinstance(visit.error, Error) and not isinstance(visit.error, DamageError):
            raise visit.error
        visit.is_fatal = visit.error is not None and not skip_mismatch and (number in errors or not is_keras_3)
    return list(visits.values())


def _try_group(visit: Visit, load: Callable[[Any], None], file: _File, path: str, assignments: Assignments) -> None:
    holder, keys = visit.holder, file.keys_at(path)

    def read(name: str) -> Array:
        needs_no_values = holder.is_keras_code and name in holder.entries and holder.entries[name].variable is not None
        return file.blank(keys[name]) if needs_no_values else file.read(keys[name])

    # What is not loaded through `assign` cannot be caught, so the object gets its own state back afterwards.
    own_state = holder.saved() if holder.stores_other_state else {}
    store, error = Store(list(keys), read), None
    attributes = dict(vars(holder.thing))
    try:
        load(store)
    except Exception as raised:  # Keras takes any error for a mismatch
        error = raised
    filled, _ = assignments.traced_to(store)
    visit.renews = any(attributes.get(name) is not value for name, value in vars(holder.thing).items())
    if own_state:
        load(Store(list(own_state), own_state.__getitem__))
        assignments.made.clear()
    if error is None or visit.error is None:
        visit.keys, visit.error = keys, error
        visit.read = {name: filled.get(name) for name in store.taken if name in filled or error is None}
    if error is None:
        visit.accepted = {
            name: Entry(value.shape, dtypes.name_of_array(value), is_computed=True)
            for name, value in store.taken.items()
            if name not in holder.entries or holder.entries[name].variable is None
        }


class _File:
    """The groups of a file, looked up as Keras's own store does."""

    def __init__(self, store: Hdf5Store | None, is_keras_3: bool) -> None:
        self._store = store
        self._groups = {} if store is None else datasets_by_group(store)
        self._has_old_paths = is_keras_3 and store is not None and OLD_LAYERS in store.attrs

    def has_path(self, path: str) -> bool:
        return self._store is None or path in self._store.attrs

    def keys_at(self, path: str) -> dict[str, str]:
        if self._has_old_paths and not self.has_path(f"{path}/vars"):
            path = path.replace("layers", OLD_LAYERS)
        return self._groups.get(path, {})

    def read(self, key: str) -> Array:
        assert self._store is not None
        return self._store[key]

    def blank(self, key: str) -> Array:
        assert self._store is not None
        return blank_array(self._store.infos[key].shape, self._store.infos[key].dtype)


class _Paths:
    """The store that Keras's walk is given. For each object it hands over the path, in place of the group."""

    def __init__(self, file: _File) -> None:
        self.has_path = file.has_path

    def __bool__(self) -> bool:
        return True

    def get(self, path: str) -> str:
        return path.replace("\\", "/")


@dataclass
class Outcome:
    """What `load_weights` did with an `.h5` file."""

    assigned: set[int]  # the ids of the variables
    error: Exception | None


def rehearse_h5(model: Any, variables: list[Any], path: str, options: Mapping[str, bool]) -> Outcome:
    """Call `load_weights` itself, since this format goes by the variables alone."""
    assigned: set[int] = set()
    assignments = Assignments()

    def assign(variable: Any, real: Callable[..., Any], value: Any) -> None:
        assignments(variable, real, value)
        assignments.made.clear()  # so that no value is held
        assigned.add(id(variable))

    with quietly(), shadowing(variables, "assign", assign):
        try:
            model.load_weights(path, **options)
        except Exception as error:  # which is the answer
            return Outcome(assigned, error)
    return Outcome(assigned, None)


@contextmanager
def noting_finalized(model: Any, finalized: set[int]) -> Iterator[None]:
    """Within the block, a layer that is told to renew what it caches only has its id noted."""
    with shadowing(model._flatten_layers(), "finalize_state", lambda layer, _: finalized.add(id(layer))):
        yield


@contextmanager
def quietly() -> Iterator[None]:
    """Hide what Keras says about a load that is not taking place."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
