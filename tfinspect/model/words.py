"""Numbers, shapes and lists as they are written in messages."""

from collections.abc import Sequence


def shape_text(shape: Sequence[int] | None) -> str:
    if shape is None:
        return "[unknown]"
    return "[" + ",".join(str(length) if length >= 0 else "?" for length in shape) + "]"


def sizes_text(sizes: Sequence[int]) -> str:
    """`2x1`, or `2` if all are the same."""
    return "x".join(map(str, sizes if len(set(sizes)) > 1 else sizes[:1]))


def number_text(number: float) -> str:
    """The same for a float32 and for the number that it was rounded from."""
    return f"{number:.6g}"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def ordinal(number: int) -> str:
    suffix = "th" if 10 <= number % 100 <= 20 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def some(names: Sequence[str], most: int = 3, joiner: str = "and") -> str:
    """`a, b and c`, or `a, b, c and 4 more`."""
    shown = list(names) if len(names) <= most + 1 else [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(shown[:-1])} {joiner} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def size_text(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if nbytes < 999.95:
            return f"{nbytes:.0f} B" if unit == "B" else f"{nbytes:.1f} {unit}"
        nbytes /= 1000
    return f"{nbytes:.1f} TB"


def figure(number: float | None) -> str:
    """Three significant digits, and whole numbers in full."""
    if number is None:
        return ""
    return f"{number:.0f}" if 1000 <= abs(number) < 1e7 else str(number) if isinstance(number, int) else f"{number:.3g}"


def printable(text: str) -> str:
    """With control characters escaped, so that a name from a file stays text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
