"""A vocabulary belongs with the weights that were trained on it.

A `.keras` file holds each adapted lookup layer's vocabulary as an asset, which `load_model` reads and `load_weights`
does not. Saved embeddings under the model's own vocabulary would give each word another's vector.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tfinspect.frameworks.keras.keras_model import KerasModel, configured_layers
from tfinspect.frameworks.keras.layouts import prefixes
from tfinspect.model.walks import reachable

Assets = Mapping[str, Mapping[str, bytes]]
"""For each object's path, its files by name."""

_FOLDER, _VOCABULARY = "assets/", "vocabulary.txt"


class Replacement(NamedTuple):
    layer: str
    path: str  # of the model's object
    files: Mapping[str, bytes]  # the saved ones


class _Owner(NamedTuple):
    path: str
    layer: str  # the name of the layer that it is, or is inside
    inner: str  # the rest of its path
    fed: set[str]  # the main weights of the nearest layers that its results reach


def assets_in(members: Mapping[str, bytes]) -> Assets:
    assets: dict[str, dict[str, bytes]] = defaultdict(dict)
    for member, data in members.items():
        if member.startswith(_FOLDER):
            path, _, name = member.removeprefix(_FOLDER).rpartition("/")
            assets[path][name] = data
    return assets


def as_members(replacement: Replacement) -> dict[str, bytes]:
    return {f"{_FOLDER}{replacement.path}/{name}": data for name, data in replacement.files.items()}


def note_vocabularies(model: KerasModel, assets: Assets) -> None:
    """Tell the wiring's lookups their words. One with weights of its own, for `tf_idf`, is only ever replaced."""
    steps = model.model.wiring.steps if model.model.wiring else ()
    words = {
        _owner(model, path).layer: tuple(files[_VOCABULARY].decode(errors="replace").split("\n"))
        for path, files in assets.items()
        if _VOCABULARY in files
    }
    for step in steps:
        if step.layer in words and not step.weights:
            step.vocabulary, step.has_asset = words[step.layer], True


def replacements(
    model: KerasModel, own: Assets, saved: KerasModel, stored: Assets, pairs: Mapping[str, str]
) -> list[Replacement]:
    """The model's assets that differ from those that the saved weights in `pairs` were trained with."""
    saved_owners = [_owner(saved, path) for path in stored]
    found = []
    for owner in (_owner(model, path) for path in own):
        sources = {pairs[name] for name in owner.fed if name in pairs}
        options = [other for other in saved_owners if other.inner == owner.inner and other.fed & sources]
        named = [other for other in options if other.layer == owner.layer]
        placed = [other for other in options if other.path == owner.path]
        for other in (options if len(options) == 1 else named or placed)[:1]:
            files = {name: data for name, data in stored[other.path].items() if name in own[owner.path]}
            if any(own[owner.path][name] != data for name, data in files.items()):
                found.append(Replacement(owner.layer, owner.path, files))
    return found


def _owner(model: KerasModel, path: str) -> _Owner:
    configured = configured_layers(model.config)
    outer = next((each for each in reversed(prefixes(path)) if each in configured), path)
    name = configured[outer].name if outer in configured else path
    wiring = model.model.wiring
    if wiring is None or outer not in configured:
        return _Owner(path, name, "", set(model.model.variables))
    start = [user for index, step in enumerate(wiring.steps) if step.layer == name for user in wiring.consumers[index]]
    reached = (wiring.steps[index] for index in reachable(start, wiring.until_weights))
    fed = {step.weights[0][1] for step in reached if step.weights}
    return _Owner(path, name, path.removeprefix(outer), fed)
