"""The smallest whole network: 2 inputs, 3 hidden units, 1 output.

Forward pass, loss, optimizer and loop, on 128 points labelled by whether x1 + x2 < 1. With no bias, its boundary
must pass through the origin, which this one does not. So the loss settles near 0.61 instead of falling to zero.
"""

import numpy as np
import tensorflow.compat.v1 as tf

from tfinspect.training import Data, Lesson


def teach(lesson: Lesson) -> None:
    points = np.random.RandomState(1).rand(128, 2)
    examples = (points, (points.sum(axis=1, keepdims=True) < 1).astype(np.float32))

    with lesson.run(graph_seed=False) as run:
        x = tf.placeholder(tf.float32, [None, 2], name="x")
        labels = tf.placeholder(tf.float32, [None, 1], name="labels")
        with tf.name_scope("hidden"):
            hidden = x @ tf.Variable(tf.random_normal([2, 3], seed=1), name="weights")
        with tf.name_scope("output"):
            y = tf.sigmoid(hidden @ tf.Variable(tf.random_normal([3, 1], seed=1), name="weights"))
        with tf.name_scope("loss"):
            # Clipping keeps log(0) out of the loss.
            log_yes, log_no = (tf.log(tf.clip_by_value(p, 1e-10, 1.0)) for p in (y, 1 - y))
            loss = -tf.reduce_mean(labels * log_yes + (1 - labels) * log_no)
        with tf.name_scope("accuracy"):
            accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.round(y), labels), tf.float32))

        history = run.train(
            tf.train.AdamOptimizer(0.001).minimize(loss),
            (x, labels),
            Data(train=examples, test=examples),
            {"loss": loss, "accuracy": accuracy},
            steps=10_000,
            batch=8,
            shuffle=False,
            every=[1, *range(0, 10_000, 1000)],
        )
    lesson.result("loss after the first step", history["loss"][1], "1.898")
    lesson.result("loss at step 9,000", history["loss"][9000], "0.6081")
