"""Revises a stream's features by what the examples have shown.

A feature changes its kind, rare and stale features are evicted for new ones, and a feature whose
absence is informative gets an indicator. The `note` methods gather what is due while an example is
encoded, and `apply` carries it out after the model has run that example.
"""

from collections.abc import Iterator
from zlib import crc32

from iblds.core.nested import length_field_of
from iblds.features.encoding import kinds
from iblds.features.encoding.categories import CategoryTable
from iblds.features.encoding.columns import Columns, Feature, admission_order
from iblds.features.encoding.usage import Usage

# A numeric feature with fewer values than this still becomes categorical at its first word.
MIN_USES_TO_SETTLE = 2


class Revision:
    """Gathers and applies the changes to a stream's features."""

    def __init__(self, columns: Columns, categories: CategoryTable, usage: Usage) -> None:
        self._columns, self._categories, self._usage = columns, categories, usage
        self._of_wrong_kind: dict[str, bool] = {}
        """Maps each feature that changes its kind to whether the change is final."""
        self._eviction_candidates: list[str] = []
        self._needing_indicator: list[str] = []
        self._erased: list[str] = []

    @property
    def is_due(self) -> bool:
        has_removals = self._eviction_candidates or self._erased
        return bool(has_removals or self._of_wrong_kind or self._needing_indicator)

    def is_settled(self, name: str) -> bool:
        return self._usage.uses_of(name) >= MIN_USES_TO_SETTLE

    def note_word(self, name: str, word: str) -> None:
        """Notes a word in a numeric feature."""
        feature, uses = self._columns.features[name], self._usage.uses_of(name)
        if (is_final := change_after_word(feature, word, uses)) is not None:
            self._of_wrong_kind[name] = is_final

    def note_number(self, name: str, *, is_quantity: bool) -> None:
        """Notes a number, or digits in quotes, that have just become a category."""
        feature = self._columns.features[name]
        texts = self._categories.by_column[feature.column].codes
        if not feature.has_final_kind and kinds.are_numbers(name, texts, has_quantity=is_quantity):
            self._of_wrong_kind[name] = False

    def note_no_room(self) -> None:
        """Notes that a new feature did not fit. If `room` is left, only words hit their limit."""
        if self._usage.may_evict:
            words = [word for words in self._columns.words.values() for word in words]
            everything = self._usage.state.features
            self._eviction_candidates = sorted(words if self._columns.room else everything)

    def note_absence(self) -> None:
        """Notes that an example lacked some feature."""
        self._needing_indicator = self._usage.informative_absences(self._without_indicator())

    def note_erased(self, names: list[str]) -> None:
        """Notes features whose very names an erasure must remove."""
        self._erased = names

    def apply(self) -> list[int]:
        """Changes the features, and returns the columns whose values the model must forget."""
        columns, freed = self._columns, []
        while self._erased:
            freed += self._remove(self._erased.pop())
        if self._eviction_candidates:
            for name in self._usage.choose_evictions(self._eviction_candidates):
                freed += self._remove(name)
        for name in sorted(self._of_wrong_kind.keys() & columns.features, key=admission_order):
            is_categorical = not columns.is_categorical[name]
            freed += self._remove(name)
            feature = columns.add(name, is_categorical=is_categorical, takes_words=True)
            feature.has_final_kind = self._of_wrong_kind[name]
            self._usage.add_feature(name)
            if is_categorical:
                self._categories.add_column(feature.column)
        for name in self._needing_indicator:
            if name in columns.features and columns.room:
                columns.add(_indicator_of(name), is_categorical=False).absence_of = name
        self._of_wrong_kind, self._eviction_candidates, self._needing_indicator = {}, [], []
        return freed

    def _without_indicator(self) -> Iterator[str]:
        """Yields the features that could get an indicator. A list's word is 0 when absent."""
        features = self._columns.features
        for name, feature in features.items() if self._columns.room else ():
            is_plain = feature.absence_of is None and not length_field_of(name)
            if is_plain and _indicator_of(name) not in features:
                yield name

    def _remove(self, name: str) -> list[int]:
        indicator = self._columns.features.get(_indicator_of(name))
        has_indicator = indicator is not None and indicator.absence_of == name
        names = [name, _indicator_of(name)] if has_indicator else [name]
        self._usage.remove_feature(name)
        return list(map(self._columns.remove, names))


def change_after_word(feature: Feature, word: str, uses: int) -> bool | None:
    """Records a word in a numeric feature that has had `uses` values.

    Returns None if the feature stays numeric, and else whether it becomes categorical for good.
    """
    if uses < MIN_USES_TO_SETTLE:
        return False
    if (words := feature.stray_words) is None or uses >= kinds.MAX_USES_WITH_WORDS:
        return None
    words.append(crc32(word.encode(errors="replace")))
    return kinds.are_categories(words, uses) or None


def _indicator_of(name: str) -> str:
    return f"{name} (absent)"
