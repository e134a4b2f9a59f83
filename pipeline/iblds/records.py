"""Flat records, as rows of a table or events on a topic: which field plays which part."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from iblds.errors import InvalidInputError, quoted
from iblds.examples import Example, as_text
from iblds.settings import setting


@dataclass(frozen=True)
class Fields:
    """Names are matched whatever their letter case."""

    label: str | None = setting(None, "The field or column that holds the label.")
    id: str | None = setting(None, "The field or column that identifies a record.")
    ignore: tuple[str, ...] = setting((), "Fields to leave out, separated by commas.")
    categorical: tuple[str, ...] = setting((), "Fields whose numbers are categories.")


class FlatReader:
    def __init__(self, fields: Fields) -> None:
        self._label = fold(fields.label or "y")
        self._id = fold(fields.id or "id")
        self._ignored = {fold(name) for name in fields.ignore}
        self._categorical = {fold(name) for name in fields.categorical}

    def example(self, record: dict[str, Any]) -> Example:
        example = Example({})
        for name, value in record.items():
            folded = fold(name)
            if folded == self._label:
                example.y = value
            elif folded == self._id:
                example.id = value
            elif folded not in self._ignored:
                example.x[name] = value
        if type(example.id) not in (str, int, type(None)):
            raise InvalidInputError(f"the id must be text or an integer, not {quoted(example.id)}")
        if self._categorical:
            example.x = self.features(example.x)
        return example

    def features(self, x: dict[str, Any]) -> dict[str, Any]:
        """Applies `ignore` and `categorical` to features that are already set apart."""
        if not (self._ignored or self._categorical):
            return x
        return {
            name: as_text(value) if fold(name) in self._categorical and _is_number(value) else value
            for name, value in x.items()
            if fold(name) not in self._ignored
        }


def fold(name: str) -> str:
    return name.strip().casefold()


def find_name(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    """The name that is spelled like the first possible of `wanted`."""
    by_folded = {fold(name): name for name in names}
    return next((by_folded[fold(name)] for name in wanted if fold(name) in by_folded), None)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < float("inf")
