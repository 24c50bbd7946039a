"""How a variable's values are made from stored tensors. Every way of loading or verifying reads them through this."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tfinspect.model import dtypes
from tfinspect.model.description import Variable
from tfinspect.model.errors import RefusedError
from tfinspect.model.tensors import Array, Box, TensorStore, box_index, fits


class RoundingError(RefusedError):
    """A cast would change values, but only by rounding them."""


class Piece(NamedTuple):
    store: TensorStore
    keys: tuple[str, ...]
    transform: Callable[..., Array] | None = None  # takes the values of the keys; None for one key as it is
    target: Box | None = None  # the block of the variable that it fills; None for all of it

    def read(self) -> Array:
        values = [self.store[key] for key in self.keys]
        return self.transform(*values) if self.transform else values[0]


def pieces_of(
    store: TensorStore, saved: Variable, rearrange: Callable[[Array], Array] | None = None
) -> tuple[Piece, ...]:
    """Those that make up a saved variable, in the order that the model needs if that is another."""
    if saved.derivation:
        pieces = [Piece(store, saved.derivation.keys, saved.derivation.compute)]
    elif saved.key is not None:
        pieces = [Piece(store, (saved.key,))]
    else:
        pieces = [Piece(store, (part.key or part.name,), target=part.box) for part in saved.parts]
    if rearrange is None:
        return tuple(pieces)

    def rearranged(*values: Array) -> Array:
        if saved.derivation:
            return rearrange(saved.derivation.compute(*values))
        if saved.key is not None:
            return rearrange(values[0])
        return rearrange(assemble(saved, zip((part.box for part in saved.parts), values, strict=True)))

    return (Piece(store, tuple(key for piece in pieces for key in piece.keys), rearranged),)


def plain_key(pieces: Sequence[Piece]) -> str | None:
    """The one key that holds the values as they are, if there is one."""
    is_plain = len(pieces) == 1 and pieces[0].transform is None and pieces[0].target is None
    return pieces[0].keys[0] if is_plain else None


def read_pieces(pieces: Sequence[Piece], saved: Variable, variable: Variable, rounding: bool = False) -> Array:
    """The values of `saved`, in the shape and type of the variable that gets them."""
    blocks = [(piece.target, piece) for piece in pieces if piece.target is not None]
    value = assemble(saved, ((box, piece.read()) for box, piece in blocks)) if blocks else pieces[0].read()
    if not fits(variable.shape, value.shape):
        value = value.reshape(variable.shape or ())
    return value if saved.dtype == variable.dtype else _cast(value, saved, variable, rounding)


def saved_value(store: TensorStore, saved: Variable) -> Array:
    return read_pieces(pieces_of(store, saved), saved, saved)


def _cast(value: Array, saved: Variable, variable: Variable, rounding: bool) -> Array:
    import numpy as np

    with np.errstate(all="ignore"):
        cast = value.astype(dtypes.to_numpy(variable.dtype))
        is_kept = (cast.astype(value.dtype) == value) & ((cast < 0) == (value < 0))
        is_exact = bool((is_kept | ((cast != cast) & (value != value))).all())
        is_roundable = dtypes.is_float(variable.dtype) and bool((np.isfinite(cast) == np.isfinite(value)).all())
    if is_exact or (is_roundable and rounding):
        return cast
    change = f"Casting {variable.name} from {saved.dtype} to {variable.dtype} would change its values."
    if is_roundable:
        raise RoundingError(f"{change} Pass --round to accept that.")
    raise RefusedError(f"{change} Make it {saved.dtype}, or declare it with --new.")


def assemble(variable: Variable, pieces: Iterable[tuple[Box, Array]]) -> Array:
    import numpy as np

    value = np.zeros(variable.shape or (), dtypes.to_numpy(variable.dtype))
    for box, piece in pieces:
        value[box_index(box)] = piece
    return value
