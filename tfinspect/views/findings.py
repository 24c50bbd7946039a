"""Problems with their places and cures, and long lists folded."""

from collections.abc import Sequence

from tfinspect.model.findings import Problem
from tfinspect.model.words import count
from tfinspect.views.page import Page

_FINDINGS = 12


def folded[Item](page: Page, items: Sequence[Item], most: int) -> Sequence[Item]:
    return items if page.everything else items[:most]


def add_fold_note(page: Page, total: int, shown: int, noun: str) -> None:
    if total > shown:
        page.paragraph(f"And {count(total - shown, f'more {noun}')}. --all lists them.", "dim")


def add_findings(page: Page, findings: Sequence[Problem]) -> None:
    page.gap()
    page.line((count(len(findings), "finding"), "bold yellow") if findings else ("No findings.", "bold green"))
    shown = folded(page, findings, _FINDINGS)
    for finding in shown:
        page.gap()
        page.paragraph(f"{finding.kind.replace('_', ' ')}: {finding.place}", "bold", lead=("! ", "yellow"))
        page.paragraph(finding.text, lead="  ")
        page.paragraph(finding.cure, "cyan", lead="  ")
    add_fold_note(page, len(findings), len(shown), "finding")
