"""For each format, how to damage it beneath its checksums too, and the commands that then read it."""

import contextlib
import glob
import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef
from tensorboard.compat.proto.trackable_object_graph_pb2 import TrackableObjectGraph

import tfinspect
from tests.fuzzing.mutations import damage_hdf5, damage_json, damage_message, damaged_bytes
from tfinspect.cli.main import run
from tfinspect.formats import object_graph, protos, records, storage, table
from tfinspect.formats.checkpoint_writer import writing_checkpoint
from tfinspect.model import crc
from tfinspect.views.picture import report_html
from tfinspect.views.recording import read_report


def raw(path, rng):
    path.write_bytes(damaged_bytes(path.read_bytes(), rng))


def _reencoded(kind, data, rng):
    message = kind.FromString(data)
    for _ in range(rng.randint(1, 3)):
        damage_message(message, rng)
    return message.SerializeToString(deterministic=True)


def message(kind):
    return lambda path, rng: path.write_bytes(_reencoded(kind, path.read_bytes(), rng))


def table_entries(header, entry):
    def damage(path, rng):
        entries = table.Table(str(path)).entries()
        key = rng.choice([b"", *entries])
        value = _reencoded(entry if key else header, entries.pop(key), rng)
        entries[key if rng.randrange(4) else damaged_bytes(key, rng)] = value
        path.write_bytes(table.encode(entries.items()))

    return damage


def table_block(path, rng):
    """One block with any bytes, stored plain or called compressed, under a good checksum."""
    file = bytearray()
    table._append_block(file, list(table.Table(str(path)).entries().items()), 16)
    block = damaged_bytes(bytes(file[:-5]), rng) + rng.choice((b"\0", b"\0", b"\1"))
    file = bytearray(block + crc.stored(crc.extend(block, 0)))
    handle = b"".join(map(table.varint.encode, (0, len(block) - 1)))
    handles = table._append_block(file, [], 1) + table._append_block(file, [(b"\xff", handle)], 1)
    path.write_bytes(file + handles.ljust(40, b"\0") + table.MAGIC)


def objects(path, rng):
    prefix = str(path.with_suffix(""))
    store = tfinspect.open(prefix)
    tensors = dict(store)
    tensors[object_graph.KEY] = np.array(_reencoded(TrackableObjectGraph, store[object_graph.KEY].item(), rng), object)
    with writing_checkpoint(prefix, [], overwrite=True) as (writer, _):
        for key, value in tensors.items():
            writer.add(key, store.infos[key].dtype, value)


def events(path, rng):
    payloads = list(records.intact_records(storage.snapshot(str(path))))
    at = rng.randrange(len(payloads))
    damaged = _reencoded(Event, payloads[at], rng) if rng.randrange(3) else damaged_bytes(payloads[at], rng)
    payloads[at : at + 1] = [damaged] * rng.choice((1, 50))
    path.write_bytes(b"".join(map(records.framed, payloads)))


def _json(text, rng):
    data = json.loads(text)
    damage_json(data, rng)
    return json.dumps(data) if rng.randrange(50) else "[" * 100_000


def json_file(path, rng):
    path.write_text(_json(path.read_text(), rng))


def hdf5(path, rng):
    with h5py.File(path, "r+") as file, contextlib.suppress(ValueError, OSError, TypeError):  # what HDF5 cannot hold
        if "model_config" in file.attrs and rng.randrange(2):
            file.attrs["model_config"] = _json(file.attrs["model_config"], rng)
        else:
            damage_hdf5(file, rng)


def archive_member(path, rng):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([*members, "config.json"])
    if name.endswith(".json"):
        members[name] = _json(members[name], rng)
    else:
        hdf5(weights := io.BytesIO(members[name]), rng)
        members[name] = weights.getvalue()
    with zipfile.ZipFile(path, "w", rng.choice((zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED))) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def of_values(path, model):
    """In a command, `@` marks a file that is not damaged."""
    return (
        f"ls {path}",
        f"stats {path} --json",
        f"diff {path} @{path}",
        f"export {path} -o out.npz",
        f"check {path} @{model}",
        f"fix {path} @{model} -o out.h5",
    )


def of_model(path, saved):
    return (
        f"graph {path}",
        f"graph {path} --compare @{path}",
        f"check @{saved} {path} --html out.html",
        f"fix @{saved} {path} -o out.h5",
    )


V2, V1, LOGS = (
    of_values("v2", "edited.meta"),
    of_values("v1", "text.pbtxt"),
    ("logs logs", "scalars logs", "logs logs --clean out"),
)
TARGETS = {
    "index": ("v2/model.index", [raw, table_block, table_entries(protos.BundleHeader, protos.BundleEntry)], V2),
    "data": ("v2/model.data-*", [raw], (*V2, "show v2 words", "show v2 table[1:]")),
    "state": ("v2/checkpoint", [raw], V2[:1]),
    "v1": ("v1/model", [raw, table_block, table_entries(protos.SavedSlices, protos.SavedSlices)], V1),
    "graph": ("v2/model.meta", [raw, *[message(MetaGraphDef)] * 5], (*V2[::4], *of_model("v2/model.meta", "v2"))),
    "text_graph": ("text.pbtxt", [raw], of_model("text.pbtxt", "v1")[::2]),
    "saved_model": (
        "exported/saved_model.pb",
        [message(protos.SavedModel)],
        ("ls exported", *of_model("exported", "exported")),
    ),
    "objects": ("objects/model.index", [objects], of_values("objects", "model.keras")),
    "events": ("logs/train/*", [raw, events], LOGS),
    "logged_graph": ("logs/graph/*", [raw, events], ("logs logs", "graph logs/graph")),
    "weights": ("model.weights.h5", [raw, hdf5], of_values("model.weights.h5", "model.keras")),
    "h5": ("model.h5", [raw, hdf5, hdf5], (*of_values("model.h5", "model.keras"), *of_model("model.h5", "model.h5"))),
    "archive": (
        "model.keras",
        [raw, archive_member, archive_member],
        (*of_values("model.keras", "model.h5"), *of_model("model.keras", "model.h5")),
    ),
    "shards": ("sharded.weights.json", [raw, json_file], ("stats sharded.weights.json",)),
    "map": ("rules.txt", [raw], ("check v2 edited.meta --map rules.txt",)),
    "report": ("reports/*/*.json", [raw, json_file], ()),
}
CHECKSUMMED = {"index": "v2", "data": "v2", "v1": "v1", "archive": "model.keras"}


def fuzz_once(name, seeds, rng):
    """In the current folder, which holds a copy of the seeds. Raises anything that a user must not see."""
    pattern, damages, commands = TARGETS[name]
    path, damage = Path(glob.glob(pattern)[0]), rng.choice(damages)
    if damage is objects:  # it rewrites the whole checkpoint
        shutil.copytree(seeds / path.parent, path.parent, dirs_exist_ok=True)
    shutil.copy(seeds / path, path)
    damage(path, rng)
    for command in commands:
        arguments = [str(seeds / word[1:]) if word.startswith("@") else word for word in command.split()]
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
            assert run(arguments) in (0, 1, 2)
        assert "\x1b" not in out.getvalue()
        for written in glob.glob("out*"):
            shutil.rmtree(written) if os.path.isdir(written) else os.remove(written)
    with contextlib.suppress(tfinspect.Error):
        if name == "report":
            report_html(read_report(str(path)))
        elif damage is raw and name in CHECKSUMMED:
            _require_true_values(tfinspect.open(CHECKSUMMED[name]), tfinspect.open(seeds / CHECKSUMMED[name]))
        elif damage is raw and name == "events":
            _require_true_points(tfinspect.read_scalars("logs"), tfinspect.read_scalars(seeds / "logs"))


def _require_true_values(damaged, intact):
    for key in damaged:
        with contextlib.suppress(tfinspect.Error):
            np.testing.assert_array_equal(damaged[key], intact[key])


def _require_true_points(damaged, intact):
    points = [set(zip(*scalars.columns().values(), strict=True)) for scalars in (damaged, intact)]
    assert points[0] <= points[1]
