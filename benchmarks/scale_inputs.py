"""Write inputs that grow with SIZE, where 1 is usual: `python -m benchmarks.scale_inputs SIZE FOLDER`."""

import os
import shutil
import sys

import numpy as np
import tensorflow as tf

from benchmarks.inputs import events, save_tensors
from tests.graphs import export, inputs, layer, save, v1


def deep(layers, reversed_order=False, inserted=False, trained=False):
    """A chain of look-alike layers."""

    def build():
        made = [layer(4, 4) for _ in range(layers)][:: -1 if reversed_order else 1]
        x = inputs()
        for number, each in enumerate(made):
            x = tf.nn.relu(each(x))
            x = tf.tanh(layer(4, 4)(x)) if inserted and number == layers // 2 else x
        if trained:
            v1.train.AdamOptimizer().minimize(tf.reduce_mean(x))

    return build


def wide(layers, reversed_order=False):
    """Look-alike layers side by side, in a sum."""

    def build():
        x, made = inputs(), [layer(4, 4) for _ in range(layers)]
        tf.add_n([tf.nn.relu(each(x)) for each in made[:: -1 if reversed_order else 1]])

    return build


def graphs(folder, size):
    """Each has about 10,000 nodes for each unit of size."""
    few, many = 100 * size, 360 * size
    for name, before, after in (
        ("trained", deep(few, trained=True), deep(few, reversed_order=True, inserted=True, trained=True)),
        ("deep", deep(many), deep(many, reversed_order=True, inserted=True)),
        ("wide", wide(many), wide(many, reversed_order=True)),
    ):
        save(before, f"{folder}/{name}/model")
        export(after, f"{folder}/{name}.meta")
    shutil.copytree(f"{folder}/deep", f"{folder}/bare", ignore=shutil.ignore_patterns("*.meta"), dirs_exist_ok=True)


def one_tensor(folder, size):
    """400 MB for each unit of size, a changed copy, and a graph that renames it."""
    value = np.random.default_rng(0).standard_normal((100_000 * size, 1000), np.float32)
    save_tensors(f"{folder}/huge", {"table": value})
    value[::2] += np.float32(0.01)
    save_tensors(f"{folder}/huge_tuned", {"table": value})
    with tf.Graph().as_default():
        v1.get_variable("tower/table", value.shape)
        v1.train.Saver().export_meta_graph(f"{folder}/huge_tower.meta")


def logs(folder, size):
    events(folder, "long", steps=50_000 * size)
    events(folder, "runs", runs=100 * size, steps=200)
    with tf.summary.create_file_writer(f"{folder}/images").as_default():
        for step in range(250 * size):
            tf.summary.image("samples", tf.random.uniform([2, 256, 256, 3]), step)
            tf.summary.scalar("loss", 1 / (step + 1), step)


if __name__ == "__main__":
    os.makedirs(sys.argv[2], exist_ok=True)
    for write in (graphs, one_tensor, logs):
        write(sys.argv[2], int(sys.argv[1]))
