"""A frozen graph is a model whose constants are its weights."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfinspect
from tests.graphs import export, layer, same, session_of, v1, variable
from tests.keras_nets import randomized

pytestmark = pytest.mark.usefixtures("here")


def model(resource=True, offset=1.0):
    def build():
        options = {"use_resource": resource}
        x = tf.gather(variable(9, 4, **options), v1.placeholder(tf.int32, [None, 2, 2], "ids"))
        x = (x - [offset, 2.0, 3.0, 4.0]) * variable(**options)
        x, *_ = v1.nn.fused_batch_norm(x, *(variable(4, **options) for _ in range(4)), is_training=False)
        x = tf.nn.relu(layer(4, 4, **options)(tf.reduce_mean(x, [1, 2])))
        logits = tf.identity(layer(4, 4, **options)(x), name="out")
        tf.argmax(logits, 1, name="best")
        v1.train.AdamOptimizer().minimize(tf.reduce_mean(tf.square(logits - v1.placeholder(tf.float32))))

    return build


def freeze(build, path="frozen.pb"):
    """Also saves the checkpoint, and returns the weights."""
    with session_of(build) as (session, saver):
        session.run(v1.global_variables_initializer())
        saver.save(session, f"{path}.saved/model")
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph.as_graph_def(), ["out"])
        tf.io.write_graph(frozen, ".", path, as_text=path.endswith("txt"))
        return session.run({each.op.name: each for each in v1.trainable_variables()})


@pytest.mark.parametrize(("resource", "path"), [(True, "frozen.pb"), (False, "frozen.pb"), (False, "frozen.pbtxt")])
def test_it_has_the_checkpoints_weights_and_computes_the_same(resource, path, cli):
    weights = freeze(model(resource), path)
    store = tfinspect.open(path)
    assert all(same(store[name], value) for name, value in weights.items())
    assert tfinspect.ls(path).parameters == tfinspect.graph(path).parameters
    for pair in ((f"{path}.saved", path), (path, f"{path}.saved")):
        diff = tfinspect.compare_graphs(*pair)
        assert (diff.same, diff.added, diff.removed, diff.renamed) == (True, (), (), {})
    changes = {each.name: each.status for each in tfinspect.diff(f"{path}.saved", path).tensors}
    assert {changes[name] for name in weights} == {"identical"}
    assert cli("stats", path).status == cli("show", path, "Variable").status == 0
    assert cli("export", path, "-o", "weights.npz").status == 0
    assert same(np.load("weights.npz")["Variable"], weights["Variable"])


def test_other_values_and_other_constants_show():
    weights = freeze(model())
    freeze(model(offset=7.0), "other.pb")
    changes = {each.name: each.status for each in tfinspect.diff("frozen.pb.saved", "other.pb").tensors}
    assert {changes[name] for name in weights} == {"changed"}
    assert [each.op for each in tfinspect.compare_graphs("frozen.pb.saved", "other.pb").changes] == ["Sub"]


def test_it_can_be_repaired_into_a_checkpoint():
    weights = freeze(model())
    assert tfinspect.check("frozen.pb", export(model())).verdict == "fails"
    repaired = tfinspect.open(tfinspect.fix("frozen.pb", "new.meta", "repaired/").path)
    assert all(same(repaired[name], value) for name, value in weights.items())


def test_a_keras_model_frozen_by_tensorflow_2():
    layers = keras.layers
    stack = [layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten(), layers.Dense(3)]
    net = randomized(keras.Sequential([keras.Input((8, 8, 1)), *stack]))
    function = tf.function(net).get_concrete_function(tf.TensorSpec([1, 8, 8, 1]))
    tf.io.write_graph(convert_variables_to_constants_v2(function).graph, ".", "frozen.pb", as_text=False)
    structure = tfinspect.graph("frozen.pb")
    assert structure.parameters == tfinspect.ls("frozen.pb").parameters == net.count_params()
    assert [each.shape for each in structure.layers] == [(1, 8, 8, 1), (1, 6, 6, 4), (1, 3, 3, 4), (1, 3)]


def test_a_graph_with_variables_is_still_no_checkpoint():
    with session_of(model()) as (session, _):
        tf.io.write_graph(session.graph, ".", "graph.pb", as_text=False)
    with pytest.raises(tfinspect.InputError, match="is a graph, not a checkpoint"):
        tfinspect.ls("graph.pb")
