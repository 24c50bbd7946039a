"""Every way to pair a Keras checkpoint with a model's file, judged by the real loaders.

`python -m tests.keras_matrix [KIND...]` runs the whole matrix, in the current folder.
"""

import itertools
import sys
from contextlib import suppress

import keras
import numpy as np
import tf_keras

import tfinspect
from tests.keras_nets import randomized, stock_load
from tests.layer_zoo import zoo
from tfinspect.model.errors import Error

STATES = ("plain", "compiled", "frozen")
MODELS = ("keras", "h5")
REMEDIES = ("Use file.py:function", "Write a .h5 file", "Write a .weights.h5 file")


def endings(library):
    return ("keras", "h5", "weights.h5", *["ckpt"] * (library is tf_keras))


def built(library, kind, state):
    """The block twice or, after a frozen layer, once in a nested model."""
    library.backend.clear_session()
    block, layers = zoo(library)[kind], library.layers
    x = first = library.Input((3, 4))
    if state == "frozen":
        entry = library.Input((3, 4))
        inner = block(layers.BatchNormalization()(layers.Dense(4, trainable=False)(entry)))
        x = library.Model(entry, layers.Dense(4)(inner))(x)
    else:
        x = block(block(x))
    model = library.Model(first, layers.Dense(2)(x))
    if state == "compiled":
        model.compile("adam", "mse", metrics=["mae"], run_eagerly=True)
        model.train_on_batch(np.ones((2, 3, 4), np.float32), np.ones((2, 3, 2), np.float32))
    return model


def save_all(model, library, name):
    """The files that this generation can write."""
    for ending in endings(library):
        with suppress(ValueError, TypeError, NotImplementedError):
            (model.save if ending in MODELS else model.save_weights)(f"{name}.{ending}")
            yield f"{name}.{ending}"


def values_of(model):
    """In an order that both generations share."""
    return [each.numpy() for each in model.trainable_weights + model.non_trainable_weights]


def slots_of(model):
    return [each for each in model.optimizer.variables if len(each.shape)] if getattr(model, "optimizer", None) else []


def real_outcome(model, path, expected):
    randomized(model)
    for each in slots_of(model):
        each.assign(np.full(each.shape, 7, np.float32))
    if stock_load(model, path):
        return "fails"
    return "right" if all(map(np.array_equal, values_of(model), expected, strict=True)) else "wrong"


def outcomes(library, kind, state, saver=None):
    """Yields each pairing with `ok`, `refused` or what is amiss. `saver` is the generation that saves."""
    saver = saver or library
    saved = randomized(built(saver, kind, state))
    expected, slots = values_of(saved), [each.numpy() for each in slots_of(saved)]
    checkpoints = list(save_all(saved, saver, "saved"))
    if saver is tf_keras and "saved.h5" in checkpoints:
        saved.save_weights("bare.h5")
        checkpoints.append("bare.h5")
    model = randomized(built(library, kind, state))
    files = [path for path in save_all(model, library, "model") if path.partition(".")[2] in MODELS]

    def check(path, file):
        real, verdict = real_outcome(model, path, expected), tfinspect.check(path, file).verdict
        return "ok" if verdict == real else f"{verdict}, but really {real}"

    def fix(path, file, out):
        repaired = tfinspect.fix(path, file, out, overwrite=True)
        if (real := real_outcome(model, repaired.path, expected)) != "right":
            return f"the repair is {real}"
        filled = {*repaired.kept, *repaired.moved}
        promised = sum(row.name in filled and row.role == "slot" for row in repaired.report.variables)
        if sum(map(np.array_equal, slots_of(model), slots, strict=True)) < promised:
            return "the optimizer's state is lost"
        verdict = tfinspect.check(repaired.path, file).verdict
        return "ok" if verdict == "right" else f"the repair is called {verdict}"

    for path, file in itertools.product(checkpoints, files):
        for action, *out in [(check,), *((fix, f"out.{ending}") for ending in endings(library))]:
            try:
                outcome = action(path, file, *out)
            except Error as error:
                outcome = "refused" if any(remedy in str(error) for remedy in REMEDIES) else str(error)
            yield " ".join([action.__name__, path, file, *out]), outcome


if __name__ == "__main__":
    for saver, library, state in itertools.product((keras, tf_keras), (keras, tf_keras), STATES):
        if (saver, library, state) == (keras, tf_keras, "compiled"):
            continue  # a fitted model asks for metrics, which the one that load_model makes of the file does not
        for kind in (each for each in zoo(library) if each in zoo(saver) and each in (sys.argv[1:] or [each])):
            for pairing, outcome in outcomes(library, kind, state, saver):
                print(f"{saver.__name__}>{library.__name__}", state, kind, pairing, outcome, sep="\t", flush=True)
