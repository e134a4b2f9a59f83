"""Rows of text cells, and how they become examples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from typing import Any

from iblds.core.events import Example
from iblds.core.model import TaskKind
from iblds.core.times import is_date
from iblds.core.values import as_category, as_label
from iblds.errors import listed, quoted
from iblds.streams import cells
from iblds.streams.source import Origin, Source
from iblds.wire.fields import FieldMapping, Fields, Part, find_name

# Layout and kinds are decided on this many rows. A later row that disagrees is named.
SAMPLE_ROWS = 1_000
LABEL_NAMES = ("label", "class", "target")
_FEW_VALUES = 20

Row = tuple[int, list[str]]


class Kind(Enum):
    NUMERIC = "numeric"
    CATEGORICAL = "categorical"
    DATE = "date"
    TIME = "hour and weekday of"
    EMPTY = "empty so far"


_PARTS = {Kind.CATEGORICAL: Part.CATEGORY, Kind.TIME: Part.TIME}


@dataclass
class Table:
    origin: Origin
    names: list[str]
    sample: list[Row]
    rest: Iterator[Row]
    decimal: str = "."
    declared: dict[str, Kind] = field(default_factory=dict)
    """Where a file declares its kinds, it also has only one spelling of a missing value."""

    def rows(self) -> Iterator[Row]:
        width = len(self.names)
        for line, row in chain(self.sample, self.rest):
            if len(row) >= width and not any(row[width:]):
                yield line, row
            else:
                self.origin.refuse_row(f"{len(row)} fields, where the table has {width}", line)

    def sampled(self, name: str) -> list[str]:
        """The first cells of a column that hold something."""
        column = self.names.index(name)
        found = (row[column] for _, row in self.sample if column < len(row))
        return [cell for cell in found if not cells.is_missing_number(cell)]

    def kind_of(self, name: str) -> Kind:
        if name in self.declared:
            return self.declared[name]
        present = self.sampled(name)
        if not present:
            return Kind.EMPTY
        if sum(1 for cell in present if is_date(cell)) > len(present) / 2:
            return Kind.DATE
        numbers = [cell for cell in present if cells.looks_numeric(cell) or cells.has_unit(cell)]
        # 2, 3, 4, 5more is a set of categories; a stray word among measurements is a mistake.
        is_varied = len(set(numbers)) > _FEW_VALUES
        if not is_varied and not any(map(cells.looks_numeric, numbers)):
            return Kind.CATEGORICAL
        is_numeric = len(numbers) > len(present) * (0.5 if is_varied else 0.9)
        return Kind.NUMERIC if is_numeric else Kind.CATEGORICAL

    def has_fractions(self, name: str) -> bool:
        numbers = {cells.as_number(cell, self.decimal) for cell in self.sampled(name)}
        fractions = [number for number in numbers if number is not None and number % 1]
        return len(fractions) > min(_FEW_VALUES, len(self.sample) / 2)

    def column(self, wanted: str, option: str) -> str:
        """A column by its name in any letter case, or by its position from 1."""
        if found := wanted if wanted in self.names else find_name([wanted], self.names):
            return found
        if wanted.isdecimal() and 1 <= float(wanted) <= len(self.names):
            return self.names[int(wanted) - 1]
        raise self.origin.error(
            f"{option} names {quoted(wanted)}, but the columns are {listed(self.names)}"
        )


def table_source(table: Table, fields: Fields, task: TaskKind) -> Source:
    label = table.column(fields.label, "--label") if fields.label else None
    identifier = table.column(fields.id, "--id") if fields.id else find_name(["id"], table.names)
    ignored = {table.column(name, "--ignore") for name in fields.ignore} | {""}
    categorical = {table.column(name, "--categorical") for name in fields.categorical}
    given = {table.column(name, "--numeric"): Kind.NUMERIC for name in fields.numeric}
    given |= dict.fromkeys(categorical, Kind.CATEGORICAL)
    if fields.time:
        given[table.column(fields.time, "--time")] = Kind.TIME
    if identifier in (label, *categorical):
        identifier = None
    usable = [name for name in table.names if name not in ignored and name != identifier]
    candidates = [name for name in usable if given.get(name) is not Kind.TIME] or table.names
    label = label or find_name(LABEL_NAMES, usable) or candidates[-1]
    if task == "classification" and label not in categorical and table.has_fractions(label):
        raise table.origin.error(
            f"the label column {quoted(label)} holds measurements, not classes: "
            "name another with --label, or say --task regression"
        )
    kinds = {name: given.get(name) or table.kind_of(name) for name in usable if name != label}
    table.origin.label = label
    table.origin.notes.append(f"label: {label}" + (f"; id: {identifier}" if identifier else ""))
    for kind in Kind:
        if names := [name for name in kinds if kinds[name] is kind]:
            heading = "dates, left out" if kind is Kind.DATE else kind.value
            table.origin.notes.append(f"{heading}: {listed(names)}")
    features: dict[str, Kind] = {
        name: kind for name, kind in kinds.items() if kind is not Kind.DATE
    }
    if not features:
        raise table.origin.error("no column is left to be a feature")
    return Source(table.origin, _examples(table, features, label, identifier, task))


def _examples(
    table: Table, features: dict[str, Kind], label: str, identifier: str | None, task: TaskKind
) -> Iterator[tuple[int, Example]]:
    is_missing = _missing_test(table)
    readers = {name: _cell_reader(table, name, kind) for name, kind in features.items()}
    if task == "regression":
        readers[label] = _cell_reader(table, label, Kind.NUMERIC)
    else:
        readers[label] = lambda cell: None if is_missing(cell) else as_label(cell)
    parts = {name: _PARTS.get(kind, Part.FEATURE) for name, kind in features.items()}
    parts[label] = Part.LABEL
    if identifier:
        readers[identifier], parts[identifier] = lambda cell: cell or None, Part.ID
    columns = [(name, table.names.index(name), read) for name, read in readers.items()]
    mapping = FieldMapping(Fields(), parts)
    for line, row in table.rows():
        try:
            found = mapping.parts({name: read(row[at]) for name, at, read in columns})
        except ValueError as problem:
            table.origin.refuse_row(problem, line)
        else:
            yield line, found.example()


def _missing_test(table: Table) -> Callable[[str], bool]:
    return "".__eq__ if table.declared else cells.is_missing


def _cell_reader(table: Table, name: str, kind: Kind) -> Callable[[str], Any]:
    decimal, is_missing = table.decimal, _missing_test(table)

    def read_number(cell: str) -> float | None:
        number = cells.as_number(cell, decimal)
        if number is None and not cells.is_missing_number(cell):
            raise ValueError(
                f"{quoted(cell)} is not a number, in the numeric column {quoted(name)}: "
                "mend it, say --skip-bad-rows, or name a feature in --categorical or --ignore"
            )
        return number if number == number else None

    def read_category(cell: str) -> str | None:
        return None if is_missing(cell) else as_category(cell)

    def read_by_first_value(cell: str) -> Any:
        nonlocal kind
        if kind is Kind.EMPTY and not cells.is_missing_number(cell):
            kind = Kind.NUMERIC if cells.looks_numeric(cell) else Kind.CATEGORICAL
        return read_category(cell) if kind is Kind.CATEGORICAL else read_number(cell)

    if kind is Kind.TIME:
        return lambda cell: None if is_missing(cell) else cell
    return {Kind.NUMERIC: read_number, Kind.CATEGORICAL: read_category}.get(
        kind, read_by_first_value
    )
