"""Computes the log loss of predicted probabilities."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from iblds.metrics.scores import Scores
from iblds.metrics.statistics.base import MetricDefinition, Reading, Statistic, add_in_order, ratio
from iblds.metrics.statistics.means import add_weights, masked_weights
from iblds.serving.policy import answered_mask

# Probabilities are clipped, since k-NN often gives the true class 0 and so an infinite loss.
MIN_PROBABILITY = 1e-3


def losses_of(scores: Scores) -> NDArray[np.float64]:
    """Returns the log loss of each example."""
    return -np.log(np.fmin(np.fmax(scores.true_probabilities(), MIN_PROBABILITY), 1))


def weighted_losses(scores: Scores, losses: NDArray[np.float64]) -> NDArray[np.float64]:
    return losses * scores.weights if scores.weights else losses


class LogLoss(Statistic):
    """Tracks the mean log loss over all examples that have predicted probabilities."""

    definitions: ClassVar = {"log_loss": MetricDefinition("Mean log loss.", "window")}

    examples: int = 0
    total: float = 0.0
    weight: int | float = -1

    def __post_init__(self) -> None:
        if self.weight < 0:  # also in a checkpoint from before there were weights
            self.weight = self.examples

    def update(self, scores: Scores) -> None:
        if scores.proba is not None:
            is_answered = answered_mask(scores.predicted)
            losses = weighted_losses(scores, losses_of(scores))[is_answered]
            self.weight = add_weights(
                self.weight, masked_weights(scores.weights, is_answered), len(losses)
            )
            self.examples += len(losses)
            self.total = add_in_order(self.total, losses.tolist())

    def summary(self) -> dict[str, float | None]:
        return {
            "log_loss": ratio(self.total, self.weight),
            "examples_with_proba": self.examples or None,
        }

    def readings(self) -> Iterator[Reading]:
        yield "log_loss", ratio(self.total, self.weight), "all"
