"""Build a spec as a Keras 2 or 3 functional model, with the same weights and outputs as its graph where it has one."""

import zlib

import numpy as np

from tests.generator.graphs import creation_order, values_for
from tests.generator.specs import HEADS, INPUTS


class KerasNet:
    """`layers` has each layer with weights under its id, `block/layer`."""

    def __init__(self, keras, spec, salt):
        self.keras, self.spec = keras, spec
        self._recipes, self.layers = {}, {}
        self._build()  # once to learn which layers there are, so that they can be created in any order
        order = creation_order(spec, [f"{identity}/" for identity in self._recipes])
        self.layers = {identity[:-1]: self._create(identity[:-1]) for identity in order}
        self.model = self._build()
        self.identities = {}
        for identity, layer in self.layers.items():
            for number, weight in enumerate(layer.weights):
                part = weight.name.partition(":")[0].rpartition("/")[2] if len(layer.weights) < 5 else f"w{number}"
                self.identities[id(weight)] = f"{identity}/{part}"
                weight.assign(values_for(f"{identity}/{part}", tuple(weight.shape), salt))

    def _create(self, identity):
        kind, settings = self._recipes[identity]
        name = {"named": identity.replace("/", "-"), "renamed": f"p{zlib.crc32(identity.encode()):x}"}.get(
            self.spec.naming
        )
        return getattr(self.keras.layers, kind)(**settings, name=name)

    def output(self, x):
        outputs = self.model(x)
        return np.hstack(outputs if isinstance(outputs, list) else [outputs])

    def settings(self, identity):
        return self._recipes[identity]

    def layer(self, name, kind, **settings):
        identity = f"{self.block.id}/{name}"
        self._recipes[identity] = (kind, settings)
        if identity not in self.layers:
            self.layers[identity] = self._create(identity)
        return self.layers[identity]

    def _build(self):
        self.memory = None
        x = first = self.keras.Input((INPUTS,), name="x")
        for self.block in self.spec.blocks:
            x = getattr(self, self.block.kind)(x)
            if self.spec.dropout and "head" not in self.block.kind:
                x = self.keras.layers.Dropout(0.1)(x)
        return self.keras.Model(first, x)

    def plain(self, kind, x, **settings):
        return getattr(self.keras.layers, kind)(**settings)(x)

    def linear(self, x, name, activation=None, width=None):
        return self.layer(name, "Dense", units=width or self.block.width, activation=activation)(x)

    def dense(self, x):
        return self.linear(x, "dense", self.block.activation)

    widen = head = dense

    def two_heads(self, x):
        return self.plain("Concatenate", [self.linear(x, "policy", "softmax"), self.linear(x, "value")])

    def convolve(self, x, name, size=3, width=None, **settings):
        filters = width or self.block.width
        return self.layer(name, "Conv2D", filters=filters, kernel_size=size, padding="same", **settings)(x)

    def image(self, x):
        return self.conv(self.plain("Reshape", x, target_shape=(2, 3, 1)))

    def conv(self, x):
        return self.convolve(x, "conv", activation=self.block.activation)

    def norm(self, x, name="norm"):
        return self.plain("Activation", self.layer(name, "BatchNormalization")(x), activation=self.block.activation)

    def residual(self, x):
        y = self.norm(self.convolve(x, "conv1", use_bias=False), "norm1")
        y = self.layer("norm2", "BatchNormalization")(self.convolve(y, "conv2", 3, x.shape[-1], use_bias=False))
        if "projection" in self.block.parts:
            x = self.layer("norm3", "BatchNormalization")(self.convolve(x, "shortcut", 1, x.shape[-1], use_bias=False))
        return self.plain("ReLU", self.plain("Add", [x, y]))

    def pool(self, x):
        return self.plain(f"GlobalAveragePooling{len(x.shape) - 2}D", x)

    def sequence(self, x):
        return self.linear(self.plain("RepeatVector", x, n=self.spec.steps), "embed")

    def attend(self, x, memory):
        return self.layer("attention", "MultiHeadAttention", num_heads=2, key_dim=2)(x, memory)

    def layer_norm(self, x, name):
        return self.layer(name, "LayerNormalization")(x)

    def up_and_down(self, x):
        y = self.linear(x, "up", self.block.activation)
        if "gate" in self.block.parts:
            y = self.plain("Multiply", [y, self.linear(x, "gate")])
        return self.linear(y, "down", width=x.shape[-1])

    def attention(self, x):
        return self.layer_norm(self.plain("Add", [x, self.attend(x, x)]), "norm")

    def feed_forward(self, x):
        return self.layer_norm(self.plain("Add", [x, self.up_and_down(x)]), "norm")

    def encoder(self, x):
        y = self.layer_norm(x, "norm1")
        x = self.plain("Add", [x, self.attend(y, y)])
        return self.plain("Add", [x, self.up_and_down(self.layer_norm(x, "norm2"))])

    def decoder(self, x):
        if self.memory is None:
            self.memory, x = x, self.plain("Activation", x, activation="sigmoid")
        x = self.plain("Add", [x, self.attend(self.layer_norm(x, "norm0"), self.memory)])
        return self.plain("Add", [x, self.up_and_down(self.layer_norm(x, "norm2"))])

    def inception(self, x):
        def conv(x, name, size):
            return self.convolve(x, name, size, activation=self.block.activation)

        branches = [conv(x, "one", 1), conv(conv(x, "reduce3", 1), "three", 3)]
        if "five" in self.block.parts:
            branches.append(conv(conv(x, "reduce5", 1), "five", 5))
        if "pooled" in self.block.parts:
            branches.append(conv(self.plain("MaxPooling2D", x, pool_size=3, strides=1, padding="same"), "pooled", 1))
        return self.plain("Concatenate", branches)

    def grow(self, x):
        y = self.norm(x)
        if "bottleneck" in self.block.parts:
            y = self.norm(self.convolve(y, "bottleneck", 1, 2 * self.block.width, use_bias=False), "inner_norm")
        return self.plain("Concatenate", [x, self.convolve(y, "conv", 3, self.block.width // 2, use_bias=False)])

    def transition(self, x):
        return self.convolve(self.norm(x), "conv", 1, use_bias=False)

    def excited(self, x):
        y = self.convolve(self.conv(x), "project", 1, x.shape[-1], use_bias=False)
        if "squeeze" in self.block.parts:
            squeezed = self.linear(self.plain("GlobalAveragePooling2D", y, keepdims=True), "squeeze", "relu", 2)
            y = self.plain("Multiply", [y, self.linear(squeezed, "excite", "sigmoid", x.shape[-1])])
        return self.plain("Add", [x, y])

    def heads(self, x):
        return [
            self.linear(self.linear(x, f"{name}_hidden", self.block.activation), name, activation, size)
            for name, (size, activation) in HEADS.items()
            if name == "age" or name in self.block.parts
        ]

    def looped(self, x):
        kind = "GRU" if self.block.variant == "gru" else "LSTM"
        return self.layer("cell", kind, units=self.block.width, return_sequences=True)(x)

    def siamese(self, x):
        sides = [
            self.linear(half, "first", self.block.activation)
            for half in (x, self.plain("Activation", x, activation="sigmoid"))
        ]
        return self.plain("Subtract", sides)

    def tied(self, x):
        once = self.linear(x, "dense", self.block.activation, x.shape[-1])
        return self.linear(once, "dense", self.block.activation, x.shape[-1])

    def concat(self, x):
        branches = [self.linear(x, f"branch{number}", self.block.activation) for number in range(3)]
        return self.linear(self.plain("Concatenate", branches), "join", self.block.activation)

    def sum(self, x):
        return self.plain("Add", [self.linear(x, f"twin{number}", self.block.activation) for number in range(2)])

    def mix(self, x):
        return self.plain("Subtract", [self.linear(x, name, self.block.activation) for name in ("minor", "major")])

    def gated(self, x):
        return self.plain(
            "Multiply", [self.linear(x, "gate", "sigmoid"), self.linear(x, "carry", self.block.activation)]
        )
