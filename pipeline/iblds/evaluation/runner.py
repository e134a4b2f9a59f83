"""Runs a prepared evaluation, in row order or as a backtest, and collects its result."""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple, Protocol

import msgspec

from iblds.core.events import Example
from iblds.core.times import now
from iblds.core.values import as_text
from iblds.entities.history import EntityHistory
from iblds.evaluation.backtest.history import History
from iblds.evaluation.backtest.replay import Replay
from iblds.evaluation.entity_rows import with_entity_features
from iblds.evaluation.lookups import LookupSources, report_lookups, with_lookups
from iblds.evaluation.predictions import OnPredictions
from iblds.evaluation.progressive import ProgressiveValidation, first_labels, with_rare_class
from iblds.evaluation.recording.delays import LabelDelays
from iblds.evaluation.recording.recorder import Recorder
from iblds.evaluation.request import EvaluationRequest
from iblds.evaluation.result_checks import check_result
from iblds.evaluation.runs import LearnerRun, NewLearners, OnProgress, StreamRuns, Summary
from iblds.job.definition import Job
from iblds.job.inference.leaks import LeakFinder
from iblds.lookups.join import LookupJoin
from iblds.notes import framed, in_full
from iblds.serving.decision import Decision
from iblds.serving.horizon import Horizon
from iblds.serving.intervals import quantile_calibrator
from iblds.serving.job_interface import JobInterface, LearnedUntil
from iblds.sources.source import Origin, Source
from iblds.wire.fields import FieldMapping

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class HistoryReader(Protocol):
    """Reads a job's events and labels, from files or from topics."""

    def read_into(
        self, history: History, max_events: int | None, on_progress: OnProgress
    ) -> None: ...


class EvaluationResult(NamedTuple):
    """The figures of an evaluation, and its trained learners."""

    summaries: list[Summary]
    by_stream: list[Summary]
    runs: list[LearnerRun[Any]]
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
            notes += self._with_source(origin, origin.notes[self._notes_shown[index] :])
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
        if job.has_weights:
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
        with _rare_collections(), closing(self._lookups) if self._lookups else nullcontext():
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
        """False for a synthetic stream, a named data set and prices, whose label is built in."""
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
        doubts = list(check_result(self.job, runs.first[0].scorer.learner.classes, summaries))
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
        fields, lookups = self.job.fields, tuple(lookup.portable for lookup in self.job.lookups)
        if self.reads_raw_events and (lookups or FieldMapping(fields).changes_features):
            return JobInterface(fields, keeps_label=bool(self.job.target.horizon), lookups=lookups)
        return None

    def _losses(self) -> list[str]:
        return [
            loss for origin in self.origins for loss in self._with_source(origin, origin.losses())
        ]

    def _with_source(self, origin: Origin, notes: list[str]) -> list[str]:
        """Starts each note with the name of its source, unless that is the source of the events."""
        if origin is self.origins[0]:
            return notes
        return [framed(f"{origin.name}: ", note) for note in notes]


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Batches of events hold no cycles, so frequent garbage collections would only cost time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _sampled(
    rows: Iterator[tuple[int, Example]], leaks: LeakFinder
) -> Iterator[tuple[int, Example]]:
    """Yields the first rows, and adds each to the leak finder until that is full."""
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
