"""Paragraphs and tables that stay within the page, even where one name is longer than a line."""

from collections.abc import Sequence
from itertools import zip_longest

from tfinspect.render.page import Cell, Page, printable

_TABLE_INDENT = 4  # of a column that goes on a further line


def _pieces(word: str, room: int) -> list[str]:
    """Cut after a slash where there is one."""
    pieces = []
    while len(word) > room:
        end = word.rfind("/", room // 2, room) + 1 or room
        pieces.append(word[:end])
        word = word[end:]
    return [*pieces, word]


def breakable(text: str, room: int) -> str:
    return " ".join(piece for word in printable(text).split(" ") for piece in _pieces(word, room))


def add_paragraph(page: Page, text: str, style: str = "", lead: Cell = "") -> None:
    page.paragraph(breakable(text, page.width - len(lead if isinstance(lead, str) else lead[0])), style, lead)


def add_table(page: Page, header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Sequence[int] = ()) -> None:
    def lines(cell: Cell) -> list[Cell]:
        text, style = (cell, "") if isinstance(cell, str) else cell
        return [(piece, style) for piece in _pieces(printable(text), page.width - _TABLE_INDENT)]

    page.table(header, [line for row in rows for line in zip_longest(*map(lines, row), fillvalue="")], right)
