"""Named raw values to rows of numbers. No schema is declared: it grows with the examples.

A number stays itself, a category becomes its code, and a missing value becomes NaN.
"""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from math import hypot, isnan, nan
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from iblds.core.values import Features, Label, as_text, class_key
from iblds.errors import InvalidInputError, SnapshotError, quoted
from iblds.limits import LARGEST_CATEGORY_TABLE, LARGEST_NUMBER, Limits

# In place of a class code: a row that is only predicted, and one that the learner labels itself.
QUERY = -1
UNLABELLED = -2


class Categories(msgspec.Struct):
    """The values of one categorical feature. Codes are numbered across all features."""

    missing_code: int
    codes: dict[str, int] = {}
    uses: int = 0
    is_identifier: bool = False


class SchemaState(msgspec.Struct):
    names: list[str] = []
    categorical: dict[int, Categories] = {}
    classes: list[Label] = []


class Schema:
    """The features, categories and classes of one stream, in order of first appearance."""

    def __init__(self, limits: Limits, state: SchemaState | None = None) -> None:
        self.limits = limits
        self.state = state or SchemaState()
        self.names = self.state.names
        self.categorical = self.state.categorical
        self.classes = self.state.classes
        self.owners = _owner_of_each_code(self.state)
        self._class_codes = {class_key(label): code for code, label in enumerate(self.classes)}
        self._index_names()

    def encode_query(self, x: Features) -> list[float]:
        """Features and categories that were never learned count as missing."""
        return self._familiar_row(x) or self._row(self._checked(x))

    def encode_example(self, x: Features, y: object) -> tuple[list[float], int]:
        """Admits whatever is new in the example, or refuses it whole."""
        label = y if type(y) is str or y is None else checked_label(y)
        code = UNLABELLED if label is None else self._class_codes.get(class_key(label))
        row = self._familiar_row(x)
        if row is None or code is None:
            values = self._checked(x)
            self._check_room(values, label if code is None else None)
            self._admit(values)
            row = self._row(values)
        if code is None:
            assert label is not None
            code = self._class_codes[class_key(label)] = len(self.classes)
            self.classes.append(label)
        for column, categories in self.categorical.items():
            categories.uses += not isnan(row[column])
        return row, code

    def take_back(self, row: Sequence[float]) -> None:
        """For an example that will be encoded a second time, and must be counted once."""
        for column, categories in self.categorical.items():
            categories.uses -= not isnan(row[column])

    def decode(self, row: Sequence[float]) -> dict[str, float | str]:
        values: dict[str, float | str] = {}
        for column, value in enumerate(row):
            if column in self.categorical:
                for text, code in self.categorical[column].codes.items():
                    if code == value:
                        values[self.names[column]] = text
            elif not isnan(value):
                values[self.names[column]] = float(value)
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

    def _checked(self, x: Features) -> dict[str, float | str]:
        """The values that are present: floats for numeric features and text for the others."""
        if not isinstance(x, Mapping):
            raise InvalidInputError(f"x must map feature names to values, not be {quoted(x)}")
        values: dict[str, float | str] = {}
        for key, raw in x.items():
            name, value = str(key), _checked_value(key, raw)
            if value is None:
                continue
            if name not in self._columns:
                name = self._known_spelling(name, x)
            column = self._columns.get(name)
            if column in self.categorical or (column is None and isinstance(value, str | bool)):
                values[name] = as_text(value)
            elif isinstance(value, str):
                raise InvalidInputError(
                    f"feature {quoted(name)} is numeric, but got the text {quoted(value)}"
                )
            else:
                values[name] = float(value)
        return values

    def _known_spelling(self, name: str, x: Features) -> str:
        """A spreadsheet's "Amount" is an event's "amount", unless one record holds both."""
        known = self._spellings.get(name.casefold())
        is_alone = known and sum(str(key).casefold() == name.casefold() for key in x) == 1
        return known if known and is_alone else name

    def _check_room(self, values: dict[str, float | str], new_label: Label | None) -> None:
        limits = self.limits
        new_names = [name for name in values if name not in self._columns]
        if new_names and len(self.names) + len(new_names) > limits.max_features:
            raise InvalidInputError(
                f"feature {quoted(max(new_names))} is past max_features ({limits.max_features})"
            )
        if new_label is not None:
            self.check_text("the label", new_label)
            if len(self.classes) >= limits.max_classes:
                raise InvalidInputError(
                    f"label {quoted(new_label)} is past max_classes ({limits.max_classes})"
                )
        for name in new_names:
            self.check_text("a feature's name", name)
        grows = new_label is not None
        for name, value in values.items():
            if isinstance(value, str):
                grows |= self._check_category(name, value)
        if grows and len(self.owners) * len(self.classes) > LARGEST_CATEGORY_TABLE:
            raise InvalidInputError(
                f"categories times classes is past the limit of {LARGEST_CATEGORY_TABLE:,}"
            )

    def _check_category(self, name: str, text: str) -> bool:
        """Whether the text would become a new category."""
        known = self.categorical.get(self._columns.get(name, -1))
        if known is not None and (text in known.codes or known.is_identifier):
            return False
        self.check_text(f"feature {quoted(name)}", text)
        if known is not None and len(known.codes) >= self.limits.max_categories:
            raise InvalidInputError(
                f"category {quoted(text)} of feature {quoted(name)} is past max_categories "
                f"({self.limits.max_categories}): raise it, or ignore the feature"
            )
        return True

    def check_storable(self, x: Features) -> None:
        """For features that are kept as they came, until their label arrives."""
        if len(x) > self.limits.max_features:
            raise InvalidInputError(f"x is past max_features ({self.limits.max_features})")
        for name, value in x.items():
            self.check_text("a feature's name", name)
            if isinstance(_checked_value(name, value), str | int):
                self.check_text(f"feature {quoted(name)}", value)

    def check_text(self, what: str, value: Label) -> None:
        """Refuses what could not be stored in a snapshot."""
        if not isinstance(value, str):
            if not -(2**63) <= value < 2**64:
                raise InvalidInputError(f"{what} does not fit in 64 bits")
        elif len(value) > self.limits.max_text:
            raise InvalidInputError(f"{what} is longer than max_text ({self.limits.max_text})")
        elif not value.isascii() and any("\ud800" <= c <= "\udfff" for c in value):
            raise InvalidInputError(f"{what} is not valid Unicode")

    def _admit(self, values: dict[str, float | str]) -> None:
        # Sorted, so that the order of keys in x never shapes the model.
        for name, value in sorted(values.items(), key=lambda item: (item[0].casefold(), item[0])):
            if name not in self._columns:
                self._columns[name] = len(self.names)
                self.names.append(name)
                if isinstance(value, str):
                    self.categorical[self._columns[name]] = Categories(len(self.owners))
                    self.owners.append(self._columns[name])
            if isinstance(value, str):
                self._admit_category(self._columns[name], value)
        if len(self._spellings) != len(self.names):
            self._index_names()

    def _admit_category(self, column: int, text: str) -> None:
        known = self.categorical[column]
        if text in known.codes or known.is_identifier:
            return
        known.codes[text] = len(self.owners)
        self.owners.append(column)
        # A feature that fills up with hardly a repeat names rows, and says nothing about them.
        if len(known.codes) >= self.limits.max_categories:
            known.is_identifier = known.uses < 2 * len(known.codes)

    def _row(self, values: dict[str, float | str]) -> list[float]:
        row = [nan] * len(self.names)
        for name, value in values.items():
            column = self._columns.get(name)
            if column is None:
                continue
            is_text = isinstance(value, str)
            row[column] = self.categorical[column].codes.get(value, nan) if is_text else value  # type: ignore[arg-type, assignment]
        return row

    def _index_names(self) -> None:
        names = self.names
        self._columns = {name: column for column, name in enumerate(names)}
        self._spellings = {name.casefold(): name for name in names}
        self._pick: Callable[[Features], Sequence[Any]] = (
            itemgetter(*names) if len(names) > 1 else lambda x: [x[name] for name in names]
        )


def _checked_value(name: object, value: object) -> str | float | bool | None:
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, Decimal):
        value = float(value)
    if value is None or isinstance(value, str | bool):
        return value
    if not isinstance(value, int | float):
        raise InvalidInputError(
            f"feature {quoted(name)} must be a number, text, boolean or null, not {quoted(value)}"
        )
    if abs(value) > LARGEST_NUMBER:
        raise InvalidInputError(f"feature {quoted(name)} is infinite or beyond {LARGEST_NUMBER}")
    return None if isnan(value) else value


def checked_label(y: object) -> Label:
    if isinstance(y, np.generic):
        y = y.item()
    if isinstance(y, float) and y.is_integer():
        return int(y)
    if not isinstance(y, str | int):
        raise InvalidInputError(f"the label must be text, an integer or a boolean, not {quoted(y)}")
    return y


def _owner_of_each_code(state: SchemaState) -> list[int]:
    owners = sorted(
        (code, column)
        for column, categories in state.categorical.items()
        for code in (categories.missing_code, *categories.codes.values())
    )
    if any(code != place or not 0 <= column < len(state.names)
           for place, (code, column) in enumerate(owners)):  # fmt: skip
        raise SnapshotError("the model is corrupt: its category codes do not add up")
    return [column for _, column in owners]
