"""Opens the data of an evaluation, and runs it in row order or as a backtest."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple, Protocol

import msgspec

from iblds.core.events import Example
from iblds.core.times import now
from iblds.core.values import as_text
from iblds.entities.history import EntityHistory
from iblds.errors import InvalidInputError, quoted
from iblds.evaluation.backtest.files import FileReader
from iblds.evaluation.backtest.history import History
from iblds.evaluation.backtest.replay import Replay
from iblds.evaluation.entity_rows import with_entity_features
from iblds.evaluation.layout import fit_job
from iblds.evaluation.lookups import LookupSources, report_lookups, with_lookups
from iblds.evaluation.predictions import OnPredictions
from iblds.evaluation.progressive import ProgressiveValidation, first_labels, with_rare_class
from iblds.evaluation.recording.delays import LabelDelays
from iblds.evaluation.recording.recorder import Recorder
from iblds.evaluation.request import EvaluationRequest
from iblds.evaluation.runs import LearnerRun, NewLearners, OnProgress, StreamRuns, Summary
from iblds.job.definition import Job
from iblds.job.inference.leaks import LeakFinder
from iblds.lookups.join import LookupJoin
from iblds.notes import framed, in_full
from iblds.serving.decision import Decision
from iblds.serving.horizon import Horizon
from iblds.serving.intervals import quantile_calibrator
from iblds.serving.job_interface import JobInterface, LearnedUntil
from iblds.sources.catalogue import apply_stream_options, open_content
from iblds.sources.examples import examples_of
from iblds.sources.source import Origin, RecordSource, Source
from iblds.sources.splitting import with_stream_field
from iblds.wire.fields import FieldMapping

_MAX_USUAL_CLASSES = 20


class HistoryReader(Protocol):
    """Reads a job's events and labels, from files or from topics."""

    def read_into(
        self, history: History, max_events: int | None, on_progress: OnProgress
    ) -> None: ...


class EvaluationResult(NamedTuple):
    """The figures of an evaluation, and its trained learners."""

    summaries: list[Summary]
    by_stream: list[Summary]
    runs: list[LearnerRun]  # type: ignore[type-arg]
    """Each learner's run. Empty where the source was split into streams."""
    remarks: list[str]
    """What the user should know of the data, beyond the notes from before the run."""
    doubts: list[str]
    """Those of the remarks that put the figures in doubt."""
    recorder: Recorder | None
    """What the HTML report needs, if the request wants one."""


@dataclass
class PreparedEvaluation:
    """An evaluation that is ready to run: its data is open and its job's options are inferred."""

    request: EvaluationRequest
    job: Job
    data: Source | HistoryReader
    origins: list[Origin]
    """The origin of the events, and then that of the labels if they have their own."""
    tables: LookupSources
    reads_raw_events: bool = True
    _notes_shown: list[int] = field(default_factory=lambda: [0, 0])
    _learned_until: LearnedUntil | None = None
    _entities: EntityHistory | None = None
    _lookups: LookupJoin | None = None

    def take_notes(self) -> list[str]:
        """Returns what has been decided about the data since the last call."""
        notes: list[str] = []
        for index, origin in enumerate(self.origins):
            prefix = f"{origin.name}: " * index
            notes += [framed(prefix, note) for note in origin.notes[self._notes_shown[index] :]]
            self._notes_shown[index] = len(origin.notes)
        return notes

    def run(
        self,
        new_learners: NewLearners,
        *,
        draws_curve: bool,
        on_predictions: OnPredictions | None,
        on_progress: OnProgress = lambda what, done, total: None,
    ) -> EvaluationResult:
        request, job = self.request, self.job
        if job.fields.weight or job.decision.explore:
            for learner in new_learners().values():
                learner.check_takes_weights()
        validation = ProgressiveValidation(
            request.delay.rows,
            job.decision,
            job.target.interval,
            quantiles=job.target.quantiles,
            stream_field=job.inputs.stream_field,
            draws_curve=draws_curve,
            on_predictions=on_predictions,
            on_progress=on_progress,
        )
        self._entities = EntityHistory(spec) if (spec := job.entity_spec()) else None
        self._lookups = job.new_lookup_join()
        with closing(self._lookups) if self._lookups else nullcontext():
            if self._lookups:
                self.tables.load(job, self._lookups, self.origins[0].notes, on_progress)
            if isinstance(self.data, Source):
                return self._validate(validation, self.data, new_learners)
            return self._backtest(validation, self.data, new_learners)

    def _backtest(
        self, validation: ProgressiveValidation, reader: HistoryReader, new_learners: NewLearners
    ) -> EvaluationResult:
        request, job, on_progress = self.request, self.job, validation.on_progress
        policy, task, delay_ms = job.label_policy, job.target.task, request.delay.milliseconds
        delays = LabelDelays() if request.wants_report else None
        on_delay = delays.add if delays else None
        history = History(
            policy, task, request.limits, delay_ms, self._entities, self._lookups, on_delay
        )
        with closing(history):
            reader.read_into(history, request.stream_options.examples, on_progress)
            if not history.event_count:
                losses = map(in_full, self._losses())
                raise self.origins[0].error(": ".join(["there are no events", *losses]))
            history.match()
            if job.target.horizon:
                source = Source(self.origins[0], _in_time_order(history, job), history.event_count)
                return self._validate(validation, source, new_learners)
            replay = Replay(job, history, self.origins[0], new_learners)
            recorder = None
            if request.wants_report:
                sizes = history.class_counts, history.event_count
                recorder = self._recorder(replay.runs, replay.decision, *sizes)
                recorder.delays = delays
                recorder.span_ms = history.start_ms, history.last_event_ms
            replay.run(
                recorder,
                draws_curve=validation.draws_curve,
                on_predictions=validation.on_predictions,
                on_progress=on_progress,
            )
        self._note_leaks(history.leaks)
        self._learned_until = history.learned_until
        return self._result(replay.runs, replay.summaries(), recorder)

    def _validate(
        self, validation: ProgressiveValidation, source: Source, new_learners: NewLearners
    ) -> EvaluationResult:
        target, leaks = self.job.target, LeakFinder()
        if self._lookups:
            source.rows = with_lookups(source.rows, self._lookups)
        if target.task == "classification":
            validation = replace(validation, decision=with_rare_class(validation.decision, source))
        classes: Counter[str] = Counter()
        if self.request.wants_report and target.task == "classification":
            classes.update(
                as_text(y) for y in first_labels(source) if isinstance(y, str | int | float)
            )
        if not target.horizon and self.is_users_data:
            source.rows = chain(_sampled(source.rows, leaks), source.rows)
        if target.horizon:
            label = source.origin.label or self.job.fields.label
            validation = replace(validation, horizon=Horizon.of(target.horizon, label))
        if self.job.fields.time or not isinstance(self.data, Source):
            source.rows = self._noting_times(source.rows)
        if self._entities:
            if not self.job.fields.time:
                raise source.origin.error("--entities needs each event's time: name it in --time")
            delay, field = validation.delay, validation.stream_field
            source.rows = with_entity_features(source.rows, self._entities, delay, field)
        runs, recorder = validation.new_runs(new_learners), None
        if self.request.wants_report:
            recorder = self._recorder(runs, validation.decision, classes, source.length)
        validation.run(source, runs, recorder)
        self._note_leaks(leaks)
        return self._result(runs, runs.summaries(), recorder)

    def _recorder(
        self, runs: StreamRuns[Any], decision: Decision, classes: Counter[str], total: int | None
    ) -> Recorder:
        probes = self.request.probes_own_models
        return Recorder(self.job, runs, decision, classes, total, probes_own_models=probes)

    def _noting_times(self, rows: Iterator[tuple[int, Example]]) -> Iterator[tuple[int, Example]]:
        """Yields the rows, and then notes the newest time among them that is not in the future."""
        newest_ms, now_ms = 0, now()
        for row in rows:
            if newest_ms < (time_ms := row[1].time_ms or 0) <= now_ms:
                newest_ms = time_ms
            yield row
        self._learned_until = LearnedUntil(newest_ms) if newest_ms else None

    @property
    def is_users_data(self) -> bool:
        """A synthetic stream, a named data set and prices define their own label."""
        is_named = isinstance(self.data, Source) and isinstance(self.request.source, str)
        return bool(self.origins[0].label) or not is_named

    def _note_leaks(self, leaks: LeakFinder) -> None:
        self.origins[0].doubts[:0] = [
            f"{leak.name} may leak the label: {leak.evidence}. If it is known only after the "
            f"outcome, these figures are too good: use --ignore {leak.name}"
            for leak in leaks.find(self.job.target.task)
        ]

    def _result(
        self, runs: StreamRuns[Any], summaries: list[Summary], recorder: Recorder | None
    ) -> EvaluationResult:
        if recorder:
            recorder.finish()
        of_whole = runs.by_stream.get(None, [])
        if interface := self._interface():
            interface = msgspec.structs.replace(interface, learned_until=self._learned_until)
        for run in of_whole:
            run.scorer.learner.job = interface
            state = run.scorer.calibrator and run.scorer.calibrator.state().of_quantiles()
            run.scorer.learner.calibrator = quantile_calibrator(state)
            # Each model may go on learning by itself.
            is_last = run is of_whole[-1]
            run.scorer.learner.entity_history = (
                self._entities if is_last else deepcopy(self._entities)
            )
        doubts = list(_doubts(self.job, runs.first[0].scorer.learner.classes, summaries))
        if self._lookups:
            counts = report_lookups(self.job, self._lookups, self.origins[0])
            summaries = [summary | {"lookups": counts} for summary in summaries]
        remarks = [*self.take_notes(), *self._losses(), *doubts]
        if warnings := list(map(in_full, self.origins[0].doubts)):
            summaries = [{"warnings": warnings} | summary for summary in summaries]
        by_stream = runs.stream_summaries()
        return EvaluationResult(summaries, by_stream, of_whole, remarks, doubts, recorder)

    def _interface(self) -> JobInterface | None:
        if self.reads_raw_events and self.request.runs_job:
            return self.job.interface()
        fields, lookups = self.job.fields, tuple(own.portable for own in self.job.lookups)
        if self.reads_raw_events and (lookups or FieldMapping(fields).changes_features):
            return JobInterface(fields, keeps_label=bool(self.job.target.horizon), lookups=lookups)
        return None

    def _losses(self) -> list[str]:
        return [
            framed(f"{origin.name}: " * index, loss)
            for index, origin in enumerate(self.origins)
            for loss in origin.losses()
        ]


def prepare(request: EvaluationRequest, *, reports_drift: bool = False) -> PreparedEvaluation:
    tables = LookupSources(request)
    if request.source is None:
        return _prepare_topics(request, tables)
    job, options, task = request.job, request.stream_options, request.job.target.task
    fields = with_stream_field(job.event_fields, job.inputs.stream_field)
    has_job_time = request.is_job_complete and bool(job.fields.time)
    content = open_content(
        request.source,
        options,
        fields,
        request.file_options,
        reports_drift=reports_drift,
        task=task,
        detects_prices=not (request.asks_for_times or has_job_time or job.lookups),
    )
    if isinstance(content, Source):
        if job.enrichment:
            option = "keys for --lookup" if job.lookups else "--entities"
            raise content.origin.error(f"this source has no fields that could be {option}")
        if request.asks_for_times:
            raise content.origin.error(
                "this source has no field with a time, so its labels can only be late by a count "
                "of rows, as in --delay 500"
            )
        source = apply_stream_options(content, options, task)
        return PreparedEvaluation(
            request, job, source, [source.origin], tables, reads_raw_events=False
        )
    labels = None if request.labels is None else _open_labels(request)
    job, layout = fit_job(request, content, labels, tables.samples)
    if layout:
        origins = [source.origin for source in (content, labels) if source]
        reader = FileReader(job, layout, content, labels, request.limits)
        return PreparedEvaluation(request, job, reader, origins, tables)
    fields = with_stream_field(job.event_fields, job.inputs.stream_field)
    source = examples_of(content, fields, task, is_label_given=bool(request.job.fields.label))
    source = apply_stream_options(source, options, task)
    return PreparedEvaluation(request, job, source, [source.origin], tables)


def _open_labels(request: EvaluationRequest) -> RecordSource:
    labels = open_content(
        request.labels,
        request.stream_options,
        request.job.fields,
        request.file_options,
        detects_prices=False,
        holds_labels=True,
    )
    if not isinstance(labels, RecordSource):
        raise InvalidInputError("--labels must be a file or a frame of records with an event's id")
    if not isinstance(request.labels, str):
        labels.origin.name = "the labels"
    return labels


def _prepare_topics(request: EvaluationRequest, tables: LookupSources) -> PreparedEvaluation:
    # An evaluation of files needs no Kafka client, so it is imported only here.
    from iblds.evaluation.backtest.topics import TopicReader
    from iblds.kafka.cluster import Cluster
    from iblds.kafka.registries import open_registry
    from iblds.kafka.sampling import topic_reader

    request.job.check_can_relay()
    cluster = Cluster(request.kafka)
    records = topic_reader(
        cluster, request.message_limits, open_registry(request.kafka, lambda: False)
    )
    reader = TopicReader(request.job, cluster, records)
    return PreparedEvaluation(request, request.job, reader, [reader.origin], tables)


def _sampled(
    rows: Iterator[tuple[int, Example]], leaks: LeakFinder
) -> Iterator[tuple[int, Example]]:
    """Yields as many rows as the finder takes."""
    while not leaks.is_full and (row := next(rows, None)):
        yield row
        leaks.add([(row[1].x, row[1].y)])


def _in_time_order(history: History, job: Job) -> Iterator[tuple[int, Example]]:
    """Yields the events for a forecaster, which takes its labels from later events."""
    for times, events, *_ in history.batches(history.batch_size):
        for time_ms, event in zip(times.tolist(), events, strict=True):
            if job.inputs.stream_field:
                event.x[job.inputs.stream_field] = event.stream
            yield (
                event.place,
                Example(event.x, None, event.id, time_ms=time_ms, weight=event.weight),
            )


def _doubts(job: Job, classes: list[object], summaries: list[Summary]) -> Iterator[str]:
    if len(classes) > _MAX_USUAL_CLASSES and all(type(label) is int for label in classes):
        yield f"{len(classes)} numbers were taken as classes: for amounts, use --task regression"
    first = summaries[0]
    if count := first.get("valueless_events"):
        field = quoted(job.decision.value)
        yield f"{count:,} events have no positive number in {field}, so their value counts as 0"
    if any(part.get("true_positives") == 0 < part["false_negatives"] for part in summaries):
        yield "no positive was found: " + (
            "choose a lower --cost, or a larger --budget"
            if job.decision.budget or job.decision.cost is not None
            else "a rare class needs a low --threshold, such as 0.1"
        )
    yield from (f"the labels are incomplete: {gap}" for gap in first.get("label_gaps", ()))
    is_unscored = "events" in first and not first.get("examples") and not first["label_gaps"]
    if is_unscored and job.labels.policy.waits_to_the_end:
        yield (
            f"no answer could be scored: each event is learned after {job.labels.after}, so the "
            "data must cover more than twice that. Give a shorter --after, or a longer history"
        )
    elif is_unscored:
        yield (
            "no answer could be scored: no event came after a label had been learned, and had "
            "its own by the end of the data. Check --after, and that labels name their events"
        )
    if first.get("labels") and first["unmatched_labels"] > first["labels"] / 2:
        yield "most labels match no event: check that --id and --label-id hold the same id"
    if first.get("labels") and first["late_labels"] > first["labels"] / 2:
        yield "most labels came after their event's wait, and were not learned: raise --after"
