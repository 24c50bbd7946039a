"""The loss decides what a model learns.

Demand is x1 + x2 plus a little noise, so the true weights are 1 and 1. If a missed sale costs 10 and an unsold item
1, the best forecast leans high. Reverse the costs and it leans low. Squared error treats both sides alike.
"""

import numpy as np
import tensorflow.compat.v1 as tf

from tfinspect.training import Data, Lesson

LOSSES = {  # the costs of predicting too little and too much, and the weights that they lead to
    "shortage_costs_10": ((10, 1), "[1.0193, 1.0428]"),
    "surplus_costs_10": ((1, 10), "[0.9553, 0.9813]"),
    "squared_error": (None, "near [1, 1]"),
}


def teach(lesson: Lesson) -> None:
    random = np.random.RandomState(1)
    points = random.rand(128, 2)
    examples = (points, points.sum(axis=1, keepdims=True) + random.rand(128, 1) / 10 - 0.05)

    for name, (costs, reference) in LOSSES.items():
        with lesson.run(name, graph_seed=False) as run:
            x = tf.placeholder(tf.float32, [None, 2], name="x")
            demand = tf.placeholder(tf.float32, [None, 1], name="demand")
            with tf.name_scope("forecast"):
                weights = tf.Variable(tf.random_normal([2, 1], seed=1), name="weights")
                y = x @ weights
            with tf.name_scope("loss"):
                if costs:
                    loss = tf.reduce_sum(tf.where(y > demand, (y - demand) * costs[1], (demand - y) * costs[0]))
                else:
                    loss = tf.reduce_mean(tf.square(y - demand))
            with tf.name_scope("lean"):
                too_high = tf.reduce_mean(tf.cast(y > demand, tf.float32))

            run.train(
                tf.train.AdamOptimizer(0.001).minimize(loss),
                (x, demand),
                Data(train=examples, test=examples),
                {"loss": loss, "share_too_high": too_high},
                steps=5000,
                batch=8,
                shuffle=False,
                every=250,
            )
            lesson.result(f"weights, {name.replace('_', ' ')}", run.session.run(weights), reference)
