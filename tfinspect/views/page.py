"""Styled lines that any view is laid out in, and that go to a terminal, a pipe or a notebook.

All text passes through `printable`, and none is parsed for markup, so names from files stay text.
"""

import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, TextIO

from tfinspect.model.words import printable

Span = tuple[str, str]
"""Text and its rich style."""
Cell = str | Span

_WIDEST, _NARROWEST_NAMES = 110, 20
_GAP, _INDENT = "  ", "    "


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _span(cell: Cell) -> Span:
    return (printable(cell), "") if isinstance(cell, str) else (printable(cell[0]), cell[1])


class Page:
    def __init__(self, everything: bool = False) -> None:
        self.everything = everything
        """Whether long lists are shown whole."""
        self.whole_names = False
        """Whether names and paths stay in one piece for copying, even where they are longer than a line."""
        self.width = max(40, min(shutil.get_terminal_size().columns, _WIDEST))
        self._lines: list[list[Span]] = []

    def line(self, *cells: Cell) -> None:
        self._lines.append([_span(cell) for cell in cells])

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self.line()

    def paragraph(self, text: str, style: str = "", lead: Cell = "") -> None:
        """Wrapped text that hangs from `lead`."""
        lead = _span(lead)
        room = self.width - len(lead[0])
        line: list[str] = []
        lines, used = [line], 0
        for word in (piece for each in printable(text).strip().split(" ") for piece in self._pieces(each, room)):
            if line and used + _width(word) > room:
                lines.append(line := [])
                used = 0
            if line or word:
                line.append(word)
                used += _width(word) + 1
        for number, words in enumerate(filter(None, lines)):
            self.line(" " * len(lead[0]) if number else lead, (" ".join(words), style))

    def _pieces(self, word: str, room: int) -> list[str]:
        """A word that no line can hold is cut, after a slash where there is one."""
        if self.whole_names or _width(word) <= room:
            return [word]
        room = max(2, room if word.isascii() else room // 2)  # a character may take two columns
        return re.findall(rf".{{1,{room}}}$|.{{1,{room - 1}}}/|.{{{room}}}", word)

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.paragraph(note, lead=("note: ", "yellow"))

    def quote(self, fill: Callable[[Page], object]) -> None:
        """Set off what `fill` writes with a bar in the margin."""
        inner = Page()
        inner.width = self.width - 2
        fill(inner)
        inner._trim()
        self._lines += [[], *([("| ", "dim"), *line] for line in inner._lines), []]

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Sequence[int] = ()) -> None:
        """Aligned columns, of which empty ones are left out. Those that do not fit go on further lines."""
        if not rows:
            return
        columns, styles = [], []
        for number, (title, cells) in enumerate(
            zip(header, zip(*self._fitted(header, rows), strict=True), strict=True)
        ):
            texts, column_styles = zip(*cells, strict=True)
            if any(texts):
                columns.append(_aligned([title, *texts], number in right))
                styles.append(["dim", *column_styles])
        breaks = self._breaks([_width(column[0]) for column in columns])
        for texts, row_styles in zip(zip(*columns, strict=True), zip(*styles, strict=True), strict=True):
            row = [(text + _GAP, style) for text, style in zip(texts, row_styles, strict=True)]
            for start, end in zip([0, *breaks], [*breaks, len(row)], strict=True):
                if any(text.strip() for text in texts[start:end]):
                    self._lines.append([(_INDENT * bool(start), ""), *row[start:end]])

    def _fitted(self, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Iterator[Sequence[Span]]:
        """A name that would push the other columns off the line runs over several rows, and they join its last."""
        spans = [list(map(_span, row)) for row in rows]
        widths = [max(_width(text) for text, _ in column) for column in zip(*spans, strict=True)]
        widths = [width and max(width, len(title)) + len(_GAP) for width, title in zip(widths, header, strict=True)]
        widest = widths.index(max(widths))
        rooms = [self.width - len(_INDENT)] * len(header)
        rooms[widest] = max(self.width - sum(widths) + widths[widest], _NARROWEST_NAMES)
        for row in spans:
            cut = [
                [(piece, style) for piece in self._pieces(text, room)]
                for (text, style), room in zip(row, rooms, strict=True)
            ]
            height = max(map(len, cut))
            yield from zip(*([("", "")] * (height - len(pieces)) + pieces for pieces in cut), strict=True)

    def plain_table(self, columns: Mapping[str, Sequence[str]]) -> None:
        """A table for a pipe: one unstyled line for each row, however many and however long they are."""
        self._lines.append([("\n".join(aligned_rows(columns)), "")])

    def _breaks(self, widths: Sequence[int]) -> list[int]:
        breaks, used = [], 0
        for number, width in enumerate(widths):
            if number and used + width > self.width:
                breaks.append(number)
                used = len(_INDENT)
            used += width + len(_GAP)
        return breaks

    def fits(self, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> bool:
        return not self._breaks(
            [max(_width(_span(cell)[0]) for cell in column) for column in zip(header, *rows, strict=True)]
        )

    def _trim(self) -> None:
        while self._lines and not self._lines[-1]:
            self._lines.pop()

    def text(self) -> str:
        self._trim()
        return "\n".join(["".join([text for text, _ in line]).rstrip() for line in self._lines])

    def html(self) -> str:
        from io import StringIO

        from rich.console import Console

        console = Console(file=StringIO(), record=True, force_jupyter=False)
        self.draw(console)
        return console.export_html(inline_styles=True, code_format='<pre style="line-height:1.3">{code}</pre>')

    def show(self, stream: TextIO | None = None) -> None:
        stream = stream or sys.stdout
        if stream.isatty():
            from rich.console import Console

            self.draw(Console(file=stream))
        else:  # without rich, whose import would be a third of the whole run
            print(self.text(), file=stream, flush=True)

    def draw(self, console: Any) -> None:
        from rich.segment import Segment, Segments
        from rich.style import Style

        self._trim()
        segments = []
        for line in self._lines:
            trimmed = [*line]
            while trimmed and not trimmed[-1][0].strip():
                trimmed.pop()
            trimmed[-1:] = [(text.rstrip(), style) for text, style in trimmed[-1:]]
            segments += [
                *(Segment(text, Style.parse(style) if style else None) for text, style in trimmed),
                Segment.line(),
            ]
        console.print(Segments(segments), soft_wrap=True, end="")


def aligned_rows(columns: Mapping[str, Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    """The titles and then each row as one line. Empty columns are left out."""
    aligned = [
        _aligned([title, *(texts if "".join(texts).isprintable() else map(printable, texts))], number in right)
        for number, (title, texts) in enumerate(columns.items())
        if any(texts)
    ]
    return map(str.rstrip, map(_GAP.join, zip(*aligned, strict=True)))


def _aligned(texts: list[str], right: bool) -> list[str]:
    justify = str.rjust if right else str.ljust
    if "".join(texts).isascii():
        return list(map(justify, texts, repeat(max(map(len, texts)))))
    width = max(map(_width, texts))
    return [justify(text, width + len(text) - _width(text)) for text in texts]
