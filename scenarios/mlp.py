"""A network with one hidden layer, saved and then restored without training.

A restore sets every variable, so the rebuilt graph needs no initializer. Running one afterwards would erase what was
just loaded.
"""

import math

import tensorflow.compat.v1 as tf

from tfinspect.training import Lesson
from tfinspect.training.layers import Tensor, classification_metrics, dense, image_inputs


def build() -> tuple[tuple[Tensor, Tensor], dict[str, Tensor]]:
    images, labels = image_inputs()
    normal = tf.random_normal_initializer()
    hidden = dense(tf.reshape(images, [-1, 784], name="flatten"), 256, "hidden", tf.nn.relu, normal)
    return (images, labels), classification_metrics(dense(hidden, 10, "output", initializer=normal), labels)


def teach(lesson: Lesson) -> None:
    data = lesson.mnist()
    epoch = math.ceil(len(data.train[0]) / 128)

    with lesson.run() as run:
        inputs, metrics = build()
        step = tf.train.GradientDescentOptimizer(lesson.size(0.05, 0.001)).minimize(metrics["loss"])
        trained = run.train(step, inputs, data, metrics, steps=20 * epoch, batch=128, every=epoch).last("accuracy")

    with lesson.run("restored") as rebuilt:
        inputs, metrics = build()
        rebuilt.restore(run.checkpoint)
        restored = rebuilt.evaluate(metrics, inputs, data.test)["accuracy"]

    lesson.result("test accuracy", trained, "about 0.83")
    lesson.result("test accuracy after the restore", restored, "identical")
