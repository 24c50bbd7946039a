"""Tell weights from optimizer state, averages and counters by the names that TensorFlow gives those."""

import re
from collections.abc import Mapping

from tfinspect.core import dtypes
from tfinspect.core.model import Role, Variable
from tfinspect.core.names import AVERAGE_SUFFIX, split_counter, words_in

_OPTIMIZERS = (
    "Adam|AdamW|Nadam|AdaMax|Adamax|LazyAdam|AMSGrad|Adadelta|Adagrad|AdagradDA|ProximalAdagrad|Ftrl|Momentum|MomentumW|"
    "RMSProp|RMSprop|SGD|LARSOptimizer|LAMB|PowerSignOptimizer|AddSignOptimizer"
)
_SLOT_NAMES = frozenset(_OPTIMIZERS.split("|")) | {"adam_m", "adam_v"}
_OPTIMIZER_SCOPE = re.compile(rf"(?:^|/)({_OPTIMIZERS})(?:_\d+)?/")
_OPTIMIZER_SCALARS = frozenset({"beta1_power", "beta2_power"})
_COUNTERS = frozenset({"global_step", "save_counter"})
_TELLING_WORDS = _SLOT_NAMES | _OPTIMIZER_SCALARS | {AVERAGE_SUFFIX[1:], "recurrent_kernel"}


def assign_roles(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Most variables are plain weights, which their own leaf and scope show at once."""
    telling = {word for word in words_in(variables) if split_counter(word)[0] in _TELLING_WORDS}
    changed = {
        name: _with_role(variable, variables)
        for name, variable in variables.items()
        if not variable.shape
        or (scope := name.rpartition("/")[0]) in variables
        or (telling and (not telling.isdisjoint(name.split("/")) or f"{scope}/recurrent_kernel" in variables))
    }
    return {**variables, **changed} if changed else variables


def _with_role(variable: Variable, others: Mapping[str, Variable]) -> Variable:
    scope, _, leaf = variable.name.rpartition("/")
    base = split_counter(leaf)[0]
    if base in _OPTIMIZER_SCALARS:
        return variable._replace(role=Role.OPTIMIZER, slot=base, optimizer="Adam")
    if base == AVERAGE_SUFFIX[1:]:
        owners = _owners(scope, variable, others)
        return variable._replace(role=Role.AVERAGE, owners=owners, slot=leaf) if owners else variable
    if scope and (base in _SLOT_NAMES or (scope in others and others[scope].shape == variable.shape != ())):
        centered = f"{scope}/RMSProp_2" in others and f"{scope}/RMSProp_3" not in others
        optimizer = "Centered" * centered + base if base == "RMSProp" else ""
        return variable._replace(
            role=Role.SLOT, owners=_owners(scope, variable, others), slot=leaf, optimizer=optimizer
        )
    if inside := _OPTIMIZER_SCOPE.search(variable.name):  # Keras: `Adam/dense/kernel/m`, `Adam/iter`
        owners = _owners(scope, variable, others)
        return variable._replace(
            role=Role.SLOT if owners else Role.OPTIMIZER, owners=owners, slot=f"{inside[1]}/{leaf}"
        )
    if f"{scope}/recurrent_kernel" in others:  # a Keras layer in a graph
        resets_after = f"{scope}/bias" in others and len(others[f"{scope}/bias"].shape or ()) == 2
        return variable._replace(layout="recurrent" + " reset-after" * resets_after)
    if variable.shape == () and (base in _COUNTERS or dtypes.is_integer(variable.dtype)):
        return variable._replace(role=Role.COUNTER)
    return variable


def _owners(scope: str, follower: Variable, others: Mapping[str, Variable]) -> tuple[str, ...]:
    """The variable that a follower is named after, behind any scopes that were open when the follower was made."""
    while scope:
        if scope in others and others[scope].shape == follower.shape:
            return (scope,)
        scope = scope.partition("/")[2]
    return ()
