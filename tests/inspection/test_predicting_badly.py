"""Findings that explain poor predictions after a load, without running the model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfinspect
from tests.graphs import export, inputs, layer, save, session_of, v1, variable

pytestmark = pytest.mark.usefixtures("here")


def found(path):
    return {each.kind: each for each in tfinspect.graph(path).findings}


def normed(is_training, is_fused=True):
    """Returns the result, and the updates of the statistics."""
    x = tf.reshape(layer(4, 4, "hidden")(inputs()), [-1, 1, 1, 4])
    gamma, beta = (v1.Variable(make(4), name=name) for name, make in (("gamma", tf.ones), ("beta", tf.zeros)))
    moving = [v1.Variable(make(4), name=name, trainable=False) for name, make in (("m", tf.zeros), ("v", tf.ones))]
    if is_fused:
        y, *batch = v1.nn.fused_batch_norm(x, gamma, beta, *([] if is_training else moving), is_training=is_training)
    else:
        batch = tf.nn.moments(x, [0, 1, 2]) if is_training else moving
        y = tf.nn.batch_normalization(x, *batch, beta, gamma, 1e-3)
    return y, [old.assign_sub(0.1 * (old - new)) for old, new in zip(moving, batch, strict=True) if is_training]


def training(runs_updates):
    def build():
        y, updates = normed(is_training=True)
        with tf.control_dependencies(updates if runs_updates else []):
            v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean((y - 1) ** 2), name="train")
        tf.group(updates, name="updates")

    return build


def test_updates_that_the_train_op_does_not_run():
    assert "statistics_not_updated" in found(export(training(False)))
    assert "statistics_not_updated" not in found(export(training(True)))


@pytest.mark.parametrize("fetches", [["train"], ["train", "updates"]])
def test_the_values_show_whether_the_program_ran_the_updates(fetches):
    with session_of(training(False)) as (session, saver):
        session.run(v1.global_variables_initializer())
        session.run(fetches, {"x:0": np.random.default_rng(0).normal(size=(8, 4))})
        saver.save(session, "old/m")
    is_left_out = "updates" not in fetches
    assert ("statistics_not_updated" in found("old")) == is_left_out
    assert any("still 0 and 1" in note for note in tfinspect.check("old", "old/m.meta").notes) == is_left_out


def test_statistics_that_the_saver_leaves_out():
    def build():
        training(True)()
        return v1.train.Saver(v1.trainable_variables())

    assert "statistics_not_saved" in found(export(build))


def serve(build, saved=None):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        y = build()
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def({"x": graph.get_tensor_by_name("x:0")}, {"y": y})
        builder = v1.saved_model.Builder("served")
        saver = v1.train.Saver(v1.global_variables()[:saved])
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature}, saver=saver)
        builder.save()
    return "served"


@pytest.mark.parametrize("is_fused", [True, False])
@pytest.mark.parametrize("is_training", [True, False])
def test_an_export_in_training_mode(is_training, is_fused):
    assert ("norm_in_training_mode" in found(serve(lambda: normed(is_training, is_fused)[0]))) == is_training


@pytest.mark.parametrize("saved", [1, None])
def test_a_signature_that_reads_what_was_never_saved(saved):
    assert ("never_saved" in found(serve(lambda: layer(4, 3, "head")(inputs()), saved))) == bool(saved)


def test_a_softmax_of_a_softmax():
    assert "softmax_twice" in found(export(lambda: tf.nn.softmax(tf.nn.softmax(layer(4, 3, "head")(inputs())))))
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "softmax"), keras.layers.Softmax()]).save("m.keras")
    assert found("m.keras").keys() == {"softmax_twice"}


@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.parametrize("mode", [{"training": True}, {}])
def test_keras_layers_that_are_fixed_in_training_mode(library, mode):
    x, layers = library.Input((5, 4)), library.layers
    hidden = layers.LayerNormalization()(layers.LSTM(4, recurrent_dropout=0.5)(x, **mode))
    model = library.Model(x, layers.BatchNormalization(name="norm")(hidden, **mode))
    model.save("m.h5")
    assert found("m.h5").keys() == ({"fixed_dropout", "norm_in_training_mode"} if mode else set())
    assert all("training=True" in each.cure for each in found("m.h5").values())
    if not mode:
        model.export("exported")
        assert not found("exported")


def test_a_training_step_may_drop_out():
    weights = tf.Variable(tf.ones((4, 3)))

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.dropout(x @ weights, 0.5))
        weights.assign_sub(tape.gradient(loss, weights))
        return loss

    tf.io.write_graph(step.get_concrete_function(tf.ones((2, 4))).graph, ".", "step.pb", as_text=False)
    assert "fixed_dropout" not in found("step.pb")


def test_unused_zero_states_and_constants_are_no_pile():
    def build():
        x = layer(4, 4, "hidden")(inputs())
        for _ in range(8):
            tf.zeros([tf.shape(x)[0], 4]), tf.range(3) * 2 + 1

    assert "piled_up" not in found(export(build))


def test_the_last_clean_checkpoint_is_named():
    def holding(value):
        return lambda: (variable(3, name="kept"), v1.Variable(tf.fill([2], value), name="w"))

    for step, value in enumerate((1.0, 2.0, np.nan, np.nan)):
        with session_of(holding(value)) as (session, saver):
            session.run(v1.global_variables_initializer())
            saver.save(session, "run/m", step * 5)
    (problem,) = (each for each in tfinspect.logs("run").findings if each.kind == "nan_checkpoint")
    assert "m-15, holds NaN" in problem.text and "The last clean one is m-5." in problem.text
    save(holding(1.0), "run/m-20")
    assert "nan_checkpoint" not in {each.kind for each in tfinspect.logs("run").findings}


def test_a_tags_steps_are_its_least_and_greatest():
    with tf.summary.create_file_writer("logs").as_default():
        for step in (5, 499, 0, 59):
            tf.summary.scalar("reward", 1, step)
        tf.summary.flush()
    assert "0..499" in str(tfinspect.logs("logs"))
