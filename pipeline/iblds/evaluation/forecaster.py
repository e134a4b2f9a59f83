"""Test-then-train with a horizon: a forecast is scored and learned when a later row labels it."""

from iblds.core.events import Example
from iblds.core.values import Features
from iblds.errors import InvalidInputError
from iblds.learners.facade import Learner
from iblds.metrics.drift.probes import storable
from iblds.metrics.scores import Scores
from iblds.serving.horizon import Forecast, Forecasts
from iblds.serving.intervals import Calibrator


class Forecaster:
    """Runs and scores one learner whose label is a later value of one of the features.

    It is used instead of a `Scorer`.
    """

    def __init__(
        self, learner: Learner, forecasts: Forecasts, calibrator: Calibrator | None
    ) -> None:
        self.learner, self.calibrator, self._forecasts = learner, calibrator, forecasts
        learner.learn_spreads(calibrator is not None)
        self.seconds, self.examples = 0.0, learner.examples
        self.made: list[tuple[int, Forecast]] = []
        """The forecasts that the last flush made, each with the position of its row."""
        self.labelled: list[tuple[int, Forecast, float]] = []
        """Those that it labelled: the labelling row's position, the forecast and the label."""
        self._start_batch()

    @property
    def waiting_count(self) -> int:
        return len(self._forecasts.waiting)

    def add(self, position: int, example: Example) -> None:
        new, value = self._forecasts.open(example)
        if example.weight != 1:
            self.learner.check_takes_weights()
        self._batch.add_test(new.x, value, None)  # a refusal comes before anything has changed
        new.x = storable(new.x)
        for due, label in self._forecasts.pop_due(new):
            try:
                labelled = Example(due.x, label, due.id, weight=due.weight)
                self._batch.add_example(labelled, self.examples - due.examples)
            except InvalidInputError:
                continue  # its record was valid when it came, and can no longer be refused
            self._steps.append((position, due, label, self.examples - due.examples))
            self.examples += due.weight != 0
        new.examples = self.examples
        self._steps.append((position, new, None, len(self._batch)))
        self._batch.add_query(new.x)
        self._forecasts.waiting.append(new)

    def add_unlabelled(self, position: int, x: Features) -> None:
        """A row that lacks the forecast field gets no forecast, as on a topic."""

    def flush(self, last_position: int) -> Scores:
        predictions, field = self._batch.run(), self._forecasts.horizon.field
        self.seconds += predictions.seconds
        scores = Scores(last_position, [], [], [], [], self.learner.totals(), "regression")
        scores.last_values, self.made, self.labelled, calibrator = [], [], [], self.calibrator
        for position, forecast, value, row_or_lag in self._steps:
            if value is None:
                answer = predictions.y[row_or_lag]
                forecast.y = None if answer is None else float(answer)
                if calibrator and (given := calibrator.estimate(predictions, row_or_lag)):
                    forecast.spread, forecast.quantiles = given.spread, given.quantiles
                    forecast.radius, forecast.lower = given.radius, given.lower
                self.made.append((position, forecast))
                continue
            self.labelled.append((position, forecast, value))
            scores.positions.append(position)
            scores.y.append(value)
            scores.predicted.append(forecast.y)
            scores.last_values.append(forecast.x[field])
            if calibrator and (given := forecast.estimate()):
                calibrator.observe(value, given, row_or_lag, forecast.weight)
        scores.set_weights([forecast.weight for _, forecast, _ in self.labelled])
        if calibrator:
            scores.set_estimates([item.estimate() for _, item, _ in self.labelled], calibrator)
        self._start_batch()
        return scores

    def learn_delayed(self) -> None:
        """Does nothing, since a forecast that still waits has no label."""

    def _start_batch(self) -> None:
        self._batch = self.learner.new_batch(tests=False)
        self._steps: list[tuple[int, Forecast, float | None, int]] = []
        """A position and a forecast, then None and its row in the batch, or a label and lag."""
