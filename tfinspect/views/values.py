"""The views of `stats`, `show` and `export`."""

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from tfinspect.inspection.values.statistics import Histogram, Shown, Stats, TensorStats, distinct_names
from tfinspect.model.description import Role
from tfinspect.model.words import count, figure, shape_text, size_text, some
from tfinspect.views.findings import add_fold_note, folded
from tfinspect.views.page import Cell, Page

if TYPE_CHECKING:
    from tfinspect.inspection.values.exporting import Exported

_ROWS, _PREVIEW_ROWS, _BAR = 40, 8, 40
_LONG_INTEGER = 10**9  # wider than any rounded figure


def stats_page(stats: Stats, page: Page) -> None:
    damaged = defaultdict(list)
    for each in (each for each in stats.tensors if each.damage):
        damaged[each.damage].append(each.key)
    tainted = [each for each in stats.tensors if each.nan or each.inf]
    troubles = [f"{sum(map(len, damaged.values())):,} damaged"] * bool(damaged) + [
        f"{len(tainted):,} with NaN or Inf"
    ] * bool(tainted)
    lead = ("OK  ", "bold green") if stats.ok else ("BAD  ", "bold red")
    page.paragraph(
        f"{count(len(stats.tensors), 'tensor')} in {stats.path}: {some(troubles) or 'all intact and finite'}.",
        "bold",
        lead=lead,
    )
    page.gap()
    readable = [*tainted, *(each for each in stats.tensors if not (each.damage or each.nan or each.inf))]
    shown = folded(
        page,
        [each for each in readable if page.everything or each.role.stands_alone or each.nan or each.inf] or readable,
        _ROWS,
    )
    names = distinct_names(stats.tensors)
    rows = [_row(each, names[each.key]) for each in shown]
    page.table(["tensor", "min", "max", "mean", "std", "zeros"], rows, right=range(1, 6))
    add_fold_note(page, len(readable), len(shown), "tensor")
    page.gap()
    for each in folded(page, tainted, _ROWS):
        held = [f"{number:,} {kind}" for number, kind in ((each.nan, "NaN"), (each.inf, "Inf")) if number]
        page.paragraph(f"{names[each.key]} has {some(held)}.", lead=("not finite: ", "red"))
    for message, keys in folded(page, list(damaged.items()), 10):
        named = "" if keys[0] in str(message) else f" This affects {some(keys, len(keys) if page.everything else 5)}."
        page.paragraph(f"{message}{named}", lead=("damaged: ", "red"))
    if len(damaged) > 10 and not page.everything:
        page.paragraph(
            f"Also: {some([key for keys in list(damaged.values())[10:] for key in keys], 50)}.",
            lead=("damaged: ", "red"),
        )
    page.notes(stats.notes)


def _row(stats: TensorStats, name: str) -> list[Cell]:
    size = math.prod(stats.shape)
    zeros = f"{stats.zeros / size:.0%}" if stats.zeros * 200 > size else "<1%" if stats.zeros else ""
    label = (name, "bold red" if stats.nan or stats.inf else "" if stats.role == Role.WEIGHT else "dim")
    figures = (stats.min, stats.max, stats.mean, stats.std)
    narrow = (float(each) if each and abs(each) >= _LONG_INTEGER else each for each in figures)
    return [label, *map(figure, narrow), zeros]


def shown_page(shown: Shown, page: Page) -> None:
    stats = shown.stats
    part = f"[{shown.index}] of {shape_text(shown.stored_shape)}: " * bool(shown.index)
    page.paragraph(shown.key, "bold")
    page.paragraph(f"{part}{stats.dtype} {shape_text(stats.shape)}  {shown.about}", "dim")
    page.gap()
    _add_values(page, shown)
    page.gap()
    if stats.min is not None or stats.nan or stats.inf:
        figures = (stats.min, stats.max, stats.mean, stats.std)
        page.table(
            ["min", "max", "mean", "std", "zeros", "NaN", "Inf"],
            [[*map(figure, figures), *(f"{n:,}" for n in (stats.zeros, stats.nan, stats.inf))]],
        )
    page.gap()
    if shown.histogram and len(shown.histogram.counts) > 1:
        _add_histogram(page, shown.histogram)


def _add_values(page: Page, shown: Shown) -> None:
    rows = _rows_of(shown.values if isinstance(shown.values, list) else [shown.values], ())
    kept = folded(page, rows, _PREVIEW_ROWS)
    labels = [f"[{','.join(map(str, index))}] " * bool(index) for index, _ in kept]
    margin = max(map(len, labels), default=0)
    room, in_columns = max(page.width - margin - len(" ..."), 20), len(rows) > 1 and not page.everything
    texts = [
        [_value_text(value, shown.stats.dtype, room - 1 if in_columns else None) for value in values]
        for _, values in kept
    ]
    width = max((len(text) for row in texts for text in row[: room // 2]), default=0) + 1
    most = max(1, room // width) * (1 if len(rows) > 1 else 4)
    for label, row in zip(labels, texts, strict=True):
        fitting = folded(page, row, most)
        if in_columns:
            columns = "".join(text.rjust(width) for text in fitting)
            page.line((label.ljust(margin), "dim"), columns, (" ..." * (len(row) > most), "dim"))
        else:
            page.paragraph("  ".join(fitting), lead=(label, "dim"))
    if not shown.complete or len(kept) < len(rows) or (not page.everything and any(len(row) > most for row in texts)):
        page.paragraph("The first values. Ask for others with a slice, as in KEY[2,:8].", "dim")


def _rows_of(values: list[Any], index: tuple[int, ...]) -> list[tuple[tuple[int, ...], list[Any]]]:
    if values and isinstance(values[0], list):
        return [row for number, inner in enumerate(values) for row in _rows_of(inner, (*index, number))]
    return [(index, values)]


def _value_text(value: Any, dtype: str, room: int | None) -> str:
    text = figure(value) if isinstance(value, float) else value if dtype.startswith("complex") else repr(value)
    return text if room is None or len(text) <= room else f"{text[: room - 3]}..."


def _add_histogram(page: Page, histogram: Histogram) -> None:
    tallest = max(histogram.counts)
    rows: list[list[Cell]] = [
        [figure(edge), f"{number:,}", ("\u2588" * round(_BAR * number / tallest) or "\u258f" * bool(number), "blue")]
        for edge, number in zip(histogram.edges, histogram.counts, strict=False)
    ]
    page.table(["from", "count", ""], rows, right=[0, 1])


def exported_page(exported: Exported, page: Page) -> None:
    page.paragraph(
        f"{exported.path}: {count(len(exported.tensors), 'tensor')}, {size_text(exported.bytes)}.",
        "bold",
        lead=("WROTE  ", "bold green"),
    )
    widened = [f"{name} as {dtype}" for name, dtype in exported.widened.items()]
    page.notes([f"The format lacks their types, so it holds {some(widened)}, with the same values."] * bool(widened))
    page.notes([f"Left out, since the format cannot hold them: {some(exported.skipped)}."] * bool(exported.skipped))
