"""Writes the files in this folder: small convolutional models, each with an input and the output that it gave.

Run it with Python 3.7 three times: Keras 1.2.2 on TensorFlow 1.15, and Keras 1.2.2 and 2.2.4 on Theano 1.0.5.
"""

import os

import keras
import numpy as np
from keras import layers

FOLDER = os.path.dirname(os.path.abspath(__file__))
WRITER = f"keras{keras.__version__[0]}-{keras.backend.backend()}"
random = np.random.RandomState(0)


def save(name, shape, layer):
    model = keras.models.Sequential([layer])
    model.set_weights([random.uniform(-1, 1, each.shape) for each in model.get_weights()])
    x = random.normal(size=(2, *shape)).astype("float32")
    path = os.path.join(FOLDER, f"{WRITER}-{name}")
    np.savez(f"{path}.npz", x=x, y=model.predict(x))
    model.save(f"{path}.h5")
    model.save_weights(f"{path}-weights.h5")


image, series = (5, 5, 3), (6, 3)
if keras.__version__.startswith("1"):
    save("conv1d", series, layers.Convolution1D(3, 2, input_shape=series))
    save("conv", image, layers.Convolution2D(4, 3, 3, dim_ordering="tf", input_shape=image))
    save("channels_first", image[::-1], layers.Convolution2D(4, 3, 3, dim_ordering="th", input_shape=image[::-1]))
    save("transposed", image, layers.Deconvolution2D(3, 3, 3, (2, 7, 7, 3), dim_ordering="tf", input_shape=image))
else:
    save("conv1d", series, layers.Conv1D(3, 2, input_shape=series))
    save("conv", image, layers.Conv2D(4, 3, input_shape=image))
    save("transposed", image, layers.Conv2DTranspose(3, 3, input_shape=image))
