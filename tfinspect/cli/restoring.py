"""`check` and `fix`."""

from typing import Any

import click

import tfinspect
from tfinspect.cli import options

_matching = options.together(
    click.argument("checkpoint", type=options.PATH),
    click.argument("model", type=options.PATH),
    click.option(
        "--map",
        multiple=True,
        metavar="VARIABLE=KEY|FILE",
        help=(
            "Say which saved key belongs in a variable. * stands for the same text on both sides. A file has one "
            "rule on each line."
        ),
    ),
    click.option("--new", multiple=True, metavar="PATTERN", help="Declare variables that are meant to start afresh."),
    click.option("--by-order", is_flag=True, help="Settle look-alike variables by their order of creation."),
    click.option("--averages", is_flag=True, help="Fill weights from their moving averages."),
    click.option("--by-name", is_flag=True, help="Predict Keras's load_weights(by_name=True)."),
    click.option("--skip-mismatch", is_flag=True, help="Predict Keras's load_weights(skip_mismatch=True)."),
    options.saved_graph,
    options.as_json,
)


@click.command(
    short_help="Say whether a checkpoint will restore correctly, and why not.",
    epilog=options.examples(
        "check old/model.ckpt new/model.meta",
        "check old/ model.py:build --new 'head/*'",
        "check old/ logs/new_run --json",
    ),
)
@_matching
@click.option("--all", "everything", is_flag=True, help="List every variable.")
@click.option(
    "--verify/--no-verify", default=None, help="Whether to read the data and check it. By default: unless it is remote."
)
@click.option("--logdir", type=options.PATH, help="Also record the report here, for TensorBoard.")
@click.option("--html", type=options.PATH, help="Also write the report and its picture as one page.")
@options.force
def check(
    checkpoint: str,
    model: str,
    as_json: bool,
    everything: bool,
    logdir: str | None,
    html: str | None,
    overwrite: bool,
    **given: Any,
) -> int:
    """Say what a stock restore will do, what it should do, and why they differ.

    CHECKPOINT is a checkpoint's prefix, any of its files, its state file, its folder or a Keras weights file. MODEL is
    a .meta file, a GraphDef, a SavedModel, an event file, a .keras or whole-model .h5 file, or file.py:function, the
    only spelling that runs code.

    Exits 0 only if the verdict is "right".
    """
    report = tfinspect.check(checkpoint, model, **given)
    if html:
        tfinspect.write_html(report, html, overwrite=overwrite)
    if logdir:
        tfinspect.record(report, logdir)
    options.show(report, as_json, everything)
    return int(report.verdict != "right")


@click.command(
    short_help="Write a checkpoint that restores correctly.",
    epilog=options.examples(
        "fix old/model.ckpt new/model.meta -o repaired/model.ckpt",
        "fix old/ model.py:build -o repaired/ --map 'tower/*=*' --drop-optimizer",
        "fix old/ new/model.meta --code",
    ),
)
@_matching
@click.option(
    "--output",
    "-o",
    "out",
    type=options.PATH,
    help="The prefix or folder to write. For Keras, the ending picks the format.",
)
@click.option("--code", is_flag=True, help="Print the var_list code that does the same, instead of writing.")
@click.option("--drop-optimizer", is_flag=True, help="Start all optimizer state afresh.")
@click.option("--salvage", is_flag=True, help="Keep intact tensors of a damaged checkpoint, and start the rest afresh.")
@click.option("--round", "rounding", is_flag=True, help="Allow a cast to a narrower float type that changes values.")
@click.option("--prove", is_flag=True, help="Write it only if the model then gives what the saved one gives.")
@click.option("--input", "inputs", type=options.PATH, help="A .npy or .npz file for --prove to feed both.")
@options.force
def fix(
    checkpoint: str,
    model: str,
    out: str | None,
    code: bool,
    prove: bool,
    inputs: str | None,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Write a checkpoint that the model's stock loader restores correctly.

    CHECKPOINT and MODEL are as for check. Exits 1, having written nothing, if that would take a guess.
    """
    from tfinspect.restoring import api

    if code == bool(out):
        raise click.UsageError("Give either -o OUT to write a checkpoint, or --code to print a var_list.")
    if (inputs and not prove) or (prove and code):
        raise click.UsageError("--input goes with --prove, and --prove with -o OUT.")
    if out:
        repaired = api.fix(checkpoint, model, out, overwrite=overwrite, prove=prove, inputs=inputs, **given)
        options.show(repaired, as_json)
    else:
        from tfinspect.views.code import repair_code

        text = repair_code(api.plan(checkpoint, model, **given))
        options.print_json({"code": text}) if as_json else print(text, end="")
