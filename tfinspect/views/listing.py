"""The view of `ls`."""

import sys
from collections.abc import Sequence
from operator import attrgetter

from tfinspect.inspection.values.listing import Entry, Listing
from tfinspect.model.description import Role
from tfinspect.model.words import count, shape_text, size_text, some
from tfinspect.views.page import Page, aligned_rows

_FORM = ("shape", "dtype", "size")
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
    keys = [f"{each.key} *" if each.generated else each.key for each in entries]
    forms = list(map(attrgetter("shape", "dtype", "bytes"), entries))
    abouts = [each.about if each.name == each.key else f"{each.name}  {each.about}".strip() for each in entries]
    cells = {form: (shape_text(form[0]), form[1], size_text(form[2])) for form in set(forms)}
    if sys.stdout.isatty():
        rows = [
            [(text, "" if each.role == Role.WEIGHT else "dim") for text in (key, *cells[form], about)]
            for each, key, form, about in zip(entries, keys, forms, abouts, strict=True)
        ]
        page.table(["key", *_FORM, "what it is"], rows, right=[3])
        return
    title, *texts = aligned_rows(dict(zip(_FORM, zip(*cells.values(), strict=True), strict=True)), right=[2])
    shared = dict(zip(cells, texts, strict=True))  # many tensors have the same
    page.plain_table({"key": keys, title: list(map(shared.__getitem__, forms)), "what it is": abouts})
