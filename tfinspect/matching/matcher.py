"""The order in which evidence counts: the user, chosen names, the wiring, other names and shapes, owners.

Each stage answers only what it is sure of, and none takes back another's answer.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from tfinspect.matching.by_name import (
    pairs_by_chosen_names,
    pairs_under_another_scope,
    possibly_renumbered,
    withhold_shifted_layers,
)
from tfinspect.matching.by_order import settle_by_order
from tfinspect.matching.by_position import chains
from tfinspect.matching.by_sameness import match_identical, match_other_settings, match_same_graph, match_same_layers
from tfinspect.matching.correspondence import Correspondence, Evidence
from tfinspect.matching.followers import match_followers
from tfinspect.matching.hints import Hints
from tfinspect.matching.leftovers import Leftovers
from tfinspect.matching.optimizers import match_state_lists
from tfinspect.matching.ports import with_ports_of
from tfinspect.matching.sides import Side, mark_landmarks
from tfinspect.matching.tables import match_tables
from tfinspect.model.description import Model


class Known(NamedTuple):
    """Pairs that the formats show by themselves."""

    pairs: Mapping[str, str] = MappingProxyType({})
    evidence: Evidence = Evidence.UNCHANGED


def match(model: Model, saved: Model, hints: Hints, known: Known | None = None) -> Correspondence:
    correspondence = Correspondence(model, with_ports_of(model, saved))
    correspondence.declared_new = hints.new_variables(model)
    correspondence.pair_all(hints.pairs(model, saved, correspondence.declared_new), Evidence.USER)
    if known:
        correspondence.pair_all(known.pairs, known.evidence)
    if correspondence.open_variables():
        _match_weights(correspondence)
    if hints.by_order:
        settle_by_order(correspondence)
    match_followers(correspondence)
    match_state_lists(correspondence)
    match_tables(correspondence)
    return correspondence


def _match_weights(correspondence: Correspondence) -> None:
    sides = _sides(correspondence)
    is_wired = sides is not None and not sides[0].is_list
    named = pairs_by_chosen_names(correspondence)
    if not is_wired:
        named = withhold_shifted_layers(correspondence, named)
    numbered = possibly_renumbered(correspondence, named) if is_wired else {}
    correspondence.pair_all({name: named[name] for name in named if name not in numbered}, Evidence.NAME)
    if sides is not None and not _match_by_wiring(correspondence, *sides, numbered):
        sides = None
    undisputed = {name: source for name, source in numbered.items() if name not in correspondence.doubts}
    correspondence.pair_all(undisputed, Evidence.NAME)
    if is_wired:
        _pair_unplaced_biases(correspondence, named)
    Leftovers(correspondence, sides).match()


def _pair_unplaced_biases(correspondence: Correspondence, named: Mapping[str, str]) -> None:
    """One whose kernel no longer fits goes by its name after all, if the wiring has found neither side a place."""
    if correspondence.open_variables():
        doubted = correspondence.doubted()
        for name, source in pairs_by_chosen_names(correspondence, with_all_biases=True).items():
            if name not in named and name not in correspondence.doubts and source not in doubted:
                correspondence.pair(name, source, Evidence.NAME)


def _sides(correspondence: Correspondence) -> tuple[Side, Side] | None:
    """Both wirings or, failing those, both lists of layers."""
    model, saved = correspondence.model, correspondence.saved
    if model.wiring is not None and saved.wiring is not None:
        return Side(model, model.wiring), Side(saved, saved.wiring)
    if model.listed and saved.listed:
        own_chains, saved_chains = chains(model, saved)
        return Side(model, own_chains, is_list=True), Side(saved, saved_chains, is_list=True)
    return None


def _match_by_wiring(correspondence: Correspondence, mine: Side, theirs: Side, numbered: Mapping[str, str]) -> bool:
    """Returns False if the search runs out of budget, so that the wiring has had no say."""
    may_be_unedited = not numbered and not mine.is_list
    if may_be_unedited:
        match_identical(correspondence)
        is_same_size = len(mine.wiring.uses) == len(theirs.wiring.uses) or len(mine.variables) == len(theirs.variables)
        if is_same_size and correspondence.open_variables() and correspondence.free_variables():
            match_same_graph(correspondence)
    has_open = any(variable.name in mine.wiring.uses for variable in correspondence.open_variables())
    if not has_open or not any(variable.name in theirs.wiring.uses for variable in correspondence.free_variables()):
        return True
    mark_landmarks(mine, theirs)
    if may_be_unedited and match_same_layers(correspondence, mine, theirs):
        return True
    if may_be_unedited and match_other_settings(correspondence, mine, theirs):
        return True
    from tfinspect.matching.by_edits import match_by_edits

    if may_be_unedited and not correspondence.pairs:
        numbered = pairs_under_another_scope(correspondence)
    return match_by_edits(correspondence, mine, theirs, numbered)
