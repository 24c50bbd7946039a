"""The views of `graph`, and its layers in DOT."""

from collections.abc import Sequence
from itertools import groupby

from tfinspect.compare.graphs import ADDED, REMOVED, Change, GraphDiff
from tfinspect.inspection.graphs.model_file import Layer, Tensor
from tfinspect.inspection.graphs.neighbours import Neighbours
from tfinspect.inspection.graphs.structure import Structure
from tfinspect.model.words import count, printable, shape_text, some
from tfinspect.views.findings import add_findings, add_fold_note, folded
from tfinspect.views.page import Cell, Page

_SCOPES, _LAYERS, _NEIGHBOURS, _CHANGES = 20, 40, 40, 20
_DEEPEST_INDENT = 12
_VERDICTS = {
    True: ("They compute the same, given the same weights.", "bold green"),
    False: ("They do not compute the same.", "bold yellow"),
    None: ("The files cannot show whether they compute the same.", "bold yellow"),
}
_SHORT = {"SoftmaxCrossEntropyWithLogits": "CrossEntropy", "SparseSoftmaxCrossEntropyWithLogits": "CrossEntropy"}
_ALWAYS_SHOWN = ("Pool", "Softmax", "Concat", "Add", "Placeholder", "CrossEntropyWithLogits", "Loop")


def _shaped(tensor: Tensor, name: str = "") -> str:
    return f"{name or tensor.name}{'' if tensor.shape is None else shape_text(tensor.shape)}"


def structure_page(structure: Structure, page: Page) -> None:
    functions = f", {count(structure.functions, 'function')}" * bool(structure.functions)
    page.paragraph(
        f"{structure.path}: {count(structure.nodes, 'node')}{functions}, {count(structure.parameters, 'parameter')}.",
        "bold",
    )
    page.gap()
    most = 10_000 if page.everything else 4
    for label, tensors in (
        (("inputs", structure.inputs), ("outputs", structure.outputs)) if not structure.signatures else ()
    ):
        page.paragraph(some(list(map(_shaped, tensors)), most), lead=(f"{label:<11}", "dim"))
    for signature in structure.signatures:
        takes, gives = (some([_shaped(each, key) for key, each in side.items()], most) for side in signature[1:])
        page.paragraph(f"{signature.name}: {takes or 'nothing'} -> {gives or 'nothing'}", lead=("signature  ", "dim"))
    page.gap()
    _add_scopes(page, structure)
    page.gap()
    _add_layers(page, structure.layers)
    add_findings(page, structure.findings)


def _add_scopes(page: Page, structure: Structure) -> None:
    useful = [
        each for each in structure.scopes if not each.clutter and (page.everything or each.parameters or each.ops > 5)
    ]
    if len(useful) > _SCOPES and not page.everything:
        useful = [each for each in useful if "/" not in each.name]
    shown = folded(page, useful, _SCOPES)
    rows = [
        [
            "  " * each.name.count("/") + each.name.rpartition("/")[2] + "/",
            f"{each.ops:,}",
            f"{each.parameters:,}" * bool(each.parameters),
        ]
        for each in shown
    ]
    page.table(["scope", "ops", "parameters"], rows, right=[1, 2])
    add_fold_note(page, len(useful), len(shown), "scope")
    if clutter := sorted((each for each in structure.scopes if each.clutter), key=lambda each: -each.ops):
        total = count(sum(each.ops for each in clutter), "op")
        names = some([f"{each.name}/" for each in clutter])
        page.paragraph(f"Folded away: {total} for gradients, saving and the like, in {names}.", "dim")


def _add_layers(page: Page, layers: Sequence[Layer]) -> None:
    """Plain arithmetic is left out, and each layer names the nearest shown ones that feed it."""
    kept = [
        each
        for each in layers
        if page.everything or each.variables or len(layers) < 15 or each.op.endswith(_ALWAYS_SHOWN)
    ]
    numbers = {each.number: position for position, each in enumerate(kept, 1)}
    nearest: dict[int, list[int]] = {}
    rows: list[list[Cell]] = []
    for layer in layers:
        sources = sorted({found for source in layer.inputs for found in nearest.get(source, ())})[-4:]
        nearest[layer.number] = [numbers[layer.number]] if layer.number in numbers else sources
        if number := numbers.get(layer.number):
            fed_by = "" if sources == [number - 1] else ",".join(map(str, sources))
            held = [f"{name}{shape_text(shape)}" for name, shape in layer.variables.items()]
            room = len(held) if page.everything or len(", ".join(held)) <= page.width - 44 else 1
            what = ", ".join(held[:room]) + f" +{len(held) - room}" * (len(held) > room) or (
                layer.name if len(layer.name) <= 36 else f"{layer.name[:33]}...",
                "dim",
            )
            shape = "" if layer.shape is None else shape_text(layer.shape)
            rows.append(
                [
                    (str(number), "dim"),
                    f"{_SHORT.get(layer.op, layer.op)} {layer.activation}".strip()[:20],
                    (fed_by, "dim"),
                    shape,
                    what,
                ]
            )
    shown = folded(page, rows, _LAYERS)
    page.table(["", "layer", "from", "output", "variables or name"], shown, right=[0])
    add_fold_note(page, len(layers) if len(rows) > len(shown) else 0, len(shown), "step")


def neighbours_page(neighbours: Neighbours, page: Page) -> None:
    page.paragraph(f"{_shaped(neighbours.node)}  {neighbours.node.op}", "bold")
    for title, found in (("fed by", neighbours.producers), ("feeds", neighbours.consumers)):
        page.gap()
        shown = folded(page, found, _NEIGHBOURS)
        page.table(
            [title, "op"],
            [["  " * min(distance - 1, _DEEPEST_INDENT) + _shaped(each), each.op] for distance, each in shown],
        )
        page.paragraph(f"{title} nothing" * (not found), "dim")
        add_fold_note(page, len(found), len(shown), "node")


def graph_diff_page(diff: GraphDiff, page: Page) -> None:
    page.paragraph(
        f"From {diff.a} ({count(diff.nodes[0], 'node')}) to {diff.b} ({count(diff.nodes[1], 'node')}).", "bold"
    )
    page.gap()
    sections = {
        "added": diff.added,
        "removed": diff.removed,
        "reshaped": [f"{name} {shape_text(old)} -> {shape_text(new)}" for name, (old, new) in diff.reshaped.items()],
        "renamed": [f"{old} -> {new}" for old, new in diff.renamed.items()],
        "ambiguous": diff.ambiguous,
        "ops": [f"{op} {old} -> {new}" for op, (old, new) in diff.forward_ops.items() if not diff.changes],
    }
    for title, items in sections.items():
        page.paragraph(some(items, len(items) if page.everything else 8), lead=(f"{title:<11}", "bold"))
    _add_changes(page, diff.changes)
    page.gap()
    for note in diff.notes:
        page.paragraph(note, lead=("note: ", "yellow"))
    page.paragraph(*_VERDICTS[diff.same])


def _add_changes(page: Page, changes: Sequence[Change]) -> None:
    page.gap()
    altered = [each for each in changes if each.what not in (ADDED, REMOVED)]
    shown = folded(page, altered, _CHANGES)
    for (old, new, op), group in groupby(shown, lambda each: each[:3]):
        page.paragraph(f"{old}{f', now {new}' * (old != new)} ({op})", "bold", lead=("~ ", "yellow"))
        for each in group:
            page.paragraph(f"{each.what}: {each.old or 'none'} -> {each.new or 'none'}", lead="    ")
    add_fold_note(page, len(altered), len(shown), "change")
    for what, lead in ((REMOVED, ("- ", "red")), (ADDED, ("+ ", "green"))):
        ops = [each for each in changes if each.what == what]
        shown = folded(page, ops, _CHANGES // 2)
        for each in shown:
            page.paragraph(f"{each.a or each.b} ({each.op})", lead=lead)
        add_fold_note(page, len(ops), len(shown), f"{what} op")


def dot_text(structure: Structure) -> str:
    def quoted(*lines: str) -> str:
        return (
            '"'
            + "\\n".join(
                printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
                for line in lines
                if line
            )
            + '"'
        )

    present = {layer.number for layer in structure.layers}
    lines = ["digraph model {", '  node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica];']
    for layer in structure.layers:
        held = [f"{name} {shape_text(shape)}" for name, shape in layer.variables.items()]
        label = quoted(
            f"{layer.op} {layer.activation}".strip(),
            *held or [layer.name],
            "" if layer.shape is None else f"-> {shape_text(layer.shape)}",
        )
        lines.append(f"  n{layer.number} [label={label}{', fillcolor=lightblue' * bool(held)}];")
        lines += [f"  n{source} -> n{layer.number};" for source in layer.inputs if source in present]
    return "\n".join([*lines, "}", ""])
