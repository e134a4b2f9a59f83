"""Test-then-train in batches: takes examples, and gives scores. Workers and `evaluate` share it."""

from collections import deque
from collections.abc import Sequence

from iblds.core.events import Example, ProvisionalExample, ServedAnswer
from iblds.core.values import Features, Target
from iblds.evaluation.delay import DelayLine
from iblds.evaluation.predictions import Answers
from iblds.evaluation.truth import TruthChecks
from iblds.learners.batch import Predictions, try_query
from iblds.learners.facade import Learner
from iblds.metrics.drift.probes import PROBE_INTERVAL, DriftProbes, Probe
from iblds.metrics.scores import Scores
from iblds.metrics.served import quantiles_of, radius_of
from iblds.serving.decision import Decision
from iblds.serving.intervals import Calibrator, Estimate
from iblds.serving.policy import Decisions, decide, new_budget, values_of


class Scorer:
    """Queues examples for one learner, which predicts each one and then learns it."""

    def __init__(
        self,
        learner: Learner,
        probes: list[Probe] | None = None,
        *,
        delay: int = 0,
        decision: Decision | None = None,
        calibrator: Calibrator | None = None,
    ) -> None:
        """The model's drift is measured only if `probes` is a list, which may be empty."""
        self.learner, self.calibrator = learner, calibrator
        learner.learn_spreads(calibrator is not None)
        self.seconds, self.examples = 0.0, learner.examples
        self._delayed_answers: deque[tuple[float, Estimate | None, float]] = deque()
        self._delay_line = DelayLine(delay)
        self._decision = decision or Decision()
        self._budget = new_budget(self._decision)
        self.last_value = 0.0
        """With --value, the value of the last example."""
        self.decisions = Decisions([])
        """The decisions on the examples of the last flush."""
        self._truth = TruthChecks()
        self.unlabelled_answers: list[Answers] = []
        """The answers to those rows of the last flush that had no label."""
        self.estimates: list[Estimate | None] = []
        """With a calibrator, the estimates for the examples of the last flush."""
        self._drift = None if probes is None else DriftProbes(probes, learner.examples)
        self._start_batch()

    @property
    def probes(self) -> list[Probe]:
        return self._drift.probes if self._drift else []

    def add(self, position: int, example: Example, lag: int = 0) -> None:
        """Queues an example, or raises `InvalidInputError`. Its `served` must be this learner's."""
        batch = self._batch
        row = len(batch)
        if self._delay_line.delay:
            self._delay_line.add(batch, example)
        else:
            batch.add_example(example, lag)
        self._note_row(row, example.x, example.time_ms)
        is_learned = example.weight != 0
        self.examples += is_learned
        if self.calibrator:
            self._served[row] = example.served, lag
        if example.y is not None:
            self._positions.append(position)
            self._rows.append(row)
            self._weights.append(example.weight)
        else:
            self._unlabelled.append((position, row))
        if example.truth is not None:
            self._truth.add(batch, position, example.truth)
        if self._drift and is_learned:
            self._drift.add(batch, position, example)

    def add_provisional(self, example: ProvisionalExample) -> None:
        """Queues an example that is learned and not scored, or raises `InvalidInputError`."""
        self._batch.add_provisional(example)

    def add_unlabelled(self, position: int, x: Features) -> None:
        """Queues a row that is only predicted."""
        if try_query(self._batch, x):
            self._unlabelled.append((position, len(self._batch) - 1))
            self._note_row(len(self._batch) - 1, x, None)

    @property
    def max_batch_size(self) -> int:
        return self._drift.examples_until_check if self._drift else PROBE_INTERVAL

    def add_batch_fast(self, positions: Sequence[int], examples: Sequence[Example]) -> bool:
        """Queues up to `max_batch_size` examples at once. Each has a label, and no `truth`.

        Returns False, with nothing changed, if they have to be added one by one.
        """
        first_row = len(self._batch)
        if self._delay_line.delay or not self._batch.add_batch_fast(examples):
            return False
        self.examples += len(examples)
        self._positions += positions
        self._weights += [example.weight for example in examples]
        self._rows += range(first_row, len(self._batch))
        for row, example in enumerate(examples, first_row) if self._notes_rows else ():
            self._note_row(row, example.x, example.time_ms)
        if self._drift:
            self._drift.add_all(self._batch, positions, examples)
        return True

    def predict_now(self, x: Features) -> Target | None:
        """Returns the model's answer once it has learned everything that was queued."""
        self._batch.catch_up()
        batch = self.learner.new_batch()
        if not try_query(batch, x):
            return None
        values = values_of(self._decision, [x])
        return decide(self._decision, batch.run(), values, self._budget, [None]).y[0]

    def save_model(self) -> bytes:
        """Serializes what the model needs to answer, once it has learned all that was queued."""
        self._batch.catch_up()
        return self.learner.to_bytes_for_answers()

    def flush(self, last_position: int) -> Scores:
        """Runs the queued examples, and returns their scores."""
        predictions, rows = self._batch.run(), self._rows
        values, times_ms = self._noted_columns(len(predictions.y))
        # Examples that have no times cannot be held to a budget.
        budget = self._budget if any(times_ms) else None
        decisions = decide(self._decision, predictions, values, budget, times_ms)
        predictions, self.decisions = predictions._replace(y=decisions.y), decisions.of_rows(rows)
        self.seconds += predictions.seconds
        checks = self._truth.checks(predictions.y)
        if self._drift:
            checks += self._drift.checks(predictions.y)
        proba = predictions.proba
        scores = Scores(
            last_position=last_position,
            positions=self._positions,
            y=[predictions.truth[row] for row in rows],  # type: ignore[misc]
            predicted=[predictions.y[row] for row in rows],
            checks=checks,
            totals=self.learner.totals(),
            task=self.learner.task,
            classes=[] if proba is None else predictions.classes,
            proba=None if proba is None else proba.take(rows, axis=0).astype("<f8").tobytes(),
            delay=self._delay_line.delay,
        )
        scores.set_decision(self._decision, [values[row] for row in rows] if values else [])
        scores.set_weights(self._weights)
        estimates = self._calibrate(predictions, self.calibrator) if self.calibrator else {}
        self.unlabelled_answers = (
            [self._answers_to_unlabelled(predictions, estimates, decisions, values)]
            if self._unlabelled
            else []
        )
        if self.calibrator:
            self.estimates = [estimates[row] for row in rows]
            scores.set_estimates(self.estimates, self.calibrator)
        self._start_batch()
        return scores

    def learn_delayed(self) -> None:
        """Learns the examples whose labels are still delayed."""
        self._delay_line.drain(self._batch)
        self._batch.run()
        self._start_batch()

    @property
    def _notes_rows(self) -> bool:
        return bool(self._decision.value or self._budget)

    def _note_row(self, row: int, x: Features, time_ms: int | None) -> None:
        if self._notes_rows:
            self.last_value = sum(values_of(self._decision, [x]))
            self._noted[row] = self.last_value, time_ms

    def _noted_columns(self, count: int) -> tuple[list[float], list[int | None]]:
        """Returns the value and the time of each row, if the decision needs them."""
        noted = [self._noted.get(row, (0.0, None)) for row in range(count * self._notes_rows)]
        return [value for value, _ in noted], [time_ms for _, time_ms in noted]

    def _answers_to_unlabelled(
        self,
        predictions: Predictions,
        estimates: dict[int, Estimate | None],
        decisions: Decisions,
        values: list[float],
    ) -> Answers:
        positions, rows = map(list, zip(*self._unlabelled, strict=True))
        return Answers(
            positions,
            y=[predictions.y[row] for row in rows],
            labels=[None] * len(rows),
            classes=predictions.classes,
            proba=None if predictions.proba is None else predictions.proba.take(rows, axis=0),
            estimates=list(map(estimates.get, rows)),
            decisions=decisions.of_rows(rows),
            values=[values[row] for row in rows] if values else (),
        )

    def _calibrate(
        self, predictions: Predictions, calibrator: Calibrator
    ) -> dict[int, Estimate | None]:
        """Returns the estimates by row. The calibrator learns from a served answer, if any."""
        estimates, delay = dict[int, Estimate | None](), self._delay_line.delay
        weights = dict(zip(self._rows, self._weights, strict=True))
        for row in sorted([*self._rows, *(row for _, row in self._unlabelled)]):
            given = estimates[row] = calibrator.estimate(predictions, row)
            if (label := predictions.truth[row]) is None:
                continue
            served, lag = self._served.get(row, (None, 0))
            self._delayed_answers.append(
                (float(label), _as_served(served, given) if served else given, weights[row])
            )
            if len(self._delayed_answers) > delay:
                label, given, weight = self._delayed_answers.popleft()
                if given:
                    calibrator.observe(label, given, lag or delay, weight)
        return estimates

    def _start_batch(self) -> None:
        self._served: dict[int, tuple[ServedAnswer | None, int]] = {}
        self._noted: dict[int, tuple[float, int | None]] = {}
        self._batch = self.learner.new_batch()
        self._positions: list[int] = []
        self._rows: list[int] = []
        self._weights: list[float] = []
        self._unlabelled: list[tuple[int, int]] = []


def _as_served(served: ServedAnswer, tested: Estimate | None) -> Estimate | None:
    """A served answer holds no spread, so the spread comes from testing the example."""
    if not isinstance(served.y, int | float):
        return None
    estimate = Estimate(float(served.y), radius=radius_of(served), quantiles=quantiles_of(served))
    estimate.spread = tested.spread if tested else estimate.spread
    return estimate
