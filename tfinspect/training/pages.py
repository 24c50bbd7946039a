"""The views of `run` and `demo`."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfinspect.views.page import Cell, Page

if TYPE_CHECKING:
    from tfinspect.training.catalog import Scenario
    from tfinspect.training.record import Record


def catalog_page(scenarios: Sequence[Scenario]) -> Page:
    page = Page()
    width = max(len(each.name) for each in scenarios) + 2
    for each in scenarios:
        page.paragraph(each.title, lead=(each.name.ljust(width), "bold"))
    return page


def heading_page(scenario: Scenario, moved_to: str | None, deleted: bool) -> Page:
    page = Page()
    page.line()
    page.line((f"== {scenario.name} ".ljust(page.width, "="), "bold blue"))
    page.paragraph(scenario.title, "bold")
    if moved_to and deleted:
        page.paragraph(f"Files that are not known to be the last run's were kept, and moved to {moved_to}.")
    elif moved_to:
        page.paragraph(f"The last run was moved to {moved_to}.", "dim")
    return page


def results_page(record: Record) -> Page:
    page = Page()
    page.line()
    rows: list[list[Cell]] = [
        [label, (_figure(value), "bold"), (reference, "dim")] for label, value, reference in record.results
    ]
    page.table(["result", "measured", "reference"], rows)
    size = "Full size" if record.settings.full else "Quick size (references are for --full)"
    data = f", on {record.data_source}" * bool(record.data_source)
    page.paragraph(f"{size}{data}. Logged in {record.folder}.", "dim")
    return page


def closing_page(logdir: str) -> Page:
    page = Page()
    page.line()
    page.line("See the curves, graphs and images:")
    page.line("  ", (f"tensorboard --logdir {shlex.quote(logdir)}", "bold cyan"))
    return page


def _figure(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return f"[{', '.join(map(_figure, value))}]"
    return f"{value:.4f}".rstrip("0").removesuffix(".") if isinstance(value, float) else str(value)
