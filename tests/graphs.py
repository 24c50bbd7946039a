"""Small graphs, saved and restored by real TensorFlow. A builder is a function that fills the default graph."""

import os
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def variable(*shape, name=None, **options):
    return v1.Variable(tf.random.normal(shape), name=name, **options)


def layer(width_in, width_out, name=None, **options):
    """Creates its variables now, and returns the function that applies them."""
    kernel = variable(width_in, width_out, name=name and f"{name}/kernel", **options)
    bias = variable(width_out, name=name and f"{name}/bias", **options)
    return lambda x: x @ kernel + bias


def inputs(width=4, name="x"):
    return v1.placeholder(tf.float32, [None, width], name=name)


def net(order=(0, 1, 2), classes=3, optimizer=None, names=(None, None, None), **options):
    """Two look-alike layers and a head, created in the given order."""

    def build():
        widths = [(4, 4), (4, 4), (4, classes)]
        layers = {number: layer(*widths[number], names[number], **options) for number in order}
        out = tf.identity(layers[2](tf.tanh(layers[1](tf.nn.relu(layers[0](inputs()))))), name="out")
        if optimizer:
            optimizer().minimize(tf.reduce_mean(tf.square(out)))

    return build


def scoped(scope, build):
    def build_in_scope():
        with tf.name_scope(scope):
            build()

    return build_in_scope


@contextmanager
def session_of(build):
    """A session on the built graph, and the Saver that the builder returned or else a default one."""
    with tf.Graph().as_default(), v1.Session() as session:
        built = build()
        yield session, built if isinstance(built, v1.train.Saver) else v1.train.Saver()


def values_in(session):
    return session.run({each.op.name: each for each in session.graph.get_collection("variables")})


def save(build, prefix="old/model.ckpt", **options):
    """Initialize, take one training step if the model can, save, and return the values by name."""
    os.makedirs(os.path.dirname(prefix) or ".", exist_ok=True)
    with session_of(build) as (session, saver):
        session.run(v1.global_variables_initializer())
        fed = [op.outputs[0] for op in session.graph.get_operations() if op.type == "Placeholder"]
        session.run(v1.get_collection("train_op"), {x: np.ones([n or 2 for n in x.shape.as_list()]) for x in fed})
        saver.save(session, prefix, **options)
        return values_in(session)


def export(build, path="new.meta"):
    with session_of(build) as (_, saver):
        saver.export_meta_graph(path)
    return path


def stock_restore(meta, prefix):
    """The values that the graph's own Saver loads, or the name of the error that it raises."""
    with tf.Graph().as_default(), v1.Session() as session:
        saver = v1.train.import_meta_graph(str(meta))
        try:
            session.run(saver.saver_def.restore_op_name, {saver.saver_def.filename_tensor_name: str(prefix)})
        except tf.errors.OpError as error:
            return type(error).__name__
        return values_in(session)


def sources(report):
    return {row.name: row.source for row in report.variables}


def kinds(report):
    return [cause.kind for cause in report.causes]


def same(first, second):
    return first.shape == second.shape and np.array_equal(first, second)
