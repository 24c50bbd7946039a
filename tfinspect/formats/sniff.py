"""Say what a file really is when it is not what the user took it for."""

from collections.abc import Iterator
from contextlib import contextmanager

from google.protobuf.message import DecodeError

from tfinspect.core.errors import DamageError, FormatError
from tfinspect.formats import storage

SAVED_MODEL_EXTRAS = ("keras_metadata.pb", "fingerprint.pb")
_UNPACK = "Unpack it and name what is inside."
_PYTORCH = "a PyTorch or pickle file. tfinspect reads TensorFlow and Keras files only."
_SIGNATURES = [
    ((b"version https://git-lfs",), "a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository."),
    ((b"<!doctype html", b"<html", b"<?xml"), "a web page, probably from a failed download. Download it again."),
    ((b"\x1f\x8b", b"bzh", b"\xfd7zxz", b"7z\xbc\xaf", b"rar!", b"(\xb5/\xfd"), f"a compressed archive. {_UNPACK}"),
    ((b"pk\x03\x04",), f"a zip archive. {_UNPACK}"),
    ((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), _PYTORCH),
]


def impostor(path: str) -> str | None:
    """`<path> is <what>. <remedy>`, for the files that are commonly mistaken for checkpoints and graphs."""
    head = storage.read(path, 0, 512)
    if not head:
        return f"{path} is empty. Copy or download it again."
    if head.startswith(b"PK") and b".pkl" in head:
        return f"{path} is {_PYTORCH}"
    if head[257:262] == b"ustar":
        return f"{path} is a tar archive. {_UNPACK}"
    start = head.lstrip().lower()
    return next((f"{path} is {what}" for prefixes, what in _SIGNATURES if start.startswith(prefixes)), None)


@contextmanager
def blaming(path: str, part: str = "") -> Iterator[None]:
    """Report malformed bytes as damage to this file, or to one part of it."""
    try:
        yield
    except (FormatError, DecodeError) as error:
        cause = str(error) if isinstance(error, FormatError) else "a record in it does not parse"
        subject = f"{path}: {part}" if part else path
        raise DamageError(f"{subject} is damaged: {cause}. Copy or download the file again.") from error
