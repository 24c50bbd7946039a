"""One graph with its session and folder: the training loop, logging and saving."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import tfinspect
from tfinspect.formats.storage import event_files
from tfinspect.frameworks.imports import tensorflow
from tfinspect.inspection.progress import progress_bar
from tfinspect.restoring.report import Report
from tfinspect.training.data import Data, Examples, batches, endless_batches
from tfinspect.training.record import Record

Tensor = Any
Feed = Mapping[Tensor, Any]

_EVALUATION_BATCH = 2000
_SUMMARY_EXAMPLES = 256
_SECONDS_BETWEEN_SAVES = 15


class History(dict[str, dict[int, float]]):
    """For each metric, its value on the test set after so many steps."""

    def last(self, metric: str) -> float:
        return self[metric][max(self[metric])]


class Run:
    def __init__(self, name: str, folder: str, session: Any, record: Record) -> None:
        self.name, self.folder, self.session = name, folder, session
        self.checkpoint: str = ""
        """The prefix of the latest save."""
        self._tf = tensorflow("Running a scenario").compat.v1
        self._record = record
        self._writers: dict[str, Any] = {}
        self._has_values = False
        os.makedirs(folder, exist_ok=True)

    @cached_property
    def saver(self) -> Any:
        """A default Saver, made on first use, so only once the graph is whole."""
        return self._tf.train.Saver(max_to_keep=3, save_relative_paths=True)

    def initialize(self) -> None:
        self.session.run(self._tf.global_variables_initializer())
        self._has_values = True

    def restore(self, checkpoint: str) -> str | None:
        """A stock restore. Returns the name of the error that TensorFlow raised, if any."""
        try:
            self.saver.restore(self.session, checkpoint)
        except self._tf.errors.OpError as error:
            return type(error).__name__
        self._has_values = True
        return None

    def export(self) -> str:
        """Write the graph as `model.meta`, and return that path."""
        path = os.path.join(self.folder, "model.meta")
        self.saver.export_meta_graph(path)
        return path

    def check(self, checkpoint: str) -> Report:
        """What tfinspect says about restoring a checkpoint into this graph. The report is recorded for TensorBoard."""
        report = tfinspect.check(checkpoint, self.export())
        tfinspect.record(report, self.folder)
        return report

    def save(self, step: int | None = None) -> str:
        self.checkpoint = str(self.saver.save(self.session, os.path.join(self.folder, "model.ckpt"), global_step=step))
        for writer in self._writers.values():
            writer.flush()
        self._record.write()
        return self.checkpoint

    def log(self, step: int, values: Mapping[str, float], part: str = "") -> None:
        summary = self._tf.Summary(
            value=[self._tf.Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        )
        self._writer(part).add_summary(summary, step)

    def evaluate(self, metrics: Mapping[str, Tensor], inputs: Sequence[Tensor], examples: Examples) -> dict[str, float]:
        """Each metric's mean over the examples."""
        totals = dict.fromkeys(metrics, 0.0)
        for batch in batches(examples, _EVALUATION_BATCH):
            for name, value in self.session.run(dict(metrics), dict(zip(inputs, batch, strict=True))).items():
                totals[name] += float(value) * len(batch[0])
        return {name: total / len(examples[0]) for name, total in totals.items()}

    def train(
        self,
        step: Tensor,
        inputs: Sequence[Tensor],
        data: Data,
        metrics: Mapping[str, Tensor],
        *,
        steps: int,
        batch: int | None = None,
        every: int | Sequence[int] = 100,
        shuffle: bool = True,
        while_training: Feed | None = None,
    ) -> History:
        """Run `step` on batches of the training set, logging the metrics and saving as it goes.

        Variables are initialized unless they were restored. Metrics are logged at the start, at the end, and after
        every so many steps or after each of the listed ones. `while_training` is fed to training steps only.
        """
        summaries = self._summaries()
        done = self._resume()
        logged_at = {0, steps, *(range(0, steps, every) if isinstance(every, int) else every)}
        seed = self._record.settings.seed if shuffle else None
        feeds = endless_batches(data.train, batch or len(data.train[0]), seed, skip=done)
        saved_at = time.monotonic()
        if not done:
            self._log_metrics(0, metrics, summaries, inputs, data)
        with _deferring_interrupts() as interrupted, progress_bar(self.name or "training", steps, done) as advance:
            while done < steps and not interrupted:
                self.session.run(step, {**dict(zip(inputs, next(feeds), strict=True)), **(while_training or {})})
                done += 1
                advance(1)
                if done in logged_at:
                    self._log_metrics(done, metrics, summaries, inputs, data)
                if done in (steps // 3, 2 * steps // 3) or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    self.save(done)
                    saved_at = time.monotonic()
            self.save(done)
        measured = self._record.histories[self.name]
        return History({name: {int(at): value for at, value in points.items()} for name, points in measured.items()})

    def close(self) -> None:
        """Log the graph, if no curve has."""
        if not self._writers:
            self._writer("")
        for writer in self._writers.values():
            writer.close()

    def _summaries(self) -> Tensor:
        """The scenario's own summaries, and a histogram of each weight."""
        tf = self._tf
        with tf.name_scope("histograms"):
            for variable in tf.trainable_variables():
                # A histogram of NaN would raise, and end the very run that shows a model diverging.
                tf.summary.histogram(variable.op.name, tf.boolean_mask(variable, tf.is_finite(variable)))
            return tf.summary.merge_all()

    def _resume(self) -> int:
        """Load the latest checkpoint in this run's folder, if there is one, and return its step."""
        state = self._tf.train.get_checkpoint_state(self.folder)
        done = 0
        if state and self.name in self._record.histories:
            self.saver.restore(self.session, state.model_checkpoint_path)
            self.saver.recover_last_checkpoints(state.all_model_checkpoint_paths)
            done = int(state.model_checkpoint_path.rpartition("-")[2])
        elif not self._has_values:
            self.initialize()
        self.export()
        for part in ("train", "test"):  # tells TensorBoard to forget any points past this step
            self._writer(part).add_session_log(self._tf.SessionLog(status=self._tf.SessionLog.START), done + bool(done))
        return done

    def _log_metrics(
        self, step: int, metrics: Mapping[str, Tensor], summaries: Tensor, inputs: Sequence[Tensor], data: Data
    ) -> None:
        self.log(
            step, self.evaluate(metrics, inputs, tuple(array[:_EVALUATION_BATCH] for array in data.train)), "train"
        )
        measured = self.evaluate(metrics, inputs, data.test)
        self.log(step, measured, "test")
        for name, value in measured.items():
            self._record.histories.setdefault(self.name, {}).setdefault(name, {})[str(step)] = value
        feed = {placeholder: array[:_SUMMARY_EXAMPLES] for placeholder, array in zip(inputs, data.test, strict=True)}
        self._writer("train").add_summary(self.session.run(summaries, feed), step)

    def _writer(self, part: str) -> Any:
        if part not in self._writers:
            graph = None if self._writers else self.session.graph
            self._writers[part] = event_writer(os.path.join(self.folder, part), graph)
        return self._writers[part]


def event_writer(folder: str, graph: Any = None) -> Any:
    """TensorFlow names an event file by the second it was opened in, so a suffix keeps it from replacing another."""
    tf = tensorflow("Running a scenario").compat.v1
    return tf.summary.FileWriter(folder, graph, filename_suffix=f".{len(event_files(folder)):03d}")


@contextmanager
def _deferring_interrupts() -> Iterator[list[int]]:
    """Note Ctrl-C or a request to terminate, and raise it only after the block has finished its step and saved."""
    received: list[int] = []
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in signals}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt
