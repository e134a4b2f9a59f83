"""Computes the accuracy of naive classifiers, against which a learner is judged."""

from collections.abc import Iterator
from itertools import repeat
from operator import eq
from typing import ClassVar

from msgspec import field

from iblds.metrics.scores import BacktestScores, Scores
from iblds.metrics.statistics.accuracy import Accuracy
from iblds.metrics.statistics.base import MetricDefinition, Reading, Statistic, ratio
from iblds.metrics.statistics.means import add_weights, masked_weights, with_held_back


class Baselines(Statistic):
    """Scores two classifiers that use no features: the last label, and the most frequent label."""

    definitions: ClassVar = {
        "baseline_accuracy": MetricDefinition(
            "Accuracy of the no-change and majority baselines over the last 100 examples.",
            "baseline",
        ),
        "baseline_correct_total": MetricDefinition(
            "Examples that each baseline predicted correctly.", "baseline"
        ),
        "kappa_temporal": MetricDefinition(
            "Kappa against the no-change baseline, over all examples."
        ),
    }

    no_change: Accuracy = field(default_factory=Accuracy)
    majority: Accuracy = field(default_factory=Accuracy)
    learner_correct: int | float = 0
    counts: dict[str, int | float] = {}
    last: str = ""
    most_frequent: str = ""
    held_back: list[str] = []
    """The labels that the baselines have not seen yet, because of the label delay."""
    held_back_weights: list[float] | None = None

    def update(self, scores: Scores) -> None:
        if isinstance(scores, BacktestScores):
            last_labels, majority_labels = scores.last_labels, scores.usual_labels
            self.counts |= dict.fromkeys(scores.true_keys, 0)  # only the classes are needed
        else:
            last_labels, majority_labels = self._predict_and_learn(scores)
        self.no_change.add(list(map(eq, scores.true_keys, last_labels)), scores.weights)
        self.majority.add(list(map(eq, scores.true_keys, majority_labels)), scores.weights)
        weights = masked_weights(scores.weights, scores.hits)
        self.learner_correct = add_weights(self.learner_correct, weights, sum(scores.hits))

    def _predict_and_learn(self, scores: Scores) -> tuple[list[str], list[str]]:
        labels, delay = self.held_back + scores.true_keys, scores.delay
        without_label = max(delay - len(self.held_back), 0)  # examples after which no label arrives
        due = slice(max(len(self.held_back) - delay, 0), max(len(labels) - delay, 0))
        arriving = labels[due]
        weights = with_held_back(self.held_back_weights, len(self.held_back), scores)
        last_labels = [self.last] * (without_label + 1) + arriving
        counts, majority_label = self.counts, self.most_frequent
        majority_labels = [majority_label] * (without_label + 1)
        max_count = counts.get(majority_label, 0)
        for label, weight in zip(arriving, weights[due] if weights else repeat(1), strict=False):
            count = counts[label] = counts.get(label, 0) + weight
            if count > max_count:
                majority_label, max_count = label, count
            majority_labels.append(majority_label)
        self.last, self.most_frequent = last_labels[-1], majority_label
        self.held_back = labels[-delay:] if delay else []
        self.held_back_weights = weights[-delay:] if weights and delay else None
        return last_labels, majority_labels

    @property
    def kappa_temporal(self) -> float | None:
        if len(self.counts.keys() | self.held_back) < 2:
            return None
        correct, examples = self.no_change.totals
        return ratio(self.learner_correct - correct, examples - correct)

    def summary(self) -> dict[str, float | None]:
        return {
            "kappa_temporal": self.kappa_temporal,
            "no_change_accuracy": ratio(*self.no_change.totals),
            "majority_accuracy": ratio(*self.majority.totals),
        }

    def readings(self) -> Iterator[Reading]:
        for baseline, accuracy in (("no_change", self.no_change), ("majority", self.majority)):
            yield "baseline_accuracy", accuracy.recent_accuracy, baseline
            yield "baseline_correct_total", accuracy.correct, baseline
        yield "kappa_temporal", self.kappa_temporal, None
