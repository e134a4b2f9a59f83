"""Features, labels and ids, and when two of them count as the same."""

import re
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

Label: TypeAlias = str | int | bool
Target: TypeAlias = Label | float
"""What a model predicts: a label, or a number."""
Identifier: TypeAlias = str | int
Features: TypeAlias = Mapping[str, Any]

_MISSING_IN_PANDAS = ("NAType", "NaTType")
_STARTS_OF_LITERALS = frozenset("tTfF-0123456789")
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})[.,]0{1,2}")


def plain(value: object) -> object:
    """Python's own type for a numpy scalar, a decimal, a fraction or pandas' missing values."""
    if isinstance(value, np.generic):
        if isinstance(value, np.datetime64 | np.timedelta64):  # nanoseconds would give an integer
            return value.astype(f"{value.dtype.char}8[us]").item()
        return float(value) if isinstance(value, np.floating) else value.item()
    if type(value).__name__ in _MISSING_IN_PANDAS:
        return None
    return float(value) if isinstance(value, Decimal | Fraction) else value


def class_key(label: Target | None) -> Hashable:
    """A dictionary key that keeps `True` apart from `1`, which Python would merge."""
    return (label,) if label is True or label is False else label


def as_text(value: str | float | bool) -> str:
    """A number or a boolean as the text of a category."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def as_category(text: str) -> str:
    """One spelling for TRUE and true, for 2.0 and 2, and for both ways to write an accent."""
    if text.isascii() and text[:1] not in _STARTS_OF_LITERALS:  # ids would only flood the cache
        return text
    return _usual_spelling(text) if len(text) < 32 else unicodedata.normalize("NFC", text)


@lru_cache(maxsize=4_096)
def _usual_spelling(text: str) -> str:
    if text.lower() in ("true", "false"):
        return text.lower()
    if _WHOLE_NUMBER.fullmatch(text):
        return as_text(float(text.replace(",", ".")))
    return unicodedata.normalize("NFC", text)


@lru_cache(maxsize=4_096)
def as_label(written: str) -> Label:
    """Whole numbers, true and false get the types that they would have in JSON."""
    text = as_category(written)
    if text in ("true", "false"):
        return text == "true"
    if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text):
        return int(text)
    if re.fullmatch(r"-?\d\.?\d*[eE]\+?\d\d?", text) and float(text).is_integer():
        return int(float(text))  # numpy's savetxt writes labels so
    return text


def proba_names(classes: Sequence[Label]) -> list[str]:
    """JSON keys are text. Where "1" is a class beside 1, the text one gets quotes."""
    others = {as_text(label) for label in classes if not isinstance(label, str)}
    return [f'"{label}"' if label in others else as_text(label) for label in classes]
