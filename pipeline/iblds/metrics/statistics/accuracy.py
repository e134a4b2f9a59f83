"""Computes classification accuracy."""

from collections.abc import Iterator
from typing import ClassVar

from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import WINDOW, MetricDefinition, Reading, Statistic, ratio
from iblds.metrics.statistics.means import Weights, WindowedMean


class Accuracy(Statistic):
    """Tracks accuracy over all examples and over a sliding window."""

    definitions: ClassVar = {
        "correct_total": MetricDefinition("Examples predicted correctly before they were learned."),
        "prequential_accuracy": MetricDefinition("Accuracy over the last 100 examples."),
    }

    examples: int = 0
    correct: int = 0
    recent: list[bool] = []
    weighted: WindowedMean | None = None
    """None until an example has a weight."""

    def update(self, scores: Scores) -> None:
        self.add(scores.hits, scores.weights)

    def add(self, hits: list[bool], weights: Weights) -> None:
        if weights and not self.weighted:
            recent = list(map(float, self.recent))
            self.weighted = WindowedMean(self.examples, float(self.correct), recent)
        if self.weighted:
            self.weighted.add(hits, weights)
        self.examples += len(hits)
        self.correct += sum(hits)
        self.recent += hits[-WINDOW:]
        del self.recent[:-WINDOW]

    @property
    def totals(self) -> tuple[float, float]:
        """The weight of the correct examples, and that of all."""
        if self.weighted:
            return self.weighted.total, self.weighted.weight or 0
        return self.correct, self.examples

    @property
    def recent_accuracy(self) -> float | None:
        if self.weighted:
            return self.weighted.over("recent")
        return ratio(self.recent.count(True), len(self.recent))

    def summary(self) -> dict[str, float | None]:
        return {"correct": self.correct, "accuracy": ratio(*self.totals)}

    def readings(self) -> Iterator[Reading]:
        yield "correct_total", self.correct, None
        yield "prequential_accuracy", self.recent_accuracy, None
