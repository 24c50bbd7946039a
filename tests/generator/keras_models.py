"""Build a spec as a Keras 2 or 3 functional model, with the same weights and outputs as its graph where it has one."""

import zlib

from tests.generator.graphs import creation_order, values_for
from tests.generator.specs import INPUTS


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

    def settings(self, identity):
        return self._recipes[identity]

    def layer(self, name, kind, **settings):
        identity = f"{self.block.id}/{name}"
        self._recipes[identity] = (kind, settings)
        if identity not in self.layers:
            self.layers[identity] = self._create(identity)
        return self.layers[identity]

    def _build(self):
        x = first = self.keras.Input((INPUTS,), name="x")
        for self.block in self.spec.blocks:
            x = getattr(self, self.block.kind)(x)
            if self.spec.dropout and "head" not in self.block.kind:
                x = self.keras.layers.Dropout(0.1)(x)
        return self.keras.Model(first, x)

    def plain(self, kind, x, **settings):
        return getattr(self.keras.layers, kind)(**settings)(x)

    def linear(self, x, name, activation=None):
        return self.layer(name, "Dense", units=self.block.width, activation=activation)(x)

    def dense(self, x):
        return self.linear(x, "dense", self.block.activation)

    widen = head = dense

    def two_heads(self, x):
        return self.plain("Concatenate", [self.linear(x, "policy", "softmax"), self.linear(x, "value")])

    def convolve(self, x, name, size=3, **settings):
        return self.layer(name, "Conv2D", filters=self.block.width, kernel_size=size, padding="same", **settings)(x)

    def image(self, x):
        return self.conv(self.plain("Reshape", x, target_shape=(2, 3, 1)))

    def conv(self, x):
        return self.convolve(x, "conv", activation=self.block.activation)

    def norm(self, x, name="norm"):
        return self.plain("Activation", self.layer(name, "BatchNormalization")(x), activation=self.block.activation)

    def residual(self, x):
        y = self.norm(self.convolve(x, "conv1", use_bias=False), "norm1")
        y = self.layer("norm2", "BatchNormalization")(self.convolve(y, "conv2", use_bias=False))
        if self.block.variant.endswith("projection"):
            x = self.layer("norm3", "BatchNormalization")(self.convolve(x, "shortcut", 1, use_bias=False))
        return self.plain("ReLU", self.plain("Add", [x, y]))

    def pool(self, x):
        return self.plain(f"GlobalAveragePooling{len(x.shape) - 2}D", x)

    def sequence(self, x):
        return self.linear(self.plain("RepeatVector", x, n=self.spec.steps), "embed")

    def attention(self, x):
        mixed = self.layer("attention", "MultiHeadAttention", num_heads=2, key_dim=2)(x, x)
        return self.layer("norm", "LayerNormalization")(self.plain("Add", [x, mixed]))

    def feed_forward(self, x):
        y = self.linear(self.linear(x, "up", self.block.activation), "down")
        return self.layer("norm", "LayerNormalization")(self.plain("Add", [x, y]))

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
        return self.dense(self.dense(x))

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
