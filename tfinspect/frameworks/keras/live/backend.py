"""What running a model takes from its generation of Keras and from the backend under that."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from tfinspect.frameworks.shadowing import shadowing
from tfinspect.frameworks.variables import as_array, dtype_of, is_stock, is_variable, note_values, variables_of
from tfinspect.model import dtypes
from tfinspect.model.recording import Tensor
from tfinspect.model.tensors import Array

_GLANCE = 0.02  # a cast moves a tensor's extremes by less than this share of its range


class Form(NamedTuple):
    """What a tensor has beside its values."""

    dtype: str
    mask: Any


class Backend:
    def __init__(self, library: Any) -> None:
        self._library = library
        self._is_keras_2 = library.__version__.startswith("2")
        self._tf = sys.modules["tensorflow"] if self._is_keras_2 else None
        self._tree = self._tf.nest if self._tf else library.tree

    def flatten(self, structure: Any) -> list[Any]:
        return list(self._tree.flatten(structure))

    def pack(self, structure: Any, items: Sequence[Any]) -> Any:
        return self._tree.pack_sequence_as(structure, items)

    def is_tensor(self, thing: Any) -> bool:
        if is_variable(thing) or isinstance(thing, np.ndarray):
            return False
        return bool(self._tf.is_tensor(thing) if self._tf else self._library.ops.is_tensor(thing))

    def is_symbolic(self, thing: Any) -> bool:
        """Inside a compiled function, where there are no values to see."""
        kinds = [each.__name__ for each in type(thing).__mro__]
        return any(kind in ("SymbolicTensor", "KerasTensor", "Tracer") for kind in kinds)

    def as_array(self, tensor: Any) -> Any:
        """A sparse or ragged tensor stays as it is."""
        if type(tensor).__name__ in ("SparseTensor", "RaggedTensor", "BCOO"):
            return tensor
        return as_array(tensor)

    def as_tensor(self, value: Any, dtype: str | None = None) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.kind in "OSU":
            return sys.modules["tensorflow"].constant(value)
        value = value.astype(dtypes.to_numpy(dtype)) if dtype else value.copy()
        return self._tf.constant(value) if self._tf else self._library.ops.convert_to_tensor(value)

    def is_cast_of(self, value: Array, tensor: Tensor, read: Callable[[], Array]) -> bool:
        if not value.size or value.dtype.kind == "O":
            return False
        first, summary = float(value.flat[0].real), tensor.summary
        margin = _GLANCE * max(abs(summary.low), abs(summary.high))
        if summary.is_finite and not summary.low - margin <= first <= summary.high + margin:
            return False
        is_rounding = dtypes.is_float(value.dtype.name) or not dtypes.is_float(tensor.dtype)
        with np.errstate(all="ignore"):
            return is_rounding and np.array_equal(read().astype(value.dtype), value)

    def form_of(self, tensor: Any) -> Form:
        masking = sys.modules.get("keras.src.backend.common.masking")
        mask = masking.get_keras_mask(tensor) if masking and not self._tf else getattr(tensor, "_keras_mask", None)
        return Form(dtype_of(tensor).removeprefix("torch."), mask)

    def in_form(self, value: Any, form: Form) -> Any:
        tensor = self.as_tensor(value, form.dtype)
        masking = sys.modules.get("keras.src.backend.common.masking")
        if form.mask is not None and masking and not self._tf:
            masking.set_keras_mask(tensor, form.mask)
        elif form.mask is not None:
            tensor._keras_mask = form.mask
        return tensor

    def declared_inputs(self, model: Any) -> tuple[Any, list[Any]] | None:
        """The structure of a model's inputs, and the inputs; None for a subclassed model."""
        model = getattr(model, "_functional", None) or model
        structure = getattr(model, "_nested_inputs" if self._is_keras_2 else "_inputs_struct", None)
        return None if structure is None else (structure, self.flatten(structure))

    def named_results(self, result: Any) -> list[tuple[str, Any]]:
        if isinstance(result, dict) and all(map(self.is_tensor, result.values())):
            return sorted(result.items())
        return [("", each) for each in self.flatten(result)]

    def predict(self, model: Any, inputs: Any) -> Any:
        return model(inputs, training=False) if isinstance(model, self._library.Model) else model(inputs)

    def operations_in(self, layer: Any) -> list[Any]:
        """The steps of a functional model, of which some are no layers."""
        return list(getattr(getattr(layer, "_functional", None) or layer, "_operations", ()))

    @contextmanager
    def leaving_state(self, layers: Iterable[Any]) -> Iterator[None]:
        """Afterwards, put back what a call can change: statistics, recurrent states and the state of random draws."""
        variables: dict[int, Any] = {}
        for layer in layers:
            generators = [each.state for each in getattr(layer, "_seed_generators", ())]
            states = self.flatten(vars(layer).get("states") or vars(layer).get("_states") or [])
            fixed = [each for each in variables_of(layer) if not (each.trainable or _is_plain_kernel(layer, each))]
            variables |= {id(each): each for each in (*fixed, *generators, *states) if is_variable(each)}
        with ExitStack() as stack:
            note_values(stack, variables.values())
            if "torch" in sys.modules:
                stack.enter_context(sys.modules["torch"].no_grad())
            yield

    @contextmanager
    def freeing(self, layers: Iterable[Any]) -> Iterator[None]:
        """Keras 3 holds every tensor of a functional model until the end. Drop each after its last use."""
        models = [getattr(layer, "_functional", None) or layer for layer in layers if not self._is_keras_2]
        models = [model for model in models if getattr(model, "_nodes_by_depth", None)]
        last_uses: dict[int, list[int]] = {}
        holders: list[Any] = []
        for model in models:
            depths = sorted(model._nodes_by_depth, reverse=True)
            nodes = [node for depth in depths for node in model._nodes_by_depth[depth]]
            holders += [node.arguments for node in nodes]
            users = {id(tensor): node for node in nodes for tensor in node.input_tensors}
            for key in users.keys() - set(map(id, model.outputs)):
                last_uses.setdefault(id(users[key].arguments), []).append(key)
        times = Counter(map(id, holders))  # models may share a node, and then differ in what comes after it

        def fill_in(arguments: Any, real: Callable[..., Any], tensors: dict[int, Any]) -> Any:
            filled = real(tensors)
            tensors.update(dict.fromkeys(last_uses.get(id(arguments), ())))
            return filled

        with shadowing([each for each in holders if times[id(each)] == 1], "fill_in", fill_in):
            yield


def _is_plain_kernel(layer: Any, variable: Any) -> bool:
    """A frozen one, which no call changes and which would be costly to copy."""
    return is_stock(type(layer)) and str(variable.name).partition(":")[0].endswith(("kernel", "embeddings"))
