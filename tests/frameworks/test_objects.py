"""`tf.train.Checkpoint`, modules and TF2 SavedModels."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfinspect
from tests import graphs
from tests.graphs import kinds
from tests.keras_nets import agrees, stack, stock_load
from tfinspect.testing import assert_loaded

pytestmark = pytest.mark.usefixtures("here")
X = tf.constant([[1.0, -2.0, 3.0, 0.5]])


class Linear(tf.Module):
    def __init__(self, width_in=4, width_out=4, dtype=tf.float32):
        self.w = tf.Variable(tf.random.normal([width_in, width_out], dtype=dtype))
        self.b = tf.Variable(tf.random.normal([width_out], dtype=dtype))

    def __call__(self, x):
        return x @ self.w + self.b


def module(**attributes):
    made = tf.Module()
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def repaired(path, root):
    out = tfinspect.fix(path, root, "out/", overwrite=True).path
    counted = any("save_counter" in key for key in tfinspect.open(out))  # as the source has, if `save` wrote it
    (root.restore if counted else root.read)(out).assert_consumed()
    return root


@pytest.mark.parametrize(
    ("keyword", "attribute", "said"),
    [("net", "encoder", "from net/enc/ to net/encoder/"), ("model", "enc", "from net/ to model/")],
)
def test_renamed_attribute_or_root(keyword, attribute, said):
    saved = module(enc=Linear(), dec=Linear())
    tf.train.CheckpointManager(tf.train.Checkpoint(net=saved), "old", 2).save()
    model = module(**{attribute: Linear(), "dec": Linear()})
    root = tf.train.Checkpoint(**{keyword: model})
    report = agrees("old/ckpt-1", root)
    assert report.verdict == "wrong" and said in report.causes[0].text
    repaired("old", root)
    assert np.array_equal(getattr(model, attribute).w, saved.enc.w) and root.save_counter == 1


def test_lists_dicts_and_shared_variables():
    def build(*widths):
        tied = Linear(2, 2)
        return tf.train.Checkpoint(
            blocks=[Linear(4, width) for width in widths], heads={"a/b.c": Linear(), "d": Linear()}, one=tied, two=tied
        )

    saved = build(5, 6, 6)
    saved.write("old")
    assert agrees("old", build(5, 6, 6)).verdict == "right"
    assert agrees("old", build(5, 7, 6, 6)).verdict == "fails"
    model = repaired("old", build(5, 7, 6, 6))
    assert np.array_equal(model.blocks[3].b, saved.blocks[2].b) and np.array_equal(
        model.heads["a/b.c"].w, saved.heads["a/b.c"].w
    )


def test_one_saved_variable_fills_only_the_first_of_two():
    tied = Linear()
    tf.train.Checkpoint(one=tied, two=tied).write("old")
    assert agrees("old", tf.train.Checkpoint(one=Linear(), two=Linear())).verdict == "wrong"


def test_other_dtype():
    tf.train.Checkpoint(a=Linear()).write("old")
    assert kinds(agrees("old", tf.train.Checkpoint(a=Linear(dtype=tf.float64)))) == ["dtype"]
    assert_loaded("old", repaired("old", tf.train.Checkpoint(a=Linear(dtype=tf.float64))))


OPTIMIZERS = [tf_keras.optimizers.legacy.Adam, tf_keras.optimizers.Adam, keras.optimizers.Adam]


def training(optimizer, order=("a", "b"), **renamed):
    layers = {name: Linear() for name in order}
    variables = [variable for name in order for variable in (layers[name].w, layers[name].b)]
    (made := optimizer()).apply_gradients([(tf.random.normal(each.shape), each) for each in variables])
    return tf.train.Checkpoint(optimizer=made, **{renamed.get(name, name): layer for name, layer in layers.items()})


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_slots_follow_their_variables(optimizer):
    saved = training(optimizer)
    saved.write("old")
    assert agrees("old", training(optimizer)).verdict == "right"
    model = repaired("old", training(optimizer, order=("b", "a"), a="first"))
    for root, first in ((saved, saved.a), (model, model.first)):
        root.optimizer.apply_gradients([(tf.ones([4, 4]), first.w)])
    assert np.array_equal(model.first.w, saved.a.w)


def test_across_the_optimizer_change():
    training(OPTIMIZERS[0]).write("old")
    report = agrees("old", training(OPTIMIZERS[1]))
    assert report.verdict == "fails" and "only optimizer state differs" in report.causes[0].text
    assert_loaded("old", repaired("old", training(OPTIMIZERS[1])))


def test_tables_are_carried_over():
    def build(name):
        return tf.train.Checkpoint(
            words=tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1), **{name: Linear()}
        )

    (saved := build("old")).words.insert("a", tf.constant(4, tf.int64))
    saved.write("old")
    assert repaired("old", build("new")).words.lookup(tf.constant("a")) == 4


def test_keras_2_subclass_into_keras_3_loads_only_the_biases():
    def build(library):
        (layer := library.layers.Dense(3))(X)
        layer.bias.assign(tf.random.normal([3]))
        return tf.train.Checkpoint(layer=layer)

    build(tf_keras).write("old")
    assert [row.status for row in agrees("old", build(keras)).variables] == ["moved", "ok"]
    assert_loaded("old", repaired("old", build(keras)))


def test_unbuilt_keras_3_model_through_a_checkpoint():
    tf.train.Checkpoint(model=stack(keras, "a", "head")).write("old")
    report = agrees("old", tf.train.Checkpoint(model=keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(3)])))
    assert (report.verdict, kinds(report)) == ("wrong", ["unbuilt"])


def test_bare_module_and_root_checkpoint():
    tf.train.Checkpoint(saved := module(a=Linear())).save("old")
    assert agrees("old-1", tf.train.Checkpoint(module(a=Linear()))).verdict == "right"
    assert tfinspect.restore("old-1", model := module(b=Linear())).verdict == "wrong"
    assert np.array_equal(model.b.w, saved.a.w)


def exported(path, first, second):
    model = module(layers=[Linear(), Linear()])
    model.serve = tf.function(
        lambda x: model.layers[second](tf.nn.relu(model.layers[first](x))), input_signature=[tf.TensorSpec([None, 4])]
    )
    tf.saved_model.save(model, path, signatures=model.serve)
    return model


def test_saved_models_as_source_and_model():
    saved, model = exported("old", 0, 1), exported("new", 1, 0)
    assert tfinspect.check("old", "old").verdict == "right"
    assert tfinspect.check("old", "new").verdict == "wrong"
    assert not stock_load(tf.train.Checkpoint(model), tfinspect.fix("old", "new", "out/").path)
    assert np.array_equal(model.serve(X), saved.serve(X))


def test_object_checkpoint_into_a_graph_and_back():
    saved = module(w=tf.Variable([1.0, 2.0], name="weights"))
    tf.train.Checkpoint(saved).write("objects")
    with graphs.session_of(lambda: graphs.variable(2, name="weights")) as (session, saver):
        assert tfinspect.check("objects", session).verdict == "right"
        saver.restore(session, "objects")
        assert tfinspect.verify("objects", session).ok
        saver.save(session, "./names")
    assert agrees("names", tf.train.Checkpoint(v=tf.Variable([0.0, 0.0], name="weights"))).verdict == "right"


def test_initializer_that_ran_after_the_restore():
    graphs.save(graphs.net())
    with graphs.session_of(graphs.net()) as (session, saver):
        saver.restore(session, "old/model.ckpt")
        assert_loaded("old", session)
        session.run(graphs.v1.global_variables_initializer())
        assert "Nothing was loaded, or an initializer" in " ".join(str(tfinspect.verify("old", session)).split())


def test_index_without_data_still_lists_and_checks(here):
    training(OPTIMIZERS[0]).write("old")
    (here / "old.data-00000-of-00001").unlink()
    assert tfinspect.ls("old").parameters == 40
    report = tfinspect.check("old", training(OPTIMIZERS[0]))
    assert (report.verdict, kinds(report), {row.status for row in report.variables}) == ("fails", ["damage"], {"ok"})


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("live", [False, True])
def test_slots_wait_for_an_optimizer_that_is_not_built(optimizer, live):
    (saved := training(optimizer)).write("old")
    model = tf.train.Checkpoint(optimizer=optimizer(), a1=Linear(), b=Linear())
    tfinspect.restore("old", model) if live else model.read(tfinspect.fix("old", model, "out/").path).expect_partial()
    for root, first in ((saved, saved.a), (model, model.a1)):
        root.optimizer.apply_gradients([(tf.ones_like(each), each) for each in (first.w, first.b, root.b.w, root.b.b)])
    assert np.array_equal(model.a1.w, saved.a.w)


def test_twin_networks_with_an_optimizer_each():
    def build():
        root = tf.train.Checkpoint()
        for name in ("actor", "critic"):
            layer, optimizer = Linear(), tf_keras.optimizers.Adam()
            optimizer.apply_gradients([(tf.random.normal(each.shape), each) for each in (layer.w, layer.b)])
            setattr(root, name, module(layer=layer, optimizer=optimizer))
        return root

    build().write("old")
    assert {row.status for row in agrees("old", build()).variables} == {"ok"}


def test_table_under_a_renamed_root_is_restored():
    def build():
        return module(words=tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1), layer=Linear())

    (saved := build()).words.insert("a", tf.constant(4, tf.int64))
    tf.train.Checkpoint(model=saved).write("old")
    tfinspect.restore("old", tf.train.Checkpoint(net=(model := build())))
    assert model.words.lookup(tf.constant("a")) == 4


def test_an_optimizer_laid_out_as_in_early_keras_3():
    layer, count, rate = Linear(), tf.Variable(0, dtype=tf.int64), tf.Variable(0.1)
    state = [count, rate, tf.Variable(layer.w), tf.Variable(layer.b)]
    optimizer = module(_variables=state, _trainable_variables=[layer.w, layer.b], iterations=count, _learning_rate=rate)
    tf.train.Checkpoint(layer=layer, optimizer=optimizer).write("old")
    assert tfinspect.ls("old").parameters == 20
