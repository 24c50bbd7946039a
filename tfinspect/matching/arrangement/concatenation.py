"""Find the layers that take a concatenation whose operands are in another order now.

Each step's output is described as a row of segments, each from one origin. Steps that treat every feature by itself
hand their input's row on, and a concatenation joins rows. If a layer's row has the same origins on both sides in
another order, its weights are permuted to follow. With `a` 2 wide and `b` 3 wide:

    saved   concat(a, b)   kernel rows 0 1 | 2 3 4
    model   concat(b, a)   kernel rows 2 3 4 | 0 1
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from tfinspect.matching.arrangement.rearrangement import Rearrangement, input_axis, is_per_channel, permutation
from tfinspect.matching.correspondence import Correspondence
from tfinspect.model.description import Model
from tfinspect.model.walks import reachable
from tfinspect.model.wiring import ACTIVATIONS, Step, Wiring

_WHY = "the inputs are concatenated in another order now"
_KEEPS_FEATURES = ACTIVATIONS | {"MaxPool", "AvgPool", "Pad", "UpSampling2D", "Mean", "Max", "Softmax", "Abs", "Square"}
_ELEMENTWISE = frozenset({"Add", "Mul", "Sub", "Div", "Average", "Maximum", "Minimum"})
_MAX_SEGMENTS = 10_000
_HOPS = 30


class _Segment(NamedTuple):
    origin: int
    width: int | None  # on the origin's last axis
    via: str = ""  # the op that last handed it to a concatenation
    is_reshaped: bool = False  # before that, so that its width there may be larger


class _Row(NamedTuple):
    segments: tuple[_Segment, ...]
    is_exact: bool = True  # nothing on the way has mixed or moved the features
    is_flattened: bool = False  # after the concatenation
    on_last_axis: bool = True


def reordered_concatenations(correspondence: Correspondence) -> Iterator[tuple[str, Rearrangement]]:
    wirings = correspondence.model.wiring, correspondence.saved.wiring
    if not all(wiring and any(step.op == "Concat" for step in wiring.steps) for wiring in wirings):
        return
    mine = _Side(correspondence.model, lambda name: correspondence.counterpart(name) or ("new", name))
    theirs = _Side(correspondence.saved, lambda name: name)
    for name, source in correspondence.pairs.items():
        if name in mine.wiring.uses and source in theirs.wiring.uses:
            uses = zip(mine.wiring.uses[name], theirs.wiring.uses[source], strict=False)
            found = [_compared(mine, theirs, name, use, saved_use[0]) for use, saved_use in uses]
            if len(found) == 1 and found[0]:
                yield name, found[0]
            elif any(found):  # a shared weight, which one order may not suit everywhere
                yield name, Rearrangement(_WHY)


def _compared(mine: _Side, theirs: _Side, name: str, use: tuple[int, str], saved: int) -> Rearrangement | None:
    step, port = mine.wiring.steps[use[0]], use[1]
    row, saved_row = mine.row_into(use[0]), theirs.row_into(saved)
    if len(row.segments) < 2 or len(row.segments) != len(saved_row.segments):
        return None
    if step.is_layer and not is_per_channel(step) and not port.endswith(step.weights[0][0].replace("recurrent_", "")):
        return None  # a bias lies on the output side
    if port.startswith("recurrent"):
        return None
    labels, saved_labels = mine.labels(row), theirs.labels(saved_row)
    if labels == saved_labels or set(labels) != set(saved_labels) or len(set(labels)) < len(labels):
        return None
    weight = mine.model.variables[name]
    axis = input_axis(step, port, weight)
    length = weight.shape[axis] if weight.shape and axis is not None else None
    if length is not None and all(segment.width == length for segment in row.segments):
        return None  # they are joined along another axis, such as time
    widths = _widths(saved_row, length) if length and row.is_exact and saved_row.is_exact else None
    if widths is None or axis is None or length is None or _widths(row, length) is None:
        return Rearrangement(_WHY)
    starts = [sum(widths[:number]) for number in range(len(widths))]
    places = {
        label: range(start, start + width) for label, start, width in zip(saved_labels, starts, widths, strict=True)
    }
    order = [feature for label in labels for feature in places[label]]
    rows = [start + feature for start in range(0, length, len(order)) for feature in order]
    return permutation(_WHY, rows, axis)


def _widths(row: _Row, length: int) -> list[int] | None:
    """Of the segments, given that they fill `length` features: once, or once for each position that was flattened."""
    stated = [segment.width or 0 for segment in row.segments]
    has_reshaped = any(segment.is_reshaped for segment in row.segments)
    if all(stated) and sum(stated) == length and not (has_reshaped and row.is_flattened):
        return stated
    if row.is_flattened:
        is_tiled = all(stated) and not has_reshaped and row.on_last_axis and length % sum(stated) == 0
        return stated if is_tiled else None
    known = [0 if segment.is_reshaped else width for segment, width in zip(row.segments, stated, strict=True)]
    if known.count(0) == 1 and sum(known) < length:
        return [width or length - sum(known) for width in known]
    return None


class _Side:
    def __init__(self, model: Model, identity: Callable[[str], Hashable]) -> None:
        """`identity` gives what a weight is called on the saved side."""
        self.model, self._identity = model, identity
        self.wiring = model.wiring or Wiring([])
        self._rows: list[_Row] = []
        self._labels: dict[int, Hashable] = {}
        for index, step in enumerate(self.wiring.steps):
            row = self._row_of(index, step)
            self._rows.append(_reshaped(row) if step.is_reshaped else row)

    def row_into(self, index: int) -> _Row:
        sources = self.wiring.producers[index]
        return self._rows[sources[0]] if len(sources) == 1 else _Row(())

    def labels(self, row: _Row) -> list[Hashable]:
        """What tells the segments apart on both sides: their origins and, if two share one, their last ops."""
        labels = [self._label(segment.origin) for segment in row.segments]
        if len(set(labels)) == len(labels):
            return labels
        return [(label, segment.via) for label, segment in zip(labels, row.segments, strict=True)]

    def _label(self, origin: int) -> Hashable:
        """The nearest weights and inputs that a step's result comes from."""
        if origin not in self._labels:
            steps = [self.wiring.steps[index] for index in reachable([origin], self.wiring.back_to_weights, _HOPS)]
            weights = {self._identity(step.weights[0][1]) for step in steps if step.weights}
            inputs = {(_chosen_name(step), step.width) for step in steps if step.op == "Placeholder"}
            self._labels[origin] = frozenset(weights | inputs)
        return self._labels[origin]

    def _row_of(self, index: int, step: Step) -> _Row:
        rows = [self._rows[source] for _, source in step.inputs if source < index]
        if step.op == "Concat" and 0 < sum(len(row.segments) for row in rows) <= _MAX_SEGMENTS:
            return self._joined(step, rows)
        if not rows or (step.is_layer and not is_per_channel(step)):
            return _Row((_Segment(index, self._own_width(step)),))
        keeps = step.op in _KEEPS_FEATURES or (step.op in _ELEMENTWISE and not step.weights) or self._keeps_width(step)
        if len(rows) == 1 and (keeps or len(rows[0].segments) > 1):
            return rows[0]._replace(is_exact=rows[0].is_exact and keeps)
        if joined := [row for row in rows if len(row.segments) > 1]:
            return joined[0]._replace(is_exact=False)
        widths = {row.segments[0].width for row in rows if not row.segments[0].is_reshaped}
        is_same_width = step.op in _ELEMENTWISE and len(widths) == 1
        return _Row((_Segment(index, widths.pop() if is_same_width else None),))

    def _joined(self, step: Step, rows: Sequence[_Row]) -> _Row:
        segments = []
        for (_, source), row in zip(step.inputs, rows, strict=False):
            via = self.wiring.steps[source].op
            segments += [segment._replace(via=via) if len(row.segments) == 1 else segment for segment in row.segments]
        is_exact = all(row.is_exact and not (row.is_flattened and len(row.segments) > 1) for row in rows)
        on_last_axis = step.axis in (-1, 3) and all(row.on_last_axis for row in rows)
        return _Row(tuple(segments), is_exact, on_last_axis=on_last_axis)

    def _keeps_width(self, step: Step) -> bool:
        """A depthwise convolution may make several features of each."""
        shape = self._main_shape(step)
        return is_per_channel(step) and (len(shape) < 2 or shape[-1] == 1)

    def _own_width(self, step: Step) -> int | None:
        shape = self._main_shape(step)
        if not shape or step.channels_first:
            return step.width
        if step.op in ("LSTM", "GRU", "SimpleRNN") or (step.op == "MatMul" and step.transposed):
            return shape[0]  # a recurrent layer's main weight is its recurrent kernel
        if step.op.endswith("Transpose"):
            return shape[-2]
        return shape[-1] if step.op in ("MatMul", "Gather") or step.op.startswith("Conv") else None

    def _main_shape(self, step: Step) -> tuple[int, ...]:
        main = self.model.variables.get(step.weights[0][1]) if step.weights else None
        return (main.shape or ()) if main else ()


def _reshaped(row: _Row) -> _Row:
    if len(row.segments) > 1:
        return row._replace(is_flattened=True)
    return row._replace(segments=(row.segments[0]._replace(is_reshaped=True),))


def _chosen_name(step: Step) -> str:
    name = step.names[0] if step.names else ""
    return "" if "Placeholder" in name else name
