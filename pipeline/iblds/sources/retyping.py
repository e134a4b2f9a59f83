"""Reads the texts in a JSON file as the cells of the same table would be read in CSV."""

from collections.abc import Callable, Mapping
from datetime import date
from typing import Any

from iblds.core.model import TaskKind
from iblds.core.text_fields import is_text_name
from iblds.core.values import as_text
from iblds.errors import InvalidInputError
from iblds.sources.files.columns import CellParser, Column, ColumnKind
from iblds.wire.fields import TEXT_ROLES, FieldRole
from iblds.wire.profile import RecordProfile

_MAX_READERS = 100_000

_ValueReader = Callable[[Any], Any]


class Retyping:
    """Converts the texts of a flat record to numbers, categories and missing values."""

    def __init__(
        self,
        profile: RecordProfile,
        role_of: Callable[[str], FieldRole],
        task: TaskKind,
        decimal: str,
        *,
        is_label_named: bool,
    ) -> None:
        self._role_of, self._task, self._decimal = role_of, task, decimal
        self._is_label_named = is_label_named
        self.notes: list[str] = []
        self._readers = {
            name: self._reader(name, field.values)
            for name, field in profile.fields.items()
            if Column(name, _as_cells(field.values)).present
        }

    def __call__(self, flat: Mapping[str, Any]) -> dict[str, Any]:
        readers, retyped = self._readers, {}
        try:
            for name, value in flat.items():
                if read := readers.get(name):
                    retyped[name] = read(value)
                else:
                    retyped[name] = self._first_value(name, value)
        except ValueError as problem:
            raise InvalidInputError(str(problem)) from None
        return retyped

    def _first_value(self, name: str, value: object) -> Any:
        """Reads a field that had no value in the sample. Its first value sets its kind."""
        if isinstance(value, date):
            return value
        read = self._reader(name, [value])
        if Column(name, _as_cells([value])).present and len(self._readers) < _MAX_READERS:
            self._readers[name] = read
        return read(value)

    def _reader(self, name: str, values: list[Any]) -> _ValueReader:
        column, role = Column(name, _as_cells(values), self._decimal), self._role_of(name)
        if role in (FieldRole.ID, FieldRole.IGNORED):
            return lambda value: value
        if role is FieldRole.WEIGHT:
            return _of_texts(column.weight_reader())
        if role in TEXT_ROLES or is_text_name(name):
            return _of_texts(
                column.reader(ColumnKind.TEXT, is_named=role is FieldRole.TEXT_AND_CATEGORY)
            )
        if role is FieldRole.NUMBER or (role is FieldRole.LABEL and self._task == "regression"):
            return _of_texts(column.reader(ColumnKind.NUMERIC))
        if role is FieldRole.LABEL:
            self.notes += column.note_on_na(is_named=self._is_label_named)
            return _of_texts(column.label_reader(is_named=self._is_label_named, typed=str))
        kind = {FieldRole.CATEGORY: ColumnKind.CATEGORICAL, FieldRole.TIME: ColumnKind.TIME}.get(
            role, column.kind
        )
        if role is FieldRole.FEATURE and type(values[0]) in (int, float):
            kind = ColumnKind.NUMERIC  # a word after it is refused, as on a topic
        if kind is not ColumnKind.CATEGORICAL:
            return _of_texts(column.reader(kind))
        self.notes += column.note_on_na(is_named=role is FieldRole.CATEGORY)
        read = _of_texts(column.label_reader(is_named=role is FieldRole.CATEGORY, typed=str))
        return lambda value: read(as_text(value) if _is_number(value) else value)


def _of_texts(read: CellParser) -> _ValueReader:
    return lambda value: read(value.strip()) if type(value) is str else value


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 2**64


def _as_cells(values: list[Any]) -> list[str]:
    return [as_text(value) for value in values if type(value) in (str, bool) or _is_number(value)]
