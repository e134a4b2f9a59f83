"""Words the top of the report: how well the job did, and what puts the figures in doubt."""

import re
from collections.abc import Iterator
from math import log, sqrt
from typing import NamedTuple

from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.reports.html.reading import shareable_notes
from iblds.evaluation.reports.html.wording import count, joined, number, percent, plural, score
from iblds.evaluation.runs import Summary

_FEW_EXAMPLES, _FEW_POSITIVES = 500, 100
_LOW_SCORED_SHARE, _HIGH_LATE_SHARE = 0.5, 0.05
# The mean probability is off if it differs from the true rate by more than this factor.
_CALIBRATED_FACTOR = 1.25
_STANDARD_ERRORS = 2
# A guessed label has a warning of its own, and a wait is judged by the measured delays.
_find_unsure_guess = re.compile(r"guessed (?!--label |--after )(--[a-z-]+) .* \(CHECK\): ").match


class Headline(NamedTuple):
    """The figure by which learners are compared, and the best that a baseline reaches."""

    key: str
    name: str
    baseline: float | None
    baseline_name: str

    def text(self, value: float | None) -> str:
        return {"pr_auc": score, "mae": number}.get(self.key, percent)(value)

    def merit(self, value: float) -> float:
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


def findings(evaluated: Evaluated) -> Iterator[str]:
    """Yields short paragraphs, the most important first."""
    if not evaluated.is_scored:
        yield "No answer could be scored, so this report cannot say how good the job is."
        return
    first, headline = evaluated.first, headline_of(evaluated)
    yield _against_baseline(first, headline)
    if evaluated.view == "detection":
        yield from _flags(evaluated)
    elif (positive := evaluated.recorder.positive) is not None:
        figures = evaluated.records[first["learner"]].slices.whole().figures()
        if figures["pr_auc"]:
            yield (
                f"It ranked the events of the smaller class, \u201c{positive}\u201d, with a PR-AUC "
                f"of about {figures['pr_auc']:.2f}. Ranking at random gives {figures['label']:.2f}."
            )
    if "blocked_events" in first:
        yield (
            f"It blocked {plural(first['blocked_events'], 'event')} and learned nothing from their "
            "labels, as in a live job. This report still scores those events."
        )
    if "coverage" in first:
        yield (
            f"Its intervals held {percent(first['coverage'])} of the true values, where the aim "
            f"was {percent(evaluated.job.target.interval)}."
        )
    if coverages := first.get("quantile_coverage"):
        parts = [f"the {level} quantile for {percent(share)}" for level, share in coverages.items()]
        yield f"The true value was at or below {joined(parts)} of the events."
    if len(evaluated.result.summaries) > 1:
        yield _comparison(evaluated.result.summaries, headline)
    yield _over_time(evaluated, headline)


def doubts(evaluated: Evaluated) -> list[str]:
    notes = shareable_notes(evaluated)
    found = [*evaluated.prepared.origins[0].doubts, *evaluated.result.doubts]
    found += [note.replace("warning: ", "", 1) for note in notes if "warning: " in note]
    found += [note for note in notes if "rows skipped: " in note or "be dead letters" in note]
    if guesses := [guess[1] for guess in map(_find_unsure_guess, notes) if guess]:
        found.append(f"Check the guess of {joined(guesses)}, under \u201cWhat was read\u201d")
    if evaluated.is_scored:
        found += [*_doubts_of_figures(evaluated), *_doubts_of_labels(evaluated)]
    return list(dict.fromkeys(found))


def _against_baseline(first: Summary, headline: Headline) -> str:
    name, value, baseline = first["learner"], first[headline.key], headline.baseline
    text = headline.text(value)
    if baseline is None:
        return f"The {headline.name} of {name} was {text}."
    rival = f"{headline.baseline_name.capitalize()} gives {headline.text(baseline)}"
    if headline.key == "pr_auc":
        return (
            f"{name} ranked the events of the class \u201c{first['positive']}\u201d with a PR-AUC "
            f"of {text}, where 1 is perfect. {rival}, so {name} reached "
            f"{value / baseline:,.{int(value < 10 * baseline)}f} times that."
        )
    error, baseline_error = (
        (value, baseline) if headline.key == "mae" else (1 - value, 1 - baseline)
    )
    if error < baseline_error:
        rival += f", so {name} removed {percent(1 - error / baseline_error)} of that error"
    own = f"was off by {text} on average" if headline.key == "mae" else f"was right for {text}"
    events = f"{'over' if headline.key == 'mae' else 'of'} {plural(first['examples'], 'event')}"
    return f"{name} {own} {events}. {rival}."


def _flags(evaluated: Evaluated) -> Iterator[str]:
    first, decision = evaluated.first, evaluated.job.decision
    found, missed = first["true_positives"], first["false_negatives"]
    rule = "With the job's decision" if decision.has_rule else "With no threshold set,"
    if first.get("flags_per_day"):
        rule += f" it flagged {number(first['flags_per_day'])} events a day, and"
    else:
        rule += " it"
    text = f"{rule} found {count(found)} of {plural(found + missed, 'positive')}"
    if "precision" in first:
        text += f": a recall of {percent(first.get('recall'))} at a precision of "
        text += percent(first["precision"])
    if "value_recall" in first:
        text += (
            f". These flags caught {number(first['value_caught'])} in {decision.value}, which is "
            f"{percent(first['value_recall'])} of the positives' total"
        )
    yield f"{text}." + (
        ""
        if decision.has_rule
        else " Such a job flags an event only if that class is the likeliest."
    )
    if "predicted_rate" in first and 0 < (rate := first["positive_rate"]) < 1:
        constant = -rate * log(rate) - (1 - rate) * log(1 - rate)
        text = (
            f"Its probabilities averaged {percent(first['predicted_rate'])}, and {percent(rate)} "
            "of the events were positive."
        )
        if len({label for label, _ in evaluated.records[first["learner"]].confusion}) == 2:
            text += (
                f" Their log loss was {score(first['log_loss'])}, against {score(constant)} for "
                "always predicting that rate."
            )
        yield text


def _comparison(summaries: list[Summary], headline: Headline) -> str:
    known = [summary for summary in summaries if headline.key in summary]
    known.sort(key=lambda summary: -headline.merit(summary[headline.key]))
    parts = [f"{summary['learner']} ({headline.text(summary[headline.key])})" for summary in known]
    return f"By {headline.name}, the learners rank as follows, best first: {joined(parts)}."


def _over_time(evaluated: Evaluated, headline: Headline) -> str:
    first, key = evaluated.first, "pr_auc" if headline.key == "pr_auc" else "result"
    thirds = [part.figures()[key] for part in evaluated.records[first["learner"]].slices.parts(3)]
    text = ""
    if len(thirds) == 3 and None not in thirds:
        text = (
            f"Over the three thirds of the run, the {headline.name} of {first['learner']} was "
            f"{joined(list(map(headline.text, thirds)))}. "
        )
    if alarms := first["alarms"]:
        return f"{text}Its errors rose sharply enough for {plural(alarms, 'drift alarm')}."
    return f"{text}There was no drift alarm."


def _doubts_of_figures(evaluated: Evaluated) -> Iterator[str]:
    first, headline = evaluated.first, headline_of(evaluated)
    labels = {label for label, _ in evaluated.records[first["learner"]].confusion}
    if len(labels) == 1:
        yield "All scored events have one class, so no figure says anything about the model"
    elif not _beats_baseline(first, headline):
        yield f"The model was not clearly better than {headline.baseline_name}"
    positives = 0
    if evaluated.view == "detection":
        positives = first["true_positives"] + first["false_negatives"]
    if first["examples"] < _FEW_EXAMPLES:
        yield f"With {plural(first['examples'], 'scored event')}, chance moves the figures much"
    elif evaluated.view == "detection" and positives < _FEW_POSITIVES:
        yield f"With {plural(positives, 'scored positive')}, chance moves the figures much"
    if positives >= _FEW_POSITIVES and first.get("predicted_rate") and first["positive_rate"]:
        factor = first["predicted_rate"] / first["positive_rate"]
        if max(factor, 1 / factor) > _CALIBRATED_FACTOR:
            yield f"The probabilities are too {'high' if factor > 1 else 'low'} on average"
    if evaluated.is_backtest and first["examples"] < _LOW_SCORED_SHARE * first["events"]:
        yield (
            f"Only {percent(first['examples'] / first['events'])} of the events could be scored. "
            "The table of events under \u201cAll figures\u201d gives the reasons"
        )


def _beats_baseline(first: Summary, headline: Headline) -> bool:
    """A ranking or an accuracy must win by more than chance would explain."""
    value, baseline, events = first[headline.key], headline.baseline, first["examples"]
    if baseline is None or headline.key == "mae":
        return bool(baseline is None or value < baseline)
    if headline.key == "accuracy":
        return bool(value - baseline > _STANDARD_ERRORS * sqrt(baseline * (1 - baseline) / events))
    # This is the standard error of a random ranking's ROC AUC.
    positives = first["true_positives"] + first["false_negatives"]
    error = sqrt((1 / positives + 1 / max(events - positives, 1)) / 12)
    return bool(value > baseline and first.get("roc_auc", 0) - 0.5 > _STANDARD_ERRORS * error)


def _doubts_of_labels(evaluated: Evaluated) -> Iterator[str]:
    delays, request = evaluated.recorder.delays, evaluated.request
    if delays and delays.late > _HIGH_LATE_SHARE * delays.count:
        fate = (
            "count as the default label" if evaluated.job.labels.default_label else "are left out"
        )
        yield (
            f"Of the labels, {percent(delays.late / delays.count)} came after the wait, so their "
            f"events {fate}"
        )
    is_instant = not delays.span_for(1) if delays and delays.count else not evaluated.is_backtest
    if (
        is_instant
        and evaluated.prepared.is_users_data
        and not (request.delay.rows or evaluated.job.target.horizon)
    ):
        yield (
            "Each label was learned right after its event. If labels come later in real life, "
            "these figures are too good: give --delay or --label-time"
        )
