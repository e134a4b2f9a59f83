"""Measures how late each label is, in examples, from the times in a stream's log."""

from bisect import bisect_right

from iblds.core.events import Example
from iblds.features.encoding.entity_ids import LONG_LAG


class LagMeter:
    """Measures an example's lag: how many labels arrived between its query and its own label."""

    def __init__(self, label_times_ms: list[int]) -> None:
        self._label_times_ms = label_times_ms
        """The times in ascending order."""

    def lag_of(self, example: Example) -> int:
        """Returns how many labels came between the example's query and its own label."""
        if example.time_ms is None or example.labelled_ms is None:
            return 0
        return min(
            len(self._label_times_ms) - bisect_right(self._label_times_ms, example.time_ms),
            LONG_LAG,
        )

    def add(self, example: Example) -> None:
        if example.labelled_ms is not None:
            self._label_times_ms.append(max([example.labelled_ms, *self._label_times_ms[-1:]]))
            if len(self._label_times_ms) >= 2 * LONG_LAG:
                del self._label_times_ms[:LONG_LAG]

    def state(self) -> list[int]:
        return self._label_times_ms[-LONG_LAG:]
