"""Chosen names such as `fc2` stop being the user's word once layers may have been numbered afresh."""

import re
from collections import defaultdict

from tfinspect.matching.correspondence import Correspondence, Evidence, known_as

_NUMBER = re.compile(r"\d+")


def possibly_renumbered(matching: Correspondence) -> set[str]:
    """The variables that were matched by a numbered name whose family gained or lost members."""
    families: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for side, model in enumerate((matching.model, matching.saved)):
        for name in (known_as(each) for each in model.variables.values() if each.role.stands_alone):
            families[_NUMBER.sub("#", name)][side].add(name)
    changed = {name for mine, theirs in families.values() if mine != theirs for name in mine & theirs}
    return {
        name
        for name in matching.pairs
        if matching.evidence[name] == Evidence.NAME and known_as(matching.model.variables[name]) in changed
    }


def doubt_contradictions(by_name: Correspondence, by_wiring: Correspondence, suspects: set[str]) -> None:
    """If the wiring alone is sure of another source for one of the suspects, doubt all that the two disagree on."""
    if all(by_wiring.pairs.get(name) in (None, by_name.pairs.get(name)) for name in suspects):
        return
    by_name.renumbered = True
    for name in (name for name, each in by_name.model.variables.items() if each.role.stands_alone):
        answers = (by_name.pairs.get(name), by_wiring.pairs.get(name))
        if answers[0] != answers[1]:
            doubts = (*by_name.doubts.get(name, ()), *by_wiring.doubts.get(name, ()))
            by_name.doubt([name], tuple(dict.fromkeys(filter(None, (*answers, *doubts)))))
