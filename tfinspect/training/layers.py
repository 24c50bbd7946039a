"""The few pieces that most scenarios share, in plain ops."""

from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf

Tensor = Any


def image_inputs(classes: int = 10) -> tuple[Tensor, Tensor]:
    """Placeholders for 28x28x1 images and their one-hot labels. A few of the images are logged."""
    images = tf.placeholder(tf.float32, [None, 28, 28, 1], name="images")
    tf.summary.image("examples", images, max_outputs=3)
    return images, tf.placeholder(tf.float32, [None, classes], name="labels")


def dense(
    x: Tensor, units: int, name: str, activation: Callable[[Tensor], Tensor] | None = None, initializer: Any = None
) -> Tensor:
    """`activation(x @ weights + biases)`. Weights are Glorot-uniform unless an initializer is given."""
    with tf.variable_scope(name, reuse=tf.AUTO_REUSE):
        weights = tf.get_variable("weights", [x.shape[-1], units], initializer=initializer)
        biases = tf.get_variable("biases", [units], initializer=tf.zeros_initializer())
        return (activation or tf.identity)(x @ weights + biases)


def classification_metrics(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """`loss`, the mean cross-entropy, and `accuracy`."""
    with tf.name_scope("loss"):
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(labels, logits))
    with tf.name_scope("accuracy"):
        accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), tf.argmax(labels, 1)), tf.float32))
    return {"loss": loss, "accuracy": accuracy}
