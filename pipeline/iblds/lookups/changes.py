"""Applies the records of a compacted topic or of a Debezium table to a lookup's table."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from iblds.core.nested import flatten
from iblds.core.times import milliseconds_of
from iblds.errors import InvalidInputError
from iblds.lookups.spec import Lookup
from iblds.lookups.table import LATEST, UNDATED, LookupTable, Row, key_of
from iblds.wire.codecs.base import Record
from iblds.wire.envelopes import RowChange, change_in
from iblds.wire.fields import (
    FieldMapping,
    Fields,
    find_name,
    fold_name,
    missing_field_error,
    paths_to,
)
from iblds.wire.keys import KEY, KeyReader
from iblds.wire.records import KafkaRecord, RecordReader
from iblds.wire.time_fields import time_in_field, time_value

NO_TIME = "none"
_TOMBSTONE = RowChange("d", {})


class ChangeReader:
    """Reads one source's records in their order. It raises `InvalidInputError` for a bad one."""

    def __init__(
        self, lookup: Lookup, fields: Fields, table: LookupTable, reader: RecordReader
    ) -> None:
        self._lookup, self._table, self._reader = lookup, table, reader
        self._topic, self._date_format = lookup.topic or "", fields.date_format
        self._keys = KeyReader(reader, self._topic)
        self._mapping = FieldMapping(lookup.options_in(fields))
        self._own_key_names, self._usual_key_names = lookup.own_key_names, lookup.usual_key_names
        self._next_offsets: dict[int, int] = {}
        self._partitions_with_gaps: set[int] = set()
        """The partitions from which compaction or retention may have removed records."""
        self._has_other_keys = False
        """Whether any row's key has differed from its record's key."""
        table.starts_with_load = True

    def add_record(self, record: KafkaRecord, partition: int) -> Row | None:
        """Returns the row as the source has it, without its key, unless the record deletes."""
        if record.offset() != self._next_offsets.get(partition, 0):
            self._partitions_with_gaps.add(partition)
        self._next_offsets[partition] = record.offset() + 1
        value = record.value()
        content = None if value is None else self._reader.read(value, self._topic)
        return self.add(
            content, record.key(), record.timestamp()[1], partition in self._partitions_with_gaps
        )

    def add(
        self,
        content: Record | None,
        record_key: bytes | None = None,
        timestamp: int = 0,
        has_gap: bool = False,
    ) -> Row | None:
        """Applies a record's content, which is None for a tombstone. See `add_record`."""
        change, table = _TOMBSTONE if content is None else change_in(content), self._table
        time_ms = change.time_ms or (timestamp if timestamp > 0 else UNDATED)
        if change.operation == "t":
            table.truncate(time_ms)
        elif change.operation == "d":
            self._delete(dict(flatten(change.row)), record_key, time_ms)
        elif change.operation != "m":
            flat = dict(flatten(change.row))
            if (row_time_ms := self._take_time(flat)) is not None:
                time_ms = row_time_ms
            key, other_key = self._take_key(flat, record_key)
            self._has_other_keys |= bool(other_key)
            former_keys = (
                set(self._keys_of(record_key)) - {key} if self._may_change_key(change) else ()
            )
            for former in former_keys:
                table.delete(former, time_ms)
            if key:
                has_past = change.operation in ("r", "u") or (has_gap and change.operation != "c")
                has_past &= not former_keys
                row = self._row_of(flat, key, change.unchanged)
                table.add(key, time_ms, row, has_past=has_past, record_key=other_key)
            return {name: value for name, value in flat.items() if not name.startswith("__")}
        return None

    def _row_of(self, flat: Row, key: bytes, unchanged: tuple[str, ...]) -> Row:
        name = self._lookup.name
        row = nested_in(name, self._mapping.parts(flat).x)
        if unchanged and (before := self._table.find(key, LATEST)):
            kept = {fold_name(f"{name}.{field}") for field in unchanged}
            row |= {field: before.row[field] for field in before.row if kept & {*paths_to(field)}}
        return row

    def _delete(self, before: Row, record_key: bytes | None, time_ms: int) -> None:
        """Prefers the record's key, since PostgreSQL sends only a deleted row's primary key."""
        keys = self._keys_of(record_key) if record_key else self._take_key(before, None)[:1]
        for key in filter(None, keys):
            self._table.delete(key, time_ms)

    def _may_change_key(self, change: RowChange) -> bool:
        """Tells whether the change may give a row a new key, which only a non-primary key can."""
        return self._has_other_keys and change.operation == "u"

    def _keys_of(self, record_key: bytes | None) -> list[bytes]:
        """Returns the keys under which the table keeps the row of this record key."""
        key, table = self._key_in_record_key(record_key), self._table
        if not (record_key and self._has_other_keys):
            return [key] if key else []
        # The table is keyed by another column, where the same value may belong to a different row.
        keys = table.keys_of_record(record_key)
        return [*keys, key] if key and table.is_record_key(key) else keys

    def _take_time(self, flat: Row) -> int | None:
        if (name := self._lookup.time) is None or name == NO_TIME:
            return None
        if not (moment := time_in_field(name, time_value(flat, name), self._date_format)):
            raise missing_field_error("--lookup", name, flat)
        flat.pop(find_name([name], flat) or "", None)
        return milliseconds_of(moment)

    def _take_key(self, flat: Row, record_key: bytes | None) -> tuple[bytes | None, bytes | None]:
        """Removes the key from the row. Returns it, and the record's key if the two differ."""
        lookup, of_record = self._lookup, self._key_in_record_key(record_key)
        name = find_name(self._own_key_names, flat)
        if name is None and of_record and lookup.key in (None, KEY):
            names = [*self._keys.field_names(record_key), *self._usual_key_names]
            if (name := find_name(names, flat)) and key_of(flat[name]) == of_record:
                del flat[name]
            return of_record, None
        if not (name := name or find_name(self._usual_key_names, flat)):
            if lookup.key not in (None, KEY):
                raise missing_field_error("--lookup", str(lookup.key), flat)
            raise InvalidInputError(
                f"the record has no key of one value, and no field {lookup.field}: "
                + lookup.advice_on_key(list(flat))
            )
        key = key_of(flat.pop(name))
        return key, None if key == of_record else record_key

    def _key_in_record_key(self, record_key: bytes | None) -> bytes | None:
        with suppress(InvalidInputError):
            return key_of(self._keys.id_in(record_key))
        return None


def nested_in(name: str, row: Mapping[str, Any]) -> Row:
    return {f"{name}.{field}": value for field, value in row.items()}
