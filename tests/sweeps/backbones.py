"""Whole networks that others wrote: `keras.applications`, and keras-hub's backbones at a tiny size."""

import importlib
import inspect
from functools import partial

import numpy as np

from tests.sweeps.catalog import Recipe

# What a backbone's required argument gets, by its name.
SIZES = {
    **dict.fromkeys(["vocabulary_size", "vocab_size"], 20),
    **dict.fromkeys(["num_layers", "num_heads", "num_query_heads", "num_groups", "num_experts"], 2),
    **dict.fromkeys(["hidden_dim", "embedding_dim", "model_dim"], 16),
    **dict.fromkeys(["intermediate_dim", "mlp_dim"], 24),
    **dict.fromkeys(["head_dim", "patch_size"], 4),
    **dict.fromkeys(["num_key_value_heads", "num_inner_repetitions"], 1),
    "num_attention_heads": 2,
    "image_shape": (8, 8, 3),
}
BACKBONES = (
    "Albert Bart Bert Bloom DebertaV3 DistilBert Electra FNet Falcon GPT2 GPTNeoX Gemma Llama Llama3 Mistral Mixtral "
    "OPT Phi3 Qwen Roberta T5 ViT XLMRoberta"
).split()


def keras_hub():
    """Version 0.32 looks for two functions where Keras 3.15 had them."""
    backend = importlib.import_module("keras.src.backend")
    for name in ("get_keras_mask", "set_keras_mask"):
        if not hasattr(backend, name):
            setattr(backend, name, getattr(importlib.import_module("keras.src.backend.common.masking"), name))
    return importlib.import_module("keras_hub")


def backbone_recipe(name):
    backbone = getattr(keras_hub().models, f"{name}Backbone")
    parameters = list(inspect.signature(backbone.__init__).parameters.values())[1:]
    required = [each.name for each in parameters if each.default is each.empty and each.kind is not each.VAR_KEYWORD]
    build = partial(backbone, **{each: SIZES[each] for each in required})
    inputs = build().input
    if not isinstance(inputs, dict):
        return Recipe(build, np.random.default_rng(0).normal(size=(2, *SIZES["image_shape"])).astype("float32"))
    tokens = np.arange(1, 11, dtype="int32").reshape(2, 5)
    return Recipe(build, {key: tokens if "token" in key else np.ones_like(tokens) for key in inputs})


def application_names(library):
    return [name for name, each in vars(library.applications).items() if name[0].isupper() and inspect.isfunction(each)]


def application_recipe(library, name):
    shape = (96, 96, 3)
    build = partial(getattr(library.applications, name), weights=None, include_top=False, input_shape=shape)
    return Recipe(build, np.random.default_rng(0).uniform(size=(1, *shape)).astype("float32"))
