"""Reads the rows of a table of text cells as records of typed values."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

from iblds.core import missing
from iblds.core.digits import digits_of
from iblds.core.model import TaskKind
from iblds.errors import InvalidInputError, listed, quoted
from iblds.job.inference.proposal import Sample
from iblds.notes import Note
from iblds.sources.files.columns import CellParser, ColumnKind
from iblds.sources.files.table import Table
from iblds.sources.source import FlatRow, RecordSource
from iblds.wire.fields import FieldMapping, FieldRole, Fields, fold_name, paths_to

_ROLES = {
    ColumnKind.CATEGORICAL: FieldRole.CATEGORY,
    ColumnKind.TIME: FieldRole.TIME,
    ColumnKind.TEXT: FieldRole.TEXT,
}
_MAX_ID_DIGITS = 40


class TableSource(RecordSource):
    """Reads the rows of a table as flat records."""

    def __init__(self, table: Table) -> None:
        self._table, self.origin = table, table.origin
        # An unnamed first column is a row index.
        self._names = [name for name in table.names if name]
        self._kinds = {name: table.kind_of(name) for name in self._names}

    @cached_property
    def sample(self) -> Sample:
        table, width = self._table, len(self._table.names)
        head, table.rest = self.origin.look_ahead(table.sample, table.rest, width)
        rows = [row for _, row in head if len(row) >= width]
        columns = [self._sampled_values(name, rows) for name in self._names]
        records = [dict(zip(self._names, row, strict=True)) for row in zip(*columns, strict=True)]
        declared = [name for name, kind in table.declared.items() if kind is ColumnKind.CATEGORICAL]
        total = self.origin.estimate_rows(len(records))
        return Sample(self.origin.name, total, list(records), categories=declared)

    def field_named(self, name: str) -> str | None:
        return self._table.find_column(name)

    def missing_field(self, option: str, name: str) -> InvalidInputError:
        return self._table.missing_column(option, name)

    def resolve(self, fields: Fields, optional: Collection[str]) -> Fields:
        def columns(option: str, name: str) -> list[str]:
            if (found := self.field_named(name)) is not None:
                return [found]
            # The columns of a flattened export are named by their paths, such as card.country.
            nested = [column for column in self._names if fold_name(name) in paths_to(column)]
            if option in ("label", "id", "time", "weight") or not nested:
                return [] if option in optional else [self._table.column(name, f"--{option}")]
            return nested

        resolved: dict[str, Any] = {}
        for option, names in fields.names_by_option().items():
            found = tuple(chain(*(columns(option, name) for name in names)))
            is_list = isinstance(getattr(fields, option), tuple)
            resolved[option] = found if is_list else next(iter(found), None)
        resolved["missing"] = tuple(
            f"{column}={value}" if column else value
            for name, value in fields.markers()
            for column in (columns("missing", name) if name else [""])
        )
        return replace(fields, **resolved)

    def read(
        self,
        fields: Fields,
        task: TaskKind,
        *,
        is_label_named: bool,
        times: Collection[str] = (),
        has_features: bool = True,
    ) -> tuple[FieldMapping, Iterator[FlatRow]]:
        label, id = fields.label, None if fields.id == fields.label else fields.id
        readers: dict[str, CellParser] = dict.fromkeys(times, _time_text)
        roles = dict.fromkeys(times, FieldRole.IGNORED)
        names = self._names if has_features else []
        kinds = {
            name: self._kind_of(name, fields)
            for name in names
            if name not in (label, id, fields.weight, *times, *fields.ignore)
        }
        if has_features:
            self._note_kinds(kinds | ({fields.time: ColumnKind.TIME} if fields.time else {}), task)
        for name, kind in kinds.items():
            if kind is not ColumnKind.DATE:
                column, is_named = self._table.sampled(name), name in fields.categorical
                readers[name] = column.reader(kind, is_named=is_named)
                roles[name] = _ROLES.get(kind, FieldRole.FEATURE)
                if kind is ColumnKind.TEXT and is_named:
                    roles[name] = FieldRole.TEXT_AND_CATEGORY
                elif kind is ColumnKind.CATEGORICAL:
                    self.origin.notes += column.note_on_na(is_named=is_named)
        if fields.time:
            readers[fields.time], roles[fields.time] = _time_text, FieldRole.TIME
        if label:
            readers[label] = self._label_reader(label, task, fields, is_label_named)
            roles[label] = FieldRole.LABEL
        if id:
            readers[id], roles[id] = self._table.sampled(id).id_reader(), FieldRole.ID
        if weight := fields.weight:
            readers[weight] = self._table.sampled(weight).weight_reader()
        value_options = Fields(
            missing=fields.missing, date_format=fields.date_format, weight=weight
        )
        return FieldMapping(value_options, roles), self._typed_rows(readers)

    def _kind_of(self, name: str, fields: Fields) -> ColumnKind:
        if name == fields.time:
            return ColumnKind.TIME
        if name in fields.text:
            return ColumnKind.TEXT
        if name in fields.categorical:
            return ColumnKind.CATEGORICAL
        return ColumnKind.NUMERIC if name in fields.numeric else self._kinds[name]

    def _note_kinds(self, kinds: dict[str, ColumnKind], task: TaskKind) -> None:
        for kind in ColumnKind:
            if names := [name for name in kinds if kinds[name] is kind]:
                if kind is ColumnKind.DATE:
                    self.origin.notes.append(f"dates, left out: {listed(names)}")
                else:
                    self.origin.notes.append(Note.of("", full=f"{kind.value}: {listed(names)}"))
        # A forecast needs no further column, since its features are the target's past values.
        if task == "classification" and all(kind is ColumnKind.DATE for kind in kinds.values()):
            raise self.origin.error("no column is left to be a feature")

    def _label_reader(
        self, label: str, task: TaskKind, fields: Fields, is_named: bool
    ) -> CellParser:
        column = self._table.sampled(label)
        if task == "regression":
            return column.reader(ColumnKind.NUMERIC)
        if label not in fields.categorical and column.has_fractions:
            raise self.origin.error(
                f"the label column {quoted(label)} holds measurements, not classes: "
                "name another with --label, or use --task regression" + self._advice_on_prices()
            )
        self.origin.label_advice = self._advice_on_prices()
        is_named = is_named or label in fields.categorical
        self.origin.notes += column.note_on_na(is_named=is_named)
        return column.label_reader(is_named=is_named)

    def _advice_on_prices(self) -> str:
        has_dates = ColumnKind.DATE in self._kinds.values() and not self._table.declared
        return "; for daily prices, name the close in --price-column" if has_dates else ""

    def _typed_rows(self, readers: dict[str, CellParser]) -> Iterator[FlatRow]:
        columns = [(name, self._table.places[name], read) for name, read in readers.items()]
        for line, row in self._table.rows():
            try:
                record = {name: read(row[index]) for name, index, read in columns}
            except ValueError as problem:
                self.origin.refuse_row(problem, line)
            else:
                yield line, record, None

    def _sampled_values(self, name: str, rows: list[list[str]]) -> list[Any]:
        """Returns a column with the types that JSON would give it. A bad cell counts as missing."""
        column, index = self._table.sampled(name), self._table.places[name]
        read_number = (
            column.reader(ColumnKind.NUMERIC) if self._kinds[name] is ColumnKind.NUMERIC else None
        )

        def typed(cell: str) -> Any:
            if read_number is None:
                return None if column.is_missing(cell) else cell
            try:
                is_whole = digits_of(cell) and len(cell) <= _MAX_ID_DIGITS
                return int(cell) if is_whole else read_number(cell)
            except ValueError:
                return None

        values = {cell: typed(cell) for cell in {row[index] for row in rows}}
        return [values[row[index]] for row in rows]


def _time_text(cell: str) -> str | None:
    return None if missing.is_missing_number(cell) or cell == "NaT" else cell
