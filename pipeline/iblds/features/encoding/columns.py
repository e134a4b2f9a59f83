"""Tracks a stream's features: their names, their kinds, and the column of each in a row."""

from typing import NamedTuple

import msgspec

from iblds.core.missing import is_missing, is_missing_number
from iblds.core.nested import as_record, flatten, length_field_of
from iblds.core.times import is_timestamp
from iblds.core.values import Features, as_text
from iblds.errors import InvalidInputError, SnapshotError, quoted
from iblds.features.checks import check_text, checked_value
from iblds.features.encoding.kinds import is_quantity, number_in, starts_numeric_feature
from iblds.limits import MAX_MAGNITUDE, Limits

Values = dict[str, float | str]
"""The features that are not missing: floats for numeric features, text for categorical ones."""

# The words of lists, such as `tags[gift]`, may fill at most a quarter of `max_features`.
_WORD_LIMIT_DIVISOR = 4


class Feature(msgspec.Struct, omit_defaults=True):
    """What is known of a feature besides its kind."""

    column: int
    stray_words: list[int] | None = None
    """The hashes of the words in a numeric feature, or None if it refuses words.

    A feature whose numbers came as text, or after text, takes a word for a missing value.
    """
    has_final_kind: bool = False
    absence_of: str | None = None
    """Set in an indicator, which is 1 in a record that lacks that feature, and 0 otherwise."""
    is_masked: bool = False
    """Set in an entity's id that the model no longer uses."""


class ColumnsState(msgspec.Struct):
    """The saved state of `Columns`."""

    features: dict[str, Feature] = {}
    free: dict[int, bool] = {}
    """The columns of removed features, and whether each is categorical. A column keeps its kind."""


class CheckedRecord(NamedTuple):
    """A validated record, split by what the stream knows of its features."""

    known: dict[str, float | str | None]
    new: dict[str, float | str | bool]
    """The values of unknown features, as they were given."""
    new_words: list[str]
    stray_words: dict[str, str]
    """The words in numeric features. Each is None in `known`."""
    quantities: list[str]
    """The categorical features that were given a number."""


class Columns:
    """The names and kinds of a stream's features, against which new records are validated."""

    def __init__(
        self,
        limits: Limits,
        is_categorical: dict[str, bool] | None = None,
        state: ColumnsState | None = None,
    ) -> None:
        self.limits = limits
        self.is_categorical = is_categorical or {}
        self.state = state or ColumnsState()
        self.features = self.state.features
        columns = [feature.column for feature in self.features.values()] + list(self.state.free)
        if list(self.features) != list(self.is_categorical) or sorted(columns) != list(
            range(len(columns))
        ):
            raise SnapshotError("the model is corrupt: its features are inconsistent")
        self._spellings: dict[str, str] = {}
        self.words: dict[str, list[str]] = {}
        """Maps a list's length feature (`tags.length`) to its word features (`tags[gift]`)."""
        for name in self.is_categorical:
            self._index(name)

    @property
    def width(self) -> int:
        return len(self.features) + len(self.state.free)

    @property
    def room(self) -> int:
        """How many more features fit."""
        return max(self.limits.max_features - len(self.features), 0)

    def checked(self, x: Features) -> CheckedRecord:
        """Flattens and validates `x`, without adding any feature."""
        record, x = CheckedRecord({}, {}, [], {}, []), flatten(as_record(x))
        for key, raw in x.items():
            name, value = str(key), checked_value(key, raw)
            if name not in self.features:
                name = self._known_spelling(name, x)
            if name in self.features:
                if self.features[name].absence_of is None:
                    record.known[name] = self._typed(name, value, record)
            elif value is None or (isinstance(value, str) and _starts_no_feature(value)):
                continue
            elif value == 1 and length_field_of(name) in x:
                record.new_words.append(name)
            else:
                record.new[name] = value
        return record

    def check_is_number(self, name: str, word: str) -> None:
        """Refuses a word in a feature whose numbers have never come as text."""
        if self.features[name].stray_words is None:
            raise InvalidInputError(
                f"feature {quoted(name)} is numeric, but got the text {quoted(word)}"
            )

    def is_unknown_feature(self, name: object, value: object) -> bool:
        """Returns whether the value is valid and its name matches no feature, ignoring case."""
        kind = type(value)
        is_number = (kind is float or kind is int) and abs(value) <= MAX_MAGNITUDE  # type: ignore[arg-type]
        is_valid = is_number or kind is str or kind is bool or value is None
        return is_valid and type(name) is str and name.casefold() not in self._spellings

    def check_can_learn(self, record: CheckedRecord) -> None:
        """Refuses a record that is too wide by itself, or has a name that cannot be stored."""
        max_features = self.limits.max_features
        if record.new and len(record.known) + len(record.new) > max_features:
            raise InvalidInputError(
                f"feature {quoted(max(record.new))} would exceed max_features ({max_features})"
            )
        for name in (*record.new, *record.new_words):
            check_text("a feature's name", name, self.limits)

    def new_values(self, record: CheckedRecord) -> Values:
        """Returns the record's new features that fit. Words never take the room of other features.

        They are sorted, so that the order of a record's keys does not affect the model.
        """
        names = sorted(record.new, key=admission_order)[: self.room]
        values = {name: _first_value(name, record.new[name]) for name in names}
        if record.new_words:
            words = sum(map(len, self.words.values()))
            room = min(
                self.limits.max_features // _WORD_LIMIT_DIVISOR - words, self.room - len(names)
            )
            values |= dict.fromkeys(sorted(record.new_words)[: max(room, 0)], 1.0)
        return {name: values[name] for name in sorted(values, key=admission_order)}

    def add_new(self, values: Values, record: CheckedRecord) -> None:
        """Adds the features that `new_values` returned for this record."""
        for name, value in values.items():
            was_text = isinstance(record.new.get(name), str)
            self.add(name, is_categorical=isinstance(value, str), takes_words=was_text)

    def add(self, name: str, *, is_categorical: bool, takes_words: bool = False) -> Feature:
        """Adds a feature, in a free column of its kind if there is one."""
        free = self.state.free
        column = next((column for column in free if free[column] == is_categorical), self.width)
        free.pop(column, None)
        self.is_categorical[name] = is_categorical
        self.features[name] = Feature(column, [] if takes_words and not is_categorical else None)
        self._index(name)
        return self.features[name]

    def remove(self, name: str) -> int:
        """Removes a feature, and returns its column, which is then free."""
        column = self.features.pop(name).column
        self.state.free[column] = self.is_categorical.pop(name)
        if name in (words := self.words.get(length_field_of(name) or "", [])):
            words.remove(name)
        del self._spellings[name.casefold()]
        self._spellings |= {
            other.casefold(): other for other in self.features if _is_alike(other, name)
        }
        return column

    def _typed(
        self, name: str, value: float | str | bool | None, record: CheckedRecord
    ) -> float | str | None:
        """Converts a value to its feature's kind, and notes in `record` if it suits the other."""
        if value is None:
            return None
        if self.is_categorical[name]:
            if is_quantity(value):
                record.quantities.append(name)
            return as_text(value)
        if not isinstance(value, str):
            return float(value)
        if (number := number_in(value)) is None and not is_missing_number(value.strip()):
            record.stray_words[name] = value
        return number

    def _index(self, name: str) -> None:
        self._spellings[name.casefold()] = name
        if not self.is_categorical[name] and (length := length_field_of(name)):
            self.words.setdefault(length, []).append(name)

    def _known_spelling(self, name: str, x: Features) -> str:
        """Returns the known feature whose name differs only in case, or else `name`.

        "Amount" in a file thus matches "amount" in an event, unless one record holds both.
        """
        known = self._spellings.get(name.casefold())
        is_alone = known and sum(_is_alike(str(key), name) for key in x) == 1
        return known if known and is_alone else name


def admission_order(name: str) -> tuple[str, str]:
    """Returns the sort key that orders new features and categories by feature name."""
    return name.casefold(), name


def _is_alike(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()


def _starts_no_feature(text: str) -> bool:
    """Tells whether a text is a missing value, or a timestamp, which would never recur."""
    return is_missing(text.strip()) or bool(is_timestamp(text))


def _first_value(name: str, value: float | str | bool) -> float | str:
    return float(value) if starts_numeric_feature(name, value) else as_text(value)
