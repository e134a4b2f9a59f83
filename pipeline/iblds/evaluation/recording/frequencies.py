"""Counts names and words in a sample of the events, so that the report shows no rare one."""

import re
from collections import Counter, defaultdict

from iblds.core.scripts import UNSPACED_CHARACTERS
from iblds.core.text_fields import field_of, texts_in
from iblds.core.values import Features
from iblds.evaluation.recording import MIN_SHARED_EVENTS
from iblds.learners.hybrid.text.spelling import normalised

_MAX_NAMES, _MAX_TEXT_LENGTH, _MAX_CHARACTERS = 20_000, 2_000, 10_000_000
_is_unspaced = re.compile(f"[{UNSPACED_CHARACTERS}]").match


class Frequencies:
    """How many sampled events have each feature, and each word."""

    def __init__(self) -> None:
        self._names: Counter[str] = Counter()
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._events = self._values = self._characters = 0

    def add(self, x: Features) -> None:
        self._events, self._values = self._events + 1, self._values + len(x)
        names = [name for name, value in x.items() if value is not None]
        is_full = len(self._names) >= _MAX_NAMES
        self._names.update(filter(self._names.__contains__, names) if is_full else names)
        for name, text in texts_in(x).items() if self._characters < _MAX_CHARACTERS else ():
            self._texts[field_of(name)].append(kept := f" {normalised(text[:_MAX_TEXT_LENGTH])} ")
            self._characters += len(kept)

    @property
    def mean_width(self) -> float:
        return self._values / max(self._events, 1)

    @property
    def has_texts(self) -> bool:
        return bool(self._texts)

    def shares(self) -> dict[str, float]:
        """Returns the share of the events that have each feature, of those that many events have.

        A rare name may itself be a value, such as a word of a list or a key of a map.
        """
        least = min(MIN_SHARED_EVENTS, self._events)
        return {name: n / self._events for name, n in self._names.items() if n >= least}

    @property
    def rare_name_count(self) -> int:
        return len(self._names) - len(self.shares())

    def is_common_word(self, field: str, word: str) -> bool:
        sought = word if _is_unspaced(word) else f" {word} "
        return sum(sought in text for text in self._texts[field]) >= MIN_SHARED_EVENTS
