"""Raises an alarm for operators when any learner's error rate rises significantly."""

from collections.abc import Iterator
from math import log, log1p, sqrt
from typing import ClassVar

from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import MetricDefinition, Reading, Statistic

# Page's CUSUM test compares the usual odds of an error with odds this many times as high.
_ODDS_RATIO = 5.0
# The log likelihood ratio that raises an alarm. False alarms are about exp(this) examples apart.
_ALARM_THRESHOLD = 15.0
# The usual error rate covers at most the first number of examples. After an alarm, the test
# pauses for the second number, so that one burst of errors raises one alarm.
_MAX_HISTORY, _COOLDOWN = 5_000, 150
# In regression, a prediction counts as wrong if its error exceeds this factor times the usual
# error, which is a moving average over this many examples.
_ERROR_FACTOR, _REGRESSION_WINDOW = 2.0, 500
# The test advances by blocks of this many examples, which is faster than one at a time.
_BLOCK_SIZE = 8
_LOG_ODDS_RATIO = log(_ODDS_RATIO)


class Alarms(Statistic):
    """Counts significant rises of the error rate, which a CUSUM test detects."""

    task: ClassVar = None
    definitions: ClassVar = {
        "alarms_total": MetricDefinition(
            "Significant rises of the error rate. A burst of errors counts once."
        )
    }

    alarms: int = 0
    evidence: float = 0.0
    """The CUSUM statistic, a log likelihood ratio."""
    examples: int = 0
    errors: int = 0
    """`examples` and `errors` count from the last alarm, and are halved past `_MAX_HISTORY`."""
    unjudged: bytes = b""
    """The latest hits, which do not fill a block yet."""
    numbers: int = 0
    usual_miss: float = 0.0
    """In regression, the moving average of the absolute error. `numbers` counts its updates."""

    def update(self, scores: Scores) -> None:
        is_classification = scores.task == "classification"
        self.add(bytes(scores.hits if is_classification else self._regression_hits(scores)))

    def add(self, hits: bytes) -> None:
        """Advances the test. `hits` has a byte per example: 1 if it was correct, 0 if not."""
        hits = self.unjudged + hits
        evidence, examples, errors = self.evidence, self.examples, self.errors
        blocks_end = len(hits) - len(hits) % _BLOCK_SIZE
        for start in range(0, blocks_end, _BLOCK_SIZE):
            wrong = hits.count(0, start, start + _BLOCK_SIZE)
            if examples > _COOLDOWN and (wrong or evidence):
                # An upper estimate of the usual rate keeps a short history from causing alarms.
                rate = (errors + sqrt(errors) + 1) / examples
                evidence += wrong * _LOG_ODDS_RATIO - _BLOCK_SIZE * log1p(rate * (_ODDS_RATIO - 1))
                if evidence < 0.0:
                    evidence = 0.0
                elif evidence > _ALARM_THRESHOLD:
                    self.alarms += 1
                    evidence, examples, errors = 0.0, 0, 0
            examples, errors = examples + _BLOCK_SIZE, errors + wrong
            if examples > _MAX_HISTORY:
                examples, errors = examples // 2, errors // 2
        self.evidence, self.examples, self.errors = evidence, examples, errors
        self.unjudged = hits[blocks_end:]

    def summary(self) -> dict[str, int]:
        return {"alarms": self.alarms}

    def readings(self) -> Iterator[Reading]:
        yield "alarms_total", self.alarms, None

    def _regression_hits(self, scores: Scores) -> Iterator[bool]:
        """Yields whether each prediction is close enough to count as correct."""
        for y, prediction in zip(scores.y, scores.predicted, strict=True):
            if prediction is not None:
                error, usual_error = abs(float(y) - float(prediction)), self.usual_miss
                yield error <= _ERROR_FACTOR * usual_error
                self.numbers += 1
                clipped = min(error, 10 * usual_error) if usual_error else error
                self.usual_miss += (clipped - usual_error) / min(self.numbers, _REGRESSION_WINDOW)
