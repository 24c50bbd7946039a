"""Options that several commands share, and the choice between a page and JSON."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from tfinspect.model.displayed import Displayed


PATH = click.Path(readable=False)  # completes like a path; a prefix or file.py:function need not exist

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
force = click.option("--force", "-f", "overwrite", is_flag=True, help="Replace the output if it exists.")
match = click.option(
    "--match", "-m", multiple=True, metavar="PATTERN", help="Only names with this text or wildcard pattern."
)
saved_graph = click.option(
    "--saved-graph", type=PATH, help="The graph that wrote the checkpoint, if it is not beside it."
)


def together[Command: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  tfinspect {line}" for line in lines)


display = together(click.option("--all", "everything", is_flag=True, help="Fold nothing away."), as_json)


def print_json(result: object) -> None:
    from tfinspect.views.json_data import json_text

    print(json_text(result))


def show(result: Displayed, as_json: bool, everything: bool = False) -> None:
    print_json(result) if as_json else result.page(everything).show()
