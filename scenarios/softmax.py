"""Softmax regression on MNIST, and how much the initial weights matter.

The same 784-10 model ends four points better when its weights start small (Glorot) than when they are drawn from a
standard normal, because large random weights take most of the run to unlearn.

Adding a hidden layer to the classic recipe is often said to make it much worse, and it does. Depth is not the cause.
Two layers of standard-normal weights give logits in the hundreds, softmax rounds to exactly 0, the hand-written loss
takes log(0), and every weight becomes NaN. With small weights and a loss computed from the logits, it is the best.
"""

import tensorflow.compat.v1 as tf

from tfinspect.training import Lesson
from tfinspect.training.layers import classification_metrics, dense, image_inputs

RUNS = {  # hidden units, whether weights start standard-normal, and the reference accuracy
    "normal": (0, True, "0.87 to 0.88"),
    "glorot": (0, False, "about 0.92"),
    "hidden": (100, True, "chance, from NaN"),
    "hidden_cured": (100, False, "about 0.96"),
}


def teach(lesson: Lesson) -> None:
    data = lesson.mnist()
    for name, (hidden_units, normal, reference) in RUNS.items():
        with lesson.run(name) as run:
            images, labels = image_inputs()
            initializer = tf.random_normal_initializer() if normal else tf.glorot_uniform_initializer()
            x = tf.reshape(images, [-1, 784], name="flatten")
            if hidden_units:
                x = dense(x, hidden_units, "hidden", tf.nn.relu, initializer)
            logits = dense(x, 10, "output", initializer=initializer)
            metrics = classification_metrics(logits, labels)
            if name == "hidden":
                with tf.name_scope("classic_loss"):
                    metrics["loss"] = -tf.reduce_mean(tf.reduce_sum(labels * tf.log(tf.nn.softmax(logits)), axis=1))

            step = tf.train.GradientDescentOptimizer(0.5).minimize(metrics["loss"])
            history = run.train(
                step, (images, labels), data, metrics, steps=lesson.size(300, 1000), batch=100, every=50
            )
        lesson.result(f"test accuracy, {name.replace('_', ' ')}", history.last("accuracy"), reference)
        if name == "hidden":
            lesson.result("test loss, hidden", history.last("loss"), "NaN")
    lesson.say(
        "The hidden layer is not what hurts: standard-normal weights saturate the softmax, and the hand-written "
        "loss then takes log(0)."
    )
