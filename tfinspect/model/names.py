"""Which names a person chose, and which only record creation order."""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import pairwise

AVERAGE_SUFFIX = "/ExponentialMovingAverage"

_DEFAULT_NAME = re.compile(
    r"Variable|variable|\d+|"
    # Keras and tf.layers
    r"dense|(separable_|depthwise_|de)?conv(olution)?[123]d(_transpose)?|(batch|layer|group|instance)_?normalization|"
    r"embedding|lstm|gru|simple_?rnn|(lstm|gru|simple_rnn)_cell|bidirectional|time_?distributed|p_?re_?lu|"
    r"multi_head_attention|einsum_dense|normalization|sequential|functional|model|"
    # slim, TFLearn and Sonnet
    r"fully_connected|Conv|Conv2d_transpose|SeparableConv2d|BatchNorm|LayerNorm|InstanceNorm|Repeat|Stack|"
    r"FullyConnected|Conv[123]D|BatchNormalization|Embedding|LSTM|GRU|linear|conv_[123]d|batch_norm|"
    # tables and iterators
    r"Mutable(Dense)?HashTable|DenseHashTable|(OneShot)?Iterator(V2)?(_STATE)?|"
    # averages that are named after an op
    r"moments|Squeeze"
)
_USUAL_LEAVES = {
    **dict.fromkeys(["kernel", "weights", "weight", "w", "W", "Matrix"], "kernel"),
    **dict.fromkeys(["bias", "biases", "b", "Bias"], "bias"),
    **{leaf: leaf for leaf in ("gamma", "beta", "moving_mean", "moving_variance", "recurrent_kernel", "embeddings")},
}
_CALL = re.compile(r"(Stateful)?PartitionedCall(_\d+)?/")
_DIGITS = re.compile(r"(\d{1,18})")


def split_counter(component: str) -> tuple[str, int]:
    """`dense_2` as ("dense", 2), and `dense` as ("dense", 0)."""
    base, _, digits = component.rpartition("_")
    return (base, int(digits)) if base and digits.isdecimal() and len(digits) < 18 else (component, 0)


@cache
def is_default(base: str) -> bool:
    return _DEFAULT_NAME.fullmatch(base) is not None


def scope_and_leaf(name: str) -> tuple[str, str]:
    scope, _, leaf = name.rpartition("/")
    return scope, leaf


def usual_leaf(leaf: str) -> str:
    """One spelling for the names that libraries have given the same weight: `weights` is `kernel`."""
    return _USUAL_LEAVES.get(leaf, leaf)


def is_usual_leaf(leaf: str) -> bool:
    return leaf in _USUAL_LEAVES


def says_something(stem: Iterable[str]) -> bool:
    """Whether a stem has a word in it beyond those that every model has."""
    return any(part not in _USUAL_LEAVES and not is_default(part) for part in stem)


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts `Variable_2` before `Variable_10`."""
    return [int(part) if number % 2 else part for number, part in enumerate(_DIGITS.split(name))]


def same_but_for_counters(pairs: Iterable[tuple[str, str]], defaults: Collection[str]) -> bool:
    """Whether each pair of names is equal, apart from generated counters that still run in the same order.

    `defaults` are further names that get a counter. Building a model a second time gives such names.
    """
    counters: dict[str, set[tuple[int, int]]] = {}
    for mine, theirs in pairs:
        (base, own), (their_base, other) = split_counter(mine), split_counter(theirs)
        if base == their_base and (base in defaults or is_default(base)):
            counters.setdefault(base, set()).add((own, other))
        elif mine != theirs:
            return False
    steps = (step for numbers in counters.values() for step in pairwise(sorted(numbers)))
    return all(first[0] < second[0] and first[1] < second[1] for first, second in steps)


def words_in(names: Iterable[str]) -> frozenset[str]:
    """Every component of these names. There are far fewer of those than names, so they are the quick thing to test."""
    return _words("/".join(names))


@lru_cache(maxsize=1)  # a checkpoint's keys are asked about for their roles, and then for their counters
def _words(joined: str) -> frozenset[str]:
    return frozenset(joined.split("/"))


class Names:
    """A set of names, taken together: `w` is a chosen name alone, and a generated one beside `w_1`.

    A default name such as `BatchNorm` records no order either where it is the only one in a scope.
    """

    def __init__(self, names: Iterable[str], defaults: Collection[str] = ()) -> None:
        self._generated: set[str] = set()
        self._stems: dict[str, tuple[str, ...]] = {}
        names = list(names)
        bases = {word: split_counter(word)[0] for word in words_in(names)}
        usual = {base for base in set(bases.values()) if is_default(base) or base in defaults}
        telling = {word for word, base in bases.items() if base in usual or (base != word and base in bases)}
        paths, fresh, numbered = {""}, set(names if telling else ()), []
        while fresh := fresh - paths:  # the names, then their scopes, and so on outwards
            paths |= fresh
            scopes = set()
            for path in fresh:
                scope, slash, leaf = path.rpartition("/")
                scopes.add(scope)
                if leaf not in telling:
                    continue
                is_first_in_scope = scope and leaf == bases[leaf] and not leaf.isdecimal()
                if bases[leaf] in usual and not is_first_in_scope:
                    self._generated.add(path)
                if leaf != bases[leaf]:
                    numbered.append((path, scope + slash + bases[leaf]))
            fresh = scopes
        self._generated.update(path for pair in numbered if pair[1] in paths for path in pair)

    def is_generated(self, name: str) -> bool:
        generated = self._generated
        while name and generated:
            if name in generated:
                return True
            name = name.rpartition("/")[0]
        return False

    def stem(self, name: str) -> tuple[str, ...]:
        """The name's components without the counters that were generated."""
        if name not in self._stems:
            self._stems[name] = self._stem(name)
        return self._stems[name]

    def _stem(self, name: str) -> tuple[str, ...]:
        stem = []
        while name:
            scope, leaf = scope_and_leaf(name)
            stem.append(leaf if name not in self._generated else "0" if leaf.isdecimal() else split_counter(leaf)[0])
            name = scope
        return tuple(reversed(stem))


def select(names: Iterable[str], patterns: str | Sequence[str]) -> list[str]:
    """The names that contain one of the texts or match one of the wildcard patterns; all if there are none."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    if not patterns:
        return list(names)
    return [name for name in names if any(each in name or fnmatchcase(name, each) for each in patterns)]


def not_found(name: str, names: Iterable[str], holder: str) -> str:
    import difflib

    close = difflib.get_close_matches(name, list(names)[:5000], n=1)
    return f"{holder} has nothing named {name}. " + (f"Did you mean {close[0]}?" if close else "Check the spelling.")


def without_calls(name: str) -> str:
    """An inlined op's name without the function calls that it lies in."""
    return _CALL.sub("", name) or name
