"""Two Keras models, on any backend."""

import importlib.util

import keras
import numpy as np
import pytest
from keras import layers, ops

import tfinspect
from tests.sweeps import backbones
from tfinspect.testing import assert_same

pytestmark = pytest.mark.usefixtures("here")


def like(model, source=None):
    """With the weights of `source`, or else with random ones."""
    random = np.random.default_rng(0)
    drawn = [
        random.uniform(0.5, 1.5, w.shape) if len(w.shape) < 2 else random.normal(0, 0.3, w.shape) for w in model.weights
    ]
    model.set_weights(source.get_weights() if source else drawn)
    return model


def convnet(first=(), epsilon=1e-5, pooling=layers.MaxPooling2D, hidden="relu", dtype=None, last=()):
    return keras.Sequential(
        [
            keras.Input((8, 8, 3)),
            *first,
            layers.Conv2D(4, 3, padding="same", name="conv", dtype=dtype),
            layers.BatchNormalization(epsilon=epsilon, name="norm1", dtype=dtype),
            layers.ReLU(name="relu", dtype=dtype),
            pooling(2, name="pool", dtype=dtype),
            *last,
            layers.Flatten(name="flat", dtype=dtype),
            layers.Dense(8, hidden, name="hidden", dtype=dtype),
            layers.Dense(8, "tanh", name="second", dtype=dtype),
            layers.Dense(8, "tanh", name="third", dtype=dtype),
            layers.Dense(3, name="head", dtype=dtype),
        ]
    )


def places(a, b, inputs=None):
    return [(each.a, each.b) for each in tfinspect.trace(a, b, inputs).differences]


def test_the_report_leads_with_the_answer(cli):
    like(old := convnet()).save("old.keras")
    like(convnet(epsilon=1e-3), old).save("new.keras")
    same, different = cli("trace", "old.keras", "old.keras"), cli("trace", "old.keras", "new.keras")
    assert same.status == 0 and same.out.startswith("SAME") and "all 8 layers compared" in same.words
    assert different.status == 1 and "norm1: epsilon is 0.001, and was 0.00001" in different.out
    found = cli("trace", "old.keras", "new.keras", "--json").json
    assert found["same"] is False and [(each["a"], each["b"]) for each in found["differences"]] == [("norm1", "norm1")]
    assert 0 < found["differences"][0]["error"] < 0.01


def test_neighbouring_slips_are_found_in_one_run():
    old = like(convnet())
    new = like(convnet(epsilon=1e-3, pooling=layers.AveragePooling2D, hidden=None), old)
    assert places(old, new) == [("norm1", "norm1"), ("pool", "pool"), ("hidden", "hidden")]
    with pytest.raises(AssertionError, match="the activation is none, and was relu"):
        assert_same(old, new)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x / 255, "scaled by 0.003922"),
        (lambda x: 2 * x - 1, "scaled by 2 and offset by -1"),
        (lambda x: ops.flip(x, -1), "channels are reversed"),
        (lambda x: ops.roll(x, 1, -1), "channels are in another order"),
        (lambda x: ops.roll(x, (1, 1), (1, 2)), "shifted by one pixel"),
        (lambda x: ops.transpose(x, (0, 2, 1, 3)), "same values in another order"),
    ],
)
def test_what_the_numbers_show(function, cause):
    old = like(convnet())
    (found,) = tfinspect.trace(old, like(convnet([layers.Lambda(function, name="extra")]), old)).differences
    assert (found.a, found.b) == (None, "extra") and cause in found.cause


def test_flattening_in_another_order():
    old = like(convnet())
    (found,) = tfinspect.trace(old, like(convnet(last=[layers.Permute((3, 1, 2), name="turn")]), old)).differences
    assert found.b in ("turn", "flat") and "another order" in found.cause


def test_exchanged_weights_are_two_places():
    old = like(convnet())
    new = like(convnet(), old)
    for name, source in (("second", "third"), ("third", "second")):
        new.get_layer(name).set_weights(old.get_layer(source).get_weights())
    assert places(old, new) == [("second", "second"), ("third", "third")]


def test_other_weights_throughout_name_each_layer_that_has_any():
    assert [b for _, b in places(like(convnet()), convnet())] == ["conv", "norm1", "hidden", "second", "third", "head"]


def test_an_inserted_layer_is_one_place():
    def stack(*names):
        return keras.Sequential([keras.Input((6,)), *(layers.Dense(6, "tanh", name=name) for name in names)])

    old, new = like(stack("a", "b", "c")), stack("a", "new", "b", "c")
    for layer in old.layers:
        new.get_layer(layer.name).set_weights(layer.get_weights())
    assert places(old, new) == [(None, "new")] and places(new, old) == [("new", None)]


@pytest.mark.parametrize("dtype", ["mixed_float16", "float16", "mixed_bfloat16"])
def test_half_precision_is_no_slip_and_hides_none(dtype):
    old = like(convnet())
    assert_same(old, like(convnet(dtype=dtype), old))
    assert places(old, like(convnet(dtype=dtype, hidden="elu"), old)) == [("hidden", "hidden")]


def test_a_slip_that_fades_before_the_output_is_found():
    old = like(convnet())
    old.get_layer("second").kernel.assign(1e-6 * old.get_layer("second").kernel)
    assert places(old, like(convnet(pooling=layers.AveragePooling2D), old)) == [("pool", "pool")]


class Residual(keras.Model):
    def __init__(self, epsilon=1e-3, scale=1.0, spare=0):
        super().__init__(name="net")
        self.blocks = [layers.Dense(6, "tanh", name=f"dense{number}") for number in range(3)]
        self.norm, self.scale = layers.LayerNormalization(epsilon=epsilon, name="norm"), scale
        self.spare = layers.Dense(2, name="spare", kernel_initializer=keras.initializers.Constant(spare))
        self.spare.build((None, 6))
        self(np.zeros((1, 6), "float32"))

    def call(self, x):
        for number, block in enumerate(self.blocks):
            x = x + block(x) * (self.scale if number == 0 else 1)
        return self.norm(x)


def test_subclassed_models():
    old = like(Residual())
    assert_same(old, like(Residual(), old))
    new = like(Residual(epsilon=0.1), old)
    new.blocks[1].bias.assign(0 * new.blocks[1].bias)
    assert places(old, new) == [("dense1", "dense1"), ("norm", "norm")]
    (found,) = tfinspect.trace(old, like(Residual(scale=0.5), old)).differences
    assert found.b == "net" and "its own code differs before dense1" in found.cause


def test_a_layer_that_never_ran_is_not_the_same():
    old = like(Residual())
    assert tfinspect.trace(old, old).coverage[0].left_out == ("spare",)
    new = like(Residual(), old)
    new.spare.bias.assign(0 * new.spare.bias)
    result = tfinspect.trace(old, new)
    assert not result.same and not result.differences and "spare never ran" in str(result)


def test_outputs_in_another_order():
    x = keras.Input((4,))
    heads = [layers.Dense(3, name=name)(x) for name in ("colour", "size")]
    assert places(keras.Model(x, heads), keras.Model(x, heads[::-1])) == [("colour", "size"), ("size", "colour")]


def test_masks_and_token_ids():
    def build(mask_zero=True, activation="tanh"):
        words = layers.Embedding(7, 4, mask_zero=mask_zero, name="words")
        cell = layers.LSTM(4, return_sequences=True, name="cell")
        inner = [words, layers.Dense(4, activation, name="mix"), cell, layers.GlobalAveragePooling1D(name="pool")]
        return keras.Sequential([keras.Input((None,), dtype="int32"), *inner])

    old = like(build())
    assert "random ids below 7" in str(tfinspect.trace(old, like(build(), old)))
    assert places(old, like(build(activation="relu"), old)) == [("mix", "mix")]
    assert not tfinspect.trace(old, like(build(mask_zero=False), old))


def test_a_live_model_is_left_as_it_was():
    x = keras.Input(batch_shape=(2, 3, 4))
    hidden = layers.GRU(4, stateful=True)(layers.Dense(4, name="first")(x))
    old = like(keras.Model(x, layers.BatchNormalization()(hidden)))
    new = like(keras.models.clone_model(old), old)
    new.get_layer("first").bias.assign(np.zeros(4))
    before = [ops.convert_to_numpy(variable).copy() for variable in new.variables]
    assert places(old, new) == [("first", "first")]
    assert all(map(np.array_equal, before, map(ops.convert_to_numpy, new.variables), strict=True))
    assert not any("call" in vars(layer) for layer in new._flatten_layers())


def test_weights_for_a_side_that_has_none(cli, here):
    like(convnet()).save("old.keras")
    convnet().save("fresh.keras")
    assert cli("trace", "old.keras", "fresh.keras").status == 1
    assert cli("trace", "old.keras", "fresh.keras", "--weights-b", "old.keras").status == 0
    with pytest.raises(tfinspect.UsageError, match="holds values of its own"):
        tfinspect.trace("old.keras", convnet(), weights_b="old.keras")


def test_inputs_from_files(cli, here):
    like(convnet()).save("m.keras")
    images = np.random.default_rng(0).integers(0, 255, (3, 8, 8, 3), np.uint8)
    np.save("batch.npy", images), np.save("one.npy", images[0]), np.savez("plain.npz", images)
    np.save("first.npy", np.asfortranarray(images.transpose(0, 3, 1, 2).astype(">f8")))
    for name in ("batch.npy", "one.npy", "plain.npz", "first.npy"):
        assert cli("trace", "m.keras", "m.keras", "--input", name).status == 0
    np.save("small.npy", images[:, :4]), np.savez("named.npz", picture=images), np.save("o.npy", np.array([{}]))
    (here / "text.npy").write_text("1, 2, 3")
    said = {"small.npy": "takes [?,8,8,3]", "named.npz": "No input is called picture", "o.npy": "Python objects"}
    for name, words in (said | {"text.npy": "np.save", "absent.npy": "no such file"}).items():
        result = cli("trace", "m.keras", "--input", name)
        assert result.status == 2 and words in result.words


def findings(model, inputs=None):
    return [(each.kind, each.place) for each in tfinspect.trace(model, inputs=inputs).findings]


def test_one_model(cli):
    like(model := convnet()).save("m.keras")
    (row,) = [layer for layer in tfinspect.trace(model, inputs=np.ones((1, 8, 8, 3))).layers if layer.name == "relu"]
    actual = ops.convert_to_numpy(keras.Model(model.inputs[0], model.get_layer("relu").output)(np.ones((1, 8, 8, 3))))
    assert (row.shape, row.high, row.zeros) == (actual.shape, actual.max(), (actual == 0).mean())
    assert cli("trace", "m.keras").status == 0 and "No findings" in cli("trace", "m.keras").out


def test_what_makes_one_model_predict_nonsense():
    images = np.random.default_rng(0).normal(size=(4, 8, 8, 3))
    model = like(convnet())
    assert findings(model, images) == []
    assert findings(model, 255 * images)[0] == ("batch_norm_statistics", "norm1")
    assert ("saturated_units", "second") in findings(model, 1e4 * images)
    model.get_layer("hidden").bias.assign(np.full(8, -1e3))
    assert findings(model) == [("dead_units", "hidden")]
    model.get_layer("norm1").moving_variance.assign([1, 1, -1, 1])
    assert findings(model)[0] == ("not_finite", "norm1")


def test_a_repair_is_proved_before_it_is_written_or_assigned(here, cli):
    like(old := convnet()).save("old.keras")
    slipped = convnet(epsilon=0.1)
    before = slipped.get_weights()
    for repair in (
        lambda: tfinspect.fix("old.keras", slipped, "out.weights.h5", prove=True),
        lambda: tfinspect.restore("old.keras", slipped, prove=True),
    ):
        with pytest.raises(tfinspect.RefusedError, match=r"At norm1, epsilon is 0\.1"):
            repair()
    assert (
        all(map(np.array_equal, before, slipped.get_weights(), strict=True)) and not (here / "out.weights.h5").exists()
    )

    edited = keras.Sequential([keras.Input((8, 8, 3)), *convnet().layers[:-1], layers.Dense(5, name="head")])
    edited.save("edited.keras")
    assert "except at the edits in head" in cli("fix", "old.keras", "edited.keras", "-o", "o.keras", "--prove").words
    assert tfinspect.restore("old.keras", faithful := convnet(), prove=True).notes[0].startswith("Proved")
    assert_same(old, faithful)
    old.save_weights("old.weights.h5")
    with pytest.raises(tfinspect.RefusedError, match="--saved-graph"):
        tfinspect.restore("old.weights.h5", convnet(), prove=True)
    assert tfinspect.restore("old.weights.h5", convnet(), prove=True, saved_graph="old.keras")


def sequence(shape, *inner, dtype="float32"):
    return like(keras.Sequential([keras.Input(shape, dtype=dtype), *inner]))


def test_an_output_that_is_scrambled_in_the_same_shape():
    old = sequence((4, 6), layers.Dense(3), layers.Permute((2, 1), name="turn"))
    assert places(old, sequence((4, 6), layers.Dense(3), layers.Reshape((3, 4), name="fold"))) == [("turn", "fold")]


def test_rows_of_a_table_that_the_input_leaves_out():
    old, new = (sequence((3,), layers.Embedding(500, 4, name="words"), dtype="int32") for _ in range(2))
    new.set_weights([old.get_weights()[0] * (np.arange(500) != 7)[:, None]])
    assert places(old, new, np.array([[1, 2, 3]])) == [("words", "words")]


def test_made_up_sequences_have_padding():
    old = sequence((7, 3), layers.Masking(), layers.GRU(4, name="cell"))
    (found,) = tfinspect.trace(old, sequence((7, 3), layers.GRU(4, name="cell"))).differences
    assert found.b == "cell" and "mask is none, and was given" in found.cause


def test_zeros_and_nothing_show_nothing():
    old, new = (keras.Sequential([keras.Input((4,)), layers.Dense(3, use_bias=each)]) for each in (True, False))
    assert "only zeros" in tfinspect.trace(old, new, np.zeros((1, 4))).doubt
    with pytest.raises(tfinspect.UsageError, match="is empty"):
        tfinspect.trace(old, new, np.zeros((0, 4)))


@pytest.mark.skipif(not importlib.util.find_spec("keras_hub"), reason="keras-hub is not installed")
@pytest.mark.parametrize(
    ("name", "edit", "places_in_b"),
    [
        ("Llama", {"rope_max_wavelength": 100}, ["rotary"] * 2),
        ("T5", {"activation": "gelu"}, ["input_projector"] * 4),
    ],
)
def test_keras_hub_backbones(name, edit, places_in_b):
    build = getattr(backbones.keras_hub().models, f"{name}Backbone")
    sizes = (20, 2, 2, 8, 24, 1) if name == "Llama" else (20, 2, 2, 8, 24)
    old = like(build(*sizes))
    assert_same(old, like(build(*sizes), old))
    found = places(old, like(build(*sizes, **edit), old))
    assert len(found) == len(places_in_b) and all(word in b for word, (_, b) in zip(places_in_b, found, strict=True))


def test_a_saturated_output_hides_no_weights():
    old, new = (sequence((4,), layers.Dense(9, "softmax", name="head")) for _ in range(2))
    new.layers[0].bias.assign(np.zeros(9))
    assert places(old, new, 1e4 * np.eye(4)) == [("head", "head")]
