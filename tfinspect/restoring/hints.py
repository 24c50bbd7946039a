"""Read the `map` and `new` options: rules, files of rules and patterns."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tfinspect.formats import storage
from tfinspect.matching.hints import Rule, clean_name
from tfinspect.model.errors import InputError, UsageError

Rules = Mapping[str, str] | storage.PathLike | Iterable[storage.PathLike]
"""A mapping from variable to key, a `VARIABLE=KEY` rule, a file of such rules, or several rules and files."""

MAX_MAP_BYTES = 1 << 26


def _texts(given: Any, takes: str) -> list[storage.PathLike]:
    """An option that is None, one text or several."""
    try:
        items = [] if given is None else [given] if isinstance(given, str) else list(given)
    except TypeError:
        items = [given]
    if odd := [each for each in items if not isinstance(each, str | os.PathLike)]:
        raise UsageError(f"{takes}, not a value of type {type(odd[0]).__name__}. Give variables by their names.")
    return items


def read_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return tuple(map(str, _texts(names, "`new` takes names or patterns")))


def read_rules(rules: Rules | None) -> tuple[Rule, ...]:
    takes = "`map` takes a dict from name to key, VARIABLE=KEY rules or files"
    if isinstance(rules, Mapping):
        _texts([*rules, *rules.values()], takes)
        return tuple(
            Rule(clean_name(name), clean_name(key), f"map {name}={key}", f"{name}={key}") for name, key in rules.items()
        )
    found: list[Rule] = []
    for item in _texts(rules, takes):
        text = os.fspath(item)
        storage.refuse_secret(text)
        is_file = storage.is_url(text) or storage.is_file(os.path.expanduser(text))
        is_rule = isinstance(item, str) and "=" in text and not is_file
        found += [_parse(text, f"--map {text}", text)] if is_rule else _read_file(storage.as_path(text))
    return tuple(found)


def _read_file(path: str) -> list[Rule]:
    size = storage.size(path)
    if size is None:
        storage.require_access(path)
        raise UsageError(f"--map {path}: this is neither a VARIABLE=KEY rule nor a file of such rules.")
    if size > MAX_MAP_BYTES:
        raise InputError(f"{path} is too large for a map file. It should hold one VARIABLE=KEY rule on each line.")
    try:
        lines = storage.read(path).decode("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8, with one VARIABLE=KEY rule on each line."
        ) from error
    rules = [(number, re.sub(r"(^|\s)#.*", "", line).strip()) for number, line in enumerate(lines, 1)]
    return [_parse(rule, f"{path}, line {number}", path) for number, rule in rules if rule]


def _parse(text: str, where: str, argument: str) -> Rule:
    storage.refuse_secret(text)
    sides = [clean_name(side) for side in text.rstrip(",;").split("=")]
    if len(sides) != 2 or not all(sides):
        raise UsageError(f"{where}: expected one rule of the form VARIABLE=KEY, found {text[:80]!r}.")
    return Rule(sides[0], sides[1], where, argument)
