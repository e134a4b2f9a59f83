"""Converts the timestamp of an event with no time field to the clock of the other events.

Such an event waits by its record's timestamp. The other events' times may be far behind their
timestamps, in a replay or with a local time, so that timestamp must not move their clock.
"""

from collections.abc import Iterable
from typing import NamedTuple

from iblds_consumers.relay.join.bounds import NEVER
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
        clocks = [cls(part.newest, part.lag_ms, part.timed_stamp) for part in partitions]
        timed_stamp = max((clock.timed_stamp for clock in clocks), default=NEVER)
        return max(clocks, default=cls())._replace(timed_stamp=timed_stamp)

    def time_at(self, timestamp: int) -> int:
        if self.lag_ms >= _MIN_LAG_MS:
            return timestamp - self.lag_ms
        is_in_replay = self.newest + _MIN_LAG_MS < timestamp < self.timed_stamp + _MAX_PAUSE_MS
        return self.newest if is_in_replay else timestamp
