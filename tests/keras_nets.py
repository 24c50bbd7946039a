"""Small Keras models, and comparisons with their real loaders."""

import warnings

import keras
import numpy as np
import tensorflow as tf
import tf_keras

import tfinspect

FORMATS = [
    (keras, "w.weights.h5"),
    (keras, "whole.keras"),
    (tf_keras, "w.h5"),
    (tf_keras, "whole.h5"),
    (tf_keras, "ckpt"),
    (keras, "whole.h5"),
    (tf_keras, "whole.keras"),
]
_random = np.random.default_rng(0)


def randomized(model):
    for weight in model.weights:
        weight.assign(
            np.abs(_random.normal(0, 0.4, weight.shape))
            if "variance" in weight.name
            else _random.normal(0, 0.4, weight.shape)
        )
    return model


def stack(library, *names, classes=3, name=None):
    """Look-alike hidden layers and a head. None leaves a layer unnamed."""
    hidden = [library.layers.Dense(4, "tanh", name=each) for each in names[:-1]]
    return randomized(
        library.Sequential([library.Input((4,)), *hidden, library.layers.Dense(classes, name=names[-1])], name=name)
    )


def stock_load(model, path, **options):
    """The name of the error that the stock loader raises, if any."""
    try:
        with warnings.catch_warnings(action="ignore"):
            status = (
                model.restore(path) if isinstance(model, tf.train.Checkpoint) else model.load_weights(path, **options)
            )
    except (ValueError, KeyError, AssertionError, NotImplementedError, OSError, tf.errors.OpError) as error:
        return type(error).__name__
    if status:
        status.expect_partial()
    return None


def agrees(path, model, new=(), **options):
    """Our report, once the stock loader has been seen to raise, or to load each weight, just as it says."""
    report = tfinspect.check(path, model, new=new, **options)
    error = stock_load(model, path, **options)
    assert error == (report.failures[0].error if report.failures else None), report
    if not error:
        holds = {each.name: each.holds for each in tfinspect.verify(path, model).variables if each.role == "weight"}
        assert holds == {row.name: row.loads for row in report.variables if row.role == "weight"}
    return report


def assert_repairs(path, saved, model, x=None, **options):
    x = _random.normal(size=(2, 4)).astype(np.float32) if x is None else x
    out = "out.weights.h5" if isinstance(model, keras.Model) else "out.h5"
    assert not stock_load(model, tfinspect.fix(path, model, out).path, **options)
    assert np.allclose(model(x), saved(x) if callable(saved) else saved, atol=1e-5)
