"""Reads a time that is written as one number, or as a list or an object of numbers."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from math import inf
from time import time
from typing import Any

from iblds.core.time_reading.texts import UnreadableTimeError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The two values of --date-format that are not patterns for strptime.
UNIX, SPREADSHEET = "%s", "spreadsheet"
SPREADSHEET_DAY_0 = datetime(1899, 12, 30)
_MAX_SPREADSHEET_DAY = 2_958_466
# A timestamp's magnitude tells its unit: this value is the year 5138 when read as seconds, and 1973
# when read as milliseconds.
_MAX_EPOCH_SECONDS = 1e11
# A smaller Unix time would be before March 1973, so such a number is probably not a time.
MIN_EPOCH_SECONDS = 1e8
_YEAR_SECONDS = 366 * 86_400
_DIGITS_FORMATS = [
    day + time_of_day
    for day in ("%Y%m%d", "%d%m%Y", "%m%d%Y", "%y%m%d")
    for time_of_day in ("", "%H", "%H%M", "%H%M%S")
]
_DIGITS_FORMAT = re.compile(r"(%[YymdHMS])+")
_COMPACT_DATE = re.compile(r"(19\d\d|20\d\d)(\d\d)(\d\d)(\d\d)?(\d\d)?(?:(\d\d)(\d{3})?)?")
_CALENDAR_KEYS = ("year", "month", "day", "hour", "minute", "second", "nano")
_KEY_ALIASES = {"monthvalue": "month", "dayofmonth": "day", "epochsecond": "seconds"}
_KEY_ALIASES |= {"nanos": "nano", "nanoseconds": "nano"}


def read_number(number: float, date_format: str | None) -> datetime:
    """Reads a Unix time in seconds to nanoseconds, or a date in digits such as 20240304."""
    if date_format == SPREADSHEET and 0 <= number < _MAX_SPREADSHEET_DAY:
        return SPREADSHEET_DAY_0 + timedelta(seconds=round(number * 86_400))
    if date_format and (moment := _in_digits_format(number, date_format)):
        return moment
    if date_format != UNIX and number > 0 and not is_recent_unix_time(number):
        if moment := compact_date(number):
            return moment
        if number < MIN_EPOCH_SECONDS or digits_formats_of([number]):
            raise UnreadableTimeError(
                f"is not a likely count from 1970: set --date-format to {UNIX} if it is one, to "
                f"{SPREADSHEET} for day numbers, or to a pattern such as %d%m%Y"
            )
    for per_second in (1, 1e3, 1e6, 1e9):
        if abs(number) < _MAX_EPOCH_SECONDS * per_second:
            return EPOCH + timedelta(seconds=number / per_second)
    raise ValueError(number)


def digits_formats_of(values: Collection[float]) -> list[str]:
    """Returns the formats by which every number is a date from 2000 until next year."""
    years = range(2000, datetime.now().year + 2)

    def fits(date_format: str) -> bool:
        moments = (_in_digits_format(value, date_format) for value in values)
        return all(moment and moment.year in years for moment in moments)

    return list(filter(fits, _DIGITS_FORMATS))


def _in_digits_format(number: float, date_format: str) -> datetime | None:
    """Reads a number by a format such as %d%m%Y. The number may have lost a leading zero."""
    if number % 1 == 0 and _DIGITS_FORMAT.fullmatch(date_format):
        width, digits = len(date_format) + 2 * ("%Y" in date_format), str(int(number))
        with suppress(ValueError):
            if width - 1 <= len(digits) <= width:
                return datetime.strptime(digits.zfill(width), date_format)
    return None


def read_parts(parts: list[Any] | Mapping[str, Any]) -> datetime:
    """Reads Java's `[2024, 3, 4, 0, 7]`, those parts by name, or `{"seconds": 1709510820}`."""
    if isinstance(parts, list):
        named = dict(zip(_CALENDAR_KEYS[: len(parts)], parts, strict=True))
    else:
        named = {str(key).lower().lstrip("_"): value for key, value in parts.items()}
        named |= {_KEY_ALIASES[key]: value for key, value in named.items() if key in _KEY_ALIASES}
    fraction = timedelta(microseconds=int(named.get("nano") or 0) // 1_000)
    if "seconds" in named:
        return read_number(int(named["seconds"]), None) + fraction
    if any(key.startswith(("zone", "offset", "timezone", "tz")) for key in named):
        raise ValueError(parts)
    hour, minute, second = (named.get(key, 0) for key in _CALENDAR_KEYS[3:6])
    if named["year"] < 1_000:  # JavaScript and Java's Date count years from 1900
        raise ValueError(parts)
    return datetime(named["year"], named["month"], named["day"], hour, minute, second) + fraction


def is_recent_unix_time(number: float) -> bool:
    """Tells whether a Unix time is from 2001 until next year, as a date in digits seldom is."""
    while number >= _MAX_EPOCH_SECONDS and number != inf:
        number /= 1_000
    return 1e9 <= number < time() + _YEAR_SECONDS


def compact_date(number: float) -> datetime | None:
    """Reads 8 to 17 digits that start with the year, such as 202403041507."""
    if number % 1 == 0 and (match := _COMPACT_DATE.fullmatch(str(int(number)))):
        year, month, day, hour, minute, second, ms = (int(part or 0) for part in match.groups())
        with suppress(ValueError):
            return datetime(year, month, day, hour, minute, second, ms * 1_000)
    return None
