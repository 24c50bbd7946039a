"""What a scenario is given: data, runs to build its graphs in, and ways to report."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfinspect.frameworks.imports import tensorflow
from tfinspect.model.displayed import Displayed
from tfinspect.training import data
from tfinspect.training.mnist import load_mnist
from tfinspect.training.record import Record, Result
from tfinspect.training.run import Run
from tfinspect.views.page import Page


class Lesson:
    def __init__(self, record: Record, show: Callable[[Page], None]) -> None:
        self.folder, self.full, self.seed = record.folder, record.settings.full, record.settings.seed
        self.transcript: list[str] = []
        self._record, self._show = record, show

    def size[Size](self, quick: Size, full: Size) -> Size:
        return full if self.full else quick

    def mnist(self) -> data.Data:
        """28x28x1 images and one-hot labels: MNIST with --full or --data, and otherwise scikit-learn's digits."""
        settings = self._record.settings
        if settings.full or settings.data:
            self._record.data_source = "MNIST"
            return load_mnist(settings.data)
        self._record.data_source = "scikit-learn's digits scaled to 28x28, in place of MNIST"
        return data.digits_as_mnist(self.seed)

    def digits(self) -> data.Data:
        """Scikit-learn's digits as 64 pixels from 0 to 16 and one-hot labels, split 70/30."""
        self._record.data_source = "scikit-learn's digits"
        return data.digits(self.seed)

    @contextmanager
    def run(self, name: str = "", *, graph_seed: bool = True) -> Iterator[Run]:
        """A new default graph, logged in its own folder. Without `graph_seed`, op seeds alone decide its values."""
        tf = tensorflow("Running a scenario").compat.v1
        with tf.Graph().as_default(), tf.Session() as session:
            if graph_seed:
                tf.set_random_seed(self.seed + 1)
            run = Run(name, os.path.normpath(os.path.join(self.folder, name)), session, self._record)
            try:
                yield run
            finally:
                run.close()

    def say(self, text: str, style: str = "") -> None:
        page = Page()
        page.paragraph(text, style)
        self._add(page)

    def show(self, report: Displayed) -> None:
        """Print the result of a check or a trace, set off from the narration."""
        page = Page()
        page.quote(report.lay_out)
        self._add(page)

    def result(self, label: str, value: Any, reference: str = "") -> None:
        """A figure for the closing table, with what a full-size run should give."""
        plain = value if isinstance(value, str) else np.asarray(value).squeeze().tolist()
        self._record.results.append(Result(label, plain, reference))

    def _add(self, page: Page) -> None:
        self.transcript.append(page.text())
        self._show(page)
