"""`graph`."""

import click

import tfinspect
from tfinspect.cli import options


@click.command(
    epilog=options.examples(
        "graph train/model.ckpt.meta",
        "graph saved_model/ --node dense/kernel",
        "graph old.meta --compare new.meta",
        "graph model.keras --dot model.dot",
    )
)
@click.argument("path", type=options.PATH)
@click.option("--node", help="Follow what feeds this node, scope or layer, and what it feeds.")
@click.option("--depth", default=2, show_default=True, type=click.IntRange(1), help="How far --node follows them.")
@click.option("--compare", "other", type=options.PATH, help="Say how this graph differs from PATH.")
@click.option("--dot", type=options.PATH, help="Write the forward computation for Graphviz; - for standard output.")
@options.together(options.match, options.force, options.display)
def graph(
    path: str,
    node: str | None,
    depth: int,
    other: str | None,
    dot: str | None,
    match: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    everything: bool,
) -> int:
    """Show a model's structure, and the mistakes in it. Exits 1 if there are any."""
    if sum(map(bool, (node, other, dot))) > 1:
        raise click.UsageError("Give only one of --node, --compare and --dot.")
    if node and match:
        raise click.UsageError("--match does not apply to --node.")
    if node:
        options.show(tfinspect.follow(path, node, depth=depth), as_json, everything)
        return 0
    if other:
        options.show(tfinspect.compare_graphs(path, other, match=match), as_json, everything)
        return 0
    from tfinspect.formats.storage import noting_inputs

    with noting_inputs() as inputs:
        structure = tfinspect.graph(path, match=match)
    if not dot:
        options.show(structure, as_json, everything)
        return int(bool(structure.findings))
    from tfinspect.formats import output
    from tfinspect.model.words import printable
    from tfinspect.views.structure import dot_text

    if dot == "-":
        print(dot_text(structure), end="")
    else:
        dot = output.as_output(dot)
        output.write_file(dot, dot_text(structure).encode(), inputs, overwrite)
        options.show(structure, as_json) if as_json else click.echo(f"Wrote {printable(dot)}.")
    return 0
