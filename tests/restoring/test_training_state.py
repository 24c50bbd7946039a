"""What resumed training depends on beside the weights: waiting slots, step counts, metrics and save counters."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfinspect
from tests.sweeps.promises import agree, array

pytestmark = pytest.mark.usefixtures("here")
either_keras = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
X = np.random.default_rng(0).normal(size=(4, 4)).astype("float32")


def compiled(library, frozen="", rate=0.1):
    layers = [library.layers.Dense(4, name=name, trainable=name != frozen) for name in ("base", "middle", "head")]
    model = library.Sequential([library.Input((4,)), *layers])
    model.compile(library.optimizers.Adam(rate), "mse", run_eagerly=True)
    return model


def trained(model):
    model.train_on_batch(X, X)
    return model


def momenta(model):
    model.optimizer.build(model.trainable_weights)
    names = [layer.name for layer in model.layers if layer.trainable]
    return dict(zip(names, map(array, model.optimizer._momentums[::2]), strict=True))


@either_keras
@pytest.mark.parametrize(("before", "now"), [("base", ""), ("", "base"), ("middle", "head")])
def test_no_weight_gets_the_waiting_slots_of_another_after_freezing(library, before, now):
    saved = trained(compiled(library, before))
    path = tf.train.Checkpoint(model=saved).write("./old")
    restored, loaded = (tf.train.Checkpoint(model=compiled(library, now)) for _ in range(2))
    report = tfinspect.check(path, restored)
    assert report.verdict == "wrong" and "trains other weights" in " ".join(str(report).split())
    tfinspect.restore(path, restored)
    loaded.read(tfinspect.fix(path, loaded, "./new").path).expect_partial()
    for model in (restored.model, loaded.model):
        assert agree(model, saved, X) and array(model.optimizer.iterations) == 0
        assert not any(values.any() for values in momenta(model).values())


@either_keras
def test_waiting_slots_are_kept_if_only_the_last_layer_was_thawed(library):
    saved = trained(compiled(library, "head"))
    path = tf.train.Checkpoint(model=saved).write("./old")
    assert tfinspect.restore(path, tf.train.Checkpoint(model=(model := compiled(library)))).verdict == "right"
    assert np.array_equal(momenta(model)["middle"], momenta(saved)["middle"])


@pytest.mark.parametrize(("frozen", "has_note"), [("base", False), ("", True)])
def test_an_optimizer_of_no_model_gets_a_note_if_the_trainable_weights_differ(frozen, has_note):
    saved = trained(compiled(keras, "base"))
    optimizer, saved.optimizer = saved.optimizer, None
    path = tf.train.Checkpoint(model=saved, optimizer=optimizer).write("./old")
    (model := compiled(keras, frozen)).optimizer = None
    report = tfinspect.check(path, tf.train.Checkpoint(model=model, optimizer=keras.optimizers.Adam()))
    assert report.verdict == "right" and any("by position" in note for note in report.notes) == has_note


@either_keras
def test_a_keras_file_shows_which_layer_was_frozen(library):
    (saved := trained(compiled(library, "middle"))).save("old.keras")
    momenta(model := compiled(library, "head"))
    assert tfinspect.restore("old.keras", model).verdict == "wrong"
    assert np.array_equal(momenta(model)["base"], momenta(saved)["base"]) and not momenta(model)["middle"].any()


@either_keras
def test_a_schedule_goes_on_from_its_step(library):
    saved, model = (compiled(library, rate=library.optimizers.schedules.CosineDecay(0.1, 10)) for _ in range(2))
    path = tf.train.Checkpoint(model=trained(saved)).write("./old")
    assert tfinspect.restore(path, tf.train.Checkpoint(model=model)).verdict == "right"
    assert array(model.optimizer.iterations) == 1 and np.array_equal(momenta(model)["head"], momenta(saved)["head"])


def test_the_next_save_follows_the_restored_one_after_an_edit():
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(w=tf.Variable([1.0, 2.0])), "run", 5)
    for _ in range(3):
        manager.save()
    edited = tf.train.Checkpoint(w=tf.Variable([0.0, 0.0]), head=tf.Variable([1.0, 2.0, 3.0]))
    tfinspect.restore(manager.latest_checkpoint, edited)
    assert os.path.basename(tf.train.CheckpointManager(edited, "run", 5).save()) == "ckpt-4"


def test_a_metric_in_an_attribute_is_no_weight():
    class Tracked(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.loss_tracker = tf_keras.layers.Dense(2), tf_keras.metrics.Mean()
            self(X)

        def call(self, x):
            return self.dense(x)

    (saved := Tracked()).loss_tracker.update_state(2.0)
    saved.save_weights("./old")
    assert tfinspect.restore("old", model := Tracked()).verdict == "right"
    assert model.loss_tracker.result() == 2


def test_layers_that_only_the_optimizer_leads_to_are_restored_after_an_edit():
    class Heads(keras.Model):
        def __init__(self):
            super().__init__()
            self.heads = {name: keras.layers.Dense(4, name=name) for name in ("p", "q")}
            self(X)
            self.compile("adam", "mse", run_eagerly=True)

        def call(self, x):
            return self.heads["q"](self.heads["p"](x))

    path = tf.train.Checkpoint(model=(saved := trained(Heads()))).write("./old")
    tfinspect.restore(path, tf.train.Checkpoint(model=(model := trained(Heads())), scale=tf.Variable([1.0])))
    assert agree(model, saved, X)
