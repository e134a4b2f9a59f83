"""Avro, JSON Schema and Protobuf through a schema registry. It needs the extra `registry`.

Each record is read by the schema that it was written with, so schemas may change freely.
"""

import json
import logging
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from confluent_kafka.schema_registry import (
    Schema,
    SchemaRegistryClient,
    SchemaRegistryError,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from iblds.errors import ClusterError, InvalidInputError, SettingsError
from iblds.kafka.protobuf import ANY_TOPIC, BY_TOPIC, ProtobufReader
from iblds.kafka.settings import redacted
from iblds.wire.codecs import framed
from iblds.wire.logical_types import connect_schema, with_logical_types

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 5
_RETRY_SECONDS = 0.5
_LOG_SECONDS = 30
_MOST_SCHEMAS, _UNKNOWN_SECONDS = 1_000, 5


class SchemaRegistry:
    def __init__(self, properties: dict[str, str], goes_on_waiting: Callable[[], bool]) -> None:
        """`goes_on_waiting` is asked while the registry is away."""
        self._url = redacted(properties["url"])
        self._settings = {"timeout": _REQUEST_SECONDS, "max.retries": 0} | properties
        self._client = self._new_client()
        self._reader_for = lru_cache(maxsize=_MOST_SCHEMAS)(self._new_reader)
        self._unknown: dict[int, float] = {}
        """By schema id, until when the registry is not asked for it again."""
        self._goes_on_waiting = goes_on_waiting

    def read(self, value: bytes) -> Any:
        """Waits for a registry that is away."""
        schema_id, logged = framed.schema_id(value), float("-inf")
        if self._unknown.get(schema_id, 0) > time.monotonic():
            raise self._no_such_schema(schema_id)
        while True:
            try:
                return self._reader_for(schema_id)(value)
            except (InvalidInputError, RecursionError):
                raise
            except Exception as error:  # each format's library has errors of its own
                self._raise_unless_away(error, schema_id)
                cause = redacted(str(error))
            if not self._goes_on_waiting():
                raise ClusterError(f"the schema registry at {self._url} is away: {cause}")
            if time.monotonic() > logged + _LOG_SECONDS:
                logged = time.monotonic()
                log.warning("waiting for the schema registry", extra={"cause": cause})
            time.sleep(_RETRY_SECONDS)

    def format_of(self, value: bytes) -> str:
        """For a value that has been read."""
        kind = self._client.get_schema(framed.schema_id(value)).schema_type
        return {"JSON": "JSON Schema", "PROTOBUF": "Protobuf"}.get(kind or "", "Avro")

    def _new_reader(self, schema_id: int) -> Callable[[bytes], Any]:
        schema = self._client.get_schema(schema_id)
        if schema.schema_type == "PROTOBUF":
            # A client keeps a schema in the form that it first asked for, and this needs another.
            return ProtobufReader(self._new_client(), schema_id)
        if schema.schema_type == "JSON":
            # Its producer has validated it, which is slow.
            lenient = {"validate": False} | BY_TOPIC
            deserialize = JSONDeserializer(None, schema_registry_client=self._client, conf=lenient)
            return partial(deserialize, ctx=ANY_TOPIC)
        types = connect_schema(json.loads(schema.schema_str or ""), {})
        return partial(_read_avro, AvroDeserializer(self._client), types)

    def _new_client(self) -> SchemaRegistryClient:
        try:
            return SchemaRegistryClient.new_client(dict(self._settings))
        except (ValueError, TypeError, OSError) as error:
            raise SettingsError(redacted(f"the schema registry's settings: {error}")) from None

    def _no_such_schema(self, schema_id: int) -> InvalidInputError:
        return InvalidInputError(f"{self._url} has no schema with id {schema_id}")

    def _raise_unless_away(self, error: Exception, schema_id: int) -> None:
        if isinstance(error, SchemaRegistryError):
            if error.http_status_code in (401, 403):
                raise ClusterError(
                    f"the schema registry at {self._url} refuses us ({error.http_status_code}): "
                    "set basic.auth.user.info among the Kafka settings"
                ) from None
            if error.http_status_code == 404:
                if len(self._unknown) >= _MOST_SCHEMAS:
                    self._unknown.clear()
                self._unknown[schema_id] = time.monotonic() + _UNKNOWN_SECONDS
                raise self._no_such_schema(schema_id) from None
        # By name: which HTTP library the client uses depends on its version.
        elif not any(kind.__name__ == "HTTPError" for kind in type(error).__mro__):
            cause = str(error) or type(error).__name__
            raise InvalidInputError(f"it does not fit its schema {schema_id}: {cause}") from None


def avro_writer(properties: dict[str, str], topic: str, schema: object) -> Callable[[Any], bytes]:
    """Registers the schema for the topic's values."""
    try:
        client, text = SchemaRegistryClient.new_client(dict(properties)), json.dumps(schema)
        client.register_schema(f"{topic}-value", Schema(text, "AVRO"))
    except Exception as error:  # the client's, or those of its HTTP library
        raise ClusterError(f"cannot register a schema at {properties['url']}: {error}") from None
    serialize = AvroSerializer(client, text, conf=dict(BY_TOPIC))
    context = SerializationContext(topic, MessageField.VALUE)
    return lambda record: serialize(record, context) or b""


def _read_avro(deserialize: Callable[[bytes], Any], types: dict[str, Any], value: bytes) -> Any:
    return with_logical_types(deserialize(value), types)
