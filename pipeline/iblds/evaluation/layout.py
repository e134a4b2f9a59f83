"""Fits a job to the files or frames that it is evaluated on, and infers what it leaves open."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from iblds.errors import InvalidInputError, listed, quoted
from iblds.evaluation.backtest.files import FileLayout
from iblds.evaluation.request import EvaluationRequest
from iblds.job.definition import Job
from iblds.job.inference.ids import ids_differ_in_case
from iblds.job.inference.infer import propose
from iblds.job.inference.proposal import Proposal, Sample
from iblds.job.inference.times import only_date_format
from iblds.job.labels import DEFAULT_WAIT, span_ms
from iblds.lookups.spec import is_looked_up, of_events, of_tables
from iblds.sources.examples import FIELD_OPTIONS, fields_for_file, given_options
from iblds.sources.source import RecordSource
from iblds.wire.fields import find_name
from iblds.wire.keys import KEY

_MAY_BE_ABSENT = frozenset({"id", "time", "ignore", "categorical", "numeric", "missing", "text"})
_POLICY_OPTIONS = ("label_on_arrival", "default_label", "after")


class FittedJob(NamedTuple):
    """A job whose field names have been matched to the columns of the data to evaluate."""

    job: Job
    layout: FileLayout | None
    """None where the rows are evaluated in their order, and not by their times."""


def fit_job(
    request: EvaluationRequest,
    events: RecordSource,
    labels: RecordSource | None,
    tables: Sequence[Sample] = (),
) -> FittedJob:
    """Notes each guess in the origin of the events."""
    given = _given(request, events, labels)
    needs_time = request.asks_for_times or (
        bool(given.get("label_time")) and not request.delay.rows
    )
    proposal = propose(
        events.sample,
        labels.sample if labels else None,
        given,
        needs_id=labels is not None,
        needs_time=needs_time,
        is_offline=True,
        wants_entities=request.infers_entities,
        tables=tables,
    )
    guessed = _options_to_guess(request, given, proposal, has_labels=labels is not None)
    is_timed = needs_time or (
        request.is_job_complete
        and "time" in given
        and not (request.delay.rows or request.job.target.horizon)
        and not request.stream_options.hidden_context
    )
    if not is_timed:
        guessed -= set(_POLICY_OPTIONS)
    # A job with no time field goes by the records' timestamps. A file's time stands in for those.
    events.origin.notes += proposal.notes(guessed | ({"time"} if is_timed else set()))
    events.origin.doubts += proposal.label_doubts() if "label" in guessed else []
    options = given | {name: proposal.value(name) for name in guessed - {"ignore"}}
    if "ignore" in guessed:
        options["ignore"] = fields_for_file(proposal).ignore
    _leave_out_label_columns(options, events, labels)
    if not is_timed:
        _note_row_order(request, events, given)
        return FittedJob(Job.from_options(**options), None)
    if request.delay.span and "after" not in given:
        waits = (options.get("after") or DEFAULT_WAIT, request.delay.span)
        options["after"] = f"{sum(span_ms('--after', wait) for wait in waits)}ms"
    job = Job.from_options(**options)
    job.labels.check_consistent()
    return FittedJob(job, _layout(request, job, proposal, events, labels))


def _given(
    request: EvaluationRequest, events: RecordSource, labels: RecordSource | None
) -> dict[str, Any]:
    """Returns the job's options, without the fields that a job may name and this file lacks."""
    job = request.job
    optional = _MAY_BE_ABSENT - request.explicit if request.is_job_complete else frozenset()
    lookups = job.lookups
    fields = replace(
        of_events(job.fields, lookups), id=None if job.fields.id == KEY else job.fields.id
    )
    label, label_time, label_id = fields.label, job.labels.label_time, job.labels.label_id
    entities = tuple(
        name if is_looked_up(name, lookups) else _required(events, "--entities", name)
        for name in job.enrichment.entity_fields
    )
    for name in (lookup.field for lookup in lookups if not is_looked_up(lookup.field, lookups)):
        # A table also knows its columns by their positions, which an event's fields lack.
        if not find_name([name], [_required(events, "--lookup", name)]):
            raise events.missing_field("--lookup", name)
    resolved = events.resolve(replace(fields, label=None) if labels else fields, optional)
    if labels:
        label = label and _required(labels, "--label", label)
        if label_id not in (None, KEY):
            label_id = _required(labels, "--label-id", str(label_id))
        elif request.is_job_complete or job.fields.id not in (None, "id"):
            label_id = labels.field_named(resolved.id or "id")
        else:
            label_id = None
        if label_time:
            label_time = _required(labels, "--label-time", label_time)
        elif request.is_job_complete and resolved.time:
            label_time = labels.field_named(resolved.time)
    else:
        label = resolved.label
        if label_time and (not request.is_job_complete or "label_time" in request.explicit):
            label_time = _required(events, "--label-time", label_time)
        elif label_time and (label_time := events.field_named(label_time)) == resolved.time:
            label_time = None  # the job's labels topic names its time as the events do
    options = job.options() | vars(resolved) | ({"entities": entities} if entities else {})
    options |= {"label": label, "label_id": label_id, "label_time": label_time}
    if (value := job.decision.value) and not is_looked_up(value, lookups):
        options["value"] = _required(events, "--value", value)
    for option, names in vars(of_tables(job.fields, lookups)).items():
        if isinstance(names, tuple):
            options[option] += names
    if label and (labels is None or "label" in request.explicit):
        options["label_on_arrival"] = None
    return given_options(options)


def _options_to_guess(
    request: EvaluationRequest, given: dict[str, Any], proposal: Proposal, *, has_labels: bool
) -> set[str]:
    wanted = {"id", "label_id", "label_time"} if has_labels else {"label"}
    wanted.add("date_format")
    if not request.is_job_complete:
        wanted |= {*FIELD_OPTIONS, "ignore", "entities", *_POLICY_OPTIONS}
        wanted |= {"positive"} if has_labels and not proposal.value("label") else set()
    if "label_on_arrival" in given and "label_time" in given and not has_labels:
        # A label time is then the label, unless a job's export has a label column as well.
        is_named = proposal.options["label"].is_sure and proposal.value("label")
        if is_named and "label_on_arrival" in request.explicit:
            given["ignore"] = (*given.get("ignore", ()), proposal.value("label"))
        if not is_named or "label_on_arrival" in request.explicit:
            wanted.discard("label")
    lists = {"ignore", "categorical", "numeric", "text"}
    return {name for name in wanted if name not in given or name in lists}


def _leave_out_label_columns(
    options: dict[str, Any], events: RecordSource, labels: RecordSource | None
) -> None:
    """What only a label can tell must not be a feature, even if the events' file has it too."""
    names = [options.get("label_time"), options.get("label") if labels else None]
    found = (events.field_named(name) for name in names if name)
    roles = (None, options.get("time"), options.get("id"))
    leaks = [name for name in found if name not in roles]
    options["ignore"] = tuple(dict.fromkeys([*options.get("ignore", ()), *leaks]))


def _note_row_order(
    request: EvaluationRequest, events: RecordSource, given: dict[str, Any]
) -> None:
    if (time := request.job.fields.time) and "time" not in given:
        events.origin.notes.append(
            f"warning: the job's time field {quoted(time)} is absent, so rows are taken in order"
        )


def _layout(
    request: EvaluationRequest,
    job: Job,
    proposal: Proposal,
    events: RecordSource,
    labels: RecordSource | None,
) -> FileLayout:
    if request.stream_options.hidden_context:
        raise events.origin.error("--hidden-context reorders rows, so it cannot go with times")
    if request.job.fields.time and not job.fields.time:
        raise events.missing_field("--time", request.job.fields.time)
    if not (time := job.fields.time or proposal.value("time")):
        raise _no_time(events, "--time", "event's time")
    time = _required(events, "--time", time)
    if labels is None:
        if not job.fields.label and not (job.labels.label_on_arrival and job.labels.label_time):
            raise events.origin.error("no field is left to be the label: name one in --label")
        _check_label_guess(request, job, proposal, events)
        return FileLayout(time, job.labels.label_time)
    if not job.fields.id:
        raise events.origin.error("no field differs in every event: name the event's id in --id")
    _required(events, "--id", job.fields.id)
    if job.fields.label and job.labels.label_on_arrival:
        raise labels.origin.error("give --label or --label-on-arrival, not both")
    label_id = _required(labels, "--label-id", job.labels.label_id or job.fields.id)
    if not job.labels.label_time and not request.delay.span:
        advice = ", or say how late labels come, as in --delay 7d"
        raise _no_time(labels, "--label-time", "time at which a label became known", advice)
    date_format = None
    if job.labels.label_time and not request.job.fields.date_format:
        date_format = only_date_format(labels.sample, job.labels.label_time)
    if folds_ids := ids_differ_in_case(events.sample, job.fields.id, labels.sample, label_id):
        events.origin.notes.append(
            "the labels' ids are matched in any letter case, which a job on Kafka would not do"
        )
    return FileLayout(time, job.labels.label_time, label_id, date_format, folds_ids)


def _check_label_guess(
    request: EvaluationRequest, job: Job, proposal: Proposal, events: RecordSource
) -> None:
    """A job that labels by arrival has two classes, so a field with more is not its label."""
    guess, label = proposal.options["label"], job.fields.label
    is_doubtful = request.job.labels.label_on_arrival and not guess.is_sure
    if is_doubtful and label and len(events.sample.fields[label].counts) > 2:
        raise events.origin.error(
            "the job's labels come apart from its events: give their file in --labels, or "
            "name the field that holds them in --label"
        )


def _required(source: RecordSource, option: str, name: str) -> str:
    if (found := source.field_named(name)) is None:
        raise source.missing_field(option, name)
    return found


def _no_time(source: RecordSource, option: str, what: str, advice: str = "") -> InvalidInputError:
    fields = source.sample.fields
    if dates := [name for name, field in fields.items() if field.is_dates]:
        return source.origin.error(
            f"the field {quoted(dates[0])} looks like the {what}, but not every row has a time "
            f"that can be read, and {quoted(fields[dates[0]].values[0])} is its first value: set "
            f"--date-format, or name the right field in {option}"
        )
    return source.origin.error(
        f"no field holds the {what}: name one of {listed(list(fields))} in {option}{advice}"
    )
