"""Commands that read event files."""

import sys

import click

import tfinspect
from tfinspect.cli import options

_runs = click.option(
    "--run", "runs", multiple=True, metavar="PATTERN", help="Only runs with this text or wildcard pattern."
)


@click.command(
    short_help="List a logdir's runs, and say what went wrong in them.",
    epilog=options.examples("logs logs/", "logs logs/ --run cnn --match loss", "logs logs/ --clean cleaned/"),
)
@click.argument("logdir", type=options.PATH)
@click.option("--clean", "out", type=options.PATH, help="Write a copy here without damaged records or replaced points.")
@options.together(options.match, _runs, options.force, options.display)
def logs(
    logdir: str,
    out: str | None,
    match: tuple[str, ...],
    runs: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    everything: bool,
) -> int:
    """List a logdir's runs, tags and checkpoints, and say what went wrong in them. Exits 1 if anything did."""
    if out and match:
        raise click.UsageError("--clean copies every tag. Leave out --match.")
    if out:
        options.show(tfinspect.clean_logs(logdir, out, runs=runs, overwrite=overwrite), as_json)
        return 0
    result = tfinspect.logs(logdir, match=match, runs=runs)
    options.show(result, as_json, everything)
    return int(bool(result.findings))


@click.command(epilog=options.examples("scalars logs/ > scalars.csv", "scalars logs/ --run train --match loss"))
@click.argument("path", type=options.PATH)
@options.together(options.match, _runs, options.as_json)
def scalars(path: str, match: tuple[str, ...], runs: tuple[str, ...], as_json: bool) -> int:
    """Print every scalar in a logdir or event file as CSV, unsampled. Exits 1 if damaged records were skipped."""
    from tfinspect.views.page import Page
    from tfinspect.views.scalars import csv_pieces, json_pieces

    result = tfinspect.read_scalars(path, match=match, runs=runs)
    sys.stdout.writelines((json_pieces if as_json else csv_pieces)(result))
    if result.gaps:
        page = Page()
        page.notes(
            [f"{gap.path}: skipped {gap.length:,} damaged bytes at byte {gap.offset:,}." for gap in result.gaps[:10]]
        )
        page.show(sys.stderr)
    return int(bool(result.gaps))
