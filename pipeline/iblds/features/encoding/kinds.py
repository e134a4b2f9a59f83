"""Tells from a feature's values whether it is numeric or categorical.

Text with a decimal point is a number. Text of digits alone may be a code, so the feature's name
and its other values decide. Long digits and digits with a leading zero are ids.
"""

from collections.abc import Collection

from iblds.core.digits import are_quantities, digits_of, have_width_of_ids, may_name_quantity
from iblds.core.missing import is_missing_number
from iblds.core.names import is_amount_name
from iblds.core.values import spells_number
from iblds.limits import MAX_MAGNITUDE

# A float cannot hold every integer from here on.
_MIN_INEXACT_INTEGER = 2**53
_MIN_DISTINCT_VALUES = 8
# Beyond this many categories, they are examined only at each multiple of it.
_EXAMINATION_INTERVAL = 64
# The words of a numeric feature are recorded only among its first values.
MAX_USES_WITH_WORDS = 1_000


def number_in(text: str) -> float | None:
    """Returns the number that a text spells, or None for a word or an id."""
    text = text.strip()
    return float(text) if spells_number(text) and abs(float(text)) <= MAX_MAGNITUDE else None


def is_quantity(value: str | float | bool) -> bool:
    """Tells whether a value by itself suggests a numeric feature."""
    if isinstance(value, str):
        return "." in value and number_in(value) is not None
    return isinstance(value, float) or (type(value) is int and abs(value) < _MIN_INEXACT_INTEGER)


def starts_numeric_feature(name: str, value: str | float | bool) -> bool:
    digits = digits_of(value) if isinstance(value, str) and value.isascii() else None
    return are_quantities(name, [digits]) if digits else is_quantity(value)


def are_numbers(name: str, categories: Collection[str], *, has_quantity: bool) -> bool:
    """Tells whether a categorical feature holds many different numbers, and hardly any words.

    Unless its latest value `has_quantity`, its digits must also be those of quantities.
    """
    count = len(categories)
    if count < _MIN_DISTINCT_VALUES or (
        count > _EXAMINATION_INTERVAL and count % _EXAMINATION_INTERVAL
    ):
        return False
    if not has_quantity and not _are_digits_of_quantities(name, categories):
        return False
    values = [text for text in categories if not is_missing_number(text.strip())]
    numbers = sum(number_in(text) is not None for text in values)
    return numbers >= _MIN_DISTINCT_VALUES * max(len(values) - numbers, 1)


def _are_digits_of_quantities(name: str, categories: Collection[str]) -> bool:
    """Long digits of one width stay categories: so few values cannot show whether ids recur."""
    if not may_name_quantity(name):
        return False
    digits = list(filter(None, map(digits_of, categories)))
    return are_quantities(name, digits) and (is_amount_name(name) or not have_width_of_ids(digits))


def are_categories(words: Collection[int], uses: int) -> bool:
    """Tells whether the words of a numeric feature, given as hashes, are too many to be strays."""
    distinct = len(set(words))
    is_frequent = len(words) >= max(_MIN_DISTINCT_VALUES, uses / 5)
    return distinct >= _MIN_DISTINCT_VALUES or (distinct > 1 and is_frequent)
