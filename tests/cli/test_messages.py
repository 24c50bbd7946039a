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
from tests.graphs import net, save, session_of, v1, variable
from tests.keras_nets import stack

pytestmark = pytest.mark.usefixtures("here")


def trained(library=keras):
    layers = [library.layers.Dense(8, name="a"), library.layers.Dense(5, name="b")]
    model = library.Sequential([library.Input([4]), *layers])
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


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """A folder with a healthy file of each kind."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("kinds"))
        save(net())
        with session_of(net()) as (session, _):
            session.run(v1.global_variables_initializer())
            graph = session.graph_def
            v1.summary.FileWriter("run", session.graph).close()
            ends = ([session.graph.get_tensor_by_name(name)] for name in ("x:0", "out:0"))
            Path("m.tflite").write_bytes(v1.lite.TFLiteConverter.from_session(session, *ends).convert())
        shutil.copy(next(Path("run").iterdir()), "events")
        tf.io.write_graph(graph, ".", "graph.pb", as_text=False)
        tf.io.write_graph(graph, ".", "graph.pbtxt")
        np.save("w.npy", np.ones(2))
        np.savez("w.npz", a=np.ones(2))
        stack(keras, "a").save("m.keras")
        stack(keras, "a").save("m.h5")
        Path("keras3.json").write_text(stack(keras, "a").to_json())
        Path("keras2.json").write_text(stack(tf_keras, "a").to_json())
        Path("empty.h5").touch()
        Path("model.py").write_text("def build(): pass")
        save(lambda: variable(2, name="w" * 580), "long/model.ckpt")
        tfinspect.export("long", "w.safetensors")
        assert Path("w.safetensors").read_bytes().startswith(b"\x80\x02")  # as a pickle does
    return folder


@pytest.mark.parametrize("command", ["ls", "graph", "logs", "check old"])
@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("m.tflite", "is a TensorFlow Lite model"),
        ("w.npy", "is a NumPy .npy file"),
        ("w.npz", "is a NumPy .npz file"),
        ("w.safetensors", "is a safetensors file"),
        ("keras2.json", "is a Keras model's config"),
        ("keras3.json", "is a Keras model's config"),
        ("empty.h5", "is empty"),
    ],
)
def test_other_formats_are_named(kinds, cli, monkeypatch, command, name, said):
    monkeypatch.chdir(kinds)
    result = cli(*command.split(), name)
    assert result.status == 2 and f"{name} {said}" in result.err


@pytest.mark.parametrize(
    ("command", "name", "other"),
    [
        ("ls", "graph.pb", "graph"),
        ("stats", "graph.pbtxt", "graph"),
        ("ls", "events", "logs"),
        ("ls", "run", "logs"),
        ("logs", "m.keras", "ls"),
        ("scalars", "m.h5", "ls"),
    ],
)
def test_a_file_for_another_command_points_to_it(kinds, cli, command, name, other):
    assert f"`tfinspect {other}`" in cli(command, kinds / name).err
    assert cli(other, kinds / name).status < 2


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("ls old --saved-graph m.keras", "it is a Keras file"),
        ("ls old --saved-graph m.h5", "it is a Keras file"),
        ("graph model.py:build", "is code"),
        ("graph model.py", "is code"),
    ],
)
def test_what_cannot_stand_for_a_graph(kinds, cli, monkeypatch, line, said):
    monkeypatch.chdir(kinds)
    assert said in cli(*line.split()).err


def test_a_missing_index_is_named(cli):
    save(net())
    for lost in ("old/model.ckpt.index", "old/checkpoint"):
        os.remove(lost)
        assert "old/model.ckpt.index is missing" in cli("ls", "old").err


def test_help_cuts_no_summary(cli):
    assert "..." not in cli("--help").out.partition("Commands:")[2]


def test_values_are_laid_out_plainly(cli):
    values = {
        "complex": [1 + 2j],
        "wide": np.array([-(2**63), 2**63 - 1]),
        "a_long_name_" * 6: np.array([np.nan, np.inf, np.inf, -1.23e-300, -4.56e300]),
    }
    save(lambda: [v1.Variable(value, name=name) for name, value in values.items()])
    assert "\n(1+2j)\n" in cli("show", "old", "complex").out
    result = cli("stats", "old")
    assert result.out.splitlines()[2].split() == ["tensor", "min", "max", "mean", "std"]
    assert "wide -9.22e+18 9.22e+18" in result.words and "has 1 NaN and 2 Inf." in result.words
    assert max(map(len, result.out.splitlines())) <= 80


def test_a_single_restart(cli):
    with tf.summary.create_file_writer("run").as_default():
        for step in (0, 1, 2, 1, 2):
            tf.summary.scalar("loss", 1, step)
        tf.summary.flush()
    assert "earlier step once:" in cli("logs", "run").words


def test_state_of_an_optimizer_that_the_file_does_not_name():
    trained(tf_keras).save("keras2.h5")
    (cause,) = tfinspect.check("keras2.h5", trained()).causes
    assert cause.text.endswith("needs state for adam, and the checkpoint has only part of it.")
