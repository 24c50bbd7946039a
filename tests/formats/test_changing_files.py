"""A file that is saved again during a read gives one version, or an error that says so."""

import os
import shutil
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event

import tfinspect
from tests.graphs import save, v1
from tfinspect.formats import records, snapshots

pytestmark = pytest.mark.usefixtures("here")

WIDTH = 64
FORMATS = ["m.weights.h5", "m.h5", "m.keras", "m.weights.json", "v1", "v2"]


def save_epoch(folder, name, epoch):
    """Every weight has the number of the epoch."""
    os.makedirs(folder)
    path = f"{folder}/{name}"
    if name in ("v1", "v2"):

        def build():
            for _ in range(3):
                v1.Variable(tf.fill([WIDTH * 8, WIDTH * 8], float(epoch)))
            return v1.train.Saver(write_version=int(name[1]))

        save(build, path, write_state=False, write_meta_graph=False)
        return
    model = keras.Sequential(
        [keras.Input((WIDTH,), name="x"), *(keras.layers.Dense(WIDTH, name=each) for each in "abc")], name="m"
    )
    model.set_weights([np.full(weight.shape, epoch, "float32") for weight in model.weights])
    if name.endswith(".json"):
        model.save_weights(path, max_shard_size=2e-5)
    else:
        (model.save_weights if ".weights." in name else model.save)(path)


def replace(source, target):
    shutil.copy(source, "temporary")
    os.replace("temporary", target)


def rewrite_keeping_times(source, target):
    before = os.stat(target)
    with open(target, "r+b") as file:
        file.write(Path(source).read_bytes())
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(source, target):
    os.truncate(target, 0)


def remove(source, target):
    os.remove(target)


def next_epoch(change):
    for source in Path("second").iterdir():
        change(source, f"first/{source.name}")


@pytest.fixture(params=FORMATS)
def path(request):
    save_epoch("first", request.param, 1)
    save_epoch("second", request.param, 2)
    return f"first/{request.param}"


@pytest.mark.parametrize("change", [replace, shutil.copyfile, rewrite_keeping_times, truncate, remove])
def test_a_mapping_that_is_read_later(path, change):
    store = tfinspect.open(path)
    first, *_, last = store
    assert (store[first] == 1).all()
    next_epoch(change)
    with pytest.raises(tfinspect.InputError, match=r"first/.* changed while it was being read") as raised:
        store[last]
    assert not isinstance(raised.value, tfinspect.DamageError)


def after_reads(monkeypatch, reads, action):
    """Run the action once, just after so many reads from the disk. Returns a list with an item for each read."""
    done, lock, readinto = [], threading.Lock(), snapshots._DiskFile.readinto

    def counted(file, buffer):
        with lock:
            count = readinto(file, buffer)
            done.append(count)
            if len(done) == reads:
                action()
        return count

    monkeypatch.setattr(snapshots._DiskFile, "readinto", counted)
    return done


@pytest.mark.parametrize("change", [replace, shutil.copyfile])
@pytest.mark.parametrize("command", ["stats", "export"])
def test_a_save_after_any_read(path, cli, monkeypatch, command, change):
    def epochs():
        output = ["-o", "out.npz", "--force"] if command == "export" else []
        result = cli(command, path, *output, "--json")
        if result.status:
            assert result.status == 2 and "changed while it was being read" in result.err
            return set()
        if command == "export":
            return {value for array in np.load("out.npz").values() for value in np.unique(array)}
        return {tensor[end] for tensor in result.json["tensors"] for end in ("min", "max")}

    shutil.copytree("first", "original")
    with monkeypatch.context() as patch:
        reads = after_reads(patch, 0, None)
        assert epochs() == {1}
    found = []
    for moment in range(1, len(reads) + 1):
        shutil.copytree("original", "first", dirs_exist_ok=True)
        with monkeypatch.context() as patch:
            after_reads(patch, moment, lambda: next_epoch(change))
            found.append(epochs())
    assert set() in found and all(each in (set(), {1}, {2}) for each in found)


def events(steps, value):
    made = (Event(step=step, summary={"value": [{"tag": "loss", "simple_value": value}]}) for step in steps)
    return b"".join(records.framed(event.SerializeToString()) for event in made)


@pytest.mark.parametrize("clean", [False, True])
def test_an_event_file_may_grow_but_not_be_rewritten(monkeypatch, clean):
    def values():
        folder = tfinspect.clean_logs("tfevents", "clean", overwrite=True).path if clean else "tfevents"
        return set(tfinspect.read_scalars(folder)["."]["loss"].value[:1000].tolist())

    def append():
        with open("tfevents", "ab") as file:
            file.write(events(range(1000, 1010), 1)[:-5])

    def outcomes(action):
        for moment in range(1, 16):
            Path("tfevents").write_bytes(events(range(1000), 1))
            with monkeypatch.context() as patch:
                after_reads(patch, moment, action)
                try:
                    yield values()
                except tfinspect.InputError as error:
                    assert "changed while it was being read" in str(error)
                    yield set()

    assert all(found == {1} for found in outcomes(append))
    rewritten = list(outcomes(lambda: Path("tfevents").write_bytes(events(range(2000), 2))))
    assert set() in rewritten and {1, 2} not in rewritten
