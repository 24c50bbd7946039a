"""Edits whose likeliest reading is not the true one. Each answer must be the true one or `ambiguous`."""

from itertools import pairwise

import keras
import numpy as np
import pytest
import tensorflow as tf
from tf_keras.src.layers.rnn import legacy_cells

import tfinspect
from tests.graphs import export, inputs, save, v1, variable
from tests.keras_nets import randomized

pytestmark = pytest.mark.usefixtures("here")


class Graphs:
    """Builds unnamed variables, and remembers the part that each plays."""

    def __init__(self):
        self.parts = {}

    def weight(self, part, *shape):
        made = variable(*shape)
        self.parts[made.op.name] = part, shape
        return made

    def dense(self, part, x, width, activation=tf.identity):
        return activation(x @ self.weight(f"{part}/w", x.shape[-1], width) + self.weight(f"{part}/b", width))

    def q_network(self, part):
        return self.dense(f"{part}2", self.dense(f"{part}1", inputs(), 8, tf.nn.relu), 3)

    def q_learning(self, with_target):
        online = self.q_network("online")
        error = tf.stop_gradient(self.q_network("target")) - online if with_target else online - inputs(3, "y")
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(tf.square(error)))

    def lookup(self, part):
        return tf.gather(self.weight(part, 10, 4), tf.zeros([2, 3], tf.int32) + tf.cast(inputs(3), tf.int32))

    def recurrent(self, part, state=None):
        x, known = self.lookup(part), len(v1.global_variables())
        with v1.variable_scope(None, "rnn"):
            result = v1.nn.dynamic_rnn(legacy_cells.BasicLSTMCell(5), x, initial_state=state, dtype=tf.float32)
        self.parts |= {each.op.name: (part, tuple(each.shape)) for each in v1.global_variables()[known:]}
        return result

    def translation(self, with_encoder):
        state = self.recurrent("encoder")[1] if with_encoder else legacy_cells.LSTMStateTuple(inputs(5), inputs(5))
        self.dense("head", self.recurrent("decoder", state)[0], 10)

    def word_vectors(self, sampled):
        x, kernel, bias = self.lookup("words")[:, 0], self.weight("w", 10, 4), self.weight("b", 10)
        if sampled:
            tf.nn.sampled_softmax_loss(kernel, bias, tf.zeros([2, 1], tf.int64), x, 3, 10)
        else:
            tf.matmul(x, kernel, transpose_b=True) + bias

    def heads(self, first):
        x = self.dense("trunk", inputs(), 8, tf.nn.relu)
        kinds = {"age": (1, tf.identity), "sex": (1, tf.sigmoid), "mood": (3, tf.nn.softmax)}
        kinds |= {} if first else {"place": (4, tf.nn.softmax)}
        outputs = [self.dense(part, self.dense(part * 2, x, 5, tf.nn.relu), *kinds[part]) for part in kinds]
        sum(tf.reduce_mean(tf.square(each - inputs(each.shape[-1]))) for each in outputs[:: 1 if first else -1])

    def gated_or_plain(self, first):
        x = self.dense("stem", inputs(), 6, tf.nn.relu)
        for part in ("one", "two") if first else ("two",):
            x = self.dense(f"{part}/gate", x, 6, tf.sigmoid) * self.dense(f"{part}/carry", x, 6, tf.nn.relu)
        for part in ("plain",) if first else ("plain", "added"):
            x = self.dense(part, x, 6, tf.nn.relu)
        self.dense("head", x, 3)

    def written_out_norms(self, before):
        def norm(part, x):
            return tf.nn.l2_normalize(x, -1) * self.weight(f"{part}/scale", 4) + self.weight(f"{part}/offset", 4)

        x = inputs()
        for part, activation in (("one", tf.nn.relu), ("two", tf.tanh), ("three", tf.nn.elu)):
            y = self.dense(part, norm(part, x) if before else x, 4, activation)
            x = x + y if before else norm(part, x + y)

    def shared_or_replaced(self, first):
        x = self.dense("stem", inputs(), 6, tf.nn.relu)
        kernel = self.weight("shared" if first else "added", 6, 6)
        for _ in range(1 + first):
            x = tf.tanh(x @ kernel)
        self.dense("head", x, 3)


@pytest.mark.parametrize(
    "name",
    ["q_learning", "translation", "word_vectors", "heads", "gated_or_plain", "written_out_norms", "shared_or_replaced"],
)
@pytest.mark.parametrize("forwards", [True, False])
def test_graphs(name, forwards):
    before, after = Graphs(), Graphs()
    save(lambda: getattr(before, name)(forwards))
    report = tfinspect.check("old", export(lambda: getattr(after, name)(not forwards)))
    keys = {part: key for key, part in before.parts.items()}
    answers = {row.name: row.source for row in report.variables if row.status != "ambiguous"}
    assert answers == {each: keys.get(after.parts[each]) for each in answers}


def dense_net(parts, depth=2, stem=4):
    x = first = keras.Input((stem,))
    for number in range(depth):
        y = parts(f"norm{number}", keras.layers.BatchNormalization())(x)
        x = keras.layers.Concatenate()([x, parts(f"grow{number}", keras.layers.Dense(2))(keras.layers.ReLU()(y))])
    x = keras.layers.ReLU()(parts("last_norm", keras.layers.BatchNormalization())(x))
    return keras.Model(first, parts("head", keras.layers.Dense(5))(x))


def normalized(parts, before):
    x = first = keras.Input((4,))
    for number in range(3):
        norm = parts(f"norm{number}", keras.layers.LayerNormalization())
        dense = parts(f"dense{number}", keras.layers.Dense(4, ("relu", "tanh", "elu")[number]))
        x = x + dense(norm(x)) if before else norm(x + dense(x))
    return keras.Model(first, x)


def in_a_block(parts, inline):
    class Block(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense, self.norm = (
                parts("dense", keras.layers.Dense(4)),
                parts("norm", keras.layers.LayerNormalization()),
            )

        def call(self, x):
            return self.norm(x + self.dense(x))

    first = keras.Input((4,))
    return keras.Model(first, parts("head", keras.layers.Dense(2))((Block().call if inline else Block())(first)))


def with_heads(parts, *names):
    sizes, first = {"age": 1, "sex": 2, "mood": 3, "place": 4}, keras.Input((6,))
    hidden = {name: parts(name * 2, keras.layers.Dense(5, "relu"))(first) for name in names}
    return keras.Model(first, [parts(name, keras.layers.Dense(sizes[name]))(hidden[name]) for name in names])


def with_side_input(parts, side):
    given = [keras.Input((8,)) for _ in range(1 + side)]
    x = keras.layers.Concatenate()([given[0], parts("side", keras.layers.Dense(6))(given[1])]) if side else given[0]
    return keras.Model(given, parts("head", keras.layers.Dense(1))(parts("hidden", keras.layers.Dense(6))(x)))


@pytest.mark.parametrize(
    ("build", "before", "after", "path"),
    [
        (dense_net, (2,), (3,), "m.keras"),
        (dense_net, (3,), (2,), "m.keras"),
        (dense_net, (2, 4), (2, 6), "m.keras"),
        (dense_net, (2,), (3,), "m.weights.h5"),
        (dense_net, (3,), (2,), "m.weights.h5"),
        (normalized, (False,), (True,), "m.keras"),
        (in_a_block, (False,), (True,), "m.keras"),
        (in_a_block, (True,), (False,), "m.keras"),
        (with_heads, ("age", "sex", "mood"), ("sex", "mood", "place"), "m.weights.h5"),
        (with_side_input, (False,), (True,), "m.weights.h5"),
    ],
)
def test_keras_models(build, before, after, path):
    old, new = {}, {}
    saved, model = randomized(build(old.setdefault, *before)), randomized(build(new.setdefault, *after))
    (saved.save if path.endswith(".keras") else saved.save_weights)(path)
    report = tfinspect.check(path, model)
    for part in old.keys() & new.keys():
        for mine, theirs in zip(new[part].weights, old[part].weights, strict=True):
            if mine.shape == theirs.shape:
                mine.assign(theirs)
    true = {each.name: each.holds for each in tfinspect.verify(path, model).variables}
    answers = {row.name: row.source for row in report.variables if row.status != "ambiguous"}
    assert answers == {name: true[name] for name in answers}


def test_a_narrower_layer_before_the_head_is_no_doubt():
    def build(*widths):
        hidden = [keras.layers.Dense(width, "relu") for width in widths]
        return keras.Sequential([keras.Input((12,)), *hidden, keras.layers.Dense(3, "softmax")])

    build(8).save("m.keras")
    statuses = [row.status for row in tfinspect.check("m.keras", build(8, 6)).variables]
    assert statuses == ["ok", "ok", "new", "new", "reshaped", "moved"]


def test_numbered_attributes_that_shifted():
    def build(*widths):
        layers = {f"fc{number}": tf.Module() for number in range(1, len(widths))}
        for layer, shape in zip(layers.values(), pairwise(widths), strict=True):
            layer.w, layer.b = tf.Variable(np.ones(shape)), tf.Variable(np.ones(shape[1]))
        return tf.train.Checkpoint(**layers)

    report = tfinspect.check(build(5, 6, 6, 3).write("old"), build(5, 5, 6, 6, 3))
    assert {row.status for row in report.variables if row.name.startswith(("fc2", "fc3"))} == {"ambiguous"}
