"""Counts how long after its event each label came."""

from bisect import bisect_left
from collections import Counter

_SECOND, _MINUTE, _HOUR, _DAY = 1_000, 60_000, 3_600_000, 86_400_000
# Delays are rounded up to these spans, so the count is exact at each `after` that a user may write.
_EDGES = [
    *range(0, 2 * _MINUTE, _SECOND),
    *range(2 * _MINUTE, 2 * _HOUR, _MINUTE),
    *range(2 * _HOUR, 2 * _DAY, _HOUR),
    *range(2 * _DAY, 3_651 * _DAY, _DAY),
]


class LabelDelays:
    """A histogram of the delay of each event's first label, whether or not it came in time."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self.late = 0
        """How many came after their event's wait."""

    def add(self, delay_ms: int, is_in_time: bool) -> None:
        self._counts[_EDGES[bisect_left(_EDGES, min(delay_ms, _EDGES[-1]))]] += 1
        self.late += not is_in_time

    @property
    def count(self) -> int:
        return self._counts.total()

    def shares(self) -> dict[int, float]:
        """Returns, by ascending span in milliseconds, the share of the labels that had come."""
        shares, arrived, count = {}, 0, self.count
        for span_ms in sorted(self._counts):
            arrived += self._counts[span_ms]
            shares[span_ms] = arrived / count
        return shares

    def span_for(self, share: float) -> int:
        """Returns the shortest round span in which this share of the labels came."""
        return next(span_ms for span_ms, arrived in self.shares().items() if arrived >= share)
