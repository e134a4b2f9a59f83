"""Keeps an event with no usable time from moving the clock of the events that have one.

Such an event has its record's timestamp, and waits by that. But the others may be far behind their
timestamps, in a replay or with a local time.
"""

from collections.abc import Iterable
from typing import NamedTuple

from iblds_consumers.relay.join.matching import NEVER
from iblds_consumers.relay.join.progress import SourceProgress

# A smaller lag may be a delay in transit. A replay is over once it has paused for this long.
_MIN_LAG_MS, _MAX_PAUSE_MS = 1_800_000, 300_000


class SourceClock(NamedTuple):
    """Converts a record's timestamp to the time of the events that were written along with it."""

    newest: int = NEVER
    lag_ms: int = 0
    timed_stamp: int = NEVER

    @classmethod
    def of(cls, partitions: Iterable[SourceProgress]) -> "SourceClock":
        clocks = [cls(own.newest, own.lag_ms, own.timed_stamp) for own in partitions]
        timed_stamp = max((clock.timed_stamp for clock in clocks), default=NEVER)
        return max(clocks, default=cls())._replace(timed_stamp=timed_stamp)

    def time_at(self, timestamp: int) -> int:
        if self.lag_ms >= _MIN_LAG_MS:
            return timestamp - self.lag_ms
        is_in_replay = self.newest + _MIN_LAG_MS < timestamp < self.timed_stamp + _MAX_PAUSE_MS
        return self.newest if is_in_replay else timestamp
