"""Lists what a reader should know before trusting the report's figures."""

import re
from collections.abc import Iterator
from math import sqrt

from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.reports.html.headline import Headline, headline_of
from iblds.evaluation.reports.html.reading import shareable_notes
from iblds.evaluation.reports.html.wording import joined, percent, plural

_FEW_EXAMPLES, _FEW_POSITIVES = 500, 100
_LOW_SCORED_SHARE, _HIGH_LATE_SHARE = 0.5, 0.05
# The mean probability is off if it differs from the true rate by more than this factor.
_CALIBRATED_FACTOR = 1.25
_STANDARD_ERRORS = 2
# A guessed label has a warning of its own, and a wait is judged by the measured delays.
_find_unsure_guess = re.compile(r"guessed (?!--label |--after )(--[a-z-]+) .* \(CHECK\): ").match


def caveats(evaluated: Evaluated) -> list[str]:
    notes = shareable_notes(evaluated)
    found = [*evaluated.prepared.origins[0].doubts, *evaluated.result.doubts]
    found += [note.replace("warning: ", "", 1) for note in notes if "warning: " in note]
    found += [note for note in notes if "rows skipped: " in note or "be dead letters" in note]
    if guesses := [guess[1] for guess in map(_find_unsure_guess, notes) if guess]:
        found.append(f"Check the guess of {joined(guesses)}, under \u201cWhat was read\u201d")
    if evaluated.is_scored:
        found += [*_about_figures(evaluated), *_about_labels(evaluated)]
    return list(dict.fromkeys(filter(None, found)))


def _about_figures(evaluated: Evaluated) -> Iterator[str]:
    first, headline = evaluated.first, headline_of(evaluated)
    if evaluated.class_count == 1:
        yield "All scored events have one class, so no figure says anything about the model"
    elif not _beats_baseline(evaluated, headline):
        yield f"The model was not clearly better than {headline.baseline_name}"
    positives = evaluated.positive_count
    if first["examples"] < _FEW_EXAMPLES:
        yield f"With {plural(first['examples'], 'scored event')}, the figures depend much on chance"
    elif evaluated.view == "detection" and positives < _FEW_POSITIVES:
        yield f"With {plural(positives, 'scored positive')}, the figures depend much on chance"
    if positives >= _FEW_POSITIVES and first.get("predicted_rate") and first["positive_rate"]:
        factor = first["predicted_rate"] / first["positive_rate"]
        if max(factor, 1 / factor) > _CALIBRATED_FACTOR:
            yield f"The probabilities are too {'high' if factor > 1 else 'low'} on average"
    if evaluated.is_backtest and first["examples"] < _LOW_SCORED_SHARE * first["events"]:
        yield (
            f"Only {percent(first['examples'] / first['events'])} of the events could be scored. "
            "The table of events under \u201cAll figures\u201d gives the reasons"
        )


def _beats_baseline(evaluated: Evaluated, headline: Headline) -> bool:
    """A ranking or an accuracy must win by more than chance would explain."""
    first, positives = evaluated.first, evaluated.positive_count
    value, baseline, events = first[headline.key], headline.baseline, first["examples"]
    if baseline is None or headline.key == "mae":
        return bool(baseline is None or value < baseline)
    if headline.key == "accuracy":
        return bool(value - baseline > _STANDARD_ERRORS * sqrt(baseline * (1 - baseline) / events))
    # This is the standard error of a random ranking's ROC AUC.
    error = sqrt((1 / positives + 1 / max(events - positives, 1)) / 12)
    return bool(value > baseline and first.get("roc_auc", 0) - 0.5 > _STANDARD_ERRORS * error)


def _about_labels(evaluated: Evaluated) -> Iterator[str]:
    delays, request = evaluated.recorder.delays, evaluated.request
    if delays and delays.late > _HIGH_LATE_SHARE * delays.count:
        fate = (
            "count as the default label" if evaluated.job.labels.default_label else "are left out"
        )
        yield (
            f"Of the labels, {percent(delays.late / delays.count)} came after the wait, so their "
            f"events {fate}"
        )
    is_instant = delays.span_for(1) == 0 if delays and delays.count else not evaluated.is_backtest
    if (
        is_instant
        and evaluated.prepared.is_users_data
        and not (request.delay.rows or evaluated.job.target.horizon)
    ):
        yield (
            "Each label was learned right after its event. If labels come later in real life, "
            "these figures are too good: give --delay or --label-time"
        )
