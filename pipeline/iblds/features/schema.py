"""Named values to rows: a number stays itself, a category becomes its code, and a gap NaN."""

from collections.abc import Callable, Sequence
from math import hypot, isnan, nan
from operator import itemgetter
from typing import Any

from iblds.core.values import Features, Label, class_key
from iblds.errors import InvalidInputError, SnapshotError
from iblds.features.categories import CategoryTable
from iblds.features.columns import Columns, Values, admission_order
from iblds.features.targets import Classes, checked_label
from iblds.limits import LARGEST_CATEGORY_TABLE, LARGEST_NUMBER

# In place of a class code: a row that is only predicted, and one that the learner labels itself.
QUERY = -1
UNLABELLED = -2


class Schema:
    def __init__(self, columns: Columns, categories: CategoryTable, classes: Classes) -> None:
        self._columns, self._categories, self._classes = columns, categories, classes
        self.categorical, self.owners = categories.by_column, categories.owners
        self.classes = classes.labels
        self._index_names()
        kinds = enumerate(columns.is_categorical.values())
        if self.categorical.keys() != {at for at, is_categorical in kinds if is_categorical}:
            raise SnapshotError("the model is corrupt: its categories do not fit its features")

    def encode_query(self, x: Features) -> list[float]:
        """Features and categories that were never learned count as missing."""
        return self._familiar_row(x) or self._row(self._columns.checked(x))

    def encode_example(self, x: Features, y: object) -> tuple[list[float], int]:
        """Admits whatever is new in the example, or refuses it whole."""
        label = y if type(y) is str or type(y) is int or y is None else checked_label(y)
        code = UNLABELLED if label is None else self._classes.codes.get(class_key(label))
        row = self._familiar_row(x)
        if row is None or code is None:
            row = self._row(self._admit(self._columns.checked(x), label if code is None else None))
            code = UNLABELLED if label is None else self._classes.admit(label)
        for column, categories in self.categorical.items():
            categories.uses += not isnan(row[column])
        return row, code

    def take_back(self, row: Sequence[float]) -> None:
        """For an example that will be encoded a second time, and must be counted once."""
        for column, categories in self.categorical.items():
            categories.uses -= not isnan(row[column])

    def decode(self, row: Sequence[float]) -> Values:
        values: Values = {}
        for column, value in enumerate(row):
            if column not in self.categorical:
                if not isnan(value):
                    values[self.names[column]] = float(value)
            elif (text := self._categories.text(column, value)) is not None:
                values[self.names[column]] = text
        return values

    def _familiar_row(self, x: Features) -> list[float] | None:
        """The fast path: exactly the known features, with finite numbers and known categories."""
        try:
            if len(x) != len(self.names):
                return None
            row = list(self._pick(x))
            for column, categories in self.categorical.items():
                row[column] = categories.codes[row[column]]
            # One C call that refuses text and None, and lets no NaN or infinity hide.
            return row if hypot(*row) <= LARGEST_NUMBER else None
        except (KeyError, TypeError, OverflowError, ValueError, IndexError):
            return None

    def _admit(self, values: Values, new_label: Label | None) -> Values:
        new_names = self._columns.new_names(values)
        if new_label is not None:
            self._classes.check_room(new_label)
        new_texts = [
            name
            for name, value in values.items()
            if isinstance(value, str)
            and self._categories.check_new(name, self._places.get(name), value)
        ]
        grows = new_texts or new_label is not None
        if grows and len(self.owners) * len(self.classes) > LARGEST_CATEGORY_TABLE:
            raise InvalidInputError(
                f"categories times classes is past the limit of {LARGEST_CATEGORY_TABLE:,}"
            )
        for name in new_names:
            self._columns.admit(name, values[name])
        if new_names:
            self._index_names()
        for name in sorted(new_texts, key=admission_order):
            self._categories.admit(self._places[name], str(values[name]))
        return values

    def _row(self, values: Values) -> list[float]:
        row = [nan] * len(self.names)
        for name, value in values.items():
            if (column := self._places.get(name)) is None:
                continue
            if not isinstance(value, str):
                row[column] = value
            elif (code := self._categories.code(column, value)) is not None:
                row[column] = code
        return row

    def _index_names(self) -> None:
        names = self.names = list(self._columns.is_categorical)
        self._places = {name: column for column, name in enumerate(names)}
        self._pick: Callable[[Features], Sequence[Any]] = (
            itemgetter(*names) if len(names) > 1 else lambda x: [x[name] for name in names]
        )
