"""Write a copy of a logdir's events without damaged records, and without the points that a restart replaced."""

import os
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from tfinspect.analysis.curves import superseded
from tfinspect.analysis.parallel import work_through
from tfinspect.analysis.scalars import find_runs
from tfinspect.core.errors import InputError, OutputError
from tfinspect.core.names import select
from tfinspect.formats import output, records, storage
from tfinspect.formats.protos import Message
from tfinspect.render.displayed import Displayed

FILE = "events.out.tfevents.0.cleaned"


@dataclass(frozen=True, repr=False)
class Cleaned(Displayed):
    view = "tfinspect.render.logs:cleaned_page"

    path: str
    runs: int
    values_kept: int
    values_replaced: int  # by a later segment of their run


def clean_logs(
    logdir: storage.PathLike, out: storage.PathLike, *, runs: str | Sequence[str] = (), overwrite: bool = False
) -> Cleaned:
    """Each run becomes one event file, which both of TensorBoard's loaders draw alike."""
    path, out = storage.as_path(logdir), storage.as_path(out)
    files = find_runs(path)
    targets = {os.path.normpath(os.path.join(out, run)): files[run] for run in select(files, runs)}
    if not targets:
        raise InputError(f"{path} holds no event files to clean. Run `tfinspect logs {path}` to see where they are.")
    output.guard(
        [os.path.join(folder, FILE) for folder in targets],
        [file for each in files.values() for file in each],
        overwrite,
    )
    for folder in targets:
        if any(os.path.basename(file) != FILE for file in storage.event_files(folder)):
            raise OutputError(
                f"{folder} already holds event files, which TensorBoard would mix in. Choose a new folder."
            )

    def clean(folder: str) -> tuple[int, int]:
        with output.staging(folder) as stage, open(os.path.join(stage, FILE), "wb") as file:
            return _copy(targets[folder], file)

    counts = work_through("cleaning", list(targets), lambda folder: 0, clean)
    return Cleaned(out, len(targets), sum(kept for kept, _ in counts), sum(replaced for _, replaced in counts))


def _events(paths: Sequence[str]) -> Iterator[Message]:
    for payload in (payload for path in paths for payload in records.intact_records(path)):
        with suppress(DecodeError):
            yield Event.FromString(payload)


def _copy(paths: Sequence[str], file: BinaryIO) -> tuple[int, int]:
    steps: dict[str, array[int]] = defaultdict(lambda: array("q"))
    for event in _events(paths):
        for value in event.summary.value:
            steps[value.tag].append(event.step)
    masks = {tag: superseded(np.array(each)) for tag, each in steps.items()}
    replaced = {tag: iter(mask.tolist()) for tag, mask in masks.items()}
    metadata: dict[str, Message] = {}  # only a tag's first value need carry it, and that one may go
    file.write(records.framed(Event(file_version="brain.Event:2").SerializeToString()))
    for event in _events(paths):
        gone = []
        for number, value in enumerate(event.summary.value):
            if next(replaced.get(value.tag, iter(())), False):  # a file that is still growing has more by now
                gone.append(number)
                metadata.setdefault(value.tag, value.metadata)
            elif (first := metadata.pop(value.tag, None)) is not None and first.ByteSize():
                value.metadata.CopyFrom(first)
        for number in reversed(gone):
            del event.summary.value[number]
        if event.WhichOneof("what") not in ("file_version", "session_log") and (event.summary.value or not gone):
            file.write(records.framed(event.SerializeToString()))
    total = sum(int(mask.sum()) for mask in masks.values())
    return sum(map(len, masks.values())) - total, total
