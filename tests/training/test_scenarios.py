"""The demo, read back with TensorBoard's and TensorFlow's own loaders."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tfinspect.scenarios import IN_ORDER

import tfinspect
from tests.manual import PAGES, blocks, commands
from tests.test_project import ROOT
from tfinspect.training.data import digits_as_mnist


def results(demo, name):
    return {each["label"]: each["value"] for each in json.loads((demo[0] / name / "run.json").read_text())["results"]}


def loaded(folder):
    return EventAccumulator(str(folder)).Reload()


def test_the_readme_shows_a_real_report(demo, cli, monkeypatch):
    (example,) = blocks(PAGES[ROOT / "README.md"], "console")
    monkeypatch.chdir(demo[0].parent)
    assert cli(*commands(example)[0]).out == example.partition("\n")[2]


def test_demo_ends_on_the_repair_and_the_tensorboard_command(demo):
    assert demo[1].rsplit("\n== ", 1)[1].startswith("auto_naming")
    assert demo[1].endswith("tensorboard --logdir logs\n")
    assert "in place of MNIST" in " ".join(demo[1].split())


@pytest.mark.parametrize("name", IN_ORDER)
def test_logs_and_checkpoints_open_in_the_stock_tools(demo, name):
    runs = [loaded(folder) for folder in {path.parent for path in (demo[0] / name).rglob("*tfevents*")}]
    assert any(run.Tags()["graph"] and run.Graph().node for run in runs)
    assert "results" in loaded(demo[0] / name).Tags()["tensors"]
    prefixes = [tf.train.latest_checkpoint(path.parent) for path in (demo[0] / name).rglob("checkpoint")]
    assert prefixes
    for prefix in prefixes:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.compat.v1.train.import_meta_graph(f"{prefix}.meta").restore(session, prefix)
        assert tfinspect.check(prefix, prefix).verdict == "right"


def test_curves_histograms_and_images(demo):
    train, test = (loaded(demo[0] / "cnn" / part).Tags() for part in ("train", "test"))
    assert set(train["scalars"]) == set(test["scalars"]) == {"loss", "accuracy"}
    assert len(train["histograms"]) == 8 and train["images"]
    assert {"loss", "dloss"} <= set(loaded(demo[0] / "dropout/classic/test").Tags()["scalars"])
    assert sum("gates" in tag for tag in loaded(demo[0] / "lstm/lstm/train").Tags()["histograms"]) == 3
    assert any("decision" in tag for tag in loaded(demo[0] / "activations/relu/train").Tags()["images"])


@pytest.mark.parametrize(
    ("name", "label", "expected", "tolerance"),
    [
        ("basics", "softmax of [2, 1, 0.1]", [0.659, 0.242, 0.099], 5e-4),
        ("basics", "10 examples in batches of 4", [4, 4, 2], 0),
        ("two_layer", "loss after the first step", 1.898, 5e-4),
        ("two_layer", "loss at step 9,000", 0.6081, 5e-5),
        ("asymmetric_loss", "weights, shortage costs 10", [1.0193, 1.0428], 1e-4),
        ("asymmetric_loss", "weights, surplus costs 10", [0.9553, 0.9813], 1e-4),
        ("activations", "test accuracy, linear", 0.5, 0.2),
        *[("activations", f"test accuracy, {name}", 1, 0.03) for name in ("relu", "sigmoid", "tanh")],
        ("softmax", "test accuracy, glorot", 1, 0.06),
        ("softmax", "test accuracy, hidden", 0.1, 0.05),
        ("cnn", "test accuracy", 1, 0.1),
        ("lstm", "test accuracy, rnn", 0.25, 0.2),
        ("lstm", "test accuracy, lstm", 1, 0.1),
        ("saver", "weights", [[1, 2, 3], [3, 4, 5]], 0),
        ("fine_tune", "largest change in features, repaired", 0, 0),
        ("auto_naming", "output after the stock restore", [41, 122, 244], 0),
        ("auto_naming", "output after the repair", [14, 32, 62], 0),
    ],
)
def test_seeded_figures(demo, name, label, expected, tolerance):
    np.testing.assert_allclose(results(demo, name)[label], expected, rtol=0, atol=tolerance)


def test_each_lesson_shows_what_it_claims(demo):
    mlp, tuned, naming = (results(demo, name) for name in ("mlp", "fine_tune", "auto_naming"))
    assert mlp["test accuracy"] == mlp["test accuracy after the restore"] > 0.8
    plain, with_dropout = results(demo, "dropout")["overfitting: test loss without and with"]
    assert with_dropout < 0.8 * plain
    assert tuned["test accuracy, repaired"] > 0.1 + max(
        tuned["test accuracy, stock restore"], tuned["test accuracy, from scratch"]
    )
    told = [
        (naming[f"{case}: TensorFlow raises"], naming[f"{case}: tfinspect says"])
        for case in ("ref variables", "resource variables", "same shape", "named")
    ]
    assert told == [("InvalidArgumentError", "fails"), ("nothing", "wrong"), ("nothing", "wrong"), ("nothing", "right")]


def test_cnn_checkpoint_gives_the_same_predictions_in_keras_3(demo, tmp_path):
    layers = keras.layers
    blocks = [
        each
        for width in (32, 64)
        for each in (layers.Conv2D(width, 5, padding="same", activation="relu"), layers.MaxPooling2D())
    ]
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            *blocks,
            layers.Flatten(),
            layers.Dense(1024, "relu"),
            layers.Dropout(0.5),
            layers.Dense(10),
        ]
    )
    model.load_weights(tfinspect.fix(demo[0] / "cnn", model, tmp_path / "cnn.weights.h5").path)
    images, prefix = digits_as_mnist(0).test[0][:20], tf.train.latest_checkpoint(demo[0] / "cnn")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.train.import_meta_graph(f"{prefix}.meta").restore(session, prefix)
        expected = session.run("logits:0", {"images:0": images})
    assert np.allclose(model(images), expected, atol=1e-3)
