from collections.abc import Iterator
from math import sqrt
from typing import ClassVar

from iblds.evaluation.scores import Scores
from iblds.evaluation.statistics.base import Reading, Series, Statistic


class Errors(Statistic):
    """Over the examples that got an answer."""

    task: ClassVar = "regression"
    series: ClassVar = {
        "mae": Series("Numbers: mean absolute error.", "window"),
        "rmse": Series("Numbers: root mean squared error.", "window"),
    }

    answered: int = 0
    absolute: float = 0.0
    squared: float = 0.0

    def update(self, scores: Scores) -> None:
        for y, predicted in zip(scores.y, scores.predicted, strict=True):
            if predicted is not None:
                error = float(y) - float(predicted)
                self.answered += 1
                self.absolute += abs(error)
                self.squared += error * error

    def summary(self) -> dict[str, float]:
        if not self.answered:
            return {}
        return {"mae": self.absolute / self.answered, "rmse": sqrt(self.squared / self.answered)}

    def readings(self) -> Iterator[Reading]:
        return ((name, value, "all") for name, value in self.summary().items())
