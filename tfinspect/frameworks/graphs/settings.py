"""The attributes and constants of a graph's ops as text that is equal just when the values are."""

import math
import struct
from collections.abc import Iterable, Iterator, Mapping

from tfinspect.formats.protos import AttributeReader, Attributes, Message, declared_shape
from tfinspect.formats.tensor_proto import few_values, listed_values
from tfinspect.model import dtypes
from tfinspect.model.errors import FormatError
from tfinspect.model.graph import LONGEST_TEXT, fingerprint
from tfinspect.model.words import shape_text

_LISTED = 8  # values that are shown in full
_WITHOUT_EFFECT = frozenset(
    "T shared_name container debug_name frame_name tensor_array_name allowed_devices metadata use_cudnn_on_gpu "
    "grad_a grad_b grad_x grad_y parallel_iterations use_locking validate_shape seed seed2".split()
)
"""Names, hints, seeds, and the type that follows from an op's inputs."""
_ADDED_LATER = {
    ("explicit_paddings", "[]"),
    ("dilations", "[1,1,1,1]"),
    ("batch_dims", "0"),
    ("Truncate", "false"),
    ("exponential_avg_factor", "1.0"),
}
"""Defaults that older versions of TensorFlow do not write."""


def effective_attributes(attributes: Attributes) -> list[str]:
    """The names of the attributes that bear on an op's result."""
    return sorted(name for name in attributes if _has_effect(name))


def _has_effect(attribute: str) -> bool:
    return attribute[:1] != "_" and attribute not in _WITHOUT_EFFECT


class Settings:
    """Reads the ops of one graph. The ops' definitions supply the defaults that an export has stripped."""

    def __init__(self, functions: Mapping[str, Message], definitions: Iterable[Message]) -> None:
        self._functions = functions
        self._function_texts: dict[str, str] = {}
        self._texts: dict[int, tuple[str, Message]] = {}
        self._definitions = {each.name: each for each in definitions}

    def of(self, op: str, attributes: Attributes) -> dict[str, str]:
        settings = dict(self._default_settings(self._definitions[op])) if op in self._definitions else {}
        for name in effective_attributes(attributes):
            settings[name] = self.text(attributes[name])
        return {name: text for name, text in settings.items() if (name, text) not in _ADDED_LATER}

    def text(self, value: Message) -> str:
        """Equal attributes are mostly one object, which is kept here so that its id stays its own."""
        if id(value) not in self._texts:
            kind = value.WhichOneof("value")
            self._texts[id(value)] = self._text(kind, getattr(value, kind)) if kind else "[]", value
        return self._texts[id(value)][0]

    def _default_settings(self, definition: Message) -> Iterator[tuple[str, str]]:
        for attribute in definition.attr:
            if attribute.HasField("default_value") and _has_effect(attribute.name):
                yield attribute.name, self.text(attribute.default_value)

    def _text(self, kind: str, value: Message) -> str:
        match kind:
            case "list":
                items = (self._text(field.name, item) for field, items in value.ListFields() for item in items)
                return f"[{','.join(items)}]"
            case "s":
                return repr(value)[2:-1] if len(value) <= LONGEST_TEXT else fingerprint(value)
            case "f":
                return _float_text(value)
            case "type":
                return dtypes.name_of(value)
            case "shape":
                return shape_text(declared_shape(value))
            case "tensor":
                return _tensor_text(value)
            case "func":
                return self._function_text(value.name)
        return str(value).lower()

    def _function_text(self, name: str) -> str:
        """A function that is not inlined, such as a dataset's, counts by its body."""
        if name in self._functions and name not in self._function_texts:
            self._function_texts[name] = "itself"
            self._function_texts[name] = f"function {fingerprint(repr(self._body(self._functions[name])).encode())}"
        return self._function_texts.get(name, name)

    def _body(self, function: Message) -> list[object]:
        places = {each.name: place for place, each in enumerate([*function.signature.input_arg, *function.node_def])}

        def placed(reference: str) -> tuple[int | None, str]:
            name, _, output = reference.partition(":")
            return places.get(name.removeprefix("^")), output

        reader, returned = AttributeReader(), {entry.key: entry.value for entry in function.ret}
        nodes = [
            (node.op, sorted(self.of(node.op, reader.read(node)).items()), [*map(placed, node.input)])
            for node in function.node_def
        ]
        return [*nodes, *(placed(returned.get(each.name, "")) for each in function.signature.output_arg)]


def _float_text(value: float) -> str:
    """The fewest digits that give this float32 back."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    fitting = (each for each in rounded if abs(each) < 3.4e38 and struct.pack("f", each) == struct.pack("f", value))
    return str(next(fitting, value))


def _tensor_text(tensor: Message) -> str:
    dtype, shape = dtypes.name_of(tensor.dtype), declared_shape(tensor.tensor_shape)
    described = dtype + shape_text(shape)
    try:
        texts, digest = _value_texts(tensor, dtype)
    except FormatError:
        return f"{described} {fingerprint(tensor.SerializeToString())}"
    if digest:
        return f"{described} {digest}"
    texts, size = texts or ["0"], math.prod(shape or ())
    if size > _LISTED:
        return f"{described} [{','.join(texts)},...]"
    listed = ",".join((texts + texts[-1:] * size)[:size])
    if len(shape or ()) > 1 or dtype not in ("float32", "int32") or not size:
        return f"{described} [{listed}]" if shape else f"{dtype} {listed}"
    return f"[{listed}]" if shape else listed


def _value_texts(tensor: Message, dtype: str) -> tuple[list[str], str]:
    """The values without the repeats of the last, which a file may leave out; or a fingerprint if they are long."""
    few = few_values(tensor, dtype, _LISTED)
    if few is not None:
        texts = [_float_text(each) if dtype == "float32" else str(each) for each in few]
        while len(texts) > 1 and texts[-1] == texts[-2]:
            texts.pop()
        if max(map(len, texts), default=0) <= LONGEST_TEXT:
            return texts, ""
    values = listed_values(tensor, dtype)
    changes = (values[1:] != values[:-1]).nonzero()[0]
    values = values[: changes[-1] + 2 if len(changes) else 1]
    texts = [_float_text(float(each)) if dtype == "float32" else str(each) for each in values[:_LISTED]]
    if len(values) <= _LISTED and max(map(len, texts), default=0) <= LONGEST_TEXT:
        return texts, ""
    return [], fingerprint(repr(values.tolist()).encode() if dtype == "string" else values.tobytes())
