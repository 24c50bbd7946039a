"""The views of `graph`, and its layers in DOT."""

from collections.abc import Mapping, Sequence

from tfinspect.inspection.graphs.layers import Layer
from tfinspect.inspection.graphs.model_file import Tensor
from tfinspect.inspection.graphs.neighbours import Neighbours
from tfinspect.inspection.graphs.structure import Structure
from tfinspect.model.words import count, printable, shape_text, some
from tfinspect.views.findings import add_findings, add_fold_note, folded
from tfinspect.views.page import Page

_SCOPES, _LAYERS, _NEIGHBOURS = 20, 60, 40
_DEEPEST_INDENT, _WIDEST_SHAPE = 12, 24
_SHORT = {"SoftmaxCrossEntropyWithLogits": "CrossEntropy", "SparseSoftmaxCrossEntropyWithLogits": "CrossEntropy"}
_FEW_LAYERS = 15  # then all are shown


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
        (("inputs", structure.inputs), ("outputs", structure.outputs), ("losses", structure.losses))
        if not structure.signatures
        else ()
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
    shows_all = page.everything or len(layers) < _FEW_LAYERS
    kept = [layer for layer in layers if shows_all or not layer.is_minor]
    positions = {layer.number: position for position, layer in enumerate(kept, 1)}
    nearest = {number: [position] for number, position in positions.items()}
    for layer in layers:
        nearest.setdefault(layer.number, _sources(layer, nearest))
    shown = folded(page, kept, _LAYERS)
    shapes = ["" if layer.shape is None else shape_text(layer.shape) for layer in shown]
    digits, width = len(str(len(shown))), min(max(map(len, shapes), default=0), _WIDEST_SHAPE)
    for position, (layer, shape) in enumerate(zip(shown, shapes, strict=True), 1):
        sources = _sources(layer, nearest)
        fed_by = f" from {', '.join(map(str, sources))}" if sources and sources != [position - 1] else ""
        lead = f"{position:>{digits}}  {shape:<{width}}  "
        page.paragraph(call_text(layer) + fed_by, "bold" if layer.variables else "", lead=(lead, "dim"))
        page.paragraph(_held_text(layer) or layer.name, "dim", lead=" " * len(lead))
    add_fold_note(page, len(layers) if len(kept) > len(shown) else 0, len(shown), "step")


def _sources(layer: Layer, nearest: Mapping[int, list[int]]) -> list[int]:
    """In the order of its operands."""
    return list(dict.fromkeys(position for source in layer.inputs for position in nearest.get(source, ())))


def call_text(layer: Layer) -> str:
    """`Conv2D(filters=8, kernel_size=3, activation=relu)`."""
    settings = layer.settings | ({"activation": layer.activation} if layer.activation else {})
    arguments = ", ".join(f"{name}={value}" for name, value in settings.items())
    return _SHORT.get(layer.op, layer.op) + (f"({arguments})" if arguments else "")


def _held_text(layer: Layer) -> str:
    """Its variables, with the scope that they share written once."""
    held = [f"{name}{shape_text(shape)}" for name, shape in layer.variables.items()]
    if held and all(text.startswith(f"{layer.name}/") for text in held):
        return f"{layer.name}: {', '.join(text.removeprefix(f'{layer.name}/') for text in held)}"
    return ", ".join(held)


def neighbours_page(neighbours: Neighbours, page: Page) -> None:
    page.paragraph(f"{_shaped(neighbours.node)}  {neighbours.node.op}", "bold")
    page.paragraph(", ".join(f"{name}={value}" for name, value in neighbours.settings.items()))
    for title, found in (("fed by", neighbours.producers), ("feeds", neighbours.consumers)):
        page.gap()
        shown = folded(page, found, _NEIGHBOURS)
        page.table(
            [title, "op"],
            [["  " * min(distance - 1, _DEEPEST_INDENT) + _shaped(each), each.op] for distance, each in shown],
        )
        page.paragraph(f"{title} nothing" * (not found), "dim")
        add_fold_note(page, len(found), len(shown), "node")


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
            call_text(layer),
            *held or [layer.name],
            "" if layer.shape is None else f"-> {shape_text(layer.shape)}",
        )
        lines.append(f"  n{layer.number} [label={label}{', fillcolor=lightblue' * bool(held)}];")
        lines += [f"  n{source} -> n{layer.number};" for source in layer.inputs if source in present]
    return "\n".join([*lines, "}", ""])
