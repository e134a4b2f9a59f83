"""Formats numbers and spans of time for sentences and tables."""

from math import floor, log10

import numpy as np

TIME_UNITS = (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000), ("second", 1_000))
_DIGITS = 3
UNDEFINED = "\N{EN DASH}"


def number(value: float | None) -> str:
    """Returns three significant digits, or all the digits before the point."""
    if value is None:
        return UNDEFINED
    if not 1e-6 <= abs(value) < 1e15:
        return f"{value:.{_DIGITS}g}"
    return f"{value:,.{max(_DIGITS - 1 - floor(log10(abs(value))), 0)}f}"


def score(value: float | None) -> str:
    """Formats a figure such as an AUC or a log loss."""
    return UNDEFINED if value is None else f"{value:.{4 if 0 < value < 0.01 else 3}f}"


def percent(share: float | None) -> str:
    """A share that is neither none nor all is never rounded to 0% or 100%."""
    if share is None:
        return UNDEFINED
    margin = round(min(share, 1 - share), 12)
    if margin <= 0:
        return f"{share:.0%}"
    return f"{share:.{min(max(-1 - floor(log10(margin)), 1), 6)}%}"


def count(value: float) -> str:
    """A weighted count may have a fraction."""
    return f"{value:,.0f}" if value >= 100 or abs(value - round(value)) < 1e-6 else number(value)


def plural(amount: float, noun: str) -> str:
    return f"{count(amount)} {noun}{'s' * (amount != 1)}"


def span(milliseconds: int) -> str:
    return plural(*_in_unit(milliseconds))


def span_option(milliseconds: int) -> str:
    """Returns a span as a job file has it, such as 30d."""
    amount, unit = _in_unit(milliseconds)
    return f"{amount:.10g}{unit[0]}"


def period(span_ms: tuple[int, int]) -> str:
    """Returns the first and the last day of a span of time, or its one day."""
    days = np.datetime_as_string(np.array(span_ms, "datetime64[ms]"), "D").tolist()
    return " to ".join(dict.fromkeys(days))


def joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _in_unit(milliseconds: int) -> tuple[float, str]:
    whole = (unit for unit in TIME_UNITS if milliseconds and not milliseconds % unit[1])
    name, length = next(whole, TIME_UNITS[-1])
    return milliseconds / length, name
