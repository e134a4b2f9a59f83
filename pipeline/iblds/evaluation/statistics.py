"""Prequential statistics of one learner on one stream, for the offline loop and for Prometheus."""

from collections import deque

import msgspec

from iblds.core.values import Label, class_key
from iblds.evaluation.scores import Check, Scores

# The paper's streaming rate looks at this many examples.
WINDOW = 100
# Checks of each kind behind a current rate. Synthetic streams send one every 10 examples.
_RECENT_CHECKS = {"absolute": 10, "served": WINDOW, "concept_drift": 10, "model_drift": 1}


class ClassCounts(msgspec.Struct, array_like=True):
    label: Label
    true: int = 0
    predicted: int = 0
    correct: int = 0


class Rate(msgspec.Struct):
    hits: float = 0
    trials: int = 0
    recent: list[tuple[float, int]] = []


class Tally(msgspec.Struct):
    """All that `Statistics` has to store."""

    examples: int = 0
    correct: int = 0
    no_change_correct: int = 0
    majority_correct: int = 0
    classes: list[ClassCounts] = []
    recent: list[tuple[bool, bool, bool]] = []
    """Whether the learner, no-change and majority were right."""
    last: int = -1
    majority: int = -1
    rates: dict[str, Rate] = {}
    totals: dict[str, int] = {}


class Statistics:
    """An example with no prediction counts as wrong. An undefined figure is None."""

    def __init__(self, tally: Tally | None = None, *, delay: int = 0) -> None:
        self.tally = tally or Tally()
        self._codes = {class_key(c.label): code for code, c in enumerate(self.tally.classes)}
        # The baselines get their labels as late as the learner does.
        self._delay = delay
        self._unrevealed: deque[int] = deque()
        self._revealed = [counts.true for counts in self.tally.classes]

    def update(self, scores: Scores) -> None:
        tally = self.tally
        for y, predicted in zip(scores.y, scores.predicted, strict=True):
            truth = self._code(y)
            guess = -1 if predicted is None else self._code(predicted)
            hits = guess == truth, tally.last == truth, tally.majority == truth
            tally.recent.append(hits)
            tally.correct += hits[0]
            tally.no_change_correct += hits[1]
            tally.majority_correct += hits[2]
            tally.classes[truth].true += 1
            if guess >= 0:
                tally.classes[guess].predicted += 1
                tally.classes[guess].correct += hits[0]
            self._unrevealed.append(truth)
            if len(self._unrevealed) > self._delay:
                self._reveal(self._unrevealed.popleft())
        tally.examples += len(scores.y)
        del tally.recent[:-WINDOW]
        for check in scores.checks:
            self._add_check(check)
        tally.totals |= scores.totals

    @property
    def accuracy(self) -> float | None:
        return _ratio(self.tally.correct, self.tally.examples)

    @property
    def no_change_accuracy(self) -> float | None:
        return _ratio(self.tally.no_change_correct, self.tally.examples)

    @property
    def majority_accuracy(self) -> float | None:
        return _ratio(self.tally.majority_correct, self.tally.examples)

    @property
    def balanced_accuracy(self) -> float | None:
        recalls = [counts.correct / counts.true for counts in self.tally.classes if counts.true]
        return _ratio(sum(recalls), len(recalls))

    @property
    def kappa(self) -> float | None:
        tally = self.tally
        if sum(counts.true > 0 for counts in tally.classes) < 2:
            return None
        by_chance = sum(counts.true * counts.predicted for counts in tally.classes) / tally.examples
        return _ratio(tally.correct - by_chance, tally.examples - by_chance)

    @property
    def kappa_temporal(self) -> float | None:
        tally = self.tally
        if sum(counts.true > 0 for counts in tally.classes) < 2:
            return None
        baseline = tally.no_change_correct
        return _ratio(tally.correct - baseline, tally.examples - baseline)

    def windowed(self) -> dict[str, float]:
        """Accuracy over the last `WINDOW` examples, of `learner`, `no_change` and `majority`."""
        columns = zip(*self.tally.recent, strict=True)
        names = ("learner", "no_change", "majority")
        return {name: sum(hits) / len(hits) for name, hits in zip(names, columns, strict=False)}

    def overall(self, kind: str) -> float | None:
        rate = self.tally.rates.get(kind, Rate())
        return _ratio(rate.hits, rate.trials)

    def current(self, kind: str) -> float | None:
        recent = self.tally.rates.get(kind, Rate()).recent
        return _ratio(sum(hits for hits, _ in recent), sum(trials for _, trials in recent))

    def _code(self, label: Label) -> int:
        code = self._codes.setdefault(class_key(label), len(self._codes))
        if code == len(self.tally.classes):
            self.tally.classes.append(ClassCounts(label))
            self._revealed.append(0)
        return code

    def _reveal(self, truth: int) -> None:
        tally = self.tally
        tally.last = truth
        self._revealed[truth] += 1
        if tally.majority < 0 or self._revealed[truth] > self._revealed[tally.majority]:
            tally.majority = truth

    def _add_check(self, check: Check) -> None:
        rate = self.tally.rates.setdefault(check.kind, Rate())
        rate.hits += check.hits
        rate.trials += check.trials
        rate.recent.append((check.hits, check.trials))
        del rate.recent[: -_RECENT_CHECKS[check.kind]]


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
