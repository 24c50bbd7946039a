"""`check`, `fix` and `restore`."""

from __future__ import annotations  # so that a signature can be read before `Verification` is imported

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, TypedDict, Unpack

from tfinspect.formats import storage
from tfinspect.formats.locate import unless_latest
from tfinspect.formats.storage import PathLike
from tfinspect.matching.hints import Hints
from tfinspect.model.errors import DamageError, RefusedError
from tfinspect.restoring.advice import make_report
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.hints import Rules, read_names, read_rules
from tfinspect.restoring.plan import LoadPlan
from tfinspect.restoring.report import Repaired, Report, Status
from tfinspect.restoring.sources import open_saved
from tfinspect.restoring.targets.base import LoaderOptions
from tfinspect.restoring.targets.opening import open_target
from tfinspect.restoring.value_notes import learning_rate_notes, nan_notes, repair_notes, statistics_notes

if TYPE_CHECKING:
    from tfinspect.restoring.verification import Verification

_NOT_FETCHED = "The data was not fetched, so only its size was checked. --verify reads it and checks its checksums."


class MatchOptions(TypedDict, total=False):
    map: Rules | None
    """Which key belongs in which variable. `*` stands for the same text on both sides."""
    new: str | Iterable[str] | None
    """Variables that are meant to start afresh, by name or pattern."""
    by_order: bool
    """Settle look-alike variables by their order of creation."""
    averages: bool
    """Fill weights from their moving averages."""
    saved_graph: PathLike | None
    """The graph that wrote the checkpoint, if it is not beside it."""
    by_name: bool
    skip_mismatch: bool
    """Predict Keras's `load_weights` with these arguments."""


class RepairOptions(MatchOptions, total=False):
    drop_optimizer: bool
    """Start all optimizer state afresh."""
    salvage: bool
    """Start variables whose data is damaged afresh, and keep the rest."""
    rounding: bool
    """Allow a cast to a narrower float type that changes values."""


def check(
    checkpoint: PathLike, model: object, *, verify: bool | None = None, **options: Unpack[MatchOptions]
) -> Report:
    """Say what the model's stock loader does with the checkpoint, what it should do, and why they differ.

    With `verify=False` no tensor data is read, so a flipped bit goes unnoticed. That is the default for a URL.
    """
    _reject_unknown(options, MatchOptions)
    left_remote = verify is None and storage.is_url(storage.path_text(checkpoint))
    diagnosis = _diagnose(checkpoint, model, verify is not False and not left_remote, options)
    report = make_report(diagnosis)
    loaded = {name: source for name, source in diagnosis.sources.items() if name in diagnosis.prediction.loads}
    notes = [*report.notes, *nan_notes(diagnosis)]
    if left_remote:
        notes.append(_NOT_FETCHED)
    else:
        notes += learning_rate_notes(diagnosis, loaded)
    if diagnosis.verifies:
        notes += statistics_notes(diagnosis)
    return replace(report, notes=tuple(notes))


def fix(
    checkpoint: PathLike,
    model: object,
    out: PathLike,
    *,
    overwrite: bool = False,
    prove: bool = False,
    inputs: object = None,
    **options: Unpack[RepairOptions],
) -> Repaired:
    """Write a checkpoint that the model's stock loader restores correctly, or raise having written nothing.

    With `prove`, the repaired model must first give what the saved one gives, on `inputs` or on made-up ones.
    """
    from tfinspect.formats.output import as_output

    out = as_output(out)
    proof = _proof(checkpoint, model, out, inputs, options) if prove else []
    repair = plan(checkpoint, model, **options)
    with _offering_salvage(repair):
        path, files = repair.diagnosis.target.write(repair, out, overwrite)
    report = make_report(repair.diagnosis, advises=False)
    written = [row for row in report.variables if row.name not in repair.unwritten]
    fresh = {name for each in repair.fresh for name, _ in each.pieces}
    filled = [row for row in written if row.name not in fresh]
    notes = [
        *proof,
        *repair_notes(repair),
        *nan_notes(repair.diagnosis),
        *learning_rate_notes(repair.diagnosis, repair.sources),
    ]
    return Repaired(
        path=path,
        files=tuple(files),
        kept=tuple(row.name for row in filled if row.status == Status.OK),
        moved=tuple(row.name for row in filled if row.status != Status.OK),
        fresh=tuple(row.name for row in written if row.name in fresh),
        unwritten=tuple(row.name for row in report.variables if row.name in repair.unwritten),
        dropped=tuple(repair.dropped_keys),
        tried=repair.was_tried or prove,
        notes=(*notes, *(() if path in files else unless_latest(path))),
        report=report,
    )


def restore(
    checkpoint: PathLike, model: object, *, prove: bool = False, inputs: object = None, **options: Unpack[RepairOptions]
) -> Report:
    """Load the checkpoint into a live model correctly, or raise having assigned nothing.

    New and reshaped variables keep their initial values. Returns the report on what a stock restore would have done,
    which is true whatever its verdict. `prove` and `inputs` are as for `fix`.
    """
    proof = _proof(checkpoint, model, None, inputs, options) if prove else []
    repair = plan(checkpoint, model, **options)
    report = make_report(repair.diagnosis, advises=False)
    rates = list(learning_rate_notes(repair.diagnosis, repair.sources))
    with _offering_salvage(repair):
        repair.diagnosis.target.assign(repair)
    notes = (*proof, *report.notes, *repair_notes(repair), *nan_notes(repair.diagnosis), *rates)
    fresh = tuple(name for each in repair.fresh for name, _ in each.pieces)
    return replace(report, notes=notes, restored=True, left_fresh=fresh)


def verify(checkpoint: PathLike, model: object, **options: Unpack[MatchOptions]) -> Verification:
    """Compare a live model's present values with the checkpoint, and say which came from where."""
    from tfinspect.restoring.verification import compare_live_values

    _reject_unknown(options, MatchOptions)
    return compare_live_values(_diagnose(checkpoint, model, False, options))


def plan(checkpoint: PathLike, model: object, **options: Unpack[RepairOptions]) -> LoadPlan:
    _reject_unknown(options, RepairOptions)
    salvage = options.get("salvage", False)
    diagnosis = _diagnose(checkpoint, model, salvage, options)  # otherwise checksums are verified while copying
    repair = LoadPlan(diagnosis, options.get("drop_optimizer", False), salvage, options.get("rounding", False))
    with _offering_salvage(repair):
        repair.require_intact()
    return repair


def _proof(checkpoint: PathLike, model: object, out: str | None, inputs: object, options: RepairOptions) -> list[str]:
    """On a repair in a temporary folder, in the format that `out` asks for."""
    import tempfile

    from tfinspect.restoring.live.proof import prove

    repair = plan(checkpoint, model, **options)
    target = repair.diagnosis.target
    name = os.path.basename(out or "") or os.path.basename(target.default_output(repair.diagnosis))
    with tempfile.TemporaryDirectory(prefix="tfinspect-") as folder, _offering_salvage(repair):
        path, _ = target.write(repair, os.path.join(folder, name), overwrite=False)
        return [prove(repair, path, inputs)]


def _diagnose(checkpoint: PathLike, model: object, verify: bool, options: MatchOptions) -> Diagnosis:
    with storage.noting_inputs() as inputs:
        hints = Hints(read_rules(options.get("map")), read_names(options.get("new")), options.get("by_order", False))
        saved = open_saved(checkpoint, options.get("saved_graph"))
        loader_options = LoaderOptions(options.get("by_name", False), options.get("skip_mismatch", False))
        target = open_target(model).facing(saved, loader_options)
    diagnosis = Diagnosis(saved, target, hints, options.get("averages", False), verify)
    diagnosis.inputs += tuple(inputs)
    return diagnosis


def _reject_unknown(options: Iterable[str], known: type) -> None:
    if unknown := [name for name in options if name not in known.__annotations__]:
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")


@contextmanager
def _offering_salvage(repair: LoadPlan) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        if not (repair.diagnosis.damage or repair.store.verify(repair.needed_keys)):
            raise  # it is the model's file that is damaged
        raise RefusedError(f"{error} To keep the intact tensors and start the rest afresh, pass --salvage.") from error
