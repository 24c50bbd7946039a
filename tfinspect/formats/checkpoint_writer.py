"""Publish a whole checkpoint: data, index, graph and state file, read back before anyone can see it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tfinspect.core.errors import OutputError, UsageError
from tfinspect.formats import output, protos, storage
from tfinspect.formats.bundle import Bundle, shard_path
from tfinspect.formats.bundle_writer import BundleWriter
from tfinspect.formats.locate import STATE_FILE, prefixes_in
from tfinspect.formats.stores import KERAS_ENDINGS


def checkpoint_prefix(out: str) -> str:
    """The prefix that OUT means, which may be a folder or one of the files to be."""
    if storage.is_folder(out) or not os.path.basename(out):
        return os.path.join(out, "model.ckpt")
    if out.endswith(KERAS_ENDINGS):
        raise UsageError(
            f"{out} is named like a Keras file, but this repair is a TensorFlow checkpoint. Give a folder or a "
            "prefix, such as repaired/model.ckpt."
        )
    return out.removesuffix(".index")


@contextmanager
def writing_checkpoint(
    prefix: str, inputs: Iterable[str], overwrite: bool, meta: bytes | None = None
) -> Iterator[tuple[BundleWriter, list[str]]]:
    """Yields a writer, and the files that will exist once the block succeeds."""
    folder, name = os.path.split(prefix)
    own = re.compile(re.escape(name) + r"(\.index|\.meta|(\.data)?-\d{5}-of-\d{5})?")
    replaced = [os.path.join(folder, other) for other in storage.names_in(folder) if own.fullmatch(other)]
    output.guard(replaced, inputs, overwrite)
    small_files = {} if meta is None else {f"{name}.meta": meta}
    if (
        name != STATE_FILE
        and not os.path.lexists(os.path.join(folder, STATE_FILE))
        and set(prefixes_in(folder)) <= {name}
    ):
        state = protos.CheckpointState(model_checkpoint_path=name, all_model_checkpoint_paths=[name])
        small_files[STATE_FILE] = str(state).encode()
    files = [f"{prefix}.index", shard_path(prefix, 0, 1), *(os.path.join(folder, other) for other in small_files)]
    with output.staging(folder, stale=replaced) as stage:
        staged = os.path.join(stage, name)
        with open(shard_path(staged, 0, 1), "wb") as shard:
            writer = BundleWriter(shard)
            yield writer, files
        for other, data in {**small_files, f"{name}.index": writer.index()}.items():
            with open(os.path.join(stage, other), "wb") as file:
                file.write(data)
        written = Bundle(staged)
        if damage := written.verify(written):
            raise OutputError(f"{prefix} did not read back as written, so it was not kept. {damage[0].message}")
