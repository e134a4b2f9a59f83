"""Tracks means, which become weighted means once an example has a weight."""

from collections.abc import Iterable, Sequence
from itertools import compress
from math import fsum
from operator import mul
from typing import TypeAlias

import msgspec

from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import WINDOW, add_in_order, ratio

Weights: TypeAlias = list[float] | None
"""The weights of some examples, or None if all are 1."""


class WindowedMean(msgspec.Struct, omit_defaults=True):
    """Tracks a mean over all values and over a sliding window."""

    count: int = 0
    total: float = 0.0
    recent: list[float] = []
    weight: float | None = None
    """The sum of the weights, or None while all have been 1."""
    recent_weights: list[float] = []

    def add(self, values: Sequence[float], weights: Weights = None) -> None:
        if weights and self.weight is None:
            self.weight, self.recent_weights = float(self.count), [1.0] * len(self.recent)
        terms: Iterable[float] = values
        if self.weight is not None:
            weights = weights or [1.0] * len(values)
            self.weight, terms = add_in_order(self.weight, weights), map(mul, values, weights)
            self.recent_weights = (self.recent_weights + weights[-WINDOW:])[-WINDOW:]
        self.count, self.total = self.count + len(values), add_in_order(self.total, terms)
        self.recent = [*self.recent, *map(float, values[-WINDOW:])][-WINDOW:]

    def over(self, window: str) -> float | None:
        """Returns the mean over the window "all" or "recent"."""
        if window == "all":
            return ratio(self.total, self.count if self.weight is None else self.weight)
        weights = self.recent_weights or [1.0] * len(self.recent)
        return ratio(fsum(map(mul, self.recent, weights)), fsum(weights))


def masked_weights(weights: Weights, mask: Iterable[object]) -> Weights:
    return weights and list(compress(weights, mask))


def with_held_back(held_back: Weights, count: int, scores: Scores) -> Weights:
    """Returns the weights of `count` delayed labels, followed by those of the scores."""
    if not (held_back or scores.weights):
        return None
    return (held_back or [1.0] * count) + (scores.weights or [1.0] * len(scores.y))


def add_weights(total: float, weights: Weights, count: int) -> float:
    """Adds the weights of `count` examples to a total, which stays an integer while all are 1."""
    if weights is None and isinstance(total, int):
        return total + count
    return add_in_order(total, weights or [1.0] * count)
