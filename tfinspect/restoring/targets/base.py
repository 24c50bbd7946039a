"""What every kind of model provides: its description, its stock loader's behaviour, and ways to fill it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tfinspect.core.errors import UsageError
from tfinspect.core.model import Model, Variable
from tfinspect.core.tensors import Array
from tfinspect.restoring.report import Failure, Finding, Verdict
from tfinspect.restoring.saved import Saved

if TYPE_CHECKING:
    from tfinspect.restoring.diagnosis import Diagnosis
    from tfinspect.restoring.repair import Repair


@dataclass
class Prediction:
    loads: dict[str, str] = field(default_factory=dict)  # for each variable, or part of one, the key read into it
    failures: list[Failure] = field(default_factory=list)
    also_read: list[str] = field(default_factory=list)  # keys that go to something other than a variable
    if_unbuilt: Verdict | None = None  # the verdict, if the model has no weights yet and nothing is raised


class LoaderOptions(NamedTuple):
    """The arguments of Keras's `load_weights`."""

    by_name: bool = False
    skip_mismatch: bool = False


class Target(ABC):
    model: Model
    loader: str
    """The stock call, as users write it."""
    argument: str | None = None
    """How to name this model on the command line, unless it is a live object."""
    files: tuple[str, ...] = ()
    takes_loader_options = False
    loader_options = LoaderOptions()
    casts = False
    """Whether the stock loader converts between types by itself."""
    names_matter = True
    """Whether the stock loader goes by variables' names or attributes, so that changes to those are causes."""

    @abstractmethod
    def predict(self, saved: Saved) -> Prediction:
        """What the stock loader does with this checkpoint, supposing that its data is intact."""

    @abstractmethod
    def write(self, repair: "Repair", out: str, overwrite: bool) -> tuple[str, list[str]]:
        """Write what the stock loader restores correctly. Returns the path that it takes, and the files."""

    def without_copies(self, saved: Saved) -> Saved:
        """The checkpoint without the tensors that this model shows to be second copies of one variable."""
        return saved

    def explain(self, diagnosis: "Diagnosis") -> Iterator[Finding]:
        """The causes that are particular to this loader."""
        return iter(())

    def keeps_waiting_state(self, diagnosis: "Diagnosis") -> bool:
        """Whether a repair keeps saved optimizer state that the model's optimizer has no variables for yet."""
        return False

    def present_value(self, variable: Variable) -> "Array | None":
        """What a live variable holds; None if it is not initialized."""
        raise UsageError(
            f"{self.model.origin} is not a live model, so it holds no values. Pass the model or its session."
        )

    def assign(self, repair: "Repair") -> None:
        """Set the live model's variables: all of them or, on an error, none."""
        raise UsageError(f"{self.model.origin} is not a live model. Pass a session, or write a checkpoint with fix().")

    def default_output(self) -> str:
        return "repaired/model.ckpt"
