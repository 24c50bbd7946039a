"""Name the causes: what the user did, in the fewest sentences that account for every difference."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tfinspect.matching.correspondence import Correspondence, Evidence, known_as
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.names import AVERAGE_SUFFIX, natural_order, split_counter
from tfinspect.model.words import count, shape_text, some
from tfinspect.restoring.averages import labelled_averages
from tfinspect.restoring.diagnosis import Diagnosis
from tfinspect.restoring.report import Finding, Verdict

_MAX_RULES = 3
_UNNAMED = "its optimizer"


class Explainer:
    def __init__(self, diagnosis: Diagnosis) -> None:
        self._diagnosis, self._correspondence = diagnosis, diagnosis.correspondence
        self._model, self._saved = diagnosis.model, diagnosis.saved.model
        self._weights = [each for each in diagnosis.variables if each.role == Role.WEIGHT and not each.is_unsaved]
        self._pairs = [
            (each, self._saved.variables[theirs])
            for each in self._weights
            if (theirs := self._correspondence.counterpart(each.name))
        ]
        self._new = [each for each in self._weights if self._is_unmatched(each)]
        spoken_for = self._correspondence.taken | self._correspondence.doubted()
        self._gone = [
            each for each in self._saved.variables.values() if each.role == Role.WEIGHT and each.name not in spoken_for
        ]
        is_graph = not any(each.aliases for each in (*self._weights[:1], *self._gone[:1]))
        self._twice = list(self._built_twice()) if is_graph else []
        self._particular = list(diagnosis.target.explain(diagnosis))
        explained = {finding.kind for finding in self._particular} - {"left_out"}
        self._names_matter = diagnosis.target.names_matter and not explained and diagnosis.verdict != Verdict.RIGHT
        if diagnosis.saved.objects is not None and self._weights[:1] and self._weights[0].aliases:  # loaded by path
            self._names_matter &= any(row.misloaded and row.role == Role.WEIGHT for row in diagnosis.rows)

    def causes(self) -> tuple[Finding, ...]:
        if not self._weights and self._diagnosis.is_unbuilt:
            return (Finding("unbuilt", "The model has no variables yet. Build it, or call it once, before loading."),)
        if self._diagnosis.is_weightless and self._diagnosis.verdict == Verdict.UNSURE:
            weightless = (
                "Neither the model nor the checkpoint has any weights, so there are none to compare. If there should "
                "be some, build the model, or call it once, before saving and before loading."
            )
            return (*self._damage(), Finding("unbuilt", weightless))
        if (
            self._weights
            and not self._pairs
            and not self._correspondence.doubts
            and not self._correspondence.declared_new
        ):
            unrelated = (
                "No weight of the model has a counterpart in the checkpoint. It was probably saved from another model."
            )
            return (*self._damage(), Finding("unrelated", unrelated))
        return (
            *self._damage(),
            *self._twice,
            *self._particular,
            *(self._renames() if self._names_matter else ()),
            *self._added_and_removed(),
            *(self._order() if self._names_matter else ()),
            *self._reshaped(),
            *self._ambiguity(),
            *self._rearranged(),
            *self._layouts(),
            *self._tables(),
            *self._diagnosis.faults,
            *self._storage(),
            *self._averages(),
            *self._optimizer(),
        )

    def notes(self) -> Iterator[str]:
        yield from self._diagnosis.saved.notes
        yield from self._diagnosis.target.notes(self._diagnosis)
        left = [each for each in self._saved.variables.values() if each.role == Role.SLOT and each.aliases]
        state = [each.role for each in self._model.variables.values() if each.role.is_optimizer_state]
        if (
            left
            and state
            and Role.SLOT not in state
            and not any(fault.kind == "optimizer" for fault in self._diagnosis.faults)
            and not self._diagnosis.target.keeps_waiting_state(self._diagnosis)
        ):
            yield (
                "The model's optimizer has no slots yet, so it gets none of the saved ones. Build it first to keep "
                "them."
            )
        if names := list(self._rewired()):
            yield f"Matched by the name that you chose, although wired differently now: {some(names)}."
        loaded = {self._correspondence.pairs.get(each.name) for each in self._weights if not _asks_for_average(each)}
        has_averages = bool(labelled_averages(self._model))
        if not has_averages and not self._diagnosis.wants_averages and loaded & self._diagnosis.saved_averages.keys():
            yield (
                "The checkpoint holds both the raw weights and their moving averages, and the model reads the "
                "raw ones. "
                "To evaluate with the averages, run fix with --averages."
            )

    def _is_unmatched(self, variable: Variable) -> bool:
        return variable.name not in self._correspondence.evidence and variable.name not in self._correspondence.doubts

    def _damage(self) -> Iterator[Finding]:
        damage = self._diagnosis.damage
        for each in damage[:_MAX_RULES]:
            hit = (
                f" This affects {count(len(each.keys), 'tensor')}: {some(each.keys)}."
                if each.error != "DataLossError"
                else ""
            )
            yield Finding("damage", each.message + hit)
        if others := [key for each in damage[_MAX_RULES:] for key in each.keys]:
            yield Finding("damage", f"Also damaged: {some(others)}.")

    def _built_twice(self) -> Iterator[Finding]:
        """A second copy shows as leftovers, or doubts, with just the shapes of the weights that were matched."""
        cure = "as happens when a notebook cell is run again without tf.reset_default_graph()"
        if _repeats(self._gone, [theirs for _, theirs in self._pairs], self._correspondence):
            self._gone = []
            yield Finding(
                "built_twice",
                f"The graph was built twice before it was saved, {cure}. The checkpoint holds both copies, and "
                "the one that was trained belongs in the model.",
            )
        elif _repeats(self._new, [mine for mine, _ in self._pairs], self._correspondence) or _repeats_sources(
            self._pairs
        ):
            self._new = []
            yield Finding(
                "built_twice",
                f"The model's graph was built twice, {cure}, or both built and imported. Its second copy has "
                "names that the checkpoint never had.",
            )
        elif not self._pairs and self._correspondence.doubts:
            saved = [each for each in self._saved.variables.values() if each.role == Role.WEIGHT]
            for side, more, fewer in (("saved", saved, self._weights), ("model's", self._weights, saved)):
                if len(more) > len(fewer) and _repeats(more, fewer, self._correspondence):
                    yield Finding(
                        "built_twice",
                        f"The {side} graph was built twice, {cure}, and nothing shows which copy is meant.",
                    )

    def _renames(self) -> Iterator[Finding]:
        rules = defaultdict(list)
        for mine, theirs in self._pairs:
            stems = (self._correspondence.names.stem(known_as(each)) for each in (theirs, mine))
            if (rule := _difference(*stems)) != ("", "", False):
                rules[rule].append((known_as(theirs), known_as(mine)))
        if len(rules) > _MAX_RULES or (
            len(rules) > 1 and all(len(pairs) == 1 and not rule[2] for rule, pairs in rules.items())
        ):
            renamed = [pair for pairs in rules.values() for pair in pairs]
            examples = some([f"{old} is now {new}" for old, new in renamed[:2]])
            yield Finding(
                "renamed",
                f"{count(len(renamed), 'weight')} got other names: {examples}{', and so on' * (len(renamed) > 2)}.",
            )
            return
        for (old, new, is_scope), pairs in rules.items():
            who = "Everything" if len(pairs) == len(self._pairs) > 1 else some([pair[0] for pair in pairs], 1)
            if not is_scope:
                text = f"{old or pairs[0][0]} is now called {new or pairs[0][1]}" + f", in {len(pairs)} places" * (
                    len(pairs) > 1
                )
            elif old and new:
                text = f"{who} moved from {old}/ to {new}/"
            else:
                text = f"{who} moved under {new}/" if new else f"{who} moved out of {old}/"
            yield Finding("renamed", f"{text}.")

    def _added_and_removed(self) -> Iterator[Finding]:
        undeclared = [each for each in self._new if each.name not in self._correspondence.declared_new]
        shifted = (
            self._names_matter and not self._correspondence.doubts and bool(self._renumbered()) and self._kept_order()
        )
        shift = " Generated names follow creation order, so those after it have shifted." * shifted
        if undeclared:
            yield Finding(
                "inserted", f"New in the model, with nothing saved for it: {_layers(self._model, undeclared)}.{shift}"
            )
            shift = ""
        if gone := [
            each for each in self._gone if not each.idle and each.name not in self._correspondence.declared_new
        ]:
            yield Finding("removed", f"Saved, but no longer in the model: {_layers(self._saved, gone)}.{shift}")
            shift = ""
        if shift and not self._twice:
            yield Finding(
                "reordered", "Generated names follow creation order, and their numbers have shifted since the save."
            )

    def _renumbered(self) -> list[tuple[Variable, Variable]]:
        """The pairs whose generated counters differ."""
        names = self._correspondence.names

        def counters(variable: Variable) -> list[int]:
            name = known_as(variable)
            parts = zip(name.split("/"), names.stem(name), strict=False)
            return [split_counter(part)[1] for part, stem in parts if part != stem]

        return [
            (mine, theirs)
            for mine, theirs in self._pairs
            if names.is_generated(known_as(mine))
            and names.is_generated(known_as(theirs))
            and counters(mine) != counters(theirs)
        ]

    def _kept_order(self) -> bool:
        """Whether variables with the same generated name were created in the same order on both sides."""
        families = defaultdict(list)
        for mine, theirs in self._pairs:
            stems = tuple(self._correspondence.names.stem(known_as(each)) for each in (mine, theirs))
            families[stems].append((natural_order(known_as(mine)), natural_order(known_as(theirs))))
        in_model_order = ([theirs for _, theirs in sorted(family)] for family in families.values())
        return all(order == sorted(order) for order in in_model_order)

    def _order(self) -> Iterator[Finding]:
        moved = [mine for mine, _ in self._renumbered()]
        if moved and not self._kept_order() and not self._twice:
            layers = len(_layer_groups(self._model, moved))
            if len(moved) == 2:
                what = (
                    f"{some(sorted((each.name for each in moved), key=natural_order))} were created in the other order"
                )
            elif layers == 2:
                what = "The two layers were created in the other order"
            else:
                what = f"{count(len(moved), 'weight')} were created in a different order"
            yield Finding("reordered", f"{what}. Their names are generated, so they record only the order of creation.")

    def _reshaped(self) -> Iterator[Finding]:
        changed = [(mine, theirs) for mine, theirs in self._pairs if mine.name in self._correspondence.reshaped]
        if not changed:
            return
        layers = _layer_groups(self._model, [mine for mine, _ in changed])
        mine, theirs = max(changed, key=lambda pair: len(pair[0].shape or ()))
        change = _shape_change(mine, theirs)
        if len(layers) == 1 and self._is_head(mine, theirs):
            yield Finding("reshaped", f"The head has changed size: {change}. It has to start afresh.")
        else:
            others = f" So did {some([each.name for each, _ in changed if each is not mine])}." * (len(changed) > 1)
            yield Finding("reshaped", f"A weight changed shape: {change}.{others}")

    def _is_head(self, mine: Variable, theirs: Variable) -> bool:
        wiring = self._model.wiring
        if wiring is None or mine.name not in wiring.uses:
            return (mine.shape or ())[:-1] == (theirs.shape or ())[:-1]
        step = wiring.uses[mine.name][-1][0]
        return wiring.downstream([step]).intersection(wiring.weighted) == {step}

    def _ambiguity(self) -> Iterator[Finding]:
        doubtful = [
            each.name
            for each in self._diagnosis.variables
            if each.role.stands_alone
            and each.name in self._correspondence.doubts
            and each.name not in self._correspondence.clashes
        ]
        if not doubtful:
            return
        if self._correspondence.renumbered:
            why = "The names that you chose seem to have been numbered afresh. They contradict the wiring for"
        elif self._saved.listed and (self._saved.wiring is None or self._model.wiring is None):
            why = "Unnamed layers have the same shapes, and their order alone cannot place"
        elif self._saved.wiring is None:
            why = "No graph was saved with the checkpoint, and names and shapes alone cannot place"
        elif self._model.wiring is None:
            why = "The model does not show how its layers are connected, and names and shapes alone cannot place"
        elif doubtful[0] not in self._model.wiring.uses:
            why = "No layer uses them, and names and shapes alone cannot place"
        elif len(self._correspondence.doubts[doubtful[0]]) == 1 and len(self._weights) == len(self._pairs) + len(
            doubtful
        ) == len(self._saved.wiring.uses):
            why = "A layer was moved, changed or replaced by a new one, and the wiring cannot show which for"
        else:
            why = "Layers look alike, and the wiring fits more than one answer for"
        yield Finding("ambiguous", f"{why} {some(doubtful)}.")

    def _layouts(self) -> Iterator[Finding]:
        if clashes := self._correspondence.clashes:
            stored = self._saved.variables[next(iter(clashes.values()))]
            how = "" if stored.layout in ("", "plain", "recurrent") else f" ({stored.layout} layout)"
            yield Finding(
                "layout",
                f"{stored.key}{how} is laid out differently from {some(list(clashes))}, in a way that cannot be "
                "converted with certainty. It is not copied just because a shape fits.",
            )
        sources = self._diagnosis.sources
        converted = {name: source.derivation.layout for name, source in sources.items() if source.derivation}
        if converted and self._diagnosis.verdict != Verdict.RIGHT:
            yield Finding(
                "layout", f"A repair converts {some(list(converted))} from {some(sorted(set(converted.values())))}."
            )

    def _tables(self) -> Iterator[Finding]:
        tables = [row for row in self._diagnosis.rows if row.role == Role.TABLE]
        for row in [row for row in tables if row.source and row.misloaded][:_MAX_RULES]:
            gets = "gets another's entries" if row.loads else "is not filled"
            yield Finding(
                "table",
                f"The table or iterator {row.name} {gets}. It was saved as {self._correspondence.pairs[row.name]}.",
            )
        if doubtful := [row.name for row in tables if row.candidates]:
            yield Finding("ambiguous", f"Neither names nor neighbours show which saved table is {some(doubtful)}.")

    def _storage(self) -> Iterator[Finding]:
        sources = [(self._model.variables[name], source) for name, source in self._diagnosis.sources.items()]
        if casts := [
            (mine, theirs)
            for mine, theirs in sources
            if mine.dtype != theirs.dtype and not self._diagnosis.target.casts
        ]:
            mine, theirs = casts[0]
            others = f" So do {count(len(casts) - 1, 'more variable')}." * (len(casts) > 1)
            yield Finding(
                "dtype", f"{mine.name} differs only in type: saved as {theirs.dtype}, {mine.dtype} now.{others}"
            )
        if cut := [
            (mine, theirs)
            for mine, theirs in sources
            if mine.role == Role.WEIGHT
            and not theirs.derivation
            and len(mine.stored_keys) not in (0, len(theirs.stored_keys))
        ]:
            mine, theirs = cut[0]
            keys = f"saved as {some(theirs.stored_keys)} and asked for as {some(mine.stored_keys)}"
            yield Finding("partitioned", f"{mine.name} is one tensor in parts, {keys}.")

    def _averages(self) -> Iterator[Finding]:
        sources = self._diagnosis.sources
        averages = [each for each in self._model.variables.values() if each.role == Role.AVERAGE]
        asking = [each for each in self._weights if _asks_for_average(each) and each.name in sources]
        if any(self._is_unmatched(each) and each.owners[0] in sources for each in averages) or any(
            not _asks_for_average(sources[each.name]) for each in asking
        ):
            yield Finding(
                "averages",
                "The model expects moving averages, and the checkpoint holds only the raw weights. A repair "
                "starts the averages from those.",
            )
        elif any(
            sources[each.name].role != Role.WEIGHT or _asks_for_average(sources[each.name])
            for each in self._weights
            if each.name in sources and not _asks_for_average(each)
        ):
            which = "were asked for" if self._diagnosis.wants_averages else "are all that the checkpoint holds"
            yield Finding("averages", f"The model reads plain names, and the moving averages {which}.")

    def _optimizer(self) -> Iterator[Finding]:
        def lacks_state(variable: Variable) -> bool:
            has_weight = not variable.owners or any(owner in self._correspondence.pairs for owner in variable.owners)
            return has_weight and self._is_unmatched(variable) and bool(variable.stored_keys or variable.aliases)

        lacking = [each for each in self._model.variables.values() if lacks_state(each) and each.role != Role.WEIGHT]
        if mine := _optimizer_names(each for each in lacking if each.role.is_optimizer_state):
            theirs = _optimizer_names(each for each in self._saved.variables.values() if each.role.is_optimizer_state)
            has_slots = any(self._model.variables[name].role == Role.SLOT for name in self._correspondence.pairs)
            is_same = theirs == mine or (has_slots and _UNNAMED in (mine, theirs))
            other = "optimizer state that cannot be matched to it" if theirs == _UNNAMED else f"that of {theirs}"
            held = "none" if not theirs else "only part of it" if is_same else other
            lead = "All weights are there; only optimizer state differs. " * (
                len(self._correspondence.pairs.keys() & {each.name for each in self._weights}) == len(self._weights)
            )
            yield Finding("optimizer", f"{lead}The model needs state for {mine}, and the checkpoint has {held}.")
        if counters := [
            each.name
            for each in lacking
            if each.role == Role.COUNTER and each.name not in self._correspondence.declared_new
        ]:
            yield Finding("counter", f"The checkpoint has no counter for {some(counters)}.")
        misplaced = [row.name for row in self._diagnosis.rows if row.misloaded and row.role != Role.TABLE]
        if (
            misplaced
            and self._diagnosis.verdict == Verdict.WRONG
            and not any(row.misloaded and row.role == Role.WEIGHT for row in self._diagnosis.rows)
        ):
            yield Finding(
                "optimizer",
                f"The weights are right, but {some(misplaced)} would get state that belongs elsewhere.",
            )

    def _rewired(self) -> Iterator[str]:
        mine, theirs = self._model.wiring, self._saved.wiring
        if mine is None or theirs is None:
            return
        for variable, source in self._pairs:
            is_used = variable.name in mine.uses and source.name in theirs.uses
            if not is_used or self._correspondence.evidence[variable.name] != Evidence.NAME:
                continue
            is_main = mine.first_step(variable.name).weights[0][1] == variable.name
            if is_main and set(map(self._correspondence.counterpart, mine.feeders(variable.name))) != theirs.feeders(
                source.name
            ):
                yield variable.name

    def _rearranged(self) -> Iterator[Finding]:
        by_cause = defaultdict(list)
        for each in self._weights:
            if each.name in self._diagnosis.rearranged:
                by_cause[self._diagnosis.rearranged[each.name].why].append(each.name)
        for why, names in by_cause.items():
            yield Finding("rearranged", f"The saved values of {some(names)} are in another order, because {why}.")


def _asks_for_average(variable: Variable) -> bool:
    return (variable.key or "").endswith(AVERAGE_SUFFIX)


def _repeats(extra: Sequence[Variable], base: Sequence[Variable], correspondence: Correspondence) -> bool:
    """Whether `extra` is one or more whole copies of `base`, by names without their counters and by shapes."""
    extras, bases = (
        Counter((correspondence.names.stem(each.name)[-1], each.shape) for each in side) for side in (extra, base)
    )
    copies = len(extra) // max(len(base), 1)
    twins = len(base) > 2 or any(each.idle for each in extra) or len({each.shape for each in base}) > 1
    return copies > 0 and twins and extras == Counter({kind: number * copies for kind, number in bases.items()})


def _repeats_sources(pairs: Sequence[tuple[Variable, Variable]]) -> bool:
    return bool(pairs) and min(Counter(theirs.name for _, theirs in pairs).values()) > 1


def _difference(old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, str, bool]:
    """What remains of two names without their common end or else their common start, and whether that is a scope."""
    tail = len(os.path.commonprefix([old[::-1], new[::-1]]))
    if tail:
        return "/".join(old[:-tail]), "/".join(new[:-tail]), old != new
    head = len(os.path.commonprefix([old, new]))
    return "/".join(old[head:]), "/".join(new[head:]), False


def _layer_groups(model: Model, variables: Iterable[Variable]) -> dict[int | str, list[str]]:
    uses = model.wiring.uses if model.wiring else {}
    groups: dict[int | str, list[str]] = defaultdict(list)
    for each in variables:
        groups[uses[each.name][0][0] if each.name in uses else ""].append(each.name)
    return groups


def _layers(model: Model, variables: Iterable[Variable]) -> str:
    titles = model.wiring.layer_titles if model.wiring else {}
    groups = _layer_groups(model, variables).items()
    return some(
        [f"{titles[step]} ({', '.join(names)})" if isinstance(step, int) else some(names) for step, names in groups], 2
    )


def _shape_change(mine: Variable, theirs: Variable) -> str:
    if mine.shape == theirs.shape:
        return f"{mine.name} was {theirs.dtype} and is now {mine.dtype}"
    text = f"{mine.name} was {shape_text(theirs.shape)} and is now {shape_text(mine.shape)}"
    axes = [axis for axis, (a, b) in enumerate(zip(mine.shape or (), theirs.shape or (), strict=False)) if a != b]
    return f"{text}, on axis {axes[0]}" if len(axes) == 1 and len(mine.shape or ()) > 1 else text


def _optimizer_names(state: Iterable[Variable]) -> str:
    names = {each.optimizer or split_counter(each.slot.partition("/")[0])[0] for each in state}
    return some(sorted(names - {"optimizer"})) or _UNNAMED * bool(names)
