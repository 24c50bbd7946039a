"""What every kind of model provides: its description, its stock loader's behaviour, and ways to fill it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tfinspect.matching.matcher import Known
from tfinspect.matching.unchanged import has_swapped_activations, is_one_to_one, is_wired_alike
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.errors import UsageError
from tfinspect.model.tensors import Array
from tfinspect.restoring.report import Failure, Finding, Verdict
from tfinspect.restoring.saved import Saved

if TYPE_CHECKING:
    from tfinspect.restoring.diagnosis import Diagnosis
    from tfinspect.restoring.plan import LoadPlan


@dataclass
class Prediction:
    loads: dict[str, str] = field(default_factory=dict)  # for each variable, or part of one, the key read into it
    overwritten: dict[str, list[str]] = field(default_factory=dict)  # and the keys that were read into it before
    failures: list[Failure] = field(default_factory=list)
    also_read: list[str] = field(default_factory=list)  # keys that go to something other than a variable
    if_unbuilt: Verdict | None = None  # the verdict, if the model has no weights yet and nothing is raised
    converts: bool = False  # it converts older layouts as Keras 2 does
    reads_optimizer: bool = True  # it loads optimizer state from this format at all

    @classmethod
    def failing(cls, error: str, text: str) -> Prediction:
        return cls(failures=[Failure(error, text)])

    def note_load(self, name: str, key: str) -> None:
        if name in self.loads:
            self.overwritten.setdefault(name, []).append(self.loads[name])
        self.loads[name] = key


class LoaderOptions(NamedTuple):
    """The arguments of Keras's `load_weights`."""

    by_name: bool = False
    skip_mismatch: bool = False


class Target(ABC):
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
    is_live = False
    """Whether it holds values that `assign` can set."""

    @property
    @abstractmethod
    def model(self) -> Model: ...

    def facing(self, saved: Saved, options: LoaderOptions) -> Target:
        """Say what is loaded and how, before anything else is asked."""
        if any(options) and not self.takes_loader_options:
            raise UsageError(
                f"by_name and skip_mismatch are arguments of Keras's load_weights, and {self.model.origin} is not a "
                "Keras model."
            )
        self.loader_options = options
        return self

    def understand(self, saved: Saved) -> Saved:
        """The checkpoint with what only this model shows about it, such as which tensors are second copies."""
        return saved

    @abstractmethod
    def predict(self, saved: Saved) -> Prediction:
        """What the stock loader does with this checkpoint, supposing that its data is intact."""

    def known(self, saved: Saved, prediction: Prediction) -> Known:
        """The pairs that need no search, because the checkpoint or a part of it is as the model would write it."""
        return Known()

    def explain(self, diagnosis: Diagnosis) -> Iterator[Finding]:
        """The causes that are particular to this loader."""
        return iter(())

    def faults(self, diagnosis: Diagnosis, as_it_is: bool = False) -> Iterator[Finding]:
        """What makes the model wrong although its variables are right: after the stock load, or as it is now."""
        return iter(())

    def notes(self, diagnosis: Diagnosis) -> Iterator[str]:
        """What could not be checked for this kind of model."""
        return iter(())

    def keeps_waiting_state(self, diagnosis: Diagnosis) -> bool:
        """Whether a repair keeps saved optimizer state that the model's optimizer has no variables for yet."""
        return False

    def require_writable(self, repair: LoadPlan, out: str) -> None:  # noqa: B027
        """Raise what `write` would for this plan, without reading any values."""

    @abstractmethod
    def write(self, repair: LoadPlan, out: str, overwrite: bool) -> tuple[str, list[str]]:
        """Write what the stock loader restores correctly. Returns the path that it takes, and the files."""

    def default_output(self, diagnosis: Diagnosis) -> str:
        return "repaired/model.ckpt"

    def own_value(self, variable: Variable) -> Array | None:
        """What a variable holds before anything is loaded, if that is at hand."""
        return None

    def present_value(self, variable: Variable) -> Array | None:
        """What a live variable holds; None if it is not initialized."""
        raise self._not_live()

    def present_table(self, table: Variable) -> list[Array] | None:
        """What a live table would save, in the order of its keys; None if that cannot be read."""
        raise self._not_live()

    def assign(self, repair: LoadPlan) -> None:
        """Set the live model's variables: all of them or, on an error, none."""
        raise UsageError(f"{self.model.origin} is not a live model. Pass a session, or write a checkpoint with fix().")

    def _not_live(self) -> UsageError:
        return UsageError(
            f"{self.model.origin} is not a live model, so it holds no values. Pass the model or its session."
        )


def unchanged_pairs(model: Model, saved: Saved, prediction: Prediction, same_kind_of_wiring: bool) -> dict[str, str]:
    """Each weight and table with what is loaded into it, unless keys, shapes or wiring show an edit."""
    by_key = {each.key: each for each in saved.model.variables.values()}
    loaded = {}
    for name, key in prediction.loads.items():
        sources = [by_key[each] for each in (key, *prediction.overwritten.get(name, ())) if each in by_key]
        if sources and name in model.variables:  # of several copies, one stands for the weight
            loaded[name] = next((each for each in sources if each.role != Role.METADATA), sources[0]).name
    if not is_one_to_one(model, saved.model, loaded):
        return {}
    if model.wiring and saved.model.wiring and same_kind_of_wiring:
        if not is_wired_alike(model.wiring, saved.model.wiring, loaded):
            return {}
    elif has_swapped_activations(model, saved.model, loaded):
        return {}
    roles = (Role.WEIGHT, Role.COUNTER, Role.TABLE)
    return {name: source for name, source in loaded.items() if model.variables[name].role in roles}
