"""What the user, chosen names, scopes and named inputs say about each layer, for the search over edits."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from tfinspect.matching.correspondence import Correspondence, known_as, unique_pairs
from tfinspect.matching.edits.outline import Told
from tfinspect.matching.sides import Side, telling_labels
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.names import says_something

ByStep = tuple[dict[int, Hashable], dict[int, Hashable]]
"""For the model and the saved side."""


def what_names_tell(
    correspondence: Correspondence, mine: Side, theirs: Side, numbered: Mapping[str, str]
) -> list[dict[int, Told]]:
    """For each side, by step."""
    pins = _by_step(correspondence.pairs | correspondence.reshaped, mine, theirs)
    numbered_pins = _by_step(numbered, mine, theirs)
    scopes = _by_step(dict(_pairs_by_scope(correspondence)), mine, theirs)
    labels = telling_labels(mine, theirs)
    return [
        {
            step: Told(
                pin=pins[which].get(step),
                numbered_pin=numbered_pins[which].get(step),
                scope=scopes[which].get(step),
                labels=labels[which].get(step, frozenset()),
                is_new=side is mine and weights[0][1] in correspondence.declared_new,
            )
            for step, weights in side.homes.items()
        }
        for which, side in enumerate((mine, theirs))
    ]


def _by_step(pairs: Mapping[str, str], mine: Side, theirs: Side) -> ByStep:
    """Give one value to two layers if a weight of the one is paired with a weight of the other."""
    saved_step = {name: step for step, weights in theirs.homes.items() for _, name in weights}
    own: dict[int, Hashable] = {}
    saved: dict[int, Hashable] = {}
    for step, weights in mine.homes.items():
        sources = [pairs[name] for _, name in weights if name in pairs]
        if sources:
            own[step] = saved.setdefault(saved_step.get(sources[0], ~step), sources[0])
    return own, saved


def _pairs_by_scope(correspondence: Correspondence) -> Iterator[tuple[str, str]]:
    """`conv2/Variable` is likely the `conv2/Variable_1` of the same shape."""
    mine, theirs = _weights(correspondence.model), _weights(correspondence.saved)
    own_words: dict[int, tuple[str, ...]] = {}
    for weights in (mine, theirs):
        stems = [correspondence.names.stem(known_as(weight)) for weight in weights]
        shared = len(os.path.commonprefix([stem[:-1] for stem in stems]))  # a scope around everything says nothing
        own_words |= {id(weight): stem[shared:] for weight, stem in zip(weights, stems, strict=True)}

    def chosen_name(variable: Variable) -> Hashable:
        """Whatever its shape."""
        words = own_words[id(variable)]
        return words if says_something(words) and not correspondence.names.is_generated(known_as(variable)) else None

    def scope_and_shape(variable: Variable) -> Hashable:
        words = own_words[id(variable)]
        return (words, variable.shape) if says_something(words) else None

    for weight, saved in (
        *unique_pairs(mine, theirs, chosen_name),
        *unique_pairs(mine, theirs, scope_and_shape),
        *_unchanged_scopes(correspondence, mine, theirs),
    ):
        if correspondence.is_open(weight.name) and saved.name not in correspondence.taken:
            yield weight.name, saved.name


def _weights(model: Model) -> list[Variable]:
    return [variable for variable in model.variables.values() if variable.role == Role.WEIGHT and not variable.idle]


def _unchanged_scopes(
    correspondence: Correspondence, mine: Sequence[Variable], theirs: Sequence[Variable]
) -> Iterator[tuple[Variable, Variable]]:
    """The weights of each chosen outer scope that holds the same names and shapes on both sides, as a head may."""
    scopes: dict[str, tuple[dict[Hashable, Variable], dict[Hashable, Variable]]] = defaultdict(lambda: ({}, {}))
    for side, weights in enumerate((mine, theirs)):
        for weight in weights:
            scopes[known_as(weight).partition("/")[0]][side][known_as(weight), weight.shape] = weight
    if len(scopes) < 2:
        return
    for scope, (own, saved) in scopes.items():
        if own.keys() == saved.keys() and says_something([scope]) and not correspondence.names.is_generated(scope):
            yield from ((own[key], saved[key]) for key in own)
