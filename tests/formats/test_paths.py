"""Paths that hold a secret, start at the home folder, are closed to us, or lead to another library's checkpoint."""

import os
from contextlib import contextmanager
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import tfinspect
from tests.graphs import net, save
from tfinspect.model.urls import has_secret
from tfinspect.training import mnist

NOBODY = 65534
SECRET_URLS = [
    "s3://key:hunter2/hunter2@bucket/old",
    "s3://key:1234/hunter2@bucket/old",
    "s3://key:hun?ter=2@hunter2#hunter2@bucket/old",
    "ftp://me@corp.invalid:hunter2@host.invalid/old",
    "https://hunter2@host.invalid/old",
    "https://host.invalid/old?signature=hunter2",
    "https://host.invalid:443/old?user=a@b&signature=hunter2/hunter2==",
    "https://host.invalid/old?hunter2",
    "gs://bucket/old?-x=hunter2",
    "zip://inner/m.h5::s3://key:hunter2@bucket/m.zip",
]


@pytest.fixture(autouse=True)
def files(here):
    save(net())
    for run in "ab":
        with tf.summary.create_file_writer(f"logs/{run}").as_default():
            tf.summary.scalar("loss", 1, 0)
            tf.summary.flush()


@pytest.mark.parametrize("url", SECRET_URLS)
def test_no_message_shows_a_secret(cli, url):
    Path("rules").write_text(f"Variable={url}")
    lines = [
        *("ls URL", "ls old URL", "ls old --match URL", "ls old --saved-graph URL", "show old URL", "URL"),
        *(f"check old old {option} URL" for option in ("--map", "--new", "--html", "--logdir")),
        *("check old URL", "check old old --map Variable=URL", "check old old --map rules", "diff old old --map URL"),
        *("fix old old -o URL", "export old -o URL", "graph old --node URL", "graph old --depth URL"),
        *("logs logs --run URL", "logs logs --clean URL", "run URL", "run basics --data URL", "demo --logdir URL"),
    ]
    for line in lines:
        result = cli(*(word.replace("URL", url) for word in line.split()))
        assert result.status == 2 and "hunter2" not in result.words, line


@pytest.mark.parametrize("url", SECRET_URLS)
def test_no_exception_shows_a_secret(url):
    calls = [
        lambda: tfinspect.open(Path(url)),
        lambda: tfinspect.check("old", "old", map=Path(url)),
        lambda: tfinspect.check("old", "old", map={"Variable": url}),
        lambda: tfinspect.fix("old", "old", Path(url)),
    ]
    for call in calls:
        with pytest.raises(tfinspect.Error) as raised:
            call()
        assert "hunter2" not in repr(raised.value)


def test_a_mirrors_password_is_not_shown(here, monkeypatch):
    monkeypatch.setenv("TFINSPECT_MNIST_URL", "unknown://me:hunter2@mirror/mnist")
    monkeypatch.setenv("XDG_CACHE_HOME", str(here))
    with pytest.raises(tfinspect.InputError, match="Could not download unknown://mirror/mnist") as raised:
        mnist.load_mnist.__wrapped__(None)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "s3://bucket/lr=0.1/12:30/me@corp/model.ckpt",
        "https://host/model-?????-of-00002",
        "hdfs://node:8020/user/me@corp/model",
        "abfs://container@account/model",
        "file:///C:/Users/me@corp/model",
    ],
)
def test_urls_without_a_secret(url):
    assert not has_secret(url)


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("run basics --logdir=~/x", "x/basics/run.json"),
        ("check ~/old ~/old --logdir=~/x --saved-graph=~/old", "x/restore_check_1"),
        ("check old old --html=~/x --map=~/lr=1.txt", "x"),
        ("fix old old --output=~/x", "x.index"),
        ("export ~/old --output=~/x.npz", "x.npz"),
        ("graph ~/old --dot=~/x", "x"),
        ("logs ~/logs --clean=~/x", "x/a"),
    ],
)
def test_a_tilde_is_the_home_folder(here, cli, monkeypatch, line, written):
    monkeypatch.setenv("HOME", str(here))
    Path("lr=1.txt").write_text("Variable=Variable")
    assert cli(*line.split()).status == 0
    assert os.path.exists(written) and not os.path.exists("~")


@contextmanager
def closed(path, mode):
    """Permissions do not bind the administrator, so that one becomes another user meanwhile."""
    user = os.geteuid()
    os.chmod(".", 0o777)
    os.chmod(path, mode)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        os.chmod(path, 0o755)


@pytest.mark.parametrize("mode", [0o000, 0o444, 0o111], ids=["closed", "cannot be entered", "cannot be listed"])
@pytest.mark.parametrize(
    "line", ["logs logs", "scalars logs", "logs logs --clean out", "logs logs/b", "ls logs/b", "graph logs/b"]
)
def test_an_unreadable_run_is_an_error(cli, line, mode):
    cli(*line.replace("out", "first").split())  # imports what it needs, which the other user may not be able to
    with closed("logs/b", mode):
        result = cli(*line.split())
    assert result.status == 2 and "logs/b: cannot be read (Permission denied)" in result.err
    assert not os.path.exists("out")


@pytest.mark.parametrize("line", ["stats old", "diff old old", "check old old", "fix old old -o out"])
def test_unreadable_data_is_not_damage(cli, line):
    cli(*line.replace("out", "first").split())
    with closed("old/model.ckpt.data-00000-of-00001", 0o000):
        result = cli(*line.split())
    assert result.status == 2 and "Permission denied" in result.err and "damage" not in result.words


def test_a_link_into_a_closed_folder_is_an_error_and_lost_and_found_is_not(cli):
    os.makedirs("private/c")
    os.mkdir("logs/lost+found")
    cli("scalars", "logs")
    with closed("logs/lost+found", 0o000):
        assert cli("scalars", "logs").status == 0
    os.symlink("../private/c", "logs/c")
    with closed("private", 0o000):
        assert "logs/c: cannot be read (Permission denied)" in cli("scalars", "logs").err


def test_a_deeply_nested_keras_model_is_past_a_limit(cli):
    model = keras.layers.Dense(1)
    model.build((None, 1))
    for _ in range(105):
        model = keras.Sequential([model])
        model.built = True
    model.save_weights("deep.weights.h5")
    result = cli("ls", "deep.weights.h5")
    assert result.status == 2 and "nested over 200 deep" in result.words and "damaged" not in result.words


# The files that orbax-checkpoint 0.12 writes, with the names of its data files shortened.
ORBAX_TREE = ["_METADATA", "commit_success.txt", "manifest.ocdbt", "d/b7c9", "ocdbt.process_0/manifest.ocdbt"]
ORBAX_LAYOUTS = {
    "checkpointer": ["_CHECKPOINT_METADATA", *ORBAX_TREE],
    "zarr": ["_CHECKPOINT_METADATA", "_METADATA", "dense.kernel/.zarray", "dense.kernel/0.0"],
    "manager": ["1/_CHECKPOINT_METADATA", *(f"1/default/{name}" for name in ORBAX_TREE)],
    "version 1": ["_CHECKPOINT_METADATA", "orbax.checkpoint", *(f"state/{name}" for name in ORBAX_TREE)],
}


@pytest.mark.parametrize("layout", ORBAX_LAYOUTS)
def test_an_orbax_checkpoint_is_named(cli, layout):
    paths = [Path("jax/run", name) for name in ORBAX_LAYOUTS[layout]]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    for line in ("ls jax/run", "ls jax", f"ls {paths[0]}", "check jax/run old", "check old jax/run"):
        result = cli(*line.split())
        assert result.status == 2 and "an Orbax checkpoint" in result.err, line
