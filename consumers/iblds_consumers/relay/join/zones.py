"""Tracks how far behind UTC the local times of recent events are.

A time with no zone is read as UTC. In a topic with several zones, the eastern events would then
end the waits of the western ones. So the clock stays with the westernmost event that still waits.
"""

from collections.abc import Iterable
from typing import TypeAlias

from iblds.job.entries import EVENT, Entry

Zones: TypeAlias = dict[int, int]
"""For each lag behind UTC in milliseconds, the timestamp of the latest event that had it."""

_STEP_MS = 900_000
# A smaller lag is a delay in transit, and a larger one is a replay.
_MIN_LAG_MS, _MAX_LAG_MS = 1_800_000, 12 * 3_600_000


def note_zones(zones: Zones, entries: Iterable[Entry]) -> None:
    for _, kind, time, timestamp, _, _, _ in entries:
        lag_ms = (timestamp - time + _STEP_MS // 2) // _STEP_MS * _STEP_MS
        if kind == EVENT and _MIN_LAG_MS <= lag_ms <= _MAX_LAG_MS:
            zones[lag_ms] = max(timestamp, zones.get(lag_ms, 0))


def largest_lag_ms(zones: Iterable[tuple[int, int]], since_ms: int) -> int:
    """Returns the largest lag of an event after this timestamp, or 0."""
    return max((lag_ms for lag_ms, timestamp in zones if timestamp > since_ms), default=0)
