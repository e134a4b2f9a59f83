"""Encodes features as rows.

A number is kept, a category becomes its code, and a missing value becomes NaN.
"""

import struct
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain, repeat
from math import hypot, isnan, nan
from operator import contains, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iblds.core.model import TaskKind
from iblds.core.nested import as_record
from iblds.core.text_fields import Texts, field_of, is_text_name, texts_in
from iblds.core.values import Features, Identifier, Label, Target, class_key, hash_id
from iblds.errors import InvalidInputError, SnapshotError, quoted
from iblds.features.checks import check_text
from iblds.features.encoding.categories import CategoryTable
from iblds.features.encoding.columns import CheckedRecord, Columns, Values, admission_order
from iblds.features.encoding.entity_ids import IdMask
from iblds.features.encoding.kinds import is_quantity
from iblds.features.encoding.revision import Revision
from iblds.features.encoding.usage import Usage
from iblds.features.targets import Classes, checked_label, checked_number
from iblds.limits import MAX_CATEGORY_TABLE_CELLS, MAX_MAGNITUDE

# These replace a class code. QUERY marks a row that is only predicted, and UNLABELLED marks a row
# that the learner labels itself.
QUERY = -1
UNLABELLED = -2


class _NeedsValidationError(Exception):
    """The features cannot be encoded directly, and need the full validation in `Columns`."""


class RowWithTexts(list[float]):
    """The row of a record with text features. Their columns hold only the texts' lengths."""

    __slots__ = ("texts",)
    texts: Texts


def shown_name(name: str) -> str:
    """Returns the name of what a feature's column holds."""
    return f"{field_of(name)} (length)" if is_text_name(name) else name


class Schema:
    """Encodes a stream's examples as rows, and adds new features, categories and classes."""

    def __init__(
        self,
        columns: Columns,
        categories: CategoryTable,
        classes: Classes,
        usage: Usage,
        task: TaskKind,
        takes_text: bool,
    ) -> None:
        self.is_regression, self._takes_text = task == "regression", takes_text
        self._columns, self._categories, self._classes = columns, categories, classes
        self.usage, self._revision = usage, Revision(columns, categories, usage)
        self.categorical, self.column_of_code = categories.by_column, categories.column_of_code
        self.uses, self.remove_categories = categories.uses, categories.remove
        self.classes, self.note_erased = classes.labels, self._revision.note_erased
        self.needs_revision = False
        """Whether `revise` must be called once the model has run the last encoded example."""
        self.introducers: dict[int, int] = {}
        """By category code, the hash of the id of the provisional example that first held it."""
        self.id_mask = IdMask(columns, categories)
        self._index_names()
        kinds = columns.state.free | {
            feature.column: columns.is_categorical[name]
            for name, feature in columns.features.items()
        }
        if self.categorical.keys() != {column for column in kinds if kinds[column]}:
            raise SnapshotError("the model is corrupt: its categories do not match its features")
        if usage.state.features.keys() != self._slots.keys():
            raise SnapshotError("the model is corrupt: its counts do not match its features")

    @property
    def outputs(self) -> int:
        """The number of outputs per prediction: one for each class, or one in regression."""
        return 1 if self.is_regression else len(self.classes)

    def encode_query(self, x: Features) -> list[float]:
        """Encodes a query. Features and categories that were never learned count as missing."""
        if row := self._fast_row(x):
            return row
        if texts := texts_in(x := self._prepared(x)):
            return self._with_texts(self.encode_query(self._without_texts(x, texts)), texts)
        try:
            return self._row(x, [], is_query=True)
        except _NeedsValidationError:
            record = self._columns.checked(x)
            self._check_words(record)
            return self._row(record.known, [])

    def encode_example(
        self, x: Features, y: object, uses: int = 1, introducer: Identifier | None = None
    ) -> tuple[list[float], Any]:
        """Returns an example's row, and its class code or numeric target.

        New features, categories and classes are added, unless the example is refused. Pass `uses=0`
        for an example that will be encoded again, so that its categories are counted only once.
        """
        code: float | None
        if self.is_regression:
            label, code = None, checked_number(y)
        else:
            label = y if type(y) is str or type(y) is int or y is None else checked_label(y)
            code = UNLABELLED if label is None else self._classes.codes.get(class_key(label))
        if code is None and label is not None:
            self._check_new_class(label)
        names: Collection[str] | None = None
        if (row := self._fast_row(x)) is None:
            if texts := texts_in(x := self._prepared(x)):
                row, code = self.encode_example(self._without_texts(x, texts), y, uses, introducer)
                return self._with_texts(row, texts), code
            row, names = self._admitted_row(x, introducer)
        if code is None:
            code = UNLABELLED if label is None else self._classes.admit(label)
        if names is None:
            self.usage.count(code)
        else:
            self._count_and_look_for_changes(code, names)
        for column in self.categorical:
            if type(category := row[column]) is int:
                self.uses[category] += uses
        return row, code

    def encode_batch_fast(
        self, xs: Sequence[Features], ys: Sequence[Target | None]
    ) -> tuple[bytes, Sequence[float]] | None:
        """Returns the rows as packed doubles, and their class codes or numeric targets.

        Returns None unless every example qualifies for the fast path.
        """
        if self.id_mask.placeholders:
            return None
        width = len(self.names)
        try:
            values = list(chain.from_iterable(map(self._values_in_order, xs)))
            for column, categories in self.categorical.items():
                values[column::width] = map(categories.codes.__getitem__, values[column::width])
            rows = struct.pack(f"{sum(map(len, xs))}d", *values)  # refuses text, None and extras
            if not np.abs(np.frombuffer(rows)).max() <= MAX_MAGNITUDE:
                return None
            codes = self.encode_known_targets(ys)
        except (KeyError, TypeError, OverflowError, ValueError, struct.error, InvalidInputError):
            return None
        self.count_examples([values[column::width] for column in self.categorical], codes)
        return rows, codes

    def encode_known_targets(self, ys: Iterable[Target | None]) -> list[float]:
        """Raises `KeyError` for a new class, and `InvalidInputError` for a bad number."""
        if self.is_regression:
            return list(map(checked_number, ys))
        return list(map(self._classes.codes.__getitem__, map(class_key, ys)))

    def encode_by_column(
        self, xs: list[dict[str, Any]], names: list[str], numbers: NDArray[np.float64]
    ) -> NDArray[np.float64] | None:
        """Encodes records that have further `numbers` with these `names`, and counts nothing.

        A row has a NaN unless it qualifies for the fast path. Returns None if none can.
        """
        slots, width = self._slots, len(self.names)
        if self._text_columns or not 0 < len(slots) == width:
            return None
        if not all(name in slots and slots[name][1] is None for name in names):
            return None
        rows = np.empty((len(xs), width))
        rows[:, [slots[name][0] for name in names]] = numbers
        for name in slots.keys() - names:
            column, codes = slots[name]
            if placeholder := self.id_mask.placeholders.get(name):
                has_id = np.fromiter(map(contains, xs, repeat(name)), bool, len(xs))
                rows[:, column] = np.where(has_id, (codes or {}).get(placeholder, nan), nan)
                continue
            values = map(dict.get, xs, repeat(name))
            rows[:, column] = _numbers_in(values) if codes is None else _codes_of(values, codes)
        # The fast path bounds a row's norm, which the square root of the width allows for.
        rows[np.abs(rows) > MAX_MAGNITUDE / width**0.5] = nan
        rows[np.fromiter(map(len, xs), int, len(xs)) != width - len(names)] = nan
        return rows

    def count_examples(self, categories: Iterable[list[int]], targets: Sequence[float]) -> None:
        """Counts examples that hold every feature. `categories` has the codes of each column."""
        uses = self.uses
        for category in chain.from_iterable(categories):
            uses[category] += 1
        self.usage.count_complete(targets)

    def revise(self) -> tuple[list[int], list[int]]:
        """Evicts categories and changes features. Returns the codes and columns that are freed."""
        self.needs_revision, codes, columns = False, self._categories.evict(), []
        if self._revision.is_due:
            columns = self._revision.apply()
            codes += [code for column in columns for code in self._categories.clear_column(column)]
            self._index_names()
        return codes, columns

    def mask_ids(self, names: list[str]) -> None:
        for name in names:
            self._columns.features[name].is_masked = True
        self._index_names()

    def decode(self, row: Sequence[float]) -> Values:
        """Converts a row back to named values, without the missing ones."""
        values: Values = {}
        for column, value in enumerate(row):
            if column not in self.categorical:
                if not isnan(value):
                    values[shown_name(self.names[column])] = float(value)
            elif (text := self._categories.text(column, value)) is not None:
                values[self.names[column]] = text
        return values

    def _prepared(self, x: Features) -> Features:
        """Masks ids, and marks a field that is known as text, for a sender that lacks --text."""
        x = self.id_mask.apply(x) if self.id_mask.placeholders else as_record(x)
        for name in self._text_columns:
            field = field_of(name)
            if name not in x and type(x.get(field)) is str:
                x = {**x, name: x[field]}
                if field not in self._slots:
                    del x[field]
        return x

    def _without_texts(self, x: Features, texts: Texts) -> Features:
        if self._takes_text:
            return {**x, **{name: len(text) for name, text in texts.items()}}
        return {name: value for name, value in x.items() if name not in texts}

    def _with_texts(self, row: list[float], texts: Texts) -> list[float]:
        if self._takes_text:
            row = RowWithTexts(row)
            row.texts = texts
        return row

    def _fast_row(self, x: Features) -> list[float] | None:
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
            for column, categories in self.categorical.items():
                row[column] = categories.codes[row[column]]
            # A single C call rejects text, None, NaN and infinity.
            return row if hypot(*row) <= MAX_MAGNITUDE else None
        except (KeyError, TypeError, OverflowError, ValueError, IndexError):
            return None

    def _with_lengths(self, values: list[Any]) -> list[Any]:
        """Replaces each text by its length. The texts stay with the row."""
        texts = {}
        for name, column in self._text_columns.items():
            if type(text := values[column]) is str:
                texts[name], values[column] = text, len(text)
        return self._with_texts(values, texts) if texts else values

    def _row(
        self, x: Features, new_categories: list[tuple[str, str]], *, is_query: bool = False
    ) -> list[float]:
        """Encodes known features with built-in values, or raises `_NeedsValidationError`.

        Categories that have no code yet are appended to `new_categories`.
        """
        row, slots = [nan] * len(self.names), self._slots
        if type(x) is not dict:
            raise _NeedsValidationError
        for name, value in x.items():
            if (slot := slots.get(name)) is None:
                if is_query and self._columns.is_unknown_feature(name, value):
                    continue
                raise _NeedsValidationError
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
                raise _NeedsValidationError
        for length, words in self._list_columns:
            for column in words if row[length] is not nan else ():
                if row[column] is nan:
                    row[column] = 0.0
        for name, column in self._indicator_columns:
            row[column] = float(name not in x)
        return row

    def _admitted_row(
        self, x: Features, introducer: Identifier | None
    ) -> tuple[list[float], Collection[str]]:
        """Encodes an example, and adds the new features and categories.

        Also returns the names of the features that it holds, whether with a value or with null.
        """
        new_categories: list[tuple[str, str]] = []
        quantities: list[str] = []
        try:
            row, has_new_names = self._row(x, new_categories), False
        except _NeedsValidationError:
            record, new_categories = self._columns.checked(x), []
            new_values = self._admit_names(record)
            x, has_new_names = record.known | new_values, bool(new_values)
            row, quantities = self._row(x, new_categories), record.quantities
        for name, text in new_categories:
            self._check_category(name, text)
        may_grow = len(self.column_of_code) * len(self.classes) <= MAX_CATEGORY_TABLE_CELLS
        for name, text in sorted(new_categories, key=lambda new: admission_order(new[0])):
            column = self._slots[name][0]
            if (code := self._categories.admit(column, text, may_grow=may_grow)) is not None:
                row[column] = code
                self.introducers.pop(code, None)
                if introducer is not None:
                    self.introducers[code] = hash_id(introducer)
                is_number = name in quantities or ("." in text and is_quantity(text))
                if is_number or text.isdecimal() or text[:1] == "-":
                    self._revision.note_number(name, is_quantity=is_number)
        if has_new_names:
            self._index_names()
        return row, x.keys()

    def _admit_names(self, record: CheckedRecord) -> Values:
        """Adds the new features that fit, and returns their values. A refusal comes first."""
        columns, revision = self._columns, self._revision
        self._check_words(record)
        columns.check_can_learn(record)
        new_values = columns.new_values(record)
        for name, value in (record.known | new_values).items():
            if isinstance(value, str):
                self._check_category(name, value)
        for name, word in record.stray_words.items():
            revision.note_word(name, word)
        for name, value in new_values.items():
            was_text = isinstance(record.new.get(name), str)
            columns.add(name, is_categorical=isinstance(value, str), takes_words=was_text)
            self.usage.add_feature(name)
        if new_values:
            self._index_names()
        if len(new_values) < len(record.new) + len(record.new_words):
            revision.note_no_room()
        return new_values

    def _count_and_look_for_changes(self, target: float, names: Collection[str]) -> None:
        if len(names) == len(self._slots):
            self.usage.count(target)
        else:
            self.usage.count(target, names)
            self._revision.note_absence()
        self.needs_revision = self._revision.is_due or bool(self._categories.overfull_columns)

    def _check_words(self, record: CheckedRecord) -> None:
        for name, word in record.stray_words.items():
            if self._revision.is_settled(name):
                self._columns.check_is_number(name, word)

    def _check_category(self, name: str, text: str) -> None:
        if len(text) > self._columns.limits.max_text or not text.isascii():
            check_text(f"feature {quoted(name)}", text, self._columns.limits)

    def _check_new_class(self, label: Label) -> None:
        self._classes.check_can_admit(label)
        if len(self.column_of_code) * len(self.classes) > MAX_CATEGORY_TABLE_CELLS:
            raise InvalidInputError(
                "the number of categories times the number of classes exceeds the limit of "
                f"{MAX_CATEGORY_TABLE_CELLS:,}"
            )

    def _index_names(self) -> None:
        columns, by_column = self._columns, self.categorical
        self.id_mask.index()
        names = self.names = [""] * columns.width
        """The feature in each column. A free column has an empty name, and no values."""
        self._slots: dict[str, tuple[int, dict[str, int] | None]] = {}
        """Maps each feature's name to its column and its category codes (None if numeric)."""
        self._indicator_columns: list[tuple[str, int]] = []
        for name, feature in columns.features.items():
            names[column := feature.column] = name
            if feature.absence_of is not None:
                self._indicator_columns.append((feature.absence_of, column))
            elif columns.is_categorical[name]:
                self._slots[name] = column, by_column[column].codes if column in by_column else {}
            else:
                self._slots[name] = column, None
        text_names = filter(is_text_name, self._slots) if self._takes_text else ()
        self._text_columns = {name: self._slots[name][0] for name in text_names}
        self._masked_columns = [
            (self._slots[name][0], value) for name, value in self.id_mask.placeholders.items()
        ]
        self._list_columns = [
            (self._slots[length][0], [self._slots[word][0] for word in words])
            for length, words in columns.words.items()
            if length in self._slots
        ]
        self._values_in_order: Callable[[Features], Sequence[Any]] = (
            itemgetter(*names) if len(names) > 1 else lambda x: [x[name] for name in names]
        )
        if len(self._slots) < len(names):
            self._values_in_order = _no_fast_path


def _numbers_in(values: Iterable[Any]) -> list[float]:
    return [v if type(v) is float or (type(v) is int and abs(v) < 2**63) else nan for v in values]


def _codes_of(values: Iterable[Any], codes: dict[str, int]) -> list[float]:
    return [codes.get(value, nan) if type(value) is str else nan for value in values]


def _no_fast_path(x: Features) -> Sequence[Any]:
    """Stands in while some column is free or an indicator, and so is in no record."""
    raise KeyError
