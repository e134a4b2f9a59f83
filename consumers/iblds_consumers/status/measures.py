"""A learner's figures over all of its streams, from the statistics of each. No I/O."""

from collections import Counter, defaultdict
from statistics import fmean

from iblds.evaluation.statistics import QUERY_DRIFT, Statistics
from iblds.evaluation.statistics.query_drift import QueryDrift
from iblds_consumers.status.facts import Drift, Labels, Quality, Stage

_MOST_NAMED, _EXAMPLES_FOR_ONE_CLASS = 20, 20


class Measures:
    def __init__(self) -> None:
        self._streams, self._totals = 0, Counter[str]()
        self._qualities: dict[str, list[Quality]] = defaultdict(list)
        self._one_class: list[str] = []
        self._drifting: list[Drift] = []

    def add(self, stream: str, statistics: Statistics) -> None:
        figures = {(name, label): value or 0 for name, value, label in statistics.readings()}
        self._streams += 1
        self._totals.update(
            {name: int(value) for (name, label), value in figures.items() if not label}
        )
        if quality := _quality_in(figures):
            self._qualities[quality.measure].append(quality)
        is_grown = figures.get(("examples_total", None), 0) >= _EXAMPLES_FOR_ONE_CLASS
        if is_grown and figures.get(("known_classes", None)) == 1:
            self._one_class.append(stream)
        if isinstance(drift := statistics.by_name.get(QUERY_DRIFT), QueryDrift):
            far = ((name, move) for name, move in drift.worst() if move.is_far)
            self._drifting += [
                Drift(stream, name, own.of_values, own.of_missing) for name, own in far
            ]

    def fill_in(self, stage: Stage) -> None:
        totals = self._totals
        stage.streams, stage.examples = self._streams, totals["examples_total"]
        stage.one_class_streams = self._one_class[:_MOST_NAMED]
        self._drifting.sort(key=lambda own: -max(own.of_values, own.of_missing))
        stage.drifting = self._drifting[:_MOST_NAMED]
        if usual := max(self._qualities.values(), key=len, default=None):
            means = fmean(own.value for own in usual), fmean(own.baseline for own in usual)
            stage.quality = Quality(usual[0].measure, *means)
        labels = Labels(
            totals["served_total"], totals["waiting_queries"], totals["unmatched_labels_total"]
        )
        stage.labels = labels if labels != Labels() else None


def _quality_in(figures: dict[tuple[str, str | None], float]) -> Quality | None:
    def baselines(series: str) -> list[float]:
        return [value for (name, _), value in figures.items() if name == series]

    for prefix in ("served_", ""):
        if (area := figures.get((f"{prefix}pr_auc", "recent"))) is not None:
            return Quality("PR-AUC", area, figures[f"{prefix}positive_rate", "recent"])
    if (error := figures.get(("mae", "recent"))) is not None:
        return Quality("MAE", error, min(baselines("baseline_mae"), default=error))
    if (accuracy := figures.get(("prequential_accuracy", None))) is not None:
        return Quality("accuracy", accuracy, max(baselines("baseline_accuracy")))
    return None
