"""What the words in a tag's or a run's name say."""

import re

EVALUATION = frozenset({"val", "valid", "validation", "eval", "evaluation"})
_TRAINING = frozenset({"train", "training"})
_SIDES = _TRAINING | EVALUATION | {"test", "testing", "dev"}
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z]|loss)|(?<=[A-Z])(?=[A-Z][a-z])")

Words = tuple[str, ...]


def words_of(name: str) -> Words:
    """`valLoss2`, `valloss2` and `Val/loss_2` all have the words val, loss and 2."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", _JOINT.sub(" ", name).lower()))


def side_and_rest(name: str) -> tuple[str, Words]:
    """The last word that says training or held out, if any, and the other words."""
    words = list(words_of(name))
    place = max((number for number, word in enumerate(words) if word in _SIDES), default=None)
    side = "" if place is None else words.pop(place)
    return side, tuple(words)


def is_held_out(side: str) -> bool:
    return bool(side) and side not in _TRAINING
