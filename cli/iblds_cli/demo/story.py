"""Turns the demo's answers and metrics into sentences. This module does no I/O.

Every sentence follows from what the workers really answered.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from iblds.sources.synthetic.payments import Payments, number_in
from iblds.wire.messages import Answer
from iblds_cli.demo.scrape import Figures

RECENT_FRAUDS = 10
_FOUND_AT, _KEPT_PAYMENTS = 6, 1_000_000
_LOW_ACCURACY, _HIGH_ACCURACY = 0.75, 0.9


@dataclass
class FraudKind:
    """How the job has done on one kind of fraud."""

    frauds: int = 0
    flagged: int = 0
    recent: deque[bool] = field(default_factory=lambda: deque(maxlen=RECENT_FRAUDS))
    found_after: int | None = None
    """How many of these frauds the job missed before it flagged most of them."""


class FraudStory:
    """Compares the job's answers with the truth, for which it repeats the simulation."""

    axis_min = 0.0

    def __init__(self, payments: Payments) -> None:
        self._payments, self._truth = payments, deque[str | None]()
        self._first_number = 0
        self.kinds: dict[str, FraudKind] = {}
        self.answers = self.false_alarms = 0
        self._recent = deque[bool](maxlen=2 * RECENT_FRAUDS)
        self.curve: list[float] = []

    def update(self, answers: Iterable[Answer]) -> Iterator[str]:
        for answer in answers:
            self.answers += 1
            if fraud := self._fraud_in(number_in(str(answer.id))):
                yield from self._add_fraud(fraud, is_flagged=answer.y is True)
            else:
                self.false_alarms += answer.y is True
        self.curve.append(sum(self._recent) / max(len(self._recent), 1))

    def status_line(self) -> str:
        if not any(self._recent):
            return f"{self.answers:,} answered; no recent fraud flagged: it is still learning"
        return (
            f"{self.answers:,} answered; flagged {sum(self._recent)} of the last "
            f"{len(self._recent)} frauds; {self.false_alarms:,} false alarms"
        )

    def _fraud_in(self, number: int) -> str | None:
        """Answers come nearly in order, so only the latest payments are kept."""
        while self._first_number + len(self._truth) <= number:
            self._truth.append(self._payments.next(0).fraud)
            if len(self._truth) > _KEPT_PAYMENTS:
                self._truth.popleft()
                self._first_number += 1
        return self._truth[max(number - self._first_number, 0)]

    def _add_fraud(self, name: str, *, is_flagged: bool) -> Iterator[str]:
        if name not in self.kinds:
            yield f"{'A new kind of fraud' if self.kinds else 'Fraud'} begins: {name}."
        kind = self.kinds.setdefault(name, FraudKind())
        kind.frauds += 1
        kind.flagged += is_flagged
        kind.recent.append(is_flagged)
        self._recent.append(is_flagged)
        if kind.found_after is None and sum(kind.recent) >= _FOUND_AT:
            kind.found_after = kind.frauds - kind.flagged
            yield (
                f"The job has learned that {name}. It missed {kind.found_after}, and has now "
                f"flagged {sum(kind.recent)} of the last {len(kind.recent)}."
            )


class AccuracyStory:
    """Follows a stream's prequential accuracy, and tells of its first fall and recovery."""

    axis_min = 0.4

    def __init__(self, cause_of_fall: str | None = None) -> None:
        self._cause = cause_of_fall
        self._phase = "learning"
        self.figures: Figures = {}
        self.curve: list[float] = []

    def update(self, figures: Figures) -> Iterator[str]:
        if (accuracy := figures.get("prequential_accuracy")) is None:
            return
        self.figures = figures
        self.curve.append(accuracy)
        if self._phase == "learning" and accuracy >= _HIGH_ACCURACY:
            self._phase = "good"
        elif self._cause and self._phase == "good" and accuracy < _LOW_ACCURACY:
            self._phase = "fallen"
            yield f"{self._cause}, and the accuracy falls to {accuracy:.2f}."
        elif self._phase == "fallen" and accuracy >= _HIGH_ACCURACY:
            self._phase = "recovered"
            yield f"The model has recovered from that shift: its accuracy is {accuracy:.2f} again."

    def status_line(self) -> str:
        examples = self.count("examples_total")
        return f"{examples:,} learned; accuracy {self.curve[-1]:.2f} on the last 100"

    def count(self, name: str) -> int:
        return int(self.figures.get(name, 0))
