"""Combines the statistics of a learner's streams into one summary. Nothing here does I/O."""

from collections import Counter, defaultdict
from operator import add
from statistics import fmean

from iblds.metrics.drift.query_drift import QueryDrift
from iblds.metrics.statistics import QUERY_DRIFT, Statistics
from iblds.metrics.statistics.base import WINDOW, ratio
from iblds.metrics.statistics.checks import Checks
from iblds.metrics.statistics.detection import OUTCOMES, Detection
from iblds.metrics.statistics.errors import ServedErrors
from iblds.metrics.statistics.flags import MAX_UNCONFIRMED
from iblds.serving.decision import is_second_class_overdue
from iblds_consumers.control.status.facts import (
    FeatureDrift,
    LabelCounts,
    PositiveCounts,
    Quality,
    StageStatus,
)

_MAX_LISTED = 20

MetricValues = dict[tuple[str, str | None], float]
"""One stream's metric values, keyed by the metric's name and the value of its extra label."""


class LearnerSummary:
    """Accumulates one learner's totals, quality and drift over all of its streams."""

    def __init__(self) -> None:
        self._streams, self._totals = 0, Counter[str]()
        self._qualities: dict[str, list[Quality]] = defaultdict(list)
        self._outcomes = Counter[str | None]()
        self._lacks_answers = False
        self._one_class: list[str] = []
        self._unconfirmed: list[str] = []
        self._weights = [0.0] * len(OUTCOMES)
        self._is_censored = False
        self._drifting: list[FeatureDrift] = []

    def add(self, stream: str, statistics: Statistics) -> None:
        values = {(name, label): value or 0 for name, value, label in statistics.readings()}
        self._streams += 1
        self._totals.update(
            {name: int(value) for (name, label), value in values.items() if not label}
        )
        is_served = _has_late_labels(values)
        prefix = "served_" * is_served
        if is_served and _served_count(statistics) < WINDOW:
            self._lacks_answers = True
        elif quality := _quality_in(values, is_served=is_served):
            self._qualities[quality.measure].append(quality)
        for (name, outcome), count in values.items():
            if name == f"{prefix}recent_outcomes":
                self._outcomes[outcome] += int(count)
        if isinstance(detection := statistics.by_name.get(f"{prefix}detection"), Detection):
            self._weights = list(map(add, self._weights, detection.recent_totals()))
            self._is_censored |= detection.is_censored
        if values.get(("unconfirmed_positives", None), 0) >= MAX_UNCONFIRMED:
            self._unconfirmed.append(stream)
        if _lacks_second_class(values):
            self._one_class.append(stream)
        if isinstance(drift := statistics.by_name.get(QUERY_DRIFT), QueryDrift):
            large_shifts = ((name, shift) for name, shift in drift.worst() if shift.is_significant)
            self._drifting += [
                FeatureDrift(stream, name, shift.of_values, shift.of_missing)
                for name, shift in large_shifts
            ]

    def fill_in(self, stage: StageStatus) -> None:
        """Copies the summary into a stage's status, using the measure that most streams have."""
        totals = self._totals
        stage.streams, stage.examples = self._streams, totals["examples_total"]
        stage.one_class_streams = self._one_class[:_MAX_LISTED]
        stage.unconfirmed_streams = self._unconfirmed[:_MAX_LISTED]
        stage.is_censored = self._is_censored
        self._drifting.sort(key=lambda drift: -max(drift.of_values, drift.of_missing))
        stage.drifting = self._drifting[:_MAX_LISTED]
        if qualities := max(self._qualities.values(), key=len, default=None):
            means = (
                fmean(quality.value for quality in qualities),
                fmean(quality.baseline for quality in qualities),
            )
            stage.quality = Quality(
                qualities[0].measure, *means, all(quality.is_served for quality in qualities)
            )
        stage.is_quality_pending = self._lacks_answers and not stage.quality
        if (outcomes := self._outcomes) and not self._is_censored:
            counts = [outcomes[kind] for kind in OUTCOMES]
            _, false_alarms, missed, found = self._weights
            stage.positives = PositiveCounts(
                found=outcomes["true_positive"],
                missed=outcomes["false_negative"],
                false_alarms=outcomes["false_positive"],
                precision=ratio(found, found + false_alarms),
                recall=ratio(found, found + missed),
                is_weighted=self._weights != counts,
            )
        labels = LabelCounts(
            totals["served_total"], totals["waiting_queries"], totals["unmatched_labels_total"]
        )
        stage.labels = labels if labels != LabelCounts() else None


def _lacks_second_class(values: MetricValues) -> bool:
    return values.get(("known_classes", None)) == 1 and is_second_class_overdue(
        int(values.get(("examples_total", None), 0)),
        lacks_positive=values.get(("positive_rate", "all")) == 0,
    )


def _has_late_labels(values: MetricValues) -> bool:
    return any(
        name.startswith("served_") or name in ("late_examples_total", "waiting_queries")
        for (name, _), value in values.items()
        if value
    )


def _quality_in(values: MetricValues, *, is_served: bool) -> Quality | None:
    """Returns the first measure that a stream has, of PR-AUC, MAE and accuracy.

    Served answers are not compared with the last-label baseline, which knows labels too early.
    """
    prefix, skipped = ("served_", ("no_change", "last_value")) if is_served else ("", ())

    def baselines(metric: str) -> list[float]:
        return [
            value
            for (name, baseline), value in values.items()
            if name == metric and baseline not in skipped
        ]

    if (area := values.get((f"{prefix}pr_auc", "recent"))) is not None:
        return Quality("PR-AUC", area, values[f"{prefix}positive_rate", "recent"], is_served)
    if (error := values.get((f"{prefix}mae", "recent"))) is not None:
        return Quality("MAE", error, min(baselines("baseline_mae"), default=error), is_served)
    if (accuracy := values.get((f"{prefix or 'prequential_'}accuracy", None))) is not None:
        baseline = max(baselines("baseline_accuracy"), default=accuracy)
        return Quality("accuracy", accuracy, baseline, is_served)
    return None


def _served_count(statistics: Statistics) -> int:
    """Returns the number of served or backtested answers in the sliding window."""
    errors, checks = statistics.by_name.get("served_errors"), statistics.by_name.get("checks")
    if isinstance(checks, Checks) and "served" in checks.rates:
        return len(checks.rates["served"].recent)
    return len(errors.absolute.recent) if isinstance(errors, ServedErrors) else 0
