"""The id in a record's key, however its producer wrote it."""

from contextlib import suppress
from uuid import UUID

import msgspec

from iblds.core.values import Identifier
from iblds.errors import InvalidInputError, quoted
from iblds.wire.codecs import framed
from iblds.wire.envelopes import payload_of
from iblds.wire.records import Registry

# In an option, in place of a field's name.
KEY = "@key"


def id_in_key(key: bytes | None, registry: Registry | None = None) -> Identifier:
    if not key:
        raise InvalidInputError("the record has no key")
    found = payload_of(_value_of(key, registry))
    if isinstance(found, dict) and len(found) == 1:  # a table's primary key
        (found,) = found.values()
    if isinstance(found, UUID):
        return str(found)
    if type(found) is not str and type(found) is not int:
        raise InvalidInputError(f"the key must be text or an integer, not {quoted(found)}")
    return found


def _value_of(key: bytes, registry: Registry | None) -> object:
    # A small long starts like the registry's framing, but no schema has the id 0.
    if registry and framed.recognises(key) and framed.schema_id(key):
        with suppress(InvalidInputError):
            return registry.read(key)
    with suppress(UnicodeDecodeError):
        if (text := key.decode()).isprintable():
            with suppress(msgspec.DecodeError, RecursionError):
                return msgspec.json.decode(text) if text[0] in '{"' else text
            return text
    return int.from_bytes(key, signed=True) if len(key) in (4, 8) else key
