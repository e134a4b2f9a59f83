"""Recognises and parses dates, timestamps and durations."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from time import time_ns

from iblds.core.time_reading.numbers import EPOCH as EPOCH
from iblds.core.time_reading.numbers import SPREADSHEET, UNIX, read_number, read_parts
from iblds.core.time_reading.texts import MONTH_NAME, SPACED_DATE, UnreadableTimeError, read_text

_WEEKDAY = r"(?i:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_ORDINAL = r"\d\d?(?:st|nd|rd|th|\.)?"
_DAY = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|{SPACED_DATE}"
    r"|\d\d?[ -][^\W\d]{3,9}[ -]\d{2,4}|[^\W\d]{3,9} \d\d?, \d{4}"
    rf"|{_ORDINAL}[ /-]?{MONTH_NAME},?[ /-]?\d{{4}}|\d{{4}}[ /-]{MONTH_NAME}[ /-]\d\d?"
    rf"|{MONTH_NAME} +{_ORDINAL},? \d{{4}})"
)
_TIME_OF_DAY = r"(?:,? +|T|:| at |-(?=\d\d\.))\d\d?[:.]\d\d.*"
_TIMESTAMP = (
    rf"{_WEEKDAY}(?:(?:{_DAY}|\d\d?[-.]\d\d?[-.]\d\d){_TIME_OF_DAY}"
    rf"|{MONTH_NAME} +\d\d? \d\d:\d\d.* \d{{4}})|\d{{8}}T\d{{4}}[-+:.\dZ]*"
)
is_date = re.compile(rf"{_WEEKDAY}{_DAY}(?:Z|[-+]\d\d:\d\d)?|{_TIMESTAMP}").fullmatch
"""Matches a text that is a date, with or without a time of day."""
is_timestamp = re.compile(_TIMESTAMP).fullmatch
# These could also be versions or codes, so they count as dates only where a time is expected.
_is_short_date = re.compile(r"\d\d?[-.]\d\d?[-.]\d\d").fullmatch
_is_number = re.compile(r"\d{1,25}([.,]\d+)?([eE]\+?\d\d?)?").fullmatch
_MAX_TEXT_LENGTH = 100
ASSUMED_UTC = timezone(timedelta(0), "UTC")
"""Equals `UTC`, but is another object, which marks a time that was written with no zone."""

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[smhdw]|$)")
_MILLISECOND = timedelta(milliseconds=1)


def now() -> int:
    """Returns the current time in milliseconds since the Unix epoch."""
    return time_ns() // 1_000_000


def read_time(value: object, date_format: str | None = None) -> datetime:
    """Reads a time in any usual spelling, or raises `UnreadableTimeError` with the cause.

    A time without a zone counts as UTC.
    """
    moment = read_time_as_written(value, date_format)
    return moment if moment.tzinfo else moment.replace(tzinfo=ASSUMED_UTC)


def parse_time(value: object, date_format: str | None = None) -> datetime | None:
    """Returns what `read_time` does, or None for a value that it refuses."""
    try:
        return read_time(value, date_format)
    except UnreadableTimeError:
        return None


def read_time_as_written(value: object, date_format: str | None) -> datetime:
    """Reads a time like `read_time`, but leaves a time without a zone naive.

    A value that does not fit `date_format` is still read if it is unambiguous, as the events and
    the labels of one job may be written differently.
    """
    try:
        if isinstance(value, str):
            return _read_string(value, date_format)
        if isinstance(value, datetime):
            return value
        if isinstance(value, int | float) and not isinstance(value, bool):
            return read_number(value, date_format)
        if isinstance(value, date):
            return datetime.combine(value, time())
        if isinstance(value, list | Mapping):
            return read_parts(value)
    except UnreadableTimeError:
        raise
    except (ValueError, ArithmeticError, TypeError, LookupError):
        pass
    if isinstance(value, list | Mapping):
        raise UnreadableTimeError("is a list or an object that holds no known form of a time")
    if date_format:
        raise UnreadableTimeError(f"does not fit --date-format {date_format}")
    raise UnreadableTimeError(
        "is not a date in a known spelling: describe it in --date-format, such as '%d/%m/%Y %H:%M'"
    )


def is_date_format(date_format: str) -> bool:
    """Tells whether a value of --date-format is valid, and has a year."""
    if date_format in (UNIX, SPREADSHEET):
        return True
    with suppress(ValueError, re.error):
        sample = datetime(2024, 3, 4, tzinfo=UTC)
        return datetime.strptime(sample.strftime(date_format), date_format).year == sample.year
    return False


def as_number(value: object) -> float | None:
    """Returns a number, or the number that a text holds. A whole number keeps all its digits."""
    if isinstance(value, str) and _is_number(value):
        return int(value) if value.isdecimal() else float(value.replace(",", "."))
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _read_string(text: str, date_format: str | None) -> datetime:
    if date_format is None:
        if text[13:14] == ":" and text[10] in "T " and " " not in text[11:]:
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                pass
    # strptime takes a zone's name without applying it, and splits plain digits at any place.
    elif "%Z" not in date_format and not text.isdecimal():
        with suppress(ValueError):
            return datetime.strptime(text.strip(), date_format)
    if (number := as_number(text := text.strip())) is not None:
        return read_number(number, date_format)
    text = " ".join(text.split())  # some systems write a narrow space before AM
    if len(text) <= _MAX_TEXT_LENGTH and (is_date(text) or _is_short_date(text)):
        return read_text(text, date_format)
    return datetime.fromisoformat(text)


def parse_duration_seconds(duration: str) -> float | None:
    """Parses a duration such as `30d`, `1h30m` or `90` into seconds, or returns None."""
    duration = duration.strip().lower()
    if not duration or _DURATION.sub("", duration).strip():
        return None
    return sum(
        float(count) * _SECONDS_PER_UNIT[unit or "s"] for count, unit in _DURATION.findall(duration)
    )


def from_epoch(count: int, units_per_second: int) -> datetime | None:
    """Returns None for a count outside the years 1 to 9999, which often stands for "never"."""
    try:
        return EPOCH + timedelta(microseconds=int(count) * 1_000_000 // units_per_second)
    except OverflowError:
        return None


def milliseconds_of(moment: datetime) -> int:
    """Returns the whole milliseconds since 1970."""
    return (moment - EPOCH) // _MILLISECOND
