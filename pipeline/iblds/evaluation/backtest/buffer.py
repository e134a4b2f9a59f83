"""Gathers events and labels that are read one at a time, and adds them to a history in batches."""

from typing import Any

from iblds.core.values import Identifier
from iblds.evaluation.backtest.history import History

_MAX_RECORDS, _MAX_VALUES = 4_096, 100_000


class HistoryBuffer:
    """Buffers events and labels, and adds them to a `History` in batches. Call `flush` last."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._events: list[tuple[Any, ...]] = []
        self._labels: list[tuple[int, int, int, float, str | None]] = []
        self._values = 0

    @property
    def event_count(self) -> int:
        return self._history.event_count + len(self._events)

    def add_event(
        self,
        key: int,
        times: tuple[int, int],
        place: int,
        id: Identifier | None,
        stream: str | None,
        x: dict[str, Any],
        weight: float,
    ) -> None:
        """`times` are the event's own time and its record's timestamp."""
        self._events.append((key, *times, place, id, stream, x, weight))
        self._values += len(x)
        if len(self._events) >= _MAX_RECORDS or self._values >= _MAX_VALUES:
            self.flush()

    def add_label(self, key: int, times: tuple[int, int], code: float, stream: str | None) -> None:
        self._labels.append((key, *times, code, stream))
        if len(self._labels) >= _MAX_RECORDS:
            self.flush()

    def flush(self) -> None:
        if self._events:
            keys, times, timestamps, places, ids, streams, xs, weights = zip(
                *self._events, strict=True
            )
            self._history.add_events(
                keys, times, timestamps, (places, ids, streams, list(xs)), weights
            )
        if self._labels:
            self._history.add_labels(*zip(*self._labels, strict=True))
        self._events, self._labels, self._values = [], [], 0
