"""Judge edited Keras models in each format, and across generations."""

import itertools
import warnings
from collections import defaultdict
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf
import tf_keras

import tfinspect
from tests.generator.graphs import Built, values_for
from tests.generator.judge import Truth, score
from tests.generator.keras_models import KerasNet
from tests.generator.specs import INPUTS, STRUCTURAL, cheapest_explanations, draw_pair, kept_blocks

FAMILIES = ("mlp", "convnet", "resnet", "attention", "looped", "shared", "branches")
EDITS = "reorder_layers rename insert insert_alike remove new_head dropout".split()
ROUTES = {  # what saves, the file, what loads, and the repaired file
    "Keras 3 .keras": (keras, "saved.keras", keras, "out.weights.h5"),
    "Keras 3 .weights.h5": (keras, "saved.weights.h5", keras, "out.keras"),
    "Keras 2 whole .h5": (tf_keras, "whole.h5", tf_keras, "out.h5"),
    "Keras 2 weights .h5": (tf_keras, "saved.h5", tf_keras, "out"),
    "Keras 2 checkpoint": (tf_keras, "saved", tf_keras, "out"),
    "tf.train.Checkpoint": (keras, "objects", keras, "objects_out"),
    "Keras 2 checkpoint to 3": (tf_keras, "saved", keras, "out.weights.h5"),
    "Keras 2 whole .h5 to 3": (tf_keras, "whole.h5", keras, "out.h5"),
    "TF1 to Keras 3": (None, "graph", keras, "out.weights.h5"),
}
WITH_WIRING = ("saved.keras", "whole.h5", "graph")
X = values_for("x", (4, INPUTS), "")


def _save(net, path):
    if path.endswith("objects"):
        tf.train.Checkpoint(model=net.model).write(path)
    else:
        with warnings.catch_warnings(action="ignore"):
            (net.model.save if path.endswith(WITH_WIRING) else net.model.save_weights)(path)


def _load(net, path):
    with warnings.catch_warnings(action="ignore"):
        if "objects" in path.rpartition("/")[2]:
            return tf.train.Checkpoint(model=net.model).restore(path).expect_partial()
        status = net.model.load_weights(path)
        return status and status.expect_partial()


def _decidable_by_order(saved, model):
    """Without wiring, look-alikes must be the same layers, made in order and configured alike.

    None if one of them was replaced by another, which leaves no trace in such a file.
    """
    groups = defaultdict(lambda: ([], []))
    for side, net in enumerate((saved, model)):
        for identity, layer in net.layers.items():
            groups[net.settings(identity)[0], str([tuple(weight.shape) for weight in layer.weights])][side].append(
                identity
            )
    both = [(old, new) for old, new in groups.values() if old and new]
    if any(set(old) - set(new) and set(new) - set(old) for old, new in both):
        return None
    alike = all(len({str(model.settings(identity)) for identity in new}) == 1 for _, new in both)
    return alike and all(old == new for old, new in both)


def _shows_in_keras(pair):
    """Keras builds both kinds of tied layer alike, so that one in place of the other leaves no trace."""
    plain = (
        tuple(replace(block, variant="") if block.kind == "tied" else block for block in side.blocks)
        for side in (pair.saved, pair.model)
    )
    return kept_blocks(pair.saved, pair.model) in cheapest_explanations(*plain)


def _draw(seed, route):
    writer, file, reader, _ = ROUTES[route]
    for salt in itertools.count():
        pair = draw_pair(
            seed // len(ROUTES), FAMILIES if writer else FAMILIES[:3], EDITS, salt * len(ROUTES) + seed % len(ROUTES)
        )
        pair = replace(pair, seed=seed, family=route, saved=replace(pair.saved, optimizer=""))
        if writer and not _shows_in_keras(pair):
            continue
        if not writer:
            pair = replace(
                pair,
                saved=replace(pair.saved, naming="unnamed"),
                decidable=pair.decidable
                and (pair.saved.naming != "named" or ("insert_alike" not in pair.edits and "remove" not in pair.edits)),
            )
        saved = KerasNet(writer, pair.saved, "saved") if writer else Built(pair.saved, "saved")
        model = KerasNet(reader, pair.model, "model")
        if file in WITH_WIRING:
            return pair, saved, model
        if (decidable := _decidable_by_order(saved, model)) is not None:
            return replace(pair, decidable=decidable or pair.saved.naming == pair.model.naming == "named"), saved, model
    return None


def judge_seed(seed, folder):
    route = list(ROUTES)[seed % len(ROUTES)]
    pair, saved, model = _draw(seed, route)
    path, out = (f"{folder}/{name}" for name in ROUTES[route][1::2])
    if isinstance(saved, Built):
        with saved.session() as session, saved.graph.as_default():
            session.run(tf.compat.v1.global_variables_initializer())
            saved.saver.save(session, path)
            output = saved.output(session)
    else:
        _save(saved, path)
        output = saved.model(X)
    target = tf.train.Checkpoint(model=model.model) if path.endswith("objects") else model.model
    report = tfinspect.check(path, target)

    # Every weight has values of its own, which tell what each key and each row of the report is.
    store = tfinspect.open(path)
    keys = {store[key].tobytes(): key for key in store if store.infos[key].dtype == "float32"}
    shapes = {info.shape for info in store.infos.values()}
    in_file = {
        keys[data]: (identity, shape)
        for identity in saved.identities.values()
        for shape in shapes
        if (data := values_for(identity, shape, "saved").tobytes()) in keys and store.infos[keys[data]].shape == shape
    }
    rows = _by_row(target, model)
    truth = Truth(in_file, {name: (model.identities[id(weight)], tuple(weight.shape)) for name, weight in rows.items()})

    def loaded_rightly():
        return not truth.mistakes({name: keys.get(weight.numpy().tobytes()) for name, weight in rows.items()})

    def stock():
        initial = model.model.get_weights()
        try:
            _load(model, path)
            return "right" if loaded_rightly() and all(truth.sources.values()) else "wrong"
        except (ValueError, AssertionError, tf.errors.OpError):
            return "fails"
        finally:
            model.model.set_weights(initial)

    def repaired():
        _load(model, tfinspect.fix(path, target, out).path)
        return loaded_rightly() and (
            not STRUCTURAL.isdisjoint(pair.edits) or np.allclose(model.model(X), output, atol=1e-3)
        )

    return score(pair, truth, report, stock(), repaired)


def _by_row(target, net):
    """Each live weight under the name that reports give it."""
    from tfinspect.restoring.targets.opening import open_target

    opened = open_target(target)
    names = {
        opened.present_value(each).tobytes(): name
        for name, each in opened.model.variables.items()
        if each.role == "weight"
    }
    return {names[weight.numpy().tobytes()]: weight for weight in net.model.weights}
