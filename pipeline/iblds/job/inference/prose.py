"""Tells free text from ids, codes, timestamps and the names of a few categories."""

import re
from collections import Counter

from iblds.core.scripts import UNSPACED_CHARACTERS
from iblds.wire.profile import MAX_TEXT_LENGTH, FieldValues

_SAMPLED_TEXTS = 1_000
_MIN_PARTS, _MIN_WORDS, _MIN_UNSPACED_LETTERS = 3, 2, 5
_MAX_DIGIT_SHARE, _MIN_RECURRING_SHARE = 0.25, 0.1
# Few values, or values that each recur often, are learned as well as categories.
_MIN_DISTINCT, _MIN_SHARE_DISTINCT, _MIN_TEXTS = 100, 0.1, 20
_UNSPACED_LETTER = re.compile(f"[{UNSPACED_CHARACTERS}]")
_DIGIT = re.compile(r"\d")
_is_calendar_word = re.compile(
    r"(mon|tue|wed|thu|fri|sat|sun)(|s|r|rs|day|sday|nesday|rsday|urday)|[ap]\.?m|utc|gmt|at|of|the"
    r"|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?|[a-z]{1,2}[sd]t"
).fullmatch
_PUNCTUATION = "\"'()[],.:;!?*-"


def is_free_text(field: FieldValues) -> bool:
    """Tells whether a field holds prose that is too varied, or too long, to be only a category."""
    count, distinct = len(field.texts), len(field.counts)
    is_varied = distinct >= max(min(_MIN_DISTINCT, 0.9 * count), _MIN_SHARE_DISTINCT * count)
    is_long = sum(len(text) >= MAX_TEXT_LENGTH for text in field.texts) > count / 2
    return (is_long or (is_varied and count >= _MIN_TEXTS)) and is_prose(field)


def is_prose(field: FieldValues) -> bool:
    """Tells whether many values are phrases whose words recur, which the parts of codes do not."""
    texts = field.texts[:_SAMPLED_TEXTS]
    phrases = [words for text in texts if (words := _words_of_phrase(text))]
    if 3 * len(phrases) <= len(texts) or field.is_dates:
        return False
    uses = Counter(word for words in phrases for word in words)
    return sum(n for n in uses.values() if n > 1) >= _MIN_RECURRING_SHARE * uses.total()


def _words_of_phrase(text: str) -> list[str]:
    """Returns the words of a phrase, and none for another text. Unspaced letters count as words."""
    if len(_DIGIT.findall(text)) > _MAX_DIGIT_SHARE * len(text):
        return []
    if len(letters := _UNSPACED_LETTER.findall(text)) >= _MIN_UNSPACED_LETTERS:
        return letters
    parts = [part.strip(_PUNCTUATION) for part in text.casefold().split()]
    words = [part for part in parts if part[:1].isalpha() and not _DIGIT.search(part)]
    is_phrase = sum(not _is_calendar_word(word) for word in words) >= _MIN_WORDS
    return words if is_phrase and len(parts) >= _MIN_PARTS else []
