"""Edits to models that others wrote: `keras.applications`, and slim's residual nets. Values play no part here."""

import copy
import json
import random
import sys
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property

import keras
import tensorflow as tf

import tfinspect
from tests.generator.judge import Truth, score
from tests.generator.specs import Pair, rank_the_truth

v1 = tf.compat.v1
APPLICATIONS = (
    "ResNet50 ResNet50V2 MobileNet MobileNetV2 MobileNetV3Small EfficientNetB0 Xception InceptionV3 DenseNet121 VGG16"
).split()
FAMILIES = [*APPLICATIONS, "resnet_v1", "resnet_v2"]
EDITS = ("remove", "insert_alike", "insert", "new_head")


@dataclass(frozen=True)
class Segment:
    """The layers between two tensors that all of the model's data passes through."""

    id: str
    layers: str  # their configs as JSON, each named by its number; `in` is what feeds the segment
    keeps_size: bool

    @cached_property
    def look(self):
        configs = json.loads(self.layers)
        for config in configs:
            config["config"].pop("rate", None)  # stochastic depth grows from block to block
        return json.dumps(configs)


def _rename(data, names):
    """A layer's config without shapes, and with other names for the layers that it calls."""
    if isinstance(data, list | tuple):
        return [_rename(item, names) for item in data]
    if not isinstance(data, dict):
        return data
    if "keras_history" in data:
        return {"shape": [], "dtype": "float32", "keras_history": [names[data["keras_history"][0]], 0, 0]}
    kept = {key: item for key, item in data.items() if key not in ("build_config", "shared_object_id")}
    return {key: "zeros" if key.endswith("_initializer") else _rename(item, names) for key, item in kept.items()}


def _segment(identity, configs, source, keeps_size):
    names = {source: "in"} | {config["name"]: str(number) for number, config in enumerate(configs)}
    renamed = _rename(configs, names)
    for config in renamed:
        config["name"] = config["config"]["name"] = names[config["name"]]
    return Segment(identity, json.dumps(renamed), keeps_size)


def _sources(data):
    if isinstance(data, dict) and "keras_history" in data:
        return [data["keras_history"][0]]
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list | tuple) else ()
    return [name for item in items for name in _sources(item)]


@cache
def segments_of(application):
    model = getattr(keras.applications, application)(weights=None, include_top=False, input_shape=(96, 96, 3))
    first, *configs = model.get_config()["layers"]
    shapes = {operation.name: operation.output.shape for operation in model.operations}
    last_use = {name: number for number, config in enumerate(configs) for name in _sources(config["inbound_nodes"])}
    ends, needed_until = [], last_use[first["name"]]
    for number, config in enumerate(configs):
        if needed_until <= number:
            ends.append(number + 1)
        needed_until = max(needed_until, last_use.get(config["name"], 0))
    segments, start, source = [], 0, first["name"]
    for end, next_end in zip(ends, [*ends[1:], None], strict=True):
        if next_end is None or any("Conv" in config["class_name"] for config in configs[end:next_end]):
            last = configs[end - 1]
            axes = slice(-1 if last["class_name"] == "Concatenate" else None)
            keeps_size = shapes[source][axes] == shapes[last["name"]][axes]
            segments.append(_segment(f"b{len(segments)}", configs[start:end], source, keeps_size))
            start, source = end, last["name"]
    return tuple(segments), shapes[source][-1]


def _plain(identity, *layers):
    configs = [keras.saving.serialize_keras_object(layer) | {"name": layer.name} for layer in layers]
    for config, source in zip(configs, ["in", *(layer.name for layer in layers)], strict=False):
        tensor = {"class_name": "__keras_tensor__", "config": {"keras_history": [source, 0, 0]}}
        config["inbound_nodes"] = [{"args": [tensor], "kwargs": {}}]
    return _segment(identity, configs, "in", keeps_size=False)


def _head(classes):
    return _plain("head", keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(classes))


def _edited(segments, edit, rng):
    segments = list(segments)
    place = rng.choice([number for number, segment in enumerate(segments) if segment.keeps_size and number])
    if edit == "remove":
        del segments[place]
    elif edit == "insert_alike":
        segments.insert(place + 1, replace(segments[place], id="copy"))
    elif edit == "insert":
        segments.insert(place, _plain("new", keras.layers.DepthwiseConv2D(3, padding="same", activation="tanh")))
    else:
        segments[-1] = _head(7)
    return segments


def _build(segments, has_names):
    """The model, and the identity of each layer by its name."""
    first = keras.saving.serialize_keras_object(keras.layers.InputLayer((96, 96, 3), name="x"))
    configs, source, identities, made = [first | {"name": "x", "inbound_nodes": []}], "x", {}, Counter()
    for segment in segments:
        names = {"in": source}
        for config in json.loads(segment.layers):
            kind = keras.src.utils.naming.to_snake_case(config["class_name"])
            made[kind] += 1
            source = f"{segment.id}-{config['name']}" if has_names else f"{kind}_{made[kind]}"
            names[config["name"]], identities[source] = source, f"{segment.id}/{config['name']}"
            configs.append(_rename(config, names) | {"name": source})
            configs[-1]["config"]["name"] = source
    ends = {"input_layers": ["x", 0, 0], "output_layers": [source, 0, 0]}
    return keras.Model.from_config(copy.deepcopy({"name": "model", "layers": configs, **ends})), identities


def _application(seed, family, edits, rng, folder):
    saved = model = [*segments_of(family)[0], _head(10)]
    for edit in edits:
        model = _edited(model, edit, rng)
    has_names = rng.random() < 0.25
    shortest, decidable = rank_the_truth(saved, model, _segment_differences)
    pair = Pair(seed, family, edits, None, None, has_names or shortest, has_names or decidable)
    sides = []
    for name, segments in (("saved", saved), ("model", model)):
        built, identities = _build(segments, has_names)
        built.save(f"{folder}/{name}.keras")
        weights = ((layer, weight) for layer in built.layers for weight in layer.weights)
        sides.append({f"{a.name}/{b.name}": (f"{identities[a.name]}/{b.name}", tuple(b.shape)) for a, b in weights})
    keys = {entry.name: entry.key for entry in tfinspect.ls(f"{folder}/saved.keras").tensors}
    truth = Truth({keys[name]: what for name, what in sides[0].items()}, sides[1])
    return pair, truth, f"{folder}/saved.keras", f"{folder}/model.keras"


def _segment_differences(old, new):
    if old.look == new.look:
        return 0
    return 1 if old.id == new.id == "head" else None


def slim_nets():
    """tf-slim looks for Keras 2's old layers where they no longer are."""
    from tf_keras.src import legacy_tf_layers
    from tf_keras.src.legacy_tf_layers import normalization

    sys.modules["tf_keras.legacy_tf_layers"] = legacy_tf_layers
    sys.modules["tf_keras.legacy_tf_layers.normalization"] = normalization
    from tf_slim.nets import resnet_v1, resnet_v2

    return {"resnet_v1": resnet_v1, "resnet_v2": resnet_v2}


def save_slim_resnet(family, units, classes, prefix, is_training=False):
    """Returns the shape of each variable."""
    import tf_slim

    module = slim_nets()[family]
    blocks = [
        getattr(module, f"{family}_block")(f"block{number + 1}", 4 << number, count, 1 if number == 2 else 2)
        for number, count in enumerate(units)
    ]
    with tf.Graph().as_default(), v1.Session() as session, warnings.catch_warnings(action="ignore"):
        with tf_slim.arg_scope(module.resnet_arg_scope()):
            x = v1.placeholder(tf.float32, [None, 32, 32, 3], "x")
            getattr(module, family)(x, blocks, classes, is_training=is_training, scope="net")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, prefix)
        return {each.op.name: tuple(each.shape) for each in v1.global_variables()}


def _slim(seed, family, edits, rng, folder):
    """slim names every layer, and a deeper or shallower net keeps the units that have the same names."""
    before = [rng.randint(2, 3) for _ in range(3)]
    after = list(before)
    for edit in edits:
        after[rng.randrange(3)] += {"remove": -1, "new_head": 0}.get(edit, 1)
    is_training, classes = rng.random() < 0.5, 7 if "new_head" in edits else 10
    saved = save_slim_resnet(family, before, 10, f"{folder}/saved", is_training)
    model = save_slim_resnet(family, after, classes, f"{folder}/model", is_training)
    truth = Truth(*({name: (name, shape) for name, shape in side.items()} for side in (saved, model)))
    return Pair(seed, family, edits, None, None, True, True), truth, f"{folder}/saved", f"{folder}/model.meta"


def write_case(seed, folder):
    rng, family = random.Random(seed), FAMILIES[seed % len(FAMILIES)]
    edits = tuple(rng.sample(EDITS, rng.choice([1, 1, 2])))
    return (_application if family in APPLICATIONS else _slim)(seed, family, edits, rng, folder)


def judge_seed(seed, folder):
    pair, truth, checkpoint, model = write_case(seed, folder)
    report = tfinspect.check(checkpoint, model, verify=False)
    return score(pair, truth, report, stock=None, repaired=lambda: None)
