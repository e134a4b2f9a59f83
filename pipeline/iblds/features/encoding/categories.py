"""Assigns integer codes to a stream's categories. Codes are numbered across all features.

When a feature exceeds its limit, the quarter of its categories with the lowest decayed use counts
is evicted, and their codes are reused.
"""

import msgspec

from iblds.core.values import as_category, unmarked
from iblds.errors import SnapshotError

# Each eviction multiplies the use counts by this factor, so that a category that is no longer used
# is evicted eventually.
_USE_DECAY = 0.9


class Categories(msgspec.Struct):
    """The codes of one categorical feature, keyed by each category's first spelling."""

    missing_code: int
    codes: dict[str, int] = {}
    free: list[int] = []


class CategoryTable:
    """Maps the categories of all of a stream's features to codes, and evicts the rare ones."""

    def __init__(
        self,
        max_categories: int,
        by_column: dict[int, Categories] | None = None,
        uses: list[float] | None = None,
    ) -> None:
        self._max_categories = max_categories
        self.by_column = by_column or {}
        self.column_of_code = _column_of_each_code(self.by_column)
        """The column that each code belongs to."""
        self.uses = uses or []
        """The decayed number of examples that used each code."""
        self.overfull_columns: list[int] = []
        """The columns that exceed the category limit.

        Call `evict` after the model has run the row that exceeded it.
        """
        if len(self.uses) != len(self.column_of_code):
            raise SnapshotError("the model is corrupt: its category codes are inconsistent")
        self._codes_by_canonical_spelling: dict[tuple[int, str], int] = {}
        self._text_of_code: list[str | None] = [None] * len(self.uses)
        for column, categories in self.by_column.items():
            for text, code in categories.codes.items():
                self._index(column, text, code)

    def code(self, column: int, text: str) -> int | None:
        """Returns the code of a category in any of its spellings, or None if it is unknown."""
        if column not in self.by_column:
            return None
        codes = self.by_column[column].codes
        if text in codes:
            return codes[text]
        canonical = as_category(text)
        return codes.get(canonical, self._codes_by_canonical_spelling.get((column, canonical)))

    def text(self, code: int) -> str | None:
        """Returns a code's category, or None if the code is free or stands for a missing value."""
        text = self._text_of_code[code]
        return text and unmarked(text)

    def add_column(self, column: int) -> None:
        if column not in self.by_column:
            self.by_column[column] = Categories(self._new_code(column))

    def admit(self, column: int, text: str, *, may_grow: bool) -> int | None:
        """Assigns a code to a new category.

        Without `may_grow`, only a freed code is used, and the result is None if there is none.
        """
        self.add_column(column)
        categories = self.by_column[column]
        if not categories.free and not may_grow:
            return None
        code = categories.free.pop() if categories.free else self._new_code(column)
        categories.codes[text] = code
        self._index(column, text, code)
        if len(categories.codes) > self._max_categories:
            self.overfull_columns.append(column)
        return code

    def evict(self) -> list[int]:
        """Evicts the least-used categories of each overfull column, and returns their codes."""
        evicted = [
            code for column in self.overfull_columns for code in self._evict(self.by_column[column])
        ]
        self.overfull_columns.clear()
        return evicted

    def remove(self, codes: list[int]) -> None:
        removed = set(codes)
        for column in sorted({self.column_of_code[code] for code in removed}):
            categories = self.by_column[column]
            self._free(
                categories, [text for text, code in categories.codes.items() if code in removed]
            )

    def clear_column(self, column: int) -> list[int]:
        """Removes all the categories of a column, and returns their codes."""
        categories = self.by_column.get(column)
        return self._free(categories, list(categories.codes)) if categories else []

    def _new_code(self, column: int) -> int:
        self.column_of_code.append(column)
        self.uses.append(0.0)
        self._text_of_code.append(None)
        return len(self.column_of_code) - 1

    def _evict(self, categories: Categories) -> list[int]:
        uses, kept = self.uses, max(self._max_categories * 3 // 4, 1)
        # The sort is stable, so the older category is evicted when two counts are equal.
        least_used = sorted(categories.codes, key=lambda text: uses[categories.codes[text]])
        evicted = self._free(categories, least_used[: len(least_used) - kept])
        for code in categories.codes.values():
            uses[code] *= _USE_DECAY
        return evicted

    def _free(self, categories: Categories, texts: list[str]) -> list[int]:
        codes = [categories.codes.pop(text) for text in texts]
        for text, code in zip(texts, codes, strict=True):
            self.uses[code], self._text_of_code[code] = 0.0, None
            self._codes_by_canonical_spelling.pop(
                (self.column_of_code[code], as_category(text)), None
            )
        categories.free += codes
        return codes

    def _index(self, column: int, text: str, code: int) -> None:
        self._text_of_code[code] = text
        if (canonical := as_category(text)) != text:
            self._codes_by_canonical_spelling.setdefault((column, canonical), code)


def _column_of_each_code(by_column: dict[int, Categories]) -> list[int]:
    column_of_code = sorted(
        (code, column)
        for column, categories in by_column.items()
        for code in (categories.missing_code, *categories.codes.values(), *categories.free)
    )
    if any(code != index for index, (code, _) in enumerate(column_of_code)):
        raise SnapshotError("the model is corrupt: its category codes are inconsistent")
    return [column for _, column in column_of_code]
