"""Defines the types of features, labels and ids, and normalises values for comparison."""

import re
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest

Label: TypeAlias = str | int | bool
Target: TypeAlias = Label | float
"""What a model predicts: a label, or a number."""
Identifier: TypeAlias = str | int
Features: TypeAlias = Mapping[str, Any]

_MISSING_IN_PANDAS = ("NAType", "NaTType")
_AROUND_LABEL = " \"'“”"
_STARTS_OF_LITERALS = frozenset("tTfF-0123456789@")
_WHOLE_NUMBER = re.compile(r"(-?[1-9]\d*|0)[.,]0{1,2}|-(0)[.,]0{1,2}")
_SHORT_WHOLE_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,14})")
_DECIMAL = re.compile(r"[+-]?(0|[1-9][0-9]{0,14})?\.[0-9]+([eE][+-]?[0-9]{1,3})?")
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}


def plain(value: object) -> object:
    """Converts a numpy scalar, decimal, fraction or pandas missing value to a built-in type."""
    if isinstance(value, np.generic):
        if isinstance(value, np.datetime64 | np.timedelta64):  # nanoseconds would give an integer
            return value.astype(f"{value.dtype.char}8[us]").item()
        return float(value) if isinstance(value, np.floating) else value.item()
    if type(value).__name__ in _MISSING_IN_PANDAS:
        return None
    return float(value) if isinstance(value, Decimal | Fraction) else value


def class_key(label: Target | None) -> Hashable:
    """Returns a dictionary key that keeps `True` apart from `1`, which Python treats as equal."""
    return (label,) if label is True or label is False else label


def hash_id(id: Identifier) -> int:
    """Hashes an id to 64 bits. 7 and "7" are one id.

    With 5 million events waiting, one new id in 10¹² collides.
    """
    return xxh3_64_intdigest(str(id).encode()) - 2**63


def as_text(value: str | float | bool) -> str:
    """Formats a value as the text of a category."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def is_decimal(text: str) -> bool:
    """Tells whether a text spells a number with a decimal point."""
    return "." in text and _DECIMAL.fullmatch(text) is not None


def is_short_whole_number(text: str) -> bool:
    """Tells whether a text spells a whole number that a double holds, with no leading zero."""
    return _SHORT_WHOLE_NUMBER.fullmatch(text) is not None


def spells_number(text: str) -> bool:
    return is_short_whole_number(text) or is_decimal(text)


def unmarked(text: str) -> str:
    """Removes the @ that keeps a value of `--categorical` from being read as a number."""
    return text[1:] if text[:1] == "@" and spells_number(text[1:].strip()) else text


def as_category(text: str) -> str:
    """Returns the canonical spelling of a category.

    TRUE equals true, 2.0 equals 2, and composed accents equal decomposed ones.
    """
    # A text that cannot be a boolean or a number, such as the id t42, must not fill the cache.
    if text.isascii() and (
        text[:1] not in _STARTS_OF_LITERALS or (text[:1].isalpha() and text[-1].isdigit())
    ):
        return text
    return _canonical_spelling(text) if len(text) < 32 else unicodedata.normalize("NFC", text)


@lru_cache(maxsize=4_096)
def _canonical_spelling(text: str) -> str:
    text = unmarked(text)
    if text.lower() in ("true", "false"):
        return text.lower()
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1] or whole[2]
    return unicodedata.normalize("NFC", text)


@lru_cache(maxsize=4_096, typed=True)
def label_key(label: Target) -> str:
    """Returns a key that all spellings of a class share.

    Letter case, type, and the blanks, quotes and closing punctuation around a label do not matter.
    True is 1 and false is 0.
    """
    text = unicodedata.normalize("NFKC", as_text(label)).strip()
    text = as_category(text.lstrip(_AROUND_LABEL).rstrip(_AROUND_LABEL + ".,;") or text).casefold()
    return _BOOLEAN_DIGITS.get(text, text)


@lru_cache(maxsize=4_096)
def as_label(written: str) -> Label:
    """Parses a label from text. Whole numbers, true and false get their JSON types."""
    text = as_category(written)
    if text in ("true", "false"):
        return text == "true"
    if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text):
        return int(text)
    if re.fullmatch(r"-?\d\.?\d*[eE]\+?\d\d?", text) and float(text).is_integer():
        return int(float(text))  # numpy's savetxt writes labels in this form
    return text


def proba_names(classes: Sequence[Label]) -> list[str]:
    """Returns a JSON key for each class. If both "1" and 1 are classes, the text is quoted."""
    non_text_names = {as_text(label) for label in classes if not isinstance(label, str)}
    return [f'"{label}"' if label in non_text_names else as_text(label) for label in classes]
