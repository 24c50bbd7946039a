"""The messages that TensorBoard does not ship, declared for the protobuf library."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tensorboard.compat.proto import meta_graph_pb2

from tfinspect.model.errors import FormatError, LimitError
from tfinspect.model.tensors import Shape

type Message = Any
type Attributes = Mapping[str, Message]

# Each field is "[repeated] type name number". Enums are declared as int32, which has the same encoding.
_MESSAGES = {
    "BundleHeader": ["int32 num_shards 1", "int32 endianness 2", ".tensorboard.VersionDef version 3"],
    "Extent": ["int64 start 1", "int64 length 2"],
    "Slice": ["repeated Extent extent 1"],
    "BundleEntry": [
        "int32 dtype 1",
        "bytes shape 2",  # a TensorShapeProto, left encoded so that each distinct shape is parsed once
        "int32 shard_id 3",
        "int64 offset 4",
        "int64 size 5",
        "fixed32 crc32c 6",
        "repeated Slice slices 7",
    ],
    "SliceMeta": ["bytes name 1", ".tensorboard.TensorShapeProto shape 2", "int32 type 3", "repeated Slice slice 4"],
    "SlicesMeta": ["repeated SliceMeta tensor 1"],
    "SliceData": [".tensorboard.TensorProto data 3"],
    "SavedSlices": ["SlicesMeta meta 1", "SliceData data 2"],
    "CheckpointState": [
        "string model_checkpoint_path 1",
        "repeated string all_model_checkpoint_paths 2",
        "repeated double all_model_checkpoint_timestamps 3",
        "double last_preserved_timestamp 4",
    ],
    "SavedModel": ["int64 saved_model_schema_version 1", "repeated .tensorboard.MetaGraphDef meta_graphs 2"],
    # The same messages with their large or repetitive parts left encoded. Fields that are not named here are kept.
    "CompactSavedModel": ["repeated bytes meta_graphs 2"],
    "CompactMetaGraph": ["bytes graph_def 2"],
    "CompactGraph": ["repeated CompactNode node 1", "CompactLibrary library 2", ".tensorboard.VersionDef versions 4"],
    "CompactLibrary": ["repeated CompactFunction function 1"],
    "CompactFunction": [".tensorboard.OpDef signature 1", "repeated CompactNode node_def 3", "repeated Returned ret 4"],
    "CompactNode": ["string name 1", "string op 2", "repeated string input 3", "repeated bytes attr 5"],
    "Returned": ["string key 1", "string value 2"],
    "Attribute": ["string key 1", ".tensorboard.AttrValue value 2"],
}


def _declare() -> Any:
    field_type: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tfinspect/formats.proto", package="tfinspect")
    file.syntax, file.edition = "editions", descriptor_pb2.EDITION_2023  # in which a string must be valid UTF-8
    imported = meta_graph_pb2.DESCRIPTOR
    file.dependency.append(imported.name)
    for name in ("attr_value", "op_def", "tensor", "tensor_shape", "versions"):
        file.dependency.append(f"tensorboard/compat/proto/{name}.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for *repeated, kind, name, number in map(str.split, fields):
            label = field_type.LABEL_REPEATED if repeated else field_type.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if kind.islower():
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field_type.TYPE_MESSAGE, kind
    pool: Any = descriptor_pool.Default()
    return pool.AddSerializedFile(file.SerializeToString())


_FILE = _declare()


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_FILE.message_types_by_name[name])


BundleHeader = _message_class("BundleHeader")
BundleEntry = _message_class("BundleEntry")
SavedSlices = _message_class("SavedSlices")
CheckpointState = _message_class("CheckpointState")
SavedModel = _message_class("SavedModel")
CompactSavedModel = _message_class("CompactSavedModel")
CompactMetaGraph = _message_class("CompactMetaGraph")
CompactGraph = _message_class("CompactGraph")
_Attribute = _message_class("Attribute")

_PLACEMENT = tuple(b"\n%c%s" % (len(key), key) for key in (b"_class", b"shared_name", b"debug_name"))
"""How the attributes begin that only repeat a variable's name. They differ for each variable, and are never read."""
MAX_RANK = 64  # numpy's limit


def declared_shape(proto: Message) -> Shape | None:
    """A TensorShapeProto as a tuple, or None if even its rank is unknown."""
    return None if proto.unknown_rank else tuple(dim.size for dim in proto.dim)


def stored_shape(proto: Message) -> Shape:
    """The shape of a tensor that has values, which must be fully known."""
    shape = declared_shape(proto)
    if shape is None or any(length < 0 for length in shape):
        raise FormatError("a tensor has an impossible shape")
    if len(shape) > MAX_RANK:
        raise LimitError(f"a tensor has over {MAX_RANK} axes")
    return shape


class AttributeReader:
    """Parses each distinct attribute of a graph once. Nodes with the same attributes get the same mapping."""

    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[str, Message]] = {}
        self._mappings: dict[tuple[bytes, ...], Attributes] = {}

    def read(self, node: Message) -> Attributes:
        encoded = tuple(node.attr[:])
        attributes = self._mappings.get(encoded)
        if attributes is None:
            entries = [self._entry(each) for each in encoded if not each.startswith(_PLACEMENT)]
            attributes = self._mappings[encoded] = dict(entries)
        return attributes

    def _entry(self, encoded: bytes) -> tuple[str, Message]:
        if encoded not in self._entries:
            parsed = _Attribute.FromString(encoded)
            self._entries[encoded] = parsed.key, parsed.value
        return self._entries[encoded]
