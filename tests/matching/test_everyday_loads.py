"""Ordinary loads that need no option, judged by the saved model's outputs or values."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

import tfinspect
from tests.generator.architectures import save_slim_resnet
from tests.graphs import v1
from tests.restoring.test_advice import save_graph
from tests.sweeps.promises import agree, randomize

pytestmark = pytest.mark.usefixtures("here")
TOKENS = np.arange(6, dtype="int32")[None]


def test_keras_2_layer_names_that_keras_3_spells_differently():
    def build(library, mark):
        x = first = library.Input((4,))
        for block in ("one", "two"):
            x = library.layers.Dense(4, "relu" if block == "one" else "tanh", name=f"{block}{mark}dense")(x)
            x = library.layers.BatchNormalization(name=f"{block}{mark}bn")(x)
        return library.Model(first, library.layers.Dense(2)(x))

    (saved := randomize(build(tf_keras, "/"))).save_weights("w.h5")
    assert tfinspect.restore("w.h5", model := build(keras, "_")).verdict == "right"
    assert agree(model, saved, np.ones((1, 4), "float32"))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", ["recurrent", "attention"])
def test_an_export_back_into_keras(kind, classes):
    def build(classes):
        x = keras.layers.Embedding(20, 8)(first := keras.Input((6,), dtype="int32"))
        if kind == "recurrent":
            x = keras.layers.Bidirectional(keras.layers.LSTM(4, return_sequences=True))(x)
            x = keras.layers.GRU(4, return_sequences=True)(x)
        else:
            x = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(2, 4)(x, x))
        return keras.Model(first, keras.layers.Dense(classes)(x))

    (saved := randomize(build(2)))(TOKENS)
    saved.export("exported", verbose=False)
    tfinspect.restore("exported", model := build(classes))
    kept = slice(None if classes == 2 else -2)
    assert all(map(np.array_equal, model.weights[kept], saved.weights[kept], strict=True))


def test_a_head_only_checkpoint():
    def net(*scopes):
        x = v1.placeholder(tf.float32, [None, 6])
        for scope in scopes:
            for layer, width in (("dense", 8), ("dense_1", 6 if scope == "backbone" else 3)):
                x = tf.nn.relu(x @ v1.get_variable(f"{scope}/{layer}/kernel", [x.shape[1], width]))

    save_graph("head", lambda: net("head"))
    save_graph("whole", lambda: net("backbone", "head"))
    sources = [row.source for row in tfinspect.check("head", "whole.meta").variables]
    assert sources == [None, None, "head/dense/kernel", "head/dense_1/kernel"]


def test_a_norm_with_a_default_name_stays_with_its_named_layer():
    def net(units):
        x = v1.placeholder(tf.float32, [None, 4])
        for unit in units:
            x = x @ v1.get_variable(f"{unit}/weights", [4, 4]) * v1.get_variable(f"{unit}/BatchNorm/gamma", [4])
            x = tf.tanh(x) if unit == units[-1] else tf.nn.relu(x)

    save_graph("old", lambda: net(["first", "second"]))
    save_graph("new", lambda: net(["first", "second", "third"]))
    for row in tfinspect.check("old", "new.meta").variables:
        assert row.source == (None if row.name.startswith("third") else row.name)


def test_stacked_cells_from_a_graph():
    x = np.random.default_rng(0).normal(size=(2, 5, 6)).astype("float32")
    with tf.Graph().as_default(), v1.Session() as session:
        stack = legacy_cells.MultiRNNCell([legacy_cells.LSTMCell(6), legacy_cells.LSTMCell(6)])
        outputs, _ = v1.nn.dynamic_rnn(stack, placeholder := v1.placeholder(tf.float32, [None, 5, 6]), dtype=tf.float32)
        session.run(v1.global_variables_initializer())
        expected = session.run(outputs, {placeholder: x})
        v1.train.Saver().save(session, "./old")
    layer = keras.layers.RNN([keras.layers.LSTMCell(6), keras.layers.LSTMCell(6)], return_sequences=True)
    tfinspect.restore("old", model := keras.Sequential([keras.Input((5, 6)), layer]))
    assert np.allclose(model(x), expected, atol=1e-5)


def test_by_order_settles_weights_that_were_saved_through_a_wrapper():
    def build():
        tf_keras.backend.clear_session()
        x = tf_keras.Input((4,))
        hidden = tf_keras.layers.BatchNormalization()(tf_keras.layers.Dense(4, "relu")(x))
        return tf_keras.Model(x, tf_keras.layers.Dense(2)(tf_keras.layers.Dense(4, "relu")(hidden)))

    saved, x = randomize(build()), tf_keras.Input((4,))
    tf_keras.Model(x, saved(x)).save_weights("w.h5")
    tfinspect.restore("w.h5", model := build(), by_order=True)
    assert agree(model, saved, np.ones((1, 4), "float32"))


def test_a_model_that_is_used_both_nested_and_by_itself():
    def build():
        shared = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), keras.layers.Dense(4)])
        inner, outer = keras.Input((4,)), keras.Input((4,))
        nested = keras.Model(inner, keras.layers.Dense(4)(shared(inner)))
        return keras.Model(outer, keras.layers.Dense(4)(nested(outer) + shared(outer)))

    (saved := build()).save("old.h5")
    assert tfinspect.restore("old.h5", model := build()).verdict == "right"
    assert agree(model, saved, np.ones((1, 4), "float32"))


def test_a_bare_layer_is_read_as_a_tree_of_objects():
    saved, layer, x = keras.layers.Dense(3), keras.layers.Dense(3), np.ones((1, 4), "float32")
    saved.build(x.shape)
    layer.build(x.shape)
    assert tfinspect.restore(tf.train.Checkpoint(saved).write("./old"), layer).verdict == "right"
    assert np.array_equal(layer(x), saved(x))


def test_a_vocabulary_that_its_layer_cannot_load_is_refused():
    def build(texts):
        vectorize = keras.layers.TextVectorization(max_tokens=8, output_mode="tf_idf", pad_to_max_tokens=True)
        vectorize.adapt(texts)
        return keras.Sequential([keras.Input((1,), dtype="string"), vectorize, keras.layers.Dense(4)])

    build(["a b", "c a", "d e"]).save("old.keras")
    kernel = (model := build(["x y", "y z"])).layers[1].kernel.numpy()
    with pytest.raises(tfinspect.RefusedError, match="refuses its saved values"):
        tfinspect.restore("old.keras", model)
    assert np.array_equal(model.layers[1].kernel, kernel)


def test_a_saved_model_with_functions_and_no_signature():
    def module(order):
        made = tf.Module()
        for name in order:
            setattr(made, name, tf.Variable(tf.random.normal([4, 4])))
        made.call = tf.function(lambda x: tf.tanh(x @ made.first) @ made.second, [tf.TensorSpec([None, 4])])
        return made

    saved, model, x = module(["first", "second"]), module(["second", "first"]), tf.ones([1, 4])
    tf.saved_model.save(saved, "exported", signatures={})
    assert tfinspect.restore("exported", model).verdict == "right"
    assert np.array_equal(model.call(x), saved.call(x))


@pytest.mark.parametrize("path", ["backbone.keras", "backbone.weights.h5"])
def test_an_application_under_a_new_head(path):
    options = {"weights": None, "include_top": False, "input_shape": (32, 32, 3), "alpha": 0.35}
    saved, backbone = randomize(keras.applications.MobileNetV2(**options)), keras.applications.MobileNetV2(**options)
    (saved.save if path.endswith(".keras") else saved.save_weights)(path)
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)]
    tfinspect.restore(path, keras.Sequential([keras.Input((32, 32, 3)), backbone, *head]))
    assert all(map(np.array_equal, backbone.get_weights(), saved.get_weights(), strict=True))


@pytest.mark.parametrize(("before", "after"), [((2, 2, 2), (3, 2, 2)), ((3, 3, 2), (2, 2, 2))])
def test_slim_units_keep_their_names(before, after):
    saved = save_slim_resnet("resnet_v1", before, 10, "./saved")
    save_slim_resnet("resnet_v1", after, 10, "./model")
    report = tfinspect.check("saved", "model.meta")
    assert report.verdict == ("fails" if sum(after) > sum(before) else "right")
    assert all(row.source == (row.name if row.name in saved else None) for row in report.variables)
    assert all(row.status != "ambiguous" for row in report.variables)
