"""A MODEL that is a `.keras` or `.h5` file is judged and repaired like the live model, or refused."""

import itertools

import keras
import numpy as np
import pytest
import tf_keras

import tfinspect
from tests.keras_matrix import built, outcomes, real_outcome, save_all, values_of
from tests.keras_nets import agrees, randomized, stack, stock_load
from tests.layer_zoo import model_with
from tfinspect.model.errors import InputError, RefusedError, UsageError

pytestmark = pytest.mark.usefixtures("here")


def names(value):
    return getattr(value, "__name__", value)


def fitted(library):
    model = stack(library, "a", "head")
    model.compile("adam", "mse", run_eagerly=True)
    model.train_on_batch(np.ones((2, 4), np.float32), np.ones((2, 3), np.float32))
    return model


@pytest.mark.parametrize(
    ("library", "kind", "state", "refusals"),
    [  # an .h5 model never gives a .keras file, which is one refusal for each checkpoint
        (keras, "bidirectional", "compiled", 3),
        (keras, "multi_head", "frozen", 10),
        (keras, "time_distributed", "plain", 3),
        (keras, "stacked_cells", "plain", 3),
        (keras, "prelu", "plain", 3),
        (keras, "scaled", "plain", 3),
        (tf_keras, "time_distributed", "frozen", 5),
        (tf_keras, "normalization", "compiled", 10),
        (tf_keras, "depthwise", "plain", 5),
    ],
    ids=names,
)
def test_every_pairing_of_formats(library, kind, state, refusals):
    found = [each for each in outcomes(library, kind, state) if each[1] != "ok"]
    assert [outcome for _, outcome in found] == ["refused"] * refusals, found


def test_a_custom_layers_inner_order_is_not_guessed():
    list(save_all(built(keras, "gated", "plain"), keras, "m"))
    for attempt in (lambda: tfinspect.check("m.h5", "m.keras"), lambda: tfinspect.fix("m.keras", "m.keras", "o.h5")):
        with pytest.raises(InputError, match=r"laid out in an \.h5 file. Use file.py:function"):
            attempt()


@pytest.mark.parametrize("library", [keras, tf_keras], ids=names)
def test_a_layer_that_two_nested_models_share(library):
    def build():
        shared, x = library.layers.Dense(4), library.Input((4,))
        first, second = (library.Sequential([library.Input((4,)), shared, library.layers.Dense(4)]) for _ in range(2))
        return randomized(library.Model(x, second(first(x))))

    list(save_all(saved := build(), library, "m"))
    assert agrees("m.weights.h5", build()).verdict == "right"
    assert real_outcome(build(), tfinspect.fix("m.keras", "m.keras", "o.keras").path, values_of(saved)) == "right"
    for model, out in (("m.keras", "o.h5"), ("m.h5", "o.weights.h5")):
        with pytest.raises(InputError, match=r"Use file\.py:function"):
            tfinspect.fix(model, model, out)


def test_a_wrappers_numbered_weights_are_not_taken_for_new():
    built(tf_keras, "wrapper", "plain").save_weights("ckpt")
    built(keras, "wrapper", "plain").save("m.keras")
    with pytest.raises(RefusedError, match="which saved weights are rescaled/0 and rescaled/1"):
        tfinspect.fix("ckpt", "m.keras", "o.keras", by_order=True)


@pytest.mark.parametrize("state", ["plain", "frozen"])
def test_inner_layers_of_a_checkpoint_keep_their_order_of_creation(state):
    (saved := randomized(built(tf_keras, "gated", state))).save_weights("ckpt")
    (model := built(keras, "gated", state)).save("m.h5")
    assert real_outcome(model, tfinspect.fix("ckpt", "m.h5", "o.h5").path, values_of(saved)) == "right"


def test_slots_stay_with_their_direction():
    saved, model = (built(keras, "bidirectional", "compiled") for _ in range(2))
    saved.save("m.keras")
    tfinspect.restore("m.keras", model)
    assert all(map(np.array_equal, model.optimizer.variables, saved.optimizer.variables, strict=True))


def test_a_compiled_keras_2_h5_points_to_an_output_that_works():
    fitted(tf_keras).save("m.h5")
    for out in ("o.weights.h5", "o.keras"):
        with pytest.raises(UsageError, match=r"Write a \.h5 file"):
            tfinspect.fix("m.h5", "m.h5", out)
    repaired = tfinspect.fix("m.h5", "m.h5", "o.h5")
    assert "optimizer/iteration" in repaired.fresh
    assert "holds no optimizer state" in repaired.notes[0]


@pytest.mark.parametrize("file", ["m.h5", "m.keras"])
def test_keras_2_takes_what_is_absent_as_empty(file):
    fitted(tf_keras).save(file)
    for library, state in itertools.product((keras, tf_keras), (fitted, lambda each: stack(each, "a", "head"))):
        state(library).save("saved.keras")
        error = stock_load(tf_keras.models.load_model(file), "saved.keras")
        report = tfinspect.check("saved.keras", file)
        assert (report.verdict, [each.error for each in report.failures]) == (
            ("fails", [error]) if error else ("right", [])
        )


def test_keras_2_skips_an_optimizer_that_is_not_built():
    fitted(tf_keras).save_weights("w.weights.h5")
    model = stack(tf_keras, "a", "head")
    model.compile("adam", "mse")
    assert agrees("w.weights.h5", model).verdict == "right"


def normalized(library, axis=-1):
    layers = library.layers
    return library.Sequential(
        [
            library.Input((4, 4, 4)),
            *(layers.Conv2D(4, 1), layers.BatchNormalization(axis), layers.LeakyReLU(), layers.Reshape((16, 4))),
            *(layers.LayerNormalization(), layers.Bidirectional(layers.LSTM(2)), layers.BatchNormalization()),
        ]
    )


@pytest.mark.parametrize("build", [normalized, lambda library: model_with(library, "multi_head")])
def test_each_generations_spellings_are_no_differences(build):
    files = [f"{library.__name__}.{ending}" for library in (keras, tf_keras) for ending in ("keras", "h5")]
    for library in (keras, tf_keras):
        list(save_all(build(library), library, library.__name__))
    for first, second in itertools.combinations(files, 2):
        assert tfinspect.compare_graphs(first, second).changes == ()


def test_another_axis_is_a_difference():
    normalized(tf_keras, axis=1).save("old.h5")
    normalized(keras).save("new.keras")
    changes = tfinspect.compare_graphs("old.h5", "new.keras").changes
    assert [(each.what, each.old, each.new) for each in changes] == [("axis", "-3", "-1")]
