"""Each way that a name-based restore goes wrong: what TensorFlow does, what we say, and that the repair works."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfinspect
from tests.graphs import (
    export,
    inputs,
    kinds,
    layer,
    net,
    same,
    save,
    scoped,
    session_of,
    sources,
    stock_restore,
    v1,
    variable,
)

pytestmark = pytest.mark.usefixtures("here")

WEIGHTS = ["Variable", *(f"Variable_{number}" for number in range(1, 6))]
DATA = "old/model.ckpt.data-00000-of-00001"
adam = v1.train.AdamOptimizer


def checked(build, error=None, **options):
    """Our report, once it is confirmed that we and TensorFlow agree on what is raised."""
    report = tfinspect.check("old", export(build), **options)
    stock = stock_restore("new.meta", "old/model.ckpt")
    assert (stock if isinstance(stock, str) else None) == error
    assert [failure.error for failure in report.failures[:1]] == [error] * bool(error)
    return report


def repaired(**options):
    return stock_restore("new.meta", tfinspect.fix("old", "new.meta", "out/", overwrite=True, **options).path)


@pytest.mark.parametrize("before", [None, lambda: v1.train.MomentumOptimizer(0.1, 0.9)])
def test_other_optimizer(before):
    saved = save(net(optimizer=before))
    report = checked(net(optimizer=adam), "NotFoundError")
    assert report.causes[0].text.startswith("All weights are there; only optimizer state differs")
    values = repaired()
    assert all(same(values[name], saved[name]) and not values[f"{name}/Adam"].any() for name in WEIGHTS)
    assert values["beta1_power"] == np.float32(0.9)


def test_two_optimizers_slots_are_never_mixed_even_under_one_name():
    save(net(optimizer=lambda: v1.train.MomentumOptimizer(0.1, 0.9, name="opt")))
    report = checked(net(optimizer=lambda: v1.train.AdagradOptimizer(0.1, name="opt")))
    assert (report.verdict, sources(report)["Variable/opt"]) == ("wrong", None)
    assert (repaired()["Variable/opt"] == np.float32(0.1)).all()


def test_drop_optimizer():
    saved = save(net(optimizer=adam))
    export(net(optimizer=adam))
    assert saved["Variable_4/Adam"].any()
    assert not repaired(drop_optimizer=True)["Variable_4/Adam"].any()


def test_file_name_for_prefix_and_copied_folder(here):
    original = save(net(), str(here / "old/model.ckpt"))
    assert "must pass the prefix old/model.ckpt" in tfinspect.check("old/model.ckpt.index", export(net())).notes[0]
    shutil.copytree("old", "copy")
    save(net(), str(here / "old/model.ckpt"))
    assert tf.train.latest_checkpoint("copy") == str(here / "old/model.ckpt")
    assert "silently loads that one" in tfinspect.check("copy", "new.meta").notes[0]
    assert same(tfinspect.open("copy")["Variable"], original["Variable"])


@pytest.mark.parametrize("with_graph", [True, False])
def test_new_scope(with_graph):
    named = net(names=("first", "second", "head"), optimizer=adam)
    saved = save(named, write_meta_graph=with_graph)
    assert checked(scoped("tower", named), "NotFoundError").causes == (("renamed", "Everything moved under tower/."),)
    values = repaired()
    assert all(same(values[f"tower/{name}"], saved[name]) for name in saved if name.startswith(("first", "second")))


def test_renamed_cell_weights_without_a_graph():
    def cells(kernel, bias):
        return lambda: [
            variable(*shape, name=f"rnn/cell_{n}/{leaf}")
            for n in (0, 1)
            for leaf, shape in ((kernel, (4, 4)), (bias, (4,)))
        ]

    saved = save(cells("weights", "biases"), write_meta_graph=False)
    assert (
        checked(cells("kernel", "bias"), "NotFoundError").causes[0].text == "weights is now called kernel, in 2 places."
    )
    assert same(repaired()["rnn/cell_1/kernel"], saved["rnn/cell_1/weights"])


@pytest.mark.parametrize(
    ("resource", "error", "verdict"), [(False, "InvalidArgumentError", "fails"), (True, None, "wrong")]
)
def test_other_number_of_classes(resource, error, verdict):
    saved = save(net(optimizer=adam))
    report = checked(net(classes=5, optimizer=adam, use_resource=resource), error)
    assert report.verdict == verdict
    assert "head has changed size: Variable_4 was [4,3] and is now [4,5], on axis 1" in report.causes[0].text
    assert [row.status for row in report.variables[:6]] == ["ok"] * 4 + ["reshaped"] * 2
    values = repaired()
    assert same(values["Variable_2/Adam"], saved["Variable_2/Adam"])
    assert values["Variable_4"].shape == (4, 5) and values["Variable_4"].std() > 0.3


@pytest.mark.parametrize(
    ("harm", "error", "said"),
    [
        (lambda data: data[:-4], "OutOfRangeError", "220 bytes expected, 216 found"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "DataLossError", "Variable_5 fails its checksum"),
    ],
)
def test_damaged_data(here, harm, error, said):
    saved = save(net())
    (here / DATA).write_bytes(harm((here / DATA).read_bytes()))
    report = checked(net(), error)
    assert said in report.causes[0].text and DATA in report.causes[0].text
    assert report.command.endswith("--salvage")
    with pytest.raises(tfinspect.RefusedError, match="--salvage"):
        repaired()
    assert not list(here.glob("out/*"))
    values = repaired(salvage=True)
    assert [same(values[name], saved[name]) for name in WEIGHTS] == [True] * 5 + [False]


def test_swapped_layers():
    saved = save(net(optimizer=adam))
    report = checked(net(order=(1, 0, 2), optimizer=adam))
    assert report.verdict == "wrong"
    assert report.causes[0].text.startswith("The two layers were created in the other order")
    values = repaired()
    for mine, theirs in [("Variable", "Variable_2"), ("Variable_3/Adam_1", "Variable_1/Adam_1"), ("beta1_power",) * 2]:
        assert same(values[mine], saved[theirs])


@pytest.mark.parametrize("names", [(None, None, None), ("first", "second", "head")])
def test_model_built_twice(names):
    build = net(names=names, optimizer=adam)
    saved = save(build)
    report = checked(lambda: (build(), build()), "NotFoundError")
    assert kinds(report) == ["built_twice"]
    weights = [row.name for row in report.variables if row.shape == (4, 3) and row.role == "weight"]
    values = repaired()
    assert len(weights) == 2
    assert all(same(values[name], saved[weights[0]]) for name in weights)


def test_saved_twice_and_only_one_copy_trained():
    build = net(optimizer=adam)

    def rerun_cell():
        build()
        v1.get_collection_ref("train_op").clear()
        build()

    saved = save(rerun_cell)
    assert kinds(checked(build)) == ["built_twice"]
    assert same(repaired()["Variable"], saved["Variable_6"])


def averaged(restore_averages=False):
    def build():
        net(names=("first", "second", "head"), optimizer=None if restore_averages else adam)()
        averages = tf.train.ExponentialMovingAverage(0.5)
        if restore_averages:
            return v1.train.Saver(averages.variables_to_restore())
        return v1.add_to_collection("train_op", averages.apply(v1.trainable_variables()))

    return build


def test_averages_under_the_plain_names_on_request():
    saved = save(averaged())
    report = checked(net(names=("first", "second", "head")))
    assert report.verdict == "right" and "--averages" in report.notes[0]
    assert same(repaired(averages=True)["head/bias"], saved["head/bias/ExponentialMovingAverage"])
    assert sources(checked(averaged(restore_averages=True)))["head/bias"] == "head/bias/ExponentialMovingAverage"


@pytest.mark.parametrize("restore_averages", [False, True])
def test_averages_that_were_never_saved_start_from_the_weights(restore_averages):
    saved = save(net(names=("first", "second", "head"), optimizer=adam))
    assert kinds(checked(averaged(restore_averages), "NotFoundError")) == ["averages"]
    assert same(repaired()["head/bias" + "/ExponentialMovingAverage" * (not restore_averages)], saved["head/bias"])


def embedding(parts, dtype=tf.float32, by_part_name=False):
    def build():
        table = v1.get_variable("table", [6, 2], dtype, partitioner=parts and v1.fixed_size_partitioner(parts))
        tf.nn.embedding_lookup(table, [0])
        if by_part_name:
            for part in table:
                part._save_slice_info = None

    return build


@pytest.mark.parametrize(
    ("before", "after", "error"),
    [
        (embedding(2), embedding(3), None),
        (embedding(None), embedding(2), None),
        (embedding(2), embedding(2, by_part_name=True), "NotFoundError"),
        (embedding(2, by_part_name=True), embedding(None), "NotFoundError"),
        (embedding(2, by_part_name=True), embedding(3), "NotFoundError"),
        (embedding(2, tf.float16), embedding(3, tf.float16), "InvalidArgumentError"),
    ],
)
def test_partitions(before, after, error):
    saved = save(before)
    assert checked(after, error).verdict == ("fails" if error else "right")
    assert same(np.concatenate(list(repaired().values())), np.concatenate(list(saved.values())))


def test_counter_of_another_type():
    save(lambda: (net()(), v1.Variable(7, name="global_step", trainable=False)))
    report = checked(lambda: (net()(), v1.train.get_or_create_global_step()), "InvalidArgumentError")
    assert report.causes == (("dtype", "global_step differs only in type: saved as int32, int64 now."),)
    assert repaired()["global_step"] == np.int64(7)


def test_a_cast_that_loses_digits_must_be_asked_for():
    save(lambda: v1.Variable(np.array([0.1]), name="scale"))
    export(lambda: v1.Variable([0.0], name="scale"))
    with pytest.raises(tfinspect.RefusedError, match="--round"):
        repaired()
    assert repaired(rounding=True)["scale"] == np.float32(0.1)


def test_var_list_keys_and_reshape():
    saved = save(lambda: variable(2, 3, name="old_name"))
    report = checked(lambda: v1.train.Saver({"old_name": variable(3, 2, name="w", use_resource=False)}, reshape=True))
    assert (report.verdict, report.variables[0].name, report.variables[0].loads) == ("right", "w", "old_name")
    assert same(repaired()["w"], saved["old_name"].reshape(3, 2))


def test_weights_that_the_saver_leaves_out():
    def backbone():
        return tf.nn.relu(layer(4, 4, "body")(inputs()))

    def with_head():
        features, saver = backbone(), v1.train.Saver()
        layer(4, 2, "head")(features)
        return saver

    save(backbone)
    report = tfinspect.check("old", export(with_head))
    assert (report.verdict, kinds(report)) == ("wrong", ["left_out", "inserted"])
    assert tfinspect.check("old", "new.meta", new="head/*").verdict == "right"


def test_hash_tables_are_carried_over():
    def build(order):
        net(order)()
        return tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1, name="words")

    with session_of(
        lambda: v1.add_to_collection("fill", build((0, 1, 2)).insert(["a"], tf.constant([4], tf.int64)))
    ) as (session, saver):
        session.run([v1.global_variables_initializer(), v1.get_collection("fill")])
        saver.save(session, "./old")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        words, saver = build((1, 0, 2)), v1.train.Saver()
        saver.restore(session, tfinspect.fix("old", graph, "out/").path)
        assert session.run(words.lookup(tf.constant("a"))) == 4
