"""The initial values of a graph's variables. Constants are read here; the rest takes TensorFlow."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tfinspect.formats.protos import MAX_RANK
from tfinspect.formats.sniff import blaming
from tfinspect.formats.tensor_proto import constant_value
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.initializers import initial_node, lift
from tfinspect.frameworks.graphs.meta_graph import MetaGraph
from tfinspect.model import dtypes
from tfinspect.model.description import Variable
from tfinspect.model.errors import FormatError, RefusedError
from tfinspect.model.tensors import MAX_FRESH_BYTES, Array, fits, fixed_size
from tfinspect.restoring.pieces import assemble


def initial_values(graph: MetaGraph, variables: Sequence[Variable]) -> dict[str, Array]:
    declared = {name: (shape, each.dtype) for each in variables for name, shape in each.pieces}
    if sum(fixed_size(each.shape or (), each.dtype) for each in variables) > MAX_FRESH_BYTES:
        raise RefusedError(
            f"The variables of {graph.path} that must start afresh are over {MAX_FRESH_BYTES >> 30} GB, which is the "
            "limit. Print a var_list with --code instead."
        )
    with blaming(graph.path):
        values = {
            name: value for name in declared if (value := _constant(graph.flat, initial_node(graph, name))) is not None
        }
        if computed := [name for name in declared if name not in values]:
            from tfinspect.frameworks.graphs.live.evaluate import evaluate

            values.update(zip(computed, evaluate(graph.path, computed, *lift(graph, computed)), strict=True))
        for name, (shape, dtype) in declared.items():
            if not fits(shape, values[name].shape) or values[name].dtype != dtypes.to_numpy(dtype):
                raise FormatError(f"the initializer of {name} does not fit it")
    return {each.name: joined(each, values) for each in variables}


def joined(variable: Variable, values: Mapping[str, Array]) -> Array:
    """A variable's value, from those of its parts if it has any."""
    if not variable.parts:
        return values[variable.name]
    return assemble(variable, ((part.box, values[part.name]) for part in variable.parts))


def _is_possible(shape: list[int]) -> bool:
    return len(shape) <= MAX_RANK and min(shape, default=0) >= 0 and math.prod(filter(None, shape)) <= MAX_FRESH_BYTES


def _constant(flat: FlatGraph, node: int) -> Array | None:
    """The value of a constant, or of a fill with one."""
    sources = flat.inputs[node] if flat.ops[node] == "Fill" else [node]
    attrs = [flat.attr(source, "value") for source in (flat.origin(source, ops.COPIES) for source in sources)]
    if not attrs or any(attr is None for attr in attrs):
        return None
    *dims, value = (constant_value(attr.tensor) for attr in attrs)
    if dims and (value.ndim or dims[0].ndim != 1 or dims[0].dtype.kind != "i" or not _is_possible(dims[0].tolist())):
        raise FormatError(f"{flat.names[node]} fills an impossible shape")
    return np.broadcast_to(value, dims[0].tolist()) if dims else value
