"""Implements the three self-training strategies of Millán-Giraldo and Sánchez (2008)."""

from dataclasses import dataclass
from math import sqrt
from typing import Literal

import numpy as np

from iblds.features.encoding.schema import QUERY, UNLABELLED, Schema
from iblds.learners.classifiers import ClassifierName, FittedClassifier
from iblds.learners.rows.learner import RowLearner
from iblds.learners.rows.model import (
    UNLIMITED,
    Case,
    RowModel,
    RowPredictions,
    RowTargets,
    blank_categories,
    have_same_layout,
)
from iblds.limits import MAX_MAGNITUDE
from iblds.search.arrays import Arrays, Doubles, Ints, Mask, grown, record_type
from iblds.settings import check_ranges, setting

_PROGRESS = record_type(ints="examples online")
_EXPLAINED_NEIGHBORS = 5


@dataclass(frozen=True, kw_only=True)
class SelfTrainingSettings:
    """The settings of the `selftrain` learner."""

    strategy: Literal["all", "every", "window"] = setting(
        "all",
        "Which examples to keep: all, every n-th, or a window that preserves the class priors.",
    )
    classifier: ClassifierName = setting(
        "nn",
        "The classifier: 1-NN, a linear or quadratic discriminant, a decision tree or naive Bayes.",
    )
    n: int = setting(5, "The strategy `every` keeps one example in this many.", minimum=1)
    start: int = setting(
        200,
        "How many labelled examples are kept before the strategy applies. "
        "The first unlabelled example also starts the strategy.",
        minimum=1,
    )
    limit: int = setting(
        10_000, "The number of stored cases at which new examples are refused.", minimum=1
    )

    def __post_init__(self) -> None:
        check_ranges(self)


class SelfTrainingModel(RowModel[SelfTrainingSettings]):
    """Keeps a reference set of cases, and refits a classifier to it after each change.

    In the initial phase every labelled example is kept. In the online phase that follows, the
    strategy decides.
    """

    takes_unlabelled = True

    # The reference set, newest case first
    _values: Doubles
    _labels: Ints
    _arrivals: Ints
    _fitted: FittedClassifier | None

    def __init__(self, schema: Schema, settings: SelfTrainingSettings) -> None:
        super().__init__(schema, settings)
        self.restore(self._blank_arrays(0))

    @property
    def examples(self) -> int:
        return int(self._progress["examples"][0])

    @property
    def size(self) -> int:
        return len(self._labels)

    def remaining_capacity(self) -> int:
        is_online = self._progress["online"][0] or self.size >= self.settings.start
        replaces = self.settings.strategy == "window" and is_online
        return UNLIMITED if replaces else self.settings.limit - self.size

    def run(
        self, rows: Doubles, targets: RowTargets, predictions: RowPredictions, tests: bool
    ) -> None:
        if self._values.shape[1] != rows.shape[1]:
            self._values = grown(self._values, self.size, rows.shape[1], fill=np.nan)
            self._fitted = None
        predictions.predicted[:] = -1
        for i, label in enumerate(targets.labels.tolist()):
            if self.size and (tests or label in (UNLABELLED, QUERY)):
                self._classifier().predict(rows[i : i + 1], predictions.shares[i : i + 1])
                predictions.predicted[i] = predictions.shares[i].argmax()
            if label != QUERY:
                self._learn(rows[i], label, int(predictions.predicted[i]))

    def _learn(self, row: Doubles, given_label: int, predicted: int) -> None:
        settings, label = self.settings, predicted if given_label == UNLABELLED else given_label
        online = int(self._progress["online"][0])
        if online or (self.size and given_label == UNLABELLED) or self.size >= settings.start:
            online += 1
        if label >= 0 and not (settings.strategy == "every" and online % settings.n):
            kept = np.ones(self.size, bool)
            if settings.strategy == "window" and online:
                kept[np.flatnonzero(self._labels == label)[-1:]] = False
            self._values = np.vstack([row, self._values[kept]])
            self._labels = np.append(label, self._labels[kept])
            self._arrivals = np.append(self.examples, self._arrivals[kept])
            self._fitted = None
        self._progress[0] = self.examples + 1, online

    def _classifier(self) -> FittedClassifier:
        if self._fitted is None:
            categorical = list(self.schema.categorical)
            self._fitted = FittedClassifier(
                self.settings.classifier, self._values, self._labels, categorical
            )
        return self._fitted

    def forget_categories(self, codes: Ints) -> None:
        blank_categories(self._values, codes, self.schema)
        self._fitted = None

    def forget_columns(self, columns: list[int]) -> None:
        self._values[:, columns], self._fitted = np.nan, None

    def stored_rows(self) -> tuple[Ints, Doubles]:
        return self._arrivals.copy(), self._values.copy()

    def erase_rows(self, erased: Mask, *, with_unsearchable: bool) -> dict[int, int]:
        self._values, self._labels = self._values[~erased], self._labels[~erased]
        self._arrivals, self._fitted = self._arrivals[~erased], None
        return {}

    def nearest(self, row: Doubles) -> list[Case]:
        squared = self._classifier().squared_distances(row) if self.size else np.empty(0)
        return [
            Case(
                self._values[slot].tolist(),
                int(self._labels[slot]),
                int(self._arrivals[slot]),
                sqrt(squared[slot] / max(len(row), 1)),
            )
            for slot in np.argsort(squared, kind="stable")[:_EXPLAINED_NEIGHBORS]
        ]

    def arrivals(self) -> list[int]:
        return list(map(int, self._arrivals))

    def arrays(self) -> Arrays:
        return {
            "progress": self._progress,
            "values": self._values,
            "labels": self._labels,
            "arrivals": self._arrivals,
        }

    def _blank_arrays(self, size: int) -> Arrays:
        return {
            "progress": np.zeros(1, _PROGRESS),
            "values": np.zeros((size, len(self.schema.names)), "<f8"),
            "labels": np.zeros(size, "<i8"),
            "arrivals": np.zeros(size, "<i8"),
        }

    def restore(self, arrays: Arrays) -> bool:
        if not have_same_layout(arrays, self._blank_arrays(np.size(arrays.get("labels", ())))):
            return False
        self._progress, self._values = arrays["progress"], arrays["values"]
        self._labels, self._arrivals = arrays["labels"], arrays["arrivals"]
        self._fitted = None
        return bool(
            np.isin(self._labels, range(len(self.schema.classes))).all()
            and not (np.abs(self._values) > MAX_MAGNITUDE).any()
            and 0 <= self._progress["online"][0] <= self.examples < 2**62
        )


class SelfTraining(RowLearner):
    """A semi-supervised learner that labels each unlabelled example with its own prediction."""

    name, settings_type, model_type = "selftrain", SelfTrainingSettings, SelfTrainingModel
