"""Find every matched weight that must be rearranged, and have its slots and averages follow."""

from collections.abc import Mapping
from itertools import chain

from tfinspect.matching.arrangement.axes import reordered_flattenings, transposed_kernels
from tfinspect.matching.arrangement.concatenation import reordered_concatenations
from tfinspect.matching.arrangement.rearrangement import Rearrangement
from tfinspect.matching.arrangement.rows import redealt_shards, reordered_vocabularies
from tfinspect.matching.correspondence import Correspondence, Evidence
from tfinspect.model.description import Role


def find_rearrangements(correspondence: Correspondence, stored_pieces: Mapping[str, int]) -> dict[str, Rearrangement]:
    """`stored_pieces` has the number of slices of each partitioned key. Transposed kernels become pairs."""
    found: dict[str, Rearrangement] = {}
    for name, rearrangement in chain(
        transposed_kernels(correspondence),
        reordered_concatenations(correspondence),
        reordered_flattenings(correspondence),
        reordered_vocabularies(correspondence),
        redealt_shards(correspondence, stored_pieces),
    ):
        found[name] = Rearrangement(f"{found[name].why}, and {rearrangement.why}") if name in found else rearrangement
    # Where no conversion is known, a rule of the user's means the values as they are.
    found = {
        name: each for name, each in found.items() if each.convert or correspondence.evidence[name] != Evidence.USER
    }
    found |= _for_followers(correspondence, found)
    for name in found.keys() & correspondence.reshaped.keys():
        correspondence.pairs[name] = correspondence.reshaped.pop(name)
    return found


def _for_followers(correspondence: Correspondence, weights: Mapping[str, Rearrangement]) -> dict[str, Rearrangement]:
    """A slot of another shape than its weight, as Adafactor has, starts afresh."""
    found = {}
    for name, variable in correspondence.model.variables.items() if weights else ():
        owner = variable.owners[0] if variable.role in (Role.SLOT, Role.AVERAGE) and variable.owners else ""
        if owner in weights and correspondence.counterpart(name):
            if variable.shape == correspondence.model.variables[owner].shape:
                found[name] = weights[owner]
            elif variable.shape and name in correspondence.pairs:
                correspondence.reshaped[name] = correspondence.pairs.pop(name)
    return found
