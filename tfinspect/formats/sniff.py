"""Say what a file really is when it is not what the user took it for."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from google.protobuf.message import DecodeError

from tfinspect.formats import records, storage
from tfinspect.model.errors import DamageError, FormatError, InputError, LimitError

SAVED_MODEL_EXTRAS = ("keras_metadata.pb", "fingerprint.pb")
_UNPACK = "Unpack it and name what is inside."
_ONLY = "tfinspect reads TensorFlow and Keras files only."
_PYTORCH = f"a PyTorch or pickle file. {_ONLY}"
_KERAS = "`tfinspect ls` lists what it holds."
_ORBAX = f"an Orbax checkpoint, as JAX and Flax write them. {_ONLY} Open it with the orbax-checkpoint package."
_ORBAX_FILES = frozenset({"_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt", "orbax.checkpoint", "_sharding"})
_ORBAX_STEP = re.compile(r"(.*_)?\d+")
_FORMATS = [
    (rb"\x0c\xdb(\x3a\x2a|\x20\xde)", f"part of {_ORBAX}"),  # the manifest and nodes of its key-value store
    (rb"\x89HDF\r\n", f"an HDF5 file, as Keras writes them. {_KERAS}"),
    (rb"....TFL3", "a TensorFlow Lite model, which tfinspect does not read. Name the model that it was made from."),
    (rb"\x93NUMPY", f"a NumPy .npy file. {_ONLY} Open it with numpy.load."),
    (rb"PK\x03\x04.{26}[ -~]*\.npy", f"a NumPy .npz file. {_ONLY} Open it with numpy.load."),
    (rb"PK.*\.pkl", _PYTORCH),
    (rb'....\0{4}\{\s*"', f"a safetensors file. {_ONLY} Open it with the safetensors package."),
    (
        rb'\s*\{.*"class_name"',
        "a Keras model's config, as to_json() writes it, with no weights. Name the weights, or a file from model.save.",
    ),
    (rb".{257}ustar", f"a tar archive. {_UNPACK}"),
]
_SIGNATURES = [
    ((b"version https://git-lfs",), "a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository."),
    ((b"<!doctype html", b"<html", b"<?xml"), "a web page, probably from a failed download. Download it again."),
    ((b"\x1f\x8b", b"bzh", b"\xfd7zxz", b"7z\xbc\xaf", b"rar!", b"(\xb5/\xfd"), f"a compressed archive. {_UNPACK}"),
    ((b"pk\x03\x04",), f"a zip archive. {_UNPACK}"),
    ((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), _PYTORCH),
]


def impostor(path: str) -> str | None:
    """`<path> is <what>. <remedy>`, for the files that are commonly mistaken for checkpoints and graphs."""
    head = storage.peek(path, 0, 512)
    if os.path.basename(path) in _ORBAX_FILES:
        return f"{path} is part of {_ORBAX}"
    if not head:
        return f"{path} is empty. Copy or download it again."
    if records.payload_length(head[: records.HEADER_BYTES]) is not None:
        return f"{path} is an event file, or another TFRecord file. `tfinspect logs` reads event files."
    if is_keras_archive(path, head):
        return f"{path} is a Keras model. {_KERAS}"
    if known := next((what for pattern, what in _FORMATS if re.match(pattern, head, re.DOTALL)), None):
        return f"{path} is {known}"
    start = head.lstrip().lower()
    if known := next((what for prefixes, what in _SIGNATURES if start.startswith(prefixes)), None):
        return f"{path} is {known}"
    return f"{path} is part of a SavedModel. Name its folder." if os.path.basename(path) in SAVED_MODEL_EXTRAS else None


def orbax_folder(folder: str) -> str | None:
    """What to say of an Orbax checkpoint, or of a CheckpointManager's folder, which has one for each step."""
    names = storage.names_in(folder)
    if _ORBAX_FILES.intersection(names):
        return f"{folder} is {_ORBAX}"
    steps = [os.path.join(folder, name) for name in names if _ORBAX_STEP.fullmatch(name)]
    step = next(filter(storage.is_folder, steps), None)
    if step is None:
        return None
    item = os.path.join(step, "default")  # early versions marked only this part of a step
    if _ORBAX_FILES.intersection([*storage.names_in(step), *storage.names_in(item)]):
        return f"{folder} holds {_ORBAX}"
    return None


def is_keras_archive(path: str, head: bytes) -> bool:
    """By its list of members at the end or, if that was cut off, by its first member."""
    if not head.startswith(b"PK"):
        return False
    listed = re.search(rb"(?<![\w/])model\.weights\.h5|\0model\.weights\.h5", storage.peek(path, -(1 << 16)))
    return listed is not None or head[30:].startswith((b"metadata.json", b"config.json"))


@contextmanager
def blaming(path: str, part: str = "") -> Iterator[None]:
    """Report malformed bytes as damage to this file, or to one part of it."""
    subject = f"{path}: {part}" if part else path
    try:
        yield
    except LimitError as error:
        raise past_limit(subject, str(error)) from error
    except (FormatError, DecodeError) as error:
        cause = str(error) if isinstance(error, FormatError) else "a record in it does not parse"
        raise DamageError(f"{subject} is damaged: {cause}. Copy or download the file again.") from error


def past_limit(path: str, cause: str) -> InputError:
    return InputError(f"{path} is past a limit of tfinspect: {cause}. Read it with the library that wrote it.")
