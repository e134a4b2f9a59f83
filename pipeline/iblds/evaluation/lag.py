"""How late labels are, in examples, told from the times in a stream's log."""

from bisect import bisect_right

from iblds.core.events import Example

# No learner tells longer lags apart.
_MOST = 2_000


class LagMeter:
    def __init__(self, labelled: list[int]) -> None:
        self._labelled = labelled
        """When the latest labels became known. None is earlier than the one before it."""

    def lag_of(self, example: Example) -> int:
        """The labels that came between its query and its own label."""
        if example.time_ms is None or example.labelled_ms is None:
            return 0
        return min(len(self._labelled) - bisect_right(self._labelled, example.time_ms), _MOST)

    def add(self, example: Example) -> None:
        if example.labelled_ms is not None:
            self._labelled.append(max([example.labelled_ms, *self._labelled[-1:]]))
            if len(self._labelled) >= 2 * _MOST:
                del self._labelled[:_MOST]

    def state(self) -> list[int]:
        return self._labelled[-_MOST:]
