"""Finds the words of a text that counted most."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from iblds.core.scripts import UNSPACED_CHARACTERS
from iblds.core.text_fields import Texts
from iblds.learners.hybrid.text.layer import TextLayer
from iblds.learners.rows.model import WordVariant
from iblds.search.arrays import Doubles

_WORD = re.compile(f"([{UNSPACED_CHARACTERS}]+)|[^ {UNSPACED_CHARACTERS}]+")
# In a script without spaces, a word is a peak of the influence, down to this share of its height.
_PEAK_SHARE, _MAX_PEAK_LENGTH, _MAX_PEAKS = 0.4, 12, 8
_MAX_WORDS = 8


def strongest_words(layer: TextLayer, texts: Texts, by_class: Doubles) -> list[WordVariant]:
    """Returns the words that add most to the weighted scores, or take most from them."""
    influences = layer.influences(texts, by_class)
    words = [
        (abs(total), name, word)
        for name, (text, by_character) in influences.items()
        for word, total in _influence_by_word(text, by_character).items()
        if total
    ]
    return [
        WordVariant(name, word, {**texts, name: _without_word(influences[name][0], word)})
        for _, name, word in sorted(words, reverse=True)[:_MAX_WORDS]
    ]


def _influence_by_word(text: str, by_character: Doubles) -> dict[str, float]:
    """Sums the influence of the characters of each word of a normalised text."""
    totals: dict[str, float] = defaultdict(float)
    for match in _WORD.finditer(text):
        word, parts = match[0], by_character[match.start() : match.end()]
        for span in _peaks(parts) if match[1] else [slice(None)]:
            totals[word[span]] += float(parts[span].sum())
    return totals


def _without_word(text: str, word: str) -> str:
    if re.match(f"[{UNSPACED_CHARACTERS}]", word):
        return text.replace(word, " ")
    return _WORD.sub(lambda match: "" if match[0] == word else match[0], text)


def _peaks(parts: Doubles) -> Iterator[slice]:
    left = parts.copy()
    for _ in range(_MAX_PEAKS):
        if not left[top := int(np.abs(left).argmax())]:
            return
        is_high, start, end = left / left[top] >= _PEAK_SHARE, top, top + 1
        while start and is_high[start - 1] and end - start < _MAX_PEAK_LENGTH // 2:
            start -= 1
        while end < len(left) and is_high[end] and end - start < _MAX_PEAK_LENGTH:
            end += 1
        left[start:end] = 0
        yield slice(start, end)
