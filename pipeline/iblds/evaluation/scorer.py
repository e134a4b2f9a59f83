"""Test-then-train in batches: examples in, scores out. The one loop, on Kafka and off it."""

from iblds.core.events import Example
from iblds.evaluation.delay import DelayLine
from iblds.evaluation.drift import DriftProbes, Probe
from iblds.evaluation.positive import Positive
from iblds.evaluation.scores import Scores
from iblds.evaluation.truth import TruthChecks
from iblds.learners.facade import Learner


class Scorer:
    def __init__(
        self,
        learner: Learner,
        probes: list[Probe] | None = None,
        *,
        delay: int = 0,
        positive: Positive | None = None,
    ) -> None:
        """Without a list of `probes`, even an empty one, the model's drift is not measured."""
        self.learner = learner
        self.seconds = 0.0
        self._line = DelayLine(delay)
        self._positive = positive or Positive()
        self._truth = TruthChecks()
        has_drift = probes is not None and learner.task == "classification"
        self._drift = DriftProbes(probes or [], learner.examples) if has_drift else None
        self._start_batch()

    @property
    def probes(self) -> list[Probe]:
        return self._drift.probes if self._drift else []

    def add(self, position: int, example: Example) -> None:
        """Queues an example, or raises `InvalidInputError`."""
        batch = self._batch
        row = len(batch)
        if self._line.delay:
            self._line.add(batch, example)
        else:
            batch.add_example(example.x, example.y, example.id)
        if example.y is not None:
            self._positions.append(position)
            self._rows.append(row)
        if example.truth is not None:
            self._truth.add(batch, position, example.truth)
        if self._drift:
            self._drift.add(batch, position, example.x)

    def flush(self, last_position: int) -> Scores:
        """Runs what was queued."""
        predictions, rows = self._positive.decided(self._batch.run()), self._rows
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
            delay=self._line.delay,
            positive=self._positive.positive,
            threshold=self._positive.threshold,
        )
        self._start_batch()
        return scores

    def learn_remaining(self) -> None:
        """Teaches the labels that a delay still holds back."""
        self._line.drain(self._batch)
        self._batch.run()
        self._start_batch()

    def _start_batch(self) -> None:
        self._batch = self.learner.new_batch()
        self._positions: list[int] = []
        self._rows: list[int] = []
