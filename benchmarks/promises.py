"""Count how often an unchanged model is judged and loaded just as by the stock loader, on models that others wrote.

    python -m benchmarks.promises [--keras-2] [layers] [optimizers] [applications] [backbones]

Layers are tried in every format, and so is each optimizer by itself and with all its options. Single options take the
formats in turn, and applications the usual one for weights.
"""

import argparse
import importlib
import os
import tempfile
from collections import Counter

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from tests.sweeps import backbones, catalog, promises


def layers(library):
    for name in catalog.may_have_weights(library):
        for kind, recipe in catalog.layer_recipes(library, name).items():
            for form in promises.formats_of(library):
                yield f"{name}, {kind}", recipe, form, False


def optimizers(library):
    formats = promises.formats_of(library)
    for number, (name, make) in enumerate(catalog.optimizer_makers(library).items()):
        recipe, in_turn = catalog.optimizer_recipe(library, make), formats[number % len(formats)]
        is_main = "(" not in name or name.endswith("(all)")
        for form in formats if is_main else [in_turn]:
            yield name, recipe, form, True
        if is_main or name.endswith("(loss scale)"):
            yield f"{name}, not built", recipe, in_turn, False


def applications(library):
    form = "weights.h5" if catalog.is_keras_3(library) else "h5"
    for name in backbones.application_names(library):
        yield name, backbones.application_recipe(library, name), form, False


def hub_backbones(library):
    for name in backbones.BACKBONES:
        for form in ("weights.h5", "keras"):
            yield name, backbones.backbone_recipe(name), form, False


SETS = {"layers": layers, "optimizers": optimizers, "applications": applications, "backbones": hub_backbones}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--keras-2", action="store_true")
    arguments = parser.parse_args()
    library = importlib.import_module("tf_keras" if arguments.keras_2 else "keras")
    where = f"Keras {library.__version__[0]}, {library.backend.backend()}"
    print("| library | set | models | trials | stock load right | wrong | fails | cannot be saved | promises broken |")
    for chosen in arguments.sets:
        outcomes, models, broken_trials = Counter(), set(), 0
        for name, recipe, form, is_warm in SETS[chosen](library):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    outcome, broken = promises.try_unchanged(recipe, form, folder, is_warm)
                except Exception as error:  # counted, never left out
                    outcome, broken = "crashed", [repr(error)]
            library.backend.clear_session(**({"free_memory": False} if catalog.is_keras_3(library) else {}))
            outcomes[outcome] += 1
            models.add(name.removesuffix(", not built"))
            if broken:
                broken_trials += 1
                print(f"broken: {name} in {form}: {' '.join(' '.join(broken).split())[:300]}", flush=True)
        stock = [outcomes[each] for each in ("right", "wrong", "fails", promises.CANNOT_SAVE)]
        cells = [where, chosen, len(models), outcomes.total(), *stock, broken_trials]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
