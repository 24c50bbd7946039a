"""`export`: stream a checkpoint's tensors into a safetensors or npz file."""

import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from tfinspect.formats import output, storage
from tfinspect.inspection.progress import progress_bar
from tfinspect.inspection.values.listing import Entry, entries_of
from tfinspect.inspection.values.moments import blocks_of, is_numeric
from tfinspect.inspection.values.statistics import distinct_names, matching_entries
from tfinspect.model import dtypes
from tfinspect.model.description import Role
from tfinspect.model.displayed import Displayed
from tfinspect.model.errors import UsageError
from tfinspect.model.tensors import TensorStore, bytes_of, fixed_size
from tfinspect.restoring.sources import open_saved

_SAFETENSORS = {
    **{
        f"{kind}{bits}": f"{letter}{bits}" for kind, letter in (("int", "I"), ("uint", "U")) for bits in (8, 16, 32, 64)
    },
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "bool": "BOOL",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    "complex64": "C64",
}

Stream = Callable[[Entry, str], Iterator[memoryview]]


@dataclass(frozen=True, repr=False)
class Exported(Displayed):
    view = "tfinspect.views.values:exported_page"

    path: str
    tensors: tuple[str, ...]
    bytes: int
    widened: dict[str, str]  # tensors whose type the format lacks, and the wider one that holds them exactly
    skipped: tuple[str, ...]  # those that it cannot hold at all, such as strings


def export(
    path: storage.PathLike,
    out: storage.PathLike,
    *,
    match: str | Sequence[str] = (),
    drop_optimizer: bool = False,
    names: bool = False,
    overwrite: bool = False,
) -> Exported:
    """OUT's ending picks the format. Tensors keep their keys or, with `names`, take their variables' names."""
    out = output.as_output(out)
    is_npz = out.endswith(".npz")
    if not is_npz and not out.endswith(".safetensors"):
        raise UsageError(f"{out}: end the name with .safetensors or .npz, which picks the format.")
    with storage.noting_inputs() as inputs:
        saved = open_saved(path)
    entries = [
        each
        for each in matching_entries(saved, match)
        if not (drop_optimizer and (each.role.is_optimizer_state or each.role == Role.METADATA))
    ]
    types = {each.key: _held_as(each.dtype, is_npz) for each in entries}
    labels = distinct_names(entries_of(saved)) if names else {}
    labelled = [(labels.get(each.key, each.key), each, dtype) for each in entries if (dtype := types[each.key])]
    chosen = {label: (entry, dtype) for label, entry, dtype in labelled}
    if (
        not chosen
        or len(chosen) < len(labelled)
        or any(not label.isprintable() or label == "__metadata__" for label in chosen)
    ):
        why = "no numeric tensor matches" if not chosen else "its names repeat or are not plain text"
        raise UsageError(
            f"{saved.store.path} cannot be exported: {why}. Check --match and --names against `tfinspect ls`."
        )
    total = sum(fixed_size(entry.shape, dtype) for entry, dtype in chosen.values())
    with (
        output.writing(out, inputs.union(saved.store.files), overwrite) as staged,
        open(staged, "wb") as file,
        progress_bar("exporting", total, wanted=total > 1e8) as advance,
    ):
        (_write_npz if is_npz else _write_safetensors)(file, chosen, _streamer(saved.store, advance))
    widened = {label: dtype for label, (entry, dtype) in chosen.items() if dtype != entry.dtype}
    return Exported(out, tuple(chosen), total, widened, tuple(key for key, dtype in types.items() if not dtype))


def _held_as(dtype: str, is_npz: bool) -> str | None:
    if not is_numeric(dtype) or (dtype == "complex128" and not is_npz):
        return None
    plain = dtype.removeprefix("q")
    if dtypes.in_numpy(plain) if is_npz else plain in _SAFETENSORS:
        return plain
    return "float32" if dtypes.is_float(plain) else "int8"


def _streamer(store: TensorStore, advance: Callable[[int], None]) -> Stream:
    def stream(entry: Entry, dtype: str) -> Iterator[memoryview]:
        for block in blocks_of(store, entry.key):
            yield (data := bytes_of(block.astype(dtypes.to_numpy(dtype), copy=False)))
            advance(len(data))

    return stream


def _write_safetensors(file: BinaryIO, chosen: dict[str, tuple[Entry, str]], stream: Stream) -> None:
    """A u64 length, a JSON header, then the bytes. The library's writer would hold them all in memory."""
    ordered = sorted(chosen.items(), key=lambda item: -dtypes.itemsize(item[1][1]))  # keeps every tensor aligned
    header, offset = {}, 0
    for label, (entry, dtype) in ordered:
        end = offset + fixed_size(entry.shape, dtype)
        header[label], offset = {"dtype": _SAFETENSORS[dtype], "shape": entry.shape, "data_offsets": [offset, end]}, end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, (entry, dtype) in ordered:
        file.writelines(stream(entry, dtype))


def _write_npz(file: BinaryIO, chosen: dict[str, tuple[Entry, str]], stream: Stream) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for label, (entry, dtype) in chosen.items():
            with archive.open(f"{label}.npy", "w", force_zip64=True) as member:
                header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": entry.shape}
                np.lib.format.write_array_header_1_0(member, header)
                member.writelines(stream(entry, dtype))
