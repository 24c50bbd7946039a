"""The files that a live model's layers keep in a `.keras` archive, such as their vocabularies."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Files = dict[str, bytes]
"""One object's assets, by file name."""


def assets_of(thing: Any) -> Files:
    if not hasattr(thing, "save_assets"):
        return {}
    with tempfile.TemporaryDirectory(prefix="tfinspect-") as folder:
        thing.save_assets(folder)
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def load_assets(thing: Any, files: Mapping[str, bytes]) -> None:
    with tempfile.TemporaryDirectory(prefix="tfinspect-") as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        thing.load_assets(folder)
