"""The view of `ls`."""

import sys
from collections.abc import Sequence
from functools import cache
from operator import attrgetter

from tfinspect.analysis.values.listing import Entry, Listing
from tfinspect.core.model import Role
from tfinspect.core.words import count, shape_text, size_text, some
from tfinspect.render.page import Page

_NOUNS = {
    Role.WEIGHT: "weight",
    Role.SLOT: "optimizer slot",
    Role.OPTIMIZER: "optimizer variable",
    Role.AVERAGE: "moving average",
    Role.COUNTER: "counter",
    Role.METADATA: "metadata tensor",
}


def listing_page(listing: Listing, page: Page) -> None:
    page.whole_names = True
    page.line((listing.path, "bold"), (f"  {listing.format}", "dim"))
    page.gap()
    if listing.tensors:
        _add_rows(page, listing.tensors)
    page.gap()
    kinds = [count(listing.roles[role], noun) for role, noun in _NOUNS.items() if role in listing.roles]
    page.paragraph(
        f"{count(listing.parameters, 'parameter')}. {some(kinds, 6) or 'No tensors'}; {size_text(listing.bytes)} "
        "in all.",
        "bold",
    )
    if any(map(attrgetter("generated"), listing.tensors)):
        page.paragraph("A generated name: it records only the order of creation.", "dim", lead=("* ", "dim"))
    page.notes(listing.notes)


def _add_rows(page: Page, entries: Sequence[Entry]) -> None:
    keys, shapes, dtypes, sizes, roles, names, generated, abouts = zip(*entries, strict=True)
    columns = {
        "key": [f"{key} *" if marked else key for key, marked in zip(keys, generated, strict=True)],
        "shape": list(map(cache(shape_text), shapes)),
        "dtype": dtypes,
        "size": list(map(cache(size_text), sizes)),
        "what it is": [
            about if name == key else f"{name}  {about}".strip()
            for key, name, about in zip(keys, names, abouts, strict=True)
        ],
    }
    if not sys.stdout.isatty():
        page.plain_table(columns, right=[3])
        return
    styles = ["" if role == Role.WEIGHT else "dim" for role in roles]
    rows = [[(text, style) for text in row] for style, *row in zip(styles, *columns.values(), strict=True)]
    page.table(list(columns), rows, right=[3])
