"""Decimals, dates and times as Kafka Connect and Debezium write them, told by their schema."""

import base64
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec

from iblds.core.times import EPOCH
from iblds.errors import InvalidInputError, quoted
from iblds.wire.nesting import document_in

_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data", "io.debezium"
_LARGEST_SCALE = 300


def _decimal(unscaled: str | bytes, scale: Any) -> float | int:
    """With no fraction it may be an id, which a float would round."""
    digits = base64.b64decode(unscaled, validate=True) if isinstance(unscaled, str) else unscaled
    if abs(int(scale)) > _LARGEST_SCALE:
        raise ValueError(scale)
    whole: int = int.from_bytes(digits, signed=True)
    return whole if int(scale) == 0 else float(whole / 10 ** int(scale))


def _moment(per_second: float) -> Callable[[Any], object]:
    def convert(count: Any) -> object:
        with suppress(OverflowError):  # PostgreSQL's "infinity"
            return EPOCH + timedelta(seconds=count / per_second)
        return None

    return convert


def _day(count: Any) -> object:
    with suppress(OverflowError):
        return EPOCH.date() + timedelta(days=count)
    return None


def _seconds(per_second: float) -> Callable[[Any], object]:
    return lambda count: count / per_second


# A time of day becomes seconds since midnight.
_FROM_NUMBER: dict[str, Callable[[Any], object]] = {
    f"{_CONNECT}.Date": _day,
    f"{_CONNECT}.Time": _seconds(1e3),
    f"{_CONNECT}.Timestamp": _moment(1e3),
    f"{_DEBEZIUM}.time.Date": _day,
    f"{_DEBEZIUM}.time.Time": _seconds(1e3),
    f"{_DEBEZIUM}.time.MicroTime": _seconds(1e6),
    f"{_DEBEZIUM}.time.NanoTime": _seconds(1e9),
    f"{_DEBEZIUM}.time.MicroDuration": _seconds(1e6),
    f"{_DEBEZIUM}.time.Timestamp": _moment(1e3),
    f"{_DEBEZIUM}.time.MicroTimestamp": _moment(1e6),
    f"{_DEBEZIUM}.time.NanoTimestamp": _moment(1e9),
}


def with_logical_types(value: Any, schema: Any) -> Any:
    """`schema` is Connect's. A value that has its type already, as from Avro, stays as it is."""
    if value is None or not isinstance(schema, dict):
        return value
    try:
        return _converted(value, schema)
    except InvalidInputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        field, kind = schema.get("field"), schema.get("name") or schema.get("type")
        raise InvalidInputError(
            f"the field {quoted(field)} holds {quoted(value)}, which is no {quoted(kind)}"
        ) from None


def _converted(value: Any, schema: dict[str, Any]) -> Any:
    name = schema.get("name")
    if name in _FROM_NUMBER and isinstance(value, int):
        return _FROM_NUMBER[name](value)
    if name == f"{_CONNECT}.Decimal" and isinstance(value, str | bytes):
        return _decimal(value, schema["parameters"]["scale"])
    if name == f"{_DEBEZIUM}.data.VariableScaleDecimal":
        return _decimal(value["value"], value["scale"])
    if name == f"{_DEBEZIUM}.data.Json" and isinstance(value, str):
        return document_in(value, msgspec.json.decode)
    if schema.get("type") == "bytes" and isinstance(value, str | bytes):
        return None
    if isinstance(value, list):
        return [with_logical_types(item, schema.get("items")) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {field.get("field"): field for field in schema.get("fields", ())}
    others = schema.get("values")
    return {key: with_logical_types(own, fields.get(key, others)) for key, own in value.items()}


def connect_schema(avro: Any, named: dict[str, Any]) -> dict[str, Any]:
    """What an Avro schema says of logical types, in Connect's terms. `named` gathers types."""
    if isinstance(avro, list):  # a union, mostly with null
        branches = [branch for branch in avro if branch != "null"]
        return connect_schema(branches[0], named) if len(branches) == 1 else {}
    if isinstance(avro, str):
        return named.get(avro.rpartition(".")[2], {"type": avro})  # type: ignore[no-any-return]
    schema = {
        "type": "bytes" if avro["type"] == "fixed" else avro["type"],
        "name": avro.get("connect.name"),
        "parameters": avro.get("connect.parameters"),
    }
    if "name" in avro:
        named[avro["name"].rpartition(".")[2]] = schema
    schema["fields"] = [
        connect_schema(field["type"], named) | {"field": field["name"]}
        for field in avro.get("fields", ())
    ]
    inner = {key: connect_schema(avro[key], named) for key in ("items", "values") if key in avro}
    return schema | inner
