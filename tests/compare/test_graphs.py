"""`graph --compare`. Each difference is tested both ways: found, and not found under other names and with training."""

import numpy as np
import pytest
import tensorflow as tf

import tfinspect
from tests.generator.graphs import Built
from tests.generator.specs import Spec, draw_pair
from tests.graphs import export, inputs, layer, net, scoped, v1, variable
from tests.keras_formats import each_keras_format

pytestmark = pytest.mark.usefixtures("here")


def compared(old, new):
    return tfinspect.compare_graphs(export(old, "a.meta"), export(new, "b.meta"))


def edits(diff):
    return [(each.op, each.what, each.old, each.new) for each in diff.changes]


def around(edit, value, trained=False):
    def build():
        x = inputs()
        loss = tf.reduce_mean(edit(tf.nn.relu(layer(4, 4, "hidden")(x), name="h"), x, value))
        if trained:
            step = v1.train.get_or_create_global_step()
            optimizer = v1.train.AdamOptimizer(v1.train.exponential_decay(0.1, step, 10, 0.5))
            pairs = [(tf.clip_by_norm(g, 1.0), w) for g, w in optimizer.compute_gradients(loss) if g is not None]
            optimizer.apply_gradients(pairs, step)
            v1.train.ExponentialMovingAverage(0.9).apply(v1.trainable_variables())
            v1.summary.scalar("loss", loss)
            v1.summary.histogram("weights", tf.abs(v1.trainable_variables()[0]))
            v1.global_variables_initializer()
            v1.report_uninitialized_variables().mark_used()

    return build


def convolved(h, stride=1, padding="SAME"):
    return tf.nn.conv2d(tf.reshape(h, [-1, 2, 2, 1]), variable(1, 1, 1, 2), stride, padding)


def tied(h, _, shared):
    first = variable(4, 4)
    return tf.tanh(h @ first) @ (first if shared else variable(4, 4))


def branched(h, x, limit, order=1):
    return tf.cond(tf.reduce_sum(x) > limit, *[lambda: h * 2, lambda: h + 2][::order])


def looped(h, _, times):
    return tf.while_loop(lambda i, _: i < times, lambda i, value: (i + 1, tf.tanh(value)), (0, h))[1]


def factored(h, _, which):
    return tf.function(lambda value: tf.linalg.qr(value)[which])(h[:4] + tf.eye(4))


def counted(h, _, step):
    state = variable(4, name="state", trainable=False)
    with tf.control_dependencies([state.assign_add(tf.fill([4], step))]):
        return h * state


LARGE = np.arange(400, dtype="float32").reshape(4, 100)
DIFFERENCES = {
    "stride": (lambda h, x, v: convolved(h, v), 1, 2, [("Conv2D", "strides", "[1,1,1,1]", "[1,2,2,1]")]),
    "padding": (lambda h, x, v: convolved(h, 1, v), "SAME", "VALID", [("Conv2D", "padding", "SAME", "VALID")]),
    "constant": (lambda h, x, v: h * v, 0.1, 0.2, [("Mul", "constant", "0.1", "0.2")]),
    "slope": (lambda h, x, v: tf.nn.leaky_relu(h, v), 0.1, 0.3, [("LeakyRelu", "alpha", "0.1", "0.3")]),
    "axis": (lambda h, x, v: tf.concat([h, x], v), 0, 1, [("Concat", "input 2", "0", "1")]),
    "op": (lambda h, x, v: v(h), tf.tanh, tf.sigmoid, [("Sigmoid", "op", "Tanh", "Sigmoid")]),
    "operand order": (
        lambda h, x, v: tf.subtract(*[h, x][::v]),
        1,
        -1,
        [("Sub", "input 0", "h", "x"), ("Sub", "input 1", "x", "h")],
    ),
    "side of a constant": (
        lambda h, x, v: tf.subtract(*[h, 1.0][::v]),
        1,
        -1,
        [("Sub", "input 0", "h", "1.0"), ("Sub", "input 1", "1.0", "h")],
    ),
    "wiring": (
        lambda h, x, v: tf.tanh(h, name="t") + (h, x)[v],
        0,
        1,
        [("Add", "inputs", "t and h", "t and x")],
    ),
    "inserted op": (
        lambda h, x, v: tf.exp(v(h, name="t")),
        tf.identity,
        tf.tanh,
        [("Exp", "input 0", "h", "t"), ("Tanh", "added", None, None)],
    ),
    "variable shape": (lambda h, x, v: h @ variable(4, v), 2, 3, [("Variable", "shape", "[4,2]", "[4,3]")]),
    "one value of many": (lambda h, x, v: h @ v, LARGE, np.where(LARGE == 200, 0, LARGE), None),
    "dropout rate": (lambda h, x, v: tf.nn.dropout(h, v), 0.1, 0.5, None),
    "tied weights": (tied, True, False, None),
    "predicate": (branched, 0.0, 1.0, [("Greater", "input 1", "0.0", "1.0")]),
    "branches": (lambda h, x, v: branched(h, x, 0.0, v), 1, -1, None),
    "loop condition": (looped, 2, 3, [("Less", "input 1", "2", "3")]),
    "output of an op in a function": (factored, 0, 1, None),
    "state update": (counted, 1.0, 2.0, None),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_difference(name):
    edit, old, new, expected = DIFFERENCES[name]
    diff = compared(around(edit, old), around(edit, new))
    assert diff.same is False and diff.changes
    assert expected is None or edits(diff) == expected
    assert compared(around(edit, old, trained=True), around(edit, new, trained=True)).same is False
    disguised = compared(around(edit, old), scoped("tower", around(edit, old, trained=True)))
    assert (disguised.same, disguised.changes) == (True, ())


@pytest.mark.parametrize("name", ["predicate", "branches", "loop condition"])
def test_difference_in_old_control_flow(name):
    v1.disable_control_flow_v2()
    try:
        test_difference(name)
    finally:
        v1.enable_control_flow_v2()


def test_creation_order_and_the_order_of_a_sum_do_not_count():
    assert compared(net(), net(order=(1, 0, 2), names=("a", "b", "c"))).same
    assert compared(around(lambda h, x, _: h + x, None), around(lambda h, x, _: tf.identity(x) + h, None)).same


def test_inputs_and_results_keep_their_meaning():
    def model(fed="ab", fetched=("low", "high")):
        def build():
            difference = layer(4, 4)(inputs(name=fed[0]) - inputs(name=fed[1]))
            return tf.reduce_min(difference, name=fetched[0]), tf.reduce_max(difference, name=fetched[1])

        return build

    assert compared(model(), model("cd", ("least", "most"))).same
    assert compared(model(), model(fed="ba")).same is False
    assert compared(model(), model(fetched=("high", "low"))).same is False


def test_a_gradient_that_is_a_result_counts():
    def saliency(scale):
        def build():
            x = inputs()
            tf.multiply(tf.gradients(tf.tanh(layer(4, 4)(x)), x)[0], scale, name="saliency")

        return build

    assert edits(compared(saliency(1.0), saliency(2.0))) == [("Mul", "constant", "1.0", "2.0")]


def test_python_code_cannot_be_compared():
    edit = lambda h, x, function: tf.numpy_function(function, [h], tf.float32)  # noqa: E731
    assert compared(around(edit, np.sin), around(edit, np.cos)).same is not True


@pytest.mark.parametrize("seed", range(8))
def test_each_family_is_the_same_under_other_names(seed):
    for naming in ("auto", "renamed"):
        built = Built(Spec(draw_pair(seed).saved.blocks, naming=naming, dropout=True), "")
        with built.graph.as_default():
            built.saver.export_meta_graph(f"{naming}.meta")
    assert tfinspect.compare_graphs("auto.meta", "renamed.meta").changes == ()


def test_a_deep_chain_with_one_change():
    def chain(changed):
        def build():
            value = layer(4, 4)(inputs())
            for number in range(3000):
                value = tf.sin(value) if number == changed else tf.tanh(value)

        return build

    assert edits(compared(chain(None), chain(1700))) == [("Sin", "op", "Tanh", "Sin")]


def test_two_insertions_among_look_alikes():
    def chain(*inserted):
        def build():
            value = inputs()
            for number in range(40):
                value = tf.nn.relu(layer(4, 4)(tf.tanh(value) if number in inserted else value))

        return build

    diff = compared(chain(), scoped("tower", chain(10, 30)))
    assert [(each.op, each.what) for each in diff.changes] == [("MatMul", "input 0")] * 2 + [("Tanh", "added")] * 2


def test_saved_models_are_compared_by_their_signatures():
    def saved(path, scale, signatures=True):
        module = tf.Module()
        module.kernel = tf.Variable(tf.ones([4, 2]), name=path)
        serve = tf.function(lambda x: {"a": x @ module.kernel, "b": x * scale}, [tf.TensorSpec([None, 4])])
        tf.saved_model.save(module, path, serve if signatures else {})
        return path

    assert tfinspect.compare_graphs(saved("one", 2.0), saved("same", 2.0)).same
    assert edits(tfinspect.compare_graphs("one", saved("other", 3.0))) == [("Mul", "constant", "2.0", "3.0")]
    assert tfinspect.compare_graphs(saved("bare", 2.0, False), saved("bare_too", 3.0, False)).same is None


def keras_model(library, rate=0.1, activation="relu", order=1, shared=True, call=None, prefix="a"):
    layers, x, y = library.layers, library.Input((4,)), library.Input((4,))
    inner = library.Model(y, layers.Dropout(rate, name=f"{prefix}_drop")(y, **call or {}), name=f"{prefix}_inner")
    first = layers.Dense(4, activation, name=f"{prefix}_dense")
    hidden = (first if shared else layers.Dense(4, activation))(inner(first(x)))
    return library.Model(x, layers.Subtract()([hidden, x][::order]))


@each_keras_format
def test_keras_differences(saving, cli):
    old = saving.save(keras_model(saving.library), "old")

    def against(**options):
        return tfinspect.compare_graphs(old, saving.save(keras_model(saving.library, **options)))

    assert against(prefix="b").same is True
    assert edits(against(activation="tanh")) == [("Dense", "activation", "relu", "tanh")] * 2
    assert edits(against(call={"training": True})) == [("Dropout", "training", None, "true")]
    assert [each.what for each in against(order=-1).changes] == ["input 0", "input 1"]
    assert against(shared=False).same is False
    assert edits(against(rate=0.9)) == [("Dropout", "rate", "0.1", "0.9")]
    words = cli("graph", old, "--compare", f"model.{saving.ending}").words
    assert "a_inner/a_drop (Dropout) rate: 0.1 -> 0.9 They do not compute the same." in words


@each_keras_format
def test_sequential_and_functional_are_the_same(saving):
    library = saving.library
    x, stack = library.Input((4,)), [library.layers.Dense(3), library.layers.Dropout(0.5)]
    functional = saving.save(library.Model(x, stack[1](stack[0](x))), "functional")
    assert tfinspect.compare_graphs(functional, saving.save(library.Sequential([library.Input((4,)), *stack]))).same
    assert tfinspect.compare_graphs(functional, export(net())).same is None
