"""A JSON object."""

import json
from typing import Any

import msgspec

from iblds.errors import InvalidInputError
from iblds.wire.codecs.base import Codec, Record

# Python refuses to read a longer integer. As a float it is infinite, which is refused by name.
_MOST_DIGITS = 4_000


def parse(text: bytes | str) -> Record:
    """Raises `ValueError` with what is wrong."""
    try:
        record = msgspec.json.decode(text)
    except msgspec.DecodeError:
        record = _parse_leniently(text)
    if not isinstance(record, dict):
        raise ValueError(f"found {type(record).__name__}")
    return record


def decode(value: bytes) -> Record:
    try:
        return parse(value)
    except ValueError as error:
        raise InvalidInputError(f"not a JSON object or a msgpack map: {error}") from None


def items_of(array: bytes) -> list[bytes]:
    """The text of each. Raises `ValueError` with what is wrong."""
    try:
        return list(map(bytes, msgspec.json.decode(array, type=list[msgspec.Raw])))
    except msgspec.DecodeError:
        return [json.dumps(item).encode() for item in _parse_leniently(array)]


def _parse_leniently(text: bytes | str) -> Any:
    """Also reads the NaN that Python writes, and a byte-order mark."""
    record = json.loads(text, parse_int=lambda n: int(n) if len(n) <= _MOST_DIGITS else float(n))
    try:
        json.dumps(record, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ValueError("it holds half of a surrogate pair") from None
    return record


CODEC = Codec(
    recognises=lambda value: True,
    decode=decode,
    encode=msgspec.json.encode,
    most_levels=lambda value: value.count(b"{") + value.count(b"["),
)
