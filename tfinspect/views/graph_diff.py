"""The view of `graph --compare`."""

from collections.abc import Sequence
from itertools import groupby

from tfinspect.compare.graphs import GraphDiff
from tfinspect.matching.differences import ADDED, REMOVED, Change
from tfinspect.model.words import count, shape_text, some
from tfinspect.views.findings import add_fold_note, folded
from tfinspect.views.page import Page

_CHANGES = 20
_VERDICTS = {
    True: ("They compute the same, given the same weights.", "bold green"),
    False: ("They do not compute the same.", "bold yellow"),
    None: ("The files cannot show whether they compute the same.", "bold yellow"),
}


def graph_diff_page(diff: GraphDiff, page: Page) -> None:
    page.paragraph(
        f"From {diff.a} ({count(diff.nodes[0], 'node')}) to {diff.b} ({count(diff.nodes[1], 'node')}).", "bold"
    )
    page.gap()
    sections = {
        "added": diff.added,
        "removed": diff.removed,
        "reshaped": [f"{name} {shape_text(old)} -> {shape_text(new)}" for name, (old, new) in diff.reshaped.items()],
        "renamed": [f"{old} -> {new}" for old, new in diff.renamed.items()],
        "ambiguous": diff.ambiguous,
        "ops": [f"{op} {old} -> {new}" for op, (old, new) in diff.forward_ops.items() if not diff.changes],
    }
    for title, items in sections.items():
        page.paragraph(some(items, len(items) if page.everything else 8), lead=(f"{title:<11}", "bold"))
    _add_changes(page, diff.changes)
    page.gap()
    for note in diff.notes:
        page.paragraph(note, lead=("note: ", "yellow"))
    page.paragraph(*_VERDICTS[diff.same])


def _add_changes(page: Page, changes: Sequence[Change]) -> None:
    page.gap()
    altered = [each for each in changes if each.what not in (ADDED, REMOVED)]
    shown = folded(page, altered, _CHANGES)
    for (old, new, op), group in groupby(shown, lambda each: each[:3]):
        page.paragraph(f"{old}{f', now {new}' * (old != new)} ({op})", "bold", lead=("~ ", "yellow"))
        for each in group:
            page.paragraph(f"{each.what}: {each.old or 'none'} -> {each.new or 'none'}", lead="    ")
    add_fold_note(page, len(altered), len(shown), "change")
    for what, lead in ((REMOVED, ("- ", "red")), (ADDED, ("+ ", "green"))):
        ops = [each for each in changes if each.what == what]
        shown = folded(page, ops, _CHANGES // 2)
        for each in shown:
            page.paragraph(f"{each.a or each.b} ({each.op})", lead=lead)
        add_fold_note(page, len(ops), len(shown), f"{what} op")
