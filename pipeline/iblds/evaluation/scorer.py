"""Test-then-train in batches: examples in, scores out. The one loop, on Kafka and off it."""

from collections import deque
from time import process_time
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from iblds.core.events import Truth
from iblds.core.values import Identifier, Label, class_key
from iblds.errors import InvalidInputError
from iblds.evaluation.scores import Check, Scores

if TYPE_CHECKING:
    from iblds.learners.base import Learner

# The model's drift is measured on recent examples, of which a quarter is new at each check.
PROBES = 32
PROBE_INTERVAL = 256
_PROBE_SPACING = 32
_PAPER_STEPS = 10
# A vote of five neighbours often gives the true class nothing, which would make its loss infinite.
LEAST_PROBABILITY = 1e-3


class Probe(msgspec.Struct, array_like=True):
    x: dict[str, Any]
    predicted: Label | None = None


class Scorer:
    def __init__(
        self, learner: "Learner[Any]", probes: list[Probe] | None = None, *, delay: int = 0
    ) -> None:
        """Without a list of `probes`, even an empty one, the model's drift is not measured."""
        self.learner = learner
        self.probes = probes
        self.seconds = 0.0
        self._examples = learner.examples
        self._delay = delay
        self._unlearned: deque[tuple[dict[str, Any], object, Identifier | None]] = deque()
        self._start_batch()

    def add(
        self,
        position: int,
        x: dict[str, Any],
        y: object,
        id: Identifier | None = None,
        truth: Truth | None = None,
    ) -> None:
        """Queues an example, or raises `InvalidInputError` and changes nothing."""
        batch = self._batch
        row = len(batch.labels)
        if self._delay:
            self._add_delayed(x, y, id)
        else:
            batch.add_example(x, y, id)
        if y is not None:
            self._positions.append(position)
            self._rows.append(row)
        if truth is not None:
            self._add_truth(position, truth)
        self._examples += 1
        if self.probes is not None and (
            self._examples % _PROBE_SPACING == 0 or len(self.probes) < PROBES
        ):
            self._add_probe(position, x, self.probes)

    def note(self, check: Check) -> None:
        self._checks.append(check)

    def flush(self, last_position: int) -> Scores:
        """Runs what was queued."""
        learner, batch = self.learner, self._batch
        batch.arrays()  # parsing is not the learner's time
        started = process_time()
        outcome = learner.run(batch)
        self.seconds += process_time() - started
        predicted = learner.labels_of(outcome.predicted.tolist())
        codes = self._delayed_codes if self._delay else [batch.labels[row] for row in self._rows]
        self._latest = outcome.shares, self._rows, codes
        for position, row, clean in self._tests:
            guesses = predicted[row : row + len(clean)]
            hits = sum(class_key(a) == class_key(b) for a, b in zip(clean, guesses, strict=True))
            self.note(Check(position, "absolute", hits, len(clean)))
        for position, row, probes in self._probings:
            self._compare_probes(position, probes, predicted[row : row + len(probes)])
        scores = Scores(
            last_position=last_position,
            positions=self._positions,
            y=learner.labels_of(codes),  # type: ignore[arg-type]
            predicted=[predicted[row] for row in self._rows],
            checks=self._checks,
            totals={"cases": learner.size, **learner.events()},
        )
        self._start_batch()
        return scores

    def log_loss(self) -> float:
        """Summed over the examples of the latest flush."""
        shares, rows, codes = self._latest
        return float(-np.log(np.maximum(shares[rows, codes], LEAST_PROBABILITY)).sum())

    def learn_remaining(self) -> None:
        """Teaches the labels that a delay still holds back."""
        while self._unlearned:
            self.learner.learn_one(*self._unlearned.popleft())  # type: ignore[arg-type]

    def _start_batch(self) -> None:
        self._batch = self.learner.new_batch()
        self._positions: list[int] = []
        self._rows: list[int] = []
        self._delayed_codes: list[int] = []
        self._checks: list[Check] = []
        self._tests: list[tuple[int, int, list[Label]]] = []
        self._probings: list[tuple[int, int, list[Probe]]] = []

    def _add_delayed(self, x: dict[str, Any], y: object, id: Identifier | None) -> None:
        code = self._batch.announce_example(x, y, id)
        if y is not None:
            self._delayed_codes.append(code)
        self._unlearned.append((x, y, id))
        if len(self._unlearned) > self._delay:
            self._batch.add_example(*self._unlearned.popleft())

    def _add_truth(self, position: int, truth: Truth) -> None:
        if truth.drift is not None and 0 <= truth.drift <= 1:
            self.note(Check(position, "concept_drift", truth.drift, 1))
        row = len(self._batch.labels)
        if clean := [y for x, y in truth.tests if self._ask(x)]:
            self._tests.append((position, row, clean))

    def _add_probe(self, position: int, x: dict[str, Any], probes: list[Probe]) -> None:
        probes.append(Probe(_storable(x)))
        del probes[:-PROBES]
        if self._examples % PROBE_INTERVAL == 0:
            row = len(self._batch.labels)
            self._probings.append((position, row, [p for p in probes if self._ask(p.x)]))

    def _ask(self, x: dict[str, Any]) -> bool:
        """A point that cannot be asked about is passed over: its example has been accepted."""
        try:
            self._batch.add_query(x)
        except InvalidInputError:
            return False
        return True

    def _compare_probes(self, position: int, probes: list[Probe], now: list[Label | None]) -> None:
        changed = compared = 0
        for probe, label in zip(probes, now, strict=True):
            if probe.predicted is not None:
                compared += 1
                changed += class_key(probe.predicted) != class_key(label)
            probe.predicted = label
        if compared:
            per_ten_steps = changed * _PAPER_STEPS / PROBE_INTERVAL
            self.note(Check(position, "model_drift", per_ten_steps, compared))


def _storable(x: dict[str, Any]) -> dict[str, Any]:
    """In one order of keys, without gaps, and without integers that msgpack cannot hold."""
    present = sorted(item for item in x.items() if item[1] is not None and item[1] == item[1])
    return {k: float(v) if type(v) is int and abs(v) >= 2**63 else v for k, v in present}
