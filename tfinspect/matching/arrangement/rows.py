"""Find the weights whose rows stand for other ids now: under a reordered vocabulary, or in other `mod` shards."""

from collections.abc import Iterator, Mapping, Sequence

from tfinspect.matching.arrangement.rearrangement import Rearrangement, permutation
from tfinspect.matching.correspondence import Correspondence
from tfinspect.model.description import Model
from tfinspect.model.walks import reachable
from tfinspect.model.wiring import KERNEL, Step, Wiring

_VOCABULARY = "the vocabulary is in another order now"
_SHARDS = "the ids are dealt out by `mod` to another number of shards now"
_HOPS = 60


def reordered_vocabularies(correspondence: Correspondence) -> Iterator[tuple[str, Rearrangement]]:
    mine, theirs = _lookups_by_weight(correspondence.model), _lookups_by_weight(correspondence.saved)
    for name, source in correspondence.pairs.items():
        if name not in mine or source not in theirs:
            continue
        (lookups, is_direct), (saved_lookups, was_direct) = mine[name], theirs[source]
        saved = [lookup.vocabulary for lookup in saved_lookups]
        moved = [each for each in lookups if each.vocabulary not in saved and _has_moved(each.vocabulary, saved)]
        if not moved:
            continue
        words, rows = moved[0].vocabulary, (correspondence.model.variables[name].shape or (0,))[0]
        wiring = correspondence.model.wiring or Wiring([])
        step, port = wiring.first_step(name), wiring.uses[name][0][1]
        has_row_for_each = rows >= len(words) if step.op == "Gather" else port == KERNEL and rows == len(words)
        is_same_words = len(lookups) == len(saved) == 1 and sorted(words) == sorted(saved[0])
        if is_same_words and len(set(words)) == len(words) and is_direct and was_direct and has_row_for_each:
            place = {word: number for number, word in enumerate(saved[0])}
            yield name, permutation(_VOCABULARY, [*(place[word] for word in words), *range(len(words), rows)], 0)
        elif not all(each.has_asset for each in moved):  # which a repair can replace instead
            yield name, Rearrangement(_VOCABULARY)


def _has_moved(words: Sequence[str], saved: Sequence[Sequence[str]]) -> bool:
    """Whether a word has another number than in the saved vocabulary that is most like this one."""
    closest = max(saved, key=lambda other: len(set(other).intersection(words)))
    place = {word: number for number, word in enumerate(closest)}
    return any(place.get(word, number) != number for number, word in enumerate(words))


def _lookups_by_weight(model: Model) -> dict[str, tuple[list[Step], bool]]:
    """For each layer's main weight, the lookups whose ids reach it, and whether they do so unscrambled."""
    wiring = model.wiring
    if wiring is None or not (lookups := [index for index, step in enumerate(wiring.steps) if step.vocabulary]):
        return {}
    found: dict[str, tuple[list[Step], bool]] = {}
    for index in lookups:
        near = reachable(wiring.consumers[index], wiring.until_weights, _HOPS)
        gathers = [each for each in near if wiring.steps[each].op == "Gather" and wiring.steps[each].weights]
        behind = wiring.downstream(user for each in gathers for user in wiring.consumers[each])
        reached = [wiring.steps[each] for each in near - behind]  # a sparse lookup's mask passes the embedding by
        is_direct = not any(word in step.op for step in reached for word in ("Cross", "Hash", "Mod"))
        for name in {step.weights[0][1] for step in reached if step.weights}:
            found.setdefault(name, ([], is_direct))[0].append(wiring.steps[index])
    return found


def redealt_shards(
    correspondence: Correspondence, stored_pieces: Mapping[str, int]
) -> Iterator[tuple[str, Rearrangement]]:
    """With `mod`, shard `p` of `n` holds the ids `p`, `p + n` and so on, and the shards are saved end to end."""
    for name, source in correspondence.pairs.items():
        mine, theirs = correspondence.model.variables[name], correspondence.saved.variables[source]
        if (
            correspondence.saved.wiring is None
        ):  # then one piece is in order, and several are dealt out in an unknown way
            pieces = stored_pieces.get(theirs.key or "", 1)
            if mine.mod_shards not in (1, pieces) and pieces > 1:
                yield name, Rearrangement(_SHARDS)
            if pieces > 1:
                continue
        if mine.mod_shards != theirs.mod_shards and mine.shape and correspondence.model.wiring:
            place = {number: row for row, number in enumerate(_dealt(mine.shape[0], theirs.mod_shards))}
            yield name, permutation(_SHARDS, [place[number] for number in _dealt(mine.shape[0], mine.mod_shards)], 0)


def _dealt(ids: int, shards: int) -> list[int]:
    return [number for shard in range(shards) for number in range(shard, ids, shards)]
