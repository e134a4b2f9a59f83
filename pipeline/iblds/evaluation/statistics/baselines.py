from collections.abc import Iterator
from typing import ClassVar

from msgspec import field

from iblds.evaluation.scores import Scores
from iblds.evaluation.statistics.accuracy import Accuracy
from iblds.evaluation.statistics.base import Reading, Series, Statistic, ratio


class Baselines(Statistic):
    """Two rules that need no features: repeat the last label, and give the most frequent."""

    series: ClassVar = {
        "baseline_accuracy": Series(
            "Accuracy of the no-change and majority rules, last 100 examples.", "baseline"
        ),
        "baseline_correct_total": Series("Examples that those rules got right.", "baseline"),
        "kappa_temporal": Series("Kappa against the no-change rule, over all examples."),
    }

    no_change: Accuracy = field(default_factory=Accuracy)
    majority: Accuracy = field(default_factory=Accuracy)
    learner_correct: int = 0
    counts: dict[str, int] = {}
    last: str = ""
    most_frequent: str = ""
    held_back: list[str] = []

    def update(self, scores: Scores) -> None:
        counts, last, most_frequent = self.counts, self.last, self.most_frequent
        labels, first = self.held_back + scores.true_keys, len(self.held_back)
        repeats, is_usual, delay = [], [], scores.delay
        most = counts.get(most_frequent, 0)
        for known, label in enumerate(scores.true_keys, first - delay):
            repeats.append(label == last)
            is_usual.append(label == most_frequent)
            if known >= 0:
                last = labels[known]
                count = counts[last] = counts.get(last, 0) + 1
                if count > most:
                    most_frequent, most = last, count
        self.last, self.most_frequent = last, most_frequent
        self.held_back = labels[-delay:] if delay else []
        self.no_change.add(repeats)
        self.majority.add(is_usual)
        self.learner_correct += sum(scores.hits)

    @property
    def kappa_temporal(self) -> float | None:
        if len(self.counts.keys() | self.held_back) < 2:
            return None
        baseline = self.no_change
        return ratio(self.learner_correct - baseline.correct, baseline.examples - baseline.correct)

    def summary(self) -> dict[str, float | None]:
        return {
            "kappa_temporal": self.kappa_temporal,
            "no_change_accuracy": ratio(self.no_change.correct, self.no_change.examples),
            "majority_accuracy": ratio(self.majority.correct, self.majority.examples),
        }

    def readings(self) -> Iterator[Reading]:
        for rule, own in (("no_change", self.no_change), ("majority", self.majority)):
            yield "baseline_accuracy", own.lately, rule
            yield "baseline_correct_total", own.correct, rule
        yield "kappa_temporal", self.kappa_temporal, None
