"""Converts records to rows and back, by a stream's present features and categories.

A number is kept, a category becomes its code, and a missing value becomes NaN. Nothing here adds a
feature or a category: `Schema` does that, and builds a new layout when the features have changed.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from math import hypot, isnan, nan
from operator import contains, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iblds.core.nested import as_record
from iblds.core.text_fields import Texts, field_of, is_text_name
from iblds.core.values import Features
from iblds.features.encoding.categories import CategoryTable
from iblds.features.encoding.columns import Columns, Values
from iblds.features.encoding.entity_ids import IdMask
from iblds.limits import MAX_MAGNITUDE


class NeedsValidationError(Exception):
    """The features cannot be encoded directly, and need the full validation in `Columns`."""


class RowWithTexts(list[float]):
    """The row of a record with text features. Their columns hold only the texts' lengths."""

    __slots__ = ("texts",)
    texts: Texts


class RowLayout:
    """The column of each feature, and the lookup tables that encode a record quickly."""

    def __init__(
        self, columns: Columns, categories: CategoryTable, id_mask: IdMask, takes_text: bool
    ) -> None:
        self._columns, self._categories, self._id_mask = columns, categories, id_mask
        self._takes_text = takes_text
        by_column = self._categorical = categories.by_column
        names = self.names = [""] * columns.width
        """The feature in each column. A free column has an empty name, and no values."""
        self.slots: dict[str, tuple[int, dict[str, int] | None]] = {}
        """Maps each feature's name to its column and its category codes (None if numeric)."""
        self._indicator_columns: list[tuple[str, int]] = []
        for name, feature in columns.features.items():
            names[column := feature.column] = name
            if feature.absence_of is not None:
                self._indicator_columns.append((feature.absence_of, column))
            elif columns.is_categorical[name]:
                self.slots[name] = column, by_column[column].codes if column in by_column else {}
            else:
                self.slots[name] = column, None
        text_names = filter(is_text_name, self.slots) if takes_text else ()
        self._text_columns = {name: self.slots[name][0] for name in text_names}
        self._masked_columns = [
            (self.slots[name][0], value) for name, value in id_mask.placeholders.items()
        ]
        self._list_columns = [
            (self.slots[length][0], [self.slots[word][0] for word in words])
            for length, words in columns.words.items()
            if length in self.slots
        ]
        self._values_in_order: Callable[[Features], Sequence[Any]] = (
            itemgetter(*names) if len(names) > 1 else lambda x: [x[name] for name in names]
        )
        if len(self.slots) < len(names):
            self._values_in_order = _no_fast_path

    def fast_row(self, x: Features) -> list[float] | None:
        """Encodes exactly the known features, with finite numbers and known categories.

        This is the fast path, and returns None for any other input.
        """
        try:
            if len(x) != len(self.names):
                return None
            row = list(self._values_in_order(x))
            for column, placeholder in self._masked_columns:
                row[column] = placeholder
            if self._text_columns:
                row = self._with_lengths(row)
            for column, categories in self._categorical.items():
                row[column] = categories.codes[row[column]]
            # A single C call rejects text, None, NaN and infinity.
            return row if hypot(*row) <= MAX_MAGNITUDE else None
        except (KeyError, TypeError, OverflowError, ValueError, IndexError):
            return None

    def row(
        self, x: Features, new_categories: list[tuple[str, str]], *, is_query: bool = False
    ) -> list[float]:
        """Encodes known features with built-in values, or raises `NeedsValidationError`.

        Categories that have no code yet are appended to `new_categories`.
        """
        row, slots = [nan] * len(self.names), self.slots
        if type(x) is not dict:
            raise NeedsValidationError
        for name, value in x.items():
            if (slot := slots.get(name)) is None:
                if is_query and self._columns.is_unknown_feature(name, value):
                    continue
                raise NeedsValidationError
            column, codes = slot
            kind = type(value)
            if codes is None and (kind is float or kind is int) and abs(value) <= MAX_MAGNITUDE:
                row[column] = value
            elif codes is not None and (kind is str or kind is bool):
                text = value if kind is str else "true" if value else "false"
                if text in codes:
                    row[column] = codes[text]
                elif (code := self._categories.code(column, text)) is not None:
                    row[column] = code
                else:
                    new_categories.append((name, text))
            elif value is not None:
                raise NeedsValidationError
        for length, words in self._list_columns:
            for column in words if row[length] is not nan else ():
                if row[column] is nan:
                    row[column] = 0.0
        for name, column in self._indicator_columns:
            row[column] = float(name not in x)
        return row

    def fast_rows(self, xs: Sequence[Features]) -> tuple[bytes, list[list[int]]] | None:
        """Returns the rows as packed doubles, and the codes of each categorical column.

        Returns None unless every record qualifies for the fast path.
        """
        if self._masked_columns:
            return None
        width = len(self.names)
        try:
            values = list(chain.from_iterable(map(self._values_in_order, xs)))
            for column, categories in self._categorical.items():
                values[column::width] = map(categories.codes.__getitem__, values[column::width])
            rows = struct.pack(f"{sum(map(len, xs))}d", *values)  # refuses text, None and extras
            if not np.abs(np.frombuffer(rows)).max() <= MAX_MAGNITUDE:
                return None
        except (KeyError, TypeError, OverflowError, ValueError, struct.error):
            return None
        return rows, [values[column::width] for column in self._categorical]

    def rows_by_column(
        self, xs: list[dict[str, Any]], names: list[str], numbers: NDArray[np.float64]
    ) -> NDArray[np.float64] | None:
        """Encodes records that have further `numbers` with these `names`, column by column.

        A row has a NaN unless it qualifies for the fast path. Returns None if none can.
        """
        slots, width = self.slots, len(self.names)
        if self._text_columns or not 0 < len(slots) == width:
            return None
        if not all(name in slots and slots[name][1] is None for name in names):
            return None
        rows = np.empty((len(xs), width))
        rows[:, [slots[name][0] for name in names]] = numbers
        for name in slots.keys() - names:
            column, codes = slots[name]
            if placeholder := self._id_mask.placeholders.get(name):
                has_id = np.fromiter(map(contains, xs, repeat(name)), bool, len(xs))
                rows[:, column] = np.where(has_id, (codes or {}).get(placeholder, nan), nan)
                continue
            values = map(dict.get, xs, repeat(name))
            rows[:, column] = _numbers_in(values) if codes is None else _codes_of(values, codes)
        # The fast path bounds a row's norm, which the square root of the width allows for.
        rows[np.abs(rows) > MAX_MAGNITUDE / width**0.5] = nan
        rows[np.fromiter(map(len, xs), int, len(xs)) != width - len(names)] = nan
        return rows

    def decode(self, row: Sequence[float]) -> Values:
        """Converts a row back to values under their shown names, without the missing ones."""
        values: Values = {}
        for column, value in enumerate(row):
            if isnan(value):
                continue
            if column not in self._categorical:
                values[self.shown_name(column)] = float(value)
            elif (text := self._categories.text(int(value))) is not None:
                values[self.shown_name(column)] = text
        return values

    def shown_name(self, column: int) -> str:
        """Returns the name under which explanations show a column."""
        name = self.names[column]
        is_length = is_text_name(name) and column not in self._categorical
        return f"{field_of(name)} (length)" if is_length else name

    def prepared(self, x: Features) -> Features:
        """Masks ids, and marks a field that is known as text, for a sender that lacks --text."""
        x = self._id_mask.apply(x) if self._id_mask.placeholders else as_record(x)
        for name in self._text_columns:
            field = field_of(name)
            if name not in x and type(x.get(field)) is str:
                x = {**x, name: x[field]}
                if field not in self.slots:
                    del x[field]
        return x

    def without_texts(self, x: Features, texts: Texts) -> Features:
        if self._takes_text:
            return {**x, **{name: len(text) for name, text in texts.items()}}
        return {name: value for name, value in x.items() if name not in texts}

    def with_texts(self, row: list[float], texts: Texts) -> list[float]:
        if self._takes_text:
            row = RowWithTexts(row)
            row.texts = texts
        return row

    def _with_lengths(self, values: list[Any]) -> list[Any]:
        """Replaces each text by its length. The texts stay with the row."""
        texts = {}
        for name, column in self._text_columns.items():
            if type(text := values[column]) is str:
                texts[name], values[column] = text, len(text)
        return self.with_texts(values, texts) if texts else values


def _numbers_in(values: Iterable[Any]) -> list[float]:
    return [v if type(v) is float or (type(v) is int and abs(v) < 2**63) else nan for v in values]


def _codes_of(values: Iterable[Any], codes: dict[str, int]) -> list[float]:
    of_booleans = codes.get("false", nan), codes.get("true", nan)
    return [
        codes.get(v, nan) if type(v) is str else of_booleans[v] if type(v) is bool else nan
        for v in values
    ]


def _no_fast_path(x: Features) -> Sequence[Any]:
    """Turns the fast path off while a column is free or an indicator: no record has its name."""
    raise KeyError
