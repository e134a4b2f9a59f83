"""Which series a stream has, and their current values."""

from collections.abc import Iterator
from typing import NamedTuple

from iblds.evaluation.statistics import Statistics


class Series(NamedTuple):
    description: str
    label: str | None = None
    """Beside `stream` and `learner`."""


class Reading(NamedTuple):
    name: str
    value: float
    label: str | None = None


SERIES = {
    "examples_total": Series("Examples scored."),
    "correct_total": Series("Examples predicted correctly before they were learned."),
    "prequential_accuracy": Series("Accuracy over the last 100 examples."),
    "baseline_accuracy": Series("The same for the no-change and majority rules.", "baseline"),
    "baseline_correct_total": Series("Examples that those rules got right.", "baseline"),
    "absolute_accuracy": Series("Synthetic: accuracy on clean test points, last 100 examples."),
    "served_accuracy": Series("Accuracy of the last 100 answers whose label has come."),
    "served_total": Series("Answers whose label has come."),
    "served_correct_total": Series("Those of them that were right."),
    "kappa": Series("Cohen's kappa over all examples."),
    "kappa_temporal": Series("Kappa against the no-change rule, over all examples."),
    "drift_rate": Series("Share of labels that change in 10 steps.", "kind"),
    "case_base_size": Series("Cases in the model's memory."),
    "shifts_total": Series("Concept shifts detected."),
    "cases_removed_total": Series("Cases removed from memory.", "reason"),
    "waiting_queries": Series("Queries that wait for their label."),
    "waiting_labels": Series("Labels that wait for their query."),
    "expired_queries_total": Series("Queries that were dropped before a label came."),
    "unmatched_labels_total": Series("Labels that were dropped before a query came."),
    "stream_partitions": Series("Partitions that have fed this stream; more than 1 is a fault."),
}

_FROM_TOTALS = {
    "cases": "case_base_size",
    "shifts": "shifts_total",
    "waiting_queries": "waiting_queries",
    "waiting_labels": "waiting_labels",
    "expired_queries": "expired_queries_total",
    "unmatched_labels": "unmatched_labels_total",
    "partitions": "stream_partitions",
}


def readings(statistics: Statistics) -> Iterator[Reading]:
    """A figure that is undefined is left out, and never shown as 0."""
    tally, windowed = statistics.tally, statistics.windowed()
    served = tally.rates.get("served")
    figures = {
        ("examples_total", None): tally.examples,
        ("correct_total", None): tally.correct,
        ("prequential_accuracy", None): windowed.get("learner"),
        ("baseline_accuracy", "no_change"): windowed.get("no_change"),
        ("baseline_accuracy", "majority"): windowed.get("majority"),
        ("baseline_correct_total", "no_change"): tally.no_change_correct,
        ("baseline_correct_total", "majority"): tally.majority_correct,
        ("absolute_accuracy", None): statistics.current("absolute"),
        ("served_accuracy", None): statistics.current("served"),
        ("served_total", None): served.trials if served else None,
        ("served_correct_total", None): served.hits if served else None,
        ("kappa", None): statistics.kappa,
        ("kappa_temporal", None): statistics.kappa_temporal,
        ("drift_rate", "concept"): statistics.current("concept_drift"),
        ("drift_rate", "model"): statistics.current("model_drift"),
    }
    for (name, label), value in figures.items():
        if value is not None:
            yield Reading(name, value, label)
    for total, count in tally.totals.items():
        if total in _FROM_TOTALS:
            yield Reading(_FROM_TOTALS[total], count)
        elif total.startswith("removed_"):
            yield Reading("cases_removed_total", count, total.removeprefix("removed_"))
