"""`run` and `demo`."""

import sys
from typing import Any

import click

from tfinspect.cli import options

_running = options.together(
    click.option("--logdir", default="logs", show_default=True, type=options.PATH, help="Where runs land."),
    click.option("--seed", default=0, show_default=True, type=click.IntRange(0, 1 << 30)),
    click.option(
        "--force",
        "-f",
        "overwrite",
        is_flag=True,
        help="Delete what the last run wrote, instead of moving it to previous/.",
    ),
    options.as_json,
)


@click.command(epilog=options.examples("run --list", "run cnn --full --data ~/mnist", "run my_scenario.py --resume"))
@click.argument("names", metavar="[SCENARIO]...", nargs=-1)
@click.option("--list", "listing", is_flag=True, help="List the bundled scenarios.")
@click.option("--full", is_flag=True, help="Train at full size, on MNIST.")
@click.option("--data", type=options.PATH, help="A folder with MNIST's idx files or mnist.npz, instead of downloading.")
@click.option("--resume", "resuming", is_flag=True, help="Continue an interrupted run.")
@_running
def run(names: tuple[str, ...], listing: bool, **given: Any) -> None:
    """Build and train scenarios into logs/SCENARIO/.

    A SCENARIO is a bundled one's name or a .py file of your own. With none, all bundled ones run.
    """
    if not listing:
        _run(names, **given)
        return
    from tfinspect.training.catalog import bundled
    from tfinspect.training.pages import catalog_page

    options.print_json({"scenarios": bundled()}) if given["as_json"] else catalog_page(bundled()).show()


@click.command(short_help="Run every scenario at quick size, offline.", epilog=options.examples("demo"))
@_running
def demo(**given: Any) -> None:
    """Run every scenario at quick size, offline, ending on the auto-naming pitfall and its repair."""
    _run((), **given)


def _run(
    names: tuple[str, ...], logdir: str, overwrite: bool, as_json: bool, resuming: bool = False, **settings: Any
) -> None:
    from tfinspect.formats.output import as_output
    from tfinspect.formats.storage import as_path
    from tfinspect.training import catalog
    from tfinspect.training.pages import closing_page
    from tfinspect.training.record import Settings
    from tfinspect.training.runner import run_scenario

    if resuming and overwrite:
        raise click.UsageError("--resume continues the last run and --force deletes it. Give one of them.")
    logdir = as_output(logdir)
    if settings.get("data") is not None:
        settings["data"] = as_path(settings["data"])
    stream = sys.stderr if as_json else sys.stdout
    records = []
    for scenario in [catalog.find(name) for name in dict.fromkeys(names)] or catalog.bundled():
        try:
            records.append(
                run_scenario(
                    scenario, Settings(**settings), logdir, lambda page: page.show(stream), resuming, overwrite
                )
            )
        except KeyboardInterrupt:
            click.echo(
                f"\nInterrupted. Add --resume to `tfinspect run` to continue {scenario.name} from its last checkpoint.",
                err=True,
            )
            raise click.exceptions.Exit(130) from None
    options.print_json({"runs": records}) if as_json else closing_page(logdir).show()
