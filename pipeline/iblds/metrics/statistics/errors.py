"""Computes regression errors of the learner, of its served predictions and of two baselines."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from math import sqrt
from typing import Any, ClassVar

from msgspec import field

from iblds.metrics.scores import BacktestScores, Scores
from iblds.metrics.statistics.base import MetricDefinition, Reading, Statistic, served_definitions
from iblds.metrics.statistics.means import Weights, WindowedMean, masked_weights, with_held_back

_DESCRIPTIONS = {
    "mae": "Mean absolute error, for regression.",
    "rmse": "Root mean squared error, for regression.",
    "coverage": "Share of the true values that fell within their prediction interval.",
    "interval_width": "Mean width of the prediction intervals.",
}


class RegressionErrors(Statistic):
    """Tracks MAE, RMSE and interval coverage and width, over the examples that got a prediction."""

    task: ClassVar = "regression"
    prefix: ClassVar = ""
    definitions: ClassVar = {
        name: MetricDefinition(description, "window") for name, description in _DESCRIPTIONS.items()
    }

    absolute: WindowedMean = field(default_factory=WindowedMean)
    squared: WindowedMean = field(default_factory=WindowedMean)
    covered: WindowedMean = field(default_factory=WindowedMean)
    width: WindowedMean = field(default_factory=WindowedMean)

    def update(self, scores: Scores) -> None:
        self.add(scores.y, scores.predicted, scores.weights)
        intervals = list(_intervals(scores))
        pairs = zip(scores.predicted, scores.radii or (), strict=False)
        weights = masked_weights(scores.weights, (None not in pair for pair in pairs))
        self.covered.add([-below <= error <= above for error, below, above in intervals], weights)
        self.width.add([below + above for _, below, above in intervals], weights)

    def add(self, ys: Sequence[Any], predictions: Sequence[Any], weights: Weights) -> None:
        rows = zip(ys, predictions, strict=True)
        errors = [abs(y - prediction) for y, prediction in rows if prediction is not None]
        weights = masked_weights(weights, (prediction is not None for prediction in predictions))
        self.absolute.add(errors, weights)
        self.squared.add([error * error for error in errors], weights)

    def metrics(self, window: str) -> dict[str, float | None]:
        squared = self.squared.over(window)
        return {
            "mae": self.absolute.over(window),
            "rmse": squared and sqrt(squared),
            "coverage": self.covered.over(window),
            "interval_width": self.width.over(window),
        }

    def summary(self) -> dict[str, float | None]:
        return {self.prefix + name: value for name, value in self.metrics("all").items()}

    def readings(self) -> Iterator[Reading]:
        for window in ("all", "recent"):
            yield from (
                (self.prefix + name, value, window) for name, value in self.metrics(window).items()
            )


def _intervals(scores: Scores) -> Iterator[tuple[float, float, float]]:
    """Yields each bounded answer's signed error, and how far its bounds reach below and above."""
    columns: list[Any] = [scores.y, scores.predicted, scores.radii or ()]
    for y, answer, radius, lower in zip(*columns, scores.lowers or repeat(None), strict=False):
        if answer is not None and radius is not None:
            is_cut = lower is not None and answer - radius < lower <= answer
            yield y - answer, answer - lower if is_cut else radius, radius


class ServedErrors(RegressionErrors):
    """Tracks the same errors for predictions that were served before their labels came."""

    prefix: ClassVar = "served_"
    definitions: ClassVar = served_definitions(RegressionErrors.definitions)

    def update(self, scores: Scores) -> None:
        if scores.served and scores.served.task == "regression":
            RegressionErrors.update(self, scores.served)


class RegressionBaselines(Statistic):
    """Scores two regressors that use no features: the running mean, and the last value."""

    task: ClassVar = "regression"
    definitions: ClassVar = {
        "baseline_mae": MetricDefinition(
            "MAE of the mean and last-value baselines over the last 100 examples.", "baseline"
        ),
        "baseline_rmse": MetricDefinition(
            "RMSE of the mean and last-value baselines over the last 100 examples.", "baseline"
        ),
    }

    of_mean: RegressionErrors = field(default_factory=RegressionErrors)
    of_last: RegressionErrors = field(default_factory=RegressionErrors)
    count: int | float = 0
    mean: float | None = None
    last: float | None = None
    held_back: list[float] = []
    """The labels that the baselines have not seen yet, because of the label delay."""
    held_back_weights: list[float] | None = None

    def update(self, scores: Scores) -> None:
        if isinstance(scores, BacktestScores):
            self.of_mean.add(scores.y, scores.usual_labels, scores.weights)
            self.of_last.add(scores.y, scores.last_labels, scores.weights)
            return
        labels, first = [*self.held_back, *map(float, scores.y)], len(self.held_back)
        weights = with_held_back(self.held_back_weights, first, scores)
        means, last_values = [], []
        for index in range(first, len(labels)):
            means.append(self.mean)
            last_values.append(self.last)
            if index >= scores.delay:
                self.last, mean = labels[index - scores.delay], self.mean or 0
                if weight := weights[index - scores.delay] if weights else 1:
                    self.count += weight
                    self.mean = mean + (self.last - mean) * weight / self.count
        self.held_back = labels[-scores.delay :] if scores.delay else []
        self.held_back_weights = weights[-scores.delay :] if weights and scores.delay else None
        self.of_mean.add(scores.y, means, scores.weights)
        self.of_last.add(scores.y, scores.last_values or last_values, scores.weights)

    def summary(self) -> dict[str, float | None]:
        return {f"{baseline}_{name}": value for name, value, baseline in self._metrics("all")}

    def readings(self) -> Iterator[Reading]:
        return (
            (f"baseline_{name}", value, baseline)
            for name, value, baseline in self._metrics("recent")
        )

    def _metrics(self, window: str) -> Iterator[Reading]:
        for baseline, errors in (("mean", self.of_mean), ("last_value", self.of_last)):
            yield from ((name, errors.metrics(window)[name], baseline) for name in ("mae", "rmse"))
