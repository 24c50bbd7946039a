"""The views of `check` and `fix`."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tfinspect.model.description import Role
from tfinspect.model.words import count, shape_text, some
from tfinspect.restoring.report import Repaired, Report, Row, Status, Verdict
from tfinspect.views.page import Cell, Page

_VERDICT_COLOURS = {Verdict.FAILS: "red", Verdict.WRONG: "red", Verdict.UNSURE: "yellow", Verdict.RIGHT: "green"}
_STATUS_COLOURS = {
    Status.OK: "green",
    Status.MOVED: "red",
    Status.REARRANGED: "red",
    Status.RESHAPED: "magenta",
    Status.NEW: "cyan",
    Status.AMBIGUOUS: "yellow",
}
_HEADER = ("variable", "shape", "status", "gets", "should get", "what it is")
_ROWS_PER_STATUS, _MOST_ALIGNED = 12, 60
COMPUTES_OTHERWISE = "The model does not compute what the saved one did."
_STATE_NOT_LOADED = (
    "The verdict is about weights. The optimizer state or counters shown as getting nothing are not loaded, which "
    "matters only if you resume training."
)
_READ_BACK = "It was read back, and its checksums hold. No loader has been run on it."
_TRIED = "It was read back, and the real loader accepted it in a trial."


def report_page(report: Report, page: Page) -> None:
    page.whole_names = True
    if report.restored:
        _restored_page(report, page)
        return
    page.paragraph(
        report.outcome, "bold", lead=(f"{report.verdict.upper()}  ", f"bold {_VERDICT_COLOURS[report.verdict]}")
    )
    _add_differences(page, report)
    page.gap()
    for cause in report.causes:
        page.paragraph(cause.text, lead="- " if len(report.causes) > 1 else "")
    page.gap()
    shown = list(report.variables) if page.everything else _remarkable(report)
    rows = [_cells(row, report.saved_names) for row in shown]
    columns = slice(None if page.fits(_HEADER, rows) else -1)  # long names explain themselves
    page.table(_HEADER[columns], [row[columns] for row in rows])
    _add_folded(page, report, shown)
    page.gap()
    if report.verdict == Verdict.RIGHT and any(row.loads is None and row.role != Role.WEIGHT for row in shown):
        page.notes([_STATE_NOT_LOADED])
    page.notes(alignment_notes(report))
    page.notes(report.notes)
    page.gap()
    page.paragraph(report.advice)
    if report.command:
        page.line("  ", (report.command, "bold cyan"))


def _add_differences(page: Page, report: Report) -> None:
    if report.differences:
        page.paragraph(f"{COMPUTES_OTHERWISE} {' '.join(report.differences)}", "yellow")


def alignment_notes(report: Report) -> list[str]:
    if not report.aligned:
        return []
    return [
        f"Layers were both added and removed, and the sources of {count(len(report.aligned), 'weight')} rest on how "
        "the two wirings align. A layer that was replaced by one just like it cannot be seen, so read those rows."
    ]


def _remarkable(report: Report) -> list[Row]:
    """The first few of each kind of problem. Optimizer state shows only if nothing else is amiss."""
    aligned = {row.name for row in report.aligned}
    troubled = [row for row in report.variables if row.status != Status.OK or row.name in aligned]
    seen: Counter[Status] = Counter()
    shown = []
    for row in [row for row in troubled if row.role.stands_alone] or troubled[:4]:
        seen[row.status] += 1
        if seen[row.status] <= (_MOST_ALIGNED if row.name in aligned else _ROWS_PER_STATUS):
            shown.append(row)
    return shown


def _cells(row: Row, names: Mapping[str, str]) -> list[Cell]:
    if row.status == Status.AMBIGUOUS:
        should = some([names.get(key, key) for key in row.candidates], 1, "or") + "?" * (len(row.candidates) == 1)
    else:
        should = names.get(row.source or "", row.source or "fresh")
    gets = (names.get(row.loads or "", row.loads or "nothing"), "red" if row.misloaded else "")
    return [
        (row.name, "bold"),
        shape_text(row.shape),
        (row.status, _STATUS_COLOURS[row.status]),
        gets,
        should,
        (" ".join(reversed(row.about.split(" of the "))), "dim"),
    ]


def _add_folded(page: Page, report: Report, shown: Sequence[Row]) -> None:
    names = {row.name for row in shown}
    folded = []
    for noun, is_weight in (("weight", True), ("other variable", False)):
        rows = [row for row in report.variables if row.name not in names and (row.role == Role.WEIGHT) == is_weight]
        if statuses := Counter(row.status for row in rows):
            detail = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
            folded.append(f"{count(len(rows), noun)} ({detail if len(statuses) > 1 else rows[0].status})")
    if folded:
        page.paragraph(f"{'Not shown: ' if shown else ''}{some(folded)}. --all lists every row.", "dim")
    unused = [report.saved_names.get(key, key) for key in report.unused]
    if unused and not any(row.status == Status.AMBIGUOUS for row in report.variables):
        page.paragraph(
            f"Unused in the checkpoint: {some(unused, len(unused) if page.everything else 3)}.",
            "dim",
        )


def _restored_page(report: Report, page: Page) -> None:
    page.line(("RESTORED  ", "bold green"), (report.checkpoint, "bold"))
    _add_differences(page, report)
    page.gap()
    fresh = set(report.left_fresh)
    filled = [row for row in report.variables if row.name not in fresh]
    kept = [row.name for row in filled if row.status == Status.OK]
    moved = [row.name for row in filled if row.status != Status.OK]
    _add_tally(page, report, kept, moved, report.left_fresh)
    _add_keys(page, "unused", report, report.unused)
    page.gap()
    if report.verdict != Verdict.RIGHT:
        page.paragraph(f"Left to itself, {report.outcome}", "dim")
        for cause in report.causes:
            page.paragraph(cause.text, "dim", lead="- ")
    page.gap()
    page.notes(report.notes)


def repaired_page(repaired: Repaired, page: Page) -> None:
    page.whole_names = True
    page.line(("WROTE  ", "bold green"), (repaired.path, "bold"))
    if repaired.path not in repaired.files:
        page.paragraph(f"That is the prefix to restore from. The files are {some(repaired.files)}.", "dim")
    _add_differences(page, repaired.report)
    page.gap()
    for cause in repaired.report.causes:
        page.paragraph(cause.text, lead="- ")
    page.gap()
    _add_tally(page, repaired.report, repaired.kept, repaired.moved, repaired.fresh)
    _add_keys(page, "dropped", repaired.report, repaired.dropped)
    page.gap()
    page.notes((*repaired.notes, *repaired.report.notes))
    page.paragraph(_TRIED if repaired.tried else _READ_BACK)


def _add_tally(page: Page, report: Report, kept: Sequence[str], moved: Sequence[str], fresh: Sequence[str]) -> None:
    roles = {row.name: row.role for row in report.variables}
    for label, names in (("in place", kept), ("moved", moved), ("fresh", fresh)):
        weights = [name for name in names if roles[name] == Role.WEIGHT]
        parts = []
        if weights:
            parts.append(count(len(weights), "weight") + (f" ({some(weights)})" if label == "fresh" else ""))
        if len(names) > len(weights):
            parts.append(count(len(names) - len(weights), "other variable"))
        page.paragraph(some(parts), lead=(f"{label:<10}", "dim"))


def _add_keys(page: Page, label: str, report: Report, keys: Sequence[str]) -> None:
    if keys:
        names = some([report.saved_names.get(key, key) for key in keys])
        page.paragraph(f"{count(len(keys), 'saved tensor')} ({names})", lead=(f"{label:<10}", "dim"))
