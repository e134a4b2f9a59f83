"""Sums the effects of words over sampled events, by the answer to which each word points."""

from collections import defaultdict
from typing import NamedTuple

from iblds.core.text_fields import Texts, field_of
from iblds.core.values import as_text
from iblds.learners.batch import try_query
from iblds.learners.facade import Learner


class Word(NamedTuple):
    """A word of a text field, and the class or the direction to which it moved the answers."""

    field: str
    text: str
    points_to: str
    is_against: bool = False


class WordEffects:
    """One learner's effects of words. It stays empty for a learner that reads no text."""

    def __init__(self, positive: str | None) -> None:
        self._positive = positive
        self._totals: dict[Word, float] = defaultdict(float)

    def add(self, learner: Learner, texts: Texts) -> None:
        """An explanation also tries every other feature, so it gets the texts alone."""
        if not texts or "text" not in learner.feature_kinds().values():
            return
        batch = learner.new_batch()
        is_valid, predictions = try_query(batch, texts), batch.run()
        if not is_valid or (answer := predictions.y[0]) is None:
            return
        is_number = learner.task == "regression"
        explained = "" if is_number else self._positive or as_text(answer)
        fields = set(map(field_of, texts))
        for effect in learner.explain_features(texts, self._positive):
            # Among many classes, a word that speaks against the answer points to no one class.
            if effect.feature in fields and (effect.effect > 0 or is_number or self._positive):
                word = Word(effect.feature, str(effect.value), explained, effect.effect < 0)
                # The square ranks a strong word above a weak one that nearly every text has.
                self._totals[word] += effect.effect**2

    def strongest(self) -> list[Word]:
        """Returns each word once, with what it pointed to most, the strongest first."""
        words: dict[str, Word] = {}
        for word in sorted(self._totals, key=self._totals.__getitem__, reverse=True):
            words.setdefault(word.text, word)
        return list(words.values())
