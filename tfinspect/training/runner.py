"""Run one scenario from start to finish."""

import os
import runpy
import textwrap
from collections.abc import Callable

from tfinspect.formats import output, storage
from tfinspect.frameworks.imports import tensorflow
from tfinspect.model.errors import InputError
from tfinspect.restoring.live.builders import running_user_code
from tfinspect.training.catalog import Scenario
from tfinspect.training.lesson import Lesson
from tfinspect.training.mnist import load_mnist
from tfinspect.training.pages import heading_page, results_page
from tfinspect.training.record import FILE, Record, Settings, resume, set_aside
from tfinspect.training.run import event_writer
from tfinspect.views.page import Page


def run_scenario(
    scenario: Scenario, settings: Settings, logdir: str, show: Callable[[Page], None], resuming: bool, overwrite: bool
) -> Record:
    tf = tensorflow("Running a scenario")
    tf.get_logger().setLevel("ERROR")
    with running_user_code(scenario.path), tf.Graph().as_default():
        teach = runpy.run_path(scenario.path, run_name=f"scenario_{scenario.name}").get("teach")
    if not callable(teach):
        raise InputError(f"{scenario.path} defines no function teach(lesson). See docs/scenarios.md for an example.")
    if (settings.full or settings.data) and "mnist" in teach.__code__.co_names:
        load_mnist(settings.data)  # so that missing data leaves the last run in its place
    record = Record(scenario.name, os.path.join(logdir, scenario.name), settings)
    moved_to = None
    if resuming and storage.is_file(os.path.join(record.folder, FILE)):
        resume(record)
    else:
        output.guard_folder(record.folder, filter(None, (scenario.path, settings.data)))
        moved_to = set_aside(record.folder, delete=overwrite)
    record.write()
    show(heading_page(scenario, moved_to, overwrite))
    lesson = Lesson(record, show)
    try:
        _log_text(record, "lesson", scenario.description)
        with running_user_code(scenario.path):
            teach(lesson)
        record.finished = True
        results = results_page(record)
        _log_text(record, "results", textwrap.indent("\n".join([*lesson.transcript, results.text()]), "    "))
    finally:
        record.write()  # last, since it lists the run's files
    show(results)
    return record


def _log_text(record: Record, tag: str, markdown: str) -> None:
    tf = tensorflow("Running a scenario").compat.v1
    summary = tf.Summary()
    summary.value.add(tag=tag, tensor=tf.make_tensor_proto(markdown)).metadata.plugin_data.plugin_name = "text"
    with tf.Graph().as_default(), event_writer(record.folder) as writer:
        writer.add_summary(summary)
