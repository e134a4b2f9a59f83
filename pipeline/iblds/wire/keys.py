"""Extracts an event's id from a Kafka record's key, in any of the common key encodings."""

from contextlib import suppress
from uuid import UUID

import msgspec

from iblds.core.tagged_values import untagged
from iblds.core.values import Identifier
from iblds.errors import InvalidInputError, quoted
from iblds.wire.codecs import framed
from iblds.wire.envelopes import payload_of
from iblds.wire.records import Registry

# An option takes this in place of a field name to mean the record's key.
KEY = "@key"


class KeyReader:
    """Reads the ids in one topic's keys.

    The bytes of an integer can be printable by chance. So once a key has been a binary integer, all
    keys of its length are.
    """

    def __init__(self, registry: Registry | None, topic: str) -> None:
        self._registry, self._topic = registry, topic
        self._integer_lengths: set[int] = set()

    def id_in(self, key: bytes | None) -> Identifier:
        if key and len(key) in self._integer_lengths:
            return int.from_bytes(key, signed=True)
        id = id_in_key(key, self._registry, self._topic)
        if key and len(key) in (4, 8) and id == int.from_bytes(key, signed=True):
            self._integer_lengths.add(len(key))
        return id

    def field_names(self, key: bytes | None) -> list[str]:
        """Returns the columns of a key that is a table's primary key."""
        decoded = payload_of(_decode_key(key, self._registry, self._topic)) if key else None
        return list(decoded) if isinstance(decoded, dict) else []


def id_in_key(key: bytes | None, registry: Registry | None = None, topic: str = "") -> Identifier:
    if not key:
        raise InvalidInputError("the record has no key")
    id = payload_of(_decode_key(key, registry, topic))
    if isinstance(id, dict) and isinstance(id := untagged(id), dict) and len(id) == 1:
        ((name, id),) = id.items()  # a table's primary key
        if name == "id" and isinstance(id, str):  # Debezium writes MongoDB's _id as JSON text
            id = _json_or_text(id)
        id = untagged(id) if isinstance(id, dict) else id
    if isinstance(id, UUID):
        return str(id)
    if type(id) is not str and type(id) is not int:
        raise InvalidInputError(f"the key must be text or an integer, not {quoted(id)}")
    return id


def _json_or_text(text: str) -> object:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text) if text[:1] in ("{", '"') else text
    return text


def _decode_key(key: bytes, registry: Registry | None, topic: str) -> object:
    """Tries the schema registry, then JSON or text, then a 4- or 8-byte big-endian integer."""
    # A small 64-bit integer starts like the registry's framing, but no schema has the id 0.
    if registry and framed.recognises(key) and framed.schema_id(key):
        with suppress(InvalidInputError):
            return registry.read(key, f"{topic}-key")
    with suppress(UnicodeDecodeError):
        if (text := key.decode()).isprintable():
            return _json_or_text(text)
    return int.from_bytes(key, signed=True) if len(key) in (4, 8) else key
