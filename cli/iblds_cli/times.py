"""Parses the times that commands take, and formats those that they print."""

from datetime import timedelta

from iblds.core.times import EPOCH, now, parse_duration_seconds, parse_time
from iblds.errors import SettingsError, quoted


def parse_time_ms(option: str, text: str) -> int:
    """Parses an ISO time, `now` or a duration before now into milliseconds since 1970."""
    text = text.strip()
    if text == "now":
        return now()
    if text[-1:].isalpha() and (seconds := parse_duration_seconds(text)) is not None:
        return round(max(now() - seconds * 1_000, 0))
    # A bare number is more often a duration without its unit than a time in 1970.
    if (moment := parse_time(text)) and moment.year > 1980:
        return (moment - EPOCH) // timedelta(milliseconds=1)
    raise SettingsError(
        f"{option} takes a time such as 2026-03-01T14:30Z, or a duration before now such as 2h, "
        f"not {quoted(text)}"
    )


def format_time(time_ms: int) -> str:
    """Formats milliseconds since 1970 as an ISO time in UTC."""
    moment = EPOCH + timedelta(milliseconds=time_ms)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
