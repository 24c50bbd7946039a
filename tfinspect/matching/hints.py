"""What the user tells the matcher: `VARIABLE=KEY` rules, and which variables are meant to be new."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tfinspect.matching.correspondence import can_hold
from tfinspect.model.description import Model, Variable
from tfinspect.model.errors import UsageError
from tfinspect.model.names import not_found
from tfinspect.model.words import shape_text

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
            found = _expand(clean_name(pattern), names)
            if not found:
                raise UsageError(f"--new {pattern}: {not_found(clean_name(pattern), names, 'the model')}")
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
    keys = {clean_name(key): each for key, each in keys.items()} | keys  # an `.h5` key ends in `:0`
    return names | keys if keys_first else keys | names


def _expand(pattern: str, names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The names that match, each with what its stars stood for."""
    if "*" not in pattern:
        return {pattern: ()} if pattern in names else {}
    expression = re.compile("(.*)".join(map(re.escape, pattern.split("*"))))
    return {name: found.groups() for name in names if (found := expression.fullmatch(name))}


def clean_name(name: str) -> str:
    """A name as people copy it: quoted, or with the `:0` of its tensor."""
    return name.strip().strip(_QUOTES).strip().removesuffix(":0")
