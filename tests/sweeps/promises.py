"""Try one model and one format beside the stock loader, and say which promises are broken.

1. An unchanged model with its own file is `right` whenever the stock loader loads it correctly.
2. There, `restore` and `fix` leave exactly the state that the stock loader does.
3. `fails` is said exactly when the stock loader raises.
4. Nothing saved is dropped unmentioned, and `verify` passes only a model that was loaded.
"""

import logging
import os
import sys
import warnings
from contextlib import contextmanager

import numpy as np

import tfinspect
from tests.sweeps.catalog import is_keras_3

CANNOT_SAVE = "the library cannot save it"


def formats_of(library):
    """`objects` is `tf.train.Checkpoint`, and `ckpt` is Keras 2's own use of it."""
    if not is_keras_3(library):
        return ("weights.h5", "keras", "h5", "whole.h5", "ckpt", "objects")
    on_tensorflow = library.backend.backend() == "tensorflow"
    return ("weights.h5", "keras", "whole.h5", "weights.json", *(["objects"] if on_tensorflow else []))


@contextmanager
def quietly():
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def array(value):
    if hasattr(value, "detach"):
        value = sys.modules["keras"].ops.convert_to_numpy(value)
    return np.array(value.numpy() if hasattr(value, "numpy") else value)


def randomize(model, seed=0):
    """Small positive values suit variances and scales too."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        dtype = str(getattr(getattr(weight, "dtype", ""), "name", getattr(weight, "dtype", "")))
        if hasattr(weight, "assign") and "float" in dtype and "g_idx" not in weight.name:
            present = array(weight)
            signs = 1 if present.ndim < 2 or "scale" in weight.name else random.choice([-1, 1], present.shape)
            spread = max(1, np.prod(present.shape[:-1])) ** -0.5
            weight.assign(np.asarray(random.uniform(0.2, 1, present.shape) * signs * spread).astype(present.dtype))
    for layer in model._flatten_layers():
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def optimizer_state(model):
    optimizer = getattr(model, "optimizer", None)
    if optimizer is None:
        return []
    variables = optimizer.variables
    return list(variables if isinstance(variables, list) else variables())


def outputs(model, x):
    result = model(x, training=False)  # else a PyTorch module updates its statistics
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, list | tuple) else [result]
    return [array(each) for each in parts]


def state(model, x):
    weights = [array(each) for each in model.weights if hasattr(each, "assign")]
    return [*weights, *map(array, optimizer_state(model)), *outputs(model, x)]


def same(first, second):
    return len(first) == len(second) and all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


def agree(model, saved, x):
    """Whether the outputs are the saved model's. Folding adapters into a quantized kernel rounds it."""
    adapted = [layer for layer in saved._flatten_layers() if getattr(layer, "lora_enabled", False)]
    is_rounded = any(layer.quantization_mode for layer in adapted)
    pairs = [(a.astype(float), b.astype(float)) for a, b in zip(outputs(model, x), outputs(saved, x), strict=True)]
    tolerance = 0.3 if is_rounded else 1e-4
    return all(np.allclose(a, b, atol=tolerance * np.abs(b).max(), rtol=0) for a, b in pairs)


def train(model, x, steps=1):
    for _ in range(steps if getattr(model, "optimizer", None) else 0):
        model.train_on_batch(x, np.full((len(x), 2), 0.01, "float32"))
    return model


def as_target(model, form):
    return sys.modules["tensorflow"].train.Checkpoint(model=model) if form == "objects" else model


def save(model, form, folder):
    path = os.path.join(folder, f"saved.{form}")
    if form == "objects":
        return as_target(model, form).write(path)
    if form == "weights.json":
        largest = max(array(each).nbytes for each in (*model.weights, *optimizer_state(model)))
        model.save_weights(path, max_shard_size=3 * largest / 1024**3)
    else:
        (model.save if form in ("keras", "whole.h5") else model.save_weights)(path)
    return path


def stock_load(model, form, path):
    """What the stock loader raises, if anything."""
    try:
        status = as_target(model, form).read(path) if form == "objects" else model.load_weights(path)
    except Exception as error:
        return error
    if status:
        status.expect_partial()
    return None


def repair_path(form, folder):
    return os.path.join(folder, "repaired." + {"weights.json": "weights.h5", "whole.h5": "h5"}.get(form, form))


def try_unchanged(recipe, form, folder, warm=False):
    """Returns what the stock loader did, and the broken promises. `warm` models have taken a step before they load."""
    x = recipe.x

    def fresh():
        return train(randomize(recipe.build(), seed=1), x, steps=int(warm))

    with quietly():
        saved = train(randomize(recipe.build()), x, steps=3)
        try:
            path = save(saved, form, folder)
        except Exception:
            return CANNOT_SAVE, []
        stock, model = fresh(), fresh()
        error = stock_load(stock, form, path)
        before = state(model, x)
        report = tfinspect.check(path, as_target(model, form))
        broken = [] if same(before, state(model, x)) else ["check changed the model"]
        if (report.verdict == "fails") != (error is not None):
            broken.append(f"3: {report.outcome} The stock loader: {error!r:.200}")
        if error is not None:
            return "fails", broken
        if not agree(stock, saved, x):
            return "wrong", broken + (["the stock load is wrong, and called right"] if report else [])
        if form in ("keras", "whole.h5") and not (imitated := tfinspect.check(path, path)):
            broken.append(f"1: with its own file as the model, {imitated}")
        if not report:
            return "right", [*broken, f"1: {report}"]
        return "right", broken + _compare_loads(x, form, path, stock, model, fresh(), repair_path(form, folder))


def _compare_loads(x, form, path, stock, restored, loaded, out):
    broken = []
    if tfinspect.verify(path, as_target(restored, form)):
        broken.append("4: verify passes a model that was not loaded")
    before = state(loaded, x)
    repaired = tfinspect.fix(path, as_target(loaded, form), out, overwrite=True)
    if not same(before, state(loaded, x)):
        broken.append("fix changed the model")
    if not repaired.tried:
        broken.append("the real loader did not try the repair")
    if lost := _unmentioned(path, repaired):
        broken.append(f"4: fix drops {lost} unmentioned")
    if error := stock_load(loaded, form, repaired.path):
        return [*broken, f"2: the repair does not load: {error!r:.200}"]
    tfinspect.restore(path, as_target(restored, form))
    for name, model in (("the stock load", stock), ("restore", restored)):
        if not (verification := tfinspect.verify(path, as_target(model, form))):
            broken.append(f"4: after {name}, {verification}")
    for moment in ("after loading", "after the next step"):
        expected = state(stock, x)
        broken += [
            f"2: {name} differs {moment}"
            for name, model in (("restore", restored), ("fix", loaded))
            if not same(state(model, x), expected)
        ]
        for model in (stock, restored, loaded):
            train(model, x)
    return broken


def _unmentioned(path, repaired):
    """The saved tensors that are neither in the repair nor listed as dropped."""
    source, result = tfinspect.open(path), tfinspect.open(repaired.path)
    written = {result[key].astype(source_type).tobytes() for key in result for source_type in _types(result[key])}
    lost = [key for key in source if key not in repaired.dropped and source[key].dtype.kind != "O"]
    return [key for key in lost if source[key].tobytes() not in written and "metrics/" not in key]


def _types(value):
    return [value.dtype] if value.dtype != np.float32 else [np.float32, "bfloat16"]


def try_insertion(recipe, form, out_form, folder):
    """Insert a layer that changes no output. `restore` and `fix` must then give the saved model's outputs."""
    x = recipe.x
    with quietly():
        saved = randomize(recipe.build(named=True))
        try:
            path = save(saved, form, folder)
        except Exception:
            return CANNOT_SAVE, []
        if not _is_saved_whole(saved, recipe.build(named=True), form, path):
            return CANNOT_SAVE, []
        restored, loaded = (recipe.build(named=True, inserted=True) for _ in range(2))
        tfinspect.restore(path, as_target(restored, form), new="*inserted/*")
        verification = tfinspect.verify(path, as_target(restored, form), new="*inserted/*")
        out = repair_path(out_form, folder)
        repaired = tfinspect.fix(path, as_target(loaded, out_form), out, new="*inserted/*")
        error = stock_load(loaded, out_form, repaired.path)
        broken = [] if verification else [f"4: {verification}"]
        broken += [f"the repair does not load: {error!r:.200}"] if error else []
        if not agree(restored, saved, x):
            broken.append("restore gives other outputs")
        if not agree(loaded, saved, x) and not any("finalize_state" in note for note in repaired.notes):
            broken.append("fix gives other outputs")
        return "edited", broken


def _is_saved_whole(saved, model, form, path):
    report = tfinspect.check(path, as_target(model, form))
    return not any(cause.kind == "untracked" for cause in report.causes)


def slots_by_name(model):
    """Each under its layer's name and what follows, which an edit does not change."""
    slots, names = {}, [layer.name for layer in model.layers]
    for variable in optimizer_state(model):
        words = variable.name.partition(":")[0].replace("/", "_").split("_")
        layer = next((number for number, word in enumerate(words) if word in names), None)
        if layer is not None:
            kind = words[layer - 1] if "/" in variable.name else ""  # Keras 2 puts it in front
            slots.setdefault((kind, *words[layer:]), []).append(array(variable))
    return slots


def try_optimizer_edit(recipe, names, form, folder):
    """Load into the hidden layers `names` what was trained as `abc`. Returns how many slots were carried over.

    A slot must hold its own saved values or its initial ones, and a weight's slots that are lost must be mentioned.
    """
    x, new = recipe.x, [f"*{name}/*" for name in names if name not in "abc"]
    with quietly():
        saved = train(randomize(recipe.build()), x, steps=3)
        try:
            path = save(saved, form, folder)
        except Exception:
            return CANNOT_SAVE, []
        model = train(recipe.build(names), x)
        before, wanted = slots_by_name(model), slots_by_name(saved)
        try:
            report = tfinspect.restore(path, as_target(model, form), new=new)
        except tfinspect.RefusedError:
            return "refused", []
        after = slots_by_name(model)
        carried = [name for name in after if name in wanted and same(after[name], wanted[name])]
        kept = [name for name in after if name not in carried and same(after[name], before[name])]
        broken = [f"{name} holds another's values" for name in after if name not in carried and name not in kept]
        is_whole = wanted.keys().isdisjoint(kept)
        stored = {value.tobytes() for value in tfinspect.open(path).values()}
        is_lost = any(wanted[name][0].tobytes() in stored for name in kept if name in wanted)
        if is_lost and not any("optimizer" in note for note in report.notes):
            broken.append("4: slots are dropped unmentioned")
        return "carried" if is_whole else "left", broken
