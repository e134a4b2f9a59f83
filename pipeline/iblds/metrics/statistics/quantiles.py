"""Computes the pinball loss and the coverage of each quantile."""

from collections.abc import Iterator
from typing import ClassVar

import msgspec

from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import MetricDefinition, Reading, Statistic, served_definitions

# Over the usual 100 examples, the coverage of a high quantile would rest on a few misses.
_MEAN_LIFE = 1_000
_DESCRIPTIONS = {
    "pinball_loss": "Pinball loss of each quantile",
    "quantile_coverage": "Share of the true values at or below each quantile",
}


class _Means(msgspec.Struct, array_like=True):
    """One level's weighted loss and coverage: sums over all examples, and moving averages."""

    count: int = 0
    weight: float = 0.0
    loss: float = 0.0
    covered: float = 0.0
    recent_weight: float = 0.0
    recent_loss: float = 0.0
    recent_covered: float = 0.0

    def add(self, level: float, error: float, weight: float) -> None:
        loss, covered = weight * error * (level - (error < 0)), weight * (error <= 0)
        self.count += 1
        self.weight += weight
        self.loss += loss
        self.covered += covered
        rate = 1 / min(self.count, _MEAN_LIFE)
        self.recent_weight += rate * (weight - self.recent_weight)
        self.recent_loss += rate * (loss - self.recent_loss)
        self.recent_covered += rate * (covered - self.recent_covered)


class QuantileErrors(Statistic):
    """Tracks the levels that the learner gives now, over the examples that got quantiles."""

    task: ClassVar = "regression"
    prefix: ClassVar = ""
    definitions: ClassVar = {
        name: MetricDefinition(f"{text}, over about the last {_MEAN_LIFE:,} examples.", "level")
        for name, text in _DESCRIPTIONS.items()
    }

    by_level: dict[str, _Means] = {}

    def update(self, scores: Scores) -> None:
        if scores.y:
            self._keep_levels_of(scores)
            self._add(scores)

    def summary(self) -> dict[str, dict[str, float] | None]:
        known = {name: means for name, means in self.by_level.items() if means.count}
        losses = {name: means.loss / means.weight for name, means in known.items()}
        coverages = {name: means.covered / means.weight for name, means in known.items()}
        figures = zip(_DESCRIPTIONS, (losses, coverages), strict=True)
        return {self.prefix + name: by_level or None for name, by_level in figures}

    def readings(self) -> Iterator[Reading]:
        for level, means in self.by_level.items():
            if weight := means.recent_weight:
                yield f"{self.prefix}pinball_loss", means.recent_loss / weight, level
                yield f"{self.prefix}quantile_coverage", means.recent_covered / weight, level

    def _keep_levels_of(self, scores: Scores) -> None:
        self.by_level = {name: self.by_level.get(name, _Means()) for name in scores.quantiles or ()}

    def _add(self, scores: Scores) -> None:
        for name, quantiles in (scores.quantiles or {}).items():
            means, level = self.by_level.setdefault(name, _Means()), float(name)
            weights = scores.weights or [1.0] * len(quantiles)
            for y, quantile, weight in zip(scores.y, quantiles, weights, strict=True):
                if quantile is not None and weight:
                    means.add(level, float(y) - quantile, weight)


class ServedQuantileErrors(QuantileErrors):
    """Tracks the same for the quantiles that were served before their labels came."""

    prefix: ClassVar = "served_"
    definitions: ClassVar = served_definitions(QuantileErrors.definitions, "served")

    def update(self, scores: Scores) -> None:
        if scores.y:
            self._keep_levels_of(scores)
        if scores.served and scores.served.task == "regression":
            self._add(scores.served)
