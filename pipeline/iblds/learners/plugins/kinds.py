"""Revises the kinds of the features of a user's model, by the rules of the built-in learners."""

from iblds.core.digits import may_name_quantity
from iblds.features.encoding import kinds
from iblds.features.encoding.columns import CheckedRecord, Columns, Values
from iblds.features.encoding.revision import MIN_USES_TO_SETTLE, change_after_word
from iblds.learners.saved import KindEvidence

# A feature with this many different categories stays categorical.
_MAX_CATEGORIES_EXAMINED = 64
# Among this many first values, a number is not passed as a category. Many models take no text.
_UNDECIDED_USES = 50


class PluginKinds:
    """Gathers each feature's first values. A feature without evidence keeps its kind."""

    def __init__(self, columns: Columns, evidence: dict[str, KindEvidence]) -> None:
        self._columns, self.evidence = columns, evidence

    def check_words(self, record: CheckedRecord) -> None:
        for name, word in record.stray_words.items():
            if name not in self.evidence or self.evidence[name].uses >= MIN_USES_TO_SETTLE:
                self._columns.check_is_number(name, word)

    def is_withheld(self, name: str, category: str) -> bool:
        """Tells whether a category is a number, in a feature that may yet turn out numeric."""
        if (evidence := self.evidence.get(name)) is None:
            is_undecided = name not in self._columns.features
        else:
            is_final = self._columns.features[name].has_final_kind
            is_undecided = evidence.uses < _UNDECIDED_USES and not is_final
        return is_undecided and may_name_quantity(name) and kinds.number_in(category) is not None

    def observe(self, record: CheckedRecord) -> list[str]:
        """Notes a learned example. Returns the features that the model knows by a wrong kind."""
        columns, new_values = self._columns, self._columns.new_values(record)
        columns.add_new(new_values, record)
        for name in new_values:
            self.evidence[name] = KindEvidence()
        changes = self._changes(record, new_values)
        misread = list(filter(self._has_reached_model, changes))
        for name, is_final in changes.items():
            is_categorical = not columns.is_categorical[name]
            columns.remove(name)
            columns.add(name, is_categorical=is_categorical, takes_words=True)
            columns.features[name].has_final_kind = is_final
            self.evidence[name] = KindEvidence()
        return misread

    def _has_reached_model(self, name: str) -> bool:
        categories = self.evidence[name].categories
        return not categories or not all(self.is_withheld(name, text) for text in categories)

    def _changes(self, record: CheckedRecord, new_values: Values) -> dict[str, bool]:
        """Maps each feature of the wrong kind to whether its change is final."""
        changes = {}
        for name, value in (record.known | new_values).items():
            if (evidence := self.evidence.get(name)) is None:
                continue
            feature = self._columns.features[name]
            if (word := record.stray_words.get(name)) is not None:
                if (is_final := change_after_word(feature, word, evidence.uses)) is not None:
                    changes[name] = is_final
            elif isinstance(value, str) and _adds_category(evidence.categories, value):
                is_number = name in record.quantities
                if not feature.has_final_kind and kinds.are_numbers(
                    name, evidence.categories, has_quantity=is_number
                ):
                    changes[name] = False
            evidence.uses += 1
        return changes


def _adds_category(categories: list[str], text: str) -> bool:
    if len(categories) >= _MAX_CATEGORIES_EXAMINED or text in categories:
        return False
    categories.append(text)
    return True
