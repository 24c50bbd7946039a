"""Commands that look at one file."""

import sys
from typing import Any

import click

from tfinspect.cli import options


@click.command(epilog=options.examples("ls train/", "ls train/model.ckpt-1000 --match 'conv*' --json"))
@click.argument("path", type=options.PATH)
@options.together(options.match, options.saved_graph, options.as_json)
def ls(path: str, as_json: bool, **given: Any) -> None:
    """List a checkpoint's variables: names, shapes, dtypes and roles."""
    from tfinspect.analysis import listing
    from tfinspect.render.listing import listing_page

    result = listing.ls(path, **given)
    options.show(result, as_json, lambda: listing_page(result, wrap=sys.stdout.isatty()))
