"""`graph`. Each mistake is tested both ways: made, and cured."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef

import tfinspect
from tests.data import corpus_with
from tests.generator.graphs import Built
from tests.generator.specs import Spec, draw_pair
from tests.graphs import export, inputs, layer, net, v1, variable
from tfinspect.formats.records import framed

pytestmark = pytest.mark.usefixtures("here")


def classifier(loss=None, hidden=tf.nn.relu, names=("hidden", "head"), after=lambda logits: None):
    def build():
        logits = layer(4, 4, names[1])(hidden(layer(4, 4, names[0])(inputs())))
        v1.train.AdamOptimizer().minimize(tf.reduce_mean((loss or cross_entropy)(logits, inputs(name="labels"))))
        return after(logits)

    return build


def cross_entropy(logits, labels):
    return tf.nn.softmax_cross_entropy_with_logits(labels, logits)


def logarithm(guard):
    return lambda logits, labels: -labels * tf.math.log(guard(tf.nn.softmax(logits)))


def accuracy(times):
    def build(logits):
        for _ in range(times):
            tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), 0), tf.float32))

    return build


def decay(times):
    def build(_):
        rate = v1.Variable(0.1, trainable=False, name="rate")
        for step in range(times):
            rate.assign(0.1 / (step + 1))

    return build


def dropped(rate):
    return lambda x: tf.nn.dropout(tf.nn.relu(x), rate())


def switched(x):
    return tf.cond(v1.placeholder(tf.bool, []), lambda: tf.nn.dropout(tf.nn.relu(x), 0.5), lambda: tf.nn.relu(x))


def in_scopes(*scopes):
    def build():
        for scope in scopes:
            with tf.name_scope(scope):
                layer(5, 2, "head")(tf.nn.relu(layer(4, 5, "hidden")(inputs())))

    return build


MISTAKES = [
    ("generated_names", classifier(names=(None, None)), classifier()),
    ("built_twice", in_scopes("net", "net"), in_scopes("online", "target")),
    ("piled_up", classifier(after=accuracy(20)), classifier(after=accuracy(2))),
    ("piled_up", classifier(after=decay(20)), classifier(after=decay(1))),
    (
        "log_of_softmax",
        classifier(logarithm(tf.identity)),
        classifier(logarithm(lambda p: tf.clip_by_value(p, 1e-10, 1))),
    ),
    (
        "softmax_twice",
        classifier(lambda logits, labels: cross_entropy(tf.nn.softmax(logits), labels)),
        classifier(after=lambda logits: [tf.nn.softmax(logits)]),
    ),
    ("stacked_linear", classifier(hidden=tf.identity), classifier(hidden=lambda x: tf.maximum(x, 0.1 * x))),
    (
        "fixed_dropout",
        classifier(hidden=dropped(lambda: 0.5)),
        classifier(hidden=dropped(lambda: v1.placeholder_with_default(0.0, []))),
    ),
    ("fixed_dropout", classifier(hidden=dropped(lambda: 0.5)), classifier(hidden=switched)),
    (
        "no_gradient",
        classifier(after=lambda _: variable(9, name="spare")),
        classifier(after=lambda _: variable(9, name="spare", trainable=False)),
    ),
    (
        "not_saved",
        classifier(after=lambda _: v1.train.Saver(v1.trainable_variables()[:2])),
        classifier(after=lambda _: v1.train.Saver(v1.trainable_variables())),
    ),
    (
        "huge_constant",
        classifier(after=lambda _: tf.constant(np.arange(5e5))),
        classifier(after=lambda _: tf.zeros([10**7])),
    ),
]


@pytest.mark.parametrize(("kind", "mistaken", "cured"), MISTAKES, ids=[each[0] for each in MISTAKES])
def test_mistake(kind, mistaken, cured):
    found = {each.kind for each in tfinspect.graph(export(mistaken)).findings}
    assert found == {kind, *["generated_names"] * (kind == "built_twice")}
    assert tfinspect.graph(export(cured)).findings == ()


@pytest.mark.parametrize("seed", range(8))
def test_no_false_alarms_in_each_family(seed):
    built = Built(Spec(draw_pair(seed).saved.blocks, naming="renamed", dropout=True, monitored=True), "")
    with built.graph.as_default():
        built.saver.export_meta_graph("model.meta")
    assert {each.kind for each in tfinspect.graph("model.meta").findings} <= {"stacked_linear"}


@corpus_with("nodes")
def test_real_graphs(item, truth, cli):
    assert cli("graph", item / truth["graph"], "--json").json["nodes"] == truth["nodes"]
    assert cli("graph", item / truth["graph"]).status in (0, 1)


def test_layers_inputs_and_clutter(cli):
    words = cli("graph", export(classifier())).words
    assert "inputs x[?,4] and labels[?,4]" in words and "40 parameters" in words
    assert "MatMul Relu [?,4] hidden/kernel[4,4], hidden/bias[4]" in words
    assert "Folded away" in words and "Adam_1" not in words


def test_follow_compare_and_dot(cli):
    near = tfinspect.follow(export(net()), "Relu", depth=1)
    assert [each.op for _, each in (*near.producers, *near.consumers)] == ["AddV2", "MatMul"]
    diff = tfinspect.compare_graphs("new.meta", export(net(order=(1, 0, 2), classes=5), "edited.meta"))
    assert (diff.renamed["Variable"], diff.reshaped["Variable_4"]) == ("Variable_2", ((4, 3), (4, 5)))
    assert cli("graph", "new.meta", "--dot", "-").out.count("->") == 7
    assert "never modified" in cli("graph", "new.meta", "--dot", "new.meta", "--force").err


def test_keras_file():
    x = keras.Input((4,))
    hidden = keras.layers.Dropout(0.5)(keras.layers.Dense(5, name="hidden")(x), training=True)
    model = keras.Model(x, keras.layers.Dense(3, "softmax", name="head")(hidden))
    model.compile("adam", keras.losses.CategoricalCrossentropy(from_logits=True))
    model.save("model.keras")
    structure = tfinspect.graph("model.keras")
    assert structure.parameters == 43
    assert [each.kind for each in structure.findings] == ["stacked_linear", "softmax_twice", "fixed_dropout"]


def test_a_logged_graph_may_have_ops_that_are_not_tensorflows(tmp_path):
    logged = GraphDef(node=[{"name": "x", "op": "IO Node"}, {"name": "y", "op": "aten::relu", "input": ["x", "w"]}])
    path = tmp_path / "events.out.tfevents.1.host"
    path.write_bytes(framed(Event(wall_time=1, graph_def=logged.SerializeToString()).SerializeToString()))
    assert tfinspect.graph(path).op_counts == {"IO Node": 1, "aten::relu": 1}
