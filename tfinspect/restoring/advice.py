"""Put a diagnosis into words: the outcome, the causes and the next step."""

from tfinspect.model.description import Role
from tfinspect.model.errors import Error
from tfinspect.model.tensors import fits
from tfinspect.model.words import count
from tfinspect.restoring.commands import repair_command, unused_output
from tfinspect.restoring.computation import compare_computations
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.explain import Explainer
from tfinspect.restoring.pieces import RoundingError
from tfinspect.restoring.plan import LoadPlan
from tfinspect.restoring.report import Finding, Report, SavedWeight, Status, Verdict
from tfinspect.restoring.settling import settling_advice

_NOTHING_FITS = (
    "No saved weight fits the model, so there is nothing to repair. Check both paths. If they are right, place the "
    "weights yourself with --map."
)


def make_report(diagnosis: Diagnosis, advises: bool = True) -> Report:
    """A repair that is under way needs no advice."""
    explainer = Explainer(diagnosis)
    causes = explainer.causes()
    advice, command = _next_step(diagnosis, causes) if advises else ("", None)
    saved = diagnosis.saved
    computation, differences = compare_computations(diagnosis.correspondence)
    return Report(
        verdict=diagnosis.verdict,
        outcome=_outcome(diagnosis),
        causes=causes,
        computation=computation,
        differences=differences,
        variables=diagnosis.rows,
        unused=diagnosis.unused,
        saved_weights=tuple(
            SavedWeight(each.key or each.name, each.shape, saved.model.describe(each))
            for each in saved.model.in_dataflow_order()
            if each.role == Role.WEIGHT
        ),
        wiring=diagnosis.model.wiring,
        inputs=diagnosis.inputs,
        saved_names={
            each.key: each.name
            for each in saved.model.variables.values()
            if each.aliases and each.key and not each.derivation
        },
        failures=diagnosis.failures,
        notes=tuple(explainer.notes()),
        advice=advice,
        command=command,
        checkpoint=saved.store.path,
        model=diagnosis.model.origin,
        saved_graph=saved.model.origin if saved.model.wiring else None,
    )


def _outcome(diagnosis: Diagnosis) -> str:
    loader = diagnosis.target.loader
    if failures := diagnosis.failures:
        more = f" ({count(len(failures) - 1, 'more problem')} behind it)" * (len(failures) > 1)
        return f"{loader} raises {failures[0].error}: {failures[0].text}{more}."
    weights = [row for row in diagnosis.rows if row.role == Role.WEIGHT]
    if diagnosis.is_unbuilt:
        later = (
            "may load values later, as variables are made" if diagnosis.verdict == Verdict.UNSURE else "loads nothing"
        )
        return f"{loader} raises nothing, and {later}."
    if diagnosis.verdict == Verdict.RIGHT:
        new = sum(row.declared_new for row in weights)
        but = f", apart from the {new:,} declared new" * bool(new)
        return f"{loader} gives every weight its own values{but}."
    if diagnosis.verdict == Verdict.UNSURE:
        return f"{loader} raises nothing, and the files cannot show whether the result is right."
    wrong = [row for row in weights if row.misloaded] or [row for row in diagnosis.rows if row.misloaded]
    if not wrong and all(fault.kind == "optimizer" for fault in diagnosis.faults):
        return f"{loader} gives every weight its own values, yet training would go on with the wrong optimizer state."
    if not wrong:
        return f"{loader} raises nothing and fills every weight, yet the model does not compute what the saved one did."
    infos = diagnosis.saved.store.infos
    whole = [row for row in wrong if row.name in diagnosis.model.variables]  # a part is smaller than its key
    misshapen = sum(not fits(row.shape, infos[row.loads].shape) for row in whole if row.loads in infos and row.loads)
    unloaded = sum(row.loads is None for row in wrong)
    total = f"{len(weights):,} weights" if wrong[0].role == Role.WEIGHT else f"{len(diagnosis.rows):,} variables"
    if unloaded == len(wrong):
        return f"{loader} raises nothing, yet leaves {unloaded:,} of {total} unloaded."
    details = [f"{misshapen:,} with the wrong shape"] * bool(misshapen) + [f"{unloaded:,} not loaded at all"] * bool(
        unloaded
    )
    aside = f" ({', '.join(details)})" * bool(details)
    return f"{loader} raises nothing, yet gives {len(wrong):,} of {total} the wrong values{aside}."


def _next_step(diagnosis: Diagnosis, causes: tuple[Finding, ...]) -> tuple[str, str | None]:
    """The advice, and the repair to run if there is one."""
    kinds = {cause.kind for cause in causes}
    if diagnosis.verdict == Verdict.RIGHT or "unbuilt" in kinds:
        return "", None
    if "unrelated" not in kinds and any(row.status == Status.AMBIGUOUS for row in diagnosis.rows):
        return settling_advice(diagnosis), None
    if not diagnosis.is_worth_repairing(diagnosis.sources):
        return _NOTHING_FITS, None
    damaged = {key for damage in diagnosis.damage for key in damage.keys} & diagnosis.needed_keys
    intact = {name for name, source in diagnosis.sources.items() if damaged.isdisjoint(source.stored_keys)}
    if not diagnosis.is_worth_repairing(intact):
        return "Get the checkpoint's data, then check again.", None
    if damaged:
        advice = "Get an intact copy if you can. This keeps the intact tensors and starts the rest afresh:"
        return _offer(diagnosis, advice, ["salvage"])
    misloaded = [row for row in diagnosis.rows if row.misloaded]
    if "left_out" in kinds and not diagnosis.failures and all(row.source is None for row in misloaded):
        return "If those are meant to start afresh, name them with --new.", None
    if "left_out" in kinds and diagnosis.target.argument is not None:
        return _offer(diagnosis, "Print a var_list that restores it correctly:", ["code"])
    if kinds == {"stale"} and diagnosis.target.argument is not None and not diagnosis.saved.store.is_keras:
        return "", None  # no checkpoint can mend that
    return _offer(diagnosis, "Repair it:", [])


def _offer(diagnosis: Diagnosis, advice: str, switches: list[str]) -> tuple[str, str | None]:
    """Plan the repair first, so that no command is offered which would be refused."""
    target = diagnosis.target
    out = unused_output(target.default_output(diagnosis))
    try:
        repair = LoadPlan(diagnosis, salvage="salvage" in switches, rounding="rounding" in switches)
        if "code" in switches:
            repair.require_plain_keys()
        elif target.argument is not None or not target.is_live:
            target.require_writable(repair, out)
        if diagnosis.verifies:
            repair.require_exact_casts()
    except RoundingError:
        return _offer(diagnosis, "Repair it, if you accept that values are rounded:", [*switches, "rounding"])
    except Error as error:
        return str(error), None
    return advice, repair_command(diagnosis, out, switches)
