"""Reads a file's rows as the plain records that a user's own topic would hold."""

from collections.abc import Iterator
from typing import Any

from iblds.core.values import unmarked
from iblds.sources.source import RecordSource
from iblds.wire.fields import Fields

_MAX_EXACT_INTEGER = 2**53


def plain_records(source: RecordSource, fields: Fields) -> Iterator[dict[str, Any]]:
    """Yields each row with JSON's types. No field gets a role, and dates stay as written."""
    if source.has_changes:
        raise source.origin.error("these are Debezium's changes: send them with kcat, as they are")
    dates = [name for name, field in source.sample.fields.items() if field.is_dates]
    kinds = source.resolve(fields, ())
    _, rows = source.read(kinds, "regression", is_label_named=False, times=dates)
    for _, record, _ in rows:
        yield {name: _plain(value) for name, value in record.items()}


def _plain(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
        return int(value)
    return unmarked(value) if isinstance(value, str) else value
