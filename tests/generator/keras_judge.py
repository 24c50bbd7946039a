"""Judge edited Keras models in each format, and across generations."""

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
from tests.generator.specs import INPUTS, STRUCTURAL, became_a_copy, draw_pair, is_settled_by_names, rank_the_truth

FAMILIES = "mlp convnet resnet attention looped shared branches inception densenet transformer heads gated".split()
FAMILIES_IN_BOTH = "mlp convnet resnet inception densenet heads".split()  # whose graphs compute the same
EDITS = "reorder_layers rename insert insert_alike remove new_head dropout add_part remove_part wider swap".split()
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


def _as_keras_builds(blocks):
    """Keras builds both kinds of tied layer alike, and every kind of batch norm."""
    return tuple(block if block.kind == "looped" else replace(block, variant="") for block in blocks)


def draw(seed, route):
    writer, file, reader, _ = ROUTES[route]
    pair = draw_pair(seed // len(ROUTES), FAMILIES if writer else FAMILIES_IN_BOTH, EDITS, seed % len(ROUTES))
    naming = pair.saved.naming if writer else "unnamed"
    pair = replace(pair, seed=seed, family=route, saved=replace(pair.saved, optimizer="", naming=naming))
    saved = KerasNet(writer, pair.saved, "saved") if writer else Built(pair.saved, "saved")
    model = KerasNet(reader, pair.model, "model")
    if is_settled_by_names(pair.saved, pair.model):
        return pair, saved, model
    shortest, decidable = rank_the_truth(_as_keras_builds(pair.saved.blocks), _as_keras_builds(pair.model.blocks))
    decidable = decidable and not became_a_copy(pair.saved, pair.model)
    if file not in WITH_WIRING:
        by_order = _decidable_by_order(saved, model)
        shortest, decidable = shortest and by_order is not None, decidable and by_order
    return replace(pair, shortest=shortest, decidable=bool(shortest and decidable)), saved, model


def judge_seed(seed, folder):
    route = list(ROUTES)[seed % len(ROUTES)]
    pair, saved, model = draw(seed, route)
    path, out = (f"{folder}/{name}" for name in ROUTES[route][1::2])
    if isinstance(saved, Built):
        with saved.session() as session, saved.graph.as_default():
            session.run(tf.compat.v1.global_variables_initializer())
            saved.saver.save(session, path)
            output = saved.output(session)
    else:
        _save(saved, path)
        output = saved.output(X)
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
        except ValueError, AssertionError, tf.errors.OpError:
            return "fails"
        finally:
            model.model.set_weights(initial)

    def repaired():
        _load(model, tfinspect.fix(path, target, out).path)
        return loaded_rightly() and (
            not STRUCTURAL.isdisjoint(pair.edits) or np.allclose(model.output(X), output, rtol=1e-3, atol=1e-3)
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
