"""The auto-naming pitfall: broken, diagnosed, repaired.

A variable with no name is called `Variable`, the next `Variable_1`, and so on. A checkpoint stores values under those
names, so it records the order in which your code created the variables and nothing else. Move a line, and each
variable asks for its neighbour's values.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow.compat.v1 as tf

import tfinspect
from tfinspect.training import Lesson, Run
from tfinspect.training.layers import Tensor

VALUES = {
    "weights": [[1.0, 2.0, 3.0], [3.0, 4.0, 5.0]],
    "bias": [10.0, 20.0, 30.0],
    "scale": [1.0, 2.0, 4.0],
}


def build(order: list[str], resource: bool, named: bool, fresh: bool) -> tuple[dict[str, Tensor], Tensor]:
    """`(x @ weights) * scale + bias`, or without the scale, with its variables created in this order."""
    variables = {
        role: tf.Variable(
            np.zeros_like(VALUES[role]) if fresh else VALUES[role],
            dtype=tf.float32,
            name=role if named else None,
            use_resource=resource,
        )
        for role in order
    }
    with tf.name_scope("model"):
        y = tf.placeholder_with_default([[1.0, 1.0]], [None, 2], name="x") @ variables["weights"]
        return variables, (y * variables["scale"] if "scale" in variables else y) + variables["bias"]


@contextmanager
def swap_last_two(
    lesson: Lesson, name: str, order: list[str], resource: bool = True, named: bool = False
) -> Iterator[tuple[Run, str, dict[str, Tensor], Tensor]]:
    """Save the model, rebuild it with its last two variables in the other order, and try the stock restore."""
    with lesson.run(f"{name}/saved") as run:
        build(order, resource, named, fresh=False)
        run.initialize()
        checkpoint = run.save()
    with lesson.run(f"{name}/edited") as run:
        variables, y = build([*order[:-2], order[-1], order[-2]], resource, named, fresh=True)
        error, report = run.restore(checkpoint), run.check(checkpoint)
        lesson.result(f"{name.replace('_', ' ')}: TensorFlow raises", error or "nothing")
        lesson.result(f"{name.replace('_', ' ')}: tfinspect says", report.verdict)
        lesson.say(f"TensorFlow raises {error or 'nothing'}. tfinspect check says:")
        lesson.show(report)
        yield run, checkpoint, variables, y


def teach(lesson: Lesson) -> None:
    lesson.say("1. Weights [2,3] and a bias [3], created in the other order, as TensorFlow 1's ref variables.", "bold")
    with swap_last_two(lesson, "ref_variables", ["weights", "bias"], resource=False):
        pass

    lesson.say("2. The same with resource variables, the default since TensorFlow 2.", "bold")
    with swap_last_two(lesson, "resource_variables", ["weights", "bias"]) as (run, _, variables, _):
        lesson.say(f"The weights, declared [2,3], now hold {run.session.run(variables['weights'])}.")

    lesson.say("3. With name= on each variable, the order no longer matters.", "bold")
    with swap_last_two(lesson, "named", ["weights", "scale", "bias"], named=True) as (run, _, _, y):
        lesson.result("output as saved", run.session.run(y), "[14, 32, 62]")

    lesson.say("4. An unnamed scale and bias, both [3]. No version of TensorFlow can notice this swap.", "bold")
    with swap_last_two(lesson, "same_shape", ["weights", "scale", "bias"]) as (run, checkpoint, _, y):
        lesson.result("output after the stock restore", run.session.run(y))
        out = os.path.join(lesson.folder, "same_shape", "repaired", "model.ckpt")
        run.restore(tfinspect.fix(checkpoint, run.export(), out, overwrite=True).path)
        lesson.say(f"tfinspect fix wrote {out}, which the same graph restores correctly.")
        lesson.result("output after the repair", run.session.run(y), "[14, 32, 62]")
