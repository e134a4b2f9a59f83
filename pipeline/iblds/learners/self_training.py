"""The three strategies of Millán-Giraldo and Sánchez (2008), around any of their classifiers."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, Literal

import numpy as np

from iblds.errors import MemoryFullError
from iblds.features import QUERY, UNLABELLED
from iblds.learners.base import Arrays, Learner, Outcome
from iblds.learners.classifiers import ClassifierName, Fitted
from iblds.limits import LARGEST_NUMBER, Limits
from iblds.search.arrays import Doubles, Ints, grown, record_type
from iblds.settings import check_ranges, setting

_PROGRESS = record_type(ints="examples online")
_EXPLAINED = 5


@dataclass(frozen=True, kw_only=True)
class SelfTrainingSettings:
    strategy: Literal["all", "every", "window"] = setting(
        "all", "Keep all objects, every n-th, or a window that keeps the class priors."
    )
    classifier: ClassifierName = setting(
        "nn", "1-NN, a linear or quadratic discriminant, a decision tree or naive Bayes."
    )
    n: int = setting(5, "The n of the strategy every.", least=1)
    start: int = setting(
        200, "Labelled examples that all enter; the first unlabelled one ends this too.", least=1
    )
    limit: int = setting(10_000, "Cases after which it stops with a message.", least=1)

    def __post_init__(self) -> None:
        check_ranges(self)


class SelfTraining(Learner[SelfTrainingSettings]):
    """An example with no label gets the classifier's own."""

    name = "selftrain"
    settings_type = SelfTrainingSettings
    takes_unlabelled = True
    adjustable = frozenset({"limit"})

    # The reference set, youngest first
    _values: Doubles
    _labels: Ints
    _arrivals: Ints
    _fitted: Fitted | None

    def __init__(self, *, limits: Limits | None = None, **settings: Any) -> None:
        super().__init__(limits=limits, **settings)
        self._adopt(self._blank_arrays(0))

    @property
    def examples(self) -> int:
        return int(self._progress["examples"][0])

    @property
    def size(self) -> int:
        return len(self._labels)

    def _run(self, rows: Doubles, labels: Ints, outcome: Outcome, tests: bool) -> None:
        if self._values.shape[1] != rows.shape[1]:
            self._values = grown(self._values, self.size, rows.shape[1], fill=np.nan)
            self._fitted = None
        outcome.predicted[:] = -1
        for at, label in enumerate(labels.tolist()):
            if self.size and (tests or label == UNLABELLED):
                self._classifier().predict(rows[at : at + 1], outcome.shares[at : at + 1])
                outcome.predicted[at] = outcome.shares[at].argmax()
            if label != QUERY:
                self._learn(rows[at], label, int(outcome.predicted[at]))
            outcome.sizes[at] = self.size

    def _learn(self, row: Doubles, given: int, predicted: int) -> None:
        settings, label = self.settings, predicted if given == UNLABELLED else given
        online = int(self._progress["online"][0])
        if online or (self.size and given == UNLABELLED) or self.size >= settings.start:
            online += 1
        if label >= 0 and not (settings.strategy == "every" and online % settings.n):
            kept = np.ones(self.size, bool)
            if settings.strategy == "window" and online:
                kept[np.flatnonzero(self._labels == label)[-1:]] = False
            if kept.sum() >= settings.limit:
                raise MemoryFullError(f"{self.name}:strategy={settings.strategy}", settings.limit)
            self._values = np.vstack([row, self._values[kept]])
            self._labels = np.append(label, self._labels[kept])
            self._arrivals = np.append(self.examples, self._arrivals[kept])
            self._fitted = None
        self._progress[0] = self.examples + 1, online

    def _classifier(self) -> Fitted:
        if self._fitted is None:
            categorical = list(self._schema.categorical)
            self._fitted = Fitted(self.settings.classifier, self._values, self._labels, categorical)
        return self._fitted

    def _nearest(self, row: Doubles) -> list[tuple[int, float]]:
        squared = self._classifier().squared_distances(row)
        slots = np.argsort(squared, kind="stable")[:_EXPLAINED]
        return [(int(slot), sqrt(squared[slot] / max(len(row), 1))) for slot in slots]

    def _arrays(self) -> Arrays:
        return {
            "progress": self._progress,
            "values": self._values,
            "labels": self._labels,
            "arrivals": self._arrivals,
        }

    def _blank_arrays(self, size: int) -> Arrays:
        return {
            "progress": np.zeros(1, _PROGRESS),
            "values": np.zeros((size, len(self._schema.names)), "<f8"),
            "labels": np.zeros(size, "<i8"),
            "arrivals": np.zeros(size, "<i8"),
        }

    def _adopt(self, arrays: Arrays) -> bool:
        self._progress, self._values = arrays["progress"], arrays["values"]
        self._labels, self._arrivals = arrays["labels"], arrays["arrivals"]
        self._fitted = None
        return bool(
            np.isin(self._labels, range(len(self._schema.classes))).all()
            and not (np.abs(self._values) > LARGEST_NUMBER).any()
            and 0 <= self._progress["online"][0] <= self.examples < 2**62
        )
