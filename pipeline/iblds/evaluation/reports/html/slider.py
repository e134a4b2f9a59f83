"""Prepares a threshold slider: the text of every figure at each of its positions."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.reports.html.wording import count, number, percent
from iblds.evaluation.runs import Summary
from iblds.evaluation.thresholds import AtThreshold, ThresholdCounts
from iblds.serving.decision import Decision

# The slider has no position below this threshold that would flag most events.
_LOW_THRESHOLD = 0.01


class Slider(NamedTuple):
    """One learner's slider. The page's script only copies these texts into place."""

    learner: str
    texts: dict[str, list[str]]
    """By figure, its text at each position."""
    start: int
    start_reason: str


def sliders(evaluated: Evaluated) -> Iterator[Slider]:
    decision = evaluated.job.decision
    for summary in evaluated.result.summaries:
        thresholds = evaluated.records[summary["learner"]].thresholds
        totals, *counts = thresholds.counts()
        steps = [
            at
            for at, above in pairwise([*counts, AtThreshold(0, 0, 0, 0, 0)])
            if at.threshold == _setting_of(decision)
            or (
                at.flags > above.flags
                and (at.threshold >= _LOW_THRESHOLD or 2 * at.flags <= totals.flags)
            )
        ]
        if steps and totals.found:
            rows = [_texts(thresholds, at, totals) for at in steps]
            texts = {name: [row[name] for row in rows] for name in rows[0]}
            yield Slider(summary["learner"], texts, *_start(steps, totals, summary, decision))


def other_lines(evaluated: Evaluated) -> list[str]:
    """Returns the lines that the job file needs beside the threshold, if it lacks them."""
    request, decision = evaluated.request, evaluated.job.decision

    def is_in_file(option: str) -> bool:
        is_set = getattr(request.job.decision, option) is not None
        return is_set and request.is_job_complete and option not in request.explicit

    names = {"positive": evaluated.recorder.positive, "value": decision.value}
    lines = {option: _toml_text(name) for option, name in names.items() if name is not None}
    if decision.blocking is not None:
        lines["blocking"] = str(decision.blocking).lower()
    elif evaluated.job.labels.default_label is not None:
        lines["blocking"] = "false  # true if you stop the flagged events"
    return [f"{option} = {text}" for option, text in lines.items() if not is_in_file(option)]


def replaced_options(decision: Decision) -> list[str]:
    """Returns the job's other rules, which would still apply beside the slider's line."""
    others = ("budget",) if decision.value is None else ("budget", "threshold")
    return [option for option in others if getattr(decision, option) is not None]


def _setting_of(decision: Decision) -> float | None:
    """Returns the job's value of the option that the slider sets."""
    return decision.threshold if decision.value is None else decision.cost


def _texts(thresholds: ThresholdCounts, at: AtThreshold, totals: AtThreshold) -> dict[str, str]:
    figures = thresholds.figures(at, totals)
    texts = {
        "threshold": np.format_float_positional(at.threshold, trim="-"),
        "found": count(at.found),
        "missed": count(totals.found - at.found),
        "false_alarms": count(at.false_alarms),
        "passed": count(totals.false_alarms - at.false_alarms),
    }
    texts |= {name: percent(figures.get(name)) for name in ("precision", "recall", "flag_rate")}
    if "flags_per_day" in figures:
        texts["flags_per_day"] = number(figures["flags_per_day"])
    if "value_caught" in figures:
        texts["value_caught"] = number(figures["value_caught"])
        texts["value_recall"] = percent(figures.get("value_recall"))
    return texts


def _start(
    steps: list[AtThreshold], totals: AtThreshold, summary: Summary, decision: Decision
) -> tuple[int, str]:
    setting, edges = _setting_of(decision), [at.threshold for at in steps]
    if not replaced_options(decision) and setting in edges:
        return edges.index(setting), "at the job's own setting"
    if decision.has_rule:
        distances = [abs(at.flags - summary["flags"]) for at in steps]
        return int(np.argmin(distances)), "where it flags about as many events as the job did"
    f1_scores = [at.found / (at.found + at.false_alarms + totals.found) for at in steps]
    return int(np.argmax(f1_scores)), "at the best F1 score, which balances precision and recall"


def _toml_text(text: str) -> str:
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(escaped)}"'
