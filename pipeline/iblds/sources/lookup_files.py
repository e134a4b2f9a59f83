"""Reads the table of a lookup from a file or a frame."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from iblds.core.names import words_of
from iblds.core.time_reading.formats import fitting_formats
from iblds.core.times import milliseconds_of
from iblds.errors import InvalidInputError, listed, quoted
from iblds.job.inference.proposal import Sample
from iblds.job.inference.times import holds_times
from iblds.lookups.changes import NO_TIME, ChangeReader, nested_in
from iblds.lookups.spec import Lookup
from iblds.lookups.table import UNDATED, LookupTable, key_of
from iblds.sources.files.opening import open_file, read_file
from iblds.sources.frames import open_object
from iblds.sources.options import FileOptions
from iblds.sources.source import Origin, Records, RecordSource
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits, RecordReader
from iblds.wire.time_fields import time_in_field, time_value

# These match a column's name in lower case and without separators, such as `validfrom`.
_AT = "(at|on|date|time|timestamp|ts)?"
_is_start = re.compile(rf"(dbt)?(valid(from|since)|effective(from|date|at)|asof){_AT}").fullmatch
_is_update = re.compile(rf"(date)?(last)?(updated?|modified|changed?){_AT}").fullmatch
_is_plain_time = re.compile(r"(snapshot|version)?(time|timestamp|ts|date|datetime)").fullmatch
# Columns such as valid_to would leak the future: they were unknown while the row was current.
_is_end = re.compile(
    rf"(dbt)?(valid|effective)(to|until|end){_AT}|is(current|latest)|current(flag|row)"
).fullmatch
_OPTIONAL = ("ignore", "categorical", "numeric", "missing", "text")


class LookupFile:
    """A table that is open, with its key and time columns found. It can be loaded once."""

    def __init__(
        self, lookup: Lookup, fields: Fields, options: FileOptions, frame: object = None
    ) -> None:
        """Opens the lookup's source, or takes `frame` in its place."""
        self._lookup, self._options = lookup, options
        self._source = source = _open(lookup, lookup.options_in(fields), options, frame)
        self.origin = source.origin
        self.origin.notes[:] = self.origin.warnings
        self._has_changes = frame is None and source.has_changes
        self._key = self._find_key()
        self._time = None if self._has_changes else self._find_time()
        ends = [name for name in source.sample.fields if self._time and _is_end(_joined(name))]
        self._left_out = {self._key, self._time, *ends}
        self._fields, self._ends = fields, tuple(ends)

    @property
    def description(self) -> str:
        versions = "Debezium's time" if self._has_changes else self._time
        key = f"its key is {self._key}"
        return f"{key}, and its versions go by {versions}" if versions else key

    def sample(self) -> Sample:
        """Returns the first rows, under the names that events get."""
        name, sample = self._lookup.name, self._source.sample
        rows = ({n: v for n, v in row.items() if n not in self._left_out} for row in sample.records)
        categories = [f"{name}.{column}" for column in sample.categories]
        records = [nested_in(name, row) for row in rows]
        return Sample(sample.name, sample.total, list(records), categories=categories)

    def load(self, table: LookupTable) -> Iterator[None]:
        """Fills the table, and yields after each row."""
        return self._load_changes(table) if self._has_changes else self._load_rows(table)

    def _load_rows(self, table: LookupTable) -> Iterator[None]:
        source, origin, time, count = self._source, self.origin, self._time, 0
        fields = source.resolve(self._lookup.options_in(self._fields), _OPTIONAL)
        kinds = tuple(name for name in fields.categorical if name != self._key)
        fields = replace(fields, id=self._key, categorical=kinds, ignore=fields.ignore + self._ends)
        notes, times = list(origin.notes), [time] if time else []
        mapping, rows = source.read(fields, "classification", is_label_named=False, times=times)
        origin.notes[:], date_format = notes, self._date_format()
        for place, record, _ in rows:
            try:
                moment = time and time_in_field(time, time_value(record, time), date_format)
                if key := key_of(record.get(self._key)):
                    x = mapping.parts({**record, self._key: None}).x
                    time_ms = milliseconds_of(moment) if moment else UNDATED
                    table.add(key, time_ms, nested_in(self._lookup.name, x))
                    count += 1
                else:
                    origin.passed_over["row(s) with no key"] += 1
            except InvalidInputError as problem:
                origin.refuse_row(problem, place)
            yield
        self._check_versions(table, count)

    def _check_versions(self, table: LookupTable, row_count: int) -> None:
        """Warns of repeated rows, and notes whether the file holds only the latest versions."""
        keys, versions = table.counts()
        if repeats := row_count - versions:
            advice = f"If a column dates the rows, add @COLUMN to --lookup {self._lookup}"
            ending = " and time, and replace it" if self._time else f", and replace it. {advice}"
            self.origin.notes.append(
                f"warning: {repeats:,} row(s) repeat an earlier row's key{ending}"
            )
        # An export of a table has each row's last change, or the time of the export.
        name = _joined(self._time or "")
        is_export = _is_update(name) or (table.first_ms == table.last_ms and not _is_start(name))
        table.has_only_latest = bool(keys == versions and is_export)

    def _load_changes(self, table: LookupTable) -> Iterator[None]:
        """Reads the file again, since a source of events has no deletes and no times of change."""
        self.origin.passed_over.clear()
        records = read_file(path_of(self._lookup), self.origin, self._options)
        changes = ChangeReader(self._lookup, self._fields, table, RecordReader(MessageLimits()))
        for place, record in records.rows if isinstance(records, Records) else ():
            try:
                changes.add(record)
            except InvalidInputError as problem:
                self.origin.refuse_row(problem, place)
            yield

    def _find_key(self) -> str:
        lookup, source = self._lookup, self._source
        found = map(source.field_named, [*lookup.own_key_names, *lookup.usual_key_names])
        if name := next(filter(None, found), None):
            return name
        if lookup.key:
            raise source.missing_field("--lookup", lookup.key)
        raise self.origin.error(
            f"there is no key column {quoted(lookup.field)} or 'id': "
            + lookup.advice_on_key(list(source.sample.fields))
        )

    def _find_time(self) -> str | None:
        """Finds the time column by its name, or else as the one date that differs within a key."""
        named, source = self._lookup.time, self._source
        if named:
            if named != NO_TIME and not source.field_named(named):
                raise source.missing_field("--lookup", named)
            return source.field_named(named)
        fields = {n: values for n, values in source.sample.fields.items() if n != self._key}
        dates = [n for n, values in fields.items() if values.is_dates or holds_times(n, values)]
        for is_named, names in ((_is_start, fields), (_is_update, dates), (_is_plain_time, dates)):
            if found := [name for name in names if is_named(_joined(name))]:
                return found[0]
        varying = [name for name in dates if not _is_end(_joined(name)) and self._varies(name)]
        if len(varying) > 1:
            raise self.origin.error(
                f"a key has several rows, and {listed(varying)} could each say from when a row "
                f"holds: name one, as in --lookup {self._lookup}@{varying[0]}"
            )
        return next(iter(varying), None)

    def _varies(self, name: str) -> bool:
        by_key = defaultdict[str, set[str]](set)
        for row in self._source.sample.records:
            if row.get(self._key) is not None:
                by_key[str(row[self._key])].add(str(row.get(name)))
        return any(len(values) > 1 for values in by_key.values())

    def _date_format(self) -> str | None:
        times = self._source.sample.fields.get(self._time or "")
        formats = fitting_formats(times.values) if times else []
        return formats[0] if len(formats) == 1 else self._fields.date_format


def path_of(lookup: Lookup) -> Path:
    return Path(lookup.source).expanduser()


def _open(lookup: Lookup, fields: Fields, options: FileOptions, frame: object) -> RecordSource:
    if frame is not None:
        content = open_object(frame, Origin(lookup.source, "row", options.skip_bad_rows), fields)
    elif (path := path_of(lookup)).exists():
        # A folder would otherwise be read as prices.
        options = replace(options, format="parquet") if path.is_dir() else options
        content = open_file(path, fields, options, "classification", detects_prices=False)
    else:
        raise InvalidInputError(f"there is no file {path}, which --lookup names")
    if not isinstance(content, RecordSource):
        raise content.origin.error("--lookup needs a table of records, and these are examples")
    return content


def _joined(name: str) -> str:
    return "".join(words_of(name))
