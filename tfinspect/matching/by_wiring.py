"""Match weights by their place in the computation."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tfinspect.matching.correspondence import Correspondence, Evidence, can_hold, known_as, unique_pairs
from tfinspect.matching.sides import Side, Union, mark_landmarks, same_places
from tfinspect.matching.sweeps import without_sweep
from tfinspect.matching.ties import Group, TieBreaker
from tfinspect.matching.widths import doubt_chance_widths
from tfinspect.model.description import Role, Variable
from tfinspect.model.names import says_something
from tfinspect.model.wiring import BIAS, Wiring

if TYPE_CHECKING:
    from tfinspect.matching.align import Link

_MAX_ROUNDS = 8
_MAX_BRANCHES = 64
_FEWEST_GATE_WEIGHTS = 6

Candidates = Mapping[str, Sequence[str]]


def match_by_wiring(matching: Correspondence, wiring: Wiring, saved_wiring: Wiring, whole: bool) -> bool:
    """Returns False if the wirings differ and are too large to align. They are not `whole` if only chains of layers."""
    return _WiringMatcher(matching, Side(matching.model, wiring), Side(matching.saved, saved_wiring), whole).run()


class _WiringMatcher:
    def __init__(self, matching: Correspondence, mine: Side, theirs: Side, whole: bool) -> None:
        self._matching, self._mine, self._theirs, self._whole = matching, mine, theirs, whole
        self._told = set(matching.taken)
        self._maybe_new: set[str] = set()
        self._left_over: set[str] = set()

    def run(self) -> bool:
        if not self._has_work():
            return True
        if unswept := without_sweep(self._mine, self._theirs):
            self._mine = Side(self._matching.model, unswept)
        mark_landmarks(self._mine, self._theirs)
        self._maybe_new = self._left_over = self._pair_branches_by_traits()
        if (places := self._isomorphic_groups()) is not None:
            self._record_doubts(self._settle(places, None), None)
            self._doubt_detached_biases()
            return True
        for _ in range(_MAX_ROUNDS):  # each sure match narrows what the others can be
            known = len(self._matching.evidence)
            if (candidates := self._aligned_candidates()) is None:
                return False
            groups = self._settle(_connected(candidates), candidates)
            if len(self._matching.evidence) == known:
                self._follow_chosen_scopes(candidates)
                self._pair_gates()
            if len(self._matching.evidence) == known or not self._has_work():
                break
        self._record_doubts(groups, candidates)
        if self._whole:
            doubt_chance_widths(self._matching, self._mine, self._theirs)
        self._doubt_detached_biases()
        return True

    def _has_work(self) -> bool:
        return any(each.name in self._mine.wiring.uses for each in self._matching.open_variables()) and any(
            each.name in self._theirs.wiring.uses for each in self._matching.free_variables()
        )

    def _is_candidate(self, mine: str, theirs: str) -> bool:
        matching = self._matching
        return (
            matching.is_open(mine)
            and theirs not in matching.taken
            and self._mine.variable(mine).role.stands_alone
            and theirs in matching.saved.variables
            and matching.saved.variables[theirs].role.stands_alone
        )

    def _isomorphic_groups(self) -> list[Group] | None:
        """If both sides compute the same, the groups of variables that have the same place."""
        if (groups := same_places(self._mine, self._theirs, self._exact_colours)) is None:
            return None
        return [(mine, theirs) for mine, theirs in groups if mine and self._is_candidate(mine[0], theirs[0])]

    def _exact_colours(self, union: Union) -> Iterator[Hashable]:
        matching = self._matching
        for which, item in union.nodes:
            side = union.sides[which]
            if isinstance(item, int):
                step = side.steps[item]
                yield step.op, step.activation, step.stride, side.landmarks.get(item)
            elif (identity := item if which else matching.counterpart(item)) in matching.taken:
                yield identity
            else:
                variable = side.variable(item)
                yield variable.shape, variable.role, variable.idle, not which and item in matching.declared_new

    def _aligned_candidates(self) -> Candidates | None:
        from tfinspect.matching.align import Pin, align

        matching = self._matching
        their_pins = {name: Pin(name, name in self._told) for name in matching.taken}
        my_pins = {name: their_pins[theirs] for name, theirs in (matching.pairs | matching.reshaped).items()}
        for name in matching.declared_new & self._mine.wiring.uses.keys():
            if self._mine.wiring.first_step(name).weights[0][1] == name:
                my_pins[name] = Pin("", told=False)
        links = align(self._mine, self._theirs, my_pins, their_pins)
        if links is None:
            return None
        candidates: dict[str, dict[str, None]] = defaultdict(dict)
        needed = set()
        unsure = self._possibly_replaced(links)
        for link in links:
            for port, mine in self._mine.steps[link.mine].weights:
                for their_port, theirs in self._theirs.steps[link.theirs].weights:
                    if port == their_port and self._is_candidate(mine, theirs):
                        candidates[mine][theirs] = None
                        needed.update([mine] if link not in unsure and not link.optional else [])
        self._maybe_new = candidates.keys() - needed | self._left_over
        return {name: list(found) for name, found in candidates.items()}

    def _possibly_replaced(self, links: "Sequence[Link]") -> "set[Link]":
        """A layer with another activation, or that alone came to be shared or ceased to be, may be another layer.

        Not so if the change is part of a sweep. Where one layer of a block may have been replaced, so may all of it.
        """
        replaceable = list(filter(self._could_be_replaced, links))
        changes = Counter(finishes for _, finishes in {(link.theirs, link.finishes) for link in replaceable})
        reshared = {link: self._kernels(link)[1] for link in links if self._is_reshared(link)}
        lone = reshared if len(set(reshared.values())) == 1 else {}
        layers = {
            link
            for link in replaceable
            for new, old in [link.finishes]
            if (new != old and (changes[new, old] == 1 or changes[old, old])) or link in lone
            if self._matching.is_open(self._kernels(link)[0])
        }
        blocks = {link.blocks for link in layers if link.blocks[0] != link.blocks[1]}
        return layers | {link for link in links if link.blocks in blocks or link.stray or self._is_unlike(link)}

    def _is_unlike(self, link: "Link") -> bool:
        """Whether a hidden layer has both another shape and another activation."""
        mine, theirs = self._kernels(link)
        reshaped = self._mine.variable(mine).shape != self._theirs.variable(theirs).shape
        return reshaped and link.finishes[0] != link.finishes[1] and link.mine in self._mine.before_weights

    def _kernels(self, link: "Link") -> tuple[str, str]:
        return self._mine.steps[link.mine].weights[0][1], self._theirs.steps[link.theirs].weights[0][1]

    def _is_reshared(self, link: "Link") -> bool:
        mine, theirs = self._kernels(link)
        shared = len(self._mine.wiring.uses[mine]) > 1, len(self._theirs.wiring.uses[theirs]) > 1
        return self._mine.steps[link.mine].is_layer and shared[0] != shared[1]

    def _could_be_replaced(self, link: "Link") -> bool:
        """Whether this is a hidden layer that keeps its width, so that one could be taken out and another put in."""
        mine, theirs = self._kernels(link)
        shape = self._mine.variable(mine).shape or ()
        same_shape = shape == self._theirs.variable(theirs).shape
        hidden = link.mine in self._mine.before_weights or link.theirs in self._theirs.before_weights
        return same_shape and hidden and len(set(shape[-2:])) == 1

    def _settle(self, groups: list[Group], candidates: Candidates | None) -> list[Group]:
        """Pair what the groups settle, and return the rest."""
        side_by_side, unsettled = [], []
        for mine, theirs in groups:
            if not self._maybe_new.isdisjoint(mine):
                unsettled.append((mine, theirs))
            elif len(theirs) == 1 and (len(mine) == 1 or self._are_separate_copies(mine)):
                for name in mine:
                    self._matching.pair(name, theirs[0], Evidence.WIRING)
            elif candidates is None or self._are_side_by_side(mine, theirs, candidates):
                side_by_side.append((mine, theirs))
            else:
                unsettled.append((mine, theirs))
        if side_by_side:
            unsettled += TieBreaker(self._matching, self._mine, self._theirs, side_by_side).settle()
        return unsettled

    def _pair_branches_by_traits(self) -> set[str]:
        """Where some parallel branches were added or removed, pair those that kept their settings and named inputs.

        Returns the rest, which must not then be paired by elimination.
        """
        matching = self._matching
        left_over: set[str] = set()
        mine = self._mine.by_look(_used(self._mine, matching.open_variables()))
        theirs = self._theirs.by_look(_used(self._theirs, matching.free_variables()))
        for look in (
            look for look in mine if look in theirs and 2 < len(mine[look]) + len(theirs[look]) <= _MAX_BRANCHES
        ):
            ours = {self._mine.traits(name): name for name in mine[look]}
            others = {self._theirs.traits(name): name for name in theirs[look]}
            common = ours.keys() & others.keys()
            distinct = len(ours) == len(mine[look]) and len(others) == len(theirs[look])
            labelled = len({bool(labels) for _, labels in (*ours, *others)}) == 1
            if (
                distinct
                and labelled
                and common
                and ours.keys() != others.keys()
                and self._mine.wiring.are_parallel(mine[look])
                and self._theirs.wiring.are_parallel(theirs[look])
            ):
                for traits in common:
                    matching.pair(ours[traits], others[traits], Evidence.WIRING)
                left_over.update(name for traits, name in ours.items() if traits not in common)
        return left_over

    def _are_side_by_side(self, mine: list[str], theirs: list[str], candidates: Candidates) -> bool:
        """Whether all fit all and look alike. Layers in a row, whose place is uncertain, do not."""
        alike = len(self._mine.by_look(mine)) == len(self._theirs.by_look(theirs)) == 1
        return alike and all(len(candidates[name]) == len(theirs) == len(mine) for name in mine)

    def _pair_gates(self) -> None:
        """A cell that is unrolled to another length aligns in many ways, but its weights still lie side by side."""
        sides = (self._mine, self._matching.open_variables()), (self._theirs, self._matching.free_variables())
        # A cell that is in a loop on one side, or is taken for one step, shows only on the other.
        is_cell = any(len(_repeated(side, side.variables.values())) >= _FEWEST_GATE_WEIGHTS for side, _ in sides)
        mine, theirs = (side.by_look(_repeated(side, each) or _used(side, each) * is_cell) for side, each in sides)
        unrolled = any(_repeated(side, variables) for side, variables in sides)
        if unrolled and mine.keys() == theirs.keys() and all(len(mine[look]) == len(theirs[look]) for look in mine):
            TieBreaker(self._matching, self._mine, self._theirs, [(mine[look], theirs[look]) for look in mine]).settle()

    def _are_separate_copies(self, names: list[str]) -> bool:
        """Whether each lies in a whole copy of the model, so that the saved values are right for every one of them."""
        copies = [self._mine.wiring.pieces[self._mine.wiring.uses[name][0][0]] for name in names]
        return self._whole and len(set(copies)) == len(names) and len({size for _, size in copies}) == 1

    def _follow_chosen_scopes(self, candidates: Candidates) -> None:
        """Where the wiring leaves a choice, `conv2/Variable` is the `conv2/Variable_1` of the same shape."""
        matching = self._matching

        sides = []
        own_words: dict[int, tuple[str, ...]] = {}
        for model in (matching.model, matching.saved):
            weights = [each for each in model.variables.values() if each.role == Role.WEIGHT and not each.idle]
            stems = [matching.names.stem(known_as(each)) for each in weights]
            shared = len(os.path.commonprefix([stem[:-1] for stem in stems]))  # a scope around everything says nothing
            own_words |= {id(each): stem[shared:] for each, stem in zip(weights, stems, strict=True)}
            sides.append(weights)

        def scope_and_shape(variable: Variable) -> Hashable:
            return (own_words[id(variable)], variable.shape) if says_something(own_words[id(variable)]) else None

        for mine, theirs in (*unique_pairs(sides[0], sides[1], scope_and_shape), *_unchanged_scopes(matching, *sides)):
            if theirs.name in candidates.get(mine.name, ()) and self._is_candidate(mine.name, theirs.name):
                matching.pair(mine.name, theirs.name, Evidence.NAME)

    def _record_doubts(self, groups: list[Group], candidates: Candidates | None) -> None:
        matching = self._matching
        misfits = []
        for mine, theirs in groups:
            options: dict[Hashable, tuple[list[str], tuple[str, ...]]] = {}  # look-alikes share theirs
            for name in filter(matching.is_open, mine):
                own = candidates[name] if candidates and len(self._mine.wiring.uses[name]) < 3 else theirs
                variable = matching.model.variables[name]
                if (look := (id(own), variable.shape, variable.dtype, variable.reshapes)) not in options:
                    free = [other for other in own if other not in matching.taken]
                    options[look] = (
                        free,
                        tuple(each for each in free if can_hold(variable, matching.saved.variables[each])),
                    )
                free, fitting = options[look]
                if fitting:
                    matching.doubts[name] = fitting
                else:
                    misfits += [(name, other) for other in free]
        # Nothing is loaded into these either way. The likeliest counterpart only serves to explain why.
        doubted = matching.doubted()
        for name, other in sorted(misfits, key=lambda pair: self._unlikeness(*pair)):
            if matching.is_open(name) and other not in matching.taken and other not in doubted:
                matching.pair(name, other, Evidence.WIRING)

    def _doubt_detached_biases(self) -> None:
        """A bias is no surer than its kernel or scale, even where it is a step of its own, as in a written-out norm."""
        matching, wiring = self._matching, self._mine.wiring
        for name in list(matching.pairs):
            placed = matching.evidence[name] == Evidence.WIRING and name in wiring.uses
            if placed and wiring.first_step(name).weights == [(BIAS, name)]:
                kernels = [each for each in wiring.feeders(name) if len(wiring.first_step(each).weights) == 1]
                if kernels and matching.evidence.keys().isdisjoint(kernels):
                    matching.reopen(name)

    def _unlikeness(self, mine: str, theirs: str) -> bool:
        return self._mine.wiring.first_step(mine).activation != self._theirs.wiring.first_step(theirs).activation


def _unchanged_scopes(
    matching: Correspondence, mine: Sequence[Variable], theirs: Sequence[Variable]
) -> Iterator[tuple[Variable, Variable]]:
    """The weights of each chosen outer scope that holds the same names and shapes on both sides, as a head may."""
    scopes: dict[str, tuple[dict[Hashable, Variable], dict[Hashable, Variable]]] = defaultdict(lambda: ({}, {}))
    for side, weights in enumerate((mine, theirs)):
        for weight in weights:
            scopes[known_as(weight).partition("/")[0]][side][known_as(weight), weight.shape] = weight
    for scope, (own, saved) in scopes.items() if len(scopes) > 1 else ():
        if own.keys() == saved.keys() and says_something([scope]) and not matching.names.is_generated(scope):
            yield from ((own[key], saved[key]) for key in own)


def _used(side: Side, variables: Iterable[Variable], times: int = 1) -> list[str]:
    return [each.name for each in variables if len(side.wiring.uses.get(each.name, ())) >= times and not each.idle]


def _repeated(side: Side, variables: Iterable[Variable]) -> list[str]:
    return _used(side, variables, times=3)


def _connected(candidates: Candidates) -> list[Group]:
    """Group variables that share a candidate, directly or through others."""
    claimants = defaultdict(list)
    for name, others in candidates.items():
        for other in others:
            claimants[other].append(name)
    groups, seen = [], set()
    for start in candidates:
        if start not in seen:
            seen.add(start)
            mine, theirs = [start], []
            for name in mine:
                for other in candidates[name]:
                    if other in claimants:
                        theirs.append(other)
                        fresh = [claimant for claimant in claimants.pop(other) if claimant not in seen]
                        seen.update(fresh)
                        mine += fresh
            groups.append((mine, theirs))
    return groups
