"""Splits a backtest into calendar periods, and keeps each learner's figures for each period."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from iblds.metrics.scores import Scores
from iblds.metrics.statistics import Statistics

_MAX_PERIODS = 24
# A period's name, its NumPy unit, and how many of that unit it lasts. The shortest that fits wins.
_LENGTHS = (
    ("minute", "m", 1),
    ("10 minutes", "m", 10),
    ("hour", "h", 1),
    ("6 hours", "h", 6),
    ("day", "D", 1),
    ("week", "D", 7),
    ("month", "M", 1),
    ("quarter", "M", 3),
    ("year", "Y", 1),
    ("decade", "Y", 10),
    ("millennium", "Y", 1_000),
)
# 1 January 1970 was a Thursday, and weeks start on Monday.
_DAYS_SINCE_MONDAY = 3
_STATISTICS = (
    "examples",
    "accuracy",
    "log_loss",
    "detection",
    "caught_value",
    "errors",
    "quantiles",
)


class Periods:
    """At most 24 periods of equal calendar length, in UTC, that cover all events."""

    def __init__(self, start_ms: int, last_ms: int) -> None:
        for name, unit, length in _LENGTHS:
            shift = _DAYS_SINCE_MONDAY * (name == "week")
            moments = np.array([start_ms, last_ms], "datetime64[ms]").astype(f"datetime64[{unit}]")
            first, last = (moments.astype(np.int64) + shift) // length
            if last - first < _MAX_PERIODS:
                break
        starts = (np.arange(first, last + 1) * length - shift).astype(f"datetime64[{unit}]")
        self.name = name
        self._labels = np.datetime_as_string(starts, "m" if unit == "h" else unit).tolist()  # type: ignore[call-overload]
        self.boundaries: list[int] = starts[1:].astype("datetime64[ms]").astype(np.int64).tolist()
        self._events: Counter[int] = Counter()
        self._statistics: dict[tuple[str, int], Statistics] = defaultdict(
            lambda: Statistics(only=_STATISTICS)
        )

    def add_events(self, time_ms: int, count: int) -> int:
        """Counts a batch of events that starts at this time, and returns its period."""
        period = int(np.searchsorted(self.boundaries, time_ms, "right"))
        self._events[period] += count
        return period

    def add_scores(self, learner: str, period: int, scores: Scores) -> None:
        self._statistics[learner, period].update(scores)

    def summaries(self, learner: str) -> list[dict[str, Any]]:
        """Returns the learner's figures for each period that has events."""
        summaries = []
        for period, events in sorted(self._events.items()):
            figures = self._statistics[learner, period].summary()
            figures.pop("recent", None)
            summaries.append({"start": self._labels[period], "events": events, **figures})
        return summaries
