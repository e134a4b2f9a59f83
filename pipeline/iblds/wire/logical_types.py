"""Converts the logical types of Kafka Connect and Debezium, such as decimals and timestamps."""

import base64
from collections.abc import Callable
from contextlib import suppress
from datetime import time, timedelta
from typing import Any

import msgspec

from iblds.core.times import EPOCH, from_epoch, parse_time
from iblds.errors import InvalidInputError, quoted
from iblds.wire.nesting import parse_embedded_json

_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data", "io.debezium"
_MAX_SCALE = 300
# In an update from PostgreSQL, Debezium writes this in place of a large value that has not changed.
UNAVAILABLE_VALUE = "__debezium_unavailable_value"
# Avro's date and timestamp types, each with the Connect type that has the same unit.
_AVRO_TIME_TYPES = {"date": f"{_CONNECT}.Date"} | {
    f"{local}timestamp-{unit}": f"{_DEBEZIUM}.time.{name}Timestamp"
    for local in ("", "local-")
    for unit, name in (("millis", ""), ("micros", "Micro"), ("nanos", "Nano"))
}


def _decimal(unscaled: str | bytes, scale: Any) -> float | int | None:
    """Returns an int if the scale is 0, because the value may be an id that a float would round."""
    digits = base64.b64decode(unscaled, validate=True) if isinstance(unscaled, str) else unscaled
    if digits == UNAVAILABLE_VALUE.encode():
        return None
    if abs(int(scale)) > _MAX_SCALE:
        raise ValueError(scale)
    integer: int = int.from_bytes(digits, signed=True)
    return integer if int(scale) == 0 else float(integer / 10 ** int(scale))


def _to_datetime(units_per_second: int) -> Callable[[Any], object]:
    return lambda count: from_epoch(count, units_per_second)


def _to_date(count: Any) -> object:
    with suppress(OverflowError):
        return EPOCH.date() + timedelta(days=count)
    return None


def _to_seconds(units_per_second: float) -> Callable[[Any], object]:
    return lambda count: count / units_per_second


def _seconds_in_text(text: str) -> float:
    if text.startswith("24:"):  # PostgreSQL's end of the day
        return 86_400
    moment = time.fromisoformat(text)
    return moment.hour * 3_600 + moment.minute * 60 + moment.second + moment.microsecond / 1e6


def _json_in_text(text: str) -> Any:
    """Parses a JSON column. The database has validated it, so other text is a placeholder."""
    with suppress(msgspec.DecodeError):
        return parse_embedded_json(text, msgspec.json.decode)
    return None


# A time of day becomes seconds since midnight.
_FROM_NUMBER: dict[str, Callable[[Any], object]] = {
    f"{_CONNECT}.Date": _to_date,
    f"{_CONNECT}.Time": _to_seconds(1e3),
    f"{_CONNECT}.Timestamp": _to_datetime(10**3),
    f"{_DEBEZIUM}.time.Date": _to_date,
    f"{_DEBEZIUM}.time.Time": _to_seconds(1e3),
    f"{_DEBEZIUM}.time.MicroTime": _to_seconds(1e6),
    f"{_DEBEZIUM}.time.NanoTime": _to_seconds(1e9),
    f"{_DEBEZIUM}.time.MicroDuration": _to_seconds(1e6),
    f"{_DEBEZIUM}.time.Timestamp": _to_datetime(10**3),
    f"{_DEBEZIUM}.time.MicroTimestamp": _to_datetime(10**6),
    f"{_DEBEZIUM}.time.NanoTimestamp": _to_datetime(10**9),
}
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    f"{_DEBEZIUM}.time.IsoDate": parse_time,
    f"{_DEBEZIUM}.time.IsoTimestamp": parse_time,
    f"{_DEBEZIUM}.time.ZonedTimestamp": parse_time,
    f"{_DEBEZIUM}.time.IsoTime": _seconds_in_text,
    f"{_DEBEZIUM}.time.ZonedTime": _seconds_in_text,
    f"{_DEBEZIUM}.data.Json": _json_in_text,
}


def with_logical_types(value: Any, schema: Any) -> Any:
    """Converts the logical types in a value according to its Kafka Connect schema.

    A value that is already converted, for example by the Avro decoder, is left unchanged.
    """
    if value is None or not isinstance(schema, dict):
        return value
    try:
        return _convert(value, schema)
    except InvalidInputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        field, type_name = schema.get("field"), schema.get("name") or schema.get("type")
        raise InvalidInputError(
            f"the field {quoted(field)} holds {quoted(value)}, which is not a {quoted(type_name)}"
        ) from None


def _convert(value: Any, schema: dict[str, Any]) -> Any:
    name = schema.get("name")
    if name in _FROM_NUMBER and type(value) is int:
        return _FROM_NUMBER[name](value)
    if name == f"{_CONNECT}.Decimal" and isinstance(value, str | bytes):
        return _decimal(value, schema["parameters"]["scale"])
    if name == f"{_DEBEZIUM}.data.VariableScaleDecimal":
        return _decimal(value["value"], value["scale"])
    if name in _FROM_TEXT and isinstance(value, str):
        return _FROM_TEXT[name](value)
    if schema.get("type") == "bytes" and isinstance(value, str | bytes):
        return None
    if isinstance(value, list):
        return [with_logical_types(item, schema.get("items")) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {field.get("field"): field for field in schema.get("fields", ())}
    map_value_schema = schema.get("values")
    return {
        key: with_logical_types(item, fields.get(key, map_value_schema))
        for key, item in value.items()
    }


def with_connect_time_type(avro: dict[str, Any]) -> dict[str, Any]:
    """Replaces the logical type of a time in one object of an Avro schema by its Connect name.

    The Avro library then leaves the conversion to `with_logical_types`. It does not know
    nanoseconds itself, and refuses a record with a time past the year 9999.
    """
    name = _AVRO_TIME_TYPES.get(str(avro.get("logicalType")))
    if name and avro.get("type") in ("int", "long"):
        del avro["logicalType"]
        avro["connect.name"] = name
    return avro


def connect_schema(avro: Any, named_types: dict[str, Any]) -> dict[str, Any]:
    """Translates an Avro schema into the Connect schema that `with_logical_types` needs.

    `named_types` collects the named Avro types, so that later references can be resolved.
    """
    if isinstance(avro, list):  # a union, usually of one type and null
        branches = [connect_schema(branch, named_types) for branch in avro if branch != "null"]
        counts = [branch for branch in branches if branch.get("type") in ("int", "long")]
        return next((found[0] for found in (branches, counts) if len(found) == 1), {})
    if isinstance(avro, str):
        return named_types.get(avro.rpartition(".")[2], {"type": avro})  # type: ignore[no-any-return]
    schema = {
        "type": "bytes" if avro["type"] == "fixed" else avro["type"],
        "name": avro.get("connect.name"),
        "parameters": avro.get("connect.parameters"),
    }
    if "name" in avro:
        named_types[avro["name"].rpartition(".")[2]] = schema
    schema["fields"] = [
        connect_schema(field["type"], named_types) | {"field": field["name"]}
        for field in avro.get("fields", ())
    ]
    inner = {
        key: connect_schema(avro[key], named_types) for key in ("items", "values") if key in avro
    }
    return schema | inner
