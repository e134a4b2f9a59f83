"""Dates and times as people and programs write them."""

import re
from datetime import UTC, date, datetime, time, timedelta
from time import time_ns

_DAY = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][^\W\d]{3,9}[ -]\d{2,4}|[^\W\d]{3,9} \d\d?, \d{4})"
)
_TIME_OF_DAY = r"[ T]\d\d?:\d\d.*"
is_date = re.compile(f"{_DAY}(?:{_TIME_OF_DAY})?").fullmatch
"""Whether a text is a date, with or without a time of day."""
is_timestamp = re.compile(_DAY + _TIME_OF_DAY).fullmatch

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# As seconds this is the year 5138, and as milliseconds 1973: a number's size tells its unit.
_MOST_SECONDS = 1e11
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[smhdw]|$)")


def now() -> int:
    """In milliseconds since 1970."""
    return time_ns() // 1_000_000


def moment_of(value: object) -> datetime | None:
    """From ISO text, or seconds to nanoseconds since 1970. A time with no zone counts as UTC."""
    try:
        if isinstance(value, str):
            is_number = "-" not in value and value.replace(".", "", 1).isdecimal()
            value = float(value) if is_number else datetime.fromisoformat(value.strip())
        if isinstance(value, datetime):
            return value if value.tzinfo else value.replace(tzinfo=UTC)
        if isinstance(value, date):
            return datetime.combine(value, time(), UTC)
        if isinstance(value, int | float) and not isinstance(value, bool):
            for per_second in (1, 1e3, 1e6, 1e9):
                if abs(value) < _MOST_SECONDS * per_second:
                    return EPOCH + timedelta(seconds=value / per_second)
    except (ValueError, OverflowError):
        pass
    return None


def seconds_in(span: str) -> float | None:
    """Of a span such as `30d`, `1h30m` or `90`."""
    span = span.strip().lower()
    if not span or _SPAN.sub("", span).strip():
        return None
    return sum(float(count) * _UNITS[unit or "s"] for count, unit in _SPAN.findall(span))
