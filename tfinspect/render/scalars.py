"""Scalars as CSV."""

import csv
import io
from collections.abc import Iterator

from tfinspect.analysis.scalars import Scalars
from tfinspect.render.page import printable

_ROWS_AT_ONCE = 20_000


def csv_pieces(scalars: Scalars) -> Iterator[str]:
    yield "run,tag,step,wall_time,value\n"
    for run, tags in scalars.items():
        for tag, series in tags.items():
            labels = io.StringIO()
            csv.writer(labels, lineterminator="").writerow(map(_as_text, (run, tag)))
            start = labels.getvalue()
            for first in range(0, len(series.step), _ROWS_AT_ONCE):
                rows = zip(*(column[first : first + _ROWS_AT_ONCE].tolist() for column in series), strict=True)
                yield "".join([f"{start},{step},{time!r},{value!r}\n" for step, time, value in rows])


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
