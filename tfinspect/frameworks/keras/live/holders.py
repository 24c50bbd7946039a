"""What each object of a model stores in a `.weights.h5` or `.keras` file, as its own methods show.

Most layers store their variables as they are. Others compute what they store (LoRA adds its adapters to the kernel),
or store what is no variable (a PyTorch module's buffers). So each object is asked to save into a dict, and an entry
that is not simply one of its variables is followed back through its `load_own_variables`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from tfinspect.frameworks.shadowing import shadowing
from tfinspect.frameworks.variables import as_array, dtype_of, is_variable, shape_of, variables_of
from tfinspect.model import dtypes
from tfinspect.model.tensors import Array, Shape, fits


class Entry(NamedTuple):
    """One dataset that an object stores."""

    shape: Shape | None
    dtype: str
    variable: Any = None  # the variable that it is loaded into, if any
    is_computed: bool = False  # it is not that variable's value as it stands


class Store(Mapping[str, Array]):
    """What `load_own_variables` is given. It notes which entries are read."""

    def __init__(self, names: list[str], read: Callable[[str], Array]) -> None:
        self._names, self._read = dict.fromkeys(names), read
        self.taken: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._names:
            raise KeyError(name)
        self.taken[name] = self._read(name)
        return self.taken[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Assignments:
    """Stands in for `assign`, and notes what would have been assigned."""

    def __init__(self) -> None:
        self.made: list[tuple[Any, Any]] = []

    def __call__(self, variable: Any, real: Callable[..., Any], value: Any, *arguments: Any, **options: Any) -> Any:
        if not fits(shape_of(variable), tuple(np.shape(value))):
            return real(value, *arguments, **options)  # raises the library's own error, having changed nothing
        self.made.append((variable, value))
        return variable

    def traced_to(self, store: Store) -> tuple[dict[str, Any], list[Any]]:
        """The variable that each entry went to, and the variables that were set from no entry. Starts afresh.

        A value that was converted on the way is taken for the first unclaimed entry of its size.
        """
        made, self.made = self.made, []
        by_identity = {id(value): name for name, value in store.taken.items()}
        filled = {by_identity[id(value)]: variable for variable, value in made if id(value) in by_identity}
        others = []
        for variable, value in made:
            if id(value) not in by_identity:
                size = np.prod(tuple(np.shape(value)))
                name = next(
                    (name for name, read in store.taken.items() if name not in filled and read.size == size), ""
                )
                if name:
                    filled[name] = variable
                else:
                    others.append(variable)
        return filled, others


class Holder:
    """A layer, optimizer or metric."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing
        self.variables = variables_of(thing)
        self.reset: set[int] = set()
        """The ids of the variables that its loader sets although nothing is stored for them."""
        self.entries = self._observe()

    @property
    def is_keras_code(self) -> bool:
        """Whether Keras itself wrote its loader, which then looks at nothing but the values' shapes."""
        return str(type(self.thing).load_own_variables.__module__).partition(".")[0] in ("keras", "tf_keras")

    @property
    def is_plain(self) -> bool:
        """Whether it stores its variables as they are, and nothing else."""
        return not any(entry.is_computed for entry in self.entries.values())

    @property
    def stores_other_state(self) -> bool:
        """Whether it stores something that is not loaded by assigning a variable."""
        return any(entry.variable is None for entry in self.entries.values())

    def saved(self) -> dict[str, Array]:
        """What it would store now. Nothing if it cannot save yet, as a lookup layer before `adapt`."""
        return {name: as_array(value) for name, value in self._stored().items()}

    def present(self, name: str) -> Array:
        """An entry's value now. Adapters that are all zero add nothing, but merging them would quantize anew."""
        entry = self.entries.get(name)
        adapters = [variable for variable in self.variables if id(variable) in self.reset]
        if entry and entry.variable is not None and adapters and not any(as_array(each).any() for each in adapters):
            value = as_array(entry.variable)
            if (value.shape, dtypes.name_of_array(value)) == (entry.shape, entry.dtype):
                return value
        return self.saved()[name]

    def load(self, values: Mapping[str, Array]) -> None:
        self.thing.load_own_variables(Store(list(values), values.__getitem__))

    def _stored(self) -> dict[str, Any]:
        store: dict[str, Any] = {}
        try:
            self.thing.save_own_variables(store)
        except AttributeError, ValueError:
            return {}
        return store

    def _observe(self) -> dict[str, Entry]:
        lent: dict[int, tuple[Any, Array]] = {}

        def lend_blank(variable: Any, real: Callable[..., Any]) -> Array:
            blank = blank_array(shape_of(variable) or (), dtype_of(variable))
            lent[id(blank)] = variable, blank
            return blank

        with shadowing(self.variables if self.is_keras_code else (), "numpy", lend_blank):  # which saves copying them
            stored = self._stored()
        variables = {name: lent[id(value)][0] if id(value) in lent else value for name, value in stored.items()}
        if all(map(is_variable, variables.values())):
            return {name: Entry(shape_of(each), dtype_of(each), each) for name, each in variables.items()}
        return self._followed_through_loader({name for name, each in variables.items() if is_variable(each)})

    def _followed_through_loader(self, plain: set[str]) -> dict[str, Entry]:
        values = self.saved()
        store, assignments = Store(list(values), values.__getitem__), Assignments()
        with shadowing(self.variables, "assign", assignments), ExitStack() as undo:
            note_attributes(undo, [self.thing])
            try:
                self.thing.load_own_variables(store)
            except Exception:  # it cannot load what it saves, which a rehearsal reports
                return self._paired_by_shape(values, plain)
        filled, reset = assignments.traced_to(store)
        self.reset = set(map(id, reset))
        entries = {}
        for name, value in values.items():
            variable = filled.get(name)
            is_as_stored = variable is not None and not reset and np.array_equal(as_array(variable), value)
            is_plain = name in plain or (is_as_stored and dtype_of(variable) == dtypes.name_of_array(value))
            entries[name] = Entry(value.shape, dtypes.name_of_array(value), variable, is_computed=not is_plain)
        return entries

    def _paired_by_shape(self, values: Mapping[str, Array], plain: set[str]) -> dict[str, Entry]:
        entries = {}
        for name, value in values.items():
            fitting = [each for each in self.variables if shape_of(each) == value.shape]
            variable = fitting[0] if len(fitting) == 1 else None
            entries[name] = Entry(value.shape, dtypes.name_of_array(value), variable, name not in plain)
        return entries


def blank_array(shape: Shape, dtype: str) -> Array:
    """An array of this shape and type that takes no memory."""
    return np.broadcast_to(np.zeros((), dtypes.to_numpy(dtype)), tuple(max(length, 0) for length in shape))


def note_attributes(undo: ExitStack, things: Iterable[Any]) -> None:
    """Have `undo` put these objects' attributes back, such as what a layer caches as it loads."""
    for thing in things:
        undo.callback(_set_attributes, thing, dict(vars(thing)))


def _set_attributes(thing: Any, attributes: Mapping[str, Any]) -> None:
    for name in vars(thing).keys() - attributes.keys():
        del vars(thing)[name]
    vars(thing).update(attributes)
