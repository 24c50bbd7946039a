"""Put a diagnosis into words: the outcome, the causes and the next step."""

import shlex

from tfinspect.core.model import Role
from tfinspect.core.tensors import fits
from tfinspect.core.words import count
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.explain import Explainer
from tfinspect.restoring.report import Finding, Report, SavedWeight, Status, Verdict

_NOTHING_FITS = (
    "No saved weight fits the model, so there is nothing to repair. Check both paths. If they are right, place the "
    "weights yourself with --map VARIABLE=KEY."
)


def make_report(diagnosis: Diagnosis) -> Report:
    explainer = Explainer(diagnosis)
    causes = explainer.causes()
    advice, options = _next_step(diagnosis, causes)
    saved = diagnosis.saved
    return Report(
        verdict=diagnosis.verdict,
        outcome=_outcome(diagnosis),
        causes=causes,
        variables=diagnosis.rows,
        unused=diagnosis.unused,
        saved_weights=tuple(
            SavedWeight(each.key or each.name, each.shape, saved.model.describe(each))
            for each in saved.model.in_dataflow_order()
            if each.role == Role.WEIGHT
        ),
        wiring=diagnosis.model.wiring,
        inputs=diagnosis.inputs,
        saved_names={each.key: each.name for each in saved.model.variables.values() if each.aliases and each.key},
        failures=diagnosis.failures,
        notes=tuple(explainer.notes()),
        advice=advice,
        command=None if options is None else _command(diagnosis, options),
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
    infos = diagnosis.saved.store.infos
    misshapen = sum(row.loads in infos and not fits(row.shape, infos[row.loads].shape) for row in wrong if row.loads)
    unloaded = sum(row.loads is None for row in wrong)
    total = f"{len(weights):,} weights" if wrong[0].role == Role.WEIGHT else f"{len(diagnosis.rows):,} variables"
    if unloaded == len(wrong):
        return f"{loader} raises nothing, yet leaves {unloaded:,} of {total} unloaded."
    details = [f"{misshapen:,} with the wrong shape"] * bool(misshapen) + [f"{unloaded:,} not loaded at all"] * bool(
        unloaded
    )
    aside = f" ({', '.join(details)})" * bool(details)
    return f"{loader} raises nothing, yet gives {len(wrong):,} of {total} the wrong values{aside}."


def settling_advice(diagnosis: Diagnosis) -> str:
    """How to settle the first ambiguous variable, which often settles the rest."""
    row = next(row for row in diagnosis.rows if row.status == Status.AMBIGUOUS)
    if row.role.is_optimizer_state:
        return f"Say where {row.name} belongs with --map, or start the optimizer afresh with --drop-optimizer."
    key = row.loads if row.loads in row.candidates else row.candidates[0]
    rule, name = shlex.quote(f"{row.name}={key}"), shlex.quote(row.name)
    if row.name in diagnosis.matching.clashes:
        return f"Convert those values yourself, or declare them new, as in --new {name}."
    if diagnosis.saved.model.wiring is None:
        return (
            "Name the graph that wrote the checkpoint with --saved-graph FILE, pass --by-order if you know that the "
            f"order of creation is unchanged, or place variables yourself, as in --map {rule}."
        )
    if len(row.candidates) > 1:
        return f"Place a variable yourself, as in --map {rule}. One answer often settles the rest."
    return (
        f"Declare what you added, as in --new {name}, or place a variable, as in --map {rule}. One answer often "
        "settles the rest."
    )


def _next_step(diagnosis: Diagnosis, causes: tuple[Finding, ...]) -> tuple[str, list[str] | None]:
    """The advice, and the further options that the repair needs; None if there is no repair to run."""
    kinds = {cause.kind for cause in causes}
    if diagnosis.verdict == Verdict.RIGHT:
        return "", None
    if "unbuilt" in kinds:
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
        return "Get an intact copy if you can. This keeps the intact tensors and starts the rest afresh:", ["--salvage"]
    if "left_out" in kinds:
        if all(row.source is None for row in diagnosis.rows if row.misloaded) and not diagnosis.failures:
            return "If those are meant to start afresh, say so with --new NAME.", None
        return "Print a var_list that restores it correctly:", ["--code"]
    return "Repair it:", []


def _command(diagnosis: Diagnosis, options: list[str]) -> str:
    target, hints, checkpoint = diagnosis.target, diagnosis.hints, diagnosis.saved.store.path
    if target.argument is None:
        salvage = ", salvage=True" * ("--salvage" in options)
        return f"tfinspect.restore({checkpoint!r}, model{salvage})"
    words = ["tfinspect", "fix", *("./" * path.startswith("-") + path for path in (checkpoint, target.argument))]
    words += [] if "--code" in options else ["-o", target.default_output()]
    words += [word for rule in dict.fromkeys(rule.argument for rule in hints.rules) for word in ("--map", rule)]
    words += [word for name in hints.new for word in ("--new", name)]
    words += ["--by-order"] * hints.by_order + ["--averages"] * diagnosis.wants_averages
    words += ["--saved-graph", diagnosis.saved.named_graph] if diagnosis.saved.named_graph else []
    return shlex.join([*words, *options])
