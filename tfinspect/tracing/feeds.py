"""What to feed one or two models: the user's arrays, or seeded ones that suit their inputs."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, permutations

import numpy as np

from tfinspect.model import dtypes
from tfinspect.model.errors import UsageError
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.recording import MAX_TENSOR_BYTES, Input, Kind, Program, Recording
from tfinspect.model.tensors import Array, Shape, fits
from tfinspect.model.words import count, shape_text, some
from tfinspect.tracing.results import GIVEN, Fed

type Given = Mapping[str, Array] | Sequence[Array]

_IMAGE_SIDE, _STEPS = 96, 12  # for lengths that a model leaves open
_LARGE = 4  # every second example is so much larger, to reach where activations level off
_MOST_ORDERS = 5
_ROLES = {"mask": "mask", "segment": "segment", "type": "segment", "len": "length", "batch_size": "batch"}
_GENERIC = re.compile(r"(input|inputs|input_layer|keras_tensor|Placeholder|args)(_\d+)?|\d+")


@dataclass
class _Feed:
    """Data that goes into one input of each model, or of one."""

    inputs: list[Input | None]
    given: Array | None = None
    most_ids: int | None = None

    @property
    def first(self) -> Input:
        return next(filter(None, self.inputs))


class Feeder:
    def __init__(self, programs: Sequence[Program], given: Given, examples: int, rotation: int = 0) -> None:
        """A `rotation` up to `other_orders` picks another way to link the inputs that only their order tells apart."""
        self._programs, self._examples = programs, examples
        names = list(given) if isinstance(given, Mapping) else []
        declared = [program.inputs(names) for program in programs]
        self._switches = [[each for each in inputs or () if each.setting is not None] for inputs in declared]
        self._given_switches = {name: given[name] for name in names if isinstance(given, Mapping)}
        data = [None if inputs is None else [each for each in inputs if each.setting is None] for inputs in declared]
        self._feeds = _linked(self._with_undeclared(data, given))
        is_order_a_guess = not given and not all(
            each.takes_by_position and inputs for each, inputs in zip(programs, data, strict=True)
        )
        orders = list(islice(_other_orders(self._feeds), _MOST_ORDERS)) if is_order_a_guess else []
        self.other_orders = len(orders)
        if rotation:
            self._feeds = orders[rotation - 1]
        self._attach(given)
        self.is_made = any(feed.given is None for feed in self._feeds)
        if self.is_made:
            self._find_id_ranges()

    def feeds(self, is_positive: bool = False) -> tuple[list[dict[str, Array]], list[Fed]]:
        """For each model by name, and a description. Made floats are of both signs, unless `is_positive`."""
        random = np.random.default_rng(0)
        found: list[dict[str, Array]] = [{} for _ in self._programs]
        described = []
        for feed, shape in zip(self._feeds, self._shapes(), strict=True):
            value, source = (
                (feed.given, GIVEN) if feed.given is not None else self._made(feed, shape, random, is_positive)
            )
            for program, values, wanted in zip(self._programs, found, feed.inputs, strict=True):
                if wanted is not None:
                    values[wanted.name] = _adapted(value, wanted, program)
            described.append(
                Fed(tuple(each and each.name for each in feed.inputs), value.shape, value.dtype.name, source)
            )
        for side, switches in enumerate(self._switches):
            for switch in switches:
                value = np.asarray(self._given_switches.get(switch.name, switch.setting), dtypes.to_numpy(switch.dtype))
                found[side][switch.name] = value
                names = tuple(switch.name if each == side else None for each in range(len(found)))
                described.append(Fed(names, (), switch.dtype, f"set to {value.tolist()}"))
        return found, described

    def _with_undeclared(self, data: Sequence[list[Input] | None], given: Given) -> list[list[Input]]:
        """A model that does not say what it takes gets what is given, or what the other takes."""
        like = next((inputs for inputs in data if inputs is not None), None)
        if isinstance(given, Mapping) and given:
            like = [Input(name, None, "") for name in given if like is None or name in {each.name for each in like}]
        elif given or like:
            like = [Input(str(number), None, "") for number in range(len(given or like or ()))]
        for program, inputs in zip(self._programs, data, strict=True):
            if inputs is None and not like:
                raise UsageError(
                    f"{program.origin} does not say what it takes. Give it an input, with --input or inputs=."
                )
        return [list(like or ()) if inputs is None else inputs for inputs in data]

    def _attach(self, given: Given) -> None:
        if not isinstance(given, Mapping):
            if given and len(given) != sum(feed.inputs[0] is not None for feed in self._feeds):
                names = [feed.first.name for feed in self._feeds if feed.inputs[0]]
                raise UsageError(
                    f"{self._programs[0].origin} takes {count(len(names), 'input')} ({some(names, 8)}), and got "
                    f"{len(given)}. Give them by name, in a .npz file or a dict."
                )
            for feed, value in zip(self._feeds, given, strict=False):
                feed.given = value
            return
        switches = {switch.name for switches in self._switches for switch in switches}
        for name, value in given.items():
            takers = [feed for feed in self._feeds if any(each and each.name == name for each in feed.inputs)]
            if not takers and name not in switches:
                names = [*dict.fromkeys(each.name for feed in self._feeds for each in feed.inputs if each), *switches]
                raise UsageError(f"No input is called {name}. Use {some(names, 8, 'or') or 'none'}.")
            for feed in takers:
                feed.given = value

    def _shapes(self) -> list[Shape]:
        """Lengths that one input leaves open are those that the others have."""
        known = [feed.given.shape for feed in self._feeds if feed.given is not None]
        known += [each.shape for feed in self._feeds for each in feed.inputs if each and each.shape]
        batch = next((shape[0] for shape in known if shape and shape[0] > 0 and min(shape) > 0), self._examples)
        steps = next((shape[1] for shape in known if len(shape) in (2, 3) and shape[1] > 0), _STEPS)
        return [feed.given.shape if feed.given is not None else self._shape(feed, batch, steps) for feed in self._feeds]

    def _shape(self, feed: _Feed, batch: int, steps: int) -> Shape:
        inputs = [each for each in feed.inputs if each]
        declared = [each.shape for each in inputs if each.shape is not None]
        for shape in sorted(declared, key=lambda each: (each.count(-1), -len(each))):
            for other in declared:
                if fits(shape, other):
                    shape = tuple(map(max, shape, other, strict=True))
            filled = _filled(shape, batch, steps)
            if all(_fitted(np.broadcast_to(0, filled), each.shape) is not None for each in inputs):
                if math.prod(filled) * 8 > MAX_TENSOR_BYTES:
                    raise self._asking(feed, f"is {shape_text(filled)}, which is too large to make up")
                return filled
        if declared:
            shapes = " in one model and ".join(map(shape_text, declared))
            raise UsageError(
                f"The input {feed.first.name} is {shapes} in the other. Trace models that take the same data."
            )
        return (batch,)

    def _made(self, feed: _Feed, shape: Shape, random: np.random.Generator, is_positive: bool) -> tuple[Array, str]:
        kinds = [each.dtype for each in feed.inputs if each and each.dtype]
        role = next(filter(None, (_role(each) for each in feed.inputs if each)), "")
        if any(not dtypes.itemsize(kind) for kind in kinds):
            raise self._asking(feed, f"takes {kinds[0]} values, which cannot be made up")
        if feed.most_ids:
            ids = random.integers(0, feed.most_ids, shape)
            if len(shape) > 1 and shape[-1] > 2:
                ids[-1, ..., -1] = 0  # padding, which a mask must leave out
            return ids, f"random ids below {feed.most_ids:,}"
        if role == "mask" or "bool" in kinds:
            return np.ones(shape, np.int32), "all ones"
        if not any(map(dtypes.is_integer, kinds)):
            return _floats(shape, random, is_positive, is_varied=len(self._programs) > 1)
        if role in ("length", "batch") and (main := max(self._shapes(), key=len)) and len(main) > 1:
            length = main[role == "length"]
            return np.full(shape, length), f"all {length}"
        most = 256 if len(shape) > 2 else 2
        return random.integers(0, most, shape), f"random whole numbers below {most}"

    def _asking(self, feed: _Feed, why: str) -> UsageError:
        origin = next(program.origin for program, each in zip(self._programs, feed.inputs, strict=True) if each)
        return UsageError(
            f"In {origin}, the input {feed.first.name} {why}. Give it by that name, with --input or inputs=."
        )

    def _find_id_ranges(self) -> None:
        """A first run shows which inputs reach a table, and how many rows that has."""
        for side, program in enumerate(self._programs):
            if not program.has_lookups:
                continue
            feeds = self.feeds()[0][side]
            for feed in self._feeds:
                if (wanted := feed.inputs[side]) and feed.given is None and _role(wanted) not in ("length", "batch"):
                    feeds[wanted.name] = np.zeros_like(feeds[wanted.name])
            with program.run(feeds) as recording:
                for feed in self._feeds:
                    if (wanted := feed.inputs[side]) and wanted.name in recording.inputs:
                        sizes = [*_table_sizes(recording, recording.inputs[wanted.name]), feed.most_ids]
                        feed.most_ids = min(filter(None, sizes), default=None)


def _table_sizes(recording: Recording, start: int) -> Iterator[int]:
    """Of the tables that this input is the ids of, and not only the mask or the length for."""
    consumers, waiting = recording.consumers(), [start]
    for number in waiting:  # which grows meanwhile
        for call in consumers[number]:
            tensor = recording.tensors[number]
            if call.usual_op == "Gather" and call.weights and tensor.is_data and tensor.summary.high == 0:
                yield call.weights[0].shape[0]
            elif call.kind != Kind.KERNEL:
                waiting += [result for result in call.results if result not in waiting]


def _floats(shape: Shape, random: np.random.Generator, is_positive: bool, is_varied: bool) -> tuple[Array, str]:
    if is_positive:
        return random.uniform(0.1, 1, shape).astype(np.float32), "random, from 0.1 to 1"
    values = np.asarray(random.standard_normal(shape), np.float32)
    if is_varied and shape:
        values[(shape[0] + 1) % 2 :: 2] *= _LARGE
    return values, "random, normal"


def _filled(shape: Shape, batch: int, steps: int) -> Shape:
    is_time_major = len(shape) == 3 and shape[0] > 0 and shape[1] < 0 and shape[0] != batch
    side = _IMAGE_SIDE if len(shape) == 4 else steps
    lengths = [length if length >= 0 else side for length in shape]
    if shape and shape[int(is_time_major)] < 0:
        lengths[int(is_time_major)] = batch
    return tuple(lengths)


def _fitted(value: Array, shape: Shape | None) -> Array | None:
    """As it is, with its channels or its time on the other end, or reshaped."""
    if shape is None or fits(shape, value.shape):
        return value
    moves = [(1, -1), (-1, 1), (0, 1)] if value.ndim == len(shape) > 2 else []
    for moved in (np.moveaxis(value, *move) for move in moves):
        if fits(shape, moved.shape):
            return moved
    if len(shape) != value.ndim and shape and min(shape[1:], default=1) > 0:
        rows, rest = divmod(value.size, math.prod(shape[1:]))
        if not rest and rows in (1, *value.shape[:1]) and shape[0] in (-1, rows):
            return value.reshape(rows, *shape[1:])
    return None


def _adapted(value: Array, wanted: Input, program: Program) -> Array:
    fitted = _fitted(value, wanted.shape)
    if fitted is None:
        raise UsageError(
            f"{program.origin} takes {shape_text(wanted.shape)} as {wanted.name}, and got {shape_text(value.shape)}. "
            "Give it an array of that shape."
        )
    if wanted.dtype == "string" or fitted.dtype.kind in "OSU":
        if wanted.dtype not in ("string", "") or fitted.dtype.kind not in "OSU":
            raise UsageError(f"{program.origin} takes {wanted.dtype} as {wanted.name}, and got {fitted.dtype.name}.")
        return fitted.astype(object)
    if not wanted.dtype:
        return fitted.astype({"f": np.float32, "i": np.int32}.get(fitted.dtype.kind, fitted.dtype))
    with np.errstate(all="ignore"):
        converted = np.array(fitted, order="C").astype(dtypes.to_numpy(wanted.dtype))
    if not dtypes.is_float(wanted.dtype) and not np.array_equal(converted, fitted):
        raise UsageError(f"{program.origin} takes {wanted.dtype} as {wanted.name}, which cannot hold the given values.")
    return converted


def _role(wanted: Input) -> str:
    leaf = scope_and_leaf(wanted.name)[1].lower()
    return next((role for word, role in _ROLES.items() if re.search(rf"(^|_){word}", leaf)), "")


def _could_share(first: Input, second: Input) -> bool:
    if first.shape is None or second.shape is None:
        return True
    pairs = ((first.shape, second.shape), (second.shape, first.shape))
    return fits(first.shape, second.shape) or any(
        _fitted(np.broadcast_to(0, _filled(shape, max(2, *other[:1], *shape[:1]), _STEPS)), other) is not None
        for shape, other in pairs
    )


def _linked(data: Sequence[list[Input]]) -> list[_Feed]:
    """The two models' inputs go together by name, then by what their names say, and then in order."""
    feeds = [_Feed([each, *[None] * (len(data) - 1)]) for each in data[0]]
    if len(data) == 1:
        return feeds
    left = list(data[1])
    tests = (
        lambda first, second: first.name == second.name and not _GENERIC.fullmatch(first.name),
        lambda first, second: (
            _role(first) == _role(second) and first.dtype == second.dtype and _could_share(first, second)
        ),
        lambda first, second: _role(first) == _role(second) and _could_share(first, second),
        _could_share,
        lambda first, second: len(data[0]) == len(data[1]),
    )
    for test in tests:
        for feed in feeds:
            if feed.inputs[1] is None and (other := next((each for each in left if test(feed.first, each)), None)):
                feed.inputs[1] = other
                left.remove(other)
    return feeds + [_Feed([None, each]) for each in left]


def _other_orders(feeds: Sequence[_Feed]) -> Iterator[list[_Feed]]:
    """With the second model's inputs exchanged, where they have other names than the first's and still fit."""
    pairs = [(feed.inputs[0], feed.inputs[-1]) for feed in feeds]
    guessed = [(first, second) for first, second in pairs if first and second and first.name != second.name]
    settled: list[Sequence[Input | None]] = [list(pair) for pair in pairs if pair not in guessed]
    for order in islice(permutations([second for _, second in guessed]), 1, 120):
        linked = [(first, second) for (first, _), second in zip(guessed, order, strict=True)]
        if all(_could_share(first, second) for first, second in linked):
            yield [_Feed(list(inputs)) for inputs in settled] + [_Feed(list(inputs)) for inputs in linked]
