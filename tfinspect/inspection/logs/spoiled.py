"""A run's checkpoints that hold NaN, and the last one that does not."""

import os
from collections.abc import Iterator, Sequence

from tfinspect.formats import storage
from tfinspect.formats.stores import open_store
from tfinspect.model import dtypes
from tfinspect.model.errors import Error
from tfinspect.model.findings import Problem
from tfinspect.model.words import count, some
from tfinspect.restoring.nan_watch import NanWatch

_FIRST_LOOK = 1 << 26  # bytes; NaN spreads to every trained tensor within a step, so the smallest show it


def spoiled_checkpoints(run: str, folder: str, names: Sequence[str]) -> Iterator[Problem]:
    """`names` are in the order of training."""
    if storage.is_url(folder) or not (keys := _keys_with_nan(os.path.join(folder, names[-1]), _FIRST_LOOK)):
        return
    clean = next((name for name in names[-2::-1] if _keys_with_nan(os.path.join(folder, name)) == []), None)
    text = f"The latest checkpoint, {names[-1]}, holds NaN in {count(len(keys), 'tensor')}: {some(keys, 2)}."
    if clean is None:
        yield Problem("nan_checkpoint", run, f"{text} No earlier one is clean.", "Find the cause, and train again.")
    else:
        cure = f"Resume from {os.path.join(folder, clean)}, with a lower learning rate or clipped gradients."
        yield Problem("nan_checkpoint", run, f"{text} The last clean one is {clean}.", cure)


def _keys_with_nan(path: str, most_bytes: int | None = None) -> list[str] | None:
    """None if it cannot be read."""
    watch, keys, total = NanWatch(), [], 0
    try:
        store = open_store(path)
        for key in sorted(store, key=lambda key: store.infos[key].nbytes):
            total += store.infos[key].nbytes
            if dtypes.is_float(store.infos[key].dtype) and (most_bytes is None or total <= most_bytes):
                keys.append(key)
        damage = store.verify(keys, watch.see)
    except Error:
        return None
    return None if damage and not watch.keys else list(watch.keys)
