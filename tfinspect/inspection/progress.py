"""A progress bar on standard error, where that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tfinspect.model.words import printable


@contextmanager
def progress_bar(label: str, total: int, done: int = 0, wanted: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields the function that advances it."""
    if not wanted or not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(label), total=total, completed=done)
        yield lambda amount: bar.advance(task, amount)
