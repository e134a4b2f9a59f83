"""The codes of a stream's categories. They are numbered across all its features."""

import msgspec

from iblds.core.values import as_category
from iblds.errors import InvalidInputError, SnapshotError, quoted
from iblds.features.checks import check_text
from iblds.limits import Limits


class Categories(msgspec.Struct):
    """The values of one categorical feature, each as it was first spelled."""

    missing_code: int
    codes: dict[str, int] = {}
    uses: int = 0
    is_identifier: bool = False


class CategoryTable:
    def __init__(self, limits: Limits, by_column: dict[int, Categories] | None = None) -> None:
        self._limits = limits
        self.by_column = by_column or {}
        self.owners = _owner_of_each_code(self.by_column)
        """By code, its column."""
        self._unusual_spellings: dict[tuple[int, str], int] = {}
        for column, known in self.by_column.items():
            for text in known.codes:
                self._note_spelling(column, text)

    def code(self, column: int, text: str) -> int | None:
        codes = self.by_column[column].codes
        if text in codes:
            return codes[text]
        usual = as_category(text)
        return codes.get(usual, self._unusual_spellings.get((column, usual)))

    def text(self, column: int, code: float) -> str | None:
        return next((t for t, own in self.by_column[column].codes.items() if own == code), None)

    def check_new(self, name: str, column: int | None, text: str) -> bool:
        """Whether the text would become a new category. Refuses one that has no room."""
        known, most = (
            None if column is None else self.by_column[column],
            self._limits.max_categories,
        )
        if column is not None and not self._is_new(column, text):
            return False
        check_text(f"feature {quoted(name)}", text, self._limits)
        if known is not None and len(known.codes) >= most:
            raise InvalidInputError(
                f"category {quoted(text)} of feature {quoted(name)} is past max_categories "
                f"({most}): raise it, or ignore the feature"
            )
        return True

    def admit(self, column: int, text: str) -> None:
        if column not in self.by_column:
            self.by_column[column] = Categories(len(self.owners))
            self.owners.append(column)
        if not self._is_new(column, text):
            return
        known = self.by_column[column]
        known.codes[text] = len(self.owners)
        self.owners.append(column)
        self._note_spelling(column, text)
        # A feature that fills up with hardly a repeat names rows, and says nothing about them.
        if len(known.codes) >= self._limits.max_categories:
            known.is_identifier = known.uses < 2 * len(known.codes)

    def _is_new(self, column: int, text: str) -> bool:
        return not self.by_column[column].is_identifier and self.code(column, text) is None

    def _note_spelling(self, column: int, text: str) -> None:
        if (usual := as_category(text)) != text:
            self._unusual_spellings.setdefault((column, usual), self.by_column[column].codes[text])


def _owner_of_each_code(by_column: dict[int, Categories]) -> list[int]:
    owners = sorted(
        (code, column)
        for column, categories in by_column.items()
        for code in (categories.missing_code, *categories.codes.values())
    )
    if any(code != place for place, (code, _) in enumerate(owners)):
        raise SnapshotError("the model is corrupt: its category codes do not add up")
    return [column for _, column in owners]
