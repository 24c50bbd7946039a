"""Mistakes of use, and files of the wrong kind, get an answer that is true and leads somewhere."""

import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfinspect
from tests.graphs import export, net, save, session_of, v1, variable
from tests.keras_nets import stack

pytestmark = pytest.mark.usefixtures("here")


def trained():
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(8, name="a"), keras.layers.Dense(5, name="b")])
    model.compile("adam", "mse")
    model.train_on_batch(np.ones((2, 4)), np.ones((2, 5)))
    return model


def test_models_that_share_no_shape_are_not_missing_data(cli):
    save(net())
    trained().save("model.keras")
    for sides in (("old", "model.keras"), ("model.keras", "old")):
        report = tfinspect.check(*sides)
        assert "Check both paths" in report.advice and report.command is None
        assert cli("fix", *sides, "-o", "out.keras").status == 1


@pytest.mark.parametrize("live", [tf.Module, keras.layers.ReLU])
def test_no_weights_on_either_side(live):
    tf.saved_model.save(tf.Module(), "empty")
    for model in ("empty", tf.train.Checkpoint(inner=live())):
        report = tfinspect.check("empty", model)
        assert (report.verdict, report.command) == ("unsure", None)
        assert report.causes[0].text.startswith("Neither the model nor the checkpoint has any weights")


def test_a_right_verdict_explains_state_that_is_not_loaded(cli):
    trained().save("model.h5")
    trained().save("model.keras")
    for name in ("model.h5", "model.keras"):
        model = trained()
        model.optimizer.iterations.assign(7)
        model.load_weights(name)
        result = cli("check", name, name)
        assert result.status == 0 and ("verdict is about weights" in result.words) == (model.optimizer.iterations == 7)


def builder(body):
    imports = "import keras\nfrom tests.graphs import net, tf, v1\nfrom tests.keras_nets import stack\n"
    Path("model.py").write_text(f"{imports}def build():\n    {body}\n")
    return "model.py:build"


@pytest.mark.parametrize("returned", ["model, keras.callbacks.History()", "[1, model]", "{'model': model, 'rate': 1}"])
def test_a_builder_may_return_its_model_among_other_things(returned):
    stack(keras, "a", "head").save_weights("w.weights.h5")
    model = builder(f"model = stack(keras, 'a', 'head'); return {returned}")
    assert tfinspect.check("w.weights.h5", model).verdict == "right"


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("net()(); return v1.global_variables()", "right"),
        ("net()(); return tf.no_op(), v1.train.Saver(v1.global_variables()[:2])", "wrong"),
        ("with tf.Graph().as_default() as graph: net()(); return graph, v1.Session()", "right"),
        ("with tf.Graph().as_default() as g: net()(); return g, v1.train.Saver(v1.global_variables()[:2])", "wrong"),
    ],
)
def test_a_graph_builder_may_return_several_things(body, verdict):
    save(net())
    assert tfinspect.check("old", builder(body)).verdict == verdict


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("pass", "returns no model"),
        ("return 1, 2", "returns no model"),
        ("return tf.Graph()", "returns no model"),
        ("return stack(keras, 'a'), tf.Module()", "several things that could be the model"),
    ],
)
def test_a_builder_without_one_model_is_bad_usage(cli, body, said):
    save(net())
    result = cli("check", "old", builder(body))
    assert (result.status, result.out) == (2, "") and said in result.err
