"""Weights that fit, yet mean something else. Each repair is judged by the saved model's outputs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfinspect
from tests.graphs import v1
from tests.sweeps.promises import randomize

pytestmark = pytest.mark.usefixtures("here")
random = np.random.default_rng(0)
IMAGES = random.normal(size=(2, 4, 4, 3)).astype("float32")


def rearranged(report):
    return [row.name for row in report.variables if row.status == "rearranged" and row.role == "weight"]


def assert_keras_repair(saved, build, x, path="old.keras"):
    saved.save(path)

    report = tfinspect.check(path, build())
    assert report.verdict != "right" and rearranged(report)
    tfinspect.restore(path, restored := build())
    (loaded := build()).load_weights(tfinspect.fix(path, build(), "out.weights.h5").path)
    assert np.allclose(restored(x), saved(x), atol=1e-5) and np.allclose(loaded(x), saved(x), atol=1e-5)
    assert tfinspect.verify(path, restored)
    return report


TAILS = {
    "convolution": lambda layers: [layers.Conv2D(2, 2, name="head")],
    "norm": lambda layers: [layers.BatchNormalization(name="norm"), layers.ReLU(), layers.Conv2D(2, 1, name="head")],
    "separable": lambda layers: [layers.SeparableConv2D(2, 2, name="head")],
    "pooled": lambda layers: [layers.GlobalAveragePooling2D(), layers.Dense(2, name="head")],
    "flattened": lambda layers: [layers.MaxPooling2D(), layers.Flatten(), layers.Dense(2, name="head")],
    "transposed": lambda layers: [layers.Conv2DTranspose(2, 2, name="head")],
}


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize(("library", "path"), [(keras, "old.keras"), (tf_keras, "old.h5")], ids=["keras", "tf_keras"])
def test_concatenation_in_another_order(library, path, tail):
    def build(order):
        x = library.Input((4, 4, 3))
        branches = {"x": x, **{name: library.layers.Conv2D(n, 1, name=name)(x) for name, n in (("a", 2), ("b", 5))}}
        y = library.layers.Concatenate()([branches[name] for name in order])
        for layer in TAILS[tail](library.layers):
            y = layer(y)
        return library.Model(x, y)

    assert_keras_repair(randomize(build("axb")), lambda: build("bax"), IMAGES, path)


def test_the_same_order_and_another_axis_need_nothing():
    def build(order):
        x = keras.Input((3, 4))
        parts = {name: keras.layers.Dense(4, name=name)(x) for name in "ab"}
        return keras.Model(
            x, keras.layers.Dense(2, name="head")(keras.layers.Concatenate(1)([parts[n] for n in order]))
        )

    build("ab").save("old.keras")
    assert not rearranged(tfinspect.check("old.keras", build("ab")))
    assert not rearranged(tfinspect.check("old.keras", build("ba")))


def test_flattened_operands_of_unknown_size_are_refused():
    def build(order):
        x = keras.Input((4, 4, 3))
        parts = {
            name: keras.layers.Flatten()(keras.layers.Conv2D(2, size, name=name)(x))
            for name, size in (("a", 1), ("b", 3))
        }
        return keras.Model(x, keras.layers.Dense(2, name="head")(keras.layers.Concatenate()([parts[n] for n in order])))

    build("ab").save("old.keras")
    assert rearranged(report := tfinspect.check("old.keras", build("ba"))) == ["head/kernel"] and not report.command
    with pytest.raises(tfinspect.RefusedError, match="concatenated in another order"):
        tfinspect.restore("old.keras", build("ba"))


def test_slots_are_permuted_with_their_weight():
    def build(order):
        x = keras.Input((4,))
        parts = {name: keras.layers.Dense(width, name=name)(x) for name, width in (("a", 2), ("b", 3))}
        model = keras.Model(
            x, keras.layers.Dense(2, name="head")(keras.layers.Concatenate()([parts[n] for n in order]))
        )
        model.compile("adam", "mse", run_eagerly=True)
        model.train_on_batch(IMAGES[0, :, :, 0], np.ones((4, 2)))
        return model

    (saved := build("ab")).save("old.keras")
    tfinspect.restore("old.keras", model := build("ba"))
    for each in (saved, model):
        each.train_on_batch(IMAGES[1, :, :, 0], np.zeros((4, 2)))
    assert np.allclose(model(IMAGES[0, 0].T), saved(IMAGES[0, 0].T), atol=1e-6)


@pytest.mark.parametrize("first", [False, True])
def test_flattening_in_another_order(first):
    def build(channels_first):
        moved = [keras.layers.Permute((3, 1, 2))] if channels_first else []
        layers = [
            keras.layers.Conv2D(5, 2, name="conv"),
            *moved,
            keras.layers.Flatten(),
            keras.layers.Dense(2, name="head"),
        ]
        return keras.Sequential([keras.Input((4, 4, 3)), *layers])

    assert_keras_repair(randomize(build(first)), lambda: build(not first), IMAGES)


@pytest.mark.parametrize("mode", ["int", "multi_hot"])
@pytest.mark.parametrize("adapts", [False, True])
def test_a_keras_vocabulary_in_another_order(mode, adapts):
    def build(words):
        lookup = keras.layers.StringLookup(vocabulary=None if adapts else words, output_mode=mode, name="words")
        if adapts:
            lookup.adapt([word for times, word in enumerate(reversed(words), 1) for _ in range(times)])
        layer = keras.layers.Embedding(6, 2, name="rows") if mode == "int" else keras.layers.Dense(2, name="rows")
        return keras.Sequential([keras.Input((1,), dtype="string"), lookup, layer])

    x = tf.constant([["cat"], ["dog"], ["eel"], ["fox"]])
    report = assert_keras_repair(randomize(build(["cat", "dog", "eel"])), lambda: build(["eel", "cat", "dog"]), x)
    assert report.verdict == "wrong"


def assert_graph_repair(build_saved, build, x):
    with tf.Graph().as_default(), v1.Session() as session:
        placeholder, output = build_saved()
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        expected = session.run(output, {placeholder: x})
        v1.train.Saver().save(session, "./old")
    with tf.Graph().as_default(), v1.Session() as session:
        placeholder, output = build()
        session.run(v1.tables_initializer())
        (saver := v1.train.Saver()).export_meta_graph("new.meta")
        report = tfinspect.check("old", "new.meta")
        assert report.verdict == "wrong" and rearranged(report)
        saver.restore(session, tfinspect.fix("old", "new.meta", "out/").path)
        assert np.allclose(session.run(output, {placeholder: x}), expected, atol=1e-5)
        assert tfinspect.verify("old", session)


@pytest.mark.parametrize("width", [3, 5])
def test_a_kernel_that_is_used_transposed(width):
    def build(transposed):
        x = v1.placeholder(tf.float32, [None, 3])
        kernel = v1.get_variable("w", [width, 3] if transposed else [3, width])
        return x, tf.matmul(x, kernel, transpose_b=transposed)

    assert_graph_repair(lambda: build(False), lambda: build(True), IMAGES[0, 0])


def test_unnamed_operands_in_a_graph():
    def build(step):
        x = v1.placeholder(tf.float32, [None, 3])
        parts = [tf.tanh(x @ v1.Variable(tf.random.normal([3, width]))) for width in (2, 5)]
        return x, tf.concat(parts[::step], 1) @ v1.Variable(tf.random.normal([7, 4]))

    assert_graph_repair(lambda: build(1), lambda: build(-1), IMAGES[0, 0])


@pytest.mark.parametrize(("before", "after"), [(4, 7), (1, 3), (3, 1)])
def test_an_embedding_in_another_number_of_mod_shards(before, after):
    def build(shards):
        ids = v1.placeholder(tf.int32, [None])
        rows = v1.get_variable("rows", [30, 2], partitioner=v1.fixed_size_partitioner(shards))
        return ids, v1.nn.embedding_lookup(rows, ids)

    assert_graph_repair(lambda: build(before), lambda: build(after), np.arange(30))


def test_a_feature_columns_vocabulary_in_another_order():
    def build(words):
        x = v1.placeholder(tf.string, [None, 1], "x")
        column = tf.feature_column.categorical_column_with_vocabulary_list("c", words)
        return x, v1.feature_column.input_layer({"c": x}, [tf.feature_column.embedding_column(column, 4)])

    assert_graph_repair(lambda: build(["a", "b", "c"]), lambda: build(["c", "a", "b"]), [["a"], ["b"], ["c"]])
