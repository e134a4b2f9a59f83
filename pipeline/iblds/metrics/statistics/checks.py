"""Computes rates from the extra measurements that come with scores."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import ClassVar

import msgspec

from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import WINDOW, MetricDefinition, Reading, Statistic, ratio

# The sliding window of each kind, in measurements. Synthetic sources send one every 10 examples.
_WINDOW_BY_KIND = {"absolute": 10, "served": WINDOW, "concept_drift": 10, "model_drift": 1}


class Rate(msgspec.Struct):
    """The hits and trials of one kind of measurement, in total and in a sliding window."""

    hits: float = 0
    trials: int = 0
    recent: list[tuple[float, float]] = []


class Checks(Statistic):
    """Turns measurements into accuracy on noise-free points, served accuracy and drift rates."""

    task: ClassVar = None
    definitions: ClassVar = {
        "absolute_accuracy": MetricDefinition(
            "Accuracy on a synthetic source's noise-free test points, over the last 100 examples."
        ),
        "served_accuracy": MetricDefinition(
            "Accuracy of the last 100 served or backtested predictions that were not null."
        ),
        "served_total": MetricDefinition("Served predictions whose label has arrived."),
        "served_correct_total": MetricDefinition(
            "Served predictions that their label proved correct."
        ),
        "drift_rate": MetricDefinition(
            "Share of true (concept) or predicted (model) labels that change in 10 examples.",
            "kind",
        ),
    }

    rates: dict[str, Rate] = {}

    def update(self, scores: Scores) -> None:
        for kind, run in groupby(scores.checks, attrgetter("kind")):
            # A backtested answer counts for the served accuracy, but not as an answer served.
            # For a null answer, it is the other way round.
            name = "served" if kind in ("backtested", "unanswered") else kind
            rate = self.rates.setdefault(name, Rate())
            for check in run:
                if kind != "backtested":
                    rate.hits += check.hits
                    rate.trials += check.trials
                if kind != "unanswered":
                    rate.recent.append((check.hits * check.weight, check.trials * check.weight))
            del rate.recent[: -_WINDOW_BY_KIND[name]]

    def summary(self) -> dict[str, float | None]:
        rate = self.rates.get("absolute", Rate())
        return {"absolute_accuracy": ratio(rate.hits, rate.trials)}

    def readings(self) -> Iterator[Reading]:
        yield "absolute_accuracy", self._recent_rate("absolute"), None
        yield "drift_rate", self._recent_rate("concept_drift"), "concept"
        yield "drift_rate", self._recent_rate("model_drift"), "model"
        if served := self.rates.get("served"):
            yield "served_accuracy", self._recent_rate("served"), None
            yield "served_total", served.trials, None
            yield "served_correct_total", served.hits, None

    def _recent_rate(self, kind: str) -> float | None:
        if kind not in self.rates:
            return None
        recent = self.rates[kind].recent
        return ratio(sum(hits for hits, _ in recent), sum(trials for _, trials in recent))
