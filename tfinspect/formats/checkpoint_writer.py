"""Publish a whole checkpoint: data, index, graph and state file, read back before anyone can see it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from tfinspect.formats import output, protos, storage
from tfinspect.formats.bundle import Bundle, shard_path
from tfinspect.formats.bundle_writer import BundleWriter
from tfinspect.formats.locate import STATE_FILE, prefixes_in, unless_latest, v1_checkpoint_at
from tfinspect.formats.stores import KERAS_ENDINGS
from tfinspect.model.errors import InputError, OutputError, UsageError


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
    prefix: str,
    inputs: Iterable[str],
    overwrite: bool,
    meta: bytes | None = None,
    try_out: Callable[[str], None] | None = None,
) -> Iterator[tuple[BundleWriter, list[str]]]:
    """Yields a writer, and the files that will exist once the block succeeds. `try_out` may still refuse them."""
    folder, name = os.path.split(prefix)
    inputs = tuple(inputs)
    output.guard_inputs([prefix], inputs)  # the checkpoint would hide a file that is named like its prefix
    small_files = {} if meta is None else {f"{name}.meta": meta}
    if (
        name != STATE_FILE
        and not os.path.lexists(os.path.join(folder, STATE_FILE))
        and set(prefixes_in(folder)) <= {name}
    ):
        state = protos.CheckpointState(model_checkpoint_path=name, all_model_checkpoint_paths=[name])
        small_files[STATE_FILE] = str(state).encode()
    files = [f"{prefix}.index", shard_path(prefix, 0, 1), *(os.path.join(folder, other) for other in small_files)]

    def replaces() -> list[str]:
        return [*(file for file in files if os.path.basename(file) != STATE_FILE), *_files_of_checkpoint(prefix)]

    with output.staging(folder, inputs, overwrite, replaces, optional=[STATE_FILE]) as stage:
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
        if try_out:
            try_out(staged)
    if STATE_FILE in small_files and unless_latest(prefix):  # another process wrote a state file first
        files.remove(os.path.join(folder, STATE_FILE))


def _files_of_checkpoint(prefix: str) -> list[str]:
    """The files of the checkpoint that has this prefix now, if any. A file that only has a similar name is not one."""
    files = []
    with storage.noting_inputs():  # apart from the caller's
        if storage.is_file(index := f"{prefix}.index"):
            files.append(index)
            with suppress(InputError):  # a damaged index does not say which shards are its own
                files += Bundle(prefix).files
        if old_format := v1_checkpoint_at(prefix):
            files += old_format.v1_files
    if files:
        files.append(f"{prefix}.meta")
    return [os.path.join(os.path.dirname(prefix), os.path.basename(file)) for file in files]
