"""Reads the objects in which MongoDB's Extended JSON and Avro's JSON encoding wrap one value."""

import base64
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

from iblds.core.times import from_epoch, parse_time

_UUID_SUBTYPE = 4
# Avro writes a value of a union, such as one that may be null, under the name of its type.
_AVRO_TYPES: dict[str, tuple[type, ...]] = {
    "boolean": (bool,),
    "string": (str,),
    **dict.fromkeys(("int", "long"), (int,)),
    **dict.fromkeys(("float", "double"), (int, float)),
}


def untagged(value: dict[Any, Any]) -> Any:
    """Returns the plain value of `{"$numberLong": "5"}` or `{"long": 5}`, or else the object."""
    if len(value) == 1:
        ((tag, content),) = value.items()
        if type(content) in _AVRO_TYPES.get(tag, ()):
            return content
        if tag in _EXTENDED_JSON:
            with suppress(ValueError, TypeError, LookupError, ArithmeticError):
                return _EXTENDED_JSON[tag](content)
    elif "$binary" in value and value.keys() == {"$binary", "$type"}:  # the format's first version
        return untagged({"$binary": {"base64": value["$binary"], "subType": value["$type"]}})
    return value


def _date(content: Any) -> object:
    if isinstance(content, str):
        return parse_time(content)
    return from_epoch(int(content["$numberLong"]) if isinstance(content, dict) else content, 1_000)


def _decimal(text: str) -> float | int:
    number = Decimal(text)
    return int(number) if number.as_tuple().exponent == 0 else float(number)  # an id stays exact


def _binary(content: dict[str, str]) -> str | None:
    is_uuid = int(content["subType"], 16) == _UUID_SUBTYPE
    return str(UUID(bytes=base64.b64decode(content["base64"]))) if is_uuid else None


_EXTENDED_JSON: dict[str, Callable[[Any], Any]] = {
    "$oid": str,
    "$uuid": str,
    "$symbol": str,
    "$numberInt": int,
    "$numberLong": int,
    "$numberDouble": float,
    "$numberDecimal": _decimal,
    "$date": _date,
    "$timestamp": lambda content: from_epoch(content["t"], 1),
    "$binary": _binary,
    "$undefined": lambda content: None,
}
