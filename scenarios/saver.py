"""Saving variables, and restoring them into a rebuilt graph.

A checkpoint maps names to values and holds no model. To restore, build variables with the same names and shapes.
Their initial values do not matter, and neither does their order, because these ones are named.
"""

import tensorflow.compat.v1 as tf

from tfinspect.training import Lesson


def teach(lesson: Lesson) -> None:
    with lesson.run() as run:
        tf.Variable([[1, 2, 3], [3, 4, 5]], dtype=tf.float32, name="weights")
        tf.Variable([[1, 2, 3]], dtype=tf.float32, name="biases")
        run.initialize()
        checkpoint = run.save()

    with lesson.run("restored") as run:
        biases = tf.Variable(tf.zeros([1, 3]), name="biases")
        weights = tf.Variable(tf.zeros([2, 3]), name="weights")
        run.restore(checkpoint)
        lesson.result("weights", run.session.run(weights), "[[1, 2, 3], [3, 4, 5]]")
        lesson.result("biases", run.session.run(biases), "[1, 2, 3]")
        lesson.result("tfinspect's verdict", run.check(checkpoint).verdict, "right")
