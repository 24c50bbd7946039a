"""What we print can be run as it stands, claims only what was checked, and mentions what may spoil a load."""

import re
import shlex

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfinspect
from tests.graphs import v1
from tests.keras_nets import stack

pytestmark = pytest.mark.usefixtures("here")
X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")


def words(result):
    return " ".join(str(result).split())


def trained(model, optimizer, steps=3):
    model.compile(optimizer, "mse", run_eagerly=True)
    for _ in range(steps):
        model.train_on_batch(X, X[:, :3])
    return model


def test_a_printed_call_keeps_the_options():
    saved = trained(stack(keras, "a", "b", "head"), keras.optimizers.Adam(0.05, use_ema=True))
    saved.save("old.keras")
    model = stack(keras, "b", "c", "head")
    options = {"map": {"c/kernel": "a/kernel", "c/bias": "a/bias"}, "new": "head/*", "averages": True}
    call = tfinspect.check("old.keras", model, **options).command
    assert call in str(tfinspect.verify("old.keras", model, **options))
    head = model.get_layer("head").kernel.numpy()
    eval(call, {"tfinspect": tfinspect, "model": model})
    assert np.array_equal(model.get_layer("c").kernel, saved.optimizer._model_variables_moving_average[0])
    assert np.array_equal(model.get_layer("head").kernel, head)


def test_a_printed_command_keeps_the_options_and_can_be_run_twice(cli):
    saved = stack(tf_keras, "a", "b", "head")
    saved.save_weights("old.h5")
    (model := stack(keras, "a", "c", "head")).save("new.keras")
    for out in ("repaired.h5", "repaired-2.h5"):
        options = ["--by-name", "--map", "c/*=b/*", "--new", "head/*"]
        command = shlex.split(cli("check", "old.h5", "new.keras", *options).out.splitlines()[-1])
        assert set(options) <= set(command) and cli(*command[1:]).status == 0
        model.load_weights(out, by_name=True)
        assert np.array_equal(model.get_layer("c").kernel, saved.get_layer("b").kernel)


def save_graph(prefix, build, var_list=None):
    with tf.Graph().as_default(), v1.Session() as session:
        build()
        session.run(v1.global_variables_initializer())
        v1.train.Saver(var_list and var_list()).save(session, f"./{prefix}")
        return session.run({each.op.name: each for each in v1.global_variables()})


def test_a_command_that_needs_rounding_says_so(cli):
    save_graph("old", lambda: v1.get_variable("w", [3]))
    save_graph("new", lambda: v1.get_variable("w", [3], tf.float16))
    command = shlex.split(cli("check", "old", "new.meta").out.splitlines()[-1])
    assert "--round" in command and cli(*command[1:]).status == 0


def test_a_graph_without_a_session_is_offered_fix():
    values = save_graph("old", lambda: v1.get_variable("w", [3, 2]))
    with tf.Graph().as_default() as graph:
        v1.get_variable("tower/w", [3, 2])
    repaired = eval(tfinspect.check("old", graph).command, {"tfinspect": tfinspect, "model": graph})
    assert np.array_equal(tf.train.load_variable(repaired.path, "tower/w"), values["w"])


def test_no_rule_is_suggested_for_what_is_ambiguous():
    stack(keras, None, None, None).save("old.keras")
    model = stack(keras, None, None, None, None)
    with pytest.raises(tfinspect.RefusedError) as refusal:
        tfinspect.restore("old.keras", model)
    for text in (tfinspect.check("old.keras", model).advice, str(refusal.value)):
        assert "--map" in text and not re.search(r"--map \S+=|--new \S*/|--by-order", text)


def test_a_successful_restore_reads_as_one():
    stack(keras, "a", "head").save_weights("w.weights.h5")
    text = words(tfinspect.restore("w.weights.h5", stack(keras, "a", "head", classes=5)))
    assert text.startswith("RESTORED") and "fresh 2 weights (head/kernel and head/bias)" in text
    assert "FAILS" not in text and "Repair it" not in text


def test_only_a_live_model_has_its_repair_tried():
    stack(keras, "a", "head").save("m.keras")
    from_file = tfinspect.fix("m.keras", "m.keras", "one.weights.h5")
    from_live = tfinspect.fix("m.keras", stack(keras, "a", "head"), "two.weights.h5")
    assert (from_file.tried, from_live.tried) == (False, True)
    assert "No loader has been run" in words(from_file) and "real loader" in words(from_live)


def test_variables_outside_the_saver_are_not_called_written():
    def build():
        v1.get_variable("gamma", [3])
        v1.get_variable("moving_mean", [3], trainable=False)

    save_graph("old", build, v1.trainable_variables)
    repaired = tfinspect.fix("old", "old.meta", "out/")
    assert (repaired.kept, repaired.fresh, repaired.unwritten) == (("gamma",), (), ("moving_mean",))
    assert "leaves out moving_mean" in repaired.notes[0]


def test_an_initializer_that_reads_another_checkpoint_is_not_replaced_by_random_values():
    save_graph("body", lambda: v1.get_variable("body", [4, 3]))
    head = save_graph("head", lambda: v1.get_variable("head", [3, 2]))["head"]
    with tf.Graph().as_default() as graph:
        v1.get_variable("body", [4, 3]), v1.get_variable("head", [3, 2])
        v1.train.init_from_checkpoint("./head", {"head": "head"})
        v1.train.Saver().export_meta_graph("new.meta")
        tf.io.write_graph(graph, ".", "new.pbtxt")
    for file in ("new.meta", "new.pbtxt"):
        assert tfinspect.check("body", file).command is None
        with pytest.raises(tfinspect.RefusedError, match="reads another checkpoint"):
            tfinspect.fix("body", file, "out/")
    assert np.array_equal(tfinspect.open(tfinspect.fix("body", graph, "out/").path)["head"], head)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_nan_is_mentioned(dtype):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, dtype=dtype, name="a")])
    model.layers[0].bias.assign([np.inf, -np.inf, 0])
    model.save("healthy.keras")
    assert tfinspect.check("healthy.keras", model).notes == ()
    model.layers[0].bias.assign([0, np.nan, 0])
    model.save("m.keras")
    results = tfinspect.check("m.keras", model), tfinspect.restore("m.keras", model)
    for result in (*results, tfinspect.fix("m.keras", model, "out.weights.h5")):
        assert "holds NaN, in 1 tensor: a/bias" in words(result)


def test_nan_is_mentioned_without_numpy(here):
    import subprocess
    import sys

    save_graph("old", lambda: (v1.Variable([np.inf, -np.inf], name="a"), v1.Variable([1.0, np.nan], name="b")))
    code = "import sys, tfinspect; print(tfinspect.check('old', 'old.meta').notes, 'numpy' in sys.modules)"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "NaN, in 1 tensor: b." in said and said.endswith("False\n")


@pytest.mark.parametrize(("library", "path"), [(keras, "w.weights.h5"), (tf_keras, "ckpt")])
def test_a_learning_rate_that_replaces_the_compiled_one_is_mentioned(library, path):
    def build(rate):
        return trained(stack(library, "a", "head"), library.optimizers.Adam(rate), steps=1)

    build(0.01).save_weights(path)
    assert tfinspect.check(path, build(0.01)).notes == ()
    for call in (tfinspect.check, tfinspect.restore):
        assert "learning rate, 0.01, replaces the model's own 1e-05" in words(call(path, build(1e-5)))
    assert tfinspect.restore(path, build(1e-5), drop_optimizer=True).notes == ()


def test_a_step_that_outlives_the_optimizer_is_mentioned():
    save_graph("old", lambda: (v1.get_variable("w", [3]), v1.Variable(np.int64(100), False, name="global_step")))
    save_graph("new", lambda: (v1.get_variable("w", [3]), v1.train.get_or_create_global_step()))
    note = tfinspect.fix("old", "new.meta", "one/", drop_optimizer=True).notes[0]
    assert "global_step stays at 100" in note and note.endswith("--new global_step")
    repaired = tfinspect.fix("old", "new.meta", "two/", drop_optimizer=True, new="global_step")
    assert tfinspect.open(repaired.path)["global_step"] == 0 and repaired.notes == ()


@pytest.mark.parametrize("path", ["w.weights.h5", "m.keras", "m.h5"])
def test_averages_of_a_keras_optimizer(path):
    def build():
        layers = [
            keras.layers.Dense(4, name="a"),
            keras.layers.BatchNormalization(name="n"),
            keras.layers.Dense(3, name="z"),
        ]
        return keras.Sequential([keras.Input((4,)), *layers])

    def write(model):
        (model.save_weights if "weights" in path else model.save)(path)
        return model

    saved = write(trained(build(), keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.5)))
    tfinspect.restore(path, model := build(), averages=True)
    assert all(
        map(np.array_equal, model.trainable_weights, saved.optimizer._model_variables_moving_average, strict=True)
    )
    write(trained(build(), keras.optimizers.SGD(0.05, momentum=0.9)))
    with pytest.raises(tfinspect.UsageError, match="no moving averages"):
        tfinspect.restore(path, build(), averages=True)


def test_verify_does_not_pass_slots_that_are_another_weights():
    def build(*names):
        return trained(stack(keras, *names, "head"), "adam", steps=2)

    build("a", "b").save_weights("w.weights.h5")
    model = build("b", "a")
    model.load_weights("w.weights.h5")
    tfinspect.restore("w.weights.h5", model, drop_optimizer=True)
    assert not tfinspect.verify("w.weights.h5", model)
    tfinspect.restore("w.weights.h5", model)
    assert tfinspect.verify("w.weights.h5", model)


def test_a_match_that_is_only_inferred_is_not_claimed_as_checked():
    def build(*widths):
        return keras.Sequential([keras.Input((4,)), *map(keras.layers.Dense, widths)])

    build(5, 6).save("old.keras")
    tfinspect.restore("old.keras", model := build(4, 5, 6))
    verification = tfinspect.verify("old.keras", model, new=f"{model.layers[0].name}/*")
    assert verification and len(verification.inferred) == 4 and "is inferred" in words(verification)
