"""The views of `logs`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfinspect.model.words import count, figure, size_text, some
from tfinspect.views.findings import add_findings, add_fold_note, folded
from tfinspect.views.page import Cell, Page

if TYPE_CHECKING:
    from tfinspect.inspection.logs.cleaning import Cleaned
    from tfinspect.inspection.logs.health import LoggedRun, Logs

_RUNS, _TAGS = 12, 8
_LEVELS = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"


def sparkline(values: Sequence[float]) -> str:
    finite = [value / 2 for value in values if math.isfinite(value)]  # halved, so that their range cannot overflow
    low, span = min(finite, default=0), (max(finite, default=0) - min(finite, default=0)) or 1
    return "".join(
        _LEVELS[round((value / 2 - low) / span * (len(_LEVELS) - 1))] if math.isfinite(value) else "!"
        for value in values
    )


def logs_page(logs: Logs, page: Page) -> None:
    points = sum(curve.points for run in logs.runs for curve in run.scalars)
    page.paragraph(
        f"{logs.path}: {count(len(logs.runs), 'run')}, {count(points, 'scalar point')}, "
        f"{size_text(sum(run.bytes for run in logs.runs))}.",
        "bold",
    )
    shown = folded(page, logs.runs, _RUNS)
    for run in shown:
        page.gap()
        _add_run(page, run)
    page.gap()
    add_fold_note(page, len(logs.runs), len(shown), "run")
    add_findings(page, logs.findings)


def _add_run(page: Page, run: LoggedRun) -> None:
    held = [count(run.files, "event file")] * bool(run.files) + ["a graph"] * run.has_graph
    held += [f"{plugin} ({count(tags, 'tag')})" for plugin, tags in run.other_tags.items()]
    page.paragraph(run.name, "bold blue")
    page.paragraph(some(held, 8), "dim")
    page.paragraph(
        some(run.checkpoints[::-1], len(run.checkpoints) if page.everything else 3), lead=("checkpoints: ", "dim")
    )
    shown = folded(page, run.scalars, _TAGS)
    rows: list[list[Cell]] = [
        [
            each.tag,
            f"{each.points:,}",
            f"{each.first_step:,}..{each.last_step:,}",
            (sparkline(each.outline), "blue"),
            figure(each.last_value),
        ]
        for each in shown
    ]
    page.table(["tag", "points", "steps", "", "last"], rows, right=[1, 4])
    add_fold_note(page, len(run.scalars), len(shown), "tag")


def cleaned_page(cleaned: Cleaned, page: Page) -> None:
    text = f"{cleaned.path}: {count(cleaned.runs, 'run')} with {count(cleaned.values_kept, 'value')}."
    page.paragraph(text, "bold", lead=("WROTE  ", "bold green"))
    page.paragraph(
        f"Left out: any damaged records, and {count(cleaned.values_replaced, 'value')} that a restart replaced."
    )
    if separated := [name for names in cleaned.separated.values() for name in names]:
        page.paragraph(
            f"Written apart, as {count(len(separated), 'run')}: {some(separated)}. Such a run holds a segment that "
            "is not part of the main curve, such as a false start, a second evaluation or an abandoned end."
        )
    tags = [tag if run == "." else f"{tag} in {run}" for run, each in cleaned.overlapping.items() for tag in each]
    if tags:
        why = "They may count within each epoch, or be out of order."
        page.notes([f"Steps still go back in {some(tags)}, since no restart is certain there. {why}"])
