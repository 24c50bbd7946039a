"""Tell weights from optimizer state, averages and counters by the names that TensorFlow gives those."""

import re
from collections.abc import Mapping

from tfinspect.core import dtypes
from tfinspect.core.model import Role, Variable
from tfinspect.core.names import AVERAGE_SUFFIX, split_counter

_OPTIMIZERS = (
    "Adam|AdamW|Nadam|AdaMax|Adamax|LazyAdam|AMSGrad|Adadelta|Adagrad|AdagradDA|ProximalAdagrad|Ftrl|Momentum|MomentumW|"
    "RMSProp|RMSprop|SGD|LARSOptimizer|LAMB|PowerSignOptimizer|AddSignOptimizer"
)
_SLOT_NAMES = frozenset(_OPTIMIZERS.split("|")) | {"adam_m", "adam_v"}
_OPTIMIZER_SCOPE = re.compile(rf"(?:^|/)({_OPTIMIZERS})(?:_\d+)?/")
_OPTIMIZER_SCALARS = frozenset({"beta1_power", "beta2_power"})
_COUNTERS = frozenset({"global_step", "save_counter"})
_TELLING_LEAVES = _SLOT_NAMES | _OPTIMIZER_SCALARS | {AVERAGE_SUFFIX[1:]}


def assign_roles(variables: Mapping[str, Variable]) -> dict[str, Variable]:
    """Most variables are plain weights, which their own leaf and scope show at once."""
    parts = [name.rpartition("/") for name in variables]
    leaves = {leaf for leaf in {leaf for _, _, leaf in parts} if split_counter(leaf)[0] in _TELLING_LEAVES}
    scopes = {scope for scope, _, leaf in parts if leaf == "recurrent_kernel"}
    words = set("/".join({scope for scope, _, _ in parts}).split("/"))
    in_optimizers = any(split_counter(word)[0] in _SLOT_NAMES for word in words)
    return dict(variables) | {
        variable.name: _with_role(variable, variables)
        for variable, (scope, _, leaf) in zip(variables.values(), parts, strict=True)
        if in_optimizers or leaf in leaves or scope in variables or scope in scopes or not variable.shape
    }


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
