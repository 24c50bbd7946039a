"""The view of `ls`."""

import sys
from functools import cache

from tfinspect.analysis.listing import Entry, Listing
from tfinspect.core.model import Role
from tfinspect.core.words import count, shape_text, size_text, some
from tfinspect.render.page import Cell, Page

_NOUNS = {
    Role.WEIGHT: "weight",
    Role.SLOT: "optimizer slot",
    Role.OPTIMIZER: "optimizer variable",
    Role.AVERAGE: "moving average",
    Role.COUNTER: "counter",
    Role.METADATA: "metadata tensor",
}


def listing_page(listing: Listing, page: Page) -> None:
    page.line((listing.path, "bold"), (f"  {listing.format}", "dim"))
    page.gap()
    shape, size = cache(shape_text), cache(size_text)

    def row(entry: Entry) -> list[Cell]:
        about = entry.about if entry.name == entry.key else f"{entry.name}  {entry.about}".strip()
        cells: list[Cell] = [
            entry.key + " *" * entry.generated,
            shape(entry.shape),
            entry.dtype,
            size(entry.bytes),
            about,
        ]
        return cells if entry.role == Role.WEIGHT else [(str(cell), "dim") for cell in cells]

    page.table(
        ["key", "shape", "dtype", "size", "what it is"],
        list(map(row, listing.tensors)),
        right=[3],
        wrap=sys.stdout.isatty(),
    )
    page.gap()
    kinds = [count(listing.roles[role], noun) for role, noun in _NOUNS.items() if role in listing.roles]
    page.paragraph(
        f"{count(listing.parameters, 'parameter')}. {some(kinds, 6) or 'No tensors'}; {size_text(listing.bytes)} "
        "in all.",
        "bold",
    )
    if any(entry.generated for entry in listing.tensors):
        page.paragraph("A generated name: it records only the order of creation.", "dim", lead=("* ", "dim"))
    page.notes(listing.notes)
