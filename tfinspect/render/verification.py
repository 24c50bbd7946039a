"""The view of `verify`."""

from collections import Counter

from tfinspect.core.model import Role
from tfinspect.core.words import count, some
from tfinspect.display.page import Cell, Page
from tfinspect.restoring.verification import Holding, Verification

_ROWS = 30


def verification_page(verification: Verification, page: Page) -> None:
    weights = [each for each in verification.variables if each.role == Role.WEIGHT]
    states = Counter(each.state for each in weights)
    lead = ("LOADED  ", "bold green") if verification.ok else ("NOT LOADED  ", "bold red")
    tally = some([f"{number:,} {state}" for state, number in states.items()], 5) or "the model has no weights yet"
    page.paragraph(
        f"{count(len(weights), 'weight')} compared with {verification.checkpoint}: {tally}.", "bold", lead=lead
    )
    page.gap()
    amiss = [each for each in weights if not each.is_right]
    rows: list[list[Cell]] = [
        [(each.name, "bold"), (each.state, "red"), each.holds or "-", each.source or "-"] for each in amiss[:_ROWS]
    ]
    page.table(["variable", "state", "holds", "should hold"], rows)
    page.paragraph(f"And {len(amiss) - _ROWS:,} more, in .variables." * (len(amiss) > _ROWS), "dim")
    page.gap()
    if states[Holding.NOT_LOADED]:
        why = "Nothing was" if not states[Holding.LOADED] else "These were not"
        page.paragraph(f"{why} loaded, or an initializer or a training step ran after the restore.")
    if states[Holding.NOT_LOADED] or states[Holding.OTHERS]:
        page.line("  ", (f"tfinspect.restore({verification.checkpoint!r}, model)", "bold cyan"))
    elif amiss:
        page.paragraph("Declare weights that are meant to be new with new=[...], and settle doubts with map={...}.")
