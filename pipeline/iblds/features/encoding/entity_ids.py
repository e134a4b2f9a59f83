"""Stops a model from using an entity's id as a category when labels arrive very late.

With late labels, what a model learns about one of many cards is out of date before a query uses it.
The id still predicts the next examples well, so the model would trust it too much. The card's
entity features are current, and take the id's place.
"""

from typing import Any

from iblds.core.nested import as_record
from iblds.core.values import Features
from iblds.features.encoding.categories import CategoryTable
from iblds.features.encoding.columns import Columns

LONG_LAG = 2_000
"""From this many examples between a query and its label, hybrid can no longer allow for the lag."""
_MAX_CATEGORIES = 1_000
_PLACEHOLDER = "any"


class IdMask:
    """Replaces the values of masked fields by one category. A field stays masked for good."""

    def __init__(self, columns: Columns, categories: CategoryTable) -> None:
        self._columns, self._categories = columns, categories
        self.placeholders: dict[str, str] = {}
        self._unmasked: list[str] = []

    def index(self) -> None:
        """Finds the id fields of entities. Call it whenever the features have changed."""
        features = self._columns.features
        entities = [name for name in features if f"{name}.log_seconds_since_last" in features]
        self.placeholders = {name: _PLACEHOLDER for name in entities if features[name].is_masked}
        self._unmasked = [name for name in entities if name not in self.placeholders]

    def due(self) -> list[str]:
        """Returns the unmasked id fields that have enough categories for a long lag to mask."""
        by_column, features = self._categories.by_column, self._columns.features
        return [
            name
            for name in self._unmasked
            if (categories := by_column.get(features[name].column))
            and len(categories.codes) > _MAX_CATEGORIES
        ]

    def apply(self, x: Features) -> Features:
        return {**as_record(x), **self.placeholders}

    def masked_values(self, x: Features) -> tuple[Any, ...]:
        """Returns the values of the fields in `placeholders`."""
        return tuple(map(as_record(x).get, self.placeholders))
