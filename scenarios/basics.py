"""Tensors, sessions and the arithmetic of a classifier.

In graph mode, Python code only describes a computation. Nothing has a value until a session runs it.
"""

import numpy as np
import tensorflow.compat.v1 as tf

from tfinspect.training import Lesson
from tfinspect.training.data import batches


def teach(lesson: Lesson) -> None:
    with lesson.run() as run:
        with tf.name_scope("arithmetic"):
            # Operands must have one type, so the integer is cast before it meets a float.
            result = tf.constant(10.0) / 2.0 - tf.cast(tf.constant(1), tf.float32)
        lesson.say(f"Before it is run, 10 / 2 - 1 is only {result}.")
        lesson.result("10 / 2 - 1, once run", run.session.run(result), "4")

        with tf.name_scope("softmax"):
            # A placeholder is a hole in the graph, filled anew for each run.
            scores = tf.placeholder(tf.float32, [3], name="scores")
            probabilities = tf.nn.softmax(scores)
            surprise = -tf.reduce_sum(tf.constant([1.0, 0.0, 0.0]) * tf.log(tf.clip_by_value(probabilities, 1e-10, 1)))
        feed = {scores: [2.0, 1.0, 0.1]}
        lesson.result("softmax of [2, 1, 0.1]", run.session.run(probabilities, feed), "[0.659, 0.242, 0.099]")
        lesson.result("its cross-entropy, class 0", run.session.run(surprise, feed), "0.417")

        with tf.name_scope("linear"):
            # The batch axis is left open, so that a short last batch fits too.
            x = tf.placeholder(tf.float32, [None, 4], name="x")
            # A truncated normal redraws anything beyond two deviations, so no weight starts out dominant.
            weights = tf.Variable(tf.truncated_normal([4, 3]), name="weights")
            biases = tf.Variable(tf.zeros([3]), name="biases")
            logits = x @ weights + biases
        run.initialize()
        lesson.result("largest initial weight", np.abs(run.session.run(weights)).max(), "below 2")

        sizes = []
        for number, (batch,) in enumerate(batches((np.arange(40.0).reshape(10, 4),), size=4)):
            outputs = run.session.run(logits, {x: batch})
            run.log(number, {"batch_size": len(outputs), "mean_logit": outputs.mean()})
            sizes.append(len(outputs))
        lesson.result("10 examples in batches of 4", sizes, "[4, 4, 2]")
        run.save()
