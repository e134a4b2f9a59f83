"""Computes the metrics that account for class imbalance."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import repeat
from math import fsum
from typing import ClassVar

from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import MetricDefinition, Reading, Statistic, ratio


class Agreement(Statistic):
    """Computes Cohen's kappa and balanced accuracy from the total weights per class."""

    definitions: ClassVar = {"kappa": MetricDefinition("Cohen's kappa over all examples.")}

    true: dict[str, int | float] = {}
    predicted: dict[str, int | float] = {}
    correct: dict[str, int | float] = {}
    counts: dict[str, int | float] | None = None
    """The unweighted count of each class. It is None until an example has a weight."""

    def update(self, scores: Scores) -> None:
        true, predicted, correct = self.true, self.predicted, self.correct
        pairs = zip(scores.true_keys, scores.predicted_keys, strict=True)
        if scores.weights and self.counts is None:
            self.counts = dict(true)
        amounts: Iterable[tuple[tuple[str, str], float]]
        if self.counts is None:
            amounts = Counter(pairs).items()
        else:
            amounts = zip(pairs, scores.weights or repeat(1.0), strict=False)
            for truth, examples in Counter(scores.true_keys).items():
                self.counts[truth] = self.counts.get(truth, 0) + examples
        for (truth, prediction), count in amounts:
            true[truth] = true.get(truth, 0) + count
            predicted[prediction] = predicted.get(prediction, 0) + count
            if prediction == truth:
                correct[truth] = correct.get(truth, 0) + count

    @property
    def kappa(self) -> float | None:
        if len(self.true) < 2 or not (examples := sum(self.true.values())):
            return None
        by_chance = sum(n * self.predicted.get(key, 0) for key, n in self.true.items()) / examples
        return ratio(sum(self.correct.values()) - by_chance, examples - by_chance)

    def summary(self) -> dict[str, float | None]:
        # A stray label has a recall of 0, which would weigh as much as a whole class.
        recurring = {
            key: count for key, count in self.true.items() if (self.counts or self.true)[key] > 1
        }
        classes = recurring if len(recurring) >= 2 else self.true
        recalls = [self.correct.get(key, 0) / count for key, count in classes.items() if count]
        return {"balanced_accuracy": ratio(fsum(recalls), len(recalls)), "kappa": self.kappa}

    def readings(self) -> Iterator[Reading]:
        yield "kappa", self.kappa, None
