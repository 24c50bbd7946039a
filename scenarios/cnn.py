"""The classic convolutional network for MNIST.

Each convolution keeps the image's size (SAME padding) and each pooling halves it: 28, 14, 7. As in the tutorial that
so many models descend from, no variable is named, so the checkpoint's keys are `Variable` to `Variable_7`. Run
`tfinspect ls logs/cnn` to see which is which.
"""

import tensorflow.compat.v1 as tf

from tfinspect.training import Lesson
from tfinspect.training.layers import Tensor, classification_metrics, image_inputs


def parameters(*shape: int) -> tuple[Tensor, Tensor]:
    """Small random weights, and biases just above zero so that no ReLU starts dead."""
    return tf.Variable(tf.truncated_normal(shape, stddev=0.1)), tf.Variable(tf.constant(0.1, shape=shape[-1:]))


def convolve_and_pool(x: Tensor, channels: int, name: str) -> Tensor:
    kernel, bias = parameters(5, 5, x.shape[-1], channels)
    with tf.name_scope(name):
        features = tf.nn.relu(tf.nn.conv2d(x, kernel, strides=1, padding="SAME") + bias)
        tf.summary.image("filters", tf.transpose(kernel[:, :, :1, :], [3, 0, 1, 2]), max_outputs=4)
        return tf.nn.max_pool2d(features, ksize=2, strides=2, padding="SAME")


def fully_connected(x: Tensor, units: int, name: str) -> Tensor:
    kernel, bias = parameters(x.shape[-1], units)
    with tf.name_scope(name):
        return x @ kernel + bias


def teach(lesson: Lesson) -> None:
    data = lesson.mnist()
    with lesson.run() as run:
        images, labels = image_inputs()
        keep = tf.placeholder_with_default(1.0, [], name="keep_probability")
        conv1 = convolve_and_pool(images, 32, "conv1")
        conv2 = convolve_and_pool(conv1, 64, "conv2")
        flat = tf.reshape(conv2, [-1, 7 * 7 * 64], name="flatten")
        hidden = tf.nn.relu(fully_connected(flat, 1024, "fc1"))
        logits = tf.identity(fully_connected(tf.nn.dropout(hidden, rate=1 - keep), 10, "fc2"), name="logits")
        layers = {"images": images, "conv1": conv1, "conv2": conv2, "flatten": flat, "fc1": hidden, "fc2": logits}
        for name, layer in layers.items():
            lesson.say(f"{name:<8} {layer.shape}")

        metrics = classification_metrics(logits, labels)
        history = run.train(
            tf.train.AdamOptimizer(1e-4).minimize(metrics["loss"]),
            (images, labels),
            data,
            metrics,
            steps=lesson.size(150, 20_000),
            batch=50,
            every=lesson.size(30, 500),
            while_training={keep: 0.5},
        )
    lesson.result("test accuracy", history.last("accuracy"), "0.992")
