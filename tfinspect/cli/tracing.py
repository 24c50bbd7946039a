"""`trace`."""

from typing import Any

import click

import tfinspect
from tfinspect.cli import options


@click.command(
    short_help="Run one model and see each layer, or two and find where they part.",
    epilog=options.examples(
        "trace saved_model/ model.keras",
        "trace old/ model.py:build --weights-b old/",
        "trace model.keras --input images.npy",
    ),
)
@click.argument("model", type=options.PATH)
@click.argument("other", type=options.PATH, required=False)
@click.option("--input", "-i", "inputs", type=options.PATH, help="A .npy file, or a .npz file by input name.")
@click.option("--weights-a", type=options.PATH, help="Values for MODEL, if it has none of its own.")
@click.option("--weights-b", type=options.PATH, help="Values for OTHER, likewise.")
@options.display
def trace(model: str, other: str | None, as_json: bool, everything: bool, **given: Any) -> int:
    """Run MODEL and show each layer's output. With OTHER, run both and name each layer where they part.

    Each is a checkpoint beside its graph, a SavedModel, a frozen graph, a whole Keras file or file.py:function.

    Exits 1 if one model has a finding, or unless two are the same.
    """
    result = tfinspect.trace(model, other, **given)
    options.show(result, as_json, everything)
    return int(not result)
