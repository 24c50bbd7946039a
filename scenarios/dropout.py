"""Overfitting, and dropout as its cure.

Two networks in one graph start alike and see the same digits. One drops hidden units at random while it trains.
Compare `loss` (no dropout) with `dloss` on the test set.

The classic recipe puts a softmax on the hidden layer. Its 50 outputs then sum to 1, little signal gets through, and
after 200 steps neither network has learned enough to overfit. The second run gives wide ReLU networks few examples,
some of them mislabelled. The plain one memorizes them and its test loss climbs; with dropout it climbs far less.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

from tfinspect.training import Data, Lesson
from tfinspect.training.layers import Tensor, classification_metrics, dense


class Recipe(NamedTuple):
    units: int
    activation: Callable[[Tensor], Tensor]
    initializer: Any
    rate: float
    learning_rate: float
    steps: int


CLASSIC = Recipe(50, tf.nn.softmax, tf.random_normal_initializer(seed=1), rate=0.2, learning_rate=0.1, steps=200)
OVERFITTING = Recipe(128, tf.nn.relu, tf.glorot_uniform_initializer(seed=1), rate=0.8, learning_rate=0.5, steps=2000)


def few_and_noisy(data: Data) -> Data:
    """300 training examples, every fifth with a wrong label, and pixels scaled to 1."""
    (pixels, labels), (test_pixels, test_labels) = data
    labels = labels[:300].copy()
    labels[::5] = np.roll(labels[::5], 1, axis=0)
    return Data(train=(pixels[:300] / 16, labels), test=(test_pixels / 16, test_labels))


def compare(lesson: Lesson, name: str, recipe: Recipe, data: Data) -> None:
    with lesson.run(name) as run:
        pixels = tf.placeholder(tf.float32, [None, 64], name="pixels")
        labels = tf.placeholder(tf.float32, [None, 10], name="labels")
        # Dropout must be off for testing, so it sits behind a switch that only training steps turn on.
        training = tf.placeholder_with_default(False, [], name="training")
        metrics: dict[str, Tensor] = {}
        for scope, prefix in (("plain", ""), ("with_dropout", "d")):
            with tf.variable_scope(scope):
                hidden = dense(pixels, recipe.units, "hidden", recipe.activation, recipe.initializer)
                if prefix:
                    hidden = tf.nn.dropout(hidden, rate=recipe.rate * tf.cast(training, tf.float32))
                logits = dense(hidden, 10, "output", initializer=recipe.initializer)
                metrics |= {prefix + key: value for key, value in classification_metrics(logits, labels).items()}

        step = tf.train.GradientDescentOptimizer(recipe.learning_rate).minimize(metrics["loss"] + metrics["dloss"])
        history = run.train(
            step,
            (pixels, labels),
            data,
            metrics,
            steps=recipe.steps,
            every=recipe.steps // 20,
            while_training={training: True},
        )
    for metric in ("loss", "accuracy"):
        lesson.result(f"{name}: test {metric} without and with", [history.last(metric), history.last(f"d{metric}")])


def teach(lesson: Lesson) -> None:
    compare(lesson, "classic", CLASSIC, lesson.digits())
    compare(lesson, "overfitting", OVERFITTING, few_and_noisy(lesson.digits()))
