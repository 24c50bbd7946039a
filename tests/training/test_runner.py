"""Running a scenario of one's own: reruns, interruptions and data."""

import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfinspect
from tests.data import MNIST, needs_data
from tfinspect.training import mnist

SCENARIO = '''"""Fit a line."""
import os, signal
import numpy as np
import tensorflow.compat.v1 as tf
from tfinspect.training import Data

def teach(lesson):
    points = np.linspace(0, 1, 50)[:, None]
    taken = []

    def count():
        taken.append(1)
        if len(taken) == 13 and os.path.exists("interrupt"):
            os.kill(os.getpid(), signal.SIGINT)

    with lesson.run() as run:
        x, y = tf.placeholder(tf.float32, [None, 1]), tf.placeholder(tf.float32, [None, 1])
        loss = tf.reduce_mean(tf.square(x @ tf.get_variable("slope", [1, 1]) - y))
        step = tf.group(tf.train.AdamOptimizer(0.1).minimize(loss), tf.py_func(count, [], []))
        data = Data((points, 3 * points), (points, 3 * points))
        lesson.result("loss", run.train(step, (x, y), data, {"loss": loss}, steps=40, batch=8, every=10).last("loss"))
'''


@pytest.fixture(autouse=True)
def scenario(here):
    (here / "line.py").write_text(SCENARIO)
    mnist.load_mnist.cache_clear()


def curve(folder):
    return [(point.step, point.value) for point in EventAccumulator(f"{folder}/test").Reload().Scalars("loss")]


def test_rerun_keeps_the_last_run_apart_and_is_seeded(here, cli):
    cli("run", "line.py")
    assert "moved to logs/previous/line-1" in cli("run", "line.py").words
    assert curve("logs/line") == curve("logs/previous/line-1")
    assert [step for step, _ in curve("logs/line")] == [0, 10, 20, 30, 40]
    cli("run", "line.py", "--force", "--seed", "1")
    assert [path.name for path in (here / "logs/previous").iterdir()] == ["line-1"]
    assert curve("logs/line") != curve("logs/previous/line-1")


def test_force_never_deletes_a_folder_that_is_not_a_run(here, cli):
    (here / "logs/line").mkdir(parents=True)
    (here / "logs/line/notes.txt").write_text("mine")
    cli("run", "line.py", "--force")
    assert (here / "logs/previous/line-1/notes.txt").read_text() == "mine"


def test_interrupted_run_resumes_to_the_same_result(here, cli):
    cli("run", "line.py", "--logdir", "whole")
    (here / "interrupt").touch()
    result = cli("run", "line.py")
    assert result.status == 130 and "--resume" in result.err
    assert tfinspect.open("logs/line").path.endswith(("-13", "-14"))
    (here / "interrupt").unlink()
    assert "--seed 0" in cli("run", "line.py", "--resume", "--seed", "2").err
    assert cli("run", "line.py", "--resume").status == 0
    assert curve("logs/line") == curve("whole/line")


def test_listing_and_mistakes(here, cli):
    assert len(cli("run", "--list", "--json").json["scenarios"]) == 13
    assert "Did you mean softmax?" in cli("run", "sofmax").err
    (here / "empty.py").write_text("")
    assert "no function teach" in cli("run", "empty.py").err


IMAGES, LABELS = np.arange(3 * 784).reshape(3, 28, 28).astype(np.uint8), np.uint8([7, 0, 9])


def idx_files():
    for part in ("train", "t10k"):
        for name, array in (("images-idx3", IMAGES), ("labels-idx1", LABELS)):
            yield (
                f"{part}-{name}-ubyte",
                struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes(),
            )


def assert_is_the_sample(data):
    assert np.array_equal(data.test[0][..., 0] * 255, IMAGES) and data.train[1].argmax(1).tolist() == [7, 0, 9]


@pytest.mark.parametrize("form", ["plain", "gzipped", "unpacked by a browser", "npz"])
def test_data_folder(here, form):
    for name, data in idx_files() if form != "npz" else ():
        (here / (name if form == "plain" else f"{name}.gz")).write_bytes(
            gzip.compress(data) if form == "gzipped" else data
        )
    if form == "npz":
        np.savez("mnist.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES, y_test=LABELS)
    assert_is_the_sample(mnist.load_mnist("."))


def test_missing_or_cut_data_says_how_to_supply_it(here, cli):
    assert "Pass --data DIR" in cli("run", "softmax", "--data", ".").err
    for name, data in idx_files():
        (here / name).write_bytes(data[:-1])
    assert "not a whole idx file" in cli("run", "softmax", "--data", ".").err
    assert not (here / "logs").exists()


def test_download_is_checksummed_and_cached(here, monkeypatch):
    files = {f"{name}.gz": gzip.compress(data) for name, data in idx_files()}
    for name, data in files.items():
        (here / name).write_bytes(data)
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=here)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, value in {
            "TFINSPECT_MNIST_URL": f"http://127.0.0.1:{server.server_port}",
            "XDG_CACHE_HOME": str(here / "cache"),
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(tfinspect.InputError, match="does not have MNIST's checksum"):
            mnist.load_mnist(None)
        monkeypatch.setattr(mnist, "SHA256", {name: hashlib.sha256(data).hexdigest() for name, data in files.items()})
        mnist.load_mnist(None)
        server.shutdown()
    assert_is_the_sample(mnist.load_mnist.__wrapped__(None))
    next((here / "cache").rglob("*.gz")).write_bytes(b"spoiled")
    with pytest.raises(tfinspect.InputError, match=r"Could not download .* Pass --data DIR"):
        mnist.load_mnist.__wrapped__(None)


@needs_data
def test_softmax_at_full_size(cli):
    assert {name: hashlib.sha256((MNIST / name).read_bytes()).hexdigest() for name in mnist.SHA256} == mnist.SHA256
    results = {
        each["label"]: each["value"]
        for each in cli("run", "softmax", "--full", "--data", MNIST, "--json").json["runs"][0]["results"]
    }
    assert 0.86 < results["test accuracy, normal"] < 0.89 and 0.91 < results["test accuracy, glorot"] < 0.93
