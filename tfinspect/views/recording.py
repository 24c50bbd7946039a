"""Keep a report: in a logdir for TensorBoard, or as one HTML page."""

import json
import os
import re
import textwrap
import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.summary_pb2 import DATA_CLASS_TENSOR

from tfinspect.formats import output, records, storage
from tfinspect.formats.protos import Message
from tfinspect.model import dtypes
from tfinspect.model.description import Role
from tfinspect.model.errors import InputError, UsageError
from tfinspect.restoring.report import (
    REPORT_FILE,
    Computation,
    Failure,
    Finding,
    Report,
    Row,
    SavedWeight,
    Status,
    Verdict,
)
from tfinspect.views.json_data import json_text
from tfinspect.views.picture import report_document

VERSION = 1
MAX_REPORT_BYTES = 1 << 28


def record(report: Report, logdir: storage.PathLike) -> str:
    """Write the report into a new run of the logdir, and return that run's folder.

    Beside it go a text summary and a graph whose devices are the variables' statuses, which any TensorBoard shows.
    """
    _require_report(report)
    now = time.time()
    events = [
        Event(file_version="brain.Event:2"),
        Event(graph_def=_status_graph(report).SerializeToString()),
        _text_event(report),
    ]
    for event in events:
        event.wall_time = now
    contents = {
        f"events.out.tfevents.{int(now)}.tfinspect": b"".join(
            records.framed(event.SerializeToString()) for event in events
        ),
        REPORT_FILE: json_text({"version": VERSION, "report": report}).encode(),
    }
    with (
        output.claiming_folder(output.as_output(logdir), "restore_check_") as folder,
        output.staging(folder, inputs=(), overwrite=False) as stage,
    ):
        for name, data in contents.items():
            with open(os.path.join(stage, name), "wb") as file:
                file.write(data)
    return folder


def write_html(report: Report, path: storage.PathLike, *, overwrite: bool = False) -> None:
    """One page with the report's picture, which needs no script and no network."""
    _require_report(report)
    page = report_document(report).encode(errors="backslashreplace")
    output.write_file(output.as_output(path), page, report.inputs, overwrite)


def _require_report(report: object) -> None:
    if not isinstance(report, Report):
        raise UsageError(f"A value of type {type(report).__name__} is not a report. Pass the result of check first.")


def _text_event(report: Report) -> Message:
    event = Event()
    value = event.summary.value.add(
        tag="restore_check", metadata={"plugin_data": {"plugin_name": "text"}, "data_class": DATA_CLASS_TENSOR}
    )
    value.tensor.dtype = dtypes.BY_NAME["string"].number
    value.tensor.string_val.append(textwrap.indent(str(report), "    ").encode())  # a code block, so names stay text
    return event


def _status_graph(report: Report) -> Message:
    graph = GraphDef()
    taken: set[str] = set()

    def add(name: str, op: str, inputs: list[str], device: str = "") -> str:
        name = re.sub(r"[^\w./-]|^\W", "_", name, flags=re.ASCII).strip("/")
        name += f"_{len(taken)}" * (name in taken)
        taken.add(name)
        graph.node.add(name=name, op=op, input=inputs, device=device and f"/device:{device.upper()}:0")
        return name

    nodes = {
        row.name: add(row.name, "Variable", [], "wrong" if row.misloaded and row.status == Status.MOVED else row.status)
        for row in report.variables
        if row.role == Role.WEIGHT
    }
    results: list[str] = []
    for step in report.wiring.steps if report.wiring else ():
        inputs = [results[source] for _, source in step.inputs if source < len(results)]
        results.append(
            add(
                f"{step.op}_{len(results)}",
                step.op,
                inputs + [nodes[name] for _, name in step.weights if name in nodes],
            )
        )
    return graph


def read_report(path: str) -> Report:
    try:
        stored = json.loads(storage.read(path, 0, MAX_REPORT_BYTES))
        if stored["version"] > VERSION:
            raise InputError(f"{path} was recorded by a newer tfinspect. Upgrade to see it.")
        data = stored["report"]
        return Report(
            verdict=Verdict(data["verdict"]),
            outcome=str(data["outcome"]),
            causes=tuple(Finding(str(each["kind"]), str(each["text"])) for each in data["causes"]),
            computation=Computation(data.get("computation", "unknown")),
            differences=tuple(map(str, data.get("differences", ()))),
            variables=tuple(map(_row, data["variables"])),
            unused=tuple(map(str, data["unused"])),
            saved_weights=tuple(
                SavedWeight(str(each["key"]), _shape(each["shape"]), str(each["about"]))
                for each in data["saved_weights"]
            ),
            saved_names={key: str(name) for key, name in data["saved_names"].items()},
            failures=tuple(Failure(str(each["error"]), str(each["text"])) for each in data["failures"]),
            notes=tuple(map(str, data["notes"])),
            advice=str(data["advice"]),
            command=_text(data["command"]),
            checkpoint=str(data["checkpoint"]),
            model=str(data["model"]),
            saved_graph=_text(data["saved_graph"]),
        )
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a recorded report. Run the check again.") from error


def _row(data: Any) -> Row:
    return Row(
        name=str(data["name"]),
        dtype=str(data["dtype"]),
        about=str(data["about"]),
        loads=_text(data["loads"]),
        source=_text(data["source"]),
        evidence=_text(data["evidence"]),
        counterpart=_text(data["counterpart"]),
        status=Status(data["status"]),
        role=Role(data["role"]),
        candidates=tuple(map(str, data["candidates"])),
        shape=_shape(data["shape"]),
        saved_shape=_shape(data["saved_shape"]),
        declared_new=bool(data["declared_new"]),
    )


def _text(data: Any) -> str | None:
    return None if data is None else str(data)


def _shape(data: Any) -> tuple[int, ...] | None:
    return None if data is None else tuple(map(int, data))
