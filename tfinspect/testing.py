"""One-line assertions for test suites. A failure prints the whole report."""

from typing import Unpack

from tfinspect.formats.storage import PathLike
from tfinspect.restoring.api import MatchOptions, check, verify


def assert_restores(checkpoint: PathLike, model: object, **options: Unpack[MatchOptions]) -> None:
    """The model's stock loader gives every weight its own values."""
    __tracebackhide__ = True
    report = check(checkpoint, model, **options)
    if report.verdict != "right":
        raise AssertionError(f"\n{report}")


def assert_loaded(checkpoint: PathLike, model: object, **options: Unpack[MatchOptions]) -> None:
    """Every weight of the live model holds its own saved values now."""
    __tracebackhide__ = True
    verification = verify(checkpoint, model, **options)
    if not verification.ok:
        raise AssertionError(f"\n{verification}")


def assert_same(a: object, b: object, inputs: object = None, **weights: PathLike) -> None:
    """Two models give the same results, layer by layer. The arguments are those of `trace`."""
    __tracebackhide__ = True
    from tfinspect.compare.traces import trace

    comparison = trace(a, b, inputs, **weights)
    if not comparison:
        raise AssertionError(f"\n{comparison}")
