"""`graph` shows enough to write a model again. The real models are the oracle for names, shapes and counts."""

import warnings

import keras
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

import tfinspect
from tests.data import corpus_with
from tests.graphs import export, inputs, layer, session_of, v1, variable
from tests.keras_formats import each_keras_format

pytestmark = pytest.mark.usefixtures("here")


def major(path):
    return [each for each in tfinspect.graph(path).layers if not each.is_minor]


def sequence_model(library):
    layers, x = library.layers, library.Input((6,), dtype="int32", name="tokens")
    y = layers.Conv1D(8, 3, strides=2, padding="same", name="conv")(layers.Embedding(20, 8, name="embed")(x))
    y = layers.LayerNormalization(epsilon=1e-5, name="norm")(layers.PReLU(name="prelu")(y))
    y = layers.MultiHeadAttention(2, 4, name="attend")(y, y)
    y = layers.LSTM(5, return_sequences=True, name="lstm")(y)
    y = layers.GRU(4, return_sequences=True, name="gru")(y)
    return library.Model(x, layers.Dense(3, name="head")(layers.SimpleRNN(7, name="rnn")(y)))


USUAL_NAMES = "Embedding Conv1D PReLU LayerNormalization MultiHeadAttention LSTM GRU SimpleRNN Dense".split()


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_saved_model_has_the_layers_that_made_it(library):
    model = sequence_model(library)
    with warnings.catch_warnings(action="ignore"):
        model.export("exported") if library is keras else model.save("exported")
    layers = [each for each in major("exported") if each.variables]
    assert [each.op for each in layers] == USUAL_NAMES
    assert [each.name for each in layers] == [each.name for each in model.layers[1:]]
    assert layers[1].settings == {"filters": "8", "kernel_size": "3", "strides": "2", "padding": "same"}
    assert [each.settings["units"] for each in layers[5:]] == ["5", "4", "7", "3"]
    assert [layers[number].shape for number in (0, 1, 3, 4, 8)] == [(-1, 6, 8), *[(-1, 3, 8)] * 3, (-1, 3)]
    assert tfinspect.graph("exported").parameters == tfinspect.ls("exported").parameters == model.count_params()


@each_keras_format
@pytest.mark.parametrize("application", [None, "MobileNetV2", "InceptionV3"])
def test_a_keras_file_has_each_layers_class_and_shape(saving, application):
    library = saving.library
    options = {"weights": None, "input_shape": (96, 96, 3)}
    model = getattr(library.applications, application)(**options) if application else sequence_model(library)
    found = {each.name: (each.op, each.shape) for each in tfinspect.graph(saving.save(model)).layers}
    for each in model.layers[1:]:
        assert found[each.name] == (type(each).__name__, (-1, *each.output.shape[1:]))


@pytest.mark.parametrize("unrolled", [False, True])
@pytest.mark.parametrize(("cell", "name"), [("LSTMCell", "LSTM"), ("GRUCell", "GRU"), ("BasicRNNCell", "SimpleRNN")])
def test_tensorflow_1_cells(cell, name, unrolled):
    def build():
        x = v1.placeholder(tf.float32, [2, 4, 3])
        cells = legacy_cells.MultiRNNCell([getattr(legacy_cells, cell)(units) for units in (5, 6)])
        run, given = (v1.nn.static_rnn, tf.unstack(x, axis=1)) if unrolled else (v1.nn.dynamic_rnn, x)
        outputs, _ = run(cells, given, dtype=tf.float32)
        layer(6, 2)(outputs[-1] if unrolled else outputs[:, -1])

    layers = [(each.op, each.settings["units"]) for each in major(export(build)) if each.variables]
    assert layers == [(name, "5"), (name, "6"), ("Dense", "2")]


def test_preprocessing_settings_and_outputs(cli):
    def build():
        x = v1.placeholder(tf.float32, [None, 8, 8, 3], "x") / 127.5 - 1
        x = tf.nn.conv2d(x, variable(3, 3, 3, 4, name="conv/kernel"), 2, "SAME", name="first")
        x = tf.cond(v1.placeholder(tf.bool, [], "training"), lambda: tf.nn.dropout(x, 0.5), lambda: x)
        x = tf.reshape(x, [-1, 64])
        mean, variance = tf.nn.moments(x, [1], keepdims=True)
        x = tf.nn.batch_normalization(x, mean, variance, variable(64, name="ln/b"), variable(64, name="ln/g"), 1e-12)
        logits = layer(64, 3, "head")(x)
        tf.nn.softmax(logits, name="probs")
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(inputs(3, "y"), logits), name="loss")
        v1.train.AdamOptimizer().minimize(loss, v1.train.get_or_create_global_step())

    v1.disable_control_flow_v2()
    try:
        structure = tfinspect.graph(export(build))
    finally:
        v1.enable_control_flow_v2()
    assert [[each.name for each in side] for side in (structure.outputs, structure.losses)] == [["probs"], ["loss"]]
    words = cli("graph", "new.meta").words
    for text in ("Div(y=127.5)", "Sub(y=1.0)", "[?,4,4,4] Conv2D(filters=4, kernel_size=3, strides=2, padding=same)"):
        assert text in words
    assert "LayerNormalization(epsilon=1e-12)" in words
    assert tfinspect.follow("new.meta", "first").settings["strides"] == "[1,2,2,1]"


def test_shapes_that_a_graph_does_not_record():
    tensors = []

    def build():
        x = tf.reshape(v1.placeholder(tf.float32, [None, 330]), [-1, 11, 10, 3])
        tensors.append(tf.nn.conv2d(x, variable(3, 2, 3, 4), [2, 1], "VALID", name="a"))
        tensors.append(v1.nn.depthwise_conv2d_native(tensors[-1], variable(3, 3, 4, 2), [1, 2, 2, 1], "SAME", name="b"))
        tensors.append(tf.nn.max_pool2d(tf.concat([tensors[-1]] * 2, 3), 2, 2, "SAME", name="c"))
        tensors.append(tf.matmul(tf.reduce_mean(tensors[-1], [1, 2]), variable(5, 16), transpose_b=True, name="d"))

    with session_of(build) as (session, _):
        tf.io.write_graph(session.graph, ".", "graph.pb", as_text=False)
    found = {each.name: each.shape for each in tfinspect.graph("graph.pb").layers}
    assert [found[each.op.name] for each in tensors] == [(-1, *each.shape[1:]) for each in tensors]


@each_keras_format
def test_every_input_of_a_wide_concatenation(saving, cli):
    library = saving.library
    layers, x = library.layers, library.Input((4,))
    joined = layers.Concatenate()([layers.Dense(number + 1)(x) for number in range(6)])
    path = saving.save(library.Model(x, layers.Dense(1)(joined)))
    assert "[?,21] Concatenate from 2, 3, 4, 5, 6, 7" in cli("graph", path).words


def test_a_config_that_cannot_be_followed_says_so():
    import h5py

    layers = tf_keras.layers
    x = tf_keras.Input((6, 6, 2))
    tf_keras.Model(x, layers.SeparableConv2D(3, 3, name="sep")(x)).save("model.h5")
    with h5py.File("model.h5", "r+") as file:  # as a model that is built twice in one graph names its weights
        group = file["model_weights/sep"]
        group.move("sep", "sep_1")
        group.attrs["weight_names"] = [name.replace("sep/", "sep_1/") for name in group.attrs["weight_names"]]
    assert [each.op for each in tfinspect.graph("model.h5").layers] == ["Input", "SeparableConv2D"]
    with h5py.File("model.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('[["sep"', '[["absent"')
    with pytest.raises(tfinspect.InputError, match=r"config that cannot be followed \(KeyError: 'absent'"):
        tfinspect.graph("model.h5")


@corpus_with("graph")
def test_real_graphs_count_the_parameters_that_ls_does(item, truth):
    structure = tfinspect.graph(item / truth["graph"])
    assert not any("PartitionedCall/" in each.name for each in structure.layers)
    if truth.get("tensors") and "checkpoint" in truth:
        assert structure.parameters == tfinspect.ls(item / truth["checkpoint"]).parameters
