"""Scalars as CSV or JSON, a piece at a time."""

import csv
import io
from collections.abc import Iterator

import numpy as np

from tfinspect.formats.events import Series
from tfinspect.inspection.logs.scalars import Scalars
from tfinspect.model.words import printable
from tfinspect.views.json_data import json_text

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


def json_pieces(scalars: Scalars) -> Iterator[str]:
    yield from _json({"runs": scalars, "gaps": scalars.gaps})
    yield "\n"


def _json(value: object) -> Iterator[str]:
    if isinstance(value, dict | Series):
        yield "{"
        for number, (key, item) in enumerate((value._asdict() if isinstance(value, Series) else value).items()):
            yield f"{', ' * bool(number)}{json_text(key)}: "
            yield from _json(item)
        yield "}"
    elif isinstance(value, np.ndarray):
        yield "["
        for first in range(0, len(value), _ROWS_AT_ONCE):
            part = value[first : first + _ROWS_AT_ONCE]
            yield ", " * bool(first) + (str(part.tolist()) if np.isfinite(part).all() else json_text(part))[1:-1]
        yield "]"
    else:
        yield json_text(value)


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
