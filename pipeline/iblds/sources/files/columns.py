"""Infers whether a column holds numbers, categories or dates, and builds a parser for its cells."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from iblds.core import missing
from iblds.core.digits import FEW_VALUES, are_mostly_too_long, would_lose_digits
from iblds.core.times import is_date
from iblds.core.values import as_category, as_label
from iblds.errors import quoted
from iblds.sources.files import cells

# "NA" is R's missing value, but also the code for North America, Namibia and sodium.
_CODE_OR_MISSING = "NA"
_BOOLEAN_WORDS = {"true", "false", "yes", "no", "y", "n", "t", "f"}

CellParser = Callable[[str], Any]
"""Parses one cell, and raises `ValueError` if the cell does not fit its column."""


class ColumnKind(Enum):
    """The inferred type of a column. Each value is the text shown for it in notes to the user."""

    NUMERIC = "numeric"
    CATEGORICAL = "categorical"
    TEXT = "text"
    DATE = "date"
    TIME = "hour and weekday of"
    EMPTY = "empty so far"


@dataclass
class Column:
    """A sample of one column's cells, from which its type and its parser are inferred."""

    name: str
    sample: list[str]
    decimal: str = "."
    is_missing: Callable[[str], bool] = missing.is_missing

    @cached_property
    def present(self) -> list[str]:
        """The sampled cells that are not missing values."""
        return [cell for cell in self.sample if not missing.is_missing_number(cell)]

    @cached_property
    def kind(self) -> ColumnKind:
        present = self.present
        if not present:
            return ColumnKind.EMPTY
        if sum(1 for cell in present if is_date(cell)) > len(present) / 2:
            return ColumnKind.DATE
        is_digits = all(map(str.isdecimal, present))
        if would_lose_digits(present) if is_digits else are_mostly_too_long(present):
            return ColumnKind.CATEGORICAL
        numbers = [cell for cell in present if cells.looks_numeric(cell) or cells.has_unit(cell)]
        # A few values such as 2, 3, 4, 5more are categories. Among many different numbers, a
        # stray word is a mistake in a numeric column.
        is_varied = len(set(numbers)) > FEW_VALUES
        if not is_varied and not any(map(cells.looks_numeric, numbers)):
            return ColumnKind.CATEGORICAL
        is_numeric = len(numbers) > len(present) * (0.5 if is_varied else 0.9)
        return ColumnKind.NUMERIC if is_numeric else ColumnKind.CATEGORICAL

    @property
    def has_fractions(self) -> bool:
        """True if many different values are not whole numbers, as in prices but not in classes."""
        numbers = {cells.as_amount(cell, self.decimal) for cell in self.present}
        fractions = [number for number in numbers if number is not None and number % 1]
        return len(fractions) > min(FEW_VALUES, len(self.sample) / 2)

    def id_reader(self) -> CellParser:
        """Drops the .0 that pandas writes after every whole number of a column that had a gap."""
        is_saved_as_float = bool(self.present) and all(
            not cell.isdecimal() and as_category(cell).isdecimal() for cell in self.present
        )
        return lambda cell: (as_category(cell) if is_saved_as_float else cell) or None

    def note_on_na(self, *, is_named: bool) -> list[str]:
        """Returns a note on how "NA" is read, if the user might expect otherwise."""
        if _CODE_OR_MISSING not in self.sample or not self.is_missing(_CODE_OR_MISSING):
            return []
        if self._keeps_na(is_named):
            return [f"NA is read as a value of {self.name}, and not as a missing one"]
        if self._has_words and all(map(str.isupper, self.present)):
            return [f"NA is read as missing in {self.name} (--categorical keeps it)"]
        return []

    def reader(self, kind: ColumnKind, *, is_named: bool = False) -> CellParser:
        """Returns the parser for the cells of this kind of column.

        `is_named` means that the user declared the column to hold classes or categories.
        """
        if kind is ColumnKind.NUMERIC:
            return self._number_reader()
        if kind is ColumnKind.EMPTY:
            return self._reader_by_first_value()
        return self._text_reader(as_category if kind is ColumnKind.CATEGORICAL else str, is_named)

    def label_reader(self, *, is_named: bool, typed: CellParser = as_label) -> CellParser:
        return self._text_reader(typed, is_named)

    def weight_reader(self) -> CellParser:
        """Parses numbers, and leaves any other cell as text, for `checked_weight` to refuse."""
        read_number = self._number_reader()

        def read(cell: str) -> Any:
            try:
                return read_number(cell)
            except ValueError:
                return cell

        return read

    @property
    def _has_words(self) -> bool:
        others = {cell.lower() for cell in self.present}
        return any(not cells.looks_numeric(cell) for cell in others - _BOOLEAN_WORDS)

    def _keeps_na(self, is_named: bool) -> bool:
        return is_named and self._has_words

    def _text_reader(self, typed: CellParser, is_named: bool) -> CellParser:
        is_missing, kept = self.is_missing, _CODE_OR_MISSING if self._keeps_na(is_named) else None
        return lambda cell: None if is_missing(cell) and cell != kept else typed(cell)

    def _number_reader(self) -> CellParser:
        name, decimal, sign = self.name, self.decimal, self._sign()

        def read_plain(cell: str) -> float | None:
            number = cells.as_number(cell, decimal)
            if number is None and not missing.is_missing_number(cell):
                raise _cell_error(cell, name, "a number")
            return number if number == number else None

        def read_with_sign(cell: str) -> float | None:
            amount, cell_sign = cells.split_sign(cell)
            number = read_plain(amount)
            if number and cell_sign != sign and (cell_sign or sign == "%"):
                raise _cell_error(cell, name, f"in {sign} like the others")
            return number / 100 if number and sign == "%" else number

        return read_with_sign if sign else read_plain

    def _sign(self) -> str:
        """Returns the column's currency sign or "%", or "" if it has neither.

        A currency column may also hold plain numbers, but a percent column may not.
        """
        signs = Counter(cells.split_sign(cell)[1] for cell in self.present)
        if signs.pop("%", 0) > len(self.present) / 2:
            return "%"
        return next((sign for sign, _ in signs.most_common() if sign), "")

    def _reader_by_first_value(self) -> CellParser:
        """Returns a parser for a column with an empty sample. The first value decides its type."""
        settled: list[CellParser] = []

        def read(cell: str) -> Any:
            if not settled and not missing.is_missing_number(cell):
                first = Column(self.name, [cell], self.decimal, self.is_missing)
                is_number = first.kind is ColumnKind.NUMERIC
                settled.append(
                    first.reader(ColumnKind.NUMERIC if is_number else ColumnKind.CATEGORICAL)
                )
            return settled[0](cell) if settled else None

        return read


def _cell_error(cell: str, name: str, expected: str) -> ValueError:
    return ValueError(
        f"{quoted(cell)} is not {expected}, in the numeric column {quoted(name)}: "
        "fix the cell, use --skip-bad-rows, or list the feature in --categorical or --ignore"
    )
