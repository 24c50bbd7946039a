"""The result of a check: plain, frozen data that every view is drawn from."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tfinspect.model.description import Role
from tfinspect.model.displayed import Displayed
from tfinspect.model.tensors import Shape
from tfinspect.model.wiring import Wiring

REPORT_FILE = "report.tfinspect.json"  # in a logdir


class Verdict(StrEnum):
    FAILS = "fails"  # the stock loader raises
    WRONG = "wrong"  # it raises nothing, and the model is not the saved one
    UNSURE = "unsure"  # it raises nothing, and the files cannot show whether the result is right
    RIGHT = "right"


class Computation(StrEnum):
    """Whether the model's forward computation is the saved one's, apart from names and order."""

    SAME = "same"
    DIFFERS = "differs"
    UNKNOWN = "unknown"


class Status(StrEnum):
    OK = "ok"
    MOVED = "moved"
    REARRANGED = "rearranged"
    RESHAPED = "reshaped"
    NEW = "new"
    AMBIGUOUS = "ambiguous"


@dataclass(frozen=True, slots=True)
class Row:
    """One variable of the model."""

    name: str
    status: Status
    loads: str | None  # the key that the stock loader reads into it
    source: str | None  # the key that belongs in it
    candidates: tuple[str, ...]  # if ambiguous, the keys that might
    role: Role
    shape: Shape | None
    dtype: str
    about: str  # what it is: `kernel of the 2nd Conv2D`
    evidence: str | None  # what settled its source
    counterpart: str | None  # its source or, if reshaped, the key that no longer fits
    saved_shape: Shape | None  # of the counterpart
    declared_new: bool

    @property
    def misloaded(self) -> bool:
        """Whether the stock loader is certain to leave it without the right values."""
        if self.status in (Status.OK, Status.REARRANGED):
            return self.status == Status.REARRANGED
        if self.loads is not None:
            return self.loads not in self.candidates
        if self.role == Role.TABLE:
            return self.status != Status.NEW and self.saved_shape != (0,)
        return self.role == Role.WEIGHT and not self.declared_new


class SavedWeight(NamedTuple):
    key: str
    shape: Shape | None
    about: str


class Finding(NamedTuple):
    kind: str
    text: str


class Failure(NamedTuple):
    """One reason for the stock loader to raise."""

    error: str
    text: str


@dataclass(frozen=True, repr=False)
class Report(Displayed):
    view = "tfinspect.views.report:report_page"

    verdict: Verdict
    outcome: str  # what the stock loader does, in a sentence
    causes: tuple[Finding, ...]  # the most telling first
    computation: Computation
    differences: tuple[str, ...]  # in the computation, beyond what the causes say: what and where
    variables: tuple[Row, ...]  # weights in dataflow order, then the rest
    unused: tuple[str, ...]  # keys that belong in no variable
    saved_weights: tuple[SavedWeight, ...]  # in dataflow order, where that is known
    saved_names: dict[str, str]  # for keys that are only positions or paths, the saved variable's name
    failures: tuple[Failure, ...]
    notes: tuple[str, ...]
    advice: str  # what to do next
    command: str | None  # the repair, ready to run
    checkpoint: str
    model: str
    saved_graph: str | None
    # Not part of its JSON:
    wiring: Wiring | None = field(default=None, compare=False)
    inputs: tuple[str, ...] = field(default=(), compare=False)
    restored: bool = field(default=False, compare=False)  # `restore` has loaded the model correctly
    left_fresh: tuple[str, ...] = field(default=(), compare=False)  # and these variables have no saved values

    @property
    def aligned(self) -> tuple[Row, ...]:
        """After weights were both added and removed, the matches that rest on the wiring alone and deserve a look."""
        kinds = {cause.kind for cause in self.causes}
        if not kinds >= {"inserted", "removed"}:
            return ()
        return tuple(
            row for row in self.variables if row.role == Role.WEIGHT and row.evidence == "wiring" and row.source
        )

    def __bool__(self) -> bool:
        return self.restored or self.verdict == Verdict.RIGHT


@dataclass(frozen=True, repr=False)
class Repaired(Displayed):
    """What `fix` wrote."""

    view = "tfinspect.views.report:repaired_page"

    path: str  # what the model's loader takes
    files: tuple[str, ...]
    kept: tuple[str, ...]  # variables that the stock loader would have got right
    moved: tuple[str, ...]
    fresh: tuple[str, ...]  # variables that start from their initial values
    unwritten: tuple[str, ...]  # variables that the model's loader does not read
    dropped: tuple[str, ...]  # saved keys that the repair does not hold
    tried: bool  # the real loader has gone through it, beyond our reading it back
    notes: tuple[str, ...]
    report: Report  # the check of the original checkpoint
