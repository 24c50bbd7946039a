"""Spread reading over a few threads, with a progress bar."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from tfinspect.inspection.progress import progress_bar

_THREADS = min(4, os.cpu_count() or 1)  # numpy and file reads release the GIL, and more would only contend for it
_LARGE = 1 << 18  # smaller items are all interpreter work, which threads slow down
_REUSED_BYTES = 1 << 24  # once glibc has freed a block this large, it reuses smaller ones instead of remapping them
_LONG_WORK = 200_000_000


def work_through[Item, Result](
    label: str, items: Sequence[Item], size: Callable[[Item], int], work: Callable[[Item], Result]
) -> list[Result]:
    """The results, in the items' order. `size` is an item's bytes."""
    sizes = list(map(size, items))
    bytes(_REUSED_BYTES)
    pool = ThreadPoolExecutor(_THREADS)
    with progress_bar(label, sum(sizes), wanted=sum(sizes) + 100_000 * len(items) > _LONG_WORK) as advance:
        try:
            started = [
                pool.submit(copy_context().run, work, item) if nbytes >= _LARGE else None
                for item, nbytes in zip(items, sizes, strict=True)
            ]
            results = []
            for item, nbytes, future in zip(items, sizes, started, strict=True):
                results.append(future.result() if future else work(item))
                advance(nbytes)
        finally:
            pool.shutdown(cancel_futures=True)
    return results
