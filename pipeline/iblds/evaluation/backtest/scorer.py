"""Answers a stream's queries and learns its examples as a worker does, and scores the answers."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import repeat
from operator import ge
from typing import NamedTuple

import numpy as np

from iblds.core.events import Example, ProvisionalExample
from iblds.core.values import Label, Target
from iblds.errors import InvalidInputError
from iblds.evaluation.backtest.blocking import Blocker
from iblds.evaluation.backtest.history import History, PastEvent
from iblds.evaluation.backtest.step_groups import QUERY, StepGroup
from iblds.evaluation.predictions import Answers
from iblds.learners.batch import (
    AS_EXAMPLE,
    AS_PROVISIONAL,
    AS_QUERY,
    SINGLY,
    Batch,
    BulkRows,
    Predictions,
)
from iblds.learners.facade import Learner
from iblds.metrics.scores import BacktestScores
from iblds.serving.decision import Decision
from iblds.serving.intervals import Calibrator, Estimate
from iblds.serving.policy import decide, new_budget, values_of


class Served(NamedTuple):
    """One learner's answers to the queries of one `StepGroup`, with their scores."""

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
        history: History,
        blocker: Blocker | None,
    ) -> None:
        self._policy, self._packer = history.policy, history.packer
        self._blocker, self._budget = blocker, new_budget(decision)
        self.learner, self.seconds = learner, 0.0
        self._decision, self.calibrator, self._on_refusal = decision, calibrator, on_refusal
        learner.learn_spreads(calibrator is not None)
        self._check_label, self._examples = check_label, 0
        self._classes: set[Target] = set()

    def serve(
        self,
        name: str,
        group: StepGroup,
        positions: Sequence[int],
        unlabelled: dict[int, str],
        *,
        is_champion: bool,
    ) -> Served:
        """`positions` are those of the group's queries in their batch of events."""
        batch = self.learner.new_batch(tests=False)
        if refused := self._fill(batch, group, unlabelled):
            group, positions = _without(refused, group, positions)
        predictions = batch.run()
        self.seconds += predictions.seconds
        rows = [row for row, lag in enumerate(group.lags) if lag == QUERY]
        events = list(map(group.events.__getitem__, rows))
        asked = predictions._replace(
            y=list(map(predictions.y.__getitem__, rows)),
            proba=None if predictions.proba is None else predictions.proba.take(rows, axis=0),
        )
        values = values_of(self._decision, (self._packer.unpacked(e.x, e.packed) for e in events))
        times_ms = [event.time_ms for event in events]
        decisions = decide(self._decision, asked, values, self._budget, times_ms)
        answers = Answers(
            positions,
            y=decisions.y,
            labels=[event.label for event in events],
            classes=predictions.classes,
            proba=asked.proba,
            estimates=self._calibrate(name, group, predictions) if self.calibrator else (),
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
        scores = self._scores(answers, group, scored)
        scores.set_weights([events[index].weight for index in scored])
        if self._blocker and is_champion:
            answers = answers._replace(actions=self._blocker.act(events, decisions.flagged, scored))
        return Served(answers, scores, unscored, times_ms)

    def _fill(self, batch: Batch, group: StepGroup, unlabelled: dict[int, str]) -> set[int]:
        """Adds the steps to the batch, and returns the indexes of those that are refused."""
        rows, refused = self._as_rows(group, unlabelled), set[int]()
        # The examples before each step, if none is refused.
        examples = self._examples + np.cumsum(np.array([False, *map(ge, group.lags, repeat(0))]))

        def add_singly(index: int) -> None:
            try:
                self._add_singly(batch, rows, index, group.events[index], int(examples[index]))
            except InvalidInputError as problem:
                refused.add(index)
                examples[index + 1 :] -= group.lags[index] >= 0
                self._on_refusal(group.events[index], problem)

        # A class is checked at its first real label, which a provisional default is not.
        is_number, kinds = self.learner.task == "regression", rows.kinds.copy()
        steps = zip(group.events, rows.ys, rows.labelled_ms, strict=True)
        for index, (event, y, labelled_ms) in enumerate(steps):
            is_weighted = event.weight != 1 or event.propensity != 1
            if is_weighted or not (labelled_ms is None or is_number or y in self._classes):
                kinds[index] = SINGLY
        batch.add_in_bulk(rows._replace(kinds=kinds), add_singly)
        self._examples = int(examples[-1])
        return refused

    def _as_rows(self, group: StepGroup, unlabelled: dict[int, str]) -> BulkRows:
        """Returns what the learner is given at each step."""
        events, lags = group.events, group.lags
        default = self._policy.default if self.learner.learns_early else None
        of_query = AS_QUERY if default is None or self._blocker else AS_PROVISIONAL
        of_report = AS_QUERY if default is None else AS_PROVISIONAL
        kinds = [
            AS_EXAMPLE if lag >= 0 else of_query if lag == QUERY else of_report for lag in lags
        ]
        for index, event in enumerate(events) if "repeated" in unlabelled.values() else ():
            if lags[index] < 0 and unlabelled.get(event.row) == "repeated":
                kinds[index] = AS_QUERY
        ys = [default if lag == QUERY else e.label for e, lag in zip(events, lags, strict=True)]
        times_ms = [event.time_ms for event in events]
        labelled_ms = [
            event.labelled_ms if lag >= 0 or y != default else None
            for event, lag, y in zip(events, lags, ys, strict=True)
        ]
        return BulkRows(
            kinds,
            [event.x for event in events],
            *self._packer.as_matrix([event.packed for event in events]),
            ys,
            # An id ties an example to its provisional examples.
            [e.row if e.id is None and default is not None else e.id for e in events],
            lags,
            times_ms,
            labelled_ms,
            self._incomplete_until(kinds, times_ms, labelled_ms),
        )

    def _incomplete_until(
        self, kinds: list[int], times_ms: list[int], labelled_ms: list[int | None]
    ) -> list[int | None]:
        """The policy's value never falls, so it is constant if its first and last are equal."""
        if not self._policy.gaps or AS_PROVISIONAL not in kinds:
            return [None] * len(kinds)
        steps_ms = [
            event_ms if label_ms is None else label_ms
            for event_ms, label_ms in zip(times_ms, labelled_ms, strict=True)
        ]
        first, last = map(self._policy.incomplete_until, (min(steps_ms), max(steps_ms)))
        return (
            [first] * len(steps_ms)
            if first == last
            else list(map(self._policy.incomplete_until, steps_ms))
        )

    def _add_singly(
        self, batch: Batch, rows: BulkRows, index: int, event: PastEvent, examples: int
    ) -> None:
        x, y, id = self._packer.unpacked(event.x, event.packed), rows.ys[index], rows.ids[index]
        if rows.kinds[index] == AS_QUERY:
            batch.add_query(x)
        elif rows.kinds[index] == AS_EXAMPLE:
            self._check_class(y, examples)
            example = Example(x, y, id, weight=event.weight, propensity=event.propensity)
            example.time_ms, example.labelled_ms = event.time_ms, event.labelled_ms
            batch.add_example(example, rows.lags[index])
        else:
            provisional = ProvisionalExample(x, y, id, event.time_ms, weight=event.weight)
            provisional.propensity = event.propensity
            provisional.labelled_ms = rows.labelled_ms[index]
            provisional.incomplete_until_ms = rows.incomplete_until_ms[index]
            try:
                if provisional.labelled_ms is not None:
                    self._check_class(y, examples)
                batch.add_provisional(provisional)
            except InvalidInputError:  # it is only predicted, and its example will be refused
                batch.add_query(x)

    def _check_class(self, label: Target, examples: int) -> None:
        if label not in self._classes and self.learner.task == "classification":
            self._check_label(label, self.learner.classes, examples)
            self._classes.add(label)

    def _calibrate(
        self, name: str, group: StepGroup, predictions: Predictions
    ) -> list[Estimate | None]:
        """The calibrator learns from each served answer, once its label is released."""
        calibrator, estimates = self.calibrator, []
        assert calibrator
        for row, (event, lag) in enumerate(zip(group.events, group.lags, strict=True)):
            if lag == QUERY:
                estimates.append(estimate := calibrator.estimate(predictions, row))
                if estimate:
                    event.served = (event.served or {}) | {name: estimate}
            elif event.served and name in event.served:
                calibrator.observe(event.label, event.served[name], lag, event.weight)
        return estimates

    def _scores(self, answers: Answers, group: StepGroup, scored: list[int]) -> BacktestScores:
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
            last_labels=pick(group.last_labels),
            usual_labels=pick(group.usual_labels),
        )
        scores.set_decision(self._decision, pick(answers.values) if answers.values else [])
        if self.calibrator:
            scores.set_estimates(pick(answers.estimates), self.calibrator)
        return scores


def _without(
    refused: set[int], group: StepGroup, positions: Sequence[int]
) -> tuple[StepGroup, list[int]]:
    steps = [step for step in range(len(group.lags)) if step not in refused]
    query_steps = (step for step, lag in enumerate(group.lags) if lag == QUERY)
    queries = [index for index, step in enumerate(query_steps) if step not in refused]
    kept = StepGroup(
        [group.events[step] for step in steps],
        [group.lags[step] for step in steps],
        [group.last_labels[index] for index in queries],
        [group.usual_labels[index] for index in queries],
    )
    return kept, [positions[index] for index in queries]
