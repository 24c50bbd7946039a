"""The view of `diff`."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from tfinspect.compare.weights import Diff, Kind, LayerChange
from tfinspect.model.description import Role
from tfinspect.model.words import count, figure, some
from tfinspect.views.findings import add_fold_note, folded
from tfinspect.views.page import Cell, Page

_COLOURS = {Kind.IDENTICAL: "green", Kind.CHANGED: "yellow", Kind.ADDED: "cyan", Kind.RESHAPED: "magenta"}
_ROWS, _BAR = 50, 10


def diff_page(diff: Diff, page: Page) -> None:
    page.paragraph(
        f"{count(len(diff.layers), 'layer')}: {_tally([each.status for each in diff.layers]) or 'no weights'}.", "bold"
    )
    page.paragraph(f"From {diff.a} to {diff.b}.", "dim")
    page.gap()
    rows = list(_rows(diff.layers, fold=not page.everything))
    shown = folded(page, rows, _ROWS)
    page.table(["layer", "parameters", "status", "change", "largest", ""], shown, right=[1, 3, 4])
    add_fold_note(page, len(rows), len(shown), "row")
    page.gap()
    if others := _tally([each.status for each in diff.tensors if each.role != Role.WEIGHT]):
        page.paragraph(f"Optimizer state, averages and counters: {others}.", "dim")
    weights = [each for each in diff.tensors if each.role == Role.WEIGHT]
    moved = [f"{each.a} is now {each.b}" for each in weights if each.status == Kind.IDENTICAL and each.a != each.b]
    twins = [f"{each.b} has the values of {each.same_as}" for each in weights if each.same_as]
    by_key = [each.name for each in weights if each.paired_by == "key"]
    most = len(weights) if page.everything else 2
    page.notes([f"The same values under another name: {some(twins + moved, most)}."] * bool(moved or twins))
    page.notes([f"Paired by key alone, since nothing else places them: {some(by_key, most)}."] * bool(by_key))
    page.notes([*list(dict.fromkeys(each.damage for each in diff.tensors if each.damage))[:3], *diff.notes])


def _tally(statuses: Sequence[Kind]) -> str:
    counts = Counter(statuses)
    return some([f"{counts[kind]:,} {kind}" for kind in Kind if counts[kind]], len(Kind))


def _rows(layers: Sequence[LayerChange], fold: bool) -> Iterator[list[Cell]]:
    """A run of identical layers, such as a frozen backbone, becomes one row."""
    top = max((each.relative for each in layers if each.relative and math.isfinite(each.relative)), default=1)
    for status, group in itertools.groupby(layers, key=lambda each: each.status):
        run, styled = list(group), (str(status), _COLOURS.get(status, "red"))
        if fold and status == Kind.IDENTICAL and len(run) > 3:
            yield [
                f"{run[0].layer} and {len(run) - 1:,} more",
                f"{sum(each.parameters for each in run):,}",
                styled,
                "",
                "",
                "",
            ]
            continue
        yield from ([each.layer, f"{each.parameters:,}", styled, *_figures(each, top)] for each in run)


def _figures(layer: LayerChange, top: float) -> list[Cell]:
    """The relative change, the largest one, and a bar where there is a size to draw."""
    relative, largest = layer.relative, layer.largest
    if relative is None or not largest:
        return ["", "", ""]
    if not math.isfinite(relative):
        return ["from 0" if math.isfinite(largest) else (figure(relative), "bold red"), figure(largest), ""]
    share = f"{relative:.1%}" if 0.001 <= relative < 100 else f"{figure(100 * relative)}%"
    return [share, figure(largest), ("\u2588" * math.ceil(_BAR * (relative / top)), "yellow")]
