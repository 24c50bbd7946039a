"""Keras files and models: each failure against the real loader, and its repair."""

import json
import re
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfinspect
from tests.graphs import kinds
from tests.keras_nets import FORMATS, agrees, assert_repairs, randomized, stack, stock_load
from tfinspect.testing import assert_loaded, assert_restores

pytestmark = pytest.mark.usefixtures("here")
each_format = pytest.mark.parametrize(("library", "path"), FORMATS, ids=lambda value: getattr(value, "__name__", value))


def write(model, path):
    (model.save if path.startswith("whole") else model.save_weights)(path)
    return model


@each_format
def test_unchanged_model_is_right(library, path):
    write(stack(library, None, None, None), path)
    assert agrees(path, stack(library, None, None, None)).verdict == "right"


@each_format
def test_layers_in_other_positions_load_silently_and_are_matched_by_name(library, path):
    saved = write(stack(library, "a", "b", "head"), path)
    model = stack(library, "b", "a", "head")
    report = agrees(path, model)
    assert (report.verdict, kinds(report)) == ("wrong", ["positions"])
    assert "names contradict their positions" in report.causes[0].text
    for out in ("out.h5", "out.weights.h5", "out.keras", *["out"] * (library is tf_keras)):
        model = stack(library, "b", "a", "head")
        assert not stock_load(model, tfinspect.fix(path, model, out).path)
        assert np.array_equal(model.get_layer("a").kernel, saved.get_layer("a").kernel), out


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_swapped_operands(library):
    def build(swapped):
        x = library.Input((4,))
        sides = [
            library.layers.Dense(4, activation, name=name)(x) for name, activation in (("a", "relu"), ("b", "tanh"))
        ]
        return randomized(library.Model(x, library.layers.Add()(sides[:: -1 if swapped else 1])))

    path = "w.weights.h5" if library is keras else "w.h5"
    saved = write(build(False), path)
    assert agrees(path, build(True)).verdict == "wrong"
    assert_repairs(path, saved, build(True))


@each_format
def test_unnamed_look_alikes_with_one_more_are_ambiguous(library, path):
    write(stack(library, None, None, None), path)
    model = stack(library, None, None, None, None)
    assert {row.status for row in tfinspect.check(path, model).variables[:6]} == {"ambiguous"}
    with pytest.raises(tfinspect.RefusedError):
        tfinspect.restore(path, model)


def test_unnamed_look_alikes_are_doubted_only_on_a_sign_of_an_edit():
    def build(*activations, classes=1):
        return keras.Sequential(
            [keras.Input((4,)), *(keras.layers.Dense(4, each) for each in activations), keras.layers.Dense(classes)]
        )

    saved = write(build("relu", "tanh"), "w.weights.h5")
    write(saved, "whole.keras")
    assert agrees("w.weights.h5", build("relu", "tanh")).verdict == "right"
    assert tfinspect.check("whole.keras", build("tanh", "relu")).verdict == "unsure"
    assert tfinspect.check("w.weights.h5", build("tanh", "relu", classes=2)).variables[0].status == "ambiguous"


@pytest.mark.parametrize(
    "options", [{}, {"by_name": True}, {"skip_mismatch": True}, {"by_name": True, "skip_mismatch": True}]
)
@each_format
def test_new_head_under_each_loader_option(library, path, options):
    write(stack(library, "a", "b", "head"), path)
    report = agrees(path, stack(library, "a", "b", "head", classes=5), new="head/*", **options)
    assert [row.status for row in report.variables[4:6]] == ["new", "new"]


def test_keras_2_checkpoint_in_keras_3():
    saved = write(stack(tf_keras, None, None, None), "ckpt")
    report = agrees("ckpt", stack(keras, None, None, None))
    assert report.verdict == "fails" and "that Keras 2 wrote" in report.causes[0].text
    assert_repairs("ckpt", saved, stack(keras, None, None, None))


@pytest.mark.parametrize(("library", "path"), [(keras, "w.weights.h5"), (tf_keras, "w.h5")])
def test_model_that_is_not_built(library, path):
    write(stack(library, "a", "head"), path)
    model = library.Sequential([library.layers.Dense(4), library.layers.Dense(3)])
    assert kinds(agrees(path, model)) == ["unbuilt"]
    with pytest.raises(tfinspect.RefusedError, match="call it once"):
        tfinspect.restore(path, model)


@pytest.mark.parametrize(
    ("library", "path", "options"),
    [
        (keras, "w.weights.h5", {}),
        (tf_keras, "w.h5", {}),
        (tf_keras, "w.h5", {"by_name": True}),
        (tf_keras, "ckpt", {}),
    ],
)
def test_saved_through_a_wrapper(library, path, options):
    x = library.Input((4,))
    saved = write(library.Model(x, stack(library, "a", "b", "head")(x)), path)
    report = agrees(path, stack(library, "a", "b", "head"), **options)
    assert report.verdict != "right" and kinds(report) == ["wrapped"]
    assert_repairs(path, saved, stack(library, "a", "b", "head"))


@pytest.mark.parametrize("names", [("a", "b", "c"), (None, None, None)])
def test_frozen_layers_in_a_nested_model(names):
    def build(frozen):
        inner = stack(tf_keras, *names, classes=4, name="inner")
        inner.layers[0].trainable = not frozen
        return tf_keras.Sequential([tf_keras.Input((4,)), inner])

    saved = write(build(frozen=True), "w.h5")
    report = agrees("w.h5", build(frozen=False))
    assert (report.verdict, kinds(report)) == ("wrong", ["frozen"])
    assert_repairs("w.h5", saved, build(frozen=False))


def test_by_name_with_an_offset_counter():
    saved = write(stack(tf_keras, "dense", "dense_1", "dense_2", classes=4), "w.h5")
    names = ("dense_1", "dense_2", "dense_3")
    report = agrees("w.h5", stack(tf_keras, *names, classes=4), by_name=True)
    assert report.verdict == "wrong" and "the counter is offset" in report.causes[0].text
    assert_repairs("w.h5", saved, stack(tf_keras, *names, classes=4), by_name=True)


def trained(model, library, optimizer="adam"):
    model.compile(optimizer, "mse")
    model.train_on_batch(np.ones((2, 4)), np.ones((2, 3)))
    return model


@pytest.mark.parametrize("path", ["w.weights.h5", "whole.keras"])
def test_optimizer_state_follows_its_weights(path):
    saved = write(trained(stack(keras, "a", "b", "head"), keras), path)
    assert agrees(path, trained(stack(keras, "a", "b", "head"), keras)).verdict == "right"
    model = trained(stack(keras, "b", "a", "head"), keras)
    model.load_weights(tfinspect.fix(path, model, "out.weights.h5").path)
    slots = [
        {re.sub(r"sequential(_\d+)?_", "", each.name): each.numpy() for each in side.optimizer.variables}
        for side in (saved, model)
    ]
    assert all(np.array_equal(value, slots[1][name]) for name, value in slots[0].items())
    other = trained(stack(keras, "a", "b", "head"), keras, "adamax")
    assert all(row.source is None for row in tfinspect.check(path, other).variables if row.role == "slot")


@pytest.mark.parametrize(("library", "path"), [(keras, "w.weights.h5"), (tf_keras, "w.h5"), (tf_keras, "ckpt")])
def test_subclassed_models_and_custom_layers(library, path):
    class Scale(library.layers.Layer):
        def build(self, shape):
            self.gain, self.shift = (self.add_weight(name=name, shape=shape[-1:]) for name in ("gain", "shift"))

        def call(self, x):
            return x * self.gain + self.shift

    class Net(library.Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.zed = library.layers.Dense(5), library.layers.Dense(2)
            self.blocks = [library.layers.Dense(6), Scale(), library.layers.BatchNormalization()]

        def call(self, x):
            x = self.encoder(x)
            for block in self.blocks:
                x = block(x)
            return self.zed(x)

    def build():
        (model := Net())(np.ones((1, 4), np.float32))
        return randomized(model)

    saved = write(build(), path)
    assert agrees(path, build()).verdict == "right"
    assert_repairs(path, saved, build())


@pytest.mark.parametrize("model_file", ["whole_new.keras", "whole_new.h5"])
@pytest.mark.parametrize(("library", "path"), FORMATS[:5])
def test_file_to_file(library, path, model_file):
    saved = write(stack(library, "a", "b", "head"), path)
    model = write(stack(keras if model_file.endswith("keras") else tf_keras, "b", "a", "head", classes=5), model_file)
    initial = model.get_layer("head").kernel.numpy()
    assert tfinspect.check(path, model_file).verdict == agrees(path, model).verdict
    assert not stock_load(model, tfinspect.fix(path, model_file, "out.weights.h5").path)
    assert np.array_equal(model.get_layer("a").kernel, saved.get_layer("a").kernel)
    assert np.array_equal(model.get_layer("head").kernel, initial)


def test_file_to_file_imports_neither_library_and_runs_no_lambda(here):
    hook = tf_keras.layers.Lambda(lambda x: (open("ran", "w").close(), x)[1])
    write(tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dense(3), hook]), "whole.h5")
    (here / "ran").unlink()
    code = (
        "import sys, tfinspect; print(tfinspect.check('whole.h5', 'whole.h5').verdict, "
        "{'tensorflow', 'keras', 'tf_keras'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "right set()\n"
    assert not (here / "ran").exists()


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_nothing_outside_an_hdf5_file_is_followed(kind):
    with h5py.File("secret.h5", "w") as file:
        file["x"] = np.ones(4)
    with h5py.File("w.h5", "w") as file:
        if kind == "link":
            file["x"] = h5py.ExternalLink("secret.h5", "x")
        elif kind == "storage":
            file.create_dataset("x", (4,), "u1", external=[("secret.h5", 0, 4)])
        else:
            layout = h5py.VirtualLayout((4,), "f8")
            layout[:] = h5py.VirtualSource("secret.h5", "x", (4,))
            file.create_virtual_dataset("x", layout)
    with pytest.raises(tfinspect.InputError, match="leads to another file"):
        tfinspect.open("w.h5")


def test_sharded_weights_and_bfloat16(here):
    def build():
        return keras.Sequential(
            [keras.Input((40,)), *(keras.layers.Dense(width, dtype="bfloat16") for width in (50, 60, 70))]
        )

    saved = build()
    saved.save_weights("w.weights.json", max_shard_size=9e-6)
    assert len(list(here.glob("w_*"))) > 1
    assert tfinspect.open("w_00001.weights.h5")["layers/dense_2/vars/0"].dtype.name == "bfloat16"
    model = build()
    assert agrees("w.weights.json", model).verdict == "right"
    model.load_weights(tfinspect.fix("w.weights.json", model, "out.weights.h5").path)
    assert_loaded("w.weights.json", model)
    (here / "w.weights.json").write_text(json.dumps({"weight_map": {"/": "../w_00000.weights.h5"}}))
    with pytest.raises(tfinspect.InputError, match="outside its own folder"):
        tfinspect.open("w.weights.json")


def test_archive_that_was_zipped_again_or_damaged(here):
    saved = write(stack(keras, "a", "head"), "whole.keras")
    with zipfile.ZipFile("whole.keras") as old, zipfile.ZipFile("packed.keras", "w", zipfile.ZIP_DEFLATED) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
    assert np.array_equal(
        tfinspect.open("packed.keras")["layers/dense/vars/0"], kernel := saved.get_layer("a").kernel.numpy()
    )
    (here / "whole.keras").write_bytes(
        (here / "whole.keras").read_bytes().replace(kernel.tobytes(), (-kernel).tobytes())
    )
    with pytest.raises(tfinspect.DamageError):
        tfinspect.open("whole.keras")["layers/dense/vars/0"]
    assert tfinspect.check("whole.keras", saved).verdict == "fails"


def test_ls_shows_layer_and_weight_names(cli):
    write(trained(stack(keras, "encoder", "head"), keras), "w.weights.h5")
    words = cli("ls", "w.weights.h5").words
    assert "layers/dense/vars/0 [4,4] float32 64 B encoder/kernel" in words
    assert "35 parameters. 4 weights, 8 optimizer slots and 2 optimizer variables" in words


def test_model_from_a_python_file(here, cli):
    write(stack(keras, "a", "b", "head"), "w.weights.h5")
    (here / "model.py").write_text(
        "import keras\nfrom tests.keras_nets import stack\n\ndef build():\n    return stack(keras, 'b', 'a', 'head')\n"
    )
    result = cli("check", "w.weights.h5", "model.py:build")
    assert result.out.startswith("WRONG")
    assert cli(*result.out.splitlines()[-1].split()[1:]).status == 0
    assert cli("check", "repaired.weights.h5", "model.py:build").status == 0


def test_did_my_weights_really_load():
    write(stack(keras, "a", "b", "head"), "w.weights.h5")
    model = stack(keras, "b", "a", "head")
    assert {each.state for each in tfinspect.verify("w.weights.h5", model).variables} == {"not loaded"}
    model.load_weights("w.weights.h5")
    first = tfinspect.verify("w.weights.h5", model).variables[0]
    assert first[:4] == ("b/kernel", "another's", "layers/dense/vars/0", "layers/dense_1/vars/0")
    with pytest.raises(AssertionError, match="NOT LOADED"):
        assert_loaded("w.weights.h5", model)
    with pytest.raises(AssertionError, match="WRONG"):
        assert_restores("w.weights.h5", model)
    assert tfinspect.restore("w.weights.h5", model).verdict == "wrong"
    assert_loaded("w.weights.h5", model)


def test_resnet50_with_a_new_head_and_an_inserted_block():
    def build(edited):
        base = keras.applications.ResNet50(weights=None, include_top=False, input_shape=(32, 32, 3))
        x = base.output
        if edited:
            x = keras.layers.Add()([x, keras.layers.BatchNormalization()(keras.layers.Conv2D(2048, 1)(x))])
        head = keras.layers.Dense(7 if edited else 10)(keras.layers.GlobalAveragePooling2D()(x))
        return keras.Model(base.input, head), base

    (saved, saved_base), (model, base) = build(False), build(True)
    write(saved, "w.weights.h5")
    report = agrees("w.weights.h5", model)
    assert [row.status for row in report.variables if row.source is None] == ["new"] * 6 + ["reshaped"] * 2
    model.load_weights(tfinspect.fix("w.weights.h5", model, "out.weights.h5").path)
    images = np.random.default_rng(0).normal(size=(2, 32, 32, 3))
    assert np.array_equal(base(images), saved_base(images))


@pytest.mark.parametrize(("library", "path"), FORMATS[1::2])
def test_custom_layer_with_inner_layers(library, path):
    class Block(library.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.up, self.attend, self.down = (
                library.layers.Dense(4),
                library.layers.MultiHeadAttention(2, 2),
                library.layers.Dense(4),
            )

        def call(self, x):
            return self.down(self.attend(self.up(x), x))

    def build():
        x = library.Input((3, 4))
        return randomized(library.Model(x, library.layers.Dense(2)(Block()(Block()(x)))))

    write(build(), path)
    assert agrees(path, build()).verdict == "right"


def test_outputs_in_a_dict_are_known_by_their_keys():
    def build(*order):
        x = keras.Input((4,))
        heads = {name: keras.layers.Dense(2)(x) for name in ("mean", "spread")}
        return randomized(keras.Model(x, {name: heads[name] for name in order}))

    saved = write(build("mean", "spread"), "whole.keras")
    tfinspect.restore("whole.keras", model := build("spread", "mean"))
    assert np.array_equal(model(np.ones((1, 4)))["mean"], saved(np.ones((1, 4)))["mean"])


@pytest.mark.parametrize("path", ["w.h5", "whole.h5"])
def test_another_class_of_layer_is_not_filled_because_its_shapes_fit(path):
    def build(kind):
        return tf_keras.Sequential([tf_keras.Input((5, 5, 3)), kind(3, 2), tf_keras.layers.Dense(1)])

    write(build(tf_keras.layers.Conv2D), path)
    assert tfinspect.check(path, build(tf_keras.layers.Conv2DTranspose)).variables[0].source is None


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_repaired_archive_loads_whole_with_its_vocabulary(library):
    (lookup := library.layers.IntegerLookup()).adapt([5, 9, 9])
    saved = library.Sequential([library.Input((2,), dtype="int64"), lookup, library.layers.Embedding(3, 2)])
    saved.save("whole.keras")
    try:
        library.models.load_model("whole.keras")
    except EOFError, tf.errors.OutOfRangeError:
        pytest.skip("on some Python versions, Keras 2 cannot read the vocabulary that it saved")
    for model in (saved, "whole.keras"):
        loaded = library.models.load_model(tfinspect.fix("whole.keras", model, "out.keras", overwrite=True).path)
        assert np.array_equal(loaded(np.int64([[5, 9]])), saved(np.int64([[5, 9]])))
    assert tfinspect.check("whole.keras", "whole.keras").verdict == "right"


@pytest.mark.parametrize("path", ["whole.h5", "whole.keras"])
def test_layers_of_a_renamed_class_are_not_called_new(path):
    class Block(keras.layers.Layer):
        def build(self, shape):
            self.inner = keras.layers.Dense(4)
            self.inner.build(shape)

        def call(self, x):
            return self.inner(x)

    class Renamed(Block):
        pass

    def build(block):
        return keras.Sequential([keras.Input((4,)), block(), block(), keras.layers.Dense(2)])

    write(randomized(build(Block)), path)
    report = agrees(path, build(Renamed))
    assert [row.status for row in report.variables if row.shape[-1] == 4] == ["ambiguous"] * 4


def test_slots_stay_with_their_optimizer_in_an_archive_without_names():
    """As Keras 3 wrote it before it named the groups."""
    write(trained(stack(keras, "a", "b", "head"), keras), "whole.keras")
    with zipfile.ZipFile("whole.keras") as source, zipfile.ZipFile("old.keras", "w") as archive:
        with h5py.File(source.extract("model.weights.h5"), "r+") as file:
            file.visititems(lambda _, item: item.attrs.clear())
        archive.write("model.weights.h5")
        archive.writestr("config.json", source.read("config.json"))
    for optimizer, carried in (("adam", True), ("adamax", False)):
        report = tfinspect.check("old.keras", trained(stack(keras, "a", "b", "head"), keras, optimizer))
        assert {bool(row.source) for row in report.variables if row.role == "slot"} == {carried}
