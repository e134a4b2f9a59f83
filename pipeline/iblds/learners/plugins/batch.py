"""Runs a batch through a user's model one row at a time."""

from collections.abc import Callable, Sequence
from time import process_time
from typing import TYPE_CHECKING

import numpy as np

from iblds.core.events import Example, ProvisionalExample
from iblds.core.values import Features, Identifier, Target
from iblds.core.weights import checked_weight
from iblds.features.targets import Classes
from iblds.learners.batch import BulkRows, Predictions
from iblds.learners.plugins.answers import Prediction

if TYPE_CHECKING:
    from iblds.learners.plugins.learner import CheckedFeatures, PluginLearner


class PluginBatch:
    """The `Batch` of a user's model.

    Each row runs as soon as it is added, so a failure affects only that row.
    """

    def __init__(self, learner: "PluginLearner", *, tests: bool) -> None:
        self._learner, self._tests = learner, tests
        self._predictions: list[Prediction] = []
        self._truth: list[Target | None] = []
        self._floors: list[float] = []
        self._seconds = 0.0

    def __len__(self) -> int:
        return len(self._predictions)

    def add_example(self, example: Example, lag: int = 0) -> None:
        if (weight := example.weight) != 1:
            self._learner.check_takes_weights()
            weight = checked_weight(weight)
        checked = self._learner.checked_example(example.x, example.y, example.id)
        self._run_row(*checked, predicts=self._tests, weight=weight)

    def add_batch_fast(self, examples: Sequence[Example]) -> bool:
        return False

    def add_in_bulk(self, rows: BulkRows, add_singly: Callable[[int], None]) -> None:
        for index in range(len(rows.kinds)):
            add_singly(index)

    def add_query(self, x: Features) -> None:
        self._run_row(self._learner.checked_features(x), None, predicts=True)

    def add_provisional(self, example: ProvisionalExample) -> None:
        self.add_query(example.x)

    def add_test(self, x: Features, y: object, id: Identifier | None) -> None:
        self._run_row(*self._learner.checked_example(x, y, id), predicts=True)

    def catch_up(self) -> None:
        pass

    def run(self) -> Predictions:
        y = [prediction.y for prediction in self._predictions]
        # A pretrained model may predict classes that its stream has not seen yet.
        classes = Classes(self._learner.limits, self._learner.classes)
        cells = [
            (row, classes.admit(label, settles=True), probability)
            for row, prediction in enumerate(self._predictions)
            for label, probability in prediction.proba or ()
        ]
        proba = None
        if any(prediction.proba is not None for prediction in self._predictions):
            proba = np.zeros((len(y), len(classes.labels)))
            for row, code, probability in cells:
                proba[row, code] += probability
        return Predictions(y, self._truth, classes.labels, proba, self._seconds, self._floors)

    def _run_row(
        self, x: "CheckedFeatures", y: Target | None, *, predicts: bool, weight: float = 0
    ) -> None:
        started, floor = process_time(), self._learner.floor.value
        prediction = self._learner.predict_checked(x.values) if predicts else Prediction()
        if weight and y is not None:
            self._learner.learn_checked(x, y, weight)
        self._seconds += process_time() - started
        self._predictions.append(prediction)
        self._truth.append(y)
        if self._learner.task == "regression":
            self._floors.append(floor)
