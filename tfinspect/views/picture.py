"""A report as HTML, around the picture of who gets whose values. The TensorBoard tab and `--html` both show this."""

import html
import itertools
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

from tfinspect.model.description import Role
from tfinspect.model.words import count, printable, shape_text
from tfinspect.restoring.report import Report, Row, Status, Verdict
from tfinspect.views.report import COMPUTES_OTHERWISE, alignment_notes

_WIDTH, _BOX, _HEIGHT, _PITCH, _TOP = 940, 340, 40, 48, 34
_MOST_TROUBLED, _MOST_UNUSED, _LONGEST_UNFOLDED, _MOST_CANDIDATES = 60, 10, 4, 4
_MARKS = {
    Status.OK: "\u2713",
    Status.MOVED: "\u2715",
    Status.REARRANGED: "\u21c4",
    Status.RESHAPED: "\u25b3",
    Status.NEW: "+",
    Status.AMBIGUOUS: "?",
}
_VERDICT_MARKS = {Verdict.RIGHT: "\u2713", Verdict.UNSURE: "?", Verdict.WRONG: "\u2715", Verdict.FAILS: "!"}
_LINES = {
    "ok": "loads, and is right",
    "wrong": "what the stock loader does",
    "right": "where the values belong",
    "maybe": "might belong",
}


class _Box(NamedTuple):
    title: str
    detail: str
    style: str
    badge: str = ""
    lines: tuple[tuple[str, str], ...] = ()  # the saved key that each comes from, and its kind


def _text(text: str) -> str:
    return html.escape(printable(text))


def report_document(report: Report) -> str:
    style = files("tfinspect.views").joinpath("picture.css").read_text("utf-8")
    policy = "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
    head = f'<meta charset="utf-8">{policy}<title>tfinspect: {report.verdict}</title><style>{style}</style>'
    return (
        f'<!doctype html>\n<html lang="en" class="page"><head>{head}</head><body>{report_html(report)}</body></html>\n'
    )


def report_html(report: Report) -> str:
    verdict = f'<span class="verdict {report.verdict}">{_VERDICT_MARKS[report.verdict]} {report.verdict}</span>'
    parts = [f"<h2>{verdict} {_text(report.outcome)}</h2>"]
    if report.differences:
        parts.append(f'<p class="cause">{_text(" ".join([COMPUTES_OTHERWISE, *report.differences]))}</p>')
    parts += [f'<p class="cause">{_text(cause.text)}</p>' for cause in report.causes]
    parts += [f'<p class="advice">{_text(report.advice)}</p>'] * bool(report.advice)
    parts += [f'<pre class="command"><code>{_text(report.command or "")}</code></pre>'] * bool(report.command)
    parts += [
        _picture(report),
        *(f'<p class="note">{_text(note)}</p>' for note in (*alignment_notes(report), *report.notes)),
    ]
    parts.append(f'<p class="note">Checkpoint: {_text(report.checkpoint)}. Model: {_text(report.model)}.</p>')
    return f'<article class="report">{"".join(parts)}</article>'


def _picture(report: Report) -> str:
    right = list(_model_boxes([row for row in report.variables if row.role == Role.WEIGHT], folds=not report.aligned))
    left = _saved_boxes(report, right)
    rows = {key: number for number, key in enumerate(left)}
    lines = [(kind, rows[key], number) for number, box in enumerate(right) for key, kind in box.lines]
    drawn = [_line(*line) for line in sorted(lines, key=lambda line: line[0] == "wrong")]
    drawn += [_box(0, number, box) for number, box in enumerate(left.values())]
    drawn += [_box(_WIDTH - _BOX, number, box) for number, box in enumerate(right)]
    for x, title in ((0, "In the checkpoint"), (_WIDTH - _BOX, "In the model, in the order of use")):
        drawn.append(f'<text class="heading" x="{x}" y="18">{title}</text>')
    height = _TOP + _PITCH * max(len(left), len(right))
    sample = '<span><svg width="34" height="10" aria-hidden="true"><path class="line {}" d="M0 5H34"/></svg>{}</span>'
    legend = "".join(
        sample.format(kind, words) for kind, words in _LINES.items() if any(kind == line[0] for line in lines)
    )
    frame = f'class="picture" viewBox="-1 0 {_WIDTH + 2} {height}" role="list" aria-label="Who gets whose values"'
    svg = f"<svg {frame}>{''.join(drawn)}</svg>"
    return f'<figure><figcaption class="legend">{legend}</figcaption>{svg}</figure>' if right else ""


def _model_boxes(rows: Sequence[Row], folds: bool) -> Iterator[_Box]:
    troubled = list(itertools.accumulate(row.status != Status.OK for row in rows))
    shown = [row for row, seen in zip(rows, troubled, strict=True) if seen <= _MOST_TROUBLED]
    for is_ok, group in itertools.groupby(shown, key=lambda row: row.status == Status.OK):
        run = list(group)
        if is_ok and len(run) > (_LONGEST_UNFOLDED if folds else _MOST_TROUBLED) and len(rows) > 3 * _LONGEST_UNFOLDED:
            yield _Box(
                run[0].name,
                f"and {count(len(run) - 1, 'more weight')}",
                "ok folded",
                f"{_MARKS[Status.OK]} ok",
                ((run[0].source or "", "ok"),),
            )
            continue
        for row in run:
            lines = [(key, "maybe") for key in row.candidates[:_MOST_CANDIDATES]]
            lines += [(row.loads, "wrong")] if row.loads and row.misloaded else []
            lines += [(row.source, "ok" if is_ok else "right")] if row.source else []
            yield _Box(
                row.name,
                f"{shape_text(row.shape)}  {row.about}",
                row.status,
                f"{_MARKS[row.status]} {row.status}",
                tuple(lines),
            )
    if len(shown) < len(rows):
        yield _Box(f"and {count(len(rows) - len(shown), 'more weight')}", "tfinspect check --all lists them", "folded")


def _saved_boxes(report: Report, right: Sequence[_Box]) -> dict[str, _Box]:
    linked = {key: box for box in right for key, _ in box.lines}
    unused = set(report.unused) - {key for row in report.variables for key in row.candidates}
    idle = set([each.key for each in report.saved_weights if each.key in unused][:_MOST_UNUSED])
    boxes = {}
    for key, shape, about in report.saved_weights:
        if key in linked or key in idle:
            folded = key in linked and "folded" in linked[key].style
            detail = linked[key].detail if folded else f"{shape_text(shape)}  {about}"
            boxes[key] = _Box(
                report.saved_names.get(key, key),
                detail,
                "folded" if folded else "unused" * (key in unused),
                "unused" * (key in unused),
            )
    return boxes | {key: _Box(report.saved_names.get(key, key), "", "") for key in linked if key not in boxes}


def _line(kind: str, start: int, end: int) -> str:
    shift = {"wrong": 6, "right": -6}.get(kind, 0)
    y_1, y_2 = (_TOP + _PITCH * row + _HEIGHT // 2 + shift for row in (start, end))
    x_2, middle = _WIDTH - _BOX - 9, _WIDTH // 2
    curve = f"M{_BOX} {y_1}C{middle} {y_1} {middle} {y_2} {x_2} {y_2}"
    return f'<path class="line {kind}" d="{curve}"/><path class="arrow {kind}" d="M{x_2} {y_2 - 4}l8 4l-8 4z"/>'


def _box(x: int, row: int, box: _Box) -> str:
    room = 41 - len(box.badge)
    title = box.title if len(box.title) <= room else f"\u2026{box.title[1 - room :]}"
    sources = "".join(f"\n{_LINES[kind]}: {_text(key)}" for key, kind in box.lines)
    return (
        f'<g class="box {box.style}" role="listitem" transform="translate({x} {_TOP + _PITCH * row})">'
        f'<title>{_text(f"{box.title} {box.badge}")}{sources}</title><rect width="{_BOX}" height="{_HEIGHT}" rx="5"/>'
        f'<text class="name" x="10" y="17">{_text(title)}</text>'
        f'<text class="detail" x="10" y="33">{_text(box.detail[:54])}</text>'
        f'<text class="badge" x="{_BOX - 10}" y="17">{box.badge}</text></g>'
    )
