"""The messages that TensorBoard does not ship, declared for the protobuf library."""

from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tensorboard.compat.proto import meta_graph_pb2

from tfinspect.model.errors import FormatError, LimitError
from tfinspect.model.tensors import Shape

Message: TypeAlias = Any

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
}


def _declare() -> Any:
    field_type: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tfinspect/formats.proto", package="tfinspect")
    imported = meta_graph_pb2.DESCRIPTOR
    file.dependency.append(imported.name)
    file.dependency.extend(f"tensorboard/compat/proto/{name}.proto" for name in ("tensor", "tensor_shape", "versions"))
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
