"""The view of `verify`."""

from collections import Counter
from collections.abc import Iterator

from tfinspect.model.description import Role
from tfinspect.model.words import count, some
from tfinspect.restoring.verification import Holding, Verification
from tfinspect.views.page import Cell, Page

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
    amiss = [each for each in verification.variables if not each.is_right]
    rows: list[list[Cell]] = [
        [(each.name, "bold"), (each.state, "red"), each.holds or "-", each.source or "-"] for each in amiss[:_ROWS]
    ]
    page.table(["variable", "state", "holds", "should hold"], rows)
    if len(amiss) > _ROWS:
        page.paragraph(f"And {len(amiss) - _ROWS:,} more, in .variables.", "dim")
    page.gap()
    for fault in verification.faults:
        page.paragraph(fault.text)
    page.notes(list(_caveats(verification)))
    if states[Holding.NOT_LOADED]:
        why = "Nothing was" if not states[Holding.LOADED] else "These were not"
        page.paragraph(f"{why} loaded, or an initializer or a training step ran after the restore.")
    if any(
        each.state in (Holding.NEW, Holding.UNSURE) or each.source is None for each in amiss if each.role == Role.WEIGHT
    ):
        page.paragraph("Declare weights that are meant to be new with new=, and settle doubts with map=.")
    elif amiss or verification.faults:
        page.line("  ", (verification.command, "bold cyan"))


def _caveats(verification: Verification) -> Iterator[str]:
    """What a pass does not show."""
    others = [each for each in verification.variables if each.role != Role.WEIGHT and each.is_right]
    if unloaded := [each.name for each in others if each.source and each.state in (Holding.NOT_LOADED, Holding.OTHERS)]:
        yield f"Not loaded, which matters only if you resume training: {some(unloaded, 2)}."
    if opaque := [each.name for each in others if each.state == Holding.NOT_COMPARED]:
        yield f"Not compared, since its state cannot be read: {some(opaque)}."
    if verification.ok and verification.inferred:
        yield (
            f"Which saved values belong in {some(verification.inferred, 2)} is inferred, as it is for restore. Only "
            "the saved model's outputs can confirm that."
        )
