"""Computes the metrics that account for class imbalance."""

from collections import Counter
from collections.abc import Iterator
from math import fsum
from typing import ClassVar

from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import MetricDefinition, Reading, Statistic, ratio


class Agreement(Statistic):
    """Computes Cohen's kappa and balanced accuracy from counts per class."""

    definitions: ClassVar = {"kappa": MetricDefinition("Cohen's kappa over all examples.")}

    true: dict[str, int] = {}
    predicted: dict[str, int] = {}
    correct: dict[str, int] = {}

    def update(self, scores: Scores) -> None:
        true, predicted, correct = self.true, self.predicted, self.correct
        pairs = Counter(zip(scores.true_keys, scores.predicted_keys, strict=True))
        for (truth, prediction), count in pairs.items():
            true[truth] = true.get(truth, 0) + count
            predicted[prediction] = predicted.get(prediction, 0) + count
            if prediction == truth:
                correct[truth] = correct.get(truth, 0) + count

    @property
    def kappa(self) -> float | None:
        if len(self.true) < 2:
            return None
        examples = sum(self.true.values())
        by_chance = sum(n * self.predicted.get(key, 0) for key, n in self.true.items()) / examples
        return ratio(sum(self.correct.values()) - by_chance, examples - by_chance)

    def summary(self) -> dict[str, float | None]:
        # A stray label has a recall of 0, which would weigh as much as a whole class.
        recurring = {key: count for key, count in self.true.items() if count > 1}
        classes = recurring if len(recurring) >= 2 else self.true
        recalls = [self.correct.get(key, 0) / count for key, count in classes.items()]
        return {"balanced_accuracy": ratio(fsum(recalls), len(recalls)), "kappa": self.kappa}

    def readings(self) -> Iterator[Reading]:
        yield "kappa", self.kappa, None
