"""Keras's own layers with weights, and the ways in which custom ones hold theirs. Each maps [?,3,4] to [?,3,4]."""


def zoo(keras):
    layers = keras.layers

    class Gated(layers.Layer):
        """Weights of its own, beside inner layers."""

        def build(self, shape):
            self.scale = self.add_weight(name="scale", shape=(4,))
            self.offset = self.add_weight(name="offset", shape=(4,), trainable=False)
            self.gate, self.carry = layers.Dense(4, "sigmoid"), layers.Dense(4)
            self.gate.build(shape), self.carry.build(shape)

        def call(self, x):
            return self.gate(x) * self.carry(x) * self.scale + self.offset

    class Scaled(layers.Layer):
        """Only weights of its own, of which the first is not trained."""

        def build(self, shape):
            self.shift = self.add_weight(name="shift", shape=(4,), trainable=False)
            self.factor = self.add_weight(name="factor", shape=(4,))

        def call(self, x):
            return x * self.factor + self.shift

    class Listing(layers.Layer):
        """Unnamed weights and inner layers in lists."""

        def build(self, shape):
            self.factors = [self.add_weight(name=f"factor{number}", shape=(4,)) for number in range(2)]
            self.inner = [layers.Dense(4), layers.Dense(4)]
            for each in self.inner:
                each.build(shape)

        def call(self, x):
            return self.inner[1](self.inner[0](x) * self.factors[0]) * self.factors[1]

    class Rescaled(layers.Wrapper):
        """Keeps the wrapped layer's kernel as its own too, as weight and spectral normalization do."""

        def build(self, shape):
            super().build(shape)
            self.kernel = self.layer.kernel
            self.gain = self.add_weight(name="gain", shape=(4,))

        def call(self, x):
            return self.layer(x) * self.gain

    class Tied(layers.Layer):
        """Uses another layer's kernel."""

        def __init__(self, other=None, **options):
            super().__init__(**options)
            self.kernel = other.kernel

        def build(self, shape):
            self.bias = self.add_weight(name="bias", shape=(4,))

        def call(self, x):
            return x @ self.kernel + self.bias

    def tied(x):
        encoded = (encoder := layers.Dense(4))(x)
        return Tied(encoder)(encoded)

    def on_images(layer):
        return lambda x: layers.Reshape((3, 4))(layer()(layers.Reshape((3, 1, 4))(x)))

    def applied(layer):
        return lambda x: layer()(x)

    def attending(layer):
        return lambda x: layer()([x, x])

    found = {
        "gated": applied(Gated),
        "scaled": applied(Scaled),
        "listing": applied(Listing),
        "wrapper": applied(lambda: Rescaled(layers.Dense(4))),
        "tied": tied,
        "time_distributed": applied(lambda: layers.TimeDistributed(layers.Dense(4))),
        "time_distributed_model": applied(
            lambda: layers.TimeDistributed(keras.Sequential([keras.Input((4,)), layers.Dense(5), layers.Dense(4)]))
        ),
        "bidirectional": applied(lambda: layers.Bidirectional(layers.GRU(2, return_sequences=True))),
        "stacked_cells": applied(lambda: layers.RNN([layers.LSTMCell(5), layers.GRUCell(4)], return_sequences=True)),
        "conv_lstm": on_images(lambda: layers.ConvLSTM1D(4, 1, return_sequences=True)),
        "separable": on_images(lambda: layers.SeparableConv2D(4, 1)),
        "depthwise": on_images(lambda: layers.DepthwiseConv2D(1)),
        "transposed": on_images(lambda: layers.Conv2DTranspose(4, 1)),
        "multi_head": lambda x: layers.MultiHeadAttention(2, 2)(x, x),
        "attention": attending(lambda: layers.Attention(use_scale=True)),
        "additive_attention": attending(layers.AdditiveAttention),
        "einsum": applied(lambda: layers.EinsumDense("abc,cd->abd", (3, 4), bias_axes="d")),
        "prelu": applied(layers.PReLU),
        "normalization": applied(layers.Normalization),
        "norm_without_scale": applied(lambda: layers.BatchNormalization(scale=False)),
        "norm_without_center": applied(lambda: layers.LayerNormalization(center=False)),
        "group_norm": applied(lambda: layers.GroupNormalization(2)),
    }
    if keras.__version__.startswith("3"):
        found |= {
            "spectral": applied(lambda: layers.SpectralNormalization(layers.Dense(4))),
            "spectral_conv": on_images(lambda: layers.SpectralNormalization(layers.Conv2D(4, 1))),
            "grouped_query": lambda x: layers.GroupQueryAttention(2, 2, 1)(x, x),
        }
    return found


def model_with(keras, kind, copies=2, inserted=False):
    block = zoo(keras)[kind]
    x = first = keras.Input((3, 4))
    if inserted:
        x = keras.layers.Conv1D(4, 3, padding="same", name="inserted")(x)
    for _ in range(copies):
        x = block(x)
    return keras.Model(first, keras.layers.Dense(2)(x))
