"""Holds the watermark back while a job's labels are incomplete.

A relay judges by its own partitions, which are a random sample of the ids. Each join's progress
stores the completeness monitor as of a time somewhat in the past. Each check advances a copy over
the newer events and labels, so labels that are sent later can still fill a gap.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from iblds.job.completeness import DOUBTFUL, Arrivals, CompletenessMonitor, Overdue
from iblds.job.label_flow import Times
from iblds.job.policy import Gap
from iblds.storage.formats import Format
from iblds_consumers.relay.join.bounds import NEVER, JoinBounds
from iblds_consumers.relay.join.label_chance import Blocking, advance_monitor
from iblds_consumers.relay.join.partition import Join, margin_ms
from iblds_consumers.relay.join.watermarks import GRACE_MS, Barrier

# A large check is repeated less often: the next one waits 1 ms for this many events, or labels.
_EVENTS_PER_MS, _LABELS_PER_MS = 200, 10


class AcceptedSilence(NamedTuple):
    """An operator's statement that the labels which are missing at this time do not exist."""

    time_ms: int


ACCEPTANCE_FORMAT = Format("accepted silence", b"racc", AcceptedSilence)


class CompletenessGuard:
    """Checks the labels before each step of a relay's joins, and limits the step's watermark."""

    def __init__(self, wait_ms: int, partition_count: int) -> None:
        self._wait_ms, self._partition_count = wait_ms, partition_count
        self._max_watermark = self._next_check_ms = NEVER
        self._checked: set[Join] = set()
        self._blocking: Blocking | None = None
        self._watermark = self._watermark_moved_ms = NEVER

    def limit(
        self, bounds: Mapping[Join, JoinBounds], barrier: Barrier, accepted_ms: int
    ) -> dict[Join, JoinBounds]:
        """Returns the idle joins' next bounds, and records the gaps in their progress."""
        watermark = max((step.watermark for step in bounds.values()), default=NEVER)
        if watermark != self._watermark:
            self._watermark, self._watermark_moved_ms = watermark, barrier.time
        is_due = barrier.time >= self._next_check_ms or self._checked != bounds.keys()
        if watermark > NEVER and is_due:
            self._check(bounds, watermark, barrier, accepted_ms)
            self._checked = set(bounds)
        watermark = min(watermark, self._max_watermark)
        return {join: step._replace(watermark=watermark) for join, step in bounds.items()}

    def _check(
        self, bounds: Mapping[Join, JoinBounds], watermark: int, barrier: Barrier, accepted_ms: int
    ) -> None:
        self._blocking = Blocking.of([join.progress.label_chance for join in bounds])
        stored = self._stored_monitor(list(bounds))
        arrivals = self._arrivals(bounds, stored.until_ms)
        monitor = self._advanced(stored, arrivals, watermark)
        if share := self._share_of_overdue_feed(monitor, bounds, barrier.labels.newest):
            stored.overdue[monitor.last_label_ms] = Overdue(monitor.until_ms, share)
            monitor = self._advanced(stored, arrivals, watermark)
        if monitor.missing and any(join.progress.accepted_ms < accepted_ms for join in bounds):
            stored = monitor = monitor.accepting_silence()

        gaps, missing = self._gaps(monitor, bounds, barrier), monitor.missing
        allowed = min(watermark, self._highest_watermark(monitor, bounds, barrier.time))
        held_ms = barrier.time if missing else max(join.progress.held_ms for join in bounds)
        if not missing and barrier.time < held_ms + GRACE_MS and any(gap.left_out for gap in gaps):
            allowed = NEVER  # a producer that is back may send its backlog after its newest labels
        final_ms = self._final_until(monitor, gaps, allowed)
        advance_monitor(stored, arrivals, self._wait_ms, final_ms, self._blocking)
        stored.forget_gaps_before(stored.until_ms - self._wait_ms)

        for join in bounds:
            progress = join.progress
            progress.monitor, progress.monitored_partitions = stored, len(bounds)
            progress.gaps, progress.accepted_ms, progress.held_ms = gaps, accepted_ms, held_ms
            # A silence at a known rate is reported at once, and other gaps once they delay a wait.
            progress.missing_labels = missing if monitor.knows_rate or allowed < watermark else None
        self._max_watermark = allowed
        self._next_check_ms = barrier.time + min(_cost_ms(arrivals), self._wait_ms // 20)

    def _advanced(
        self, stored: CompletenessMonitor, arrivals: Arrivals, watermark: int
    ) -> CompletenessMonitor:
        monitor, until_ms = deepcopy(stored), watermark + self._wait_ms
        advance_monitor(monitor, arrivals, self._wait_ms, until_ms, self._blocking)
        return monitor

    def _share_of_overdue_feed(
        self, monitor: CompletenessMonitor, bounds: Mapping[Join, JoinBounds], newest_label_ms: int
    ) -> float | None:
        """Returns this relay's share of a feed whose labels are overdue, or None if they are not.

        A relay knows more than its monitor: that labels are still due while the events pause too,
        and that no other relay has read a label either.
        """
        if not monitor.knows_rate or monitor.missing:
            return None
        weight, last_ms = self._partition_count / len(bounds), monitor.last_label_ms
        for since_ms, share in ((max(newest_label_ms, last_ms), 1 / weight), (last_ms, 1)):
            if monitor.is_long_silence(since_ms, share):
                times = self._event_times(bounds, monitor.complete_until_ms)
                # The monitor has not read the labels of later events, as after a pause.
                times = times[times <= monitor.until_ms]
                if monitor.suspicion(since_ms, times, weight, share) > 1:
                    return share
        return None

    def _highest_watermark(
        self, monitor: CompletenessMonitor, bounds: Mapping[Join, JoinBounds], now_ms: int
    ) -> int:
        complete_ms, last_ms = monitor.complete_until_ms, monitor.last_label_ms
        # The monitor's clock stops when the events stop, so the idle time is added to the silence.
        watermark, idle_ms = self._watermark, now_ms - self._watermark_moved_ms
        if gap := monitor.missing:
            # Where the events have stopped too, only the last of them wait for the labels.
            held_ms = max(monitor.delays_ms, default=0) if monitor.is_paused else self._wait_ms
            return gap.start_ms - held_ms
        # A short wait could end before its gap is detected. So the watermark is also held during a
        # silence that is suspicious, but not yet a gap.
        if (
            monitor.knows_rate
            and watermark > complete_ms
            and not monitor.is_long_silence(last_ms - idle_ms)
        ):
            times = self._event_times(bounds, complete_ms)
            weight = self._partition_count / len(bounds)
            if monitor.suspicion(last_ms, times[times <= watermark], weight) > DOUBTFUL:
                return complete_ms
        return watermark

    def _gaps(
        self, monitor: CompletenessMonitor, bounds: Mapping[Join, JoinBounds], barrier: Barrier
    ) -> list[Gap]:
        # Unlike a backtest, a relay can apply a gap to every event that still waits.
        gaps = [gap._replace(noticed_ms=gap.start_ms) for gap in monitor.gaps]
        gaps += monitor.gaps_for_lost(barrier.labels.lost, self._wait_ms)
        oldest = min(join.progress.done.watermark for join in bounds) - margin_ms(self._wait_ms)
        return [gap for gap in gaps if _can_affect(gap, oldest)]

    def _event_times(self, bounds: Mapping[Join, JoinBounds], after_ms: int) -> Times:
        times = [join.store.event_times(step.visible, after_ms) for join, step in bounds.items()]
        return np.concatenate(times)

    def _stored_monitor(self, joins: list[Join]) -> CompletenessMonitor:
        newest = max((join.progress for join in joins), key=lambda kept: kept.monitor.until_ms)
        monitor = deepcopy(newest.monitor)
        monitor.scale_labels(len(joins) / (newest.monitored_partitions or len(joins)))
        return monitor

    def _arrivals(self, bounds: Mapping[Join, JoinBounds], after_ms: int) -> Arrivals:
        labels = [join.arrivals.read(step.visible, after_ms) for join, step in bounds.items()]
        label_ms, label_event_ms = map(np.concatenate, zip(*labels, strict=True))
        weight = self._partition_count / len(bounds)
        return Arrivals(self._event_times(bounds, after_ms), weight, label_ms, label_event_ms)

    def _final_until(self, monitor: CompletenessMonitor, gaps: list[Gap], watermark: int) -> int:
        """Returns the time up to which the labels count as final: a quarter of the wait ago."""
        undecided = [
            gap.start_ms
            for gap in gaps
            if gap.cause != "lost_records" and gap.left_out and gap.left_out[1] > watermark
        ]
        if monitor.knows_rate:
            undecided.append(monitor.last_label_ms)
        elif not monitor.is_silence_accepted:  # the first labels may yet be sent for waiting events
            undecided.append(max(monitor.last_label_ms, watermark))
        return min([watermark + self._wait_ms * 3 // 4, *undecided])


def _cost_ms(arrivals: Arrivals) -> int:
    return len(arrivals.event_ms) // _EVENTS_PER_MS + len(arrivals.label_ms) // _LABELS_PER_MS


def _can_affect(gap: Gap, event_ms: int) -> bool:
    """Tells whether a gap matters to any event from this time on."""
    return gap.resumed_ms is None or max([gap.resumed_ms, *(gap.left_out or ())]) >= event_ms
