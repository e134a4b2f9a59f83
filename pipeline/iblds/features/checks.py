"""Validates single feature values, with rules that apply to every model."""

import re
from datetime import date
from math import isnan

from iblds.core.nested import MAX_NESTING_LEVELS
from iblds.core.text_fields import field_of, is_text_name
from iblds.core.values import Features, Label, plain
from iblds.errors import InvalidInputError, quoted
from iblds.limits import MAX_MAGNITUDE, Limits

_SURROGATE = re.compile(r"[\ud800-\udfff]")


def checked_value(name: object, value: object) -> str | float | bool | None:
    """Validates a feature's value and returns a built-in type, or None if missing or a date."""
    if type(value) is not float and type(value) is not str:
        value = plain(value)
    if value is None or isinstance(value, str | bool):
        return value
    if not isinstance(value, int | float):
        if isinstance(value, date):
            return None
        if isinstance(value, dict | list):
            raise InvalidInputError(
                f"feature {quoted(name)} is nested more than {MAX_NESTING_LEVELS} levels deep"
            )
        raise InvalidInputError(
            f"feature {quoted(name)} must be a number, text, boolean or null, not {quoted(value)}"
        )
    if abs(value) > MAX_MAGNITUDE:
        raise InvalidInputError(f"feature {quoted(name)} is infinite or beyond {MAX_MAGNITUDE}")
    return None if isnan(value) else value


def check_text(what: str, value: Label, limits: Limits) -> None:
    """Refuses text or an integer that could not be stored in a snapshot."""
    if not isinstance(value, str):
        if not -(2**63) <= value < 2**64:
            raise InvalidInputError(f"{what} does not fit in 64 bits")
    elif len(value) > limits.max_text:
        raise InvalidInputError(f"{what} is longer than max_text ({limits.max_text})")
    else:
        check_unicode(what, value)


def check_unicode(what: str, text: str) -> None:
    if not text.isascii() and _SURROGATE.search(text):
        raise InvalidInputError(f"{what} is not valid Unicode")


def check_storable(x: Features, limits: Limits) -> None:
    """Validates features that are stored unencoded until their label arrives."""
    if len(x) > limits.max_features:
        raise InvalidInputError(f"x has more than max_features ({limits.max_features}) features")
    names, max_text = "".join(x), limits.max_text
    if len(names) > max_text or not names.isascii():
        for name in x:
            check_text("a feature's name", name, limits)
    # The common values are checked in line, as this runs for every query that awaits a label.
    for name, value in x.items():
        if (kind := type(value)) is float or kind is int:
            if -(2**63) < value < 2**63:
                continue
        elif kind is str and len(value) <= max_text and value.isascii():
            continue
        if kind is str and is_text_name(name):
            check_unicode(f"feature {quoted(field_of(name))}", value)
        elif isinstance(checked_value(name, value), str | int):
            check_text(f"feature {quoted(name)}", value, limits)
