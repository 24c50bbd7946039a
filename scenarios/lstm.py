"""A plain RNN and an LSTM, on a task that needs long memory.

Each sequence opens with one of four symbols and goes on with noise. The answer, asked for at the end, is that symbol.
A plain RNN rewrites its whole state at every step, so both the symbol and the gradient that would teach it to keep
the symbol fade. An LSTM adds to its state under the control of three gates, and can simply leave it alone. Watch the
forget gate move towards 1 in the Histograms tab.
"""

import numpy as np
import tensorflow.compat.v1 as tf

from tfinspect.model.tensors import Array
from tfinspect.training import Data, Lesson
from tfinspect.training.data import one_hot
from tfinspect.training.layers import Tensor, classification_metrics, dense

SYMBOLS, UNITS, LENGTH = 4, 16, 60


def sequences(count: int, random: np.random.Generator) -> tuple[Array, Array]:
    labels = one_hot(random.integers(SYMBOLS, size=count), SYMBOLS)
    steps = np.zeros((count, LENGTH, 2 * SYMBOLS), np.float32)
    steps[:, 0, :SYMBOLS] = labels
    steps[:, 1:, SYMBOLS:] = random.normal(size=(count, LENGTH - 1, SYMBOLS))
    return steps, labels


def plain_rnn(steps: Tensor, zeros: Tensor) -> Tensor:
    return tf.scan(lambda h, x: dense(tf.concat([x, h], 1), UNITS, "cell", tf.tanh), steps, zeros)[-1]


def lstm(steps: Tensor, zeros: Tensor) -> Tensor:
    def cell(state: tuple[Tensor, ...], x: Tensor) -> tuple[Tensor, ...]:
        h, memory = state[:2]
        seen = tf.concat([x, h], 1)
        forget = tf.sigmoid(dense(seen, UNITS, "forget_gate") + 4.0)  # starts out remembering
        write = tf.sigmoid(dense(seen, UNITS, "input_gate") - 2.0)
        read = tf.sigmoid(dense(seen, UNITS, "output_gate"))
        memory = forget * memory + write * dense(seen, UNITS, "candidate", tf.tanh)
        return read * tf.tanh(memory), memory, forget, write, read

    h, _, *gates = tf.scan(cell, steps, (zeros,) * 5)
    for name, gate in zip(("forget", "input", "output"), gates, strict=True):
        tf.summary.histogram(name, gate, family="gates")
    return h[-1]


def teach(lesson: Lesson) -> None:
    random = np.random.default_rng(lesson.seed)
    data = Data(train=sequences(2000, random), test=sequences(400, random))

    for name, recurrence, reference in (("rnn", plain_rnn, "near chance, 0.25"), ("lstm", lstm, "about 1")):
        with lesson.run(name) as run:
            x = tf.placeholder(tf.float32, [None, LENGTH, 2 * SYMBOLS], name="sequences")
            labels = tf.placeholder(tf.float32, [None, SYMBOLS], name="labels")
            with tf.variable_scope(name):
                last = recurrence(tf.transpose(x, [1, 0, 2]), tf.zeros([tf.shape(x)[0], UNITS]))
            metrics = classification_metrics(dense(last, SYMBOLS, "answer"), labels)

            step = tf.train.AdamOptimizer(0.01).minimize(metrics["loss"])
            history = run.train(
                step, (x, labels), data, metrics, steps=lesson.size(300, 1000), batch=64, every=lesson.size(25, 50)
            )
        lesson.result(f"test accuracy, {name}", history.last("accuracy"), reference)
