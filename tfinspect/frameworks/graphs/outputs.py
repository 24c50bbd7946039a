"""Number an op's outputs, which a function body refers to by name."""

from collections.abc import Iterable

from tfinspect.formats.protos import Message

_LIST_STRIDE = 10_000  # keeps apart the items of outputs that are lists
_BATCH_NORM = "y batch_mean batch_variance"
USUAL_OUTPUTS = {
    "FusedBatchNorm": _BATCH_NORM,
    "FusedBatchNormV2": _BATCH_NORM,
    "FusedBatchNormV3": _BATCH_NORM,
    "MaxPoolWithArgmax": "output argmax",
    "Merge": "output value_index",
    "Qr": "q r",
    "SoftmaxCrossEntropyWithLogits": "loss backprop",
    "SparseSoftmaxCrossEntropyWithLogits": "loss backprop",
    "Svd": "s u v",
    "Switch": "output_false output_true",
    "TensorListPopBack": "output_handle tensor",
    "TopKV2": "values indices",
    "Unique": "y idx",
}
"""For a bare GraphDef, which does not hold its ops' definitions."""


class OutputNumbers:
    def __init__(self, definitions: Iterable[Message]) -> None:
        self._names = {op: names.split() for op, names in USUAL_OUTPUTS.items()}
        for definition in definitions:
            self._names[definition.name] = [output.name for output in definition.output_arg]

    def number(self, op: str, output: str, item: int) -> int:
        """The outputs of an op without a definition are numbered as they are met."""
        names = self._names.setdefault(op, [])
        if output not in names:
            names.append(output)
        return item if len(names) == 1 else names.index(output) + item * _LIST_STRIDE
