"""Find the moving averages of a checkpoint's weights.

TensorFlow names them after their weights. A Keras optimizer with `use_ema` keeps them as its first block of slots,
which a `.weights.h5` file does not label. There they are known by their values: an average lies close to its weight,
and no moment of a gradient does.
"""

from collections.abc import Sequence

from tfinspect.frameworks.objects.stock_layers import STATISTICS
from tfinspect.model.description import Model, Role, StateList, Variable
from tfinspect.model.tensors import Array, TensorStore

AVERAGE = "average"
_SAMPLE = 1024  # elements of each tensor
_CLOSE = 0.5


def labelled_averages(model: Model) -> dict[str, Variable]:
    """Each by the name of its weight."""
    variables = model.variables
    found = {each.owners[0]: each for each in reversed(variables.values()) if each.role == Role.AVERAGE}
    slots = (each for optimizer in model.optimizers for each in optimizer.state if each.kind == AVERAGE)
    return {slot.owner: variables[slot.name] for slot in slots} | found


def averages_by_value(model: Model, store: TensorStore) -> dict[str, Variable]:
    """Nothing unless each of an optimizer's first slots is clearly closest to a weight of its own."""
    weights = [each for each in model.variables.values() if each.role == Role.WEIGHT and each.key and each.shape]
    trained = [each for each in weights if each.name.rpartition("/")[2] not in STATISTICS]
    found: dict[str, Variable] = {}
    for optimizer in model.optimizers:
        found |= _first_block(model, optimizer, trained, store)
    return found


def _first_block(
    model: Model, optimizer: StateList, weights: Sequence[Variable], store: TensorStore
) -> dict[str, Variable]:
    import numpy as np

    def sample(variable: Variable) -> Array:
        return store[variable.stored_keys[0]].reshape(-1)[:_SAMPLE].astype(np.float64)

    samples = {each.name: sample(each) for each in weights}
    slots = [each for each in optimizer.state if model.variables[each.name].shape][: len(weights)]
    found, distance, size = {}, 0.0, 0.0
    for slot in slots:
        variable = model.variables[slot.name]
        values = sample(variable)
        options = (
            [slot.owner] if slot.owner in samples else [each.name for each in weights if each.shape == variable.shape]
        )
        ranked = sorted((float(np.linalg.norm(values - samples[name])), name) for name in options)
        if not ranked or ranked[0][1] in found or (len(ranked) > 1 and ranked[0][0] >= _CLOSE * ranked[1][0]):
            return {}
        found[ranked[0][1]] = variable
        distance += ranked[0][0]
        size += float(np.linalg.norm(samples[ranked[0][1]]))
    return found if len(found) == len(weights) and distance < _CLOSE * size else {}
