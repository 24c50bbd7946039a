"""Find the checkpoint that a path means: its prefix, any of its files, its state file or its folder."""

import ntpath
import os
import re
from collections import defaultdict
from typing import NamedTuple

from tfinspect.formats import protos, storage
from tfinspect.formats.sniff import SAVED_MODEL_EXTRAS, impostor, orbax_folder
from tfinspect.formats.table import is_table
from tfinspect.model.errors import AccessError, InputError
from tfinspect.model.words import some

STATE_FILE = "checkpoint"
SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_MAX_STATE_BYTES = 1 << 24
_V2_ENDING = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_V1_SHARD = re.compile(r"-(\d{5}|\?{5})-of-(\d{5})$")
_NUMBER = re.compile(r"\d+")
_LOCAL_LOOKS, _REMOTE_LOOKS = 200, 5  # at things in a folder that may be unrelated
_STEP = re.compile(r"(.*?)(\d+)(\D*)")


class Location(NamedTuple):
    prefix: str
    v1_files: tuple[str, ...] = ()  # none for a V2 checkpoint
    notes: tuple[str, ...] = ()

    def noting(self, note: str) -> Location:
        return self._replace(notes=(*self.notes, note))


def locate(path: str) -> Location:
    try:
        return _locate(path)
    except AccessError:
        raise
    except InputError:
        storage.require_access(path)  # what seems to be missing may only be hidden
        raise


def _locate(path: str) -> Location:
    if found := _at_prefix(path):
        return found
    if storage.is_folder(path):
        return _in_folder(path)
    folder, name = os.path.split(path)
    if found := _at_prefix(_V2_ENDING.sub("", path)):
        return found.noting(f"Your own code must pass the prefix {found.prefix}, not the name of one of its files.")
    if not storage.is_file(path):
        storage.require_access(f"{path}.index")
        raise InputError(_nothing_at(path))
    if name in SAVED_MODEL_FILES:
        return _in_folder(folder)
    if _read_state(path) is not None:
        return _in_folder(folder, name)
    if _V2_ENDING.search(name):
        alone = " `tfinspect graph` shows the graph alone." * name.endswith(".meta")
        raise InputError(
            f"{path} has no {_V2_ENDING.sub('.index', name)} beside it. Copy the checkpoint's index too.{alone}"
        )
    raise InputError(
        impostor(path) or f"{path} is not a checkpoint, or was cut short. Name a checkpoint or its folder."
    )


def _at_prefix(prefix: str) -> Location | None:
    index = f"{prefix}.index"
    if storage.is_file(index):
        if not is_table(index) and (what := impostor(index)):
            raise InputError(what)
        return Location(prefix)
    return None if prefix.endswith(".index") else v1_checkpoint_at(prefix)


def v1_checkpoint_at(prefix: str) -> Location | None:
    folder, stem = os.path.split(_V1_SHARD.sub("", prefix))
    if not _V1_SHARD.search(prefix) and is_table(prefix):
        return Location(prefix, (prefix,))
    shards = [name for name in storage.names_in(folder) if name != stem and _V1_SHARD.sub("", name) == stem]
    if not shards or not is_table(os.path.join(folder, shards[0])):
        return None
    total = prefix[-5:] if _V1_SHARD.search(prefix) else shards[0][-5:]
    files = tuple(os.path.join(folder, f"{stem}-{shard:05d}-of-{total}") for shard in range(int(total)))
    return Location(os.path.join(folder, f"{stem}-?????-of-{total}"), files)


def prefixes_in(folder: str) -> list[str]:
    """The names of the checkpoints in a folder."""
    names = storage.names_in(folder)
    found = {name.removesuffix(".index") for name in names if name.endswith(".index")}
    others = [name for name in names if not _V2_ENDING.search(name) and "tfevents" not in name]
    if storage.is_url(folder):
        others = _likely_tables(folder, others, set(names))
    found.update(_V1_SHARD.sub("", name) for name in others if is_table(os.path.join(folder, name)))
    return sorted(found)


def _likely_tables(folder: str, names: list[str], all_names: set[str]) -> list[str]:
    """Only its content shows a V1 checkpoint, and in a bucket each look is a request.

    So one file stands for all whose names differ only in their numbers, and only a few such series are tried.
    """
    series = defaultdict(list)
    for name in names:
        series[_NUMBER.sub("0", name)].append(name)

    def evidence(members: list[str]) -> tuple[bool, bool, bool]:
        stem = _V1_SHARD.sub("", members[0])
        return f"{stem}.meta" in all_names, "ckpt" in stem, "model" in stem

    tried = sorted(series.values(), key=evidence, reverse=True)[:_REMOTE_LOOKS]
    return [name for members in tried if is_table(os.path.join(folder, members[0])) for name in members]


def files_with(path: str) -> list[str]:
    """A file and, if it is part of a checkpoint or SavedModel, the other parts."""
    folder, name = os.path.split(path)
    if name in SAVED_MODEL_FILES:
        extras = [os.path.join(folder, other) for other in SAVED_MODEL_EXTRAS]
        return [path, *extras, *files_with(os.path.join(folder, "variables", "variables.index"))]
    if not _V2_ENDING.search(name):
        return [path]
    parts = [other for other in storage.names_in(folder) if _V2_ENDING.sub("", other) == _V2_ENDING.sub("", name)]
    return [os.path.join(folder, other) for other in (STATE_FILE, *filter(_V2_ENDING.search, parts))]


def _in_folder(folder: str, state_name: str = STATE_FILE) -> Location:
    if any(storage.is_file(os.path.join(folder, name)) for name in SAVED_MODEL_FILES):
        if found := _at_prefix(os.path.join(folder, "variables", "variables")):
            return found
        if not prefixes_in(folder):
            raise InputError(f"{folder} is a SavedModel with no variables/variables.index, so it holds no checkpoint.")
    state_path = os.path.join(folder, state_name)
    latest = _read_state(state_path)
    if latest is None:
        return _newest(folder)
    if _is_below(latest, folder) and (found := _at_prefix(os.path.join(folder, latest))):
        return found
    if found := _at_prefix(os.path.join(folder, ntpath.basename(latest))):
        agrees = latest in (found.prefix, os.path.basename(found.prefix))
        return found if agrees else found.noting(_points_elsewhere(state_path, latest, found))
    if not prefixes_in(folder):
        raise InputError(
            _lost_index(folder, f"{ntpath.basename(latest)}.data-")
            or f"{state_path} points to {latest}, but no checkpoint is in its folder. Name that path itself."
        )
    found = _newest(folder)
    return found.noting(_points_elsewhere(state_path, latest, found))


def _is_local(stored: str, folder: str) -> bool:
    """Whether a path from a file in this folder can be looked at without going over a network."""
    return not (storage.is_url(stored) or storage.is_url(folder) or stored.startswith(("\\\\", "//")))


def _is_below(stored: str, folder: str) -> bool:
    if not _is_local(stored, folder) or ntpath.splitdrive(stored)[0]:
        return False
    return not os.path.relpath(os.path.join(folder, stored), folder or ".").startswith("..")


def _points_elsewhere(state_path: str, latest: str, found: Location) -> str:
    folder = os.path.dirname(state_path)
    meant = os.path.join(folder, latest)
    if not _is_local(latest, folder):
        outcome = "looks there instead"
    elif storage.is_file(f"{meant}.index") or storage.is_file(meant):
        outcome = "silently loads that one instead"
    else:
        outcome = "returns None"
    return (
        f"The state file {state_path} points to {latest}, so tf.train.latest_checkpoint {outcome}. "
        f"Your own code must pass {found.prefix}, which is what was read here."
    )


def unless_latest(prefix: str) -> list[str]:
    """A note if the state file in the checkpoint's folder does not lead to it."""
    folder = os.path.dirname(prefix)
    latest = _read_state(state_path := os.path.join(folder, STATE_FILE))
    if latest is None:
        why = "No state file names it, so tf.train.latest_checkpoint does not find it."
    elif _is_local(latest, folder) and os.path.realpath(os.path.join(folder, latest)) == os.path.realpath(prefix):
        return []
    else:
        why = f"{state_path} was left as it is, so tf.train.latest_checkpoint still looks for {latest}."
    return [f"{why} Your own code must pass {prefix}."]


def _read_state(path: str) -> str | None:
    """The newest checkpoint that a state file names, or None if this is no state file."""
    if not 0 < (storage.size(path) or 0) < _MAX_STATE_BYTES:
        return None
    from google.protobuf import text_format

    try:
        state = text_format.Parse(storage.peek(path).decode("utf-8-sig"), protos.CheckpointState())
    except text_format.ParseError, UnicodeError:
        return None
    return str(state.model_checkpoint_path).replace("\0", "") or None


def _newest(folder: str) -> Location:
    names = prefixes_in(folder)
    if not names:
        raise InputError(_lost_index(folder) or orbax_folder(folder) or _nothing_in(folder))
    steps = [step for name in names if (step := _STEP.fullmatch(name))]
    if len(names) > 1 and (len(steps) < len(names) or len({step.group(1, 3) for step in steps}) > 1):
        raise InputError(f"{folder} holds several checkpoints ({some(names)}). Name the one that you mean.")
    name = max(steps, key=lambda step: int(step[2]))[0] if steps else names[0]
    found = locate(os.path.join(folder, name))
    return found.noting(f"Took {name}, the latest of {len(names)} checkpoints there.") if len(names) > 1 else found


def _nothing_in(folder: str) -> str:
    paths = [os.path.join(folder, name) for name in storage.names_in(folder)[:_LOCAL_LOOKS]]
    below = list(filter(storage.is_folder, paths))
    if storage.is_url(folder):
        below = below[:_REMOTE_LOOKS]
    hints = [
        path
        for path in below
        if any(name.endswith(".index") or name in SAVED_MODEL_FILES for name in storage.names_in(path))
    ]
    if hints:
        return f"{folder} holds no checkpoint itself. Try {some(hints, joiner='or')}."
    if orbax := next(filter(None, map(orbax_folder, below)), None):
        return f"{folder} holds no TensorFlow checkpoint. {orbax}"
    for path in below:
        storage.require_access(path)
    if any(map(storage.event_files, (folder, *below))):
        return f"{folder} holds no checkpoint, but it has event files. `tfinspect logs` reads those."
    return f"{folder} holds no checkpoint: it has no .index file and no V1 checkpoint. Check the path."


def _lost_index(folder: str, start: str = "") -> str | None:
    """For data files that were not found by an index."""
    for name in storage.names_in(folder):
        if name.startswith(start) and (ending := _V2_ENDING.search(name)) and ending[1].startswith("data"):
            index = os.path.join(folder, _V2_ENDING.sub(".index", name))
            return f"{index} is missing, and the data file cannot be read without it. Copy the index too."
    return None


def _nothing_at(path: str) -> str:
    folder, name = os.path.split(path)
    if lost := _lost_index(folder, f"{name}.data-"):
        return lost
    nearby = [os.path.join(folder, prefix) for prefix in prefixes_in(folder)]
    return f"{path}: no such checkpoint. " + (
        f"Did you mean {some(nearby, joiner='or')}?" if nearby else "Check the path."
    )
