"""Commands that look at checkpoints' variables and values."""

from typing import Any

import click

import tfinspect
from tfinspect.cli import options


@click.command(epilog=options.examples("ls train/", "ls train/model.ckpt-1000 --match 'conv*' --json"))
@click.argument("path", type=options.PATH)
@options.together(options.match, options.saved_graph, options.as_json)
def ls(as_json: bool, **given: Any) -> None:
    """List a checkpoint's variables: names, shapes, dtypes and roles."""
    options.show(tfinspect.ls(**given), as_json)


@click.command(
    short_help="Show one tensor, with statistics and a histogram.",
    epilog=options.examples("show train/ dense/kernel", "show train/ 'conv1/kernel[:, :, 0, 0]'"),
)
@click.argument("path", type=options.PATH)
@click.argument("key")
@click.option(
    "--slice", "index", default="", metavar="INDEX", help="Part of the tensor, as in numpy. It may also end KEY."
)
@options.display
def show(as_json: bool, everything: bool, **given: Any) -> None:
    """Show one tensor, or a slice of it, with statistics and a histogram."""
    options.show(tfinspect.show(**given), as_json, everything)


@click.command(epilog=options.examples("stats train/", "stats model.keras --match kernel --all"))
@click.argument("path", type=options.PATH)
@options.together(options.match, options.display)
def stats(as_json: bool, everything: bool, **given: Any) -> int:
    """Give each tensor's min, max, mean, deviation, zeros, NaN and Inf. Exits 1 on damage or NaN."""
    result = tfinspect.stats(**given)
    options.show(result, as_json, everything)
    return int(not result.ok)


@click.command(epilog=options.examples("diff pretrained/ tuned/", "diff old/model.ckpt new.weights.h5 --json"))
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@click.option("--map", multiple=True, metavar="B_KEY=A_KEY|FILE", help="Pair tensors yourself, as for check.")
@options.together(options.match, options.display)
def diff(as_json: bool, everything: bool, **given: Any) -> int:
    """Say which layers changed from A to B, and by how much. Exits 1 only on damage."""
    result = tfinspect.diff(**given)
    options.show(result, as_json, everything)
    return int(any(each.damage for each in result.tensors))


@click.command(
    epilog=options.examples(
        "export train/ -o model.safetensors --drop-optimizer", "export model.keras -o model.npz --names"
    )
)
@click.argument("path", type=options.PATH)
@click.option(
    "--output", "-o", "out", type=options.PATH, required=True, help="A name that ends in .safetensors or .npz."
)
@click.option("--drop-optimizer", is_flag=True, help="Leave out optimizer state and bookkeeping.")
@click.option("--names", is_flag=True, help="Use the variables' names instead of the stored keys.")
@options.together(options.match, options.force, options.as_json)
def export(as_json: bool, **given: Any) -> None:
    """Write a checkpoint's tensors as safetensors or npz."""
    options.show(tfinspect.export(**given), as_json)
