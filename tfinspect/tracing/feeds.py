"""What to feed one or two models: the user's arrays, or seeded ones that suit their inputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tfinspect.model import dtypes
from tfinspect.model.errors import UsageError
from tfinspect.model.recording import MAX_TENSOR_BYTES, Input, Kind, Program, Recording
from tfinspect.model.tensors import Array, Shape, fits
from tfinspect.model.words import count, shape_text, some
from tfinspect.tracing.fitting import STEPS, adapted, filled_in, in_shape, link_inputs, other_links, role_of
from tfinspect.tracing.results import GIVEN, Fed

type Given = Mapping[str, Array] | Sequence[Array]

_LARGE = 4  # every second example is so much larger, to reach where activations level off
_MOST_ORDERS = 5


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
        links = link_inputs(self._with_undeclared(data, given))
        is_order_a_guess = not given and not all(
            each.takes_by_position and inputs for each, inputs in zip(programs, data, strict=True)
        )
        orders = list(islice(other_links(links), _MOST_ORDERS)) if is_order_a_guess else []
        self.other_orders = len(orders)
        self._feeds = [_Feed(link) for link in (orders[rotation - 1] if rotation else links)]
        self._attach(given)
        for feed in self._feeds:
            if feed.given is not None and not feed.given.size:
                raise UsageError(f"The array for {feed.first.name} is empty. Give at least one example.")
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
                    values[wanted.name] = adapted(value, wanted, program)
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
        steps = next((shape[1] for shape in known if len(shape) in (2, 3) and shape[1] > 0), STEPS)
        return [feed.given.shape if feed.given is not None else self._shape(feed, batch, steps) for feed in self._feeds]

    def _shape(self, feed: _Feed, batch: int, steps: int) -> Shape:
        inputs = [each for each in feed.inputs if each]
        declared = [each.shape for each in inputs if each.shape is not None]
        for shape in sorted(declared, key=lambda each: (each.count(-1), -len(each))):
            for other in declared:
                if fits(shape, other):
                    shape = tuple(map(max, shape, other, strict=True))
            filled = filled_in(shape, batch, steps)
            if all(in_shape(np.broadcast_to(0, filled), each.shape) is not None for each in inputs):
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
        role = next(filter(None, (role_of(each) for each in feed.inputs if each)), "")
        if any(not dtypes.itemsize(kind) for kind in kinds):
            raise self._asking(feed, f"takes {kinds[0]} values, which cannot be made up")
        if feed.most_ids:
            ids = random.integers(0, feed.most_ids, shape)
            if len(shape) > 1 and shape[-1] > 2:
                ids[-1, ..., -1] = 0  # padding, which a mask must leave out
            return ids, f"random ids below {feed.most_ids:,}"
        if role == "mask" or "bool" in kinds:
            mask = np.ones(shape, np.int32)
            if len(shape) != 2 or shape[1] < 3 or not all(feed.inputs):  # the other model would not know of padding
                return mask, "all ones"
            mask[-1, -1] = 0
            return mask, "ones, with some padding"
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
                if (wanted := feed.inputs[side]) and feed.given is None and role_of(wanted) not in ("length", "batch"):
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
    if is_varied and len(shape) == 3 and shape[1] > 2:
        values[0, -1] = 0  # padding, which a Masking layer leaves out
    return values, "random, normal"
