"""Reads a time that is written as text.

dateutil knows the spellings, but it guesses where a text is ambiguous. So the order of day and
month, and the zone, are settled here first.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

NUMERIC_DATE = re.compile(r"(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?!\d)")
# As in Czech, Hungarian and Korean; and in Chinese and Japanese.
SPACED_DATE = (
    r"\d\d?\. \d\d?\. \d{4}|\d{4}\. \d\d?\. \d\d?\.?|\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일]"
)
_starts_spaced = re.compile(SPACED_DATE).match
MONTH_NAME = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}\.?"
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = ORDERS = "dmy", "mdy", "ymd"
_FIRST_SHORT_YEAR = 69  # as in POSIX, 69 is 1969 and 68 is 2068
_REGION = re.compile(r"(?:\[| (?=[A-Z]\w+/))([A-Za-z][\w/+-]*)\]?$")
_is_plain_iso = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:[\d:.]+Z?)?").fullmatch
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r" m=[-+][\d.]+$| \([^()]+\)$", ""),  # Go's monotonic clock, and JavaScript's zone name
        (r"(?<=[-+]\d{4}) (?:[A-Za-z]{3,5}|[-+]\d{2,4})$", ""),  # Go repeats the zone
        (r" ?(?:UTC|GMT)(?=[-+]\d)", " "),  # dateutil would read GMT+1 as an hour behind
        (r"^(\d{4}-\d\d-\d\d)(Z|[-+]\d\d:\d\d)$", r"\1T00:00\2"),
        (r"(?<=[/A-Za-z]\d{4}):", " "),  # web servers' logs, and SAS
        (r"(?<=\d)[ -](\d\d?)\.(\d\d)\.(\d\d)", r" \1:\2:\3"),
        (r"(?<=\d) (\d\d?)\.(\d\d)$", r" \1:\2"),
    )
]
# Abbreviations with one usual meaning, in hours ahead of UTC. CST and IST have several.
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2}
_ZONES |= {"EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
_ZONES |= {"NZST": 12, "NZDT": 13, "EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7}
_ZONES |= {"PDT": -7, "PST": -8}


class UnreadableTimeError(ValueError):
    """The message says what is wrong with a value, and follows that value in a sentence."""


def read_text(text: str, date_format: str | None) -> datetime:
    """Reads a text that holds a whole date. `date_format` only gives the order of its numbers."""
    if text.endswith(" UTC") and _is_plain_iso(iso := text[:-4] + "Z"):
        return _parse(iso)
    if spaced := _starts_spaced(text):
        text = ".".join(re.findall(r"\d+", spaced[0])) + text[spaced.end() :]
    region = _REGION.search(text)
    text = text[: region.start()] if region else text
    if numbers := NUMERIC_DATE.match(text):
        text = _day_of(numbers.groups(), date_format).isoformat() + text[numbers.end() :]
    elif not re.search(MONTH_NAME, text) and not text[:8].isdecimal():
        raise ValueError(text)  # dateutil would take the missing month from today
    if not _is_plain_iso(text):
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
    moment = _parse(text)
    if region and moment.tzinfo is None:
        try:
            return moment.replace(tzinfo=ZoneInfo(region[1]))
        except (LookupError, OSError, ValueError):
            raise UnreadableTimeError(f"has the unknown zone {region[1]}") from None
    return moment


def _parse(text: str) -> datetime:
    with suppress(ValueError):
        if "m" not in text.lower():  # fromisoformat can pass over a PM before an offset
            return datetime.fromisoformat(text)
    from dateutil.parser import parse  # few sources need it, and it is slow to import

    moment: datetime = parse(text, tzinfos=_zone)
    return moment


def day_in_order(parts: tuple[str, ...], order: str) -> date | None:
    """Returns the date that the groups of `NUMERIC_DATE` give in this order, if there is one."""
    first, _, second, third = parts
    texts = dict(zip(order, (first, second, third), strict=True))
    year = int(texts["y"])
    if len(texts["y"]) == 2:
        year += 1900 if year >= _FIRST_SHORT_YEAR else 2000
    with suppress(ValueError):
        if len(texts["y"]) > 1 and len(texts["d"]) <= 2:
            return date(year, int(texts["m"]), int(texts["d"]))
    return None


def format_in_order(parts: tuple[str, ...], order: str) -> str:
    year = "%Y" if max(map(len, parts)) == 4 else "%y"
    return parts[1].join(year if letter == "y" else f"%{letter}" for letter in order)


@lru_cache(maxsize=4_096)
def _day_of(parts: tuple[str, ...], date_format: str | None) -> date:
    orders = list(_possible_orders(parts, date_format))
    days = {day: order for order in orders if (day := day_in_order(parts, order))}
    if len(days) > 1:
        which = "the day or the month" if YEAR_FIRST not in days.values() else "the day or the year"
        formats = " or ".join(format_in_order(parts, order) for order in days.values())
        raise UnreadableTimeError(f"may have {which} first: set --date-format to {formats}")
    if not days:
        expected = format_in_order(parts, orders[0])
        raise UnreadableTimeError(f"is not a date in the order of {expected}: check --date-format")
    return next(iter(days))


def _possible_orders(parts: tuple[str, ...], date_format: str | None) -> Iterator[str]:
    stated = "".join(re.findall(r"%-?([dmyY])", date_format or "")).lower()
    if len(parts[0]) == 4:
        yield "ydm" if stated == "ydm" else YEAR_FIRST
    elif stated in (DAY_FIRST, MONTH_FIRST) or (
        stated == YEAR_FIRST and "%y" in str(date_format) and len(parts[3]) < 4
    ):
        yield stated
    elif parts[1] == ".":  # no country writes the month first with dots
        yield from (DAY_FIRST, YEAR_FIRST)
    else:
        yield from ORDERS


def _zone(name: str | None, offset_seconds: int | None) -> tzinfo | None:
    if offset_seconds is not None:
        return timezone(timedelta(seconds=offset_seconds))
    if name is not None and name not in _ZONES:
        raise UnreadableTimeError(
            f"has the zone {name}, which is unknown or ambiguous: write an offset such as +05:30"
        )
    return None if name is None else timezone(timedelta(hours=_ZONES[name]))
