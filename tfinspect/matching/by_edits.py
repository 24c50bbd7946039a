"""Match weights by their place in the computation: answer what every near-cheapest explanation agrees on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tfinspect.matching.by_position import add_unseen_moves
from tfinspect.matching.correspondence import Correspondence, Evidence
from tfinspect.matching.edits.explain import possible_sources
from tfinspect.matching.edits.nesting import TooLargeError
from tfinspect.matching.edits.outline import outline
from tfinspect.matching.options import Options
from tfinspect.matching.sides import Side
from tfinspect.matching.ties import Group, TieBreaker
from tfinspect.matching.told import what_names_tell


def match_by_edits(correspondence: Correspondence, mine: Side, theirs: Side, numbered: Mapping[str, str]) -> bool:
    """`numbered` are the pairs by chosen names that may have been numbered afresh. False if the search gives up."""
    told = what_names_tell(correspondence, mine, theirs, numbered)
    try:
        sources = possible_sources(outline(mine, told[0]), outline(theirs, told[1]))
    except TooLargeError:
        return False
    options = Options(correspondence)
    for name, source in numbered.items():
        options.add(name, source)
    for layer, saved_layers in sources.items():
        for saved in saved_layers:
            for port, name in layer.weights:
                at_port = [source for saved_port, source in saved.weights if saved_port == port] if saved else []
                for source in at_port:
                    options.add(name, source)
                if not at_port and name not in numbered:
                    options.add(name, None)
    if mine.is_list:
        add_unseen_moves(correspondence, options)
    _decide(correspondence, options, mine, theirs, numbered)
    return True


def _decide(
    correspondence: Correspondence, options: Options, mine: Side, theirs: Side, numbered: Mapping[str, str]
) -> None:
    ties = []
    for names, sources in _groups(options):
        is_forced = all(None not in options.sources[name] for name in names)
        if len(sources) == 1 and ((is_forced and len(names) == 1) or _are_separate_copies(mine, names)):
            for name in names:
                correspondence.pair(name, sources[0], Evidence.NAME if name in numbered else Evidence.WIRING)
        elif is_forced and _are_side_by_side(options, names, sources, mine, numbered):
            ties.append((names, sources))
    if ties:
        TieBreaker(correspondence, mine, theirs, ties).settle()

    for name, possible in options.sources.items():
        candidates = tuple(source for source in possible if source and source not in correspondence.taken)
        if candidates and correspondence.is_open(name):
            correspondence.doubts[name] = candidates
            correspondence.renumbered |= name in numbered
    # Nothing is loaded into these either way. The likeliest counterpart only serves to explain why.
    doubted = correspondence.doubted()
    for name, source in options.misfits.items():
        is_free = source not in correspondence.taken and source not in doubted
        if is_free and correspondence.is_open(name) and name not in correspondence.doubts:
            correspondence.pair(name, source, Evidence.WIRING)


def _are_side_by_side(
    options: Options, names: Sequence[str], sources: Sequence[str], mine: Side, numbered: Mapping[str, str]
) -> bool:
    """Whether only their order is in question, so that the ops around them may tell them apart."""
    if mine.is_list or len(names) != len(sources) or any(name in numbered for name in names):
        return False
    return all(len(options.sources[name]) == len(sources) for name in names)


def _are_separate_copies(mine: Side, names: Sequence[str]) -> bool:
    """Whether each lies in a whole copy of the model, so that the saved values are right for every one of them."""
    if mine.is_list or len(names) < 2 or not all(name in mine.wiring.uses for name in names):
        return False
    copies = [mine.wiring.pieces[mine.wiring.uses[name][0][0]] for name in names]
    return len(set(copies)) == len(names) and len({size for _, size in copies}) == 1


def _groups(options: Options) -> list[Group]:
    """Group the variables that share a possible source, directly or through others."""
    claimants = defaultdict(list)
    for name, sources in options.sources.items():
        for source in filter(None, sources):
            claimants[source].append(name)
    groups, seen = [], set()
    for first in options.sources:
        if first in seen:
            continue
        seen.add(first)
        names, shared = [first], []
        for name in names:  # which grows meanwhile
            for source in filter(None, options.sources[name]):
                if source in claimants:
                    shared.append(source)
                    others = [other for other in claimants.pop(source) if other not in seen]
                    seen.update(others)
                    names += others
        groups.append((names, shared))
    return groups
