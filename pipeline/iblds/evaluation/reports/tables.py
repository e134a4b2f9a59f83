"""Chooses the figures of an evaluation that are shown, in a terminal and in a notebook alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from iblds.errors import printable
from iblds.metrics.statistics.detection import LONG_WINDOW

_COLUMNS = {
    "accuracy": "accuracy",
    "absolute_accuracy": "absolute",
    "kappa": "kappa",
    "kappa_temporal": "kappa-t",
    "log_loss": "log loss",
    "mae": "MAE",
    "rmse": "RMSE",
    "coverage": "coverage",
    "interval_width": "width",
    "cases": "cases",
    "learner_seconds": "CPU s",
}
_BASELINES = {"no_change_accuracy": "no-change", "majority_accuracy": "majority"}
_DETECTION = {
    "precision": "precision",
    "recall": "recall",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR-AUC",
    "true_positives": "found",
    "false_negatives": "missed",
    "false_positives": "false alarms",
    "predicted_rate": "mean p",
}
_BY_PERIOD = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "mae": "MAE",
    "rmse": "RMSE",
    "coverage": "coverage",
    "pr_auc": "PR-AUC",
    "recall": "recall",
    "positive_rate": "true rate",
    "predicted_rate": "mean p",
}
_EVENT_COUNTS = {
    "examples": "scored",
    "no_model_events": "answered before there was a model",
    "pending_events": "still waiting for a label when the data ends",
    "expired_events": "with no label in time",
    "incomplete_events": "not learned, as the labels were incomplete",
    "ambiguous_events": "not learned, as their label fits another stream too",
    "refused_label_events": "not learned, as their label could not be used",
    "repeated_events": "repeating an earlier id",
}
_LABEL_COUNTS = {
    "labels": "labels read",
    "unmatched_labels": "labels that match no event",
    "late_labels": "labels that came after the wait",
    "early_labels": "labels dated before their event",
    "repeated_labels": "further labels for one event",
    "repeated_ids": "events that repeat an id",
}
_LOOKUP_COUNTS = {
    "current": "row of their time",
    "later": "row may be later",
    "no_row": "no row",
    "no_key": "no key",
}
_THRESHOLD_COLUMNS = {
    "flag_rate": ("of all events", ".2%"),
    "precision": ("precision", ".3f"),
    "recall": ("recall", ".3f"),
}
_VALUE_COLUMNS = {"value_caught": ("value caught", ",.0f"), "value_recall": ("of all value", ".1%")}
_BLOCKING = {
    "blocked_events": "events blocked, whose labels were hidden",
    "explored_events": "flagged events let through",
    "estimated_precision": "precision that a live job would report",
    "estimated_recall": "recall that a live job would report",
}
_MAX_STREAM_ROWS = 40

Summary = dict[str, Any]


class ReportTable(NamedTuple):
    """One table of a report, with its title."""

    title: str
    headings: list[str]
    rows: list[list[Any]]
    text_columns: int = 1
    """This many columns at the left hold text, and the others hold numbers."""


def report_tables(summaries: list[Summary], by_stream: list[Summary]) -> Iterator[ReportTable]:
    first = summaries[0]
    is_backtest = "periods" in first
    if warnings := first.get("warnings"):
        yield ReportTable("CHECK", ["before you trust these figures"], [[w] for w in warnings])
    if is_backtest:
        yield from _counts(first)
    if lookups := first.get("lookups"):
        rows = [[counts["table"], *map(counts.get, _LOOKUP_COUNTS)] for counts in lookups]
        yield ReportTable("events by their lookups", ["table", *_LOOKUP_COUNTS.values()], rows)
    if is_backtest and not any(summary.get("examples") for summary in summaries):
        return
    baselines = [[name, first[key]] for key, name in _BASELINES.items() if key in first]
    baselines += [
        [rule.replace("_", " "), first[f"{rule}_mae"], first[f"{rule}_rmse"]]
        for rule in ("mean", "last_value")
        if f"{rule}_mae" in first
    ]
    unit = "served answer" if is_backtest else "example"
    title = f"{first['examples']:,} {unit}{'s' * (first['examples'] != 1)}"
    if left_out := first["examples"] - first.get("examples_with_proba", first["examples"]):
        title += f"; {left_out:,} had no answer: wrong for accuracy, left out of log loss and AUC"
    yield _by_learner(title, summaries, _COLUMNS, baselines)
    if any("pinball_loss" in summary for summary in summaries):
        yield _quantiles(summaries)
    if "positive_rate" in first:
        name = f"class {first['positive']}"
        title = f"{name}: {first['positive_rate']:.2%} of all examples"
        yield _by_learner(title, summaries, _DETECTION, [])
        if (
            first["examples"] > LONG_WINDOW
            and not is_backtest
            and "positive_rate" in first["recent"]
        ):
            title = f"{name}: {first['recent']['positive_rate']:.2%} of the last {LONG_WINDOW:,}"
            recent = [{"learner": part["learner"], **part["recent"]} for part in summaries]
            yield _by_learner(title, recent, _DETECTION, [])
        yield from (_thresholds(part) for part in summaries if part.get("thresholds"))
    if "blocked_events" in first:
        yield _blocking(first)
    if is_backtest:
        yield _by_period(summaries)
    if by_stream:
        yield stream_table(by_stream)


def format_cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if type(value) is int else printable(str(value))


def _counts(summary: Summary) -> Iterator[ReportTable]:
    events = [[text, summary.get(key, 0)] for key, text in _EVENT_COUNTS.items()]
    shown = events[:3] + [row for row in events[3:] if row[1]]
    yield ReportTable(f"{summary['events']:,} events", ["events", "count"], shown)
    inputs = [[text, summary[key]] for key, text in _LABEL_COUNTS.items()]
    yield ReportTable("labels and ids", ["input", "count"], inputs)


def _quantiles(summaries: list[Summary]) -> ReportTable:
    rows = [
        [summary["learner"], level, loss, summary["quantile_coverage"][level]]
        for summary in summaries
        for level, loss in summary.get("pinball_loss", {}).items()
    ]
    return ReportTable("quantiles", ["learner", "level", "pinball loss", "coverage"], rows, 2)


def _thresholds(summary: Summary) -> ReportTable:
    """The first row is the job's own decision, and each other is that of a fixed threshold."""
    is_by_value = "valueless_events" in summary
    columns = {"flags_per_day": ("flags a day", ",.1f")} if "flags_per_day" in summary else {}
    columns |= _THRESHOLD_COLUMNS | (_VALUE_COLUMNS if is_by_value else {})
    named = [("this job", summary)] + [
        (np.format_float_positional(row["threshold"], trim="-"), row)
        for row in summary["thresholds"]
    ]
    return ReportTable(
        f"what {summary['learner']} would flag",
        ["--cost" if is_by_value else "--threshold", *(name for name, _ in columns.values())],
        [
            [
                name,
                *(format(row[k], spec) if k in row else None for k, (_, spec) in columns.items()),
            ]
            for name, row in named
        ],
    )


def _blocking(summary: Summary) -> ReportTable:
    rows = [[text, summary[key]] for key, text in _BLOCKING.items() if key in summary]
    title = f"{summary['learner']} blocks its flags; the other tables also score the hidden labels"
    return ReportTable(title, ["blocking", ""], rows)


def _by_period(summaries: list[Summary]) -> ReportTable:
    periods = [
        {"learner": summary["learner"], **period}
        for summary in summaries
        for period in summary["periods"]
    ]
    periods.sort(key=lambda period: period["start"])
    keys = [key for key in _BY_PERIOD if any(key in period for period in periods)]
    if "pr_auc" in keys:
        keys.remove("accuracy")  # it says little of a rare class
    names = ["start", *["learner"] * (len(summaries) > 1)]
    return ReportTable(
        f"by {summaries[0]['period']}, in UTC",
        [*names, "events", "scored", *(_BY_PERIOD[key] for key in keys)],
        [[period.get(key) for key in (*names, "events", "examples", *keys)] for period in periods],
        text_columns=len(names),
    )


def stream_table(summaries: list[Summary]) -> ReportTable:
    largest = sorted(summaries, key=lambda summary: -summary["examples"])[:_MAX_STREAM_ROWS]
    keys = [key for key in _COLUMNS if key in largest[0]][:2]
    headings = ["stream", "learner", "examples"]
    return ReportTable(
        "each stream" if len(largest) == len(summaries) else "the largest streams",
        headings + [_COLUMNS[key] for key in keys],
        [[summary.get(key) for key in headings + keys] for summary in largest],
        text_columns=2,
    )


def _by_learner(
    title: str, summaries: list[Summary], columns: dict[str, str], more_rows: list[list[Any]]
) -> ReportTable:
    keys = [key for key in columns if any(key in summary for summary in summaries)]
    rows = [[summary["learner"], *map(summary.get, keys)] for summary in summaries]
    return ReportTable(title, ["learner", *(columns[key] for key in keys)], rows + more_rows)
