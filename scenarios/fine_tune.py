"""Fine-tuning an edited model: from scratch, after a stock restore, and after a repair.

A small convolutional network learns the digits 0 to 6. Then its code is tidied, which creates the two middle layers
in the other order, and it gets a new head for all ten digits. The stock restore raises nothing and hands those layers
each other's weights, so fine-tuning starts from wrecked features. The repaired checkpoint gives back the old ones.
"""

import os

import numpy as np
import tensorflow.compat.v1 as tf

import tfinspect
from tfinspect.training import Data, Lesson
from tfinspect.training.layers import Tensor, classification_metrics, image_inputs

KERNELS = {"stem": [5, 5, 1, 16], "early": [3, 3, 16, 16], "late": [3, 3, 16, 16]}


def unnamed(shape: list[int]) -> tuple[Tensor, Tensor]:
    return tf.Variable(tf.glorot_uniform_initializer()(shape)), tf.Variable(tf.zeros(shape[-1:]))


class Network:
    def __init__(self, creation_order: list[str], classes: int) -> None:
        self.inputs = x, labels = image_inputs(classes)
        parameters = {name: unnamed(KERNELS[name]) for name in creation_order}
        self.head = kernel, bias = unnamed([4 * 4 * 16, classes])
        for name in KERNELS:
            with tf.name_scope(name):
                x = tf.nn.relu(tf.nn.conv2d(x, parameters[name][0], strides=2, padding="SAME") + parameters[name][1])
        self.features = tf.reshape(x, [-1, 4 * 4 * 16], name="features")
        with tf.name_scope("head"):
            logits = self.features @ kernel + bias
        self.metrics = classification_metrics(logits, labels)


def teach(lesson: Lesson) -> None:
    data = lesson.mnist()
    old_task = Data(*((images[keep := labels.argmax(1) < 7], labels[keep, :7]) for images, labels in data))
    new_task = Data(train=tuple(array[:200] for array in data.train), test=data.test)
    probe = data.test[0][:100]

    with lesson.run("original") as run:
        network = Network(["stem", "early", "late"], classes=7)
        step = tf.train.AdamOptimizer(0.003).minimize(network.metrics["loss"])
        run.train(step, network.inputs, old_task, network.metrics, steps=lesson.size(400, 3000), batch=64)
        checkpoint, old_features = run.checkpoint, run.session.run(network.features, {network.inputs[0]: probe})

    for name in ("from_scratch", "stock_restore", "repaired"):
        with lesson.run(name) as run:
            network = Network(["stem", "late", "early"], classes=10)
            step = tf.train.GradientDescentOptimizer(0.02).minimize(network.metrics["loss"])
            if name == "stock_restore":
                lesson.result("what the stock restore raises", run.restore(checkpoint) or "nothing", "nothing")
                run.session.run([variable.initializer for variable in network.head])  # it took the old head's shape
                lesson.show(run.check(checkpoint))
            elif name == "repaired":
                out = os.path.join(lesson.folder, "fixed", "model.ckpt")
                run.restore(
                    tfinspect.fix(checkpoint, run.export(), out, new=["Variable_6", "Variable_7"], overwrite=True).path
                )
            if name != "from_scratch":
                features = run.session.run(network.features, {network.inputs[0]: probe})
                reference = "0" if name == "repaired" else "large"
                lesson.result(
                    f"largest change in features, {name.replace('_', ' ')}",
                    np.abs(features - old_features).max(),
                    reference,
                )
            history = run.train(step, network.inputs, new_task, network.metrics, steps=60, batch=50, every=5)
        lesson.result(f"test accuracy, {name.replace('_', ' ')}", history.last("accuracy"))
