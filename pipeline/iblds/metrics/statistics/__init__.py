"""Computes prequential (test-then-train) metrics, for `evaluate` and for Prometheus."""

from functools import cache
from pkgutil import resolve_name
from typing import Any

import msgspec

from iblds.errors import SnapshotError
from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import MetricDefinition, Reading, Statistic

QUERY_DRIFT = "query_drift"
# Every statistic, keyed by the name under which checkpoints store it.
STATISTICS = {
    "examples": "iblds.metrics.statistics.examples:Examples",
    "accuracy": "iblds.metrics.statistics.accuracy:Accuracy",
    "agreement": "iblds.metrics.statistics.agreement:Agreement",
    "baselines": "iblds.metrics.statistics.baselines:Baselines",
    "log_loss": "iblds.metrics.statistics.log_loss:LogLoss",
    "detection": "iblds.metrics.statistics.detection:Detection",
    "served_detection": "iblds.metrics.statistics.detection:ServedDetection",
    "caught_value": "iblds.metrics.statistics.flags:CaughtValue",
    "served_caught_value": "iblds.metrics.statistics.flags:ServedCaughtValue",
    "unconfirmed_flags": "iblds.metrics.statistics.flags:UnconfirmedFlags",
    "errors": "iblds.metrics.statistics.errors:RegressionErrors",
    "served_errors": "iblds.metrics.statistics.errors:ServedErrors",
    "quantiles": "iblds.metrics.statistics.quantiles:QuantileErrors",
    "served_quantiles": "iblds.metrics.statistics.quantiles:ServedQuantileErrors",
    "number_baselines": "iblds.metrics.statistics.errors:RegressionBaselines",
    "checks": "iblds.metrics.statistics.checks:Checks",
    "alarms": "iblds.metrics.drift.alarms:Alarms",
    "totals": "iblds.metrics.statistics.totals:Totals",
    QUERY_DRIFT: "iblds.metrics.drift.query_drift:QueryDrift",
}


class Statistics:
    """Holds all statistics of one learner on one stream.

    A metric that is undefined is left out, and never reported as 0.
    """

    def __init__(self, stored: dict[str, Any] | None = None, *, only: tuple[str, ...] = ()) -> None:
        stored, self._classes = stored or {}, _statistic_classes(only)
        try:
            self.by_name: dict[str, Statistic] = {
                name: msgspec.convert(stored[name], statistic_class)
                for name, statistic_class in self._classes.items()
                if name in stored
            }
        except msgspec.ValidationError as error:
            raise SnapshotError(f"the statistics are corrupt: {error}") from None

    def update(self, scores: Scores) -> None:
        for name, statistic_class in self._classes.items():
            if statistic_class.task in (None, scores.task):
                if name not in self.by_name:
                    self.by_name[name] = statistic_class()
                self.by_name[name].update(scores)

    def summary(self) -> dict[str, Any]:
        """Returns the values that `evaluate` reports."""
        metrics = (
            item for statistic in self.by_name.values() for item in statistic.summary().items()
        )
        return {key: value for key, value in metrics if value is not None}

    def readings(self) -> list[Reading]:
        """Returns the samples that the metrics consumer exports."""
        return [
            reading
            for statistic in self.by_name.values()
            for reading in statistic.readings()
            if reading[1] is not None
        ]


def metric_definitions() -> dict[str, MetricDefinition]:
    """Returns the definition of every metric that a statistic exports, by metric name."""
    return {
        name: definition
        for statistic_class in _statistic_classes().values()
        for name, definition in statistic_class.definitions.items()
    }


@cache
def _statistic_classes(only: tuple[str, ...] = ()) -> dict[str, type[Statistic]]:
    return {
        name: resolve_name(path) for name, path in STATISTICS.items() if name in only or not only
    }
