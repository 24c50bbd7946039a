"""Tell weights from optimizer state, averages and counters by the names that TensorFlow gives those.

A name is taken for a slot's only if it is known as one: `embedding/context` is a weight, although it is named under
`embedding` and may have its shape. A graph shows the slots of an optimizer with another name.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from tfinspect.model import dtypes
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.names import AVERAGE_SUFFIX, split_counter, words_in

_OPTIMIZERS = (
    "Adam|AdamW|Nadam|AdaMax|Adamax|LazyAdam|AMSGrad|Adadelta|Adagrad|AdagradDA|ProximalAdagrad|Ftrl|Momentum|MomentumW|"
    "RMSProp|RMSprop|SGD|LARSOptimizer|LAMB|PowerSignOptimizer|AddSignOptimizer|Adafactor|RAdam|Lion"
)
_SLOT_NAMES = frozenset(_OPTIMIZERS.split("|")) | {"adam_m", "adam_v"}
_OPTIMIZER_SCOPE = re.compile(rf"(?:^|/)({_OPTIMIZERS})(?:_\d+)?/")
_KERAS_SLOT_NAMES = frozenset(
    "m v vhat u momentum velocity rms mg accumulator accum_grad accum_var accumulated_grad accumulated_delta_var "
    "average_gradient delta_accumulator gradient_accumulator linear moment slow".split()
)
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
        or (telling and (not telling.isdisjoint(name.split("/")) or _is_in_recurrent_layer(name, variables)))
    }
    return {**variables, **changed} if changed else variables


def with_slots_like(model: Model, other: Model) -> Model:
    """Where a checkpoint has no graph, take for slots the names that the other side's graph shows to be slots."""
    if model.wiring is not None or other.wiring is None:
        return model
    slot_names = {split_counter(each.slot)[0] for each in other.variables.values() if each.role == Role.SLOT}
    if slot_names <= _SLOT_NAMES:
        return model
    slots = {}
    for name, variable in model.variables.items():
        scope, _, leaf = name.rpartition("/")
        is_named_so = variable.role == Role.WEIGHT and split_counter(leaf)[0] in slot_names
        if is_named_so and (owners := named_after(scope, variable, model.variables)):
            slots[name] = variable._replace(role=Role.SLOT, owners=owners, slot=leaf)
    return replace(model, variables=model.variables | slots)


def _is_in_recurrent_layer(name: str, others: Mapping[str, Variable]) -> bool:
    return f"{name.rpartition('/')[0]}/recurrent_kernel" in others


def _with_role(variable: Variable, others: Mapping[str, Variable]) -> Variable:
    scope, _, leaf = variable.name.rpartition("/")
    base = split_counter(leaf)[0]
    if base in _OPTIMIZER_SCALARS:
        return variable._replace(role=Role.OPTIMIZER, slot=base, optimizer="Adam")
    if base == AVERAGE_SUFFIX[1:]:
        owners = named_after(scope, variable, others)
        return variable._replace(role=Role.AVERAGE, owners=owners, slot=leaf) if owners else variable
    if scope and base in _SLOT_NAMES:
        centered = f"{scope}/RMSProp_2" in others and f"{scope}/RMSProp_3" not in others
        optimizer = "Centered" * centered + base if base == "RMSProp" else ""
        return variable._replace(
            role=Role.SLOT, owners=named_after(scope, variable, others), slot=leaf, optimizer=optimizer
        )
    if (inside := _OPTIMIZER_SCOPE.search(variable.name)) and _is_keras_state(variable, inside, others):
        owners = named_after(scope, variable, others)
        return variable._replace(
            role=Role.SLOT if owners else Role.OPTIMIZER, owners=owners, slot=f"{inside[1]}/{leaf}"
        )
    if _is_in_recurrent_layer(variable.name, others):  # a Keras layer in a graph
        resets_after = f"{scope}/bias" in others and len(others[f"{scope}/bias"].shape or ()) == 2
        return variable._replace(layout="recurrent" + " reset-after" * resets_after)
    if variable.shape == () and (base in _COUNTERS or dtypes.is_integer(variable.dtype)):
        return variable._replace(role=Role.COUNTER)
    return variable


def _is_keras_state(variable: Variable, optimizer: re.Match[str], others: Mapping[str, Variable]) -> bool:
    """`Adam/iter`, `Adam/dense/kernel/m`, `Adam/m/dense/kernel` or `training/Adam/Variable_3`.

    A model may be built in a scope that is named after its optimizer, so `Adam/dense/kernel` is not.
    """
    inner_name = variable.name[optimizer.end() :]
    if variable.shape == () or split_counter(inner_name.rpartition("/")[2])[0] in _KERAS_SLOT_NAMES:
        return True
    first_word, _, rest = inner_name.partition("/")
    if first_word in _KERAS_SLOT_NAMES:
        return rest in others
    outer_scope = variable.name[: optimizer.start()].rpartition("/")[2]
    return split_counter(outer_scope)[0] == "training" and split_counter(inner_name)[0] == "Variable"


def named_after(scope: str, follower: Variable, others: Mapping[str, Variable]) -> tuple[str, ...]:
    """The variable that a follower is named after, behind any scopes that were open when the follower was made."""
    while scope:
        if scope in others and others[scope].shape == follower.shape:
            return (scope,)
        scope = scope.partition("/")[2]
    return ()
