"""Convolutions that Keras 1 and Theano wrote, judged by the outputs that they gave there."""

from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tf_keras

import tfinspect
from tests.keras_nets import stock_load

pytestmark = pytest.mark.usefixtures("here")
FOLDER = Path(__file__).parent / "old_keras"
LAYERS = {
    "conv1d": lambda layers: layers.Conv1D(3, 2),
    "conv": lambda layers: layers.Conv2D(4, 3),
    "channels_first": lambda layers: layers.Conv2D(4, 3, data_format="channels_first"),
    "transposed": lambda layers: layers.Conv2DTranspose(3, 3),
}


def outputs(model, x):
    """TensorFlow may have no CPU kernel for channels first, so that is computed with them last."""
    layer = model.layers[0]
    if layer.data_format == "channels_last":
        return np.array(model(x))
    kernel, bias = layer.get_weights()
    return np.moveaxis(np.array(keras.ops.conv(np.moveaxis(x, 1, -1), kernel)) + bias, -1, 1)


@pytest.mark.parametrize("library", [keras, tf_keras], ids=lambda library: library.__name__)
@pytest.mark.parametrize("ending", [".h5", "-weights.h5"])
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.npz")))
def test_verdict_and_repair(name, ending, library):
    path, recorded = str(FOLDER / f"{name}{ending}"), np.load(FOLDER / f"{name}.npz")
    x, y = recorded["x"], recorded["y"]

    def build():
        return library.Sequential([library.Input(x.shape[1:]), LAYERS[name.rpartition("-")[2]](library.layers)])

    report, stock = tfinspect.check(path, build()), build()
    real = "fails" if stock_load(stock, path) else "right" if np.allclose(outputs(stock, x), y, atol=1e-4) else "wrong"
    if any(row.status == "ambiguous" for row in report.variables):
        assert (name, ending) == ("keras1-theano-transposed", "-weights.h5")
        return  # its kernel is [3,3,3,3], and only a config says which way round
    assert report.verdict == real
    tfinspect.restore(path, restored := build())
    (loaded := build()).load_weights(tfinspect.fix(path, loaded, "out.h5").path)
    assert np.allclose(outputs(restored, x), y, atol=1e-4) and np.allclose(outputs(loaded, x), y, atol=1e-4)


def test_channels_first_kernels_are_not_given_to_a_model_with_channels_last():
    model = keras.Sequential([keras.Input((5, 5, 3)), keras.layers.Conv2D(4, 3)])
    report = tfinspect.check(FOLDER / "keras1-theano-channels_first.h5", model)
    assert report.variables[0].source is None


def test_a_theano_kernel_of_a_kind_that_is_not_converted_is_refused():
    def build():
        return tf_keras.Sequential([tf_keras.Input((5, 5, 3)), tf_keras.layers.SeparableConv2D(4, 3, name="s")])

    build().save_weights("w.h5")
    with h5py.File("w.h5", "r+") as file:
        file.attrs["backend"] = "theano"
    with pytest.raises(tfinspect.RefusedError, match="laid out differently"):
        tfinspect.restore("w.h5", build())
