"""Layers that hold other layers or save themselves. This module runs on any backend."""

import subprocess
import sys
import threading
from pathlib import Path

import keras
import numpy as np
import pytest

import tfinspect
from tests.sweeps.catalog import Recipe
from tests.sweeps.promises import agree, randomize, same, state, try_unchanged

pytestmark = pytest.mark.usefixtures("here")
X = np.random.default_rng(0).normal(size=(2, 4)).astype("float32")


class Block(keras.layers.Layer):
    """Creates its inner layers in another order than the alphabet's, by which they are stored."""

    def __init__(self, **options):
        super().__init__(**options)
        self.query = keras.layers.Dense(4, "tanh", name="query")
        self.key = keras.layers.Dense(4, name="key")
        self.norms = [keras.layers.RMSNormalization(), keras.layers.RMSNormalization()]

    def build(self, shape):
        for layer in (self.query, self.key, *self.norms):
            layer.build(shape)

    def call(self, x):
        return self.norms[1](self.key(self.norms[0](self.query(x))))


class Transposing(keras.layers.Layer):
    """Stores its kernel transposed, under a name."""

    def build(self, shape):
        self.kernel = self.add_weight(name="kernel", shape=(shape[-1], 6))

    def call(self, x):
        return keras.ops.matmul(x, self.kernel)

    def save_own_variables(self, store):
        store["rows"] = self.kernel.numpy().T

    def load_own_variables(self, store):
        self.kernel.assign(np.array(store["rows"]).T)


class Remembering(keras.layers.Layer):
    """Stores a list of any length, which it changes in place."""

    def __init__(self, **options):
        super().__init__(**options)
        self.memory = np.zeros(1, "float32")

    def call(self, x):
        return x + float(self.memory.sum())

    def save_own_variables(self, store):
        store["memory"] = self.memory

    def load_own_variables(self, store):
        self.memory = np.array(store["memory"])


class Refusing(keras.layers.Dense):
    """Looks at its values as it loads them."""

    def load_own_variables(self, store):
        if np.array(store["1"]).min() < 0:
            raise ValueError("a negative bias")
        super().load_own_variables(store)


def net(*layers, classes=2):
    return keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(classes, name="head")])


def inserted():
    return keras.layers.Dense(4, kernel_initializer="identity", name="inserted")


@pytest.mark.parametrize("form", ["weights.h5", "keras"])
@pytest.mark.parametrize("kind", [Block, Transposing])
def test_unchanged(kind, form, here):
    assert try_unchanged(Recipe(lambda: net(kind(), kind()), X), form, here) == ("right", [])


@pytest.mark.parametrize("options", [{}, {"by_order": True}])
@pytest.mark.parametrize("names", [("one", "two"), (None, None)])
def test_blocks_keep_their_inner_layers_after_an_edit(names, options):
    saved = randomize(net(*(Block(name=name) for name in names)))
    saved.save_weights("w.weights.h5")
    model = net(inserted(), *(Block(name=name) for name in names))
    tfinspect.restore("w.weights.h5", model, new="inserted/*", **options)
    assert agree(model, saved, X)


def test_a_backbone_under_a_new_head():
    def backbone():
        return keras.Sequential([keras.Input((4,)), Block(name="one"), Block(name="two")])

    (saved := randomize(backbone())).save_weights("w.weights.h5")
    tfinspect.restore("w.weights.h5", net(inner := backbone()))
    assert agree(inner, saved, X)


@pytest.mark.parametrize("out", ["out.weights.h5", "out.h5"])
def test_what_a_layer_computes_is_carried_into_any_format(out):
    (saved := randomize(net(Transposing(name="t")))).save_weights("w.weights.h5")
    model = net(inserted(), Transposing(name="t"))
    before = state(model, X)
    tfinspect.fix("w.weights.h5", model, out, new="inserted/*")
    assert same(before, state(model, X))
    model.load_weights(out)
    assert agree(model, saved, X)


def test_state_that_is_no_variable_and_has_grown():
    saved = randomize(net(Remembering()))
    saved.layers[0].memory = np.float32([1, 2, 3])
    saved.save_weights("w.weights.h5")
    model = net(Remembering())
    assert tfinspect.check("w.weights.h5", model) and model.layers[0].memory.tolist() == [0]
    assert not tfinspect.verify("w.weights.h5", model)
    tfinspect.restore("w.weights.h5", model)
    assert agree(model, saved, X) and tfinspect.verify("w.weights.h5", model)


def test_a_layer_that_refuses_its_values_fails_and_leaves_the_model_as_it_was():
    saved = randomize(net(keras.layers.Dense(4), Refusing(4)))
    saved.layers[1].bias.assign(-np.ones(4))
    saved.save_weights("w.weights.h5")
    model = net(keras.layers.Dense(4), Refusing(4))
    before = state(model, X)
    report = tfinspect.check("w.weights.h5", model)
    assert report.verdict == "fails" and "a negative bias" in report.outcome
    with pytest.raises(tfinspect.RefusedError, match="a negative bias"):
        tfinspect.restore("w.weights.h5", model)
    with pytest.raises(tfinspect.RefusedError, match="a negative bias"):
        tfinspect.fix("w.weights.h5", model, "out.weights.h5")
    assert same(before, state(model, X)) and not Path("out.weights.h5").exists()


def test_another_thread_can_assign_during_a_rehearsal():
    class Waiting(keras.layers.Dense):
        def load_own_variables(self, store):
            (thread := threading.Thread(target=lambda: self.bias.assign(np.full(4, 7.0)))).start()
            thread.join()
            super().load_own_variables(store)

    net(Waiting(4)).save_weights("w.weights.h5")
    assert tfinspect.check("w.weights.h5", model := net(Waiting(4)))
    assert model.layers[0].bias.numpy().tolist() == [7] * 4 and "assign" not in vars(model.layers[0].bias)


def test_a_trained_weight_that_its_layer_never_saves_is_wrong():
    class Forgetful(Transposing):
        def build(self, shape):
            super().build(shape)
            self.gain = self.add_weight(name="gain", shape=(6,))

    net(Forgetful()).save_weights("w.weights.h5")
    report = tfinspect.check("w.weights.h5", net(Forgetful()))
    assert report.verdict == "wrong" and "gain" in report.causes[0].text


def test_nested_normalization_keeps_its_old_statistics_after_an_h5_load():
    def build():
        return net(keras.Sequential([keras.Input((4,)), keras.layers.Normalization(name="scaler")]))

    saved = build()
    saved.save("unadapted.h5")
    assert tfinspect.check("unadapted.h5", build())
    saved.layers[0].layers[0].adapt(X * 3 + 5)
    saved.save("adapted.h5")
    (stock := build()).load_weights("adapted.h5")
    if keras.backend.backend() == "torch":  # where the layer's copy shares its variable's memory
        assert agree(stock, saved, X) and tfinspect.verify("adapted.h5", stock)
        assert tfinspect.check("adapted.h5", build())
        return
    assert not agree(stock, saved, X) and not tfinspect.verify("adapted.h5", stock)
    assert [cause.kind for cause in tfinspect.check("adapted.h5", build()).causes] == ["stale"]
    with pytest.raises(tfinspect.RefusedError, match="scaler"):
        tfinspect.fix("adapted.h5", build(), "out.h5")
    stock.load_weights(tfinspect.fix("adapted.h5", build(), "out.weights.h5").path)
    tfinspect.restore("adapted.h5", restored := build())
    assert agree(stock, saved, X) and agree(restored, saved, X)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="needs the PyTorch backend")
def test_pytorch_module_with_buffers(here):
    import torch

    def build(*before):
        module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)).eval()
        module[1].running_mean.normal_()
        return net(*before, keras.layers.TorchModuleWrapper(module, output_shape=(None, 4), name="wrapped"))

    assert try_unchanged(Recipe(build, X), "weights.h5", here) == ("right", [])
    (saved := randomize(build())).save_weights("w.weights.h5")
    tfinspect.restore("w.weights.h5", model := build(inserted()), new="inserted/*")
    assert agree(model, saved, X)


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="needs the JAX backend")
def test_jax_function(here):
    def build():
        params = {"b": np.zeros(4, "float32"), "a": np.zeros(4, "float32")}
        return net(keras.layers.JaxLayer(lambda params, inputs: inputs * params["a"] + params["b"], params=params))

    assert try_unchanged(Recipe(build, X), "weights.h5", here) == ("right", [])


def test_a_model_function_needs_only_its_own_backend(here):
    net().save_weights("w.weights.h5")
    (here / "model.py").write_text(
        "import keras\n\ndef build():\n"
        "    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, name='head')])\n"
    )
    command = [sys.executable, "-m", "tfinspect", "check", "w.weights.h5", "model.py:build"]
    assert subprocess.run(command, capture_output=True, text=True).stdout.startswith("RIGHT")
