"""Finds the date formats that fit a whole column, where one value alone would be ambiguous."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from iblds.core.time_reading import numbers, texts
from iblds.core.times import as_number, parse_time

_MAX_UNIX_TIME = 1e20
_EARLIEST = datetime(2000, 1, 1)


def fitting_formats(values: Sequence[Any]) -> list[str]:
    """Returns no format if the values need none or fit none, and several if they are ambiguous."""
    if not values:
        return []
    if as_number(values[0]) is None:
        return _of_texts(values)
    return _of_numbers([n for n in map(as_number, values) if n and 0 < n < _MAX_UNIX_TIME])


def _of_texts(values: Sequence[Any]) -> list[str]:
    matches = (texts.NUMERIC_DATE.match(value.strip()) for value in values if type(value) is str)
    dates = {match.groups() for match in matches if match and len(match[1]) < 4}
    if not dates:
        return []
    readings = {
        order: days
        for order in texts.ORDERS
        if all(days := [texts.day_in_order(parts, order) for parts in dates])
    }
    # A year varies less than a day does.
    if len({parts[3] for parts in dates}) < len({parts[0] for parts in dates}):
        readings.pop(texts.YEAR_FIRST, None)
    if all(parts[1] == "." for parts in dates) and texts.DAY_FIRST in readings:
        readings.pop(texts.MONTH_FIRST, None)
    distinct = {tuple(days): order for order, days in readings.items()}
    if len(distinct) < len(readings) and len(distinct) == 1:
        return []  # dates such as 01/01/2024 fit several orders, and so settle none
    return [texts.format_in_order(min(dates), order) for order in distinct.values()]


def _of_numbers(values: list[float]) -> list[str]:
    if not values:
        return []
    latest, ends = datetime.now() + timedelta(days=366), (min(values), max(values))
    first_day, last_day = ((end - numbers.SPREADSHEET_DAY_0).days for end in (_EARLIEST, latest))
    if first_day <= ends[0] and ends[1] <= last_day:
        return [numbers.SPREADSHEET]
    if all(map(numbers.is_recent_unix_time, ends)) or all(map(numbers.compact_date, values)):
        return []
    is_unix = ends[0] >= numbers.MIN_EPOCH_SECONDS and all(_is_before(end, latest) for end in ends)
    return numbers.digits_formats_of(set(values)) or ([numbers.UNIX] if is_unix else [])


def _is_before(unix_time: float, latest: datetime) -> bool:
    moment = parse_time(unix_time, numbers.UNIX)
    return moment is not None and moment < latest.replace(tzinfo=UTC)
