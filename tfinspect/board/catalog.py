"""What a logdir offers to look at. Every item is named by its path relative to the logdir."""

import os
import posixpath
from typing import NamedTuple

from tfinspect.formats import storage
from tfinspect.formats.stores import KERAS_ENDINGS, checkpoints_in
from tfinspect.model.names import natural_order
from tfinspect.restoring.report import REPORT_FILE

_GRAPH_ENDINGS = (".meta", ".pbtxt", ".pb", ".keras", ".h5", ".hdf5")
_NO_GRAPHS = (".weights.h5", "fingerprint.pb", "keras_metadata.pb", "projector_config.pbtxt")


class Folder(NamedTuple):
    run: str
    checkpoints: list[str]  # earliest first
    models: list[str]
    report: str | None


def has_content(logdir: str) -> bool:
    """By names alone where that is enough, since TensorBoard asks often."""
    for _, folder in storage.folders_under(logdir, skip_unreadable=True):
        if any(
            name.endswith((".index", *KERAS_ENDINGS, REPORT_FILE)) for name in storage.names_in(folder)
        ) or checkpoints_in(folder):
            return True
    return False


def catalog(logdir: str) -> list[Folder]:
    found = []
    folders = storage.folders_under(logdir, skip_unreadable=True)  # as TensorBoard does
    for run, folder in sorted(folders, key=lambda each: natural_order(each[0])):
        names = [
            name
            for name in sorted(storage.names_in(folder), key=natural_order)
            if storage.is_file(os.path.join(folder, name))
        ]
        models = [name for name in names if name.endswith(_GRAPH_ENDINGS) and not name.endswith(_NO_GRAPHS)]
        has_report = REPORT_FILE in names
        if not models and not has_report:
            models = [os.path.basename(path) for path in storage.event_files(folder) if _holds_a_graph(path)]
        checkpoints, models = ([_item(run, name) for name in each] for each in (checkpoints_in(folder), models))
        if checkpoints or models or has_report:
            found.append(Folder(run, checkpoints, models, _item(run, REPORT_FILE) if has_report else None))
    return found


def _item(run: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(run, name))


def _holds_a_graph(path: str) -> bool:
    from tfinspect.formats.graphs import graphs_in_events
    from tfinspect.model.errors import InputError

    try:
        return next(graphs_in_events(path, records_to_try=4), None) is not None
    except InputError:
        return False
