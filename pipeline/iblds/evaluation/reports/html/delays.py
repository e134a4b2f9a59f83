"""Says how late the labels came, and what that means for the job's `after`."""

from collections.abc import Iterator

from iblds.evaluation.recording.delays import LabelDelays
from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.reports.html.wording import count, percent, plural, span, span_option
from iblds.evaluation.reports.tables import ReportTable

_ENOUGH = 0.99
_SHARES = (0.5, 0.9, 0.95, _ENOUGH, 1.0)
# A shorter wait is proposed only if it would be at most this share of the present one.
_MUCH_SHORTER = 0.7


def delay_sentences(evaluated: Evaluated) -> Iterator[str]:
    delays, rows = evaluated.recorder.delays, evaluated.request.delay.rows
    if horizon := evaluated.job.target.horizon:
        yield f"Each label is the field's own value, one horizon ({horizon}) after the forecast."
    elif delays is None:
        when = f"{plural(rows, 'row')} after" if rows else "right after"
        yield f"The rows were taken in their order, and each label was learned {when} its event."
    elif not delays.count:
        yield "No label was reported for any event."
    elif not delays.span_for(1):
        yield "Every label had the time of its event, so the data does not tell their delay."
    else:
        yield from _advice(evaluated, delays)


def delay_table(delays: LabelDelays) -> ReportTable:
    shares = delays.shares()
    rows = [
        [f'after = "{span_option(span_ms)}"', percent(shares[span_ms]), count(missed)]
        for span_ms in dict.fromkeys(map(delays.span_for, _SHARES))
        for missed in [(1 - shares[span_ms]) * delays.count]
        if span_ms
    ]
    return ReportTable("", ["wait", "labels in time", "too late"], rows)


def _advice(evaluated: Evaluated, delays: LabelDelays) -> Iterator[str]:
    policy, enough_ms = evaluated.job.labels.policy, delays.span_for(_ENOUGH)
    late = f"{plural(delays.late, 'label')} ({percent(delays.late / delays.count)})"
    yield (
        f"Half of the {plural(delays.count, 'label')} came within {span(delays.span_for(0.5))}, "
        f"and 99% within {span(enough_ms)}. The job waits for {span(policy.wait_ms)}, and "
        f"{late if delays.late else 'no label'} came later than that."
    )
    line = f'after = "{span_option(enough_ms)}"'
    if delays.late > (1 - _ENOUGH) * delays.count:
        harm = (
            "is learned and scored with the default label"
            if policy.waits_to_the_end
            else "is not learned"
        )
        yield f"An event whose label is late {harm}. Raise the wait to {line} to catch 99%."
    elif not policy.waits_to_the_end:
        yield "The wait is long enough. A label is learned when it comes, however long the wait."
    elif 0 < enough_ms <= _MUCH_SHORTER * policy.wait_ms:
        yield (
            f"The wait could be shorter: {line} would still catch 99% of the labels, and each "
            "event would get its final label sooner."
        )
    else:
        yield "The wait suits these labels."
    yield "A label that had not come when the data was taken is not counted, so some may be slower."
