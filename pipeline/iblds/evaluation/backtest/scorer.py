"""Answers a stream's queries and learns its examples as a worker does, and scores the answers."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from iblds.core.events import Example, ProvisionalExample
from iblds.core.values import Label, Target
from iblds.errors import InvalidInputError
from iblds.evaluation.backtest.blocking import Blocker
from iblds.evaluation.backtest.history import PastEvent
from iblds.evaluation.backtest.progress import QUERY, Segment
from iblds.evaluation.predictions import Answers
from iblds.job.policy import LabelPolicy
from iblds.learners.batch import Batch, Predictions
from iblds.learners.facade import Learner
from iblds.metrics.scores import BacktestScores
from iblds.serving.decision import Decision
from iblds.serving.intervals import Calibrator, Estimate
from iblds.serving.policy import decide, new_budget, values_of


class Served(NamedTuple):
    """One learner's answers to the queries of one `Segment`, with their scores."""

    answers: Answers
    scores: BacktestScores
    """The answers that came from a model and whose event has a final label."""
    unscored: Counter[str]
    """The other events, by the reason."""
    times_ms: list[int]


class ServedScorer:
    """Runs one learner in a backtest, and scores each answer against its event's later label."""

    def __init__(
        self,
        learner: Learner,
        decision: Decision,
        calibrator: Calibrator | None,
        on_refusal: Callable[[PastEvent, InvalidInputError], None],
        check_label: Callable[[Target, Sequence[Label], int], None],
        policy: LabelPolicy[Target],
        blocker: Blocker | None,
    ) -> None:
        self._policy, self._blocker, self._budget = policy, blocker, new_budget(decision)
        self.learner, self.seconds = learner, 0.0
        self._decision, self.calibrator, self._on_refusal = decision, calibrator, on_refusal
        learner.learn_spreads(calibrator is not None)
        self._check_label, self._examples = check_label, 0
        self._classes: set[Target] = set()

    def serve(
        self,
        name: str,
        segment: Segment,
        positions: Sequence[int],
        unlabelled: dict[int, str],
        *,
        is_champion: bool,
    ) -> Served:
        """`positions` are those of the segment's queries in their batch of events."""
        batch = self.learner.new_batch(tests=False)
        if refused := self._fill(batch, segment, unlabelled):
            segment, positions = _without(refused, segment, positions)
        predictions = batch.run()
        self.seconds += predictions.seconds
        rows = [row for row, lag in enumerate(segment.lags) if lag == QUERY]
        events = list(map(segment.events.__getitem__, rows))
        asked = predictions._replace(
            y=list(map(predictions.y.__getitem__, rows)),
            proba=None if predictions.proba is None else predictions.proba.take(rows, axis=0),
        )
        values = values_of(self._decision, (event.x for event in events))
        times_ms = [event.time_ms for event in events]
        decisions = decide(self._decision, asked, values, self._budget, times_ms)
        answers = Answers(
            positions,
            y=decisions.y,
            labels=[event.label for event in events],
            classes=predictions.classes,
            proba=asked.proba,
            estimates=self._calibrate(name, segment, predictions) if self.calibrator else (),
            decisions=decisions,
            values=values,
        )
        unscored, scored = Counter[str](), []
        for index, (event, y) in enumerate(zip(events, answers.y, strict=True)):
            if y is None and not event.examples:
                unscored["no_model"] += 1
            elif event.label is None:
                unscored[unlabelled[event.row]] += 1
            else:
                scored.append(index)
        scores = self._scores(answers, segment, scored)
        scores.set_weights([events[index].weight for index in scored])
        if self._blocker and is_champion:
            answers = answers._replace(actions=self._blocker.act(events, decisions.flagged, scored))
        return Served(answers, scores, unscored, times_ms)

    def _fill(self, batch: Batch, segment: Segment, unlabelled: dict[int, str]) -> set[int]:
        """Adds the steps to the batch, and returns the indexes of those that are refused."""
        default, refused = self._policy.default if self.learner.learns_early else None, set[int]()
        for event, lag in zip(segment.events, segment.lags, strict=True):
            try:
                if lag >= 0:
                    self._check_class(event.label)
                    example = Example(event.x, event.label, event.id, weight=event.weight)
                    example.time_ms, example.labelled_ms = event.time_ms, event.labelled_ms
                    if event.id is None and default is not None:
                        example.id = event.row  # an id ties it to its provisional examples
                    batch.add_example(example, lag)
                    self._examples += 1
                elif (
                    default is None
                    or (self._blocker and lag == QUERY)
                    or (unlabelled and unlabelled.get(event.row) == "repeated")
                ):
                    batch.add_query(event.x)
                else:
                    self._add_provisional(batch, event, default)
            except InvalidInputError as problem:
                refused.add(len(batch) + len(refused))
                self._on_refusal(event, problem)
        return refused

    def _add_provisional(self, batch: Batch, event: PastEvent, default: Target) -> None:
        """An event that cannot be learned is only predicted. Its example will be refused."""
        id = event.row if event.id is None else event.id
        example = ProvisionalExample(
            event.x, default, id, now_ms := event.time_ms, weight=event.weight
        )
        try:
            if event.is_report and event.label != default:
                self._check_class(event.label)
                example.y, example.labelled_ms = event.label, (now_ms := event.labelled_ms)
            if self._policy.gaps:
                example.incomplete_until_ms = self._policy.incomplete_until(now_ms)
            batch.add_provisional(example)
        except InvalidInputError:
            batch.add_query(event.x)

    def _check_class(self, label: Target) -> None:
        if label not in self._classes and self.learner.task == "classification":
            self._check_label(label, self.learner.classes, self._examples)
            self._classes.add(label)

    def _calibrate(
        self, name: str, segment: Segment, predictions: Predictions
    ) -> list[Estimate | None]:
        """The calibrator learns from each served answer, once its label is released."""
        calibrator, estimates = self.calibrator, []
        assert calibrator
        for row, (event, lag) in enumerate(zip(segment.events, segment.lags, strict=True)):
            if lag == QUERY:
                estimates.append(estimate := calibrator.estimate(predictions, row))
                if estimate:
                    event.served = (event.served or {}) | {name: estimate}
            elif event.served and name in event.served:
                calibrator.observe(event.label, event.served[name], lag, event.weight)
        return estimates

    def _scores(self, answers: Answers, segment: Segment, scored: list[int]) -> BacktestScores:
        def pick(column: Sequence[object]) -> list:  # type: ignore[type-arg]
            return list(column if len(scored) == len(column) else map(column.__getitem__, scored))

        proba = answers.proba
        scores = BacktestScores(
            last_position=0,
            positions=scored,
            y=pick(answers.labels),
            predicted=pick(answers.y),
            checks=[],
            totals=self.learner.totals(),
            task=self.learner.task,
            classes=[] if proba is None else answers.classes,
            proba=None if proba is None else proba.take(scored, axis=0).astype("<f8").tobytes(),
            last_labels=pick(segment.last_labels),
            usual_labels=pick(segment.usual_labels),
        )
        scores.set_decision(self._decision, pick(answers.values) if answers.values else [])
        if self.calibrator:
            scores.set_estimates(pick(answers.estimates), self.calibrator)
        return scores


def _without(
    refused: set[int], segment: Segment, positions: Sequence[int]
) -> tuple[Segment, list[int]]:
    steps = [step for step in range(len(segment.lags)) if step not in refused]
    query_steps = (step for step, lag in enumerate(segment.lags) if lag == QUERY)
    queries = [index for index, step in enumerate(query_steps) if step not in refused]
    kept = Segment(
        [segment.events[step] for step in steps],
        [segment.lags[step] for step in steps],
        [segment.last_labels[index] for index in queries],
        [segment.usual_labels[index] for index in queries],
    )
    return kept, [positions[index] for index in queries]
