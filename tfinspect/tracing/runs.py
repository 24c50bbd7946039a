"""Feed and run one or two models."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from tfinspect.model.errors import InputError, RejectedInputError, UsageError
from tfinspect.model.recording import Program, Recording
from tfinspect.model.tensors import Array
from tfinspect.tracing.feeds import Feeder, Given
from tfinspect.tracing.health import activations_of
from tfinspect.tracing.parting import compare_runs
from tfinspect.tracing.results import Activations, Comparison, Fed

_EXAMPLES_TO_COMPARE, _EXAMPLES_TO_JUDGE = 2, 8


def trace_one(program: Program, given: Given) -> Activations:
    def run(examples: int) -> Activations:
        with ExitStack() as stack:
            (recording,), fed = _recordings([program], Feeder([program], given, examples), stack)
            return activations_of(recording, fed)

    return _with_a_batch_that_runs(run, _EXAMPLES_TO_JUDGE, [] if given else [program])


def trace_two(a: Program, b: Program, given: Given) -> Comparison:
    """Where nothing says which input is which, the way round in which most agrees counts."""

    def run(examples: int) -> Comparison:
        feeder = Feeder([a, b], given, examples)
        best = _compared(a, b, feeder)
        for rotation in range(1, feeder.other_orders + 1):
            if best.differences:
                with suppress(InputError, UsageError):
                    other = _compared(a, b, Feeder([a, b], given, examples, rotation))
                    best = max(best, other, key=lambda each: (each.same, each.agreeing))
        return best

    return _with_a_batch_that_runs(run, _EXAMPLES_TO_COMPARE, [] if given else [a, b])


def _with_a_batch_that_runs[Result](run: Callable[[int], Result], usual: int, programs: Sequence[Program]) -> Result:
    try:
        return run(usual)
    except RejectedInputError:
        for examples in dict.fromkeys(each for program in programs for each in program.likely_batches()):
            with suppress(InputError, UsageError):
                return run(examples)
        raise


def _compared(a: Program, b: Program, feeder: Feeder) -> Comparison:
    with ExitStack() as stack:
        (first, second), fed = _recordings([a, b], feeder, stack)
        return compare_runs(first, second, fed)


def _recordings(programs: Sequence[Program], feeder: Feeder, stack: ExitStack) -> tuple[list[Recording], list[Fed]]:
    """A model that takes a root or a logarithm of its input needs a positive one."""
    feeds, fed = feeder.feeds()
    first = stack.enter_context(_run(programs[0], feeds[0], feeder))
    if feeder.is_made and not first.has_finite_outputs():
        positive, described = feeder.feeds(is_positive=True)
        again = stack.enter_context(programs[0].run(positive[0]))
        if again.has_finite_outputs():
            first, feeds, fed = again, positive, described
    others = [stack.enter_context(_run(*each, feeder)) for each in zip(programs[1:], feeds[1:], strict=True)]
    return [first, *others], fed


def _run(program: Program, feeds: dict[str, Array], feeder: Feeder) -> Recording:
    try:
        return program.run(feeds)
    except RejectedInputError as error:
        unsure = [each.name for each in program.inputs(feeds) or () if each.shape is None or -1 in each.shape[1:]]
        if feeder.is_made and unsure:
            raise RejectedInputError(
                f"{error} The shape of {unsure[0]} was a guess: give it by that name, with --input or inputs=."
            ) from error
        raise
