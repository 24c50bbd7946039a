"""Architectures to port, with weights like trained ones, in every form that `trace` takes."""

import contextlib
import functools
import io

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1


def application(name, side=64, **options):
    def build(library):
        return getattr(library.applications, name)(weights=None, input_shape=(side, side, 3), classes=10, **options)

    return build


def lenet(library):
    layers, x = library.layers, library.Input((28, 28, 1))
    hidden = x
    for number, filters in enumerate((6, 16)):
        hidden = layers.Conv2D(filters, 5, padding="same", activation="relu", name=f"conv{number}")(hidden)
        hidden = layers.MaxPooling2D(name=f"pool{number}")(hidden)
    hidden = layers.Flatten()(hidden)
    for number in range(3):
        hidden = layers.Dense(32, "relu", name=f"fc{number}")(hidden)
    return library.Model(x, layers.Dense(10, "softmax", name="head")(hidden))


def text_classifier(library):
    layers, ids = library.layers, library.Input((12,), dtype="int32")
    hidden = layers.Embedding(50, 16, name="words")(ids)
    hidden = layers.Bidirectional(layers.LSTM(8, return_sequences=True), name="both_ways")(hidden)
    hidden = layers.LSTM(16, return_sequences=True, name="middle")(hidden)
    hidden = layers.GRU(16, name="last")(layers.LayerNormalization(name="norm")(hidden))
    return library.Model(ids, layers.Dense(3, name="head")(layers.Dense(16, "relu", name="fc")(hidden)))


def translator(library):
    layers = library.layers
    source, target = (library.Input((9,), dtype="int32", name=name) for name in ("source", "target"))
    embedded = layers.Embedding(40, 12, name="source_words")(source)
    encoded, *state = layers.LSTM(12, return_sequences=True, return_state=True, name="encoder")(embedded)
    embedded = layers.Embedding(30, 12, name="target_words")(target)
    decoded = layers.LSTM(12, return_sequences=True, name="decoder")(embedded, initial_state=state)
    joined = layers.Concatenate(name="join")([decoded, layers.Attention(name="attend")([decoded, encoded])])
    hidden = layers.Dense(24, "tanh", name="mix")(joined)
    return library.Model([source, target], layers.Dense(30, "softmax", name="head")(hidden))


def encoder(library, hidden, width, norm_first):
    """BERT's blocks or, with the norms first, a vision transformer's."""
    layers = library.layers
    for block in range(4):
        for part in ("attention", "mlp"):
            norm = layers.LayerNormalization(epsilon=1e-6, name=f"{part}{block}_norm")
            inner = norm(hidden) if norm_first else hidden
            if part == "attention":
                inner = layers.MultiHeadAttention(4, width // 4, name=f"attention{block}")(inner, inner)
            else:
                inner = layers.Dense(2 * width, "gelu", name=f"mlp{block}_up")(inner)
                inner = layers.Dense(width, name=f"mlp{block}_down")(inner)
            hidden = layers.Add(name=f"{part}{block}_add")([hidden, layers.Dropout(0.1)(inner)])
            hidden = hidden if norm_first else norm(hidden)
    return layers.Dense(5, name="head")(layers.GlobalAveragePooling1D(name="pool")(hidden))


def bert(library):
    layers = library.layers
    ids, segments = (library.Input((10,), dtype="int32", name=name) for name in ("token_ids", "segment_ids"))
    parts = [layers.Embedding(100, 32, name="tokens")(ids), layers.Embedding(2, 32, name="segments")(segments)]
    hidden = layers.LayerNormalization(epsilon=1e-12, name="embedding_norm")(layers.Add(name="embedded")(parts))
    return library.Model([ids, segments], encoder(library, hidden, 32, norm_first=False))


def vision_transformer(library):
    x = library.Input((32, 32, 3))
    patches = library.layers.Reshape((16, 32))(library.layers.Conv2D(32, 8, 8, name="patches")(x))
    return library.Model(x, encoder(library, patches, 32, norm_first=True))


ARCHITECTURES = {
    "LeNet": lenet,
    "ResNet50": application("ResNet50"),
    "ResNet50V2": application("ResNet50V2"),
    "MobileNetV2": application("MobileNetV2", alpha=0.35),
    "DenseNet121": application("DenseNet121"),
    "EfficientNetB0": application("EfficientNetB0"),
    "InceptionV3": application("InceptionV3", side=107),
    "LSTM classifier": text_classifier,
    "LSTM translator": translator,
    "BERT": bert,
    "ViT": vision_transformer,
}


def example(model, rows):
    random = np.random.default_rng(1)
    return [
        random.integers(0, 2, (rows, *x.shape[1:])) if "int" in x.dtype else random.normal(0, 3, (rows, *x.shape[1:]))
        for x in model.inputs
    ]


@functools.lru_cache(1)
def reference(architecture):
    """Every weight is random, and each batch norm has the statistics of what reaches it."""
    keras.utils.set_random_seed(0)
    model, random = ARCHITECTURES[architecture](keras), np.random.default_rng(0)
    for weight in model.trainable_weights:
        if weight.name in ("bias", "beta", "gamma"):
            weight.assign(random.normal(weight.name == "gamma", 0.2, weight.shape))
        elif weight.name == "embeddings":
            weight.assign(random.normal(0, 0.5, weight.shape))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(keras.tree.pack_sequence_as(model.input, example(model, 16)), training=True)
    return model


def names_in(model, architecture):
    """What a Keras 2 model calls each layer of the reference."""
    return {old.name: new.name for old, new in zip(reference(architecture).layers, model.layers, strict=True)}


def as_keras_file(model, folder):
    model.save(f"{folder}/model.keras")
    return f"{folder}/model.keras"


def as_saved_model(model, folder):
    with contextlib.redirect_stdout(io.StringIO()):
        model.export(f"{folder}/exported")
    return f"{folder}/exported"


def as_frozen_graph(model, folder):
    specs = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs]
    function = tf.function(lambda *inputs: model(list(inputs) if len(inputs) > 1 else inputs[0], training=False))
    graph = convert_variables_to_constants_v2(function.get_concrete_function(*specs)).graph
    return tf.io.write_graph(graph.as_graph_def(), folder, "frozen.pb", as_text=False)


def as_subclassed(model, _):
    class Wrapper(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = model

        def call(self, inputs):
            return self.inner(inputs)

    return Wrapper()


def written_by_keras_3(write):
    return lambda architecture, folder: (write(reference(architecture), folder), {})


def keras_2_h5(architecture, folder):
    model = ARCHITECTURES[architecture](tf_keras)
    model.set_weights(reference(architecture).get_weights())
    model.save(f"{folder}/model.h5")
    return f"{folder}/model.h5", names_in(model, architecture)


def tf1_checkpoint(architecture, folder):
    values = reference(architecture).get_weights()
    with tf.Graph().as_default(), v1.Session() as session:
        model = ARCHITECTURES[architecture](tf_keras)
        for weight, value in zip(model.weights, values, strict=True):
            session.run(weight.initializer, {weight.initializer.inputs[1]: value})
        return v1.train.Saver(model.weights).save(session, f"{folder}/model.ckpt"), names_in(model, architecture)


REFERENCE_FORMS = {
    "Keras 3 file": written_by_keras_3(as_keras_file),
    "SavedModel": written_by_keras_3(as_saved_model),
    "frozen graph": written_by_keras_3(as_frozen_graph),
    "Keras 2 .h5": keras_2_h5,
    "TF1 checkpoint": tf1_checkpoint,
}
PORT_FORMS = {"live": lambda model, _: model, "subclassed": as_subclassed}
