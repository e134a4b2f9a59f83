"""Flat records, as rows of a table or events on a topic: which field plays which part."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from iblds.core.events import Example
from iblds.core.values import as_text
from iblds.errors import InvalidInputError, quoted
from iblds.settings import setting


@dataclass(frozen=True)
class Fields:
    """Names are matched whatever their letter case."""

    label: str | None = setting(None, "The field or column that holds the label.")
    id: str | None = setting(None, "The field or column that identifies a record.")
    ignore: tuple[str, ...] = setting((), "Fields to leave out, separated by commas.")
    categorical: tuple[str, ...] = setting((), "Fields whose numbers are categories.")


class Part(Enum):
    FEATURE = auto()
    CATEGORY = auto()
    LABEL = auto()
    ID = auto()
    IGNORED = auto()


class FieldMapping:
    def __init__(self, fields: Fields, settled: Mapping[str, Part] | None = None) -> None:
        """`settled` gives the parts of exact names, where a table's header has decided them."""
        self._settled = settled or {}
        self._of_features = dict.fromkeys(map(fold, fields.categorical), Part.CATEGORY)
        self._of_features |= dict.fromkeys(map(fold, fields.ignore), Part.IGNORED)
        self._of_fields = self._of_features | {
            fold(fields.id or "id"): Part.ID,
            fold(fields.label or "y"): Part.LABEL,
        }
        self.part_of = lru_cache(maxsize=10_000)(self._find_part)

    def example(self, record: Mapping[str, Any]) -> Example:
        example, part_of, feature = Example({}), self.part_of, Part.FEATURE
        for name, value in record.items():
            part = part_of(name)
            if part is feature:
                example.x[name] = value
            elif part is Part.LABEL:
                example.y = value
            elif part is Part.ID:
                example.id = _checked_id(value)
            elif part is Part.CATEGORY:
                example.x[name] = _as_category(value)
        return example

    def features(self, x: dict[str, Any]) -> dict[str, Any]:
        """Applies `ignore` and `categorical` to features that are already set apart."""
        if not self._of_features:
            return x
        parts = ((name, self._of_features.get(fold(name))) for name in x)
        return {
            name: _as_category(x[name]) if part is Part.CATEGORY else x[name]
            for name, part in parts
            if part is not Part.IGNORED
        }

    def _find_part(self, name: str) -> Part:
        return self._settled.get(name) or self._of_fields.get(fold(name), Part.FEATURE)


def fold(name: str) -> str:
    return name.strip().casefold()


def find_name(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    """The name that is spelled like the first possible of `wanted`."""
    by_folded = {fold(name): name for name in names}
    return next((by_folded[fold(name)] for name in wanted if fold(name) in by_folded), None)


def _checked_id(value: Any) -> str | int | None:
    if value is None or type(value) is str or type(value) is int:
        return value
    raise InvalidInputError(f"the id must be text or an integer, not {quoted(value)}")


def _as_category(value: object) -> object:
    is_number = isinstance(value, int | float) and abs(value) < float("inf")
    return as_text(value) if is_number else value  # type: ignore[arg-type]
