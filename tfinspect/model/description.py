"""The description that both sides of a restore are reduced to, whatever their format."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from tfinspect.model.tensors import Array, Box, Shape, TensorInfo, box_shape
from tfinspect.model.wiring import Wiring

KERAS_1, THEANO = "Keras 1's", "Theano's"  # in the layout of a convolution's kernel


class Role(StrEnum):
    WEIGHT = "weight"  # part of the model, trainable or not
    SLOT = "slot"  # optimizer state for one weight
    OPTIMIZER = "optimizer"  # optimizer state that belongs to no single weight
    AVERAGE = "average"  # a weight's moving average
    COUNTER = "counter"
    TABLE = "table"  # a hash table, an iterator or other state that is saved as a whole
    METADATA = "metadata"

    @property
    def is_optimizer_state(self) -> bool:
        return self in ("slot", "optimizer")

    @property
    def stands_alone(self) -> bool:
        """Whether it is matched on its own evidence, rather than following a weight."""
        return self in ("weight", "counter")


_ROLE_WORDS = {
    Role.SLOT: "optimizer slot",
    Role.OPTIMIZER: "optimizer state",
    Role.AVERAGE: "moving average",
    Role.COUNTER: "counter",
    Role.TABLE: "table or other state",
    Role.METADATA: "metadata",
}


class Part(NamedTuple):
    """One piece of a partitioned variable."""

    name: str
    box: Box
    key: str | None


class Derivation(NamedTuple):
    """How a value is made from tensors that are stored in another layout."""

    keys: tuple[str, ...]
    compute: Callable[..., Array]  # takes their values in that order
    layout: str  # what they are stored as
    by_keras_2: bool = True  # in an `.h5` file, whether Keras 2's loader does the same


class Variable(NamedTuple):
    name: str
    shape: Shape | None
    dtype: str
    key: str | None = None  # where it is stored or, in a model, the key that its loader asks for
    role: Role = Role.WEIGHT
    owners: tuple[str, ...] = ()  # the weights that it serves or, for a table, its neighbours
    slot: str = ""  # which of its owner's companions it is: `Adam_1`
    optimizer: str = ""  # the algorithm that uses it, where that is certain
    trainable: bool = True
    idle: bool = False  # the model is trained, and this takes no part in that
    constant: int | None = None  # a hash of its initial value, if that is a constant
    usage: int | None = None  # for a scalar outside the forward computation, a hash of the ops that take it
    team: tuple[str, ...] = ()  # for a slot, all the weights that its optimizer trains
    position: int | None = None  # and which of that optimizer's slots it is
    reshapes: bool = False  # its loader accepts any shape with as many elements
    parts: tuple[Part, ...] = ()
    aliases: tuple[str, ...] = ()  # the names that identify it, the most telling first, where its key does not
    layout: str = ""  # how its values are arranged, where its shape does not settle that
    derivation: Derivation | None = None
    mod_shards: int = 1  # for a partitioned embedding, among how many parts its ids are dealt out by `mod`
    tensors: tuple[str, ...] = ()  # for a saved table, all its keys
    is_unsaved: bool = False  # its layer stores nothing for it, by design: LoRA folds its adapters into the kernel

    @property
    def is_parameter(self) -> bool:
        """A weight that is neither text nor a setting of the optimizer, such as its learning rate."""
        return self.role == "weight" and self.dtype != "string" and (self.trainable or self.usage is None)

    @property
    def is_recurrent(self) -> bool:
        return self.layout.startswith("recurrent")

    @property
    def pieces(self) -> Sequence[tuple[str, Shape | None]]:
        """The name and shape of each part, or its own."""
        return [(part.name, box_shape(part.box)) for part in self.parts] if self.parts else [(self.name, self.shape)]

    @property
    def stored_keys(self) -> list[str]:
        if self.tensors:
            return list(self.tensors)
        if self.derivation:
            return list(dict.fromkeys(self.derivation.keys))
        return [self.key] if self.key is not None else [part.key for part in self.parts if part.key is not None]


def stored_variables(infos: Mapping[str, TensorInfo]) -> dict[str, Variable]:
    """A weight for each key. Made as plain tuples, which takes a third of the time."""
    make, rest = tuple.__new__, Variable("", (), "")[4:]
    return {key: make(Variable, (key, info[0], info[1], key) + rest) for key, info in infos.items()}  # noqa: RUF005


class Listed(NamedTuple):
    """A layer that is stored by its position: in a Keras model, or in a list of modules."""

    name: str
    kind: str  # its class, if known
    holder: str  # the attributes that lead to its list
    nesting: tuple[str, ...]  # the classes of the listed objects around it
    role: str  # if it is an inner part of the listed object, which: `query`
    weights: tuple[tuple[str, str], ...]  # port and variable
    settings: int  # a hash of its configuration, if known


class ListedState(NamedTuple):
    """One variable in an optimizer's list."""

    name: str
    owner: str = ""  # the weight that it serves, if it is a slot and that is known
    kind: str = ""  # `momentum`, if known
    block: int = 0  # which of the list's runs through the weights it is in


class StateList(NamedTuple):
    """An optimizer whose state is stored as one plain list."""

    path: str
    name: str  # its own, in plain spelling, if known
    algorithm: str  # its class, likewise
    state: tuple[ListedState, ...]
    is_certain: bool  # the slots' owners were seen or are named, rather than inferred from shapes
    in_model_order: bool  # it was given the weights in the order that such an inference assumes

    @property
    def slots_by_owner(self) -> dict[str, list[ListedState]]:
        slots: dict[str, list[ListedState]] = {}
        for each in self.state:
            if each.owner:
                slots.setdefault(each.owner, []).append(each)
        return slots

    @property
    def owners(self) -> list[str]:
        """The weights that it trains, in its own order."""
        return list(dict.fromkeys(each.owner for each in self.state if each.owner))

    def could_be(self, other: StateList) -> bool:
        """Whether nothing shows that the two are different algorithms."""
        if self.algorithm and other.algorithm and self.algorithm != other.algorithm:
            return bool(self.name) and self.name == other.name
        return True


@dataclass(frozen=True)
class Model:
    """Variables in creation order, and how they are wired if that is known."""

    origin: str
    variables: dict[str, Variable]
    wiring: Wiring | None = None
    listed: tuple[Listed, ...] = ()
    default_names: frozenset[str] = frozenset()  # further names that are generated: those of its layers' classes
    optimizers: tuple[StateList, ...] = ()
    tables: tuple[Variable, ...] = ()  # a graph's; they join the variables only where a restore is checked

    def including(self, tables: Iterable[Variable]) -> Model:
        """With these tables among its variables, in place of their separate tensors."""
        added = {table.name: table for table in tables}
        keys = {key for table in added.values() for key in table.tensors}
        rest = {name: each for name, each in self.variables.items() if each.key not in keys}
        return replace(self, variables=rest | added) if added else self

    def in_dataflow_order(self) -> list[Variable]:
        """Weights in the order that they are used, then the rest."""
        position = {name: number for number, name in enumerate(self.wiring.uses if self.wiring else ())}
        weights = [each for each in self.variables.values() if each.role == "weight"]
        if position:
            weights.sort(key=lambda each: position.get(each.name, len(position)))
        return weights + [each for each in self.variables.values() if each.role != "weight"]

    def trained_in(self, trained: Collection[str]) -> Model:
        """Mark as idle the weights that have nothing to do with these, such as a first copy that was never used."""
        wiring = self.wiring
        if wiring is None or not trained:
            return self
        training = wiring.upstream(wiring.downstream(step for name in trained for step, _ in wiring.uses.get(name, ())))
        idle = {
            name: variable._replace(idle=True)
            for name, variable in self.variables.items()
            if variable.role == Role.WEIGHT and name not in trained
            if (
                training.isdisjoint(step for step, _ in wiring.uses[name])
                if name in wiring.uses
                else variable.trainable
            )
        }
        return replace(self, variables=self.variables | idle)

    def describe(self, variable: Variable) -> str:
        """What a variable is, in a few words; nothing for a weight whose place is unknown."""
        if variable.is_unsaved:
            return "folded into its layer's saved weights" if variable.owners else "never saved by its layer"
        if variable.role == "weight":
            return self.wiring.describe(variable.name) if self.wiring else ""
        kind = _ROLE_WORDS[variable.role]
        serves_one = variable.owners and variable.role in (Role.SLOT, Role.AVERAGE)
        return f"{kind} of {variable.owners[0]}" if serves_one else kind
