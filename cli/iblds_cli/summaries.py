"""The tables that `evaluate` prints."""

from typing import Any

import click

from iblds.errors import printable
from iblds.evaluation.statistics.detection import LONG_WINDOW
from iblds_cli.tables import print_table, text_table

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
    "false_positives": "false",
    "predicted_rate": "mean p",
}

_MOST_STREAM_ROWS = 40

Summary = dict[str, Any]


def print_summaries(summaries: list[Summary]) -> None:
    first = summaries[0]
    click.echo(f"{first['examples']:,} example{'s' * (first['examples'] != 1)}")
    baselines = [[name, first[key]] for key, name in _BASELINES.items() if key in first]
    baselines += [
        [rule.replace("_", " "), first[f"{rule}_mae"], first[f"{rule}_rmse"]]
        for rule in ("mean", "last_value")
        if f"{rule}_mae" in first
    ]
    _print(summaries, _COLUMNS, baselines)
    if "positive" not in first:
        return
    name = printable(first["positive"])
    click.echo(f"\nclass {name}: {first['positive_rate']:.2%} of all examples")
    _print(summaries, _DETECTION, [])
    if first["examples"] > LONG_WINDOW:
        rate = first["recent"]["positive_rate"]
        click.echo(f"\nclass {name}: {rate:.2%} of the last {LONG_WINDOW:,}")
        _print([{"learner": own["learner"], **own["recent"]} for own in summaries], _DETECTION, [])


def print_streams(summaries: list[Summary]) -> None:
    if not summaries:
        return
    largest = sorted(summaries, key=lambda own: -own["examples"])[:_MOST_STREAM_ROWS]
    keys = [key for key in _COLUMNS if key in largest[0]][:2]
    headings = ["stream", "learner", "examples"]
    click.echo("\nthe largest streams; --json gives all" * (len(largest) < len(summaries)))
    rows = ([own.get(key) for key in headings + keys] for own in largest)
    print_table(text_table(headings + [_COLUMNS[key] for key in keys], rows, left=2))


def _print(summaries: list[Summary], columns: dict[str, str], more: list[list[Any]]) -> None:
    keys = [key for key in columns if any(key in summary for summary in summaries)]
    rows = [[summary["learner"], *map(summary.get, keys)] for summary in summaries]
    print_table(text_table(["learner", *(columns[key] for key in keys)], rows + more))
