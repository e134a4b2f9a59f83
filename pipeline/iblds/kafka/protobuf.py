"""Protobuf records with no generated code: their classes are built from the registry's schemas."""

import base64
import io
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date
from functools import lru_cache, partial
from typing import Any

from confluent_kafka.schema_registry import (
    Schema,
    SchemaRegistryClient,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto

# The deserializers want a subject, although a record is read by its schema's id alone.
BY_TOPIC: dict[str, Any] = {"subject.name.strategy": topic_subject_name_strategy}
ANY_TOPIC = SerializationContext("any", MessageField.VALUE)
_AS_DESCRIPTOR = "serialized"
_WELL_KNOWN: dict[str, Callable[[Any], object]] = {
    "google.protobuf.Timestamp": lambda own: own.ToDatetime(UTC),
    "google.protobuf.Duration": lambda own: own.ToTimedelta(),
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "google.type.Date": lambda own: date(own.year or 1, own.month or 1, own.day or 1),
    "google.type.Decimal": lambda own: float(own.value or 0),
    "confluent.type.Decimal": lambda own: int.from_bytes(own.value, signed=True) * 10.0**-own.scale,
}


class ProtobufReader:
    def __init__(self, client: SchemaRegistryClient, schema_id: int) -> None:
        self._client, self._pool = client, descriptor_pool.DescriptorPool()
        self._file = self._add_file(
            "record.proto", client.get_schema(schema_id, fmt=_AS_DESCRIPTOR)
        )
        self._deserializer_for = lru_cache(maxsize=100)(self._new_deserializer)

    def __call__(self, value: bytes) -> object:
        framing = SchemaId("PROTOBUF")
        framing.from_bytes(io.BytesIO(value))
        return _plain(self._deserializer_for(*framing.message_indexes or [0])(value))

    def _new_deserializer(self, first: int, *nested: int) -> Callable[[bytes], Any]:
        """The indexes lead to one of the file's message types."""
        kind = list(self._file.message_types_by_name.values())[first]
        for index in nested:
            kind = kind.nested_types[index]
        deserialize = ProtobufDeserializer(message_factory.GetMessageClass(kind), dict(BY_TOPIC))
        return partial(deserialize, ctx=ANY_TOPIC)

    def _add_file(self, name: str, schema: Schema | None) -> Any:
        """Without a schema, it is a file that comes with the libraries."""
        with suppress(KeyError):
            return self._pool.FindFileByName(name)
        if schema is None:
            content = descriptor_pool.Default().FindFileByName(name).serialized_pb
        else:
            content = base64.b64decode(schema.schema_str or "")
        file = FileDescriptorProto.FromString(content)
        references = {own.name: own for own in (schema.references if schema else None) or ()}
        for imported in file.dependency:
            self._add_file(imported, self._referenced(references.get(imported)))
        file.name = name
        self._pool.Add(file)
        return self._pool.FindFileByName(name)

    def _referenced(self, reference: Any) -> Schema | None:
        if reference is None:
            return None
        found = self._client.get_version(reference.subject, reference.version, True, _AS_DESCRIPTOR)
        return found.schema


def _plain(message: Any) -> object:
    """Protobuf's own JSON would make text of 64-bit integers, and leave out zeros."""
    kind = message.DESCRIPTOR
    if kind.full_name in _WELL_KNOWN:
        return _WELL_KNOWN[kind.full_name](message)
    if kind.file.name == "google/protobuf/wrappers.proto":
        return _item(kind.fields[0], message.value)
    return {field.name: _field(message, field) for field in kind.fields}


def _field(message: Any, field: Any) -> object:
    value = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {key: _item(field.message_type.fields[1], own) for key, own in value.items()}
    if field.is_repeated:
        return [_item(field, own) for own in value]
    return None if field.has_presence and not message.HasField(field.name) else _item(field, value)


def _item(field: Any, value: Any) -> object:
    if field.message_type:
        return _plain(value)
    if field.enum_type:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else str(value)
    return None if isinstance(value, bytes) else value
