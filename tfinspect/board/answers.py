"""The tab's questions, each answered by one call of the library."""

import math
import os
from collections.abc import Mapping
from typing import Any

import tfinspect
from tfinspect.board.catalog import catalog
from tfinspect.formats import storage
from tfinspect.model.errors import UsageError
from tfinspect.model.tensors import Shape
from tfinspect.views.picture import report_html
from tfinspect.views.recording import read_report

_PIXELS, _FILTERS = 100, 64


class Answers:
    """Runs with reading confined to the logdir."""

    def __init__(self, logdir: str, arguments: Mapping[str, str]) -> None:
        self._logdir, self._arguments = logdir, arguments

    def _path(self, argument: str) -> str:
        name = self._arguments.get(argument, "")
        path = os.path.join(self._logdir, name)
        if not name or os.path.isabs(name) or not storage.is_allowed(path):
            raise UsageError(f"{name or argument} is not beneath the logdir.")
        return os.path.normpath(path)

    def _model(self) -> str:
        """A file that exists is never taken for `file.py:function`."""
        if not storage.is_file(path := self._path("model")):
            raise UsageError(f"{path}: no such file. Reload the page.")
        return path

    def catalog(self) -> Any:
        return {"folders": catalog(self._logdir)}

    def variables(self) -> Any:
        return tfinspect.ls(self._path("checkpoint"))

    def stats(self) -> Any:
        return tfinspect.stats(self._path("checkpoint"))

    def tensor(self) -> Any:
        path, key = self._path("checkpoint"), self._arguments.get("key", "")
        whole = tfinspect.show(path, key)
        index = (
            _picture_index(whole.stored_shape)
            if whole.histogram and (len(whole.stored_shape) > 2 or not whole.complete)
            else ""
        )
        return {"tensor": whole, "picture": tfinspect.show(path, key, index) if index else whole}

    def check(self) -> Any:
        return {"html": report_html(tfinspect.check(self._path("checkpoint"), self._model()))}

    def report(self) -> Any:
        return {"html": report_html(read_report(self._path("report")))}

    def diff(self) -> Any:
        return {"layers": tfinspect.diff(self._path("a"), self._path("b")).layers}

    def drift(self) -> Any:
        return tfinspect.drift(self._path("run"))

    def graph(self) -> Any:
        structure = tfinspect.graph(self._model())
        return {"nodes": structure.nodes, "parameters": structure.parameters, "findings": structure.findings}


def _picture_index(shape: Shape) -> str:
    """A convolution's first filters, or else an even sample of the last two axes."""
    if len(shape) == 4 and max(shape[:2]) <= 12:
        return f":,:,0,:{_FILTERS}"
    pixels = _PIXELS**2 if len(shape) == 1 else _PIXELS
    return ",".join([*"0" * (len(shape) - 2), *(f"::{math.ceil(length / pixels)}" for length in shape[-2:])])
