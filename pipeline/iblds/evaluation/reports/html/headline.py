"""Chooses the one figure by which the report compares learners and baselines."""

from typing import NamedTuple

from iblds.evaluation.recording.groups import Group
from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.reports.html.wording import number, percent, score


class Headline(NamedTuple):
    """The figure by which learners are compared, and the best that a baseline reaches."""

    key: str
    name: str
    baseline: float | None
    baseline_name: str

    def text(self, value: float | None) -> str:
        return {"pr_auc": score, "mae": number}.get(self.key, percent)(value)

    def of_group(self, group: Group) -> float | None:
        return group.figures()["pr_auc" if self.key == "pr_auc" else "result"]

    def merit(self, value: float) -> float:
        """Returns a number that is higher for a better value."""
        return -value if self.key == "mae" else value


def headline_of(evaluated: Evaluated) -> Headline:
    first = evaluated.first
    if evaluated.view == "numbers":
        rules = {"mean_mae": "the mean so far", "last_value_mae": "the last known value"}
        best = min(rules, key=lambda key: first.get(key, float("inf")))
        return Headline("mae", "mean absolute error", first.get(best), f"predicting {rules[best]}")
    if evaluated.view == "detection" and "pr_auc" in first:
        return Headline("pr_auc", "PR-AUC", first["positive_rate"], "ranking at random")
    rules = {"majority_accuracy": "the most common class", "no_change_accuracy": "the last label"}
    best = max(rules, key=first.__getitem__)
    return Headline("accuracy", "accuracy", first[best], f"predicting {rules[best]}")
