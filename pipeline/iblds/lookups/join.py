"""Adds the fields of looked-up rows to events. It does no I/O."""

from collections import Counter
from collections.abc import Sequence

from iblds.core.text_fields import TEXT_MARK
from iblds.errors import InvalidInputError
from iblds.lookups.spec import Lookup, of_tables
from iblds.lookups.table import LATEST, LookupTable, Row, key_of
from iblds.wire.fields import FieldMapping, FieldRole, Fields, find_name


class LookupJoin:
    """Gives each event the version of each table's row that held at the event's time."""

    def __init__(self, lookups: Sequence[Lookup], fields: Fields, stream_field: str | None) -> None:
        role_of = FieldMapping(fields, stream=stream_field).role_of
        self._lookups = [(lookup, role_of(lookup.field)) for lookup in lookups]
        self._ignored = [
            lookup.field for lookup, role in self._lookups if role is FieldRole.IGNORED
        ]
        self._ignored_in_tables = of_tables(fields, lookups).ignore
        self.tables = {lookup.name: LookupTable() for lookup in lookups}
        self.counts = {lookup.name: Counter[str]() for lookup in lookups}
        """By table, how many events had `no_key` or `no_row`, or a `current` or `later` row."""

    @property
    def width(self) -> int:
        """The most fields that an event can get."""
        return sum(table.width for table in self.tables.values())

    def add(self, x: Row, time_ms: int | None, id: object = None, stream: object = None) -> None:
        """Adds the looked-up fields to `x`. An event with no time gets the latest version."""
        for lookup, role in self._lookups:
            if role is FieldRole.ID and id is not None:
                value = id
            elif role is FieldRole.STREAM and stream is not None:
                value = stream
            else:
                value = x.get(_spelling(lookup.field, x), x.get(lookup.field + TEXT_MARK))
            self.counts[lookup.name][self._add_row(x, lookup.name, value, time_ms)] += 1
        # An ignored key has been kept only for the lookup.
        for name in self._ignored:
            x.pop(_spelling(name, x), None)
        for name in self._ignored_in_tables:
            x.pop(name, None)

    def close(self) -> None:
        for table in self.tables.values():
            table.close()

    def _add_row(self, x: Row, name: str, value: object, time_ms: int | None) -> str:
        """Adds one table's row to `x`, and returns the outcome's name in `counts`."""
        try:
            key = key_of(value)
        except InvalidInputError:
            key = None
        if key is None:
            return "no_key"
        if not (match := self.tables[name].find(key, LATEST if time_ms is None else time_ms)):
            return "no_row"
        x.update(match.row)
        return "later" if match.may_be_later else "current"


def _spelling(name: str, x: Row) -> str:
    return find_name([name], x) or name
