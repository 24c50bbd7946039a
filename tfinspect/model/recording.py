"""One run of a model: each call that it made, and each tensor that passed between those.

A call is a Keras layer or an op. It can be made again on other inputs, which is how a trace looks past a difference.
"""

import math
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from tfinspect.model import dtypes
from tfinspect.model.errors import LimitError
from tfinspect.model.tensors import Array, Shape, bytes_of
from tfinspect.model.wiring import ACTIVATIONS

MAX_TENSOR_BYTES = 1 << 31
MAX_RECORDED_BYTES = 1 << 35
_KEPT_IN_MEMORY = 1 << 25  # bytes; further tensors go to a temporary file

_LINEAR = ("Conv", "MatMul", "Einsum", "Gather")
_SQUASHING = ACTIVATIONS | frozenset(
    "Softmax LogSoftmax Activation HardSigmoid HardSilu HardSwish HardTanh Mish Exponential".split()
)
_PLUMBING = frozenset(
    "Cast Reshape Squeeze ExpandDims Transpose Flatten Identity Dropout SpatialDropout1D SpatialDropout2D "
    "SpatialDropout3D GaussianNoise GaussianDropout AlphaDropout SpaceToBatchND BatchToSpaceND Pack Unpack "
    "TensorArrayGatherV3 TensorArrayScatterV3 TensorListStack TensorListFromTensor".split()
)


class Kind(Enum):
    """What a call does, in terms that every library shares."""

    KERNEL = auto()  # a dense layer, a convolution, an embedding, a cell or attention
    NORM = auto()  # it has other weights
    BIAS = auto()
    ACTIVATION = auto()
    POOLING = auto()
    JOIN = auto()
    PLUMBING = auto()  # it only moves or converts values
    OTHER = auto()


@dataclass(eq=False)
class Weight:
    name: str
    shape: Shape
    read: Callable[[], Array]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def summary(self) -> Summary:
        return summary_of(self.read())


@dataclass(eq=False)
class Call:
    name: str
    op: str  # as its own library calls it: `Dense`
    usual_op: str  # as a graph calls it: `MatMul`
    sources: tuple[int, ...]  # the tensors that it takes
    repeat: Callable[[Sequence[Any]], Sequence[Any]]  # from the values of `needs` to those of its results
    needs: tuple[int, ...]  # its sources or, for a model's own code, all that the code could have used
    weights: tuple[Weight, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)  # as Keras calls them
    activation: str | None = None  # that it applies by itself; None if it has no such setting
    statistics: tuple[Weight, ...] = ()  # of a batch norm: its moving mean and variance
    is_code: bool = False  # it stands for code between layers, whose sources are only likely
    results: tuple[int, ...] = ()
    is_join: bool = False  # it takes the values of several tensors that follow from the inputs

    @cached_property
    def kind(self) -> Kind:
        op = self.usual_op
        if self.weights:
            has_matrix = any(sum(length > 1 for length in weight.shape) > 1 for weight in self.weights)
            if op in ("Add", "Sub"):
                return Kind.BIAS
            return Kind.KERNEL if has_matrix or any(word in op for word in _LINEAR) else Kind.NORM
        if op in _SQUASHING:
            return Kind.ACTIVATION
        if "Pool" in op or op in ("Mean", "Max", "Sum"):
            return Kind.POOLING
        if op in _PLUMBING:
            return Kind.PLUMBING
        return Kind.JOIN if self.is_join else Kind.OTHER

    @property
    def is_layer(self) -> bool:
        return self.kind not in (Kind.BIAS, Kind.PLUMBING)

    @property
    def applied_activation(self) -> str | None:
        """The one that it is, or that it applies by itself."""
        return self.usual_op if self.kind == Kind.ACTIVATION else self.activation


def weights_of(calls: Iterable[Call]) -> list[Weight]:
    return list(dict.fromkeys(weight for call in calls for weight in call.weights))


class Summary(NamedTuple):
    """Figures that do not depend on the order of a tensor's values. NaN and infinity count as 0."""

    mean: float = 0.0
    rms: float = 0.0
    low: float = 0.0
    high: float = 0.0
    is_finite: bool = True


def as_floats(value: Array) -> Array:
    if value.dtype.kind == "c":
        return np.stack([value.real, value.imag], -1)
    is_narrow = dtypes.is_float(value.dtype.name) and value.itemsize <= 4
    return value.astype(np.float32 if is_narrow else np.float64, copy=False)


def root_mean_square(values: Array) -> float:
    flat = values.reshape(-1)
    with np.errstate(all="ignore"):
        total = float(flat @ flat)
        if not 1e-20 < total < 1e30:  # near the ends of float32
            total = float(np.square(flat, dtype=np.float64).sum())
    return math.sqrt(total / max(flat.size, 1))


def summary_of(value: Array) -> Summary:
    if not value.size or value.dtype.kind in "OSU":
        return Summary()
    flat = as_floats(value).reshape(-1)
    low, high = float(flat.min()), float(flat.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        return summary_of(np.nan_to_num(flat, posinf=0, neginf=0))._replace(is_finite=False)
    with np.errstate(all="ignore"):
        return Summary(float(flat.mean()), root_mean_square(flat), low, high)


class Tensor(NamedTuple):
    call: int | None  # that made it; None for an input
    shape: Shape
    dtype: str  # empty for what is no array of numbers
    summary: Summary
    is_data: bool  # it follows from the values of the inputs, and not only from their shapes

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _Spilled(NamedTuple):
    offset: int


class Recording:
    """Calls and tensors are numbered in dataflow order. Use it in a `with` block, which removes its temporary file."""

    def __init__(self, origin: str, is_graph: bool) -> None:
        self.origin, self.is_graph = origin, is_graph
        self.calls: list[Call] = []
        self.tensors: list[Tensor] = []
        self.inputs: dict[str, int] = {}
        self.outputs: dict[str, int] = {}
        self.idle: dict[str, list[Weight]] = {}
        """The layers or variables that never ran, and their weights."""
        self.notes: list[str] = []
        self._values: list[Any] = []
        self._file = tempfile.TemporaryFile(prefix="tfinspect-")  # noqa: SIM115
        self._kept = self._spilled = 0

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add_input(self, name: str, value: Any) -> int:
        self.inputs[name] = self.add_tensor(value)
        return self.inputs[name]

    def add_call(self, call: Call, values: Iterable[Any]) -> tuple[int, ...]:
        data_sources = sum(self.tensors[source].is_data for source in call.sources)
        is_data, call.is_join = data_sources > 0, data_sources > 1
        call.results = tuple(self.add_tensor(value, len(self.calls), is_data) for value in values)
        self.calls.append(call)
        return call.results

    def add_tensor(self, value: Any, call: int | None = None, is_data: bool = True) -> int:
        self.tensors.append(Tensor(call, (), "", Summary(), is_data))
        self._values.append(None)
        self.replace(len(self.tensors) - 1, value)
        return len(self.tensors) - 1

    def mark_data(self, number: int, is_data: bool) -> None:
        self.tensors[number] = self.tensors[number]._replace(is_data=is_data)

    def replace(self, number: int, value: Any) -> None:
        if not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
            self._values[number] = value
            return
        tensor = self.tensors[number]
        self.tensors[number] = tensor._replace(shape=value.shape, dtype=value.dtype.name, summary=summary_of(value))
        if self._kept + value.nbytes <= _KEPT_IN_MEMORY or not value.size:
            self._kept += value.nbytes
            self._values[number] = value.copy()
            return
        if self._spilled + value.nbytes > MAX_RECORDED_BYTES:
            raise LimitError(f"its activations take over {MAX_RECORDED_BYTES >> 30} GB")
        self._values[number] = _Spilled(self._file.seek(self._spilled))
        self._spilled += self._file.write(bytes_of(np.ascontiguousarray(value)))

    def value(self, number: int) -> Any:
        held, tensor = self._values[number], self.tensors[number]
        if not isinstance(held, _Spilled):
            return held
        value = np.empty(tensor.shape, dtypes.to_numpy(tensor.dtype))
        self._file.seek(held.offset)
        self._file.readinto(bytes_of(value))
        return value

    def producer(self, number: int) -> Call | None:
        call = self.tensors[number].call
        return None if call is None else self.calls[call]

    def has_finite_outputs(self) -> bool:
        return all(self.tensors[number].summary.is_finite for number in self.outputs.values())

    def passes_data(self, call: Call) -> bool:
        return any(self.tensors[number].is_data for number in call.results)

    def data_sources(self, number: int) -> list[int]:
        """The tensors whose values this one is computed from."""
        call = self.producer(number)
        return [source for source in call.sources if self.tensors[source].is_data] if call else []

    def consumers(self) -> list[list[Call]]:
        """For each tensor."""
        found: list[list[Call]] = [[] for _ in self.tensors]
        for call in self.calls:
            for source in dict.fromkeys(call.sources):
                found[source].append(call)
        return found


class Input(NamedTuple):
    name: str
    shape: Shape | None
    dtype: str
    setting: bool | float | None = None  # for a switch such as `is_training`, its value for inference


class Program(ABC):
    """A model with its values."""

    origin: str
    has_lookups: bool
    """Whether some input may be ids, which must stay within a table."""
    takes_by_position = False
    """Whether the order of its inputs and of its unnamed outputs means something."""

    @abstractmethod
    def inputs(self, given: Iterable[str] = ()) -> list[Input] | None:
        """What it must be fed, if the names in `given` are fed too. None if it does not say."""

    def likely_batches(self) -> list[int]:
        """Numbers of examples to try if it does not run on any number."""
        return []

    @abstractmethod
    def run(self, feeds: Mapping[str, Array] = MappingProxyType({})) -> Recording:
        """Raises an InputError that says why, if it cannot run."""
