"""The lines of `--predictions` under a horizon, where a label comes from a later row."""

from collections import defaultdict, deque
from functools import partial

from iblds.evaluation.forecaster import Forecaster
from iblds.evaluation.predictions import EventColumns, OnPredictions, PredictionLine, iso_times
from iblds.evaluation.spool import END_OF_TIME, SortedSpool
from iblds.serving.horizon import Forecast

_LINES_AT_ONCE = 4_096

_Waiting = tuple[int, Forecast, PredictionLine]


class ForecastLines:
    """Buffers forecasts for the predictions file until they are labelled, and keeps row order.

    A stream that falls silent keeps its last lines waiting, so finished lines wait on disk.
    """

    def __init__(self) -> None:
        self._waiting: dict[Forecaster, deque[_Waiting]] = defaultdict(deque)
        self._finished: list[tuple[int, PredictionLine]] = []
        self._spool: SortedSpool[PredictionLine] | None = None

    def add(self, learner: str, forecaster: Forecaster, events: EventColumns) -> None:
        """Takes in what the forecaster's last flush has made and labelled."""
        waiting = self._waiting[forecaster]
        indexes = [position - events.rows[0] for position, _ in forecaster.made]
        times = iso_times([events.times_ms[index] for index in indexes])
        for (position, forecast), index, time in zip(forecaster.made, indexes, times, strict=True):
            line = PredictionLine(learner, None, forecast.y, None, events.ids[index], time)
            line.stream = events.streams[index]
            if estimate := forecast.estimate():
                estimate.copy_to(line)
            waiting.append((position, forecast, line))
        labels = {id(forecast): (row, label) for row, forecast, label in forecaster.labelled}
        while len(waiting) > forecaster.waiting_count:
            position, forecast, line = waiting.popleft()
            line.row, line.label = labels.get(id(forecast), (None, None))
            self._finished.append((position, line))

    def end_batch(self) -> None:
        if self._finished:
            if self._spool is None:
                self._spool = SortedSpool(PredictionLine)
            self._spool.push(*zip(*self._finished, strict=True))
            self._finished = []

    def write_all(self, on_predictions: OnPredictions) -> None:
        for waiting in self._waiting.values():
            self._finished += [(position, line) for position, _, line in waiting]
        self.end_batch()
        while self._spool:
            _, lines = self._spool.pop(END_OF_TIME, _LINES_AT_ONCE)
            on_predictions(partial(list, lines))

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()
