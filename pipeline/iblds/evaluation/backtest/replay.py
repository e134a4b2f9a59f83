"""Runs learners over a history, and sums up the answers that they served."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from iblds.core.values import Features
from iblds.errors import InvalidInputError, MemoryFullError, listed, quoted
from iblds.evaluation.backtest.blocking import Blocker
from iblds.evaluation.backtest.history import EventBatch, History, PastEvent
from iblds.evaluation.backtest.periods import Periods
from iblds.evaluation.backtest.scorer import Served, ServedScorer
from iblds.evaluation.backtest.step_groups import StepSplitter
from iblds.evaluation.backtest.timeline import Steps, timeline
from iblds.evaluation.predictions import Answers, EventColumns, OnPredictions, prediction_lines
from iblds.evaluation.recording.features import UpcomingEvents
from iblds.evaluation.recording.recorder import Recorder
from iblds.evaluation.runs import NewLearners, OnProgress, StreamRuns, Summary
from iblds.job.definition import Job
from iblds.job.gap_reports import describe
from iblds.learners.facade import Learner
from iblds.serving.decision import is_named, rare_class_by_counts
from iblds.serving.intervals import calibrator_for
from iblds.sources.source import Origin

_UNSCORED = (
    "no_model",
    "pending",
    "expired",
    "repeated",
    "incomplete",
    "ambiguous",
    "refused_label",
)
_INPUT_COUNTS = (
    "labels",
    "unmatched_labels",
    "late_labels",
    "early_labels",
    "repeated_labels",
    "repeated_ids",
)
_CURVE_POINTS, _MIN_CURVE_STEP = 1_000, 20


class Replay:
    """Answers each event of a history at its time, from what had been learned by then."""

    def __init__(
        self, job: Job, history: History, origin: Origin, new_learners: NewLearners
    ) -> None:
        self._job, self._history, self._origin = job, history, origin
        self.decision = job.decision
        if self.decision.positive is None:
            self.decision = replace(
                job.decision, positive=rare_class_by_counts(history.class_counts)
            )
        self.decision.check_is_complete()
        classes, positive = list(+history.class_counts), self.decision.positive
        if positive and len(classes) > 1 and not any(is_named(name, positive) for name in classes):
            raise origin.error(
                f"--positive names {quoted(positive)}, but the classes are {listed(classes)}"
            )
        self._blocker = Blocker(self.decision, history) if self.decision.blocking else None
        self.runs = StreamRuns(new_learners, self._new_scorer)
        self._splitters = defaultdict[str | None, StepSplitter](
            partial(StepSplitter, job.target.task)
        )
        self._periods = Periods(history.start_ms, history.last_event_ms)
        self._unscored: dict[str, Counter[str]] = defaultdict(Counter)

    def run(
        self,
        recorder: Recorder | None,
        *,
        draws_curve: bool,
        on_predictions: OnPredictions | None,
        on_progress: OnProgress,
    ) -> None:
        history, done = self._history, 0
        size, draws_curve = history.batch_size, draws_curve and not self._job.inputs.stream_field
        if draws_curve:
            size = min(size, max(history.event_count // _CURVE_POINTS, _MIN_CURVE_STEP))
        if recorder:
            size = min(size, recorder.max_batch_size(history.event_count))
        batches = history.batches(size, self._periods.boundaries)
        for steps in timeline(batches, history.batch_size):
            steps = self._blocker.hide_labels(steps) if self._blocker else steps
            if recorder and steps.queries.events:
                recorder.preview(_upcoming(steps.queries.events, history))
            answers = self._serve(steps, recorder)
            if events := steps.queries.events:
                if on_predictions:
                    columns = _columns_of(events, steps.queries.times_ms.tolist())
                    for name, parts in answers.items():
                        on_predictions(partial(prediction_lines, name, columns, parts))
                if draws_curve:
                    self.runs.add_curve_points()
            done += len(events)
            on_progress("events answered", done, history.event_count)

    def summaries(self) -> list[Summary]:
        """Returns each learner's figures, with the counts of what was not scored, and by period."""
        summaries, history = self.runs.summaries(), self._history
        for summary in summaries:
            unscored = self._unscored[summary["learner"]]
            summary["events"] = history.event_count
            summary |= {f"{reason}_events": unscored[reason] for reason in _UNSCORED}
            summary |= {name: history.counts[name] for name in _INPUT_COUNTS}
            summary["label_gaps"] = [
                describe(gap)
                for gap in history.gaps
                if gap.resumed_ms is None or (gap.left_out and gap.left_out[1] >= history.start_ms)
            ]
            summary["period"] = self._periods.name
            summary["periods"] = self._periods.summaries(summary["learner"])
        if self._blocker:
            summaries[0] |= self._blocker.summary()
        return summaries

    def _new_scorer(self, learner: Learner) -> ServedScorer:
        calibrator = calibrator_for(self._job.target.interval, self._job.target.quantiles)
        check_label = self._job.decision.check_label  # a guessed positive class refuses nothing
        return ServedScorer(
            learner,
            self.decision,
            calibrator,
            self._refuse,
            check_label,
            self._history,
            self._blocker,
        )

    def _refuse(self, event: PastEvent, problem: InvalidInputError) -> None:
        if isinstance(problem, MemoryFullError):
            raise self._origin.error(problem, event.place)
        if not event.is_refused:
            event.is_refused = True
            self._origin.refuse_row(problem, event.place)

    def _serve(self, steps: Steps, recorder: Recorder | None) -> dict[str, list[Answers]]:
        queries, period = steps.queries, None
        if queries.events:
            period = self._periods.add_events(queries.times_ms[0], len(queries.events))
        answers: dict[str, list[Answers]] = defaultdict(list)
        for stream, events, is_query, positions in self._by_stream(steps):
            try:
                runs = self.runs.of(stream)
            except InvalidInputError as problem:
                raise self._origin.error(problem, events[0].place) from None
            for group in self._splitters[stream].split(events, is_query):
                count = len(group.last_labels)
                of_group, positions = positions[:count], positions[count:]
                for run in runs:
                    served = run.scorer.serve(
                        run.name,
                        group,
                        of_group,
                        queries.unlabelled,
                        is_champion=run is runs[0],
                    )
                    thresholds = self.runs.thresholds[run.name]
                    thresholds.add_answers(self.decision, served.answers, served.times_ms)
                    if recorder:
                        recorder.add_answers(run.name, served.answers, served.times_ms)
                        recorder.count(stream, run, served.scores, *_scored(queries, served))
                    else:
                        self.runs.count(stream, run, served.scores)
                    self._unscored[run.name] += served.unscored
                    answers[run.name].append(served.answers)
                    if period is not None:
                        self._periods.add_scores(run.name, period, served.scores)
        return answers

    def _by_stream(
        self, steps: Steps
    ) -> Iterator[tuple[str | None, list[PastEvent], list[bool], list[int]]]:
        """Yields each stream's steps, and the positions of its queries among all queries."""
        if not self._job.inputs.stream_field:
            yield None, steps.events, steps.is_query, list(range(len(steps.queries.events)))
            return
        streams: dict[str | None, tuple[list[PastEvent], list[bool], list[int]]] = {}
        position = 0
        for event, is_asked in zip(steps.events, steps.is_query, strict=True):
            events, is_query, positions = streams.setdefault(event.stream, ([], [], []))
            events.append(event)
            is_query.append(is_asked)
            if is_asked:
                positions.append(position)
                position += 1
        yield from ((stream, *columns) for stream, columns in streams.items())


def _upcoming(events: list[PastEvent], history: History) -> UpcomingEvents:
    def features_of(index: int) -> Features:
        return history.packer.unpacked(events[index].x, events[index].packed)

    return UpcomingEvents(
        [event.label for event in events], [event.stream for event in events], features_of
    )


def _scored(queries: EventBatch, served: Served) -> tuple[list[Features], list[int]]:
    """Returns the fields and the times of the events that were scored."""
    positions = served.answers.positions
    events = [queries.events[positions[index]] for index in served.scores.positions]
    return [event.x for event in events], [event.time_ms for event in events]


def _columns_of(events: list[PastEvent], times_ms: list[int]) -> EventColumns:
    rows, ids = [event.row for event in events], [event.id for event in events]
    return EventColumns(rows, ids, times_ms, [event.stream for event in events])
