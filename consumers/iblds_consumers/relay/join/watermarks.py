"""Computes the watermark, which ends the events' waits once all on-time labels have been read."""

from collections import deque
from collections.abc import Collection, Mapping
from typing import NamedTuple

from iblds.job.entries import number_at
from iblds_consumers.relay.join.bounds import NEVER, JoinBounds
from iblds_consumers.relay.join.partition import Join
from iblds_consumers.relay.join.zones import largest_lag_ms

# A topic without a new record for this long is idle, and no longer holds the watermark back.
IDLE_MS = 5_000
# An event and a label that are sent together may reach their topics this far apart.
BARRIER_INTERVAL_SECONDS = 1.0
# However old an event is, it waits this long after it was read, since a backfill of events may be
# followed by their labels. Only the history at a job's first start does not.
GRACE_MS = 20_000


class TopicPosition(NamedTuple):
    """The number of records in the events or labels topics, and the newest time among them."""

    records: int = 0
    newest: int = NEVER
    lag_ms: int = 0
    """How far the events' time is behind the wall clock, as with a local time read as UTC."""
    lost: tuple[tuple[int, int], ...] = ()
    """The spans of time in which labels were deleted before they were read."""
    zones: tuple[tuple[int, int], ...] = ()
    """The items of the partitions' `Zones`."""


class Barrier(NamedTuple):
    """A point up to which the relays have read all of the user's topics.

    Every record that those topics held at `time` is in the pending topic, before the offsets
    `ends`.
    """

    time: int
    ends: Mapping[int, int]
    events: TopicPosition
    labels: TopicPosition


class WatermarkGenerator:
    """Turns each barrier into the next bounds of the joins.

    While events flow, the watermark follows event time, so old events can be replayed at any speed.
    When the topics are idle, it follows the wall clock.
    """

    def __init__(self, wait_ms: int) -> None:
        self._wait_ms = wait_ms
        self._previous: Barrier | None = None
        self._unsettled: deque[tuple[int, Barrier]] = deque()
        """The time at which the entries before a barrier have waited enough, and the barrier."""
        self._settled: Mapping[int, int] = {}
        self._newest_settled = NEVER
        self._watermark = self._events_changed_ms = self._labels_changed_ms = NEVER
        self.clock_ms = NEVER
        """The time that the events had reached at the last barrier."""

    def next_bounds(self, barrier: Barrier, joins: Collection[Join]) -> dict[int, JoinBounds]:
        """Returns the next bounds for each pending partition.

        The watermark trails by one barrier, so that on-time labels are read first.
        """
        previous, watermark = self._previous, self._watermark
        if previous is None or barrier.events.records != previous.events.records:
            self._events_changed_ms = barrier.time
        if previous is None or barrier.labels.records != previous.labels.records:
            self._labels_changed_ms = barrier.time
        self.clock_ms = self._stream_time(barrier)
        self._watermark = max(self.clock_ms - self._wait_ms, NEVER)
        self._previous = barrier
        is_held = False
        if lag_ms := largest_lag_ms(barrier.events.zones, barrier.time - self._wait_ms):
            limit = barrier.time - lag_ms - self._wait_ms
            watermark = min(watermark, limit)
            # A watermark cannot go back, so the first events of a new zone stay unsettled instead.
            is_held = lag_ms >= self._wait_ms and any(
                join.progress.done.watermark > limit for join in joins
            )
        while not is_held and self._unsettled and self._unsettled[0][0] <= barrier.time:
            _, settled = self._unsettled.popleft()
            self._settled, self._newest_settled = settled.ends, settled.events.newest
        grace_ms = min(self._wait_ms, GRACE_MS)
        if previous is None:
            ends = {join.store: end for join in joins if (end := join.progress.done.settled)}
            if ends:
                self._newest_settled = max(store.newest_event(end) for store, end in ends.items())
            else:
                grace_ms = 0
        self._unsettled.append((barrier.time + grace_ms, barrier))
        # The watermark never passes the newest settled event. Otherwise a later replay's events
        # would not wait, and a gap in the labels would be forgotten before its events are settled.
        watermark = min(watermark, self._newest_settled)
        return {
            partition: JoinBounds(
                number_at(end), number_at(self._settled.get(partition, 0)), watermark
            )
            for partition, end in barrier.ends.items()
        }

    def _stream_time(self, barrier: Barrier) -> int:
        wall_ms = barrier.time - barrier.events.lag_ms
        if barrier.time - self._events_changed_ms < IDLE_MS:
            return barrier.events.newest
        if barrier.time - self._labels_changed_ms < IDLE_MS:
            return max(barrier.events.newest, min(barrier.labels.newest, wall_ms))
        return wall_ms
