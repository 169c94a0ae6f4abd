"""Protobuf messages with the wire format of tensorflow.Example and SequenceExample.

They live in a private descriptor pool, so TensorFlow can be imported beside us. Maps are
declared as the repeated entries that they are on the wire. That puts the order of features in
our hands, and lets a parser skip the values that it was not asked for.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from shardmill.codec.data import Kind

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"bytes": _Field.TYPE_BYTES, "float": _Field.TYPE_FLOAT, "int64": _Field.TYPE_INT64}

LIST_FIELDS = {Kind.BYTES: "bytes_list", Kind.FLOAT: "float_list", Kind.INT64: "int64_list"}

# Fields are numbered from 1. proto2, because it writes an empty key or value like any other.
_MESSAGES = {
    "BytesList": ["repeated bytes value"],
    "FloatList": ["packed float value"],
    "Int64List": ["packed int64 value"],
    "Feature": ["oneof BytesList bytes_list", "oneof FloatList float_list", "oneof Int64List int64_list"],
    "FeatureList": ["repeated bytes feature"],
    "Entry": ["optional bytes key", "optional bytes value"],
    "Map": ["repeated Entry entry"],
    "Record": ["repeated bytes features", "repeated bytes feature_lists"],
    "Names": ["map Entry entry"],
    "Merged": ["optional Names features", "optional Names feature_lists"],
}


def _build_pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="shardmill/example.proto", package="shardmill")
    for message_name, declarations in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in enumerate(declarations, 1):
            rule, type_name, name = declaration.split()
            field = message.field.add(name=name, number=number)
            field.label = _Field.LABEL_OPTIONAL if rule in ("optional", "oneof") else _Field.LABEL_REPEATED
            field.type = _SCALARS.get(type_name, _Field.TYPE_MESSAGE)
            if type_name not in _SCALARS:
                field.type_name = f".shardmill.{type_name}"
            if rule == "packed":
                field.options.packed = True
            elif rule == "map":
                entry = message.nested_type.add(name="EntryEntry", options={"map_entry": True})
                entry.field.add(name="key", number=1, label=_Field.LABEL_OPTIONAL, type=_Field.TYPE_STRING)
                entry.field.add(name="value", number=2, label=_Field.LABEL_OPTIONAL, type=_Field.TYPE_BYTES)
                field.type_name = f".shardmill.{message_name}.{entry.name}"
            elif rule == "oneof":
                field.oneof_index = 0
                if not message.oneof_decl:
                    message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build_pool()


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"shardmill.{name}"))


Feature = _message_class("Feature")
FeatureList = _message_class("FeatureList")
Map = _message_class("Map")
Merged = _message_class("Merged")
Record = _message_class("Record")
