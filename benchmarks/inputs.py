"""Write the speed benchmark's inputs with real TensorFlow: `python -m benchmarks.inputs FOLDER`."""

import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tests.generator.graphs import Built
from tests.generator.specs import Block, Spec

v1 = tf.compat.v1


def save_tensors(prefix, tensors):
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=list(tensors), shape_and_slices=[""] * len(tensors), tensors=list(tensors.values())
    )


def listings(folder):
    for name, count in (("small", 300), ("many", 100_000)):
        values = [tf.zeros([3, 3]), tf.zeros([3])]
        save_tensors(
            f"{folder}/{name}",
            {f"block_{n // 20}/conv_{n % 20 // 2}/{('kernel', 'bias')[n % 2]}": values[n % 2] for n in range(count)},
        )


def residual_net(folder):
    """Eight residual blocks with Adam, and the same with its layers created in another order."""
    blocks = [Block("stem", "image", 8), *(Block(f"b{n}", "residual", 8, variant="fused") for n in range(8))]
    spec = Spec((*blocks, Block("pool", "pool"), Block("head", "head", 10, "linear")))
    saved, edited = Built(spec, "saved"), Built(replace(spec, shuffle="layers"), "model")
    with saved.session() as session, saved.graph.as_default():
        session.run(v1.global_variables_initializer())
        saved.saver.save(session, f"{folder}/resnet")
    with edited.graph.as_default():
        edited.saver.export_meta_graph(f"{folder}/edited.meta")


def large(folder):
    """1.3 GB in 80 matrices and their biases; a copy with half of them changed; and a graph that renames them all."""
    random = np.random.default_rng(0)
    shapes = {f"layer{n}/{part}": shape for n in range(80) for part, shape in (("w", (2016, 2016)), ("b", (2016,)))}
    tensors = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_tensors(f"{folder}/large", tensors)
    for name in list(tensors)[len(tensors) // 2 :]:
        tensors[name] += np.float32(0.01)
    save_tensors(f"{folder}/tuned", tensors)
    with tf.Graph().as_default():
        for name, shape in shapes.items():
            v1.get_variable(f"tower/{name}", shape)
        v1.train.Saver().export_meta_graph(f"{folder}/tower.meta")


def _write_points(steps):
    for step in tf.range(steps):
        for tag in ("loss", "accuracy", "learning_rate", "gradients/norm", "weights/norm"):
            tf.summary.scalar(tag, tf.random.uniform([]), step)


def events(folder, name="logs", runs=4, steps=50_000):
    """A million points in four runs of five tags, as tf.summary.scalar writes them. The runs are copies of one."""
    writer = tf.summary.create_file_writer(f"{folder}/{name}/run0", max_queue=10_000)
    with writer.as_default():
        tf.function(_write_points)(tf.constant(steps, tf.int64))
    writer.close()
    for run in range(1, runs):
        shutil.copytree(f"{folder}/{name}/run0", f"{folder}/{name}/run{run}")


def keras_files(folder):
    """ResNet50 with random weights, 100 MB, in each of Keras's formats; and the same with a new head."""
    import keras

    model = keras.applications.ResNet50(weights=None)
    model.save_weights(f"{folder}/resnet50.weights.h5")
    model.save(f"{folder}/resnet50.keras")
    model.save(f"{folder}/resnet50.h5")
    keras.applications.ResNet50(weights=None, classes=10).save(f"{folder}/new_head.keras")


if __name__ == "__main__":
    os.makedirs(sys.argv[1], exist_ok=True)
    for write in (listings, residual_net, events, keras_files, large):
        write(sys.argv[1])
