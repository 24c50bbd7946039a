"""The four promises on a sample of the installed Keras: every layer, optimizer and option in one format each.

This module runs on any backend. `python -m benchmarks.promises` tries every format.
"""

import importlib
import importlib.util
import random
import zlib

import pytest

from tests.sweeps import backbones, catalog, promises

NAMES = ["keras", *(["tf_keras"] if importlib.util.find_spec("tf_keras") else [])]
LIBRARIES = [importlib.import_module(name) for name in NAMES]
LAYERS = [(library, name) for library in LIBRARIES for name in catalog.may_have_weights(library)]
OPTIMIZERS = [(library, name) for library in LIBRARIES for name in catalog.optimizer_makers(library)]
PLAIN_OPTIMIZERS = [(library, name) for library, name in OPTIMIZERS if "(" not in name or name.endswith("(all)")]


def label(value):
    return getattr(value, "__name__", value)


def drawn(options, *seed):
    """The same choice on every run."""
    return options[zlib.crc32(str(seed).encode()) % len(options)]


@pytest.mark.parametrize(("library", "name"), LAYERS, ids=label)
def test_layer(library, name, tmp_path):
    random.seed(0)  # Keras draws its initializers' seeds from this
    recipes = catalog.layer_recipes(library, name)
    is_exempt = name in catalog.EXEMPT or (name in catalog.BROKEN_IN_KERAS_2 and not catalog.is_keras_3(library))
    assert recipes or is_exempt, f"{name} may have weights, and no recipe builds it"
    for kind in (each for each in recipes if each not in ("frozen", "bfloat16") or drawn((0, 0, 1), name, each)):
        form = drawn(promises.formats_of(library), name, kind)
        (folder := tmp_path / kind).mkdir()
        assert promises.try_unchanged(recipes[kind], form, folder)[1] == [], (kind, form)


@pytest.mark.parametrize(("library", "name"), [each for each in OPTIMIZERS if drawn((1, 0, 0), each[1])], ids=label)
def test_optimizer(library, name, tmp_path):
    recipe = catalog.optimizer_recipe(library, catalog.optimizer_makers(library)[name])
    form, is_warm = drawn(promises.formats_of(library), name, "format"), drawn((True, True, False), name, "warm")
    assert promises.try_unchanged(recipe, form, tmp_path, is_warm)[1] == [], (form, is_warm)


@pytest.mark.parametrize(("library", "name"), PLAIN_OPTIMIZERS, ids=label)
def test_slots_follow_their_weights_past_an_insertion(library, name, tmp_path):
    recipe = catalog.optimizer_recipe(library, catalog.optimizer_makers(library)[name])
    form = "weights.h5" if catalog.is_keras_3(library) else "ckpt"
    assert promises.try_optimizer_edit(recipe, "axbc", form, tmp_path) == ("carried", [])


@pytest.mark.parametrize("names", ["bac", "ac"])
@pytest.mark.parametrize("name", ["Adam(all)", "RMSprop(loss scale)", "Nadam(use_ema)"])
@pytest.mark.parametrize("form", ["weights.h5", "keras"])
def test_slots_follow_their_weights_in_another_order(form, name, names, tmp_path):
    recipe = catalog.optimizer_recipe(LIBRARIES[0], catalog.optimizer_makers(LIBRARIES[0])[name])
    assert promises.try_optimizer_edit(recipe, names, form, tmp_path) == ("carried", [])


@pytest.mark.parametrize("name", ["Adafactor", "Muon"])
def test_slots_of_uneven_shapes_are_never_guessed(name, tmp_path):
    recipe = catalog.optimizer_recipe(LIBRARIES[0], catalog.optimizer_makers(LIBRARIES[0])[name])
    assert promises.try_optimizer_edit(recipe, "bac", "weights.h5", tmp_path) == ("refused", [])


@pytest.mark.parametrize("kind", ["lora", "int8", "int4+lora"])
@pytest.mark.parametrize(("form", "out"), [("weights.h5", "weights.h5"), ("keras", "h5"), ("whole.h5", "weights.h5")])
def test_layers_that_save_themselves_are_repaired_between_formats(kind, form, out, tmp_path):
    LIBRARIES[0].utils.set_random_seed(0)  # how far rounding to four bits moves the outputs depends on the kernel
    recipe = catalog.layer_recipes(LIBRARIES[0], "Dense")[kind]
    assert promises.try_insertion(recipe, form, out, tmp_path) == ("edited", [])


@pytest.mark.skipif(not importlib.util.find_spec("keras_hub"), reason="keras-hub is not installed")
@pytest.mark.parametrize("name", ["Llama", "T5", "Bart"])
def test_backbone(name, tmp_path):
    assert promises.try_unchanged(backbones.backbone_recipe(name), "weights.h5", tmp_path) == ("right", [])
