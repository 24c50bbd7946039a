"""Graphs of both generations, by themselves and beside Keras."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers
from tensorflow.python.keras.layers.legacy_rnn import rnn_cell_impl as cells

import tfinspect
from tests.data import corpus_with
from tests.generator import ports
from tests.generator.architectures import slim_nets
from tests.graphs import export, inputs, layer, net, save, session_of, v1, variable
from tests.tracing.test_two_models import like, places
from tfinspect.testing import assert_same

pytestmark = pytest.mark.usefixtures("here")
resnet_v1 = slim_nets()["resnet_v1"]
slim = sys.modules["tf_slim"]


@pytest.mark.parametrize("seed", [*range(30), *range(210, 330, 7)])
def test_generated_ports(seed):
    outcome = ports.judge_seed(seed)
    assert outcome.exact, outcome.result


def trained(build, path="old/model.ckpt"):
    """Saved with random weights, a loss, a metric and an optimizer."""
    with tf.Graph().as_default(), v1.Session() as session:
        logits = build()
        labels = v1.placeholder(tf.int64, [None], "labels")
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(v1.losses.sparse_softmax_cross_entropy(labels, logits))
        session.run(v1.global_variables_initializer())
        random = np.random.default_rng(0)
        for each in v1.global_variables():
            is_vector = each.shape.rank == 1
            each.load(random.uniform(0.5, 1.5, each.shape) if is_vector else random.normal(0, 0.3, each.shape), session)
        return v1.train.Saver().save(session, path)


def original():
    x = v1.placeholder(tf.float32, [None, 8, 8, 3], "images")
    training, keep = v1.placeholder(tf.bool, [], "phase"), v1.placeholder(tf.float32, name="dropout")
    x = slim.batch_norm(slim.conv2d(x, 4, 3, 2, activation_fn=None), scale=True, epsilon=1e-5, is_training=training)
    x = slim.fully_connected(slim.flatten(slim.max_pool2d(tf.nn.relu(x), 2)), 8)
    return slim.fully_connected(v1.nn.dropout(x, keep_prob=keep), 3, activation_fn=None)


def port(is_faithful, **options):
    convolution = [layers.Conv2D(4, 3, 2, "same", name="conv", **options)]
    if not is_faithful:
        convolution = [layers.ZeroPadding2D(1), layers.Conv2D(4, 3, 2, name="conv")]
    return keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            *convolution,
            layers.BatchNormalization(epsilon=1e-5 if is_faithful else 1e-3, name="norm"),
            layers.ReLU(),
            (layers.MaxPooling2D if is_faithful else layers.AveragePooling2D)(2, name="pool"),
            layers.Flatten(),
            layers.Dense(8, "relu" if is_faithful else None, name="hidden"),
            layers.Dense(3),
        ]
    )


def test_a_training_graph_beside_its_port():
    path = trained(original)
    for is_faithful in (True, False):
        tfinspect.restore(path, model := port(is_faithful))
        result = tfinspect.trace(path, model)
        assert [each.b for each in result.differences] == ([] if is_faithful else ["conv", "norm", "pool", "hidden"])
        assert {each.names[0]: each.source for each in result.fed[1:]} == {
            "phase": "set to False",
            "dropout": "set to 1.0",
        }
    assert "padding is valid, and was same" in result.differences[0].cause


def test_the_values_are_those_of_a_session():
    images = np.random.default_rng(0).normal(size=(2, 8, 8, 3))
    path = trained(original)
    with tf.Graph().as_default(), v1.Session() as session:
        logits = original()
        v1.train.Saver().restore(session, path)
        expected = session.run(logits, {"images:0": images, "phase:0": False, "dropout:0": 1})
        assert_same(session, path)
        last = tfinspect.trace(session, inputs=images).layers[-1]
    assert (last.low, last.high) == pytest.approx((expected.min(), expected.max()), 1e-5)


def test_folded_norms_and_channels_first_are_no_slips():
    def build(is_folded):
        random = np.random.default_rng(0)
        kernel, head = random.normal(size=(3, 3, 3, 4)), random.normal(size=(4 * 5 * 5, 2))
        scale, offset, mean, variance = random.uniform(0.5, 2, (4, 4)).astype("float32")
        if is_folded:
            factor = scale / np.sqrt(variance + 1e-3)
            x = tf.nn.conv2d(v1.placeholder(tf.float32, [None, 3, 5, 5]), kernel * factor, 1, "SAME", "NCHW")
            x = tf.nn.bias_add(x, offset - mean * factor, "NCHW")
            head = head.reshape(5, 5, 4, 2).transpose(2, 0, 1, 3).reshape(-1, 2)
        else:
            x = tf.nn.conv2d(v1.placeholder(tf.float32, [None, 5, 5, 3]), kernel, 1, "SAME")
            x = v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]
        tf.reshape(tf.nn.relu(x), [-1, 100]) @ head.astype("float32")

    for name, is_folded in (("plain.pb", False), ("folded.pb", True)):
        with tf.Graph().as_default() as graph:
            build(is_folded)
        tf.io.write_graph(graph, ".", name, as_text=False)
    assert_same("plain.pb", "folded.pb")


@pytest.mark.parametrize("control_flow", [v1.disable_control_flow_v2, v1.enable_control_flow_v2])
@pytest.mark.parametrize("is_unrolled", [False, True])
def test_stacked_cells(control_flow, is_unrolled):
    def build():
        x, cell = v1.placeholder(tf.float32, [None, 5, 3]), cells.MultiRNNCell([cells.LSTMCell(4) for _ in "ab"])
        if is_unrolled:
            return slim.fully_connected(v1.nn.static_rnn(cell, tf.unstack(x, axis=1), dtype=tf.float32)[0][-1], 2, None)
        return slim.fully_connected(v1.nn.dynamic_rnn(cell, x, dtype=tf.float32)[0][:, -1], 2, None)

    try:
        control_flow()
        path = trained(build)
    finally:
        v1.enable_control_flow_v2()
    for slipped in ("", "first", "second"):
        gates = {name: "hard_sigmoid" if name == slipped else "sigmoid" for name in ("first", "second")}
        inner = [
            layers.LSTM(4, return_sequences=name == "first", recurrent_activation=gates[name], name=name)
            for name in gates
        ]
        tfinspect.restore(path, model := keras.Sequential([keras.Input((5, 3)), *inner, layers.Dense(2)]))
        assert [b for _, b in places(path, model)] == [slipped] * bool(slipped)


def test_slims_residual_net():
    def build(**options):
        with slim.arg_scope(resnet_v1.resnet_arg_scope(**options)):
            blocks = [resnet_v1.resnet_v1_block(f"block{number}", 4, 2, 2) for number in (1, 2)]
            x = v1.placeholder(tf.float32, [None, None, None, 3])
            return tf.squeeze(resnet_v1.resnet_v1(x, blocks, 3, is_training=False)[0], [1, 2])

    old, new = trained(build), trained(lambda: build(batch_norm_epsilon=0.01), "new/model.ckpt")
    assert_same(old, old)
    found = tfinspect.trace(old, new).differences
    assert len(found) == 14 and all("BatchNorm" in each.b and "epsilon is 0.01" in each.cause for each in found)


def dataset():
    return v1.data.make_one_shot_iterator(
        tf.data.TFRecordDataset("absent").map(lambda _: tf.zeros(4)).batch(3)
    ).get_next()


def queue():
    return tf.queue.FIFOQueue(9, [tf.float32], [[4]]).dequeue_many(3)


def examples():
    return tf.io.parse_example(v1.placeholder(tf.string, [None]), {"x": tf.io.FixedLenFeature([4], tf.float32)})["x"]


@pytest.mark.parametrize("source", [dataset, queue, examples])
def test_a_pipeline_is_fed_where_its_data_enters(source):
    path = trained(lambda: layer(4, 3)(source()))
    tfinspect.restore(path, model := keras.Sequential([keras.Input((4,)), layers.Dense(3)]))
    assert_same(path, model)
    assert_same(path, model, np.ones((5, 4)))


def test_a_table_and_text():
    def build():
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["cat", "dog"], [1, 2]), 0)
        return tf.gather(variable(3, 4), table.lookup(v1.placeholder(tf.string, [None], "words")))

    path = trained(build)
    with pytest.raises(tfinspect.UsageError, match="the input words takes string values"):
        tfinspect.trace(path)
    assert tfinspect.trace(path, inputs={"words": ["dog", "eel"]}).layers[0].high == 2
    assert_same(path, path, np.array(["dog", "cat"]))


def test_code_and_a_graph_without_values(cli, here):
    save(net())
    (here / "model.py").write_text("from tests.graphs import net\nbuild = net(order=(1, 0, 2))\n")
    for other in ("model.py:build", export(net(order=(1, 0, 2)))):
        assert "has no values for" in cli("trace", "old", other).words
        assert cli("trace", "old", other, "--weights-b", "old").status == 0


def test_a_stock_restore_that_swaps_two_layers_and_its_proved_repair(cli):
    save(net())
    with session_of(net(order=(1, 0, 2))) as (session, saver):
        saver.restore(session, "old/model.ckpt")
        assert len(tfinspect.trace("old", session).differences) == 2
        tfinspect.restore("old", session, prove=True)
        assert_same("old", session)
    assert "except at the edits" in cli("fix", "old", export(net(classes=5)), "-o", "out/", "--prove").words


def reading_in_a_function(x):
    return tf.function(lambda: x + tf.strings.to_number(tf.io.read_file("secret")))()


def writing_first(x):
    with tf.control_dependencies([tf.io.write_file("written", "text")]):
        return x + 1


def looping(x):
    return tf.while_loop(lambda _: True, lambda value: [value + 1], [x])[0]


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        (reading_in_a_function, "is a ReadFile"),
        (lambda x: x + v1.py_func(lambda: np.float32(1), [], tf.float32, stateful=False), "is a PyFuncStateless"),
        (lambda x: x + tf.raw_ops.ImmutableConst(dtype=tf.float32, shape=[], memory_region_name="secret"), "Immutable"),
        (lambda x: x + tf.reduce_sum(tf.tile(x, [10**6, 10**5])), "past a limit"),
        (lambda x: x + tf.reduce_sum(tf.ones([10**6, 1]) * tf.ones([1, 10**6])), "past a limit"),
        (looping, "runs over 20,000 times"),
    ],
)
def test_only_ops_that_compute_are_run(cli, extra, said):
    save(lambda: layer(4, 3)(extra(inputs())))
    result = cli("trace", "old")
    assert result.status == 2 and said in result.words


def test_an_op_that_only_has_an_effect_is_left_out(cli, here):
    save(lambda: layer(4, 3)(writing_first(inputs())))
    assert cli("trace", "old").status == 0 and not (here / "written").exists()


@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
def test_a_lambda_in_a_file_is_refused(cli, library, name):
    library.Sequential([library.Input((4,)), library.layers.Lambda(lambda x: x), library.layers.Dense(2)]).save(name)
    result = cli("trace", name)
    assert result.status == 2 and "Lambda" in result.words and "file.py:function" in result.words


def test_keras_2_with_ops_between_its_layers(cli):
    def build(scale, function=tf.nn.relu):
        x = tf_keras.Input((4,))
        return like(tf_keras.Model(x, tf_keras.layers.Dense(2)(function(tf_keras.layers.Dense(5)(x) * scale))))

    build(2).save("old.h5")
    build(2).save("exported")
    assert_same("old.h5", "exported")
    assert "scaled by 1.5" in tfinspect.trace("old.h5", build(3)).differences[0].cause
    build(2, lambda x: tf.debugging.check_numerics(x, "")).save("other.h5")
    assert "a call of tf.debugging.check_numerics" in cli("trace", "other.h5").words


CANNOT_RUN = {
    "graph-unfrozen-rust": "has no values for",
    "nodata-savedmodel-sentiment": "variables.data-00000-of-00001 is missing",
    "sm2-transform-assets": "takes string values",
    "tf1-simple-graph": "computes nothing",
    "v1-morvan-save-net": "computes nothing",
}


@corpus_with("nodes")
def test_real_graphs_are_the_same_as_themselves(item, truth, cli):
    result = cli("trace", item / truth["graph"], item / truth["graph"])
    assert result.status == (2 if item.name in CANNOT_RUN else 0), result.words
    assert CANNOT_RUN.get(item.name, "SAME") in result.words


def test_a_keras_2_cell_keeps_its_state():
    model = tf_keras.Sequential([tf_keras.layers.LSTM(3, stateful=True, batch_input_shape=(2, 4, 3))])
    model(np.ones((2, 4, 3), "float32"))
    before = model.layers[0].states[0].numpy()
    assert_same(model, model)
    assert np.array_equal(model.layers[0].states[0], before)


def test_a_sparse_feature_is_fed_by_its_name():
    def build():
        ids = tf.io.parse_example(v1.placeholder(tf.string, [None]), {"colour": tf.io.VarLenFeature(tf.int64)})[
            "colour"
        ]
        return layer(4, 3)(tf.nn.safe_embedding_lookup_sparse(variable(9, 4), ids))

    path = trained(build)
    assert tfinspect.trace(path, path).fed[0][::3] == (("colour", "colour"), "random ids below 9")
    assert tfinspect.trace(path, inputs={"colour": [1, 2, 3]}).layers[-1].shape == (3, 3)
