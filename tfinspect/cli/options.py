"""Options that several commands share, and the choice between a page and JSON."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from tfinspect.render.page import Page

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(readable=False)  # completes like a path; a prefix or file.py:function need not exist

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
force = click.option("--force", "-f", "overwrite", is_flag=True, help="Replace the output if it exists.")
match = click.option(
    "--match", "-m", multiple=True, metavar="PATTERN", help="Only keys with this text or wildcard pattern."
)
saved_graph = click.option(
    "--saved-graph", type=PATH, help="The graph that wrote the checkpoint, if it is not beside it."
)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  tfinspect {line}" for line in lines)


def show(result: object, as_json: bool, page: "Callable[[], Page]") -> None:
    if as_json:
        from tfinspect.render.data import json_text

        print(json_text(result))
    else:
        page().show()
