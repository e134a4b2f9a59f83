"""Extracts an event's id from a Kafka record's key, in any of the common key encodings."""

from collections import Counter
from contextlib import suppress
from uuid import UUID

import msgspec

from iblds.core.tagged_values import untagged
from iblds.core.values import Identifier
from iblds.errors import InvalidInputError, quoted
from iblds.wire.codecs import framed
from iblds.wire.envelopes import payload_of
from iblds.wire.records import RecordReader, Registry

# An option takes this in place of a field name to mean the record's key.
KEY = "@key"
_INTEGER_LENGTHS = (4, 8)
# Most integers are not printable, but a topic of text may hold a stray binary key.
_MIN_BINARY_SHARE = 0.05


class KeyReader:
    """Reads the ids in one topic's keys.

    The bytes of an integer can be printable by chance. So a printable key of 4 or 8 bytes is read
    as the topic's other keys of that length are, starting with a sample of them.
    """

    def __init__(self, reader: RecordReader, topic: str) -> None:
        self._registry, self._topic = reader.registry, topic
        self._sample_keys, self._is_sampled = reader.sample_keys, False
        self._binary, self._printable = Counter[int](), Counter[int]()
        """By length, how many keys could only be integers, and how many could be text."""

    def id_in(self, key: bytes | None) -> Identifier:
        if key and len(key) in _INTEGER_LENGTHS:
            self._count(key)
            if _is_printable(key) and self._are_integers(len(key)):
                return int.from_bytes(key, signed=True)
        return id_in_key(key, self._registry, self._topic)

    def _are_integers(self, length: int) -> bool:
        if not self._is_sampled:
            self._is_sampled = True
            for key in self._sample_keys(self._topic):
                self._count(key)
        binary = self._binary[length]
        return binary > _MIN_BINARY_SHARE * (binary + self._printable[length])

    def _count(self, key: bytes) -> None:
        (self._printable if _is_printable(key) else self._binary)[len(key)] += 1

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
    if _is_printable(key):
        return _json_or_text(key.decode())
    return int.from_bytes(key, signed=True) if len(key) in _INTEGER_LENGTHS else key


def _is_printable(key: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        return key.decode().isprintable()
    return False
