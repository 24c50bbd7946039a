"""What counts as optimizer state, which `--drop-optimizer` leaves out."""

import pytest
import tensorflow as tf
import tf_keras

import tfinspect
from tests.graphs import save, v1

pytestmark = pytest.mark.usefixtures("here")


def word_vectors(optimizer, scope="", trainable=True):
    """`context` is a weight, although it is named under `embedding` and has its shape."""

    def build():
        with v1.variable_scope(scope):
            embedding = v1.get_variable("embedding", [5, 4])
            context = v1.get_variable("embedding/context", [5, 4], trainable=trainable)
            out = v1.get_variable("out", [4, 2])
        loss = tf.reduce_sum((tf.gather(embedding, [1]) * tf.gather(context, [2])) @ out)
        made = optimizer()
        if isinstance(made, v1.train.Optimizer):
            made.minimize(loss)
        else:
            made.apply_gradients(
                zip(tf.gradients(loss, v1.trainable_variables()), v1.trainable_variables(), strict=True)
            )

    return build


def exported():
    return set(tfinspect.export("old", "weights.npz", drop_optimizer=True).tensors)


@pytest.mark.parametrize("has_graph", [False, True])
@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("scope", ["", "SGD"])
def test_weights_that_are_named_like_state_are_exported(scope, trainable, has_graph):
    save(word_vectors(v1.train.AdamOptimizer, scope, trainable), write_meta_graph=has_graph)
    assert exported() == {f"{scope}/{name}".lstrip("/") for name in ("embedding", "embedding/context", "out")}


@pytest.mark.parametrize("optimizer", [v1.train.AdamOptimizer, v1.train.AdagradOptimizer])
def test_a_graph_shows_the_slots_of_an_optimizer_with_its_own_name(optimizer):
    save(word_vectors(lambda: optimizer(0.1, name="Mine")))
    assert exported() == {"embedding", "embedding/context", "out"}


@pytest.mark.parametrize("name", ["Adam", "Adamax", "Adadelta", "Adagrad", "Ftrl", "Nadam", "RMSprop"])
def test_keras_slots_are_known_by_name(name):
    save(word_vectors(getattr(tf_keras.optimizers.legacy, name)), write_meta_graph=False)
    assert len(tfinspect.open("old")) > 6 and exported() == {"embedding", "embedding/context", "out"}


@pytest.fixture
def graph_on_one_side(here):
    build = word_vectors(lambda: v1.train.AdamOptimizer(name="Mine"))
    save(build, write_meta_graph=False)
    save(build, "new/model.ckpt")


@pytest.mark.usefixtures("graph_on_one_side")
def test_diff_learns_the_slots_from_the_side_that_has_a_graph():
    for sides in (("old", "new"), ("new", "old")):
        changes = tfinspect.diff(*sides).tensors
        assert all(change.a == change.b for change in changes)
        assert {change.name for change in changes if change.role == "weight"} == {
            "embedding",
            "embedding/context",
            "out",
        }


@pytest.mark.usefixtures("graph_on_one_side")
def test_check_learns_the_slots_from_the_model():
    report = tfinspect.check("old", "new")
    assert report.verdict == "right" and all(row.source == row.name for row in report.variables)
