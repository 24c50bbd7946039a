"""Paragraphs and tables whose names or paths may be longer than a line."""

import re
from collections.abc import Sequence

from tfinspect.render.page import Cell, Page, printable

_WIDEST_LEAD = 9
_NARROWEST_NAMES = 20


def pieces(text: str, width: int) -> list[str]:
    """Text cut to a width, after a slash where there is one."""
    text = printable(text)
    width = width if text.isascii() else width // 2  # a character may take two columns
    return re.findall(rf".{{1,{width}}}$|.{{1,{width - 1}}}/|.{{{width}}}", text) or [""]


def breakable(page: Page, text: str, lead: int = _WIDEST_LEAD) -> str:
    """For a paragraph, which breaks only at spaces: words that no line can hold get some."""
    return " ".join(piece for word in text.split(" ") for piece in pieces(word, page.width - lead))


def add_paragraph(page: Page, text: str, style: str = "", lead: tuple[str, str] = ("", "")) -> None:
    page.paragraph(breakable(page, text, len(lead[0])), style, lead)


def add_notes(page: Page, notes: Sequence[str]) -> None:
    page.notes(breakable(page, note) for note in notes)


def add_table(page: Page, header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Sequence[int]) -> None:
    """A name in the first column that would push the others off the line runs over several rows."""
    columns = list(zip(header, *rows, strict=True))[1:]
    taken = sum(max(len(_span(cell)[0]) for cell in column) + 2 for column in columns if _has_text(column[1:]))
    laid_out: list[list[Cell]] = []
    for first, *others in rows:
        name, style = _span(first)
        *leading, last = pieces(name, max(page.width - taken, _NARROWEST_NAMES))
        laid_out += [[(piece, style), *("" for _ in others)] for piece in leading]
        laid_out.append([(last, style), *others])
    page.table(header, laid_out, right)


def _has_text(cells: Sequence[Cell]) -> bool:
    return any(_span(cell)[0] for cell in cells)


def _span(cell: Cell) -> tuple[str, str]:
    return (cell, "") if isinstance(cell, str) else cell
