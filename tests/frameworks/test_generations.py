"""Weights that two generations lay out differently are converted, which equal outputs prove, or refused by name."""

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

import tfinspect
from tests.data import CORPUS, needs_data
from tests.graphs import kinds, session_of, v1, variable
from tests.keras_nets import agrees, assert_repairs

pytestmark = pytest.mark.usefixtures("here")
SEQUENCES = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
layers = keras.layers


def saved_output(forward, x, with_graph=True):
    """Save a graph with random weights as `old`, and return its output."""
    outputs = []
    with session_of(lambda: outputs.append(forward(v1.placeholder_with_default(x, [None, *x.shape[1:]])))) as (
        session,
        saver,
    ):
        session.run(
            [
                each.assign(tf.random.normal(each.shape, 0.3, 0.3) ** (1 + (each.shape.rank == 1)))
                for each in v1.global_variables()
            ]
        )
        saver.save(session, "./old", write_meta_graph=with_graph)
        return session.run(outputs[0])


def head(x):
    return x @ variable(x.shape[-1], 2) + variable(2)


def looped(*cells):
    return lambda x: head(
        v1.nn.dynamic_rnn(legacy_cells.MultiRNNCell([cell() for cell in cells]), x, dtype=tf.float32)[0][:, -1]
    )


def unrolled(*cells):
    return lambda x: head(
        v1.nn.static_rnn(
            legacy_cells.MultiRNNCell([cell() for cell in cells]), tf.unstack(x, axis=1), dtype=tf.float32
        )[0][-1]
    )


def rewrite(*recurrent):
    return keras.Sequential([keras.Input((5, 3)), *recurrent, layers.Dense(2)])


CELLS = {
    "basic_lstm": (lambda: legacy_cells.BasicLSTMCell(4), lambda **options: layers.LSTM(4, **options)),
    "lstm": (lambda: legacy_cells.LSTMCell(4, forget_bias=0.25), lambda **options: layers.LSTM(4, **options)),
    "gru": (lambda: legacy_cells.GRUCell(4), lambda **options: layers.GRU(4, reset_after=False, **options)),
    "rnn": (lambda: legacy_cells.BasicRNNCell(4), lambda **options: layers.SimpleRNN(4, **options)),
}


@pytest.mark.parametrize("run", [looped, unrolled])
@pytest.mark.parametrize("kind", CELLS)
def test_two_stacked_fused_cells(kind, run):
    cell, layer = CELLS[kind]
    output = saved_output(run(cell, cell), SEQUENCES)
    assert_repairs("old", output, rewrite(layer(return_sequences=True), layer()), SEQUENCES)


def test_a_decoder_whose_input_goes_round_the_loop_too():
    def forward(x):
        cell = legacy_cells.BasicRNNCell(4)

        def step(time, given, state):
            return time + 1, x[:, tf.minimum(time + 1, 4)], cell(given, state)[1]

        start = (0, x[:, 0], cell.zero_state(tf.shape(x)[0], tf.float32))
        return head(v1.while_loop(lambda time, *_: time < 5, step, start)[2])

    assert_repairs("old", saved_output(forward, SEQUENCES), rewrite(layers.SimpleRNN(4)), SEQUENCES)


def test_bidirectional_lstm():
    def forward(x):
        states = v1.nn.bidirectional_dynamic_rnn(CELLS["lstm"][0](), CELLS["lstm"][0](), x, dtype=tf.float32)[1]
        return head(tf.concat([state.h for state in states], 1))

    assert_repairs("old", saved_output(forward, SEQUENCES), rewrite(layers.Bidirectional(layers.LSTM(4))), SEQUENCES)


@pytest.mark.parametrize(
    ("cell", "layer", "with_graph"),
    [
        (lambda: legacy_cells.LSTMCell(4, use_peepholes=True), lambda: layers.LSTM(4), True),
        (lambda: legacy_cells.BasicLSTMCell(4), lambda: layers.LSTM(4), False),  # its forget bias is in the graph
        (lambda: legacy_cells.GRUCell(4), lambda: layers.GRU(4), True),  # resets after the product, not before
    ],
)
def test_cells_that_cannot_be_converted_are_refused_by_name(cell, layer, with_graph):
    saved_output(looped(cell), SEQUENCES, with_graph)
    assert "layout" in kinds(tfinspect.check("old", rewrite(layer())))
    with pytest.raises(tfinspect.RefusedError, match=r"cell.* is laid out differently"):
        tfinspect.restore("old", rewrite(layer()))


def test_a_transposed_kernel_is_not_copied_because_it_is_square():
    saved_output(lambda x: tf.matmul(x, variable(3, 3), transpose_b=True), SEQUENCES[0])
    with pytest.raises(tfinspect.RefusedError, match="laid out differently"):
        tfinspect.restore("old", keras.Sequential([keras.Input((3,)), layers.Dense(3, use_bias=False)]))


def test_embedding_convolution_and_batch_norm():
    def forward(words):
        variance, mean, beta, gamma = (variable(6) for _ in range(4))
        x = tf.nn.conv1d(tf.nn.embedding_lookup(variable(9, 6), words), variable(3, 6, 6), 1, "SAME") + variable(6)
        return head(tf.reduce_mean(tf.nn.relu(tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3)), 1))

    words = np.int32([[1, 8, 3, 0]])
    hidden = [layers.Embedding(9, 6), layers.Conv1D(6, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()]
    model = keras.Sequential([keras.Input((4,)), *hidden, layers.GlobalAveragePooling1D(), layers.Dense(2)])
    assert_repairs("old", saved_output(forward, words), model, words)


@pytest.mark.parametrize("path", ["ckpt", "w.h5"])
def test_keras_2_recurrent_layers_into_keras_3(path):
    def build(library):
        made = library.layers
        recurrent = [
            made.Bidirectional(made.LSTM(4, return_sequences=True)),
            made.GRU(4, return_sequences=True),
            made.SimpleRNN(4),
        ]
        return library.Sequential(
            [library.Input((5, 3)), made.TimeDistributed(made.Dense(6)), *recurrent, made.Dense(2)]
        )

    (saved := build(tf_keras)).save_weights(path)
    assert_repairs(path, saved, build(keras), SEQUENCES)


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_cudnn_weights_convert_as_keras_2_converts_them(kind, gates):
    def build(library):
        return library.Sequential([library.Input((5, 3)), getattr(library.layers, kind)(4, name="memory")])

    shapes = {"kernel": (3, 4 * gates), "recurrent_kernel": (4, 4 * gates), "bias": (8 * gates,)}
    with h5py.File("w.h5", "w") as file:
        file.attrs.update(layer_names=["memory"], keras_version="2.2.4")
        file.create_group("memory").attrs["weight_names"] = [f"memory/{part}:0" for part in shapes]
        for part, shape in shapes.items():
            file[f"memory/memory/{part}:0"] = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    assert agrees("w.h5", stock := build(tf_keras)).verdict == "right"
    assert agrees("w.h5", build(keras)).verdict == "fails"
    assert_repairs("w.h5", stock, build(keras), SEQUENCES)


@needs_data
@pytest.mark.parametrize("file", ["simple_lstm_tf_keras_1_model.h5", "simple_lstm_tf_keras_1_weights.h5"])
def test_keras_1_lstm(file):
    def build(library):
        return library.Sequential([library.Input((1, 1)), library.layers.LSTM(50), library.layers.Dense(1)])

    path = str(CORPUS / "keras1-lstm" / file)
    assert agrees(path, stock := build(tf_keras)).verdict == "right"
    assert_repairs(path, stock, build(keras), np.float32([[[0.7]]]))


@needs_data
def test_real_tf1_lstm():
    model = keras.Sequential(
        [keras.Input((20, 1)), layers.Dense(10), layers.LSTM(10, return_sequences=True), layers.Dense(1)]
    )
    tfinspect.restore(CORPUS / "tf1-stock-lstm", model)
    x = np.random.default_rng(0).normal(size=(10, 20, 1)).astype(np.float32)
    with tf.Graph().as_default(), v1.Session() as session:
        prefix = str(CORPUS / "tf1-stock-lstm/stock.model")
        v1.train.import_meta_graph(f"{prefix}.meta").restore(session, prefix)
        expected = session.run("add_1:0", {"Placeholder:0": x})
    assert np.allclose(expected.ravel(), np.ravel(model(x)), atol=1e-4)


def test_rows_after_flattening_in_another_order_are_not_copied():
    def forward(x):
        return head(tf.reshape(tf.transpose(tf.nn.conv2d(x, variable(1, 1, 1, 2), 1, "SAME"), [0, 3, 1, 2]), [-1, 30]))

    saved_output(forward, SEQUENCES[..., None])
    model = keras.Sequential(
        [keras.Input((5, 3, 1)), layers.Conv2D(2, 1, use_bias=False), layers.Flatten(), layers.Dense(2)]
    )
    with pytest.raises(tfinspect.RefusedError, match="laid out differently"):
        tfinspect.restore("old", model)
