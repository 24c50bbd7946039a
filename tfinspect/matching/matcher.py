"""The order in which evidence counts: the user, chosen names, the wiring, other names and shapes, owners."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

from tfinspect.matching.by_name import Leftovers, match_chosen_names, match_unchanged
from tfinspect.matching.by_order import settle_by_order
from tfinspect.matching.by_position import chains, doubt_unseen_swaps
from tfinspect.matching.by_wiring import match_by_wiring
from tfinspect.matching.correspondence import Correspondence, Evidence
from tfinspect.matching.followers import match_followers
from tfinspect.matching.hints import Hints
from tfinspect.matching.optimizers import match_state_lists
from tfinspect.matching.ports import with_ports_of
from tfinspect.matching.renumbering import doubt_contradictions, possibly_renumbered
from tfinspect.matching.rivals import doubt_rivalled
from tfinspect.matching.tables import match_tables
from tfinspect.matching.widths import doubt_growing_widths
from tfinspect.model.description import Model


class Known(NamedTuple):
    """Pairs that the formats show by themselves."""

    pairs: Mapping[str, str] = MappingProxyType({})
    evidence: Evidence = Evidence.UNCHANGED


def match(model: Model, saved: Model, hints: Hints, known: Known | None = None) -> Correspondence:
    known = known or Known()
    saved = with_ports_of(model, saved)
    matching = _match_weights(model, saved, hints, known)
    if model.wiring and saved.wiring and (suspects := possibly_renumbered(matching)):
        doubt_contradictions(matching, _match_weights(model, saved, hints, known, nameless=suspects), suspects)
    if hints.by_order:
        settle_by_order(matching)
    match_followers(matching)
    match_state_lists(matching)
    match_tables(matching)
    return matching


def _match_weights(
    model: Model, saved: Model, hints: Hints, known: Known, nameless: Collection[str] = ()
) -> Correspondence:
    matching = Correspondence(model, saved)
    matching.declared_new = hints.new_variables(model)
    for mine, theirs in hints.pairs(model, saved, matching.declared_new).items():
        matching.pair(mine, theirs, Evidence.USER)
    for mine, theirs in known.pairs.items():
        if matching.is_open(mine) and theirs not in matching.taken and mine not in nameless:
            matching.pair(mine, theirs, known.evidence)
    if not matching.open_variables():
        return matching
    match_chosen_names(matching, nameless)
    match_unchanged(matching)
    wirings, by_position = None, False
    if model.wiring is not None and saved.wiring is not None:
        wirings = model.wiring, saved.wiring
    elif model.listed and saved.listed:
        wirings, by_position = chains(model, saved), True
    if wirings and not match_by_wiring(matching, *wirings, whole=not by_position):
        wirings = None
    if by_position:
        doubt_unseen_swaps(matching)
    Leftovers(matching, wirings, by_position).match()
    doubt_rivalled(matching, None if by_position else wirings)
    if model.wiring:
        doubt_growing_widths(matching, model.wiring)
    return matching
