"""Unwraps Kafka Connect and Debezium envelopes, and tells iblds messages from flat records."""

from typing import Any, Literal, NamedTuple

from iblds.core.nested import flatten
from iblds.errors import InvalidInputError, NothingToLearnError
from iblds.wire.codecs import json
from iblds.wire.codecs.base import Record
from iblds.wire.fields import FieldMapping, FieldRole
from iblds.wire.logical_types import UNAVAILABLE_VALUE, with_logical_types
from iblds.wire.messages import ExampleMessage, QueryMessage
from iblds.wire.nesting import parse_embedded_json

_MESSAGE_FIELDS = {*ExampleMessage.__struct_fields__, *QueryMessage.__struct_fields__}
# A provisional example is wrapped in this one field, so that it has no `x`, `y` or `id` of its own.
PROVISIONAL_PREFIX = b'{"provisional":{'
_SKIPPED_OPERATIONS = {"d": "delete", "t": "truncate", "m": "message"}
_OPERATIONS = ("c", "r", "u", *_SKIPPED_OPERATIONS)
_PLACEHOLDERS = (UNAVAILABLE_VALUE, [UNAVAILABLE_VALUE])


class RowChange(NamedTuple):
    """What a record does to a table."""

    operation: str | None
    """Debezium's letter for it, or None for a plain record."""
    row: Record
    """The row after the change, or what is known of a deleted one."""
    time_ms: int | None = None
    """When the database made the change."""
    unchanged: tuple[str, ...] = ()
    """The fields that an update has left out, as they are large and have not changed."""


def unwrap(record: Record) -> tuple[Record, Literal["create", "update"] | None]:
    """Returns the record inside any envelopes, and the operation if it is a Debezium change.

    Raises `NothingToLearnError` for tombstones, deletes, truncates, logical messages and
    provisional examples.
    """
    if is_provisional(record):
        raise NothingToLearnError("provisional example")
    operation, change = _unwrap_change(record)
    if operation is None:
        return change, None
    if operation in _SKIPPED_OPERATIONS:
        raise NothingToLearnError(_SKIPPED_OPERATIONS[operation])
    if operation == "u":
        return _without_placeholders(_row_after(change)), "update"
    return _row_after(change), "create"


def is_provisional(record: Record) -> bool:
    return (
        len(record) == 1 and isinstance(inner := record.get("provisional"), dict) and "x" in inner
    )


def change_in(record: Record) -> RowChange:
    """Unwraps a record of a table, to which deletes and the time of a change matter too."""
    try:
        operation, change = _unwrap_change(record)
    except NothingToLearnError:
        return RowChange("d", {})
    if operation is None:
        return RowChange(None, change)
    if operation in _SKIPPED_OPERATIONS:
        row = change.get("before") or change.get("after")
        row = row if isinstance(row, dict) else {}
    else:
        row = _row_after(change)
    source = change.get("source")
    time_ms = source.get("ts_ms") if isinstance(source, dict) else row.get("__source_ts_ms")
    unchanged = tuple(name for name, value in row.items() if value in _PLACEHOLDERS)
    is_time = type(time_ms) is int and 0 < time_ms < 2**62
    return RowChange(operation, _without_placeholders(row), time_ms if is_time else None, unchanged)


def _unwrap_change(record: Record) -> tuple[str | None, Record]:
    """Returns Debezium's operation and its change event, or None and a plain record."""
    if "payload" in record:
        payload = payload_of(record)
        if payload is None:
            raise NothingToLearnError("tombstone")
        if not isinstance(payload, dict):
            raise InvalidInputError("the payload of the Kafka Connect envelope is not an object")
        record = payload
    if "op" in record and _is_debezium_change(record):
        return record["op"], record
    if "__op" in record or "__deleted" in record:
        return _operation_of_flattened(record), {"after": record}
    if "specversion" in record and _is_debezium_cloud_event(record):
        return _change_in_cloud_event(record)
    return None, record


def payload_of(value: Any) -> Any:
    """Returns the payload of a Kafka Connect envelope, or any other value unchanged."""
    is_envelope = isinstance(value, dict) and value.keys() == {"schema", "payload"}
    if is_envelope and isinstance(value["schema"], dict | None):
        return with_logical_types(value["payload"], value["schema"])
    return value


def is_message(record: Record, fields: FieldMapping) -> bool:
    """Tells an iblds message from a flat record, which may also have an object named `x`."""
    if not isinstance(record.get("x", record.get("awaiting")), dict):
        return record.keys() - {"served", "also_served", *["weight"] * ("served" in record)} == {
            "id",
            "y",
        }
    other_fields = flatten({name: record[name] for name in record.keys() - _MESSAGE_FIELDS})
    roles = set(map(fields.role_of, other_fields))
    return FieldRole.LABEL not in roles and ("y" in record or FieldRole.ID not in roles)


def _is_debezium_change(record: Record) -> bool:
    has_rows = any(isinstance(record.get(key), dict) for key in ("before", "after", "source"))
    return record["op"] in _OPERATIONS and has_rows and ("after" in record or record["op"] in "dtm")


def _operation_of_flattened(row: Record) -> str:
    """Reads the fields that Debezium's `ExtractNewRecordState` adds to a row."""
    return "d" if str(row.get("__deleted")).lower() == "true" else str(row.get("__op"))


def _is_debezium_cloud_event(record: Record) -> bool:
    return "iodebeziumop" in record or str(record.get("type")).startswith("io.debezium.")


def _change_in_cloud_event(event: Record) -> tuple[str, Record]:
    change = payload_of(event.get("data"))
    if not isinstance(change, dict):
        raise InvalidInputError(
            "the `data` of Debezium's CloudEvent is not an object: set the converter's "
            "data.serializer.type to json"
        )
    # The attribute is absent where the converter's extension attributes are turned off.
    by_rows = "d" if change.get("after") is None else "u" if change.get("before") else "c"
    return str(event.get("iodebeziumop") or by_rows), change


def _without_placeholders(row: Record) -> Record:
    return {name: None if value in _PLACEHOLDERS else value for name, value in row.items()}


def _row_after(change: Record) -> Record:
    row = change.get("after")
    if isinstance(row, str):  # MongoDB's connector writes the document as JSON text
        row = parse_embedded_json(row, json.decode)
    if not isinstance(row, dict):
        raise InvalidInputError("the Debezium change event has no row in `after`")
    return row
