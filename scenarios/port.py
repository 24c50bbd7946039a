"""Port the convolutional network to Keras 3, and find two slips by running both models.

The port loads every weight into its place, so no check of the checkpoint can fault it. Yet it gives other answers: it
pools by the average where the original takes the maximum, and its hidden layer lacks the ReLU. A trace feeds both
models the same images, pairs their tensors by value, and names each layer where they part.
"""

import os
from typing import Any

import keras
import numpy as np
import tensorflow.compat.v1 as tf
from keras import layers
from tfinspect.scenarios.cnn import convolve_and_pool, fully_connected

import tfinspect
from tfinspect.training import Lesson
from tfinspect.training.layers import classification_metrics, image_inputs


def ported(second_pooling: Any, hidden_activation: str | None) -> Any:
    return keras.Sequential(
        [
            keras.Input((28, 28, 1), name="images"),
            layers.Conv2D(32, 5, padding="same", activation="relu", name="conv1"),
            layers.MaxPooling2D(2, padding="same", name="pool1"),
            layers.Conv2D(64, 5, padding="same", activation="relu", name="conv2"),
            second_pooling(2, padding="same", name="pool2"),
            layers.Flatten(name="flatten"),
            layers.Dense(1024, hidden_activation, name="fc1"),
            layers.Dense(10, name="fc2"),
        ],
        name="port",
    )


def teach(lesson: Lesson) -> None:
    data = lesson.mnist()
    images = data.test[0][:100]
    with lesson.run() as run:
        inputs = x, labels = image_inputs()
        features = convolve_and_pool(convolve_and_pool(x, 32, "conv1"), 64, "conv2")
        hidden = tf.nn.relu(fully_connected(tf.reshape(features, [-1, 7 * 7 * 64]), 1024, "fc1"))
        logits = fully_connected(hidden, 10, "fc2")
        metrics = classification_metrics(logits, labels)
        step = tf.train.AdamOptimizer(1e-3).minimize(metrics["loss"])
        run.train(step, inputs, data, metrics, steps=lesson.size(30, 1000), batch=50, every=lesson.size(30, 250))
        checkpoint, original = os.path.relpath(run.checkpoint), run.session.run(logits, {x: images})

    attempts = {"first": ported(layers.AveragePooling2D, None), "corrected": ported(layers.MaxPooling2D, "relu")}
    for name, model in attempts.items():
        tfinspect.restore(checkpoint, model)
        comparison = tfinspect.trace(checkpoint, model, images[:8])
        lesson.say(f"The {name} port:")
        lesson.show(comparison)
        slips = ", ".join(difference.b or str(difference.a) for difference in comparison.differences)
        lesson.result(f"slips in the {name} port", slips or "none", "pool2, fc1" if name == "first" else "none")
        change = np.abs(keras.ops.convert_to_numpy(model(images)) - original).max()
        lesson.result(f"largest change in logits, {name} port", change, "large" if name == "first" else "about 0")
