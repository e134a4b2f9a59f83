"""Counts what each possible threshold would have flagged, so that a user can choose one.

The counts are exact at every threshold of two significant digits.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.evaluation.predictions import Answers
from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import ratio
from iblds.metrics.statistics.detection import flags_of
from iblds.serving.decision import Decision, columns_of
from iblds.serving.policy import answered_mask

_DAY_MS = 86_400_000
_MAX_ROWS = 10
_TWO_DIGITS = [float(f"{digits}e{power}") for power in range(-7, 12) for digits in range(10, 100)]
_NEAR_ONE = [float(f"0.{nines}{digit}") for nines in ("99", "999") for digit in range(1, 10)]
_PROBABILITIES = np.array([0.0, *(edge for edge in _TWO_DIGITS if edge < 1), *_NEAR_ONE])
_COSTS = np.array([0.0, *_TWO_DIGITS])
_ROUND_PROBABILITIES = (0.999, 0.99, 0.9, 0.7, 0.3)


class AtThreshold(NamedTuple):
    """What a threshold flags. At the threshold 0, these are the totals."""

    threshold: float
    flags: float
    """All flagged answers. The other counts are of the scored ones, and are weighted."""
    found: float
    false_alarms: float
    value: float


class ThresholdCounts:
    """One learner's answers over all streams, by probability, or with --value by expected value."""

    def __init__(self) -> None:
        self._is_by_value = False
        self._answers, self._positives, self._negatives, self._value = np.zeros((4, len(_COSTS)))
        self._flags = self._without_value = 0
        self._span_ms: tuple[int, int] | None = None

    @property
    def edges(self) -> NDArray[np.float64]:
        return _COSTS if self._is_by_value else _PROBABILITIES

    def add_answers(
        self, decision: Decision, answers: Answers, times_ms: Sequence[int | None]
    ) -> None:
        """Counts the answers, whether or not they will have a label."""
        if decision.positive is None or answers.proba is None:
            return
        self._is_by_value = decision.value is not None
        is_answered = answered_mask(answers.y)
        scores = answers.proba[:, columns_of(decision.positive, answers.classes)].sum(axis=1)
        if self._is_by_value:
            values = np.asarray(answers.values, float)
            self._without_value += int((is_answered & (values == 0)).sum())
            scores = scores * values
        self._add(self._answers, scores[is_answered], None)
        self._flags += len(answers.decisions.flagged)
        if len(rows := np.flatnonzero(is_answered)):
            times = [time for time in (times_ms[rows[0]], times_ms[rows[-1]]) if time is not None]
            times += self._span_ms or ()
            self._span_ms = (min(times), max(times)) if times else None

    def add_labelled(self, scores: Scores) -> None:
        if scores.positive is None or scores.proba is None or not scores.y:
            return
        self._is_by_value = scores.values is not None
        is_positive, _, ranked = flags_of(scores)
        weights = np.asarray(scores.weights or 1.0) * answered_mask(scores.predicted)
        values = np.asarray(scores.values or 1.0)
        self._add(self._positives, ranked * values, weights * is_positive)
        self._add(self._negatives, ranked * values, weights * ~is_positive)
        self._add(self._value, ranked * values, weights * is_positive * values)

    def summary(self) -> dict[str, Any]:
        """Returns the job's own flags, and the figures at up to ten round thresholds."""
        if not (answers := self._answers.sum()):
            return {}
        of_job = {"flags": self._flags} | self._rates(self._flags, answers)
        of_job |= {"valueless_events": self._without_value} if self._is_by_value else {}
        rows = [row for row in self.rows() if self._is_round(row["threshold"])]
        return of_job | {"thresholds": _most_informative(rows)}

    def counts(self) -> list[AtThreshold]:
        """Returns the counts at each threshold, ascending from 0."""
        columns = (
            counts[: len(self.edges)][::-1].cumsum()[::-1].tolist()
            for counts in (self._answers, self._positives, self._negatives, self._value)
        )
        return list(map(AtThreshold, self.edges.tolist(), *columns))

    def figures(self, at: AtThreshold, totals: AtThreshold) -> dict[str, float]:
        """Returns the figures at one threshold, without those that are undefined."""
        row = {"threshold": at.threshold, **self._rates(at.flags, totals.flags)}
        row["precision"] = ratio(at.found, at.found + at.false_alarms)
        row["recall"] = ratio(at.found, totals.found)
        if self._is_by_value:
            row |= {"value_caught": at.value, "value_recall": ratio(at.value, totals.value)}
        return {key: figure for key, figure in row.items() if figure is not None}

    def rows(self) -> list[dict[str, float]]:
        """Returns the figures at each threshold that flags an event, the highest first."""
        totals, *counts = self.counts()
        return [self.figures(at, totals) for at in reversed(counts) if at.flags]

    def _rates(self, flags: float, answers: float) -> dict[str, Any]:
        first_ms, last_ms = self._span_ms or (0, 0)
        per_day = ratio(flags * _DAY_MS, last_ms - first_ms)
        return {"flag_rate": float(flags / answers)} | (
            {} if per_day is None else {"flags_per_day": per_day}
        )

    def _add(
        self,
        counts: NDArray[np.float64],
        scores: NDArray[np.float64],
        weights: NDArray[np.float64] | None,
    ) -> None:
        # A probability may equal its threshold, while an expected value must exceed the cost.
        bins = self.edges.searchsorted(scores, "left" if self._is_by_value else "right") - 1
        counts += np.bincount(bins.clip(0), weights, len(counts))

    def _is_round(self, threshold: float) -> bool:
        is_named = not self._is_by_value and threshold in _ROUND_PROBABILITIES
        return is_named or f"{threshold:.3e}"[:5] in ("1.000", "2.000", "5.000")


def _most_informative(rows: list[dict[str, float]]) -> list[dict[str, float]]:
    """Drops the rows that catch nothing more, and then those that add the least recall."""
    while rows:
        gains = np.diff([0.0, *(row.get("value_recall", row.get("recall", 0.0)) for row in rows)])
        if len(rows) <= _MAX_ROWS and gains.min() > 0:
            break
        del rows[int(gains.argmin())]
    return rows
