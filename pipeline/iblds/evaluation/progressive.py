"""Progressive validation: predicts each row of a source and then learns it, in row order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice

from iblds.core.events import Example
from iblds.core.values import Features, Target
from iblds.errors import InvalidInputError, MemoryFullError, UnlabelledError
from iblds.evaluation.delay import LateFailureError
from iblds.evaluation.forecast_lines import ForecastLines
from iblds.evaluation.forecaster import Forecaster
from iblds.evaluation.predictions import Answers, EventColumns, OnPredictions, prediction_lines
from iblds.evaluation.recording.features import UpcomingEvents
from iblds.evaluation.recording.recorder import Recorder
from iblds.evaluation.runs import LearnerRun, NewLearners, OnProgress, StreamRuns
from iblds.evaluation.scorer import Scorer
from iblds.learners.facade import Learner
from iblds.serving.decision import Decision, rare_class
from iblds.serving.horizon import Forecasts, Horizon
from iblds.serving.intervals import calibrator_for
from iblds.sources.source import Source
from iblds.sources.splitting import split

# Each stream in a batch costs a call, so a source with many streams gets longer batches.
_BATCH_ROWS, _BATCH_ROWS_OF_STREAMS = 2_000, 20_000
_CURVE_STEP, _RARE_CURVE_STEP = 20, 100
# Spellings of one class are merged within a batch, so a very short batch could keep a stray one.
_MIN_RECORDED_ROWS = 100
_MAX_SAMPLED_ROWS, _MAX_SAMPLED_VALUES = 20_000, 1_000_000
_CHARACTERS_PER_VALUE = 50

RowRun = LearnerRun[Scorer | Forecaster]
_Row = tuple[int, str | None, Example]


@dataclass(frozen=True)
class ProgressiveValidation:
    """Runs learners over a source. Each label is learned after `delay` more rows were predicted."""

    delay: int = 0
    decision: Decision = field(default_factory=Decision)
    interval: float | None = None
    horizon: Horizon | None = None
    quantiles: tuple[str, ...] = ()
    stream_field: str | None = None
    draws_curve: bool = False
    on_predictions: OnPredictions | None = None
    on_progress: OnProgress = field(default=lambda what, done, total: None)

    def new_runs(self, new_learners: NewLearners) -> StreamRuns[Scorer | Forecaster]:
        return StreamRuns(new_learners, self._new_scorer)

    def run(
        self,
        source: Source,
        runs: StreamRuns[Scorer | Forecaster],
        recorder: Recorder | None = None,
    ) -> StreamRuns[Scorer | Forecaster]:
        self.decision.check_is_complete()
        rows: Iterator[_Row] = ((place, None, example) for place, example in source.rows)
        batch_rows = _BATCH_ROWS
        if self.stream_field:
            rows, batch_rows = split(source, self.stream_field), _BATCH_ROWS_OF_STREAMS
        elif self.draws_curve:
            batch_rows = _CURVE_STEP if self.decision.positive is None else _RARE_CURVE_STEP
        position = 0
        with closing(ForecastLines()) as forecast_lines:
            for first in rows:
                batch: list[_Row] = []
                size = batch_rows
                if recorder:
                    size = min(size, max(recorder.max_batch_size(position), _MIN_RECORDED_ROWS))
                coming: Iterable[_Row] = chain([first], islice(rows, size - 1))
                if recorder and not self.horizon:
                    coming = _previewed(list(coming), recorder)
                for row in coming:
                    _add_to_each(runs, position + len(batch), row, source)
                    batch.append(row)
                self._score(runs, batch, position, forecast_lines, recorder)
                position += len(batch)
                if self.draws_curve and not self.stream_field and runs.add_curve_points():
                    batch_rows *= 2
                self.on_progress("examples", position, source.length)
            if self.on_predictions:
                forecast_lines.write_all(self.on_predictions)
        self._finish(runs, source)
        return runs

    def _new_scorer(self, learner: Learner) -> Scorer | Forecaster:
        calibrator = calibrator_for(self.interval, self.quantiles)
        if self.horizon:
            return Forecaster(learner, Forecasts(self.horizon, []), calibrator)
        has_probes = self.draws_curve and not self.stream_field
        return Scorer(
            learner,
            [] if has_probes else None,
            delay=self.delay,
            decision=self.decision,
            calibrator=calibrator,
        )

    def _score(
        self,
        runs: StreamRuns[Scorer | Forecaster],
        batch: list[_Row],
        first_position: int,
        forecast_lines: ForecastLines,
        recorder: Recorder | None,
    ) -> None:
        positions = range(first_position, first_position + len(batch))
        _, streams, examples = zip(*batch, strict=True)
        answers: dict[str, list[Answers]] = defaultdict(list)
        if needs_answers := self.on_predictions or recorder or self.decision.positive is not None:
            ids, times = [e.id for e in examples], [e.time_ms for e in examples]
            events = EventColumns(positions, ids, times, streams)
        for stream in dict.fromkeys(streams):
            for run in runs.of(stream):
                scores = run.scorer.flush(positions[-1])
                if recorder:
                    xs = _scored_features(run, scores.positions, examples, first_position)
                    recorder.count(stream, run, scores, xs, scores.positions)
                else:
                    runs.count(stream, run, scores)
                if not needs_answers:
                    continue
                if isinstance(run.scorer, Forecaster):
                    forecast_lines.add(run.name, run.scorer, events)
                    continue
                labelled = Answers.of(scores, run.scorer.estimates, run.scorer.decisions)
                for part in (labelled, *run.scorer.unlabelled_answers):
                    answers[run.name].append(part)
                    part_times = [times[position - first_position] for position in part.positions]
                    runs.thresholds[run.name].add_answers(self.decision, part, part_times)
                    if recorder:
                        recorder.add_answers(run.name, part, part_times)
            if recorder and isinstance(run.scorer, Forecaster):
                # A forecast gets its features only when it is made.
                xs = [forecast.x for _, forecast in run.scorer.made]
                recorder.preview(
                    UpcomingEvents([None] * len(xs), [stream] * len(xs), xs.__getitem__)
                )
        if self.on_predictions:
            forecast_lines.end_batch()
            for name, parts in answers.items():
                self.on_predictions(partial(prediction_lines, name, events, parts, first_position))

    def _finish(self, runs: StreamRuns[Scorer | Forecaster], source: Source) -> None:
        """Learns the labels that are still delayed, and refuses a result that means nothing."""
        if not any(run.scorer.learner.examples or run.summary().get("examples") for run in runs):
            raise source.origin.error(
                "no row has another one a --horizon later: rows must be in the order of time, and "
                "closer together than the horizon"
                if self.horizon and runs.by_stream
                else ": ".join(["there are no examples", *source.origin.losses()])
            )
        for run in runs:
            run.scorer.learn_delayed()
        try:
            runs.check_knows_positive(self.decision)
        except InvalidInputError as problem:
            raise source.origin.error(problem) from None


def evaluate(
    source: Source,
    learners: dict[str, Learner],
    *,
    delay: int = 0,
    interval: float | None = None,
    horizon: Horizon | None = None,
    draws_curve: bool = False,
) -> list[RowRun]:
    """Validates these learners on a source of one stream, and returns their runs."""
    decision = Decision()
    if all(learner.task == "classification" for learner in learners.values()):
        decision = with_rare_class(decision, source)
    validation = ProgressiveValidation(delay, decision, interval, horizon, draws_curve=draws_curve)
    return validation.run(source, validation.new_runs(lambda: learners)).first


def with_rare_class(decision: Decision, source: Source) -> Decision:
    """If no positive class is named, looks for a rare one in the first rows."""
    if decision.positive is not None:
        return decision
    return replace(decision, positive=rare_class(first_labels(source)))


def first_labels(source: Source) -> list[Target | None]:
    """Reads the first rows for their labels, and puts them back."""
    sample, values = [], 0
    for row in islice(source.rows, _MAX_SAMPLED_ROWS):
        sample.append(row)
        values += len(row[1].x) + _long_text_length(row[1]) // _CHARACTERS_PER_VALUE
        if values > _MAX_SAMPLED_VALUES:
            break
    source.rows = chain(sample, source.rows)
    return [example.y for _, example in sample]


def _long_text_length(example: Example) -> int:
    values = example.y, example.id, *example.x.values()
    return sum(len(v) for v in values if type(v) is str and len(v) > _CHARACTERS_PER_VALUE)


def _previewed(batch: list[_Row], recorder: Recorder) -> list[_Row]:
    _, streams, examples = zip(*batch, strict=True)
    labels = [example.y for example in examples]
    recorder.preview(UpcomingEvents(labels, streams, lambda index: examples[index].x))
    return batch


def _scored_features(
    run: RowRun, positions: list[int], examples: Sequence[Example], first_position: int
) -> list[Features]:
    if isinstance(run.scorer, Forecaster):
        return [forecast.x for _, forecast, _ in run.scorer.labelled]
    return [examples[position - first_position].x for position in positions]


def _add_to_each(
    runs: StreamRuns[Scorer | Forecaster], position: int, row: _Row, source: Source
) -> None:
    place, stream, example = row
    refusal, is_unlabelled = None, False
    try:
        of_stream = runs.of(stream)
    except InvalidInputError as problem:
        raise source.origin.error(problem, place) from None
    for run in of_stream:
        try:
            run.scorer.add(position, example)
        except UnlabelledError:
            is_unlabelled = True
            run.scorer.add_unlabelled(position, example.x)
        except (MemoryFullError, LateFailureError) as problem:
            raise source.origin.error(problem, place) from None
        except InvalidInputError as problem:
            refusal = problem
    if is_unlabelled:
        source.origin.passed_over["with no label"] += 1
    if refusal:
        source.origin.refuse_row(refusal, place)
