"""The result of a trace: plain, frozen data that every view is drawn from."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tfinspect.model.displayed import Displayed
from tfinspect.model.findings import Problem
from tfinspect.model.tensors import Shape

GIVEN = "given"


class Fed(NamedTuple):
    names: tuple[str | None, ...]  # for each model; None if it does not take this
    shape: Shape
    dtype: str
    source: str  # `given`, or how it was made


class Difference(NamedTuple):
    """One place where two models part, given equal inputs."""

    a: str | None  # a Keras layer or a graph's op; None if that side has nothing there
    b: str | None
    cause: str
    error: float | None  # the root mean square of the difference over that of A's result; None if the shapes differ
    weights: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())  # that each side uses there


class Coverage(NamedTuple):
    compared: int  # layers, or a graph's ops
    total: int
    left_out: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    view = "tfinspect.views.traces:comparison_page"

    same: bool
    differences: tuple[Difference, ...]  # in dataflow order
    error: float | None  # the largest among the outputs, from end to end
    doubt: str  # why it is not `same` although no difference was found
    a: str
    b: str
    coverage: tuple[Coverage, Coverage]
    fed: tuple[Fed, ...]
    notes: tuple[str, ...]
    agreeing: int = field(default=0, compare=False)  # how many tensors agree; not part of its JSON

    def __bool__(self) -> bool:
        return self.same


class LayerOutput(NamedTuple):
    name: str
    op: str
    shape: Shape
    low: float  # among its finite values
    high: float
    zeros: float  # as a share
    is_finite: bool


@dataclass(frozen=True, repr=False)
class Activations(Displayed):
    view = "tfinspect.views.traces:activations_page"

    model: str
    layers: tuple[LayerOutput, ...]
    findings: tuple[Problem, ...]
    fed: tuple[Fed, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.findings
