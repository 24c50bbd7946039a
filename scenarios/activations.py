"""Why layers need a nonlinearity between them.

One class is a disc and the other a ring around it, so no line separates them. Two linear layers are still one linear
map, and can only draw a line. Any of ReLU, sigmoid or tanh lets the boundary bend: watch it in the Images tab.
"""

import numpy as np
import tensorflow.compat.v1 as tf

from tfinspect.model.tensors import Array
from tfinspect.training import Data, Lesson
from tfinspect.training.data import one_hot
from tfinspect.training.layers import Tensor, classification_metrics, dense

ACTIVATIONS = {"linear": None, "relu": tf.nn.relu, "sigmoid": tf.sigmoid, "tanh": tf.tanh}
COLOURS = np.array([[0.12, 0.47, 0.71], [1.0, 0.5, 0.05]], np.float32)
EXTENT, PIXELS = 3.0, 128


def disc_and_ring(count: int, random: np.random.Generator) -> tuple[Array, Array]:
    labels = random.integers(2, size=count)
    radius, angle = 1.5 * labels + random.uniform(0, 1, count), random.uniform(0, 2 * np.pi, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).astype(np.float32), one_hot(labels, 2)


def log_boundary(plane_logits: Tensor, points: Tensor, labels: Tensor) -> None:
    """Tint the plane by the predicted class, and draw the examples on it."""
    tint = 0.65 + 0.35 * tf.reshape(tf.nn.softmax(plane_logits) @ COLOURS, [PIXELS, PIXELS, 3])
    places = tf.cast((points + EXTENT) / (2 * EXTENT) * PIXELS, tf.int32)
    picture = tf.tensor_scatter_nd_update(tint, places, labels @ (0.8 * COLOURS))
    tf.summary.image("decision", tf.cast(255 * picture[None], tf.uint8))


def teach(lesson: Lesson) -> None:
    random = np.random.default_rng(lesson.seed)
    data = Data(train=disc_and_ring(400, random), test=disc_and_ring(400, random))

    for name, activation in ACTIVATIONS.items():
        with lesson.run(name) as run:
            points = tf.placeholder(tf.float32, [None, 2], name="points")
            labels = tf.placeholder(tf.float32, [None, 2], name="labels")
            metrics = classification_metrics(dense(dense(points, 8, "hidden", activation), 2, "output"), labels)
            with tf.name_scope("boundary"):
                axis = tf.linspace(-EXTENT, EXTENT, PIXELS)
                plane = tf.reshape(tf.stack(tf.meshgrid(axis, axis, indexing="ij"), axis=-1), [-1, 2])
                log_boundary(dense(dense(plane, 8, "hidden", activation), 2, "output"), points, labels)

            step = tf.train.AdamOptimizer(0.03).minimize(metrics["loss"])
            history = run.train(step, (points, labels), data, metrics, steps=lesson.size(300, 1000), every=25)
        lesson.result(f"test accuracy, {name}", history.last("accuracy"), "about 1" if activation else "near chance")
