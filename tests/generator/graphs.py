"""Build a spec as a TensorFlow graph."""

import contextlib
import random
import zlib

import numpy as np
import tensorflow as tf

from tests.generator.specs import HEADS, INPUTS

v1 = tf.compat.v1
OPTIMIZER_ARGUMENTS = {"Momentum": (0.01, 0.9)}


def values_for(identity, shape, salt):
    """Small positive and negative numbers that no other variable has."""
    values = np.random.default_rng(zlib.crc32(f"{salt}{identity}".encode())).normal(0, 0.5, shape)
    return (np.abs(values) + 0.5 if identity.endswith("variance") else values).astype(np.float32)


class Net:
    """The forward computation. `weight(id, shape)` supplies each variable; an id is `block/layer/part`."""

    def __init__(self, spec, weight):
        self.spec, self.weight = spec, weight
        self.x = x = v1.placeholder(tf.float32, [None, INPUTS], name="x")
        self.memory = None
        self.training = v1.placeholder_with_default(False, [], name="training")
        for self.block in spec.blocks:
            x = getattr(self, self.block.kind)(x)
            if spec.dropout and "head" not in self.block.kind:
                x = tf.nn.dropout(x, v1.placeholder_with_default(0.0, []))
            if spec.monitored and self.block.kind != "heads":
                v1.summary.scalar("sparsity", tf.nn.zero_fraction(x))
        self.outs = x if isinstance(x, list) else [tf.identity(x, name="out")]

    def get(self, name, *shape):
        return self.weight(f"{self.block.id}/{name}", shape)

    def act(self, x):
        return x if self.block.activation == "linear" else getattr(tf.nn, self.block.activation)(x)

    def linear(self, x, layer, width=None):
        width = width or self.block.width
        return x @ self.get(f"{layer}/kernel", x.shape[-1], width) + self.get(f"{layer}/bias", width)

    def convolve(self, x, layer, size=3, width=None):
        kernel = self.get(f"{layer}/kernel", size, size, x.shape[-1], width or self.block.width)
        return tf.nn.conv2d(x, kernel, 1, "SAME")

    def batch_norm(self, x, layer):
        parts = ("gamma", "beta", "moving_mean", "moving_variance")
        gamma, beta, mean, variance = (self.get(f"{layer}/{part}", x.shape[-1]) for part in parts)

        def infer():
            if self.block.variant.startswith("moments"):
                return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3)
            return v1.nn.fused_batch_norm(x, gamma, beta, mean, variance, is_training=False)[0]

        def train():
            if self.block.variant.startswith("moments"):
                statistics = tf.nn.moments(x, [0, 1, 2])
                y = tf.nn.batch_normalization(x, *statistics, beta, gamma, 1e-3)
            else:
                y, *statistics = v1.nn.fused_batch_norm(x, gamma, beta)
            updates = [
                v1.assign(old, old * 0.9 + new * 0.1) for old, new in zip((mean, variance), statistics, strict=True)
            ]
            with tf.control_dependencies(updates):
                return tf.identity(y)

        if self.block.variant.startswith("switched"):
            return tf.cond(self.training, train, infer)
        return train() if self.spec.optimizer else infer()

    def layer_norm(self, x, layer):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) / tf.sqrt(variance + 1e-5) * self.get(f"{layer}/gamma", x.shape[-1]) + self.get(
            f"{layer}/beta", x.shape[-1]
        )

    def dense(self, x):
        return self.act(self.linear(x, "dense"))

    widen = head = dense

    def two_heads(self, x):
        return tf.concat([tf.nn.softmax(self.linear(x, "policy")), self.linear(x, "value")], -1)

    def image(self, x):
        return self.conv(tf.reshape(x, [-1, 2, 3, 1]))

    def conv(self, x):
        return self.act(tf.nn.bias_add(self.convolve(x, "conv"), self.get("conv/bias", self.block.width)))

    def norm(self, x):
        return self.act(self.batch_norm(x, "norm"))

    def residual(self, x):
        y = self.act(self.batch_norm(self.convolve(x, "conv1"), "norm1"))
        y = self.batch_norm(self.convolve(y, "conv2", width=x.shape[-1]), "norm2")
        if "projection" in self.block.parts:
            x = self.batch_norm(self.convolve(x, "shortcut", 1, x.shape[-1]), "norm3")
        return tf.nn.relu(x + y)

    def pool(self, x):
        return tf.reduce_mean(x, list(range(1, x.shape.rank - 1)))

    def sequence(self, x):
        return self.linear(tf.stack([x * (step + 1.0) for step in range(self.spec.steps)], axis=1), "embed")

    def attend(self, x, memory, layer=""):
        query = self.linear(x, f"{layer}query")
        key, value = self.linear(memory, f"{layer}key"), self.linear(memory, f"{layer}value")
        mixed = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / 2.0) @ value
        return self.linear(mixed, f"{layer}project", x.shape[-1])

    def up_and_down(self, x):
        y = self.act(self.linear(x, "up"))
        if "gate" in self.block.parts:
            y *= self.linear(x, "gate")
        return self.linear(y, "down", x.shape[-1])

    def attention(self, x):
        return self.layer_norm(x + self.attend(x, x), "norm")

    def feed_forward(self, x):
        return self.layer_norm(x + self.up_and_down(x), "norm")

    def encoder(self, x):
        y = self.layer_norm(x, "norm1")
        x += self.attend(y, y)
        return x + self.up_and_down(self.layer_norm(x, "norm2"))

    def decoder(self, x):
        """Each attends to what reached the first of them."""
        if self.memory is None:
            self.memory, x = x, tf.reverse(x, [1])
        x += self.attend(self.layer_norm(x, "norm0"), self.memory, "cross_")
        return x + self.up_and_down(self.layer_norm(x, "norm2"))

    def inception(self, x):
        def conv(x, layer, size):
            return self.act(self.convolve(x, layer, size) + self.get(f"{layer}/bias", self.block.width))

        branches = [conv(x, "one", 1), conv(conv(x, "reduce3", 1), "three", 3)]
        if "five" in self.block.parts:
            branches.append(conv(conv(x, "reduce5", 1), "five", 5))
        if "pooled" in self.block.parts:
            branches.append(conv(tf.nn.max_pool2d(x, 3, 1, "SAME"), "pooled", 1))
        return tf.concat(branches, -1)

    def grow(self, x):
        y = self.act(self.batch_norm(x, "norm"))
        if "bottleneck" in self.block.parts:
            y = self.act(self.batch_norm(self.convolve(y, "bottleneck", 1, 2 * self.block.width), "inner_norm"))
        return tf.concat([x, self.convolve(y, "conv", width=self.block.width // 2)], -1)

    def transition(self, x):
        return self.convolve(self.act(self.batch_norm(x, "norm")), "conv", 1)

    def excited(self, x):
        y = self.convolve(self.conv(x), "project", 1, x.shape[-1])
        if "squeeze" in self.block.parts:
            squeezed = tf.nn.relu(self.linear(tf.reduce_mean(y, [1, 2], keepdims=True), "squeeze", 2))
            y *= tf.sigmoid(self.linear(squeezed, "excite", x.shape[-1]))
        return x + y

    def heads(self, x):
        outputs = []
        for name, (size, activation) in HEADS.items():
            if name == "age" or name in self.block.parts:
                y = self.linear(self.act(self.linear(x, f"{name}_hidden")), name, size)
                outputs.append(y if activation == "linear" else getattr(tf.nn, activation)(y))
        return outputs

    def cell(self, x, h, c):
        width = self.block.width

        def gate(name, h=h):
            return (
                x @ self.get(f"{name}/kernel", x.shape[-1], width)
                + h @ self.get(f"{name}/recurrent", width, width)
                + self.get(f"{name}/bias", width)
            )

        if self.block.variant == "gru":
            update, reset = tf.sigmoid(gate("update")), tf.sigmoid(gate("reset"))
            return update * h + (1.0 - update) * tf.tanh(gate("candidate", reset * h)), c
        if self.block.variant == "fused_lstm":
            keep, write, show, candidate = tf.split(self.linear(tf.concat([x, h], -1), "gates", 4 * width), 4, -1)
        else:
            keep, write, show, candidate = map(gate, ("keep", "write", "show", "candidate"))
        c = tf.sigmoid(keep) * c + tf.sigmoid(write) * tf.tanh(candidate)
        return tf.sigmoid(show) * tf.tanh(c), c

    def zero_state(self, x):
        return tf.zeros([tf.shape(x)[0], self.block.width])

    def unrolled(self, x):
        h = c = self.zero_state(x)
        outputs = []
        for step in tf.unstack(x, axis=1):
            h, c = self.cell(step, h, c)
            outputs.append(h)
        return tf.stack(outputs, axis=1)

    def looped(self, x):
        def body(step, h, c, outputs):
            h, c = self.cell(x[:, step], h, c)
            return step + 1, h, c, outputs.write(step, h)

        zeros = self.zero_state(x)
        start = (0, zeros, zeros, tf.TensorArray(tf.float32, self.spec.steps))
        outputs = tf.while_loop(lambda step, *_: step < self.spec.steps, body, start)[3].stack()
        return tf.reshape(tf.transpose(outputs, [1, 0, 2]), [-1, self.spec.steps, self.block.width])

    def siamese(self, x):
        left, right = (
            self.act(self.linear(self.act(self.linear(half, "first")), "second")) for half in tf.split(x, 2, -1)
        )
        return tf.abs(left - right)

    def tied(self, x):
        width = x.shape[-1]
        once = self.act(self.linear(x, "dense", width))
        if self.block.variant == "twice":
            return self.act(self.linear(once, "dense", width))
        return self.act(once @ tf.transpose(self.get("dense/kernel", width, width)) + self.get("decode/bias", width))

    def concat(self, x):
        return self.act(self.linear(tf.concat([self.act(self.linear(x, f"branch{n}")) for n in range(3)], -1), "join"))

    def sum(self, x):
        return self.act(self.linear(x, "twin0")) + self.act(self.linear(x, "twin1"))

    def mix(self, x):
        return 0.3 * self.act(self.linear(x, "minor")) + 0.7 * self.act(self.linear(x, "major"))

    def gated(self, x):
        gate = tf.sigmoid(self.linear(x, "gate", x.shape[-1]))
        return gate * self.act(self.linear(x, "carry", x.shape[-1])) + (1.0 - gate) * x


def creation_order(spec, identities):
    """The weights' ids in the order that the spec creates them."""
    identities, rng = list(identities), random.Random(spec.seed)
    layers = list(dict.fromkeys(identity.rpartition("/")[0] for identity in identities))
    if spec.shuffle == "variables":
        rng.shuffle(identities)
    elif spec.shuffle == "layers":
        rng.shuffle(layers)
        identities.sort(key=lambda identity: layers.index(identity.rpartition("/")[0]))
    return identities


class Built:
    """A graph with its Saver. `identities` says what each variable is, by its op name."""

    def __init__(self, spec, salt):
        self.spec, self._salt = spec, salt
        self.identities, self._layer_names = {}, {}
        with _control_flow(spec.functional_control_flow):
            shapes = self._weight_shapes()
            with tf.Graph().as_default() as self.graph:
                with tf.name_scope(spec.scope) if spec.scope else contextlib.nullcontext():
                    if spec.decoys:
                        self._forward(shapes, "decoy:")
                    self.net, weights = self._forward(shapes, "")
                self._train(weights)
                self.saver = v1.train.Saver()

    def _weight_shapes(self):
        shapes = {}
        with tf.Graph().as_default():
            stand_ins = {}

            def stand_in(identity, shape):
                shapes[identity] = shape
                with tf.init_scope():
                    return stand_ins.setdefault(identity, v1.Variable(tf.zeros(shape), use_resource=True))

            Net(self.spec, stand_in)
        return shapes

    def _forward(self, shapes, prefix):
        weights = {}
        for identity in creation_order(self.spec, shapes):
            weights[identity] = variable = v1.Variable(
                values_for(prefix + identity, shapes[identity], self._salt),
                name=self._name(prefix, identity),
                trainable="moving" not in identity,
                use_resource=self.spec.resource or self.spec.functional_control_flow,
            )
            self.identities[variable.op.name] = prefix + identity
        return Net(self.spec, lambda identity, _: weights[identity]), weights

    def _name(self, prefix, identity):
        layer, _, part = identity.rpartition("/")
        if self.spec.naming == "layers":
            number = self._layer_names.setdefault(prefix + layer, len(self._layer_names))
            return f"dense_{number}/{part}" if number else f"dense/{part}"
        return {"named": identity, "renamed": f"p{zlib.crc32(identity.encode()):x}"}.get(self.spec.naming)

    def _train(self, weights):
        if not self.spec.optimizer:
            return
        loss = tf.add_n([tf.reduce_mean(tf.square(out - v1.placeholder(tf.float32))) for out in self.net.outs])
        step = None
        if self.spec.monitored:
            loss += 1e-4 * tf.add_n([tf.nn.l2_loss(weight) for weight in weights.values() if weight.shape.rank > 1])
            v1.summary.scalar("loss", loss)
            step = v1.train.get_or_create_global_step()
        arguments = OPTIMIZER_ARGUMENTS.get(self.spec.optimizer, (0.01,))
        optimizer = getattr(v1.train, f"{self.spec.optimizer}Optimizer")(*arguments)
        optimizer.minimize(loss, step)
        for weight in weights.values():
            for slot in optimizer.get_slot_names():
                if (variable := optimizer.get_slot(weight, slot)) is not None:
                    self.identities[variable.op.name] = (
                        f"{self.identities[weight.op.name]}@{self.spec.optimizer}.{slot}"
                    )

    def session(self):
        config = v1.ConfigProto(intra_op_parallelism_threads=1)
        config.graph_options.rewrite_options.disable_meta_optimizer = True  # it fuses ops that it then cannot run
        return v1.Session(graph=self.graph, config=config)

    def output(self, session):
        return np.hstack(session.run(self.net.outs, {self.net.x: values_for("x", (4, INPUTS), "")}))

    def variables(self):
        return {variable.op.name: variable for variable in self.graph.get_collection("variables")}


@contextlib.contextmanager
def _control_flow(functional):
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()
