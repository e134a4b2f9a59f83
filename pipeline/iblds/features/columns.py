"""A stream's features and their kinds. A feature's first value sets its kind."""

from collections.abc import Mapping

from iblds.core.values import Features, as_text
from iblds.errors import InvalidInputError, quoted
from iblds.features.checks import check_text, checked_value
from iblds.limits import Limits

Values = dict[str, float | str]
"""The features that are present: floats for numeric ones, and text for the others."""


class Columns:
    def __init__(self, limits: Limits, is_categorical: dict[str, bool] | None = None) -> None:
        self._limits = limits
        self.is_categorical = is_categorical or {}
        """By name, in the order of the columns."""
        self._spellings = {name.casefold(): name for name in self.is_categorical}

    def checked(self, x: Features) -> Values:
        if not isinstance(x, Mapping):
            raise InvalidInputError(f"x must map feature names to values, not be {quoted(x)}")
        values: Values = {}
        for key, raw in x.items():
            name, value = str(key), checked_value(key, raw)
            if value is None:
                continue
            if name not in self.is_categorical:
                name = self._known_spelling(name, x)
            if self.is_categorical.get(name, isinstance(value, str | bool)):
                values[name] = as_text(value)
            elif isinstance(value, str):
                raise InvalidInputError(
                    f"feature {quoted(name)} is numeric, but got the text {quoted(value)}"
                )
            else:
                values[name] = float(value)
        return values

    def new_names(self, values: Values) -> list[str]:
        """The features to `admit`, or a refusal. Sorted, so key order shapes no model."""
        names, most = values.keys() - self.is_categorical.keys(), self._limits.max_features
        if names and len(self.is_categorical) + len(names) > most:
            raise InvalidInputError(f"feature {quoted(max(names))} is past max_features ({most})")
        for name in names:
            check_text("a feature's name", name, self._limits)
        return sorted(names, key=admission_order)

    def admit(self, name: str, value: float | str) -> None:
        self.is_categorical[name] = isinstance(value, str | bool)
        self._spellings[name.casefold()] = name

    def _known_spelling(self, name: str, x: Features) -> str:
        """A spreadsheet's "Amount" is an event's "amount", unless one record holds both."""
        known = self._spellings.get(name.casefold())
        is_alone = known and sum(str(key).casefold() == name.casefold() for key in x) == 1
        return known if known and is_alone else name


def admission_order(name: str) -> tuple[str, str]:
    return name.casefold(), name
