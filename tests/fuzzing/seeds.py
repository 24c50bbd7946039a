"""Write small files of every format with real TensorFlow and Keras: `python -m tests.fuzzing.seeds FOLDER`."""

import contextlib
import os
import sys
from pathlib import Path

import keras
import tensorflow as tf
import tf_keras

import tfinspect
from tests.graphs import export, inputs, layer, net, save, session_of, v1, variable


def busy(order=(0, 1)):
    """Partitions, strings, dropout, batch norm, a branch, a loop and an optimizer."""

    def build():
        layers = {number: layer(4, 4) for number in order}
        table = v1.get_variable("table", (4, 4), partitioner=v1.fixed_size_partitioner(2))
        v1.Variable(["a", "bc"], name="words", trainable=False)
        x = tf.nn.dropout(tf.nn.relu(layers[0](inputs())), 0.5) @ table
        x = tf.nn.batch_normalization(x, *(variable(4) for _ in range(4)), 1e-3)
        x = tf.cond(v1.placeholder_with_default(True, []), lambda: tf.tanh(x), lambda: x)
        x = tf.while_loop(lambda n, _: n < 2, lambda n, h: (n + 1, tf.tanh(layers[1](h))), (0, x))[1]
        loss = tf.reduce_mean(tf.math.log(tf.nn.softmax(layer(4, 2)(x))))
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(
            loss, v1.train.get_or_create_global_step(), v1.trainable_variables()[-2:]
        )

    return build


def layered(library):
    x = library.Input((3, 4))
    y = library.layers.Bidirectional(library.layers.GRU(2))(x)
    inner = library.Sequential([library.Input((4,)), library.layers.Dense(4), library.layers.BatchNormalization()])
    model = library.Model(x, library.layers.Dense(2)(library.layers.Add()([inner(y), y])))
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def write_graphs():
    save(busy(), "v2/model")
    export(busy((1, 0)), "edited.meta")
    with session_of(net()) as (session, _):
        session.run(v1.global_variables_initializer())
        os.mkdir("v1")
        v1.train.Saver(write_version=1).save(session, "v1/model")
        tf.io.write_graph(session.graph, ".", "text.pbtxt")
        v1.summary.FileWriter("logs/graph", session.graph).close()
    tfinspect.record(tfinspect.check("v2", "edited.meta"), "reports")
    Path("rules.txt").write_text("# rules\nVariable=Variable_2\n'table*' = table*\n")


def write_layers():
    layered(keras).save("model.keras")
    layered(keras).save_weights("model.weights.h5")
    layered(keras).save_weights("sharded.weights.json", max_shard_size=4e-7)
    layered(tf_keras).save("model.h5")
    tf.train.Checkpoint(model=layered(tf_keras)).write("objects/model")
    module = tf.Module()
    module.weights = [tf.Variable(tf.ones((4, 4))), tf.Variable(tf.ones(4))]
    serve = tf.function(lambda x: x @ module.weights[0] + module.weights[1])
    tf.saved_model.save(module, "exported", serve.get_concrete_function(tf.TensorSpec((None, 4))))


def write_events():
    with tf.summary.create_file_writer("logs/train").as_default():
        for step in range(60):
            tf.summary.scalar("loss", 1 / (step + 1), step)
        tf.summary.histogram("weights", tf.ones(3), 0, buckets=2)
        tf.summary.text("note", "text", 0)
        tf.summary.flush()


def write_seeds(folder):
    os.makedirs(folder, exist_ok=True)
    with contextlib.chdir(folder):
        write_graphs()
        write_layers()
        write_events()


if __name__ == "__main__":
    write_seeds(sys.argv[1])
