"""What the user tells the matcher: `VARIABLE=KEY` rules, and which variables are meant to be new."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfinspect.core.errors import InputError, UsageError
from tfinspect.core.model import Model, Variable
from tfinspect.core.names import not_found
from tfinspect.core.words import shape_text
from tfinspect.formats import storage
from tfinspect.restoring.match.state import can_hold

Rules = Mapping[str, str] | storage.PathLike | Iterable[storage.PathLike]
"""A mapping from variable to key, a `VARIABLE=KEY` rule, a file of such rules, or several rules and files."""

MAX_MAP_BYTES = 1 << 26
_QUOTES = "\"'`\u2018\u2019\u201c\u201d"


class Rule(NamedTuple):
    variable: str
    key: str
    where: str  # for messages
    argument: str  # what follows --map to give this rule again


@dataclass(frozen=True)
class Hints:
    rules: tuple[Rule, ...] = ()
    new: tuple[str, ...] = ()
    by_order: bool = False

    def new_variables(self, model: Model) -> set[str]:
        names = _spellings(model)
        declared = set()
        for pattern in self.new:
            found = _expand(_clean(pattern), names)
            if not found:
                raise UsageError(f"--new {pattern}: {not_found(_clean(pattern), names, 'the model')}")
            declared |= {names[name].name for name in found}
        return declared

    def pairs(self, model: Model, saved: Model, new: set[str]) -> dict[str, str]:
        """Exact rules must hold. A pattern pairs what exists and fits, and leaves the rest to the other evidence."""
        mine, theirs = _spellings(model), _spellings(saved, keys_first=True)
        exact: dict[str, str] = {}
        patterned: dict[str, str] = {}
        for rule in self.rules:
            if rule.variable.count("*") != rule.key.count("*"):
                raise UsageError(f"{rule.where}: both sides must have the same number of *.")
            if "*" in rule.variable:
                patterned = _apply_pattern(rule, mine, theirs) | patterned
                continue
            variable, source = _apply_exact(rule, mine, theirs)
            if variable in new or exact.setdefault(variable, source) != source:
                raise UsageError(f"{rule.where}: {variable} is also declared new or mapped to another key. Keep one.")
        claimed = set(exact.values())
        return {name: source for name, source in patterned.items() if name not in new and source not in claimed} | exact


def _apply_exact(rule: Rule, mine: Mapping[str, Variable], theirs: Mapping[str, Variable]) -> tuple[str, str]:
    if rule.variable not in mine or rule.key not in theirs:
        if rule.key in mine and rule.variable in theirs:
            raise UsageError(f"{rule.where}: the model's variable comes first. Write {rule.key}={rule.variable}.")
        lacking = (
            (rule.variable, mine, "the model") if rule.variable not in mine else (rule.key, theirs, "the checkpoint")
        )
        raise UsageError(f"{rule.where}: {not_found(*lacking)}")
    variable, source = mine[rule.variable], theirs[rule.key]
    if not can_hold(variable, source):
        raise UsageError(
            f"{rule.where}: the variable is {variable.dtype} {shape_text(variable.shape)} and the saved tensor "
            f"{source.dtype} {shape_text(source.shape)}. Map a key that fits, or declare the variable with --new."
        )
    return variable.name, source.name


def _apply_pattern(rule: Rule, mine: Mapping[str, Variable], theirs: Mapping[str, Variable]) -> dict[str, str]:
    pairs = {}
    pieces = rule.key.split("*")
    for name, captured in _expand(rule.variable, mine).items():
        source = theirs.get("".join(piece + text for piece, text in zip(pieces, (*captured, ""), strict=True)))
        if source and mine[name].role.stands_alone and can_hold(mine[name], source):
            pairs[mine[name].name] = source.name
    if not pairs:
        raise UsageError(
            f"{rule.where}: it pairs no weight of the model with a saved key. Write VARIABLE=KEY, as in 'tower/*=*'."
        )
    return pairs


def _spellings(model: Model, keys_first: bool = False) -> dict[str, Variable]:
    """Variables under their own names, their parts' and their keys."""
    variables = model.variables.values()
    names = {name: each for each in variables for name in (each.name, *(part.name for part in each.parts))}
    keys = {each.key: each for each in variables if each.key is not None}
    return names | keys if keys_first else keys | names


def _expand(pattern: str, names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The names that match, each with what its stars stood for."""
    if "*" not in pattern:
        return {pattern: ()} if pattern in names else {}
    expression = re.compile("(.*)".join(map(re.escape, pattern.split("*"))))
    return {name: found.groups() for name in names if (found := expression.fullmatch(name))}


def _clean(name: str) -> str:
    """A name as people copy it: quoted, or with the `:0` of its tensor."""
    return name.strip().strip(_QUOTES).strip().removesuffix(":0")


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
            Rule(_clean(name), _clean(key), f"map {name}={key}", f"{name}={key}") for name, key in rules.items()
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
    sides = [_clean(side) for side in text.rstrip(",;").split("=")]
    if len(sides) != 2 or not all(sides):
        raise UsageError(f"{where}: expected one rule of the form VARIABLE=KEY, found {text[:80]!r}.")
    return Rule(sides[0], sides[1], where, argument)
