"""Computes what the flags were worth, and whether flagged events still get labels."""

from collections.abc import Iterator
from typing import ClassVar

from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import (
    MetricDefinition,
    Reading,
    Statistic,
    ratio,
    served_definitions,
)
from iblds.metrics.statistics.detection import flags_of, served_part

# The flags count as unconfirmed once this many positives were expected among them, and none came.
MAX_UNCONFIRMED = 15
# Each unflagged positive decays the expected count by this share, so that an alarm ends.
_DECAY = 1 / 200


class CaughtValue(Statistic):
    """Sums the --value of the positives that were flagged, and of those that were not."""

    prefix: ClassVar = ""
    definitions: ClassVar = {
        "positive_value_total": MetricDefinition(
            "The --value of the truly positive examples, `caught` or `missed`.", "outcome"
        )
    }

    caught: float = 0.0
    missed: float = 0.0
    is_known: bool = False

    def update(self, scores: Scores) -> None:
        if scores.values is None or scores.positive is None:
            return
        self.is_known = not scores.is_censored
        is_positive, is_flagged, _ = flags_of(scores)
        for row in is_positive.nonzero()[0].tolist():
            value = scores.values[row] * (scores.weights[row] if scores.weights else 1)
            self.caught += value * bool(is_flagged[row])
            self.missed += value * (not is_flagged[row])

    def summary(self) -> dict[str, float | None]:
        if not self.is_known:
            return {}
        share = ratio(self.caught, self.caught + self.missed)
        return {"value_caught": self.caught, "value_missed": self.missed, "value_recall": share}

    def readings(self) -> Iterator[Reading]:
        if self.is_known:
            yield f"{self.prefix}positive_value_total", self.caught, "caught"
            yield f"{self.prefix}positive_value_total", self.missed, "missed"


class ServedCaughtValue(CaughtValue):
    """Sums the `CaughtValue` of predictions that were served before their labels came."""

    prefix: ClassVar = "served_"
    definitions: ClassVar = served_definitions(CaughtValue.definitions)

    def update(self, scores: Scores) -> None:
        if served := served_part(scores):
            CaughtValue.update(self, served)

    def summary(self) -> dict[str, float | None]:
        return {}


class UnconfirmedFlags(Statistic):
    """Notices when flagged events stop getting labels, as they do if they are blocked."""

    definitions: ClassVar = {
        "unconfirmed_positives": MetricDefinition(
            "Positives that were expected among the flagged events since the last one that came. "
            f"From {MAX_UNCONFIRMED}, the flagged events are probably being blocked."
        )
    }

    expected: float | None = None

    def update(self, scores: Scores) -> None:
        served = served_part(scores)
        if not served or served.positive is None or served.proba is None:
            return
        is_positive, is_flagged, probabilities = flags_of(served)
        expected = 0.0 if served.is_censored else self.expected or 0.0
        for row in () if served.is_censored else (is_positive | is_flagged).nonzero()[0].tolist():
            if not is_flagged[row]:
                expected -= expected * _DECAY
            else:
                expected = 0.0 if is_positive[row] else expected + float(probabilities[row])
        self.expected = expected

    def readings(self) -> Iterator[Reading]:
        yield "unconfirmed_positives", self.expected, None
