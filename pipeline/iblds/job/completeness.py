"""Finds the spans of time in which a job's labels are incomplete. It does no I/O.

A default label is an inference from silence, so it is valid only while labels are flowing. The
monitor reads arrivals in the order of time and never looks ahead. The relay and the backtest both
use it.
"""

from collections.abc import Iterable
from math import exp
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from iblds.job.label_flow import (
    MEAN_INTERVALS,
    EventClock,
    Intervals,
    Times,
    affected_events,
    count_due_after,
    sample_delay,
)
from iblds.job.policy import Gap, GapCause

NO_EVENT = -(2**62)
"""In place of the event time of a label that matches no event."""
DOUBTFUL = 1 / 8
"""A silence is doubtful from this share of a gap's length: a steady feed then lacks two labels."""

Holds: TypeAlias = dict[int, tuple[int, int]]
"""By the time of the last label before a doubtful silence, the span in which no wait ends."""

_MEMORY_PAUSES, _LATENESS_LABELS = 100, 100
_ENOUGH_LABELS, _LABELS_TO_RESUME = 20, 5
_RARELY_LATE = 0.05
# Until the feed's rate is known, this many events with no label are a gap although no wait ends.
_EVENTS_WITHOUT_RATE = 1_000
_MAX_CATCH_UP_MS, _CAUGHT_UP_SHARE = 3_600_000, 0.7
# Where the events have paused too, as on a holiday, a backlog of labels is given less time.
_MAX_CATCH_UP_AFTER_PAUSE_MS = 20_000
# A model that expects no label at all must not hide an outage for ever.
_MAX_RATE_DROP = 100


class Arrivals(NamedTuple):
    """The events and labels that the monitor reads, in any order."""

    event_ms: Times
    events_per_time: float
    """How many of the job's events each time stands for, where the times are a sample."""
    label_ms: Times
    """The time of each label that is not the default label."""
    label_event_ms: Times
    """The time of each of those labels' events, or `NO_EVENT`."""


class OpenGap(msgspec.Struct, array_like=True):
    """A span with no usable labels, after which the feed has not yet proved that it is back."""

    cause: GapCause
    start_ms: int
    start_events: float
    noticed_ms: int | None = None
    end_ms: int | None = None
    """The time of the first label after the gap."""
    end_events: float = 0
    labels_since: int = 0
    backlog_ms: int = NO_EVENT
    """The time of the last label that the gap has delayed beyond its wait."""


class Overdue(NamedTuple):
    """A silence in which a relay has found the labels to be overdue."""

    noticed_ms: int
    """A label up to this time that comes later shows that the labels were only delayed."""
    share: float
    """The share of the silent feed that the monitor reads."""


class CompletenessMonitor(msgspec.Struct, array_like=True):
    """Follows the flow of one job's labels up to `until_ms`. Its fields are its checkpoint."""

    until_ms: int = NO_EVENT
    events: float = 0
    labels: int = 0
    """How many labels came in time."""
    first_label_ms: int = 0
    last_label_ms: int = 0
    last_label_events: float = 0
    interval_count: float = 0
    in_time: Intervals = msgspec.field(default_factory=Intervals)
    in_events: Intervals = msgspec.field(default_factory=Intervals)
    delays_ms: list[int] = []
    """A sample of the labels' delays, in which recent ones are likelier."""
    matched_labels: int = 0
    unmatched_labels: int = 0
    late_share: float = 0
    knows_rate: bool = False
    is_silence_accepted: bool = False
    open_gap: OpenGap | None = None
    closed_gaps: list[Gap] = []
    overdue: dict[int, Overdue] = {}
    """By the time of the last label before the silence."""
    expected_events_per_label: float = 0
    """A job that blocks sets this from its model, since its labels may become rarer at once."""

    @property
    def missing(self) -> Gap | None:
        """The gap that is open now."""
        if (gap := self.open_gap) and gap.noticed_ms is not None:
            return Gap(gap.cause, gap.start_ms, gap.noticed_ms)
        return None

    @property
    def gaps(self) -> list[Gap]:
        return [*self.closed_gaps, *filter(None, [self.missing])]

    @property
    def complete_until_ms(self) -> int:
        """The time of the newest event whose label would have come by the time of the last one."""
        return self.last_label_ms - max(self.delays_ms, default=0)

    @property
    def is_paused(self) -> bool:
        """Whether the open gap is a silence in which the events have stopped too."""
        return bool(self.open_gap and self._is_pause(self.open_gap, self.events))

    def is_long_silence(self, since_ms: int, share: float = 1) -> bool:
        """Tells whether a feed that has been silent since then is beyond chance, by time alone."""
        return self.until_ms - since_ms > self._longest_silence(share)[0]

    def suspicion(self, since_ms: int, event_ms: Times, weight: float, share: float = 1) -> float:
        """Rates a lack of labels for these events after `since_ms`. Above 1 is beyond chance."""
        events = weight * count_due_after(since_ms, event_ms, self.delays_ms)
        return events / max(self._longest_silence(share)[1], 1)

    def gaps_for_lost(self, spans: Iterable[tuple[int, int]], wait_ms: int) -> list[Gap]:
        """Returns the gaps for spans in which labels are known to have been deleted."""
        delays = self.delays_ms if self.knows_rate else [0, wait_ms]
        return [
            Gap("lost_records", start, start, start, (start - max(delays), end - 1 - min(delays)))
            for start, end in spans
        ]

    def forget_gaps_before(self, time_ms: int) -> None:
        self.closed_gaps = [gap for gap in self.closed_gaps if (gap.resumed_ms or 0) >= time_ms]
        oldest_ms = min(time_ms, self.open_gap.start_ms if self.open_gap else self.last_label_ms)
        self.overdue = {
            start: overdue for start, overdue in self.overdue.items() if start >= oldest_ms
        }

    def advance(self, arrivals: Arrivals, wait_ms: int, until_ms: int) -> Holds:
        """Reads the arrivals that lie after those read so far, up to `until_ms`."""
        holds: Holds = {}
        if until_ms <= self.until_ms:
            return holds
        times, weight, label_ms, label_event_ms = arrivals
        times = np.sort(times[(times > self.until_ms) & (times <= until_ms)])
        if not self.events and len(times):
            self.last_label_ms = int(times[0])
            if not self.is_silence_accepted:
                self.open_gap = OpenGap("no_labels", self.last_label_ms, 0)
        is_new = (label_ms > self.until_ms) & (label_ms <= until_ms)
        label_ms, label_event_ms = label_ms[is_new], label_event_ms[is_new]
        order = np.lexsort((label_event_ms, label_ms))
        label_ms, label_event_ms = label_ms[order], label_event_ms[order]
        clock = EventClock(times, weight, self.events, self.until_ms)
        counts = clock.events_until(label_ms).tolist()
        for now, event_ms, events in zip(
            label_ms.tolist(), label_event_ms.tolist(), counts, strict=True
        ):
            if events:
                self._pass_time(now, events, clock, wait_ms, holds)
                self._read_label(now, event_ms, events, wait_ms, holds)
        self.until_ms, self.events = until_ms, self.events + weight * len(times)
        self._pass_time(until_ms, self.events, clock, wait_ms, holds)
        return holds

    def accepting_silence(self) -> "CompletenessMonitor":
        """Returns a monitor that has no open gap, and finds none until it knows the rate again."""
        return CompletenessMonitor(
            self.until_ms, self.events, is_silence_accepted=True, closed_gaps=self.closed_gaps
        )

    def scale_labels(self, factor: float) -> None:
        """Prepares for a sample that holds `factor` times as many of the labels as before."""
        self.interval_count *= factor
        self.in_time.recent_mean /= factor
        self.in_events.recent_mean /= factor

    def _longest_silence(self, share: float) -> tuple[float, float]:
        """Returns the milliseconds and the events that a silence must both exceed to be a gap.

        The limit in events allows for a holiday, and the limit in time for a burst of events.
        """
        if self.knows_rate:
            count = self.interval_count
            mean = min(
                self.expected_events_per_label, _MAX_RATE_DROP * self.in_events.total / count
            )
            return (
                self.in_time.longest_by_chance(count, share),
                max(self.in_events.longest_by_chance(count, share), MEAN_INTERVALS * mean * share),
            )
        if self.is_silence_accepted:
            return 0, float("inf")
        return 0, max(_EVENTS_WITHOUT_RATE, self._events_by_chance)

    @property
    def _events_by_chance(self) -> float:
        """The most events that bring no label by chance, going by the few labels so far."""
        return MEAN_INTERVALS * max(self.last_label_events / max(self.labels, 1), 1)

    def _is_pause(self, gap: OpenGap, events: float) -> bool:
        if gap.start_ms not in self.overdue:
            return False
        count = (events if gap.end_ms is None else gap.end_events) - gap.start_events
        return count <= self._longest_silence(self.overdue[gap.start_ms].share)[1]

    def _pass_time(
        self, now: int, events: float, clock: EventClock, wait_ms: int, holds: Holds
    ) -> None:
        """Closes the gap if the labels are back, and opens one if they have been silent."""
        if (gap := self.open_gap) and gap.end_ms is not None and self.knows_rate:
            is_pause = self._is_pause(gap, events)
            max_catch_up_ms = _MAX_CATCH_UP_AFTER_PAUSE_MS if is_pause else _MAX_CATCH_UP_MS
            catch_up_ms = min((gap.end_ms - gap.start_ms) // 10, max_catch_up_ms)
            resumed_ms = max(max(gap.end_ms, gap.backlog_ms) + catch_up_ms, self.last_label_ms)
            if (is_pause or gap.labels_since >= _LABELS_TO_RESUME) and now > resumed_ms:
                self._close(gap, gap.end_ms, resumed_ms)
        max_ms, max_events = self._longest_silence(1)
        last_ms, silent_events = self.last_label_ms, events - self.last_label_events

        def passed_at(limit_ms: float, limit_events: float) -> int | None:
            """Returns when the silence exceeded both limits, if it has."""
            if now - last_ms <= limit_ms or silent_events <= limit_events:
                return None
            by_events_ms = clock.time_of(self.last_label_events + limit_events)
            return min(max(last_ms + int(limit_ms), by_events_ms), now)

        limits = [(max_ms, max_events)]
        if overdue := self.overdue.get(last_ms):
            limits = [(min(overdue.noticed_ms - last_ms - 1, max_ms), -1)]
        if not self.knows_rate:
            limits.append((self._safe_silence_ms(wait_ms), self._events_by_chance))
        elif not self.missing and silent_events > DOUBTFUL * max_events:
            doubtful_ms = max(DOUBTFUL * max_ms, self._safe_silence_ms(wait_ms))
            if (held_ms := passed_at(doubtful_ms, DOUBTFUL * max_events)) is not None:
                holds[last_ms] = holds.get(last_ms, (held_ms,))[0], now
        if times := [ms for limit in limits if (ms := passed_at(*limit)) is not None]:
            self._open("silence", min(times))

    def _safe_silence_ms(self, wait_ms: int) -> int:
        """Returns how long a silence lasts until a wait ends whose label could have been in it."""
        return wait_ms - max(self.delays_ms, default=0) - 1

    def _read_label(
        self, now: int, event_ms: int, events: float, wait_ms: int, holds: Holds
    ) -> None:
        if event_ms == NO_EVENT:
            self.unmatched_labels += 1
            if self.unmatched_labels >= _ENOUGH_LABELS and not self.labels:
                self._open("no_labels", now)
            return
        is_late, last_ms = now - event_ms > wait_ms, self.last_label_ms
        # Where labels are rarely late, a late one shows that a doubtful silence was an outage.
        is_stuck = is_late and event_ms + wait_ms >= last_ms and self.late_share < _RARELY_LATE
        if is_stuck and last_ms in holds:
            self._open("silence", now)
        gap = self.open_gap
        # So does one that ends a silence after the first few labels, before their rate was known.
        has_stopped = gap and gap.cause == "no_labels" and gap.end_ms is None and self.labels
        if gap and has_stopped and is_stuck:
            gap.cause = "silence"
        # A label that was stuck in an outage says nothing about the usual delay.
        if not (gap and gap.cause == "silence" and event_ms + wait_ms >= gap.start_ms):
            self.matched_labels += 1
            memory = min(self.matched_labels, _LATENESS_LABELS)
            self.late_share += (is_late - self.late_share) / memory
            if not is_late:
                sample_delay(self.delays_ms, now - event_ms, self.matched_labels)
        else:
            if is_late and event_ms <= (gap.end_ms or now):
                gap.backlog_ms = now
            is_late = False
        if not is_late:
            self._count_label(now, now - event_ms, events)
        if self.matched_labels >= _ENOUGH_LABELS and self.late_share > 0.5:
            self._open("late_labels", now)

    def _count_label(self, now: int, delay_ms: int, events: float) -> None:
        gap = self.open_gap
        # The intervals of a gap, and of the burst that may follow it, are not the usual ones.
        is_usual = not gap or not (self.knows_rate or gap.end_ms is None)
        # But while the rate is unknown, a pause that the label has spent waiting may be a batch's.
        is_usual |= not self.knows_rate and now - self.last_label_ms <= 2 * delay_ms
        if self.labels and is_usual:
            pause = self.in_time.usual_pause
            decay = exp((self.last_label_ms - now) / (_MEMORY_PAUSES * pause)) if pause else 1
            self.in_time.add(now - self.last_label_ms, decay)
            self.in_events.add(events - self.last_label_events, decay)
            self.interval_count = self.interval_count * decay + 1
        if gap:
            if gap.end_ms is None:
                gap.end_ms, gap.end_events = now, events
            gap.labels_since += 1
        if not self.labels:
            self.first_label_ms = now
        self.labels += 1
        self.last_label_ms, self.last_label_events = now, events
        if not self.knows_rate and self.interval_count >= _ENOUGH_LABELS:
            # One batch alone would look like a fast feed, but its labels' delays differ widely.
            spread_ms = max(self.delays_ms, default=0) - min(self.delays_ms, default=0)
            self.knows_rate = now - self.first_label_ms > spread_ms / 4

    def _open(self, cause: GapCause, noticed_ms: int) -> None:
        """Opens a gap, or continues the open one as if no label had come since."""
        if self.is_silence_accepted and not self.knows_rate:
            return
        gap = self.open_gap or OpenGap(cause, self.last_label_ms, self.last_label_events)
        gap.end_ms, gap.labels_since, self.open_gap = None, 0, gap
        if gap.noticed_ms is None:
            gap.noticed_ms = noticed_ms
        if cause == "late_labels":
            gap.cause = cause

    def _close(self, gap: OpenGap, end_ms: int, resumed_ms: int) -> None:
        overdue = self.overdue.get(gap.start_ms)
        max_ms, max_events = self._longest_silence(overdue.share if overdue else 1)
        events = gap.end_events - gap.start_events
        length_ms = silent_ms = end_ms - gap.start_ms
        if not gap.start_events:  # the labels of the very first events take their time to come
            silent_ms -= max(self.delays_ms, default=0)
        is_beyond_chance = silent_ms > max_ms and events * silent_ms > max_events * length_ms
        expected = events * self.interval_count / max(self.in_events.total, 1)
        has_caught_up = gap.cause == "silence" and gap.labels_since >= _CAUGHT_UP_SHARE * expected
        left_out = None
        if is_beyond_chance and not has_caught_up:
            left_out = affected_events(gap.start_ms, end_ms, self.delays_ms)
        if left_out or gap.noticed_ms is not None:
            noticed_ms = resumed_ms if gap.noticed_ms is None else gap.noticed_ms
            self.closed_gaps.append(Gap(gap.cause, gap.start_ms, noticed_ms, resumed_ms, left_out))
        self.open_gap = None
