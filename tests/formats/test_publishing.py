"""What publishing an output replaces and keeps, alone and beside other writers."""

import os
import socket
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfinspect
from tests.graphs import export, net, save, stock_restore, v1
from tfinspect.formats import output
from tfinspect.formats.checkpoint_writer import writing_checkpoint
from tfinspect.formats.hdf5_writer import writing_hdf5

WRITERS = 6
COMMANDS = {
    "fix old new.meta -o out/m": "out/m.index",
    "export old -o out/m.npz": "out/m.npz",
    "graph old --dot out/m.dot": "out/m.dot",
    "check old old --html out/m.html": "out/m.html",
}


@pytest.fixture(autouse=True)
def values(here):
    export(net(order=(1, 0, 2)))
    os.mkdir("out")
    return save(net())


def modes_in(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path(folder).iterdir()}


@pytest.mark.parametrize("name", ["model.pb", "model.pb-00000-of-00002", "model.pb.data-00000-of-00007"])
def test_a_file_that_is_only_named_like_the_prefix_stays(cli, values, name):
    Path("out", name).write_text("mine")
    for _ in range(2):
        assert cli("fix", "old", "new.meta", "-o", "out/model.pb", "--force").status == 0
    assert Path("out", name).read_text() == "mine"
    assert np.array_equal(stock_restore("new.meta", "out/model.pb")["Variable_2"], values["Variable"])


def test_a_graph_goes_only_with_the_checkpoint_that_it_belonged_to():
    export(net(), "out/alone.meta")
    save(net(), "out/saved")
    for prefix in ("out/alone", "out/saved"):
        with writing_checkpoint(prefix, [], overwrite=True) as (writer, _):
            writer.add("w", "float32", np.ones(1, np.float32))
    assert [path.name for path in Path("out").glob("*.meta")] == ["alone.meta"]


@pytest.mark.parametrize("version", [v1.train.SaverDef.V1, v1.train.SaverDef.V2])
def test_a_sharded_checkpoint_is_replaced_whole_and_stays_private(cli, version):
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        for device in range(2):
            with tf.device(f"/cpu:{device}"):
                session.run(v1.Variable([1.0]).initializer)
        v1.train.Saver(sharded=True, write_version=version).save(session, "out/m", write_state=False)
    assert len(list(Path("out").glob("*-of-00002"))) == 2
    for path in Path("out").iterdir():
        path.chmod(0o600)
    assert "already exists" in cli("fix", "old", "new.meta", "-o", "out/m").err
    assert cli("fix", "old", "new.meta", "-o", "out/m", "--force").status == 0
    assert modes_in("out") == dict.fromkeys(["checkpoint", "m.index", "m.meta", "m.data-00000-of-00001"], 0o600)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
@pytest.mark.parametrize(("line", "file"), COMMANDS.items())
def test_force_keeps_permissions(cli, line, file, mode):
    cli(*line.split())
    os.chmod(file, mode)
    before, inode = modes_in("out"), os.stat(file).st_ino
    assert cli(*line.split(), "--force").status == 0
    assert modes_in("out") == before and os.stat(file).st_ino != inode


@pytest.mark.parametrize("kind", ["pipe", "socket", "link to a pipe"])
@pytest.mark.parametrize(("line", "file"), COMMANDS.items())
def test_force_replaces_only_files(cli, line, file, kind):
    if kind == "socket":
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(file)
    elif kind == "pipe":
        os.mkfifo(file)
    else:
        os.mkfifo("pipe")
        os.symlink("../pipe", file)
    result = cli(*line.split(), "--force")
    assert result.status == 2 and f"{file} is a pipe, device or socket" in result.err
    assert os.path.exists(file) and not os.path.isfile(file)


def test_a_link_to_redirected_standard_output_stays():
    os.symlink("captured", "stdout")
    with open("captured", "w") as captured:
        command = [sys.executable, "-m", "tfinspect", "graph", "old", "--dot", "stdout", "--force"]
        assert subprocess.run(command, stdout=captured, stderr=subprocess.DEVNULL).returncode == 2
    assert os.path.islink("stdout")


def write_checkpoint(number, overwrite, meet):
    meta = str(number).encode() if number % 2 else None
    with writing_checkpoint("out/m", [], overwrite, meta) as (writer, _):
        writer.add("w", "int64", np.full(number + 1, number))
        meet()


def write_hdf5(number, overwrite, meet):
    with writing_hdf5("out/m", [], overwrite) as writer:
        writer.add("w", np.full(number + 1, number))
        meet()


def successful_writers(write, overwrite):
    """All the writers have begun before any of them publishes."""
    barrier = threading.Barrier(WRITERS, timeout=60)
    with ThreadPoolExecutor(WRITERS) as pool:
        started = [pool.submit(write, number, overwrite, barrier.wait) for number in range(WRITERS)]
    errors = [future.exception() for future in started]
    assert all("already exists" in str(error) for error in errors if error)
    return [number for number, error in enumerate(errors) if error is None]


@pytest.mark.parametrize("write", [write_checkpoint, write_hdf5])
def test_one_of_several_writers_succeeds(write):
    (winner,) = successful_writers(write, overwrite=False)
    assert tfinspect.open("out/m")["w"].tolist() == [winner] * (winner + 1)
    assert not list(Path("out").glob(".*"))


def test_with_force_the_result_is_wholly_one_writers():
    for _ in range(20):
        assert len(successful_writers(write_checkpoint, overwrite=True)) == WRITERS
        last = tf.train.load_variable("out/m", "w")[0]
        assert [path.read_text() for path in Path("out").glob("*.meta")] == ([str(last)] if last % 2 else [])


def test_a_file_that_appears_meanwhile_stays():
    with pytest.raises(tfinspect.OutputError, match="already exists"), output.writing("out/a", [], False) as staged:
        Path(staged).write_text("ours")
        Path("out/a").write_text("theirs")
    assert Path("out/a").read_text() == "theirs"


def test_a_state_file_that_appears_meanwhile_stays():
    with writing_checkpoint("out/slow", [], overwrite=False) as (writer, files):
        writer.add("w", "int64", np.arange(2))
        tfinspect.fix("old", "new.meta", "out/quick")
    assert tf.train.latest_checkpoint("out") == "out/quick" and "out/checkpoint" not in files


def test_parallel_records_are_all_kept():
    report = tfinspect.check("old", "new.meta")
    with ThreadPoolExecutor(WRITERS) as pool:
        folders = set(pool.map(lambda _: tfinspect.record(report, "logs"), range(40)))
    assert len(folders) == len(list(Path("logs").glob("*/report.tfinspect.json"))) == 40
