"""Have TensorFlow's own loader read a checkpoint: into a live tree of objects, or into a copy of one as a trial."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from tfinspect.formats.object_graph import ObjectGraph
from tfinspect.frameworks.imports import tensorflow


class _Folder:
    """A temporary folder that is removed when nothing refers to it, or at exit."""

    def __init__(self) -> None:
        self.name = tempfile.mkdtemp(prefix="tfinspect-")
        weakref.finalize(self, shutil.rmtree, self.name, ignore_errors=True)


_pending: weakref.WeakKeyDictionary[Any, list[_Folder]] = weakref.WeakKeyDictionary()
"""For each optimizer that is not built yet, the folders that it will open when it is."""


def read_into(root: Any, prefix: str) -> None:
    tf = tensorflow("Restoring")
    checkpoint = root if isinstance(root, tf.train.Checkpoint) else tf.train.Checkpoint(root)
    checkpoint.read(prefix).expect_partial()


def read_through_copy(write: Callable[[str], str], read: Callable[[str], None], waiting: Iterable[Any]) -> None:
    """Write a checkpoint into a temporary folder, and read it.

    The folder lasts as long as the `waiting` optimizers do. TensorFlow opens every checkpoint that one was ever
    given, so the next for the same optimizers is written over the last instead of beside it.
    """
    lists = [_pending.setdefault(optimizer, []) for optimizer in waiting]
    if not lists:
        with tempfile.TemporaryDirectory(prefix="tfinspect-") as path:
            read(write(path))
        return
    is_shared = all(folders and folders[-1] is lists[0][-1] for folders in lists)
    folder = lists[0][-1] if is_shared else _Folder()
    for folders in [] if is_shared else lists:
        folders.append(folder)
    read(write(folder.name))


def trial_read(graph: ObjectGraph, variables: Iterable[int], prefix: str) -> str | None:
    """Read into a bare copy of the tree with these variables, and return TensorFlow's complaint if it has one.

    The real objects would keep pending reads of the file, for whatever they create later.
    """
    tf = tensorflow("Trying the repair")
    copies = {}
    with tf.device("CPU"):
        for number in set(variables) & graph.paths.keys():
            node = graph.nodes[number]
            is_known = node.shape is not None and min(node.shape, default=0) >= 0
            blank = tf.zeros(node.shape if is_known else (), node.dtype)
            copies[number] = tf.Variable(blank, shape=node.shape if is_known else tf.TensorShape(None))
    for number in graph.paths.keys() - copies.keys():
        copies[number] = tf.__internal__.tracking.AutoTrackable()
    for number, copy in copies.items():
        for edge, child in graph.nodes[number].children.items():
            if child and child in copies:
                copy._track_trackable(copies[child], edge)
    try:
        tf.train.Checkpoint(copies[0]).read(prefix).expect_partial().assert_existing_objects_matched()
    except (ValueError, AssertionError, tf.errors.OpError) as error:
        return f"{type(error).__name__}: {error}"
    return None
