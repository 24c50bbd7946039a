"""Object storage, against an S3 server on loopback that counts what it sends."""

import math
import shutil
import sys
import threading
from collections import Counter
from pathlib import Path

import fsspec
import keras
import numpy as np
import pytest
import tensorflow as tf
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import tfinspect
from tests.formats.test_changing_files import FORMATS, events, save_epoch
from tests.graphs import export, net, save, stock_restore, v1, variable
from tests.keras_nets import stack

DATA = "/bucket/old/model.ckpt.data-00000-of-00001"
REQUESTS = []  # the path of each
ALLOWED = {}  # for some paths, the number of requests after which the server refuses to send them


@pytest.fixture(scope="module")
def server():
    """Its address, and the bytes that it has sent for each path that was asked for."""
    s3, sent = DomainDispatcherApplication(create_backend_app), Counter()

    def counting(environ, start_response):
        REQUESTS.append(environ["PATH_INFO"])
        if environ["REQUEST_METHOD"] == "GET" and REQUESTS.count(environ["PATH_INFO"]) > ALLOWED.get(
            environ["PATH_INFO"], math.inf
        ):
            start_response("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]
        body = b"".join(s3(environ, start_response))
        sent[environ["PATH_INFO"]] += len(body)
        return [body]

    running = make_server("127.0.0.1", 0, counting, threaded=True)
    threading.Thread(target=running.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{running.port}", sent
    running.shutdown()


@pytest.fixture
def upload(server, here, monkeypatch):
    """Mirrors the current folder in s3://bucket, and returns the count of what is fetched from then on."""
    endpoint, sent = server
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    settings = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    s3 = fsspec.filesystem("s3")
    s3.mkdir("bucket")

    def mirror():
        s3.pipe({f"bucket/{path.as_posix()}": path.read_bytes() for path in Path().rglob("*") if path.is_file()})
        sent.clear()
        REQUESTS.clear()
        return sent

    yield mirror
    ALLOWED.clear()
    s3.invalidate_cache()
    s3.rm("bucket", recursive=True)


def with_a_large_table(order):
    return lambda: (net(order=order)(), variable(2000, 2000, name="table"))


def test_ls_and_check_fetch_only_the_index_and_the_graph(upload, cli):
    save(with_a_large_table((0, 1, 2)))
    export(with_a_large_table((1, 0, 2)))
    small = sum(path.stat().st_size for path in Path().rglob("*") if path.suffix in (".index", ".meta"))
    sent = upload()
    assert cli("ls", "s3://bucket/old", "--json").json["tensors"] == cli("ls", "old", "--json").json["tensors"]
    sent.clear()
    report = tfinspect.check("s3://bucket/old", "s3://bucket/new.meta")
    assert report.variables == tfinspect.check("old", "new.meta").variables
    assert "--verify" in report.notes[-1]
    assert sent[DATA] == 0
    assert sent.total() < 3 * small + 10_000


def test_one_tensor_is_fetched_by_its_range(upload):
    values = save(with_a_large_table((0, 1, 2)))
    sent = upload()
    assert np.array_equal(tfinspect.open("s3://bucket/old/model.ckpt")["Variable"], values["Variable"])
    assert sent[DATA] < 10_000


def test_fix_and_verify_read_the_data(upload, cli):
    values = save(with_a_large_table((0, 1, 2)))
    export(with_a_large_table((1, 0, 2)))
    upload()
    restored = stock_restore("new.meta", tfinspect.fix("s3://bucket/old", "new.meta", "out/").path)
    assert np.array_equal(restored["Variable_2"], values["Variable"])
    assert np.array_equal(restored["table"], values["table"])
    with open(DATA.removeprefix("/bucket/"), "r+b") as file:
        file.write(b"damage")
    upload()
    assert cli("check", "s3://bucket/old", "old", "--json").json["verdict"] == "right"
    assert cli("check", "s3://bucket/old", "old", "--json", "--verify").json["verdict"] == "fails"


@pytest.mark.parametrize("name", ["model.weights.h5", "model.keras", "exported"])
def test_keras_and_saved_models_list_without_their_values(upload, name):
    model = keras.Sequential([keras.Input((2000,)), keras.layers.Dense(2000), keras.layers.Dense(2)])
    {"model.weights.h5": model.save_weights, "model.keras": model.save, "exported": model.export}[name](name)
    sent = upload()
    assert tfinspect.ls(f"s3://bucket/{name}").tensors == tfinspect.ls(name).tensors
    assert sent.total() < 500_000
    assert tfinspect.stats(f"s3://bucket/{name}").tensors == tfinspect.stats(name).tensors


def test_logs(upload, cli):
    with tf.summary.create_file_writer("logs/run [1]").as_default():
        for step in range(500):
            tf.summary.scalar("loss", 1 / (step + 1), step)
        tf.summary.flush()
    upload()
    assert cli("scalars", "s3://bucket/logs/").out == cli("scalars", "logs").out
    assert cli("logs", "s3://bucket/logs", "--json").json["runs"] == cli("logs", "logs", "--json").json["runs"]


@pytest.mark.parametrize("stored", ["s3://bucket/other/model.ckpt", "../other/model.ckpt"])
@pytest.mark.parametrize("path", ["checkpoint", ".", "s3://bucket/old"])
def test_a_path_inside_a_file_causes_no_remote_read(upload, monkeypatch, stored, path):
    save(net())
    save(net(classes=9), "other/model.ckpt")
    Path("old/checkpoint").write_text(f'model_checkpoint_path: "{stored}"')
    sent = upload()
    monkeypatch.chdir("old")
    assert tfinspect.open(path)["Variable_5"].shape == (3,)
    assert not [asked for asked in sent if "other" in asked or not path.startswith("s3")]


def test_the_tab_stays_in_its_logdir(upload):
    from tfinspect.formats import storage

    save(net())
    sent = upload()
    with storage.confined_to("."):
        assert not storage.is_file("s3://bucket/old/checkpoint") and not storage.names_in("s3://bucket/old")
    assert not sent


@pytest.mark.parametrize("scheme", ["s3", "memory"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_uploaded_again_is_not_mixed(upload, scheme, name):
    def upload_epoch(epoch):
        save_epoch("run", name, epoch)
        for path in Path("run").iterdir():
            fsspec.filesystem(scheme).pipe(f"{scheme}://bucket/{name}/{path.name}", path.read_bytes())
        shutil.rmtree("run")

    upload_epoch(1)
    store = tfinspect.open(f"{scheme}://bucket/{name}/{name}")
    first, *_, last = store
    assert (store[first] == 1).all()
    upload_epoch(2)
    with pytest.raises(tfinspect.InputError, match="changed while it was being read") as raised:
        store[last]
    assert not isinstance(raised.value, tfinspect.DamageError)


def test_a_remote_event_file_may_grow(upload):
    from tfinspect.formats import storage

    Path("tfevents").write_bytes(before := events(range(1000), 1))
    upload()
    with storage.growing_snapshot(storage.as_path("s3://bucket/tfevents")).reading() as file:
        start = file.read(100)
        Path("tfevents").write_bytes(events(range(1100), 1))
        upload()
        assert start + file.read() == before


@pytest.mark.parametrize("name", ["m.weights.h5", "m.keras", "v1", "v2"])
@pytest.mark.parametrize("command", ["stats URL", "diff URL URL"])
def test_a_refusal_at_any_request_is_not_damage(upload, cli, name, command):
    save_epoch("run", name, 1)
    upload()
    arguments = command.replace("URL", f"s3://bucket/run/{name}").split()
    assert cli(*arguments).status == 0
    file = f"/bucket/{max(Path('run').iterdir(), key=lambda path: path.stat().st_size)}"
    needed = REQUESTS.count(file)
    for allowed in {0, needed // 3, needed // 2, needed - 1}:
        REQUESTS.clear()
        ALLOWED[file] = allowed
        result = cli(*arguments)
        assert result.status == 2 and "Access Denied" in result.err and "damage" not in result.words


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("line", ["ls s3://bucket/old", "ls s3://bucket/old/typo", "ls s3://bucket/other"])
def test_unrelated_objects_cost_few_requests(upload, cli, version, line):
    for step in (9, 10):
        save(lambda: (net()(), v1.train.Saver(write_version=version))[1], f"old/net-{step}", write_state=False)
    Path("other").mkdir()
    for folder in ("old", "other"):
        for letter in "abcdefghijklmnopqrstuvwxyz":
            for name in (f"{letter}.png", f"{letter}-00000-of-00001"):
                Path(folder, name).write_text("unrelated data")
    upload()
    result = cli(*line.split())
    assert len(REQUESTS) < 25
    assert ("net-10" in result.words) == ("old" in line)


def test_other_file_systems(here):
    stack(keras, "a", "head").save("model.keras")
    fsspec.filesystem("memory").put("model.keras", "memory://models/model.keras")
    assert tfinspect.check("memory://models/model.keras", "model.keras").verdict == "right"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("ls s3://bucket/absent", "s3://bucket/absent: no such checkpoint"),
        ("ls nonsense://bucket/old", "Protocol not known"),
        ("ls s3://me:hunter2@bucket/old", "s3://bucket/old was given with a password"),
        ("ls s3://bucket/old?token=hunter2", "s3://bucket/old was given with a password or a query"),
        ("check old s3://bucket/model.py:build", "never run"),
        ("fix old old -o s3://bucket/out", "writes only to a disk"),
        ("export old -o s3://bucket/out.npz", "writes only to a disk"),
        ("logs old --clean s3://bucket/out", "writes only to a disk"),
        ("graph old --dot s3://bucket/out.dot", "writes only to a disk"),
    ],
)
def test_errors_name_the_remedy(upload, cli, arguments, said):
    save(net())
    upload()
    result = cli(*arguments.split())
    assert result.status == 2 and said in result.err and "hunter2" not in result.err


def test_missing_package_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    assert 'pip install ".[gcs]"' in cli("ls", "gs://bucket/old").err
