"""The views of `trace`."""

from collections.abc import Sequence

from tfinspect.model.words import count, figure, shape_text, some
from tfinspect.tracing.results import Activations, Comparison, Coverage, Difference, Fed, LayerOutput
from tfinspect.views.findings import add_findings, add_fold_note, folded
from tfinspect.views.page import Cell, Page

_DIFFERENCES, _LAYERS = 20, 60
_HEADER = ["layer", "op", "shape", "least", "greatest", "zeros"]


def comparison_page(comparison: Comparison, page: Page) -> None:
    page.whole_names = True
    error = "" if comparison.error is None else f"The largest error in the outputs is {comparison.error:.2g}."
    if comparison.same:
        page.paragraph(f"On this input they agree to within rounding. {error}", "bold", lead=("SAME  ", "bold green"))
    elif comparison.doubt:
        page.paragraph(comparison.doubt, "bold", lead=("UNSURE  ", "bold yellow"))
    else:
        places = count(len(comparison.differences), "place")
        page.paragraph(f"They part in {places}. {error}", "bold", lead=("DIFFERENT  ", "bold red"))
    page.gap()
    shown = folded(page, comparison.differences, _DIFFERENCES)
    for difference in shown:
        _add_difference(page, difference)
    add_fold_note(page, len(comparison.differences), len(shown), "place")
    page.gap()
    for label, origin, coverage in zip("AB", (comparison.a, comparison.b), comparison.coverage, strict=True):
        page.paragraph(f"{origin}: {_coverage_text(coverage, page)}", lead=(f"{label:<5}", "dim"))
    _add_fed(page, comparison.fed)
    page.gap()
    page.notes(comparison.notes)


def _add_difference(page: Page, difference: Difference) -> None:
    page.paragraph(f"{difference.b or difference.a or 'the outputs'}: {difference.cause}", "bold", lead=("! ", "red"))
    details = []
    if difference.a != difference.b:
        details.append(f"In A it is {difference.a}." if difference.a and difference.b else "")
        details.append("" if difference.a and difference.b else f"Only {'A' if difference.a else 'B'} has it.")
    if difference.error is not None:
        details.append(f"Error {difference.error:.2g}, given equal inputs.")
    page.paragraph(" ".join(filter(None, details)), "dim", lead="  ")


def _coverage_text(coverage: Coverage, page: Page) -> str:
    if not coverage.left_out:
        return f"all {count(coverage.total, 'layer')} compared."
    names = some(coverage.left_out, len(coverage.left_out) if page.everything else 3)
    return f"{coverage.compared:,} of {count(coverage.total, 'layer')} compared, and not {names}."


def _add_fed(page: Page, fed: Sequence[Fed]) -> None:
    for number, each in enumerate(fed):
        names = " = ".join(dict.fromkeys(filter(None, each.names)))
        form = f" {shape_text(each.shape)}" if each.shape else ""
        page.paragraph(f"{names}{form}: {each.source}", lead=("     " if number else "fed  ", "dim"))


def activations_page(activations: Activations, page: Page) -> None:
    layers = activations.layers
    page.paragraph(f"{activations.model}: {count(len(layers), 'layer')} ran.", "bold")
    _add_fed(page, activations.fed)
    page.gap()
    places = {finding.place for finding in activations.findings}
    ends = {*layers[: _LAYERS // 2], *layers[-_LAYERS // 2 :]}
    shown = [layer for layer in layers if page.everything or layer in ends or layer.name in places]
    rows = [_cells(layer, layer.name in places) for layer in shown]
    if not page.fits(_HEADER, rows):  # long names explain themselves
        rows = [[name, "", *rest] for name, _, *rest in rows]
    page.table(_HEADER, rows, right=(3, 4, 5))
    add_fold_note(page, len(layers), len(shown), "layer")
    page.gap()
    page.notes(activations.notes)
    add_findings(page, activations.findings)


def _cells(layer: LayerOutput, has_finding: bool) -> list[Cell]:
    name = (layer.name, "yellow" if has_finding else "bold")
    if not layer.is_finite:
        return [name, layer.op, shape_text(layer.shape), ("NaN/Inf", "red"), "", ""]
    return [name, layer.op, shape_text(layer.shape), figure(layer.low), figure(layer.high), f"{layer.zeros:.0%}"]
