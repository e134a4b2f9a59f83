"""The statistics by which the completeness monitor judges the flow of a job's labels."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.int64]

# A steady feed is silent for 16 mean intervals about once in nine million labels.
MEAN_INTERVALS = 16
# A feed of batches may pause for this many of its usual pauses, which allows for a weekend.
_USUAL_PAUSES = 4
_RECENT_LABELS = 4
_DELAYS_KEPT, _DELAY_MEMORY = 128, 500
# An event was likely to get its label in a gap that holds over this share of its chance of one.
_LIKELY_SHARE = 0.05


class Intervals(msgspec.Struct, array_like=True):
    """Fading sums over the intervals between labels, measured in time or in events."""

    total: float = 0
    squares: float = 0
    recent_mean: float = 0

    @property
    def usual_pause(self) -> float:
        """The length of the interval in which a random moment lies. Bursts do not shorten it."""
        return self.squares / self.total if self.total else 0

    def add(self, length: float, decay: float) -> None:
        self.total = self.total * decay + length
        self.squares = self.squares * decay + length * length
        self.recent_mean += (length - self.recent_mean) / _RECENT_LABELS

    def longest_by_chance(self, count: float, share: float) -> float:
        """Returns the longest silence of a whole feed, of which these labels are a random share."""
        # The recent mean counts only when it is far longer, as after a true fall of the rate.
        mean = max(self.total / count, self.recent_mean / 2)
        # Sampling adds two mean intervals to the usual pause, and does not change that of batches.
        pause = self.usual_pause - 2 * (1 - share) * self.total / count
        return max(MEAN_INTERVALS * mean * share, _USUAL_PAUSES * pause)


def sample_delay(delays_ms: list[int], delay_ms: int, label_count: int) -> None:
    """Reservoir sampling that favours recent labels, with a fixed sequence as random numbers."""
    if len(delays_ms) < _DELAYS_KEPT:
        delays_ms.append(delay_ms)
        return
    draw = label_count * 2_654_435_761 % 2**32 / 2**32
    if (slot := int(draw * min(label_count, _DELAY_MEMORY))) < _DELAYS_KEPT:
        delays_ms[slot] = delay_ms


def count_due_after(time_ms: int, event_ms: Times, delays_ms: list[int]) -> float:
    """Counts the events, each by the chance that a label for it would come after `time_ms`."""
    delays = np.sort(delays_ms)
    later = len(delays) - delays.searchsorted(time_ms - event_ms, "right")
    return float(later.sum() / max(len(delays), 1))


def affected_events(start_ms: int, end_ms: int, delays_ms: list[int]) -> tuple[int, int] | None:
    """Returns the first and last time of the events whose labels could have fallen in a span.

    Returns None if no event was likely to get its label there.
    """
    delays = np.sort(np.array(delays_ms or [0], np.int64))
    # An event's share changes only where one of the delays puts its label on an edge of the span.
    times = np.concatenate([start_ms + 1 - delays, end_ms - 1 - delays])
    inside = delays.searchsorted(end_ms - times) - delays.searchsorted(start_ms - times, "right")
    if inside.max() <= _LIKELY_SHARE * len(delays):
        return None
    return int(times.min()), int(times.max())


class EventClock(NamedTuple):
    """Converts between a time and the number of events up to it."""

    times: Times
    weight: float
    events_before: float
    start_ms: int

    def events_until(self, times: Times) -> NDArray[np.float64]:
        return self.events_before + float(self.weight) * self.times.searchsorted(times, "right")

    def time_of(self, events: float) -> int:
        """Returns the time at which the count exceeded `events`."""
        if events < self.events_before or not len(self.times):
            return self.start_ms
        index = int((events - self.events_before) / self.weight)
        return int(self.times[min(index, len(self.times) - 1)])
