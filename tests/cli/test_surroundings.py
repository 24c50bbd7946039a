"""The command among signals, full disks, closed pipes, odd terminals and odd paths."""

import os
import pty
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfinspect
from tests.graphs import export, net, save, stock_restore, v1
from tests.keras_nets import stack
from tfinspect.formats.checkpoint_writer import writing_checkpoint
from tfinspect.formats.storage import UNFINISHED

pytestmark = pytest.mark.usefixtures("here")
COMMAND = [sys.executable, "-m", "tfinspect"]


def process(arguments, env=None, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([*COMMAND, *arguments.split()], env=os.environ | (env or {}), **streams)


def contents(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def sizeable(order):
    return lambda: (net(order=order)(), v1.Variable(tf.ones((3000, 3000)), name="table"))


@pytest.fixture
def swapped():
    export(sizeable((1, 0, 2)))
    return save(sizeable((0, 1, 2)))


def once_it_writes(running):
    while running.poll() is None and not list(Path("out").glob(f"{UNFINISHED}*")):
        time.sleep(0.001)
    return running


def test_a_killed_fix_leaves_a_whole_checkpoint_or_none(swapped):
    source, rng = contents("old"), random.Random(0)
    for attempt in range(12):
        if attempt % 2:  # over an earlier repair
            tfinspect.fix("old", "new.meta", "out/", overwrite=True)
        running = once_it_writes(process("fix old new.meta -o out/ --force"))
        time.sleep(rng.uniform(0, 0.08))
        running.kill()
        running.communicate()
        if tf.train.latest_checkpoint("out") or os.path.exists("out/model.ckpt.index"):
            assert np.array_equal(stock_restore("new.meta", "out/model.ckpt")["Variable_2"], swapped["Variable"])
        else:
            with pytest.raises(tfinspect.InputError) as refusal:
                tfinspect.open("out")
            assert UNFINISHED not in str(refusal.value)
        shutil.rmtree("out")
    assert contents("old") == source


@pytest.mark.parametrize("steps", range(7))
def test_no_moment_of_publishing_mixes_two_repairs(swapped, monkeypatch, steps):
    save(sizeable((1, 0, 2)), "out/model.ckpt")
    done = []

    def until_killed(action):
        return lambda *paths: sys.exit() if len(done) == steps else (done.append(paths), action(*paths))

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        for name in ("remove", "replace", "link"):
            patch.setattr(os, name, until_killed(getattr(os, name)))
        tfinspect.fix("old", "new.meta", "out/", overwrite=True)
        sys.exit()
    assert not os.path.exists("out/model.ckpt.index") or tfinspect.stats("out").ok


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_fix_cleans_up(swapped, stop):
    running = once_it_writes(process("fix old new.meta -o out/"))
    running.send_signal(stop)
    assert b"Traceback" not in running.communicate()[1]
    assert not list(Path("out").glob(f"{UNFINISHED}*"))
    assert not os.listdir("out") or tfinspect.stats("out").ok


@pytest.mark.parametrize(
    "arguments",
    [
        "fix old new.meta -o out/",
        "fix a.keras a.keras -o out/b.weights.h5",
        "fix a.keras a.keras -o out/b.keras",
        "export old -o out/a.npz",
        "export old -o out/a.safetensors",
        "check old new.meta --html out/a.html",
    ],
)
def test_a_full_disk_leaves_nothing_behind(swapped, arguments):
    stack(keras, "a", "head").save("a.keras")
    running = process(arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)))
    error = running.communicate()[1].decode()
    assert (running.returncode, os.listdir("out")) == (2, [])
    assert error.startswith("error: Cannot write in out: File too large") and error.count("\n") == 1


@pytest.mark.parametrize(
    "out", ["old/model.ckpt", "old/", "link/", "./old/../old/model.ckpt.index", "hard/model.ckpt", "new"]
)
def test_the_output_may_not_alias_an_input(swapped, cli, out):
    os.symlink("old", "link")
    os.mkdir("hard")
    os.link("old/model.ckpt.index", "hard/model.ckpt.index")
    before = contents(".")
    result = cli("fix", "old", "new.meta", "-o", out, "--force")
    assert result.status == 2 and "one of the inputs" in result.err
    assert contents(".") == before


@pytest.mark.parametrize(
    "folder", ["my runs [1]", "モデル/модель", "a*b?{c}", "100%", "-dash", "it's", "a=b", "x.py:y"]
)
def test_odd_paths(cli, folder):
    values = save(net())
    export(net(order=(1, 0, 2)), "old/new.meta")
    os.renames("old", folder)
    report = tfinspect.check(folder, f"{folder}/new.meta")
    assert subprocess.run(f"{sys.executable} -m {report.command}", shell=True, capture_output=True).returncode == 0
    assert np.array_equal(tfinspect.open("repaired")["Variable_2"], values["Variable"])
    assert cli("fix", "-o", f"{folder}/{folder}", "--", folder, f"{folder}/new.meta").status == 0
    assert tfinspect.check(f"{folder}/{folder}", f"{folder}/new.meta").verdict == "right"


@pytest.fixture
def odd_names():
    with writing_checkpoint("odd", [], overwrite=False) as (writer, _):
        for name in ["重み/[bold]a\x1b[2J", *(f"weight{number}" for number in range(5000))]:
            writer.add(name, "float32", np.arange(3, dtype=np.float32))


@pytest.mark.parametrize("arguments", ["ls odd", "ls odd --json", "stats odd --all"])
def test_a_closed_pipe_is_quiet(odd_names, arguments):
    running = process(arguments)
    running.stdout.read(10)
    running.stdout.close()
    assert (running.stderr.read(), running.wait()) == (b"", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_results_that_cannot_be_written(odd_names):
    with open("/dev/full", "w") as full:
        running = process("ls odd", stdout=full)
    assert running.communicate()[1].startswith(b"error: Cannot write to standard output") and running.returncode == 2


def on_a_terminal(arguments, **env):
    ours, theirs = pty.openpty()
    running = process(arguments, {"TERM": "xterm", "COLUMNS": "80"} | env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    assert running.wait() == 0
    with open(ours, "rb", buffering=0) as terminal:
        return terminal.read(1 << 16)


def test_colour_and_no_color(odd_names, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    shown = on_a_terminal("stats odd -m bold")
    assert b"\x1b[1;32mOK" in shown and rb"[bold]a\x1b[2J" in shown
    assert b"32m" not in on_a_terminal("stats odd -m bold", NO_COLOR="1")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_terminal_that_is_not_utf_8(odd_names, encoding):
    assert rb"\u91cd\u307f/[bold]a" in on_a_terminal("ls odd -m bold", PYTHONIOENCODING=encoding)
    histogram = on_a_terminal("show odd weight1", PYTHONIOENCODING=encoding)
    assert b"####" in histogram and b"\\u" not in histogram


def test_shell_completion_and_version(cli):
    asked = {"_TFINSPECT_COMPLETE": "bash_complete", "COMP_WORDS": "tfinspect fix --sal", "COMP_CWORD": "2"}
    assert b"--salvage" in process("", asked).communicate()[0]
    assert tfinspect.__version__ in cli("--version").out
