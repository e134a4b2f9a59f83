"""A table of text cells, as CSV and ARFF give it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from iblds.core import missing
from iblds.errors import InvalidInputError, listed, quoted
from iblds.sources.files.columns import Column, ColumnKind
from iblds.sources.source import Origin
from iblds.wire.fields import Fields, find_name

Row = tuple[int, list[str]]


@dataclass
class Table:
    """The names and the rows of a table. Its first rows are held as a sample."""

    origin: Origin
    names: list[str]
    sample: list[Row]
    rest: Iterator[Row]
    decimal: str = "."
    declared: dict[str, ColumnKind] = field(default_factory=dict)
    """The kinds that an ARFF header declares. In such a table, only an empty cell is missing."""
    date_format: str | None = None

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: index for index, name in reversed(list(enumerate(self.names)))}

    def rows(self) -> Iterator[Row]:
        width = len(self.names)
        for line, row in chain(self.sample, self.rest):
            if len(row) >= width and not any(row[width:]):
                yield line, row
            else:
                self.origin.refuse_row(f"{len(row)} fields, where the table has {width}", line)

    def apply(self, fields: Fields) -> None:
        """Takes --date-format, and empties the cells that hold a word of --missing."""
        self.date_format = fields.date_format
        words = {i: w for i, name in enumerate(self.names) if (w := fields.words_for_missing(name))}

        def blanked(numbered: Row) -> Row:
            line, row = numbered
            return line, [(words[i].blank(c) or "") if i in words else c for i, c in enumerate(row)]

        if words:
            self.sample, self.rest = list(map(blanked, self.sample)), map(blanked, self.rest)

    def sampled(self, name: str) -> Column:
        index = self.places[name]
        found = [row[index] for _, row in self.sample if index < len(row)]
        return Column(name, found, self.decimal, "".__eq__ if self.declared else missing.is_missing)

    def kind_of(self, name: str) -> ColumnKind:
        return self.declared.get(name) or self.sampled(name).kind

    def has_fractions(self, name: str) -> bool:
        return self.sampled(name).has_fractions

    def find_column(self, wanted: str) -> str | None:
        """Finds a column by its name in any letter case, or by its position from 1."""
        if found := find_name([wanted], self.names):
            return found
        is_position = wanted.isdecimal() and 1 <= float(wanted) <= len(self.names)
        return self.names[int(wanted) - 1] if is_position else None

    def column(self, wanted: str, option: str) -> str:
        if (found := self.find_column(wanted)) is None:
            raise self.missing_column(option, wanted)
        return found

    def missing_column(self, option: str, name: str) -> InvalidInputError:
        problem = f"{option} names {quoted(name)}, but the columns are {listed(self.names)}"
        return self.origin.error(problem)
