"""State that is no plain variable: tables, iterators, shards, vocabularies, and slots that wait."""

import gc
import tempfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.distribute.sharded_variable import ShardedVariable

import tfinspect
from tests.frameworks.test_objects import OPTIMIZERS, Linear, module, training
from tests.graphs import kinds, v1

pytestmark = pytest.mark.usefixtures("here")


def table(name=None, **entries):
    made = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1, **({"name": name} if name else {}))
    if entries:
        made.insert(list(entries), tf.constant(list(entries.values()), tf.int64))
    return made


def found(made, word):
    return int(made.lookup(tf.constant(word)))


def loaded_both_ways(path, build, **options):
    tfinspect.restore(path, restored := build(), **options)
    (loaded := build()).read(tfinspect.fix(path, build(), "out/", **options).path).expect_partial()
    assert tfinspect.verify(path, restored, **options) and not tfinspect.verify(path, build(), **options)
    return restored, loaded


@pytest.mark.parametrize("name", ["rows", "renamed"])
def test_sharded_variable(name):
    def build(name):
        shards = [tf.Variable(tf.random.normal([3, 2])) for _ in range(2)]
        return tf.train.Checkpoint(layer=Linear(), **{name: ShardedVariable(shards)})

    (saved := build("rows")).write("old")
    for model in loaded_both_ways("old", lambda: build(name)):
        assert np.array_equal(getattr(model, name).numpy(), saved.rows.numpy())


def test_renamed_table():
    def build():
        return tf.train.Checkpoint(layer=Linear(), ids=table())

    tf.train.Checkpoint(layer=Linear(), words=table(cat=4)).write("old")
    report = tfinspect.check("old", build())
    assert (report.verdict, kinds(report)) == ("wrong", ["table"])
    assert [found(model.ids, "cat") for model in loaded_both_ways("old", build)] == [4, 4]


def test_tables_follow_the_weights_beside_them():
    def tower(width, **entries):
        return module(layer=Linear(4, width), words=table(**entries))

    tf.train.Checkpoint(user=tower(5, u=1), item=tower(7, i=2)).write("old")
    for model in loaded_both_ways("old", lambda: tf.train.Checkpoint(users=tower(5), items=tower(7))):
        assert (found(model.users.words, "u"), found(model.items.words, "i")) == (1, 2)


def test_look_alike_tables_are_ambiguous_until_one_is_placed():
    def build():
        return tf.train.Checkpoint(layer=Linear(), c=table(), d=table())

    tf.train.Checkpoint(layer=Linear(), a=table(x=1), b=table(x=2)).write("old")
    with pytest.raises(tfinspect.RefusedError, match="more than one answer for c and d"):
        tfinspect.restore("old", build())
    for model in loaded_both_ways("old", build, map="c=b"):
        assert (found(model.c, "x"), found(model.d, "x")) == (2, 1)


def test_verify_sees_a_table_that_was_emptied():
    tf.train.Checkpoint(layer=Linear(), words=table(cat=4)).write("old")
    tfinspect.restore("old", model := tf.train.Checkpoint(layer=Linear(), words=table()))
    model.words.remove(tf.constant(["cat"]))
    assert not tfinspect.verify("old", model)


def test_a_table_with_no_place_is_listed_as_dropped():
    tf.train.Checkpoint(layer=Linear(), words=table(cat=4)).write("old")
    repaired = tfinspect.fix("old", tf.train.Checkpoint(dense=Linear()), "out/")
    assert [key.rpartition("/")[2] for key in repaired.dropped] == ["table-keys", "table-values"]


def test_renamed_iterator():
    def build(name):
        return tf.train.Checkpoint(layer=Linear(), **{name: iter(tf.data.Dataset.range(9))})

    next((saved := build("data")).data)
    saved.write("old")
    assert [int(next(model.batches)) for model in loaded_both_ways("old", lambda: build("batches"))] == [1, 1]


def lookups(names):
    """Tables for the inputs `user` and `item`, under these names."""
    v1.get_variable("w", [3])
    tables = {word: table(name) for word, name in zip(("user", "item"), names, strict=True)}
    words = {word: v1.placeholder_with_default([word], [None], word) for word in tables}
    return tables, [tables[word].lookup(words[word])[0] for word in tables]


@pytest.mark.parametrize(
    ("names", "verdict", "has_saver"),
    [(("t", "t_1"), "right", True), (("t", "t_1"), "right", False), (("t_1", "t"), "wrong", True)],
)
def test_tables_in_a_session(names, verdict, has_saver):
    with tf.Graph().as_default(), v1.Session() as session:
        tables, _ = lookups(("t", "t_1"))
        session.run(v1.global_variables_initializer())
        session.run([each.insert([word], np.int64([n])) for n, (word, each) in enumerate(tables.items(), 1)])
        v1.train.Saver().save(session, "./old")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        _, results = lookups(names)
        saver = v1.train.Saver() if has_saver else None
        assert tfinspect.restore("old", session).verdict == verdict
        assert session.run(results) == [1, 2] and tfinspect.verify("old", session)
        if saver:
            with v1.Session() as other:
                assert not tfinspect.verify("old", other)
                saver.restore(other, tfinspect.fix("old", graph, "out/").path)
                assert other.run(results) == [1, 2]


def test_an_iterator_in_a_session():
    def build():
        v1.get_variable("w", [3])
        iterator = v1.data.make_initializable_iterator(tf.data.Dataset.range(9))
        v1.add_to_collection("saveable_objects", tf.data.experimental.make_saveable_from_iterator(iterator))
        return iterator, iterator.get_next(), v1.train.Saver()

    with tf.Graph().as_default(), v1.Session() as session:
        iterator, following, saver = build()
        session.run([iterator.initializer, v1.global_variables_initializer()])
        session.run(following)
        saver.save(session, "./old")
    with tf.Graph().as_default(), v1.Session() as session:
        iterator, following, _ = build()
        with pytest.raises(tfinspect.RefusedError, match="not been initialized"):
            tfinspect.restore("old", session)
        session.run(iterator.initializer)
        assert tfinspect.restore("old", session).verdict == "right"
        assert session.run(following) == 1


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_slots_wait_for_a_renamed_optimizer(optimizer):
    (saved := training(optimizer)).write("old")
    tfinspect.restore("old", model := tf.train.Checkpoint(opt=optimizer(), a=Linear(), b=Linear()))
    for root, made in ((saved, saved.optimizer), (model, model.opt)):
        made.apply_gradients([(tf.ones_like(each), each) for each in (root.a.w, root.a.b, root.b.w, root.b.b)])
    assert np.array_equal(model.a.w, saved.a.w)


def test_variables_that_are_made_later_still_get_their_values():
    (saved := tf.train.Checkpoint(net=module(first=Linear(), late=Linear()))).write("old")
    tfinspect.restore("old", restored := tf.train.Checkpoint(net=module(first=Linear())))
    loaded = tf.train.Checkpoint(net=module(first=Linear()))
    loaded.read(tfinspect.fix("old", loaded, "out/").path).expect_partial()
    for model in (restored, loaded):
        model.net.late = Linear()
        assert np.array_equal(model.net.late.w, saved.net.late.w)


def test_restoring_again_and_again_keeps_one_copy_for_as_long_as_it_is_needed(here, monkeypatch):
    (folder := here / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    (saved := training(tf_keras.optimizers.Adam)).write("old")
    optimizer, first, second = tf_keras.optimizers.Adam(), Linear(), Linear()
    for _ in range(3):
        tfinspect.restore("old", tf.train.Checkpoint(optimizer=optimizer, a1=first, b=second))
        gc.collect()
        assert len(list(folder.glob("tfinspect-*"))) == 1
    optimizer.build([first.w, first.b, second.w, second.b])
    assert all(map(np.array_equal, optimizer.variables, saved.optimizer.variables, strict=True))


def test_weights_that_a_checkpoint_does_not_track_are_wrong():
    def build():
        cells = [keras.layers.LSTMCell(2), keras.layers.GRUCell(2)]
        return tf.train.Checkpoint(
            model=keras.Sequential([keras.Input((3, 4)), keras.layers.RNN(cells), keras.layers.Dense(1)])
        )

    build().write("old")
    report = tfinspect.check("old", build())
    assert report.verdict == "wrong" and "untracked" in kinds(report)


def with_vocabulary(words, width=2):
    (lookup := keras.layers.StringLookup(name="words")).adapt(words)
    layers = [lookup, keras.layers.Embedding(6, width, name="vectors"), keras.layers.Flatten()]
    return keras.Sequential([keras.Input((1,), dtype="string"), *layers])


@pytest.mark.parametrize("words", [["eel", "eel", "dog", "dog", "dog", "cat"], ["fox", "cat"]])
def test_saved_embeddings_are_not_paired_with_another_vocabulary(words):
    x = tf.constant([["cat"], ["dog"], ["eel"]])
    (saved := with_vocabulary(["cat", "cat", "cat", "dog", "dog", "eel"])).save("old.keras")
    (model := with_vocabulary(words)).save("new.keras")
    for target in (model, "new.keras"):
        assert tfinspect.check("old.keras", target).verdict == "wrong"
        repaired = keras.models.load_model(tfinspect.fix("old.keras", target, "out.keras", overwrite=True).path)
        assert np.array_equal(repaired(x), saved(x))
    model.load_weights("old.keras")
    assert not tfinspect.verify("old.keras", model)
    tfinspect.restore("old.keras", model)
    assert np.array_equal(model(x), saved(x)) and tfinspect.verify("old.keras", model)


@pytest.mark.parametrize("library", [keras, tf_keras], ids=lambda library: library.__name__)
def test_tf_idf_weights(library):
    def build(*texts):
        (words := library.layers.TextVectorization(output_mode="tf_idf", max_tokens=4)).adapt(list(texts))
        return library.Sequential([library.Input((1,), dtype="string"), words, library.layers.Dense(2)])

    x = tf.constant([["a b"], ["c c"]])
    (saved := build("a a a b b c", "a b", "a")).save_weights("w.weights.h5")
    model = build("a a a a b b b c", "c")
    before = model(x)
    assert tfinspect.check("w.weights.h5", model) and np.array_equal(model(x), before)
    tfinspect.restore("w.weights.h5", model)
    assert np.array_equal(model(x), saved(x))
