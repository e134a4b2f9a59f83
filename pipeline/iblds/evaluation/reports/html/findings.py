"""Writes the sentences at the top of the report, which say how well the job did."""

from collections.abc import Iterator
from math import log

from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.reports.html.headline import Headline, headline_of
from iblds.evaluation.reports.html.slider import sliders
from iblds.evaluation.reports.html.wording import count, joined, number, percent, plural, score
from iblds.evaluation.runs import Summary
from iblds.serving.decision import is_named


def findings(evaluated: Evaluated) -> Iterator[str]:
    """Yields short paragraphs, the most important first."""
    if not evaluated.is_scored:
        yield "No answer could be scored, so this report cannot say how good the job is."
        return
    first, headline = evaluated.first, headline_of(evaluated)
    yield _against_baseline(first, headline)
    if evaluated.view == "detection":
        yield _positives(evaluated)
        yield _flags(evaluated)
        yield from _calibration(evaluated)
    elif (positive := evaluated.recorder.positive) is not None:
        figures = evaluated.first_record.slices.whole().figures()
        if figures["pr_auc"]:
            yield (
                f"It ranked the events of the smaller class, \u201c{positive}\u201d, with a PR-AUC "
                f"of about {figures['pr_auc']:.2f}. Ranking at random gives {figures['label']:.2f}."
            )
    elif evaluated.view == "numbers":
        yield from _means(evaluated)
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


def _against_baseline(first: Summary, headline: Headline) -> str:
    name, value, baseline = first["learner"], first[headline.key], headline.baseline
    text = headline.text(value)
    if baseline is None:
        return f"The {headline.name} of {name} was {text}."
    rival = f"{headline.baseline_name.capitalize()} gives {headline.text(baseline)}"
    if headline.key == "pr_auc":
        return (
            f"The learner {name} ranked the positives with a PR-AUC of {text}, where 1 is perfect. "
            f"{rival}, so {name} reached "
            f"{value / baseline:,.{int(value < 10 * baseline)}f} times that."
        )
    error, baseline_error = (
        (value, baseline) if headline.key == "mae" else (1 - value, 1 - baseline)
    )
    if error < baseline_error:
        rival += f", so {name} removed {percent(1 - error / baseline_error)} of that error"
    events = plural(first["examples"], "event")
    if headline.key == "mae":
        return f"The learner {name} was off by {text} on average over {events}. {rival}."
    return f"The learner {name} was right for {text} of {events}. {rival}."


def _positives(evaluated: Evaluated) -> str:
    first, arrival = evaluated.first, evaluated.job.labels.arrival_label
    text = f"A positive is an event of the class \u201c{first['positive']}\u201d"
    if is_named(arrival, first["positive"]):
        text += ", which means that it was reported among the labels in time"
    if "pr_auc" in first:
        text += ". PR-AUC is the share of flags that are right, averaged over all levels of recall"
    return f"{text}."


def _means(evaluated: Evaluated) -> Iterator[str]:
    figures = evaluated.first_record.slices.whole().figures()
    if figures["label"] is not None:
        name = f"The label, {evaluated.label_name}," if evaluated.label_name else "The label"
        yield (
            f"{name} averaged {number(figures['label'])}, and the predictions averaged "
            f"{number(figures['prediction'])}."
        )


def _at_best_threshold(evaluated: Evaluated) -> str | None:
    """A job with no threshold flags few events, so its own flags say little about the model."""
    slider = next(sliders(evaluated), None)
    if not slider or slider.learner != evaluated.first["learner"]:
        return None
    at = {name: texts[slider.start] for name, texts in slider.texts.items()}
    option = "threshold" if evaluated.job.decision.value is None else "cost"
    return (
        f"With a {option} of {at['threshold']}, chosen in hindsight, the job would have "
        f"flagged {at['flag_rate']} of the events and found {at['recall']} of the positives. "
        f"Of these flags, {at['precision']} would have been right."
    )


def _flags(evaluated: Evaluated) -> str:
    first, decision = evaluated.first, evaluated.job.decision
    found, missed = first["true_positives"], first["false_negatives"]
    rule = "With the job's decision," if decision.has_rule else "With no threshold set,"
    if first.get("flags_per_day"):
        rule += f" the learner flagged {number(first['flags_per_day'])} events a day, and"
    else:
        rule += " the learner"
    text = f"{rule} found {count(found)} of {plural(found + missed, 'positive')}"
    if "precision" in first:
        text += f": a recall of {percent(first.get('recall'))} at a precision of "
        text += percent(first["precision"])
    if "value_recall" in first:
        text += (
            f". These flags caught {number(first['value_caught'])} in {decision.value}, which is "
            f"{percent(first['value_recall'])} of the positives' total"
        )
    if decision.has_rule:
        return f"{text}."
    text += ". Such a job flags an event only if the positive class is the likeliest."
    return " ".join(filter(None, [_at_best_threshold(evaluated), text]))


def _calibration(evaluated: Evaluated) -> Iterator[str]:
    first = evaluated.first
    if "predicted_rate" in first and 0 < (rate := first["positive_rate"]) < 1:
        constant = -rate * log(rate) - (1 - rate) * log(1 - rate)
        text = (
            f"Its probabilities averaged {percent(first['predicted_rate'])}, and {percent(rate)} "
            "of the events were positive."
        )
        if evaluated.class_count == 2:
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
    first = evaluated.first
    thirds = list(map(headline.of_group, evaluated.first_record.slices.parts(3)))
    text = ""
    if len(thirds) == 3 and None not in thirds:
        text = (
            f"Over the three thirds of the run, the {headline.name} of {first['learner']} was "
            f"{joined(list(map(headline.text, thirds)))}. "
        )
    if alarms := first["alarms"]:
        return (
            f"{text}There {'was' if alarms == 1 else 'were'} {plural(alarms, 'drift alarm')}. An "
            "alarm marks a sudden rise in errors, to which the model adapts by itself."
        )
    return f"{text}There was no drift alarm."
