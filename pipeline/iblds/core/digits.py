"""Tells whether a field of whole numbers holds quantities, or codes and ids.

Schema inference, the file readers and the models all decide by these rules.
"""

from collections.abc import Collection
from functools import lru_cache

from iblds.core.names import ID_WORDS, is_amount_name, is_code_name, last_word

# A field with no more distinct values than this may well hold codes.
FEW_VALUES = 20
# A double holds 15 digits. Whole numbers of one width are ids from 7 digits on.
_MAX_EXACT_DIGITS, _MIN_ID_DIGITS = 15, 7


def digits_of(text: str) -> str | None:
    """Returns the digits of a whole number without its sign, or None for any other text."""
    return digits if (digits := text.removeprefix("-")).isdecimal() else None


def are_mostly_too_long(texts: Collection[str]) -> bool:
    """Tells whether most texts are whole numbers that are too long for a double."""
    return sum(len(digits_of(text) or "") > _MAX_EXACT_DIGITS for text in texts) > len(texts) / 2


def would_lose_digits(digits: Collection[str]) -> bool:
    """Tells whether any number has a leading zero, or most are too long for a double."""
    return any(len(text) > 1 and text[0] == "0" for text in digits) or are_mostly_too_long(digits)


def have_width_of_ids(digits: Collection[str]) -> bool:
    """Tells whether the numbers are long and of one width, and not mostly round like amounts."""
    widths = set(map(len, digits))
    is_one_long_width = len(widths) == 1 and min(widths) >= _MIN_ID_DIGITS
    return is_one_long_width and sum(text[-1] == "0" for text in digits) < len(digits) / 2


@lru_cache(maxsize=4_096)
def may_name_quantity(name: str) -> bool:
    return not is_code_name(name) and last_word(name) not in ID_WORDS


def are_quantities(name: str, digits: Collection[str]) -> bool:
    """Tells whether a field's distinct whole numbers, which came as text, are quantities."""
    is_varied = len(digits) > FEW_VALUES or (bool(digits) and is_amount_name(name))
    return is_varied and may_name_quantity(name) and not would_lose_digits(digits)
