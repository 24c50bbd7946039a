"""Mistakes that make a stock loader print the messages in docs/errors.md.

Each writes the files that its section names, and returns how to load a path and the path that fails.
"""

import os
import runpy
from pathlib import Path

import keras
import tensorflow as tf
import tf_keras

from tests.graphs import export, net, save, scoped, session_of, v1
from tests.keras_nets import stack

PREFIX = "old/model.ckpt"
DATA = Path(f"{PREFIX}.data-00000-of-00001")


def restoring(saved, model, path=PREFIX):
    def load(prefix):
        with session_of(model) as (session, saver):
            saver.restore(session, prefix)

    save(saved)
    export(model)
    return load, path


def missing_key():
    return restoring(net(), scoped("tower", net()))


def missing_optimizer_state():
    return restoring(net(), net(optimizer=v1.train.AdamOptimizer))


def other_shape():
    return restoring(net(use_resource=False), net(classes=5, use_resource=False))


def other_dtype():
    return restoring(
        lambda: (net()(), v1.Variable(0, name="global_step")), lambda: (net()(), v1.train.get_or_create_global_step())
    )


def data_file_as_prefix():
    return restoring(net(), net(), str(DATA))


def stale_state_file():
    load, _ = restoring(net(), net())
    Path("old/checkpoint").write_text('model_checkpoint_path: "/elsewhere/model.ckpt"')
    return load, tf.train.latest_checkpoint("old")


def flipped_bit():
    loading = restoring(net(), net())
    DATA.write_bytes(DATA.read_bytes()[:-1] + bytes([DATA.read_bytes()[-1] ^ 1]))
    return loading


def cut_download():
    loading = restoring(net(), net())
    os.truncate(DATA, DATA.stat().st_size - 1)
    return loading


def loading_weights(saved, path, model):
    saved.save_weights(path)
    model.save("new.keras")
    return model.load_weights, path


def inserted_layer():
    return loading_weights(stack(tf_keras, "a", "head"), "old.h5", stack(tf_keras, "a", "b", "head"))


def inserted_layer_in_keras_3():
    return loading_weights(stack(keras, "a", "head"), "old.weights.h5", stack(keras, "a", "b", "head"))


def keras_2_checkpoint_in_keras_3():
    return loading_weights(stack(tf_keras, "a", "head"), PREFIX, stack(keras, "a", "head"))


def built(source):
    Path("model.py").write_text(source)
    return runpy.run_path("model.py")["build"]


def legacy_optimizer():
    build = built("""
import tensorflow as tf, tf_keras

def build(optimizers=tf_keras.optimizers):
    model = tf_keras.Sequential([tf_keras.layers.Dense(2)])
    model.compile(optimizers.Adam(), "mse")
    model.fit(tf.ones((1, 4)), tf.ones((1, 2)), verbose=0)
    return model
""")
    build(tf_keras.optimizers.legacy).save_weights(PREFIX)
    return build().load_weights, PREFIX


def renamed_attribute():
    build = built("""
import tensorflow as tf

def build(name="backbone"):
    return tf.train.Checkpoint(**{name: tf.Variable([1.0, 2.0])})
""")
    build("encoder").write(PREFIX)
    return lambda path: build().read(path).assert_consumed(), PREFIX


MISTAKES = (
    missing_key,
    missing_optimizer_state,
    other_shape,
    other_dtype,
    data_file_as_prefix,
    stale_state_file,
    flipped_bit,
    cut_download,
    inserted_layer,
    inserted_layer_in_keras_3,
    keras_2_checkpoint_in_keras_3,
    legacy_optimizer,
    renamed_attribute,
)
