"""Find where two models that have parted could join again.

A cut is a tensor on each side that stand for each other. The open calls before them are the difference. The cut with
the fewest such calls is taken if it is proven, or if what it leaves out is plainly one layer in two versions. It is
proven if B, going on from A's tensor, comes to another of A's tensors.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from tfinspect.model.recording import Call, Kind
from tfinspect.tracing.agreement import are_equal, error_between, without_ones
from tfinspect.tracing.pairing import Pairing
from tfinspect.tracing.places import END, Cut, OpenSide, Place
from tfinspect.tracing.trials import Trials, values_for

_SHORT = 12  # as a cost, for places whose tensors may differ in size
_RELATED = 0.7  # an error below which two tensors have to do with each other


class CutFinder:
    def __init__(self, pairing: Pairing, a: OpenSide, b: OpenSide) -> None:
        self._pairing, self._a, self._b = pairing, a, b
        self._is_balanced = sum(each.size for each in a.weights) == sum(each.size for each in b.weights)

    def find(self) -> Cut | None:
        """Between places that start from the same tensor, or else between any, since a layer may take the wrong one."""
        cuts = sorted(self._cuts(), key=lambda cut: (self._rank(cut), cut.is_resized, len(cut.a.calls + cut.b.calls)))
        related = [cut for cut in cuts if not cut.a.roots.isdisjoint(cut.b.roots)]
        others = [cut for cut in cuts if cut.a.roots.isdisjoint(cut.b.roots) and cut.a.layers and cut.b.layers]
        for candidates in (related, others):
            if found := self._first_accepted(candidates):
                return next((_laid_out(cut) for cut in candidates if _is_hidden_in(cut, found)), found)
        return next((_laid_out(cut) for cut in related if cut.a.is_output and cut.b.is_output), None)

    def takers(self, cut: Cut) -> list[Call]:
        """If B's tensor is paired, the calls that should take A's instead."""
        open_calls = list(filter(self._b.is_open, self._b.consumers[cut.b.number]))
        others_in_a = (call for root in cut.b.roots for call in self._a.consumers[root])
        if any(self._a.is_open(call) and call not in cut.a.calls for call in others_in_a):
            return [call for call in open_calls if self._b.numbers.isdisjoint(call.sources)]
        return open_calls

    def _cuts(self) -> Iterator[Cut]:
        alike: dict[object, list[Place]] = defaultdict(list)
        for place in self._a.places:
            for key in _likenesses(place):
                alike[key].append(place)
        for place in self._b.places:
            for other in dict.fromkeys(other for key in _likenesses(place) for other in alike[key]):
                has_a_culprit = other.calls or place.calls or other.moved_by or place.moved_by
                if has_a_culprit and (other.is_unfinished, other.leaks) == (place.is_unfinished, place.leaks):
                    yield Cut(other, place)

    def _rank(self, cut: Cut) -> tuple[bool, int]:
        """If no weights were added or removed, a cut that says so is the last resort."""
        return self._is_balanced and cut.a.parameters != cut.b.parameters, cut.cost

    def _first_accepted(self, cuts: Sequence[Cut]) -> Cut | None:
        trials = Trials(self._pairing, self._a)
        for _, group in groupby(cuts, self._rank):
            equals = list(group)
            for cut in equals:
                if proven := trials.proven(cut):
                    return proven
            if plain := [cut for cut in equals if self._is_one_layer(cut) or _is_the_end(cut)]:
                return _laid_out(min(plain, key=lambda cut: (cut.is_resized, min(_RELATED, _error(cut)))))
        return None

    def _is_one_layer(self, cut: Cut) -> bool:
        a, b = cut.a, cut.b
        if not (a.next_kinds and b.next_kinds and a.layers and b.layers):
            return False
        if not (_have_one_shape(cut) or _differ_by_their_windows(cut)):
            return False
        if not a.weights and not b.weights:
            kinds = [[call.kind for call in place.layers] for place in (a, b)]
            return kinds[0] == kinds[1] and len(kinds[0]) == 1 and a.next_kinds == b.next_kinds
        if a.parameters != b.parameters or self._is_one_further_on(cut):
            return False
        may_go_on = any(place.side.is_graph and Kind.OTHER in place.next_kinds for place in (a, b))
        return a.next_kinds == b.next_kinds or (a.activations == b.activations and not may_go_on)

    def _is_one_further_on(self, cut: Cut) -> bool:
        """Whether one side's layer comes later on the other, which then has a layer more."""
        if self._is_balanced:
            return False
        rounding = self._pairing.rounding
        for place, other, weights in ((cut.a, cut.b, self._b.weights), (cut.b, cut.a, self._a.weights)):
            main = max(place.weights, key=lambda weight: weight.size)
            if main.summary.low == main.summary.high or any(are_equal(main, each, rounding) for each in other.weights):
                continue
            if any(are_equal(main, each, rounding) for each in weights):
                return True
        return False


def _likenesses(place: Place) -> Iterator[object]:
    """Tensors of one size, or the results of layers that may differ in their strides or padding, or outputs."""
    yield place.tensor.size
    if len(place.tensor.shape) > 2 and place.cost <= _SHORT:
        yield "axes", len(place.tensor.shape)
    if place.is_output:
        yield END


def _laid_out(cut: Cut) -> Cut:
    return cut._replace(value=values_for(cut)[0])


def _error(cut: Cut) -> float:
    return error_between(values_for(cut)[0], cut.b.side.value(cut.b.number))


def _have_one_shape(cut: Cut) -> bool:
    """In any order of their axes."""
    return sorted(without_ones(cut.a.tensor.shape)) == sorted(without_ones(cut.b.tensor.shape))


def _differ_by_their_windows(cut: Cut) -> bool:
    """Other strides or padding change a result's size, and leave its channels as they are."""
    first, second = cut.a.tensor.shape, cut.b.tensor.shape
    has_windows = all(any("strides" in call.settings for call in place.calls) for place in (cut.a, cut.b))
    if not (cut.is_resized and has_windows and len(first) == len(second) > 1):
        return False
    return first[-1] == second[-1] or first[1] == second[1]


def _is_hidden_in(inner: Cut, cut: Cut) -> bool:
    """An op that one side lacks cannot be proven if the layer after it differs too, and the two then make one cut."""
    if bool(inner.a.layers) == bool(inner.b.layers) or not _have_one_shape(inner):
        return False
    if not (set(inner.a.calls) < set(cut.a.calls) and set(inner.b.calls) < set(cut.b.calls)):
        return False
    extra = inner.a if inner.a.layers else inner.b
    if extra.side.is_graph and any(call.kind not in (Kind.ACTIVATION, Kind.JOIN) for call in extra.layers):
        return False  # it may be only a part of a layer
    rest = cut.a.kinds_after(inner.a)
    if not rest or rest != cut.b.kinds_after(inner.b) or inner.a.next_kinds != inner.b.next_kinds:
        return False
    return _error(inner) > 0  # one that only sets a mask belongs with the layer that takes that


def _is_the_end(cut: Cut) -> bool:
    """Logits are an output of a graph that has their softmax too, and do not stand for the other side's softmax."""
    if not (cut.a.is_output and cut.b.is_output):
        return False
    goes_on = any(place.next_kinds != {END} for place in (cut.a, cut.b))
    return not goes_on or (cut.a.activations == cut.b.activations and bool(cut.a.calls and cut.b.calls))
