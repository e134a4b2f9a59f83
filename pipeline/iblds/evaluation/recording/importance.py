"""Measures how far each feature moves the answers, on events that the model has not learned yet.

A feature gets the value that another recent event had, and the model answers again. This needs only
queries, so it works for any learner, and leaves the model as it was.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from iblds.core.values import Features
from iblds.learners.batch import Predictions, try_query
from iblds.learners.facade import Learner
from iblds.metrics.ranking import Doubles

_MAX_FEATURES = 20_000


class Swap(NamedTuple):
    """What is replaced at once: one feature, or all the history features of an entity."""

    name: str
    is_history: bool = False


class Trial(NamedTuple):
    """A sampled event, and its copies with some values replaced."""

    x: Features
    weight: float
    is_positive: bool
    variants: Mapping[Swap, Features]
    share_tried: float
    """A wide event tries only this share of its features."""


class Importance:
    """Each feature's mean effect on one learner. The positives count as much as the others."""

    def __init__(self) -> None:
        self._weights = np.zeros(2)
        self._effects: dict[Swap, Doubles] = defaultdict(lambda: np.zeros(2))
        self.events = 0

    def add(self, learner: Learner, trial: Trial) -> None:
        batch, swaps = learner.new_batch(), None
        if try_query(batch, trial.x):
            swaps = [swap for swap, x in trial.variants.items() if try_query(batch, x)]
        predictions = batch.run()
        if swaps is None or None in predictions.y:
            return
        self.events += 1
        self._weights[stratum := int(trial.is_positive)] += trial.weight
        changes = _changes(predictions, learner) * trial.weight / trial.share_tried
        for swap, change in zip(swaps, changes.tolist(), strict=True):
            if change and (swap in self._effects or len(self._effects) < _MAX_FEATURES):
                self._effects[swap][stratum] += change

    def effects(self) -> dict[Swap, float]:
        """Returns the mean absolute effects, the largest first."""
        is_seen = self._weights > 0
        means = {
            swap: float(np.mean(sums[is_seen] / self._weights[is_seen]))
            for swap, sums in self._effects.items()
        }
        return dict(sorted(means.items(), key=lambda item: -item[1]))


def _changes(predictions: Predictions, learner: Learner) -> Doubles:
    """Returns how far each later answer is from the first: as a number, or as a probability."""
    first, *others = predictions.y
    if learner.task == "regression":
        return np.asarray(np.abs(np.array(others, float) - np.array(first, float)))
    if (proba := predictions.proba) is None:
        return np.array([y != first for y in others], float)
    return np.asarray(np.abs(proba[1:] - proba[0]).sum(axis=1) / 2)
