"""Takes the scores of an evaluation, and keeps what the report needs of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from msgspec import structs

from iblds.core.names import is_entity_name
from iblds.core.text_fields import is_text_name
from iblds.core.values import Features, Target
from iblds.evaluation.predictions import Answers
from iblds.evaluation.recording import MIN_SHARED_EVENTS
from iblds.evaluation.recording.delays import LabelDelays
from iblds.evaluation.recording.features import FeatureEffects, UpcomingEvents
from iblds.evaluation.recording.groups import Outcomes, Slices, Sums
from iblds.evaluation.recording.sampling import Sampler
from iblds.evaluation.recording.segments import Segments
from iblds.evaluation.runs import LearnerRun, StreamRuns
from iblds.evaluation.thresholds import ThresholdCounts
from iblds.job.definition import Job
from iblds.learners.facade import Learner
from iblds.learners.plugins.learner import PluginLearner
from iblds.metrics.drift.alarms import Alarms
from iblds.metrics.ranking import Doubles
from iblds.metrics.scores import Scores, concatenate
from iblds.metrics.statistics import Statistics
from iblds.metrics.statistics.baselines import Baselines
from iblds.metrics.statistics.errors import RegressionBaselines
from iblds.serving.decision import Decision, class_totals
from iblds.wire.fields import is_entity_feature

# Scores are summed in chunks of so many events, or of fewer where the events are wide.
_CHUNK_EVENTS, _CHUNK_VALUES = 4_096, 200_000
_SAMPLED_NUMBERS = 20_000
_MAX_CLASS_PAIRS = 100_000
# An alarm is placed at the end of its batch, so a batch is at most this share of the run.
_BATCH_SHARE, _MIN_BATCH_EVENTS = 0.01, 20
# Among several classes, a guessed rare one gets a slider only if another has at least this share.
_DOMINANT_SHARE = 0.8
_PLACE, _ALARMS, _USUAL, _LAST = map(
    Sums._fields.index, ("place", "alarms", "usual_result", "last_result")
)


class LearnerRecord:
    """One learner's outcomes on all streams: over time, by segment, and by class or number."""

    def __init__(
        self, total: int | None, positive: str | None, may_split: Callable[[str], bool]
    ) -> None:
        self._positive, self.thresholds = positive, ThresholdCounts()
        self.slices, self.segments = Slices(), Segments(may_split)
        self.confusion: Counter[tuple[Target, Target | None]] = Counter()
        """The number of events by their true and their predicted class."""
        self.numbers: list[tuple[float, float, float]] = []
        """A sample of the labels, each with its prediction and its weight."""
        self._sampler = Sampler(total)
        self._start_chunk()

    def add(
        self, scores: Scores, xs: Sequence[Features], places: Sequence[int], counters: Doubles
    ) -> None:
        """`counters` are the alarms and the baselines' results that these scores added."""
        self._scores.append(scores)
        self._counters.append(counters)
        self._xs += xs
        self._places += places
        self._values += len(xs) * len(xs[0])
        if len(self._xs) >= _CHUNK_EVENTS or self._values >= _CHUNK_VALUES:
            self.flush()

    def flush(self) -> None:
        if not self._scores:
            return
        merged = [
            structs.replace(scores, positive=self._positive) for scores in concatenate(self._scores)
        ]
        parts = list(map(Outcomes.of, merged))
        outcomes = Outcomes(*(np.hstack(columns) for columns in zip(*parts, strict=True)))
        sizes = np.array([len(scores.y) for scores in self._scores])
        alarms, *baselines = np.array(self._counters).T
        outcomes.sums[_PLACE], outcomes.sums[_ALARMS, sizes.cumsum() - 1] = self._places, alarms
        outcomes.sums[[_USUAL, _LAST]] = (np.array(baselines) / sizes).repeat(sizes, axis=1)
        self.slices.add(outcomes)
        self.segments.add(self._xs, outcomes)
        for scores in merged:
            self.thresholds.add_labelled(scores)
            if scores.task == "regression":
                self._sample_numbers(scores)
            elif len(self.confusion) < _MAX_CLASS_PAIRS:
                self.confusion.update(zip(scores.y, scores.predicted, strict=True))
        self._start_chunk()

    def _sample_numbers(self, scores: Scores) -> None:
        self._sampler.advance(len(scores.y))
        for row, weight in self._sampler.pick(_SAMPLED_NUMBERS):
            weight *= scores.weights[row] if scores.weights else 1
            if weight and (prediction := scores.predicted[row]) is not None:
                self.numbers.append((float(scores.y[row]), float(prediction), weight))

    def _start_chunk(self) -> None:
        self._scores: list[Scores] = []
        self._counters: list[Doubles] = []
        self._xs: list[Features] = []
        self._places: list[int] = []
        self._values = 0


class Recorder:
    """Watches the runs of an evaluation for its report. It changes no answer."""

    def __init__(
        self,
        job: Job,
        runs: StreamRuns[Any],
        decision: Decision,
        class_counts: Counter[str],
        total: int | None,
        *,
        probes_own_models: bool,
    ) -> None:
        """`class_counts` may be those of a sample, and `total` is the number of events."""
        self.runs, self._entities = runs, job.enrichment.entity_fields
        self._probes_own_models = probes_own_models
        self.positive = _class_of_interest(job, decision.positive, class_counts)
        """The class whose probability the report shows. It may differ from the job's."""
        self._decision = replace(decision, positive=self.positive)
        self.records: dict[str, LearnerRecord] = defaultdict(
            lambda: LearnerRecord(total, self.positive, self._may_split)
        )
        self.features = FeatureEffects(total, self.positive, self._entities)
        self.delays: LabelDelays | None = None
        """Only a backtest has these."""
        self.span_ms = 0, 0
        """In a backtest, the times of the first and the last event."""

    @staticmethod
    def max_batch_size(events: int) -> int:
        """Returns the longest batch for a run that has at least so many events."""
        return max(int(_BATCH_SHARE * events), _MIN_BATCH_EVENTS)

    def preview(self, events: UpcomingEvents) -> None:
        self.features.preview(events, self._learners_of)

    def add_answers(self, learner: str, answers: Answers, times_ms: Sequence[int | None]) -> None:
        self.records[learner].thresholds.add_answers(self._decision, answers, times_ms)

    def count(
        self,
        stream: str | None,
        run: LearnerRun[Any],
        scores: Scores,
        xs: Sequence[Features],
        places: Sequence[int],
    ) -> None:
        """Counts the scores in their run, and records them with the features of their events."""
        before = _counters_of(run.statistics)
        self.runs.count(stream, run, scores)
        if scores.y:
            added = np.subtract(_counters_of(run.statistics), before)
            self.records[run.name].add(scores, xs, places, added)

    def finish(self) -> None:
        for record in self.records.values():
            record.flush()

    def may_probe(self, learner: Learner) -> bool:
        return self._probes_own_models or not isinstance(learner, PluginLearner)

    def _learners_of(self, stream: str | None) -> dict[str, Learner]:
        learners = {run.name: run.scorer.learner for run in self.runs.by_stream.get(stream, ())}
        return {name: learner for name, learner in learners.items() if self.may_probe(learner)}

    def _may_split(self, name: str) -> bool:
        """Tells whether a field may form segments. An entity may not: its values are ids."""
        is_id = name in self._entities or is_entity_name(name)
        return not (is_id or is_text_name(name) or is_entity_feature(name))


def _class_of_interest(job: Job, positive: str | None, class_counts: Counter[str]) -> str | None:
    """Returns the class that gets a curve and a slider. Of two, the smaller need not be rare."""
    totals = class_totals(class_counts)
    if positive is None:
        return totals.most_common()[-1][0] if len(totals) == 2 else None
    is_requested = job.decision.positive or job.decision.has_rule or job.decision.value
    is_minor = len(totals) > 2 and (
        max(totals.values()) < _DOMINANT_SHARE * totals.total()
        or min(totals.values()) < MIN_SHARED_EVENTS
    )
    return None if is_minor and not is_requested else positive


def _counters_of(statistics: Statistics) -> tuple[float, float, float]:
    """Returns the alarms so far, and the total results of the two baselines."""
    if not (by_name := statistics.by_name):
        return 0, 0, 0
    alarms = cast(Alarms, by_name["alarms"]).alarms
    if isinstance(classes := by_name.get("baselines"), Baselines):
        return alarms, classes.majority.totals[0], classes.no_change.totals[0]
    numbers = cast(RegressionBaselines, by_name["number_baselines"])
    return alarms, numbers.of_mean.absolute.total, numbers.of_last.absolute.total
