"""Avro, JSON Schema or Protobuf behind the id of a schema. Only a registry can read these."""

import msgspec

from iblds.errors import InvalidInputError
from iblds.wire.codecs.base import Codec, Record


def recognises(value: bytes) -> bool:
    """JSON in big-endian UTF-16 also starts with a zero."""
    return len(value) > 5 and value[0] == 0 and value[1] != ord("{")


def schema_id(value: bytes) -> int:
    return int.from_bytes(value[1:5])


def _refuse(value: bytes) -> Record:
    raise InvalidInputError(
        f"the record looks like Avro, JSON Schema or Protobuf (schema id {schema_id(value)}): "
        "give the address of its registry in --schema-registry"
    )


CODEC = Codec(recognises, _refuse, msgspec.json.encode)
