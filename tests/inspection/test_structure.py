"""`graph`. Each mistake is tested both ways: made, and cured."""

import shutil
import subprocess
from xml.etree import ElementTree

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
from tests.graphs import export, inputs, layer, net, scoped, v1, variable
from tests.keras_formats import each_keras_format
from tfinspect.formats.records import framed

pytestmark = pytest.mark.usefixtures("here")


def kinds_in(path):
    return [each.kind for each in tfinspect.graph(path).findings]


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


def towers(predict):
    def build():
        x, hidden, head = inputs(), layer(4, 5, "hidden"), layer(5, 4, "head")
        logits = head(tf.nn.dropout(tf.nn.relu(hidden(x)), 0.5))
        v1.train.AdamOptimizer().minimize(cross_entropy(logits, inputs(name="labels")))
        predict(head, lambda: tf.nn.relu(hidden(x)))

    return build


def gan(real):
    def build():
        fake, judge = layer(3, 4, "generator")(inputs(3, "noise")), layer(4, 1, "discriminator")
        v1.train.AdamOptimizer().minimize(judge(fake) - judge(inputs() if real else fake))

    return build


def beside(activation):
    def hidden(x):
        activation(x)
        return x

    return hidden


def repeated(build_one):
    return classifier(after=lambda logits: [build_one(logits, step) for step in range(8)])


def batch_accuracy(logits, labels):
    return tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))


def picked(probabilities, weights=lambda labels: labels):
    return lambda logits, labels: -tf.math.log(tf.reduce_sum(weights(labels) * probabilities(logits), 1))


def along_axis(guard):
    return lambda logits, _: tf.math.log(guard(tf.nn.softmax(tf.reshape(logits, [-1, 2, 2]), axis=1)))


def on_one_input(labels):
    def build():
        x, targets = inputs(), {name: inputs(3, name) for name in sorted(set(labels))}
        for name in labels:
            v1.train.AdamOptimizer().minimize(cross_entropy(layer(4, 3, "head")(x), targets[name]))

    return build


def old_dropout(keep):
    return lambda x: tf.nn.relu(x) / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


MISTAKES = [
    ("fixed_dropout", towers(lambda head, hidden: None), towers(lambda head, hidden: head(hidden()))),
    (
        "fixed_dropout",
        towers(lambda head, hidden: head(tf.nn.dropout(hidden(), 0.5))),
        towers(lambda head, hidden: head(tf.nn.dropout(hidden(), tf.constant(0.0)))),
    ),
    (
        "fixed_dropout",
        classifier(hidden=dropped(lambda: 1 - tf.constant(0.9))),
        classifier(hidden=dropped(lambda: 1 - tf.constant(1.0))),
    ),
    ("fixed_dropout", classifier(hidden=old_dropout(0.5)), classifier(hidden=old_dropout(1.0))),
    (
        "piled_up",
        repeated(lambda logits, step: tf.nn.leaky_relu(logits, 0.1)),
        repeated(lambda logits, step: tf.nn.leaky_relu(logits, step / 10)),
    ),
    (
        "piled_up",
        repeated(lambda logits, step: batch_accuracy(logits, np.arange(step + 2) % 4)),
        repeated(lambda logits, step: batch_accuracy(logits, step)),
    ),
    (
        "piled_up",
        repeated(lambda logits, step: cross_entropy(logits, np.roll(np.eye(4, 4, step, "float32"), 1))),
        repeated(lambda logits, step: logits[step]),
    ),
    ("stacked_linear", gan(real=False), gan(real=True)),
    ("stacked_linear", classifier(hidden=beside(tf.nn.relu)), classifier(hidden=lambda x: x + tf.nn.relu(x))),
    ("stacked_linear", classifier(hidden=beside(tf.tanh)), classifier(hidden=beside(tf.nn.softmax))),
    ("log_of_softmax", classifier(picked(tf.nn.softmax)), classifier(picked(lambda x: tf.nn.softmax(x) + 1e-8))),
    (
        "log_of_softmax",
        classifier(picked(tf.nn.softmax, lambda labels: tf.one_hot(tf.argmax(labels, 1), 4))),
        classifier(picked(tf.nn.softmax, lambda _: tf.constant([1.0, 2, 3, 4]))),
    ),
    (
        "log_of_softmax",
        classifier(lambda logits, _: tf.math.log(tf.nn.softmax(logits)[:, 0])),
        classifier(lambda logits, _: tf.math.log(tf.reduce_max(tf.nn.softmax(logits), 1))),
    ),
    ("log_of_softmax", classifier(along_axis(tf.identity)), classifier(along_axis(lambda p: tf.maximum(p, 1e-8)))),
    (
        "softmax_twice",
        classifier(lambda logits, labels: tf.nn.sigmoid_cross_entropy_with_logits(labels, tf.nn.softmax(logits))),
        classifier(lambda logits, labels: tf.math.log1p(tf.nn.softmax(logits))),
    ),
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


def test_a_model_built_twice_on_one_input_differs_from_two_heads():
    assert "built_twice" in kinds_in(export(on_one_input(["y", "y"])))
    assert "built_twice" not in kinds_in(export(on_one_input(["colour", "size"])))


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
    assert "[?,4] Dense(units=4, activation=relu) hidden: kernel[4,4], bias[4]" in words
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


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("mistaken", ["first", "second", None])
@each_keras_format
def test_each_keras_head_has_its_own_loss(saving, by_name, mistaken):
    library, save = saving.library, saving.save
    x = library.Input((4,))
    heads = {"first": "softmax", "plain": None, "second": "softmax"}
    model = library.Model(x, [library.layers.Dense(3, each, name=name)(x) for name, each in heads.items()])
    losses = {name: library.losses.CategoricalCrossentropy(from_logits=name in (mistaken, "plain")) for name in heads}
    model.compile("adam", losses if by_name else list(losses.values()))
    assert [each.place for each in tfinspect.graph(save(model)).findings] == [mistaken] * bool(mistaken)


@pytest.mark.parametrize(
    ("inside", "outside", "rate"),
    [({"training": True}, {}, 0.5), ({}, {"training": True}, 0.5), ({}, {}, 0.5), ({"training": True}, {}, 0.0)],
)
@each_keras_format
def test_dropout_in_a_nested_keras_model(saving, inside, outside, rate):
    library, save = saving.library, saving.save
    x, y = library.Input((64,)), library.Input((64,))
    inner = library.Model(x, library.layers.Dropout(rate, name="drop")(x, **inside), name="inner")
    model = library.Model(y, library.layers.Dense(2, name="head")(inner(y, **outside)))
    is_random = not np.array_equal(*(model(np.ones((8, 64), "float32")) for _ in range(2)))
    assert [each.place for each in tfinspect.graph(save(model)).findings] == ["inner/drop"] * is_random


@each_keras_format
def test_a_keras_gan_is_two_networks(saving):
    library, save = saving.library, saving.save

    def network(name, *widths):
        stack = [library.layers.Dense(width, name=f"{name}{width}") for width in widths[1:]]
        return library.Sequential([library.Input(widths[:1]), *stack], name=name)

    assert kinds_in(save(library.Sequential([library.Input((3,)), network("g", 3, 4), network("d", 4, 1)]))) == []
    assert kinds_in(save(library.Sequential([library.Input((3,)), network("g", 3, 4, 1)]))) == ["stacked_linear"]


@each_keras_format
def test_every_keras_layer_can_be_followed(saving, cli):
    library, save = saving.library, saving.save
    layers = library.layers
    inner = library.Sequential([library.Input((4,)), layers.Dropout(0.1), layers.Flatten()], name="inner")
    path = save(
        library.Sequential([library.Input((4,)), layers.Dense(4, "relu"), inner, layers.ReLU(), layers.Dense(2)])
    )
    for name, around in {
        "dropout": ["dense", "inner/flatten"],
        "inner/flatten": ["inner/dropout", "re_lu"],
        "inner": ["dense", "re_lu"],
        "dense_1": ["re_lu"],
    }.items():
        near = tfinspect.follow(path, name, depth=1)
        assert [each.name for _, each in (*near.producers, *near.consumers)] == around
    assert "Did you mean" in cli("graph", path, "--node", "inner/dropuot").err


def test_a_scope_can_be_followed(cli):
    path = export(classifier(hidden=dropped(lambda: 0.5)))
    near = tfinspect.follow(path, "dropout", depth=1)
    assert [each.name for _, each in near.producers] == ["Relu"] and "MatMul" in [each.op for _, each in near.consumers]
    assert "kernel may be head/kernel, hidden/kernel" in cli("graph", path, "--node", "kernel").words


@pytest.mark.parametrize("more", [(), ("--json",), ("--dot", "-"), ("--compare", "new.meta")])
def test_a_filter_that_matches_nothing_is_an_error(cli, more):
    path = export(classifier())
    result = cli("graph", path, "--match", "absent", *more)
    assert (result.status, result.out) == (2, "") and "'absent' matches no" in result.words
    assert cli("graph", path, "--match", "head", *more).status == 0


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("name", ['a"]; b [label="c', "back\\N\\", "<b>&amp;<x>", "two\nlines", "{a|é}"])
def test_graphviz_draws_names_as_text(cli, name):
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "relu", name=name)]).save("model.keras")
    source = cli("graph", "model.keras", "--dot", "-").out
    drawn = subprocess.run(["dot", "-Tsvg"], input=source.encode(), capture_output=True, check=True)
    picture = ElementTree.fromstring(drawn.stdout)
    shown = name.replace("\n", "\\n")
    texts = [each.text for each in picture.findall(".//{*}text")]
    assert texts[0] == "Input" and "Dense(units=3, activation=relu)" in texts
    assert {f"{shown}/kernel [4,3]", f"{shown}/bias [3]"} <= set(texts)
    assert [each.findtext("{*}title") for each in picture.findall(".//{*}g[@class='edge']")] == ["n0->n1"]


@pytest.mark.parametrize("more", [(), ("--all",), ("--node", "Softmax", "--depth", "60"), ("--compare", "new.meta")])
def test_long_names_stay_within_80_columns(cli, more):
    export(classifier())
    mistaken = classifier(logarithm(tf.identity), names=("a" * 90, None))
    lines = cli("graph", export(scoped("scope/" * 20 + "b" * 100, mistaken), "c" * 99), *more).out.splitlines()
    assert lines and max(map(len, lines)) <= 80


def test_a_logged_graph_may_have_ops_that_are_not_tensorflows(tmp_path):
    logged = GraphDef(node=[{"name": "x", "op": "IO Node"}, {"name": "y", "op": "aten::relu", "input": ["x", "w"]}])
    path = tmp_path / "events.out.tfevents.1.host"
    path.write_bytes(framed(Event(wall_time=1, graph_def=logged.SerializeToString()).SerializeToString()))
    assert tfinspect.graph(path).op_counts == {"IO Node": 1, "aten::relu": 1}
